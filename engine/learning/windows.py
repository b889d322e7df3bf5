"""The observations that EM learns from: a bounded log, written by a rotating sample of the targets."""

from typing import Annotated, Any

import numba
import numpy as np
from numpy.typing import NDArray

from engine.bank import NO_SLOT, Bank, slot_of
from engine.jit import entry, inline, kernel
from engine.numerics.lanes import copy
from engine.numerics.random import mix
from engine.readings import TIME, Outcome
from engine.structs import Codes, Integers, Matrix, Struct

_SEAT = np.dtype([(name, np.int64) for name in ("slot", "left", "heard", "wait", "since")], align=True)
_TALLY = np.dtype([(name, np.int64) for name in ("absorbed", "started", "logged", "filled_since")], align=True)
_SHORTEST_SERIES, _SPAN = 3, 1.25
_SEAT_NUMBER, _HEARD = range(2)
_PATIENCE = 4
"""A seat is given away after its owner has been silent for this many times its longest wait."""


class Windows(Struct):
    """A target holds a seat for `length` observations; after that, or if it falls silent, another may take it."""

    length: int
    seats: Annotated[NDArray[Any], numba.from_dtype(_SEAT)[::1]]
    visits: Annotated[NDArray[np.uint32], numba.uint32[:, ::1]]
    """For each slot, its latest seat, and the low bits of how many had been absorbed when it was last heard."""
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
            visits=np.zeros((len(bank.tracks), 2), np.uint32),
            tally=np.zeros(1, _TALLY),
            keys=np.zeros(targets * length, np.int64),
            readings=np.zeros((targets * length, len(bank.given))),
            sightings=np.zeros((sightings, len(bank.given))),
        )

    @property
    def logged(self) -> int:
        """Observations ever written to the log."""
        return int(self.tally["logged"][0])

    @property
    def started(self) -> int:
        return int(self.tally["started"][0])

    @property
    def filled_since(self) -> int:
        """The latest place in the log after which some target has written a whole window."""
        return int(self.tally["filled_since"][0])

    def log(self) -> list[NDArray[Any]]:
        """The arrays that do not depend on which slot a target has."""
        return [self.tally, self.keys, self.readings, self.sightings]

    def first_sightings(self) -> Matrix:
        """(field, target), the oldest first."""
        numbers = np.arange(max(self.started - len(self.sightings), 0), self.started)
        return self.sightings[numbers % max(len(self.sightings), 1)].T

    def series(self) -> dict[int, Matrix]:
        """By key, each sampled target's newest window, (field, observation) in time order. The last heard is last."""
        places = np.arange(max(self.logged - len(self.keys), 0), self.logged) % len(self.keys)
        order = np.argsort(self.keys[places], kind="stable")
        same = np.diff(self.keys[places[order]]) == 0
        # How many rows lie between two of one target says how many are active. The rest have left, and age out.
        waits = np.diff(order)[same & (order[1:] >= len(order) - self.length)]
        places = places[-int(_SPAN * self.length * waits.mean()) :] if len(waits) else places
        keys = self.keys[places]
        order = np.lexsort((self.readings[places, TIME], keys))
        by_target = sorted(
            np.split(order, np.flatnonzero(np.diff(keys[order])) + 1), key=lambda rows: rows.max(initial=0)
        )
        return {
            int(keys[rows[0]]): self.readings[places[rows[-self.length :]]].T
            for rows in by_target
            if len(rows) >= _SHORTEST_SERIES
        }


@entry
def record(
    windows: Windows, bank: Bank, keys: Integers, readings: Matrix, outcomes: Codes, start: int, stop: int
) -> None:
    """Log the absorbed rows of seated targets. A first observation is passed over: most one-off ids stay so.

    Outliers are logged too, for a refit to judge: by noise that is set far too low, all readings are outliers.
    """
    tally = windows.tally[0]
    for row in range(start, stop):
        wanted = outcomes[row] <= Outcome.REPLAYED or outcomes[row] == Outcome.OUTLIER
        slot = slot_of(bank, keys[row]) if wanted else NO_SLOT
        if slot == NO_SLOT:
            continue
        tally["absorbed"] += 1
        if outcomes[row] == Outcome.RESTARTED:
            _part_clocks(windows, keys[row], readings[TIME, row])
        if outcomes[row] == Outcome.STARTED:
            if len(windows.sightings):
                copy(windows.sightings[tally["started"] % len(windows.sightings)], readings[:, row], len(readings))
            tally["started"] += 1
        elif _take_seat(windows, slot):
            place = tally["logged"] % len(windows.keys)
            windows.keys[place] = keys[row]
            copy(windows.readings[place], readings[:, row], len(readings))
            tally["logged"] += 1
        windows.visits[slot, _HEARD] = tally["absorbed"]


@kernel
def _part_clocks(windows: Windows, key: int, t: float) -> None:
    """If the target's clock has gone back, what it wrote before becomes a series of its own."""
    logged, went_back = windows.tally[0]["logged"], False
    for place in range(min(logged, len(windows.keys))):
        went_back |= windows.keys[place] == key and windows.readings[place, TIME] > t
    for place in range(min(logged, len(windows.keys)) if went_back else 0):
        if windows.keys[place] == key:
            windows.keys[place] = mix(key, logged)


@inline
def _take_seat(windows: Windows, slot: int) -> bool:
    """Whether the target has a seat, or can have the one whose turn it is to be offered."""
    tally, visit = windows.tally[0], windows.visits[slot]
    now = tally["absorbed"]
    seat = windows.seats[visit[_SEAT_NUMBER]]
    if seat["slot"] != slot:
        offered = (now - tally["started"]) % len(windows.seats)
        seat = windows.seats[offered]
        if seat["left"] > 0 and now - seat["heard"] <= _PATIENCE * (seat["wait"] + len(windows.seats)):
            return False
        seat["slot"], seat["left"], seat["wait"], visit[_SEAT_NUMBER] = slot, windows.length, 0, offered
        seat["since"] = tally["logged"]
    seat["wait"] = max(seat["wait"], (now - visit[_HEARD]) & 0xFFFFFFFF)
    seat["left"], seat["heard"] = seat["left"] - 1, now
    if not seat["left"]:
        tally["filled_since"] = max(tally["filled_since"], seat["since"])
    return True
