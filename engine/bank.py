"""Every target's storage, in arrays of fixed capacity, and the index from keys to slots."""

from typing import Annotated, Any

import numba
import numpy as np
from numpy.typing import NDArray

from engine.jit import entry, inline
from engine.random import mix
from engine.readings import reading_size
from engine.structs import Integers, Matrix, Struct

NO_SLOT = -1
TIES = 24

TRACK = np.dtype(
    [
        ("key", np.int64),
        ("count", np.int64),  # readings taken in; they are numbered from 0 in time order
        ("absorbed", np.int64),  # those of them that the filter did not refuse
        ("oldest", np.int64),  # the number of the oldest one still held
        ("newest", np.float64),  # the time of the last one
        ("loglik", np.float64),  # and its log predictive density
        ("ties", np.int32),  # ranks written to the target's row of `Bank.ties`
        ("waves", np.int32),  # scratch: its rows in the batch at hand
    ],
    align=True,
)


class Bank(Struct):
    """Each target holds its last `depth` readings, and the state after each, in a ring.

    Rings are interleaved (place by place, not target by target), so that the system commits memory only
    as histories fill, and targets that report together lie together.
    """

    depth: int
    late_observations: int
    lateness: float
    used: Integers
    index: Annotated[NDArray[np.int32], numba.int32[::1]]
    """Open addressing: a slot plus one, or zero."""
    tracks: Annotated[NDArray[Any], numba.from_dtype(TRACK)[::1]]
    ties: Annotated[NDArray[np.int32], numba.int32[:, ::1]]
    """Ranks of readings that shared a stamp: more of those can arrive than the ring holds."""
    precedence: Integers
    """For each value, how far having it brings a reading forward among those of its instant."""
    absorbed: Integers
    """Like the states, after each reading. Where it is 0 the track had not begun, and there is no state."""
    readings: Matrix
    states: Matrix

    @staticmethod
    def create(
        capacity: int, precedence: Integers, state_size: int, late_observations: int, lateness: float, lag: int
    ) -> "Bank":
        depth = max(late_observations, lag) + 1
        return Bank(
            depth=depth,
            late_observations=late_observations,
            lateness=lateness,
            used=np.zeros(1, np.int64),
            index=np.zeros(1 << (2 * capacity - 1).bit_length(), np.int32),
            tracks=np.zeros(capacity, TRACK),
            ties=np.zeros((capacity, TIES), np.int32),
            precedence=precedence,
            absorbed=np.zeros(depth * capacity, np.int64),
            readings=np.zeros((depth * capacity, reading_size(len(precedence)))),
            states=np.zeros((depth * capacity, state_size)),
        )

    def export(self, slots: Integers) -> dict[str, NDArray[Any]]:
        """A copy of all that belongs to these targets, each array indexed by target first."""
        return {name: array[slots] for name, array in self._by_slot().items()}

    def restore(self, exported: dict[str, NDArray[Any]]) -> None:
        """Take in targets from a bank of the same model and depth."""
        slots = [find_slot(self, key, True) for key in exported["tracks"]["key"]]
        if NO_SLOT in slots:
            raise ValueError(f"no room for {len(slots)} more targets")
        for name, array in self._by_slot().items():
            array[slots] = exported[name]

    def _by_slot(self) -> dict[str, NDArray[Any]]:
        rings = {"absorbed": self.absorbed, "readings": self.readings, "states": self.states}
        by_slot = {name: ring.reshape(self.depth, len(self.tracks), -1).swapaxes(0, 1) for name, ring in rings.items()}
        return {"tracks": self.tracks, "ties": self.ties, **by_slot}


@inline
def ring_row(bank: Bank, slot: int, number: int) -> int:
    """The row of `readings` and `states` for a target's observation of this number."""
    return int(np.int64(np.uint64(number) % np.uint64(bank.depth))) * len(bank.tracks) + slot


@inline
def slot_of(bank: Bank, key: int, create: bool) -> int:
    mask = len(bank.index) - 1
    place = mix(key, 0) & mask
    while bank.index[place]:
        slot = int(bank.index[place] - 1)
        if bank.tracks[slot]["key"] == key:
            return slot
        place = (place + 1) & mask
    slot = int(bank.used[0])
    if not create or slot == len(bank.tracks):
        return NO_SLOT
    bank.used[0] = bank.index[place] = slot + 1
    bank.tracks[slot]["key"] = key
    return slot


@entry
def find_slot(bank: Bank, key: int, create: bool) -> int:
    """The key's slot, or NO_SLOT if it has none and none is to be, or can be, created."""
    return slot_of(bank, key, create)
