"""Every target's storage, in arrays of fixed capacity, and the index from keys to slots."""

import itertools
import math
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

from engine.jit import entry, inline, kernel, shared
from engine.numerics.lanes import count_numbers, nonnegative, scatter
from engine.numerics.random import mix
from engine.readings import TIME, reading_size
from engine.structs import Flags, Integers, Matrix, Struct, Vector

Slot = TypeVar("Slot", int, Integers)

NO_SLOT = -1
_TIES, _REMEMBERED = 24, 272
"""Places in a row of `Bank.seen`, without a guard and with one. An odd number of cache lines, as for `LANES`."""
USED, VACANT, NEWCOMERS, EVICTED = range(4)
"""How many slots were ever used, are free again, and hold a target seen once; and how many such gave way."""

TRACK = np.dtype(
    [
        ("key", np.int64),
        ("count", np.int64),  # readings taken in; they are numbered from 0 in time order
        ("absorbed", np.int64),  # those of them that the filter did not refuse
        ("oldest", np.int64),  # the number of the oldest one still held
        ("newest", np.float64),  # the time of the last one
        ("loglik", np.float64),  # the log predictive density of the last one absorbed
        ("seen", np.int16),  # ranks written to the target's row of `Bank.seen`
        ("waves", np.int16),  # scratch: its rows in the batch at hand
        ("coasts", np.bool_),  # whether the last one was refused, and a posterior is carried on to its time
    ],
    align=True,
)


WATCH = np.dtype(
    [
        ("first", np.float64),  # the first stamp by the target's present clock
        ("newest", np.float64),
        ("step", np.float64),  # from the stamp before the newest
        ("silences", np.float64, (2, 2)),  # when the latest and the longest began and ended
        ("unconfirmed", np.bool_),  # whether the newest stamp ended a silence, and no other has come since
        ("support", np.float64),  # for the rival; 0 if there is none
        ("absorbed", np.int64),  # the rest is the rival's too
        ("began", np.float64),
        ("since", np.float64),
        ("loglik", np.float64),
        ("digest", np.int64),
        ("late", np.bool_),  # whether it is made of readings that were too late, and not of outliers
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
    """A late reading is replayed if it is at most that many readings, and this many seconds, behind the newest."""
    tally: Integers
    """By USED, VACANT, NEWCOMERS and EVICTED."""
    spare: Annotated[NDArray[np.int32], numba.int32[::1]]
    """From the front, the slots of targets that were seen only once; from the back, those that were vacated."""
    place: Annotated[NDArray[np.int32], numba.int32[::1]]
    """For each slot, its place among those newcomers plus one, or zero."""
    index: Annotated[NDArray[np.int32], numba.int32[::1]]
    """Open addressing: a slot plus one, or zero."""
    tracks: Annotated[NDArray[Any], numba.from_dtype(TRACK)[::1]]
    seen: Annotated[NDArray[np.int32], numba.int32[:, ::1]]
    """Ranks of readings that shared a stamp, of which more can arrive than the ring holds; if guarded, of all."""
    watches: Annotated[NDArray[Any], numba.from_dtype(WATCH)[::1]]
    rivals: Matrix
    """The states of would-be tracks, for `engine.guard`. Like the watches, empty in a bank that is not guarded."""
    precedence: Integers
    """For each value, how far having it brings a reading forward among those of its instant."""
    since: Vector
    """The time of the state after each reading. A refused one leaves the state before it, and has that time negated.
    NaN where the track had not begun."""
    readings: Matrix
    """(field, row). A field is left untouched, and so takes no memory, until some reading has it."""
    given: Flags
    """Which fields some reading has had."""
    reading: Vector
    """Scratch."""
    states: Matrix
    """(row, field)."""

    @staticmethod
    def create(
        capacity: int,
        precedence: Integers,
        state_size: int,
        late_observations: int,
        lateness: float,
        lag: int,
        *,
        guarded: bool = False,
    ) -> "Bank":
        depth, fields = max(late_observations, lag) + 1, reading_size(len(precedence))
        return Bank(
            depth=depth,
            late_observations=late_observations,
            lateness=lateness,
            tally=np.zeros(4, np.int64),
            spare=np.zeros(capacity, np.int32),
            place=np.zeros(capacity, np.int32),
            index=np.zeros(1 << (2 * capacity - 1).bit_length(), np.int32),
            tracks=np.zeros(capacity, TRACK),
            seen=np.zeros((capacity, _REMEMBERED if guarded else _TIES), np.int32),
            watches=np.zeros(capacity * guarded, WATCH),
            rivals=np.zeros((capacity * guarded, state_size)),
            precedence=precedence,
            since=np.zeros(depth * capacity),
            readings=np.zeros((fields, depth * capacity)),
            given=np.zeros(fields, bool),
            reading=np.zeros(fields),
            states=np.zeros((depth * capacity, state_size)),
        )

    def export(self, slots: Integers) -> dict[str, NDArray[Any]]:
        """A copy of all that belongs to these targets, each array indexed by target first."""
        return {name: array[slots] for name, array in self._by_slot().items()} | {
            "readings": self.held(self._ring_rows(slots))
        }

    def restore(self, exported: dict[str, NDArray[Any]]) -> Integers:
        """Take in targets from a bank of the same model and depth. Returns their slots."""
        if len(slots := np.zeros(len(exported["tracks"]), np.int64)) > self.room:
            raise ValueError(f"no room for {len(slots)} more targets")
        _admit_all(self, exported["tracks"]["key"].copy(), exported["tracks"]["count"] > 1, slots)
        for name, array in self._by_slot().items():
            array[slots] = exported[name]
        for field, numbers in enumerate(np.moveaxis(exported["readings"], -1, 0)):
            if _keeps(self, field, not np.isnan(numbers).all()):
                self.readings[field, self._ring_rows(slots)] = numbers
        return slots

    def held(self, rows: Integers) -> Matrix:
        """The readings in these rows of the rings, with the field last."""
        return np.where(self.given, self.readings.T[rows], np.nan)

    @property
    def room(self) -> int:
        return int(len(self.tracks) - self.tally[USED] + self.tally[VACANT])

    @property
    def nbytes(self) -> int:
        """When full."""
        return sum(each.nbytes for each in vars(self).values() if isinstance(each, np.ndarray))

    def arrays(self) -> Iterator[NDArray[Any]]:
        """Contiguous views of all that is in use. They follow the tally and `given`, so those come first."""
        yield from (self.tally, self.given)
        yield from (self.index, self.spare, self.place)
        used = int(self.tally[USED])
        yield from (self.tracks[:used], self.seen[:used], self.watches[:used], self.rivals[:used])
        for ring in (self.since, self.states, *itertools.compress(self.readings, self.given)):
            yield from (ring[first : first + used] for first in range(0, len(ring), len(self.tracks)))

    def _ring_rows(self, slots: Integers) -> Integers:
        return slots[:, None] + np.arange(self.depth) * len(self.tracks)

    def _by_slot(self) -> dict[str, NDArray[Any]]:
        rings = {"since": self.since, "states": self.states}
        by_slot = {name: ring.reshape(self.depth, len(self.tracks), -1).swapaxes(0, 1) for name, ring in rings.items()}
        guarding = {"watches": self.watches, "rivals": self.rivals} if len(self.watches) else {}
        return {"tracks": self.tracks, "seen": self.seen, **by_slot, **guarding}


@inline
def ring_row(bank: Bank, slot: int, number: int) -> int:
    """The row of `readings` and `states` for a target's observation of this number."""
    return nonnegative(int(np.int64(np.uint64(number) % np.uint64(bank.depth))) * len(bank.tracks) + slot)


@inline
def row_before(bank: Bank, row: int) -> int:
    return nonnegative(row - len(bank.tracks) + len(bank.since) * (row < len(bank.tracks)))


@shared
def _open_field(bank: Bank, field: int) -> None:
    bank.given[field] = True
    for first in range(0, len(bank.since), len(bank.tracks)):
        bank.readings[field][first : first + bank.tally[USED]] = np.nan


@shared
def _keeps(bank: Bank, field: int, has_numbers: bool) -> bool:
    """Whether the rings hold this field, which they begin to when it first has numbers."""
    if has_numbers and not bank.given[field]:
        _open_field(bank, field)
    return bool(bank.given[field])


@kernel
def write_reading(bank: Bank, row: int, reading: Vector) -> None:
    for field in range(len(reading)):
        if _keeps(bank, field, not np.isnan(reading[field])):
            bank.readings[field, row] = reading[field]


@inline
def write_readings(bank: Bank, rows: Integers, readings: Matrix, n: int) -> None:
    for field in range(len(readings)):
        if _keeps(bank, field, count_numbers(readings[field], n) > 0):
            scatter(bank.readings[field], rows, readings[field], n)


@kernel
def read_reading(bank: Bank, row: int) -> None:
    """Into `bank.reading`."""
    for field in range(len(bank.given)):
        bank.reading[field] = bank.readings[field, row] if bank.given[field] else np.nan


@inline
def reading_time(bank: Bank, slot: int, number: int) -> float:
    return float(bank.readings[TIME, ring_row(bank, slot, number)])


@inline
def state_time(bank: Bank, row: int) -> float:
    return abs(float(bank.since[row]))


@inline
def was_absorbed(bank: Bank, row: int) -> bool:
    return math.copysign(1.0, bank.since[row]) > 0 and not np.isnan(bank.since[row])


@inline
def _position(bank: Bank, key: int) -> int:
    """In the index: of the key, or of the gap where it would go."""
    mask = len(bank.index) - 1
    position = mix(key, 0) & mask
    while bank.index[position] and bank.tracks[bank.index[position] - 1]["key"] != key:
        position = (position + 1) & mask
    return position


@inline
def slot_of(bank: Bank, key: int) -> int:
    return int(bank.index[_position(bank, key)]) - 1


@inline
def likely_slot(bank: Bank, key: int) -> int:
    """The key's, unless another has its place in the index. Having no branch, many of these wait for memory at once."""
    return int(bank.index[nonnegative(mix(key, 0) & (len(bank.index) - 1))]) - 1


@entry
def slot_in(bank: Bank, key: int) -> int:
    return slot_of(bank, key)


@kernel
def admit(bank: Bank, key: int) -> int:
    """A slot for a new key, as a newcomer; NO_SLOT if the bank is full."""
    tally = bank.tally
    if tally[VACANT]:
        slot = int(bank.spare[len(bank.spare) - tally[VACANT]])
        tally[VACANT] -= 1
    elif tally[USED] < len(bank.tracks):
        slot = int(tally[USED])
        tally[USED] += 1
    else:
        return NO_SLOT
    track, bank.index[_position(bank, key)] = bank.tracks[slot], slot + 1
    track["key"], track["count"], track["absorbed"], track["oldest"], track["seen"] = key, 0, 0, 0, 0
    bank.spare[tally[NEWCOMERS]] = slot
    bank.place[slot] = tally[NEWCOMERS] = tally[NEWCOMERS] + 1
    return slot


@shared
def taken(slot: Slot) -> Slot:
    """Marks a slot that has just become a target's. It is below NO_SLOT, and its own inverse."""
    return NO_SLOT - 1 - slot


@inline
def establish(bank: Bank, slot: int) -> None:
    """Take a target off the list of newcomers, so that it cannot be evicted."""
    if bank.place[slot]:
        bank.tally[NEWCOMERS] -= 1
        last = bank.spare[bank.tally[NEWCOMERS]]
        bank.spare[bank.place[slot] - 1], bank.place[last] = last, bank.place[slot]
        bank.place[slot] = 0


@inline
def next_to_go(bank: Bank) -> int:
    """A newcomer at random. Were it the oldest, one target too many, reporting in turn, would keep all of them new."""
    if not bank.tally[NEWCOMERS]:
        return NO_SLOT
    return int(bank.spare[(mix(bank.tally[EVICTED], 1) & 0x7FFFFFFF) % bank.tally[NEWCOMERS]])


@kernel
def vacate(bank: Bank, slot: int) -> None:
    establish(bank, slot)
    bank.tally[VACANT] += 1
    bank.spare[len(bank.spare) - bank.tally[VACANT]] = slot
    mask, gap = len(bank.index) - 1, _position(bank, bank.tracks[slot]["key"])
    position = (gap + 1) & mask
    # Close the gap with each later entry that would otherwise be cut off from its home.
    while bank.index[position]:
        home = mix(bank.tracks[bank.index[position] - 1]["key"], 0) & mask
        if (position - home) & mask >= (position - gap) & mask:
            bank.index[gap], gap = bank.index[position], position
        position = (position + 1) & mask
    bank.index[gap] = 0


@entry
def vacate_all(bank: Bank, slots: Integers) -> None:
    for slot in slots:
        vacate(bank, slot)


@entry
def _admit_all(bank: Bank, keys: Integers, established: Flags, slots: Integers) -> None:
    for row in range(len(keys)):
        slots[row] = admit(bank, keys[row])
        if established[row]:
            establish(bank, slots[row])
