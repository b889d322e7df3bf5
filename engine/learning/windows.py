"""The observations that EM learns from: a bounded log, written by a rotating sample of the targets."""

from typing import Annotated, Any

import numba
import numpy as np
from numpy.typing import NDArray

from engine.bank import Bank, slot_of
from engine.jit import entry, inline
from engine.lanes import copy
from engine.readings import TIME, Outcome
from engine.structs import Codes, Integers, Matrix, Struct

_SEAT = np.dtype([("slot", np.int64), ("left", np.int64), ("heard", np.int64)], align=True)
_TALLY = np.dtype([("absorbed", np.int64), ("started", np.int64), ("logged", np.int64)], align=True)
_SHORTEST_SERIES = 3
_PATIENCE = 4
"""A seat is given away after its owner has been silent for this many rounds of all the targets."""


class Windows(Struct):
    """A target holds a seat for `length` observations; after that, or if it falls silent, another may take it."""

    length: int
    seats: Annotated[NDArray[Any], numba.from_dtype(_SEAT)[::1]]
    seat_of_slot: Annotated[NDArray[np.int32], numba.int32[::1]]
    tally: Annotated[NDArray[Any], numba.from_dtype(_TALLY)[::1]]
    keys: Integers
    readings: Matrix
    sightings: Matrix
    """The first readings of the latest targets."""

    @staticmethod
    def create(bank: Bank, targets: int, length: int, sightings: int) -> "Windows":
        seats = np.zeros(targets, _SEAT)
        seats["slot"] = -1
        return Windows(
            length=length,
            seats=seats,
            seat_of_slot=np.zeros(len(bank.tracks), np.int32),
            tally=np.zeros(1, _TALLY),
            keys=np.zeros(targets * length, np.int64),
            readings=np.zeros((targets * length, bank.readings.shape[1])),
            sightings=np.zeros((sightings, bank.readings.shape[1])),
        )

    @property
    def logged(self) -> int:
        """Observations ever written to the log."""
        return int(self.tally["logged"][0])

    @property
    def started(self) -> int:
        return int(self.tally["started"][0])

    def first_sightings(self) -> Matrix:
        """(field, target), the oldest first."""
        numbers = np.arange(max(self.started - len(self.sightings), 0), self.started)
        return self.sightings[numbers % max(len(self.sightings), 1)].T

    def series(self) -> dict[int, Matrix]:
        """By key, each sampled target's newest window, (field, observation) in time order."""
        keys, readings = self.keys[: self.logged], self.readings[: self.logged]
        order = np.lexsort((readings[:, TIME], keys))
        by_target = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
        return {
            int(keys[rows[0]]): readings[rows[-self.length :]].T for rows in by_target if len(rows) >= _SHORTEST_SERIES
        }


@entry
def record(
    windows: Windows, bank: Bank, keys: Integers, readings: Matrix, outcomes: Codes, start: int, stop: int
) -> None:
    """Log the absorbed rows of seated targets. A first observation is passed over: most one-off ids stay so."""
    tally = windows.tally[0]
    for row in range(start, stop):
        if outcomes[row] == Outcome.STARTED:
            if len(windows.sightings):
                copy(windows.sightings[tally["started"] % len(windows.sightings)], readings[:, row], len(readings))
            tally["started"] += 1
        elif outcomes[row] <= Outcome.REPLAYED:
            tally["absorbed"] += 1
            if _take_seat(windows, slot_of(bank, keys[row], False)):
                place = tally["logged"] % len(windows.keys)
                windows.keys[place] = keys[row]
                copy(windows.readings[place], readings[:, row], len(readings))
                tally["logged"] += 1


@inline
def _take_seat(windows: Windows, slot: int) -> bool:
    """Whether the target has a seat, or can have the one whose turn it is to be offered."""
    tally = windows.tally[0]
    seat = windows.seats[windows.seat_of_slot[slot]]
    if seat["slot"] != slot:
        offered = tally["absorbed"] % len(windows.seats)
        seat = windows.seats[offered]
        patience = _PATIENCE * (tally["started"] + len(windows.seats))
        if seat["left"] > 0 and tally["absorbed"] - seat["heard"] <= patience:
            return False
        seat["slot"], seat["left"], windows.seat_of_slot[slot] = slot, windows.length, offered
    seat["left"] -= 1
    seat["heard"] = tally["absorbed"]
    return True
