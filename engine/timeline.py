"""Each target's observations in time order: duplicates, late arrivals and their replay, for every filter."""

import numpy as np

from engine.bank import TIES, Bank, ring_row
from engine.block import NO_SOURCE
from engine.filter import Filter
from engine.jit import inline, kernel
from engine.lanes import copy
from engine.readings import TIME, Outcome, digest
from engine.structs import Codes, Integers, Matrix, Struct, Vector

_HELD = -1
"""In place of a batch row: the lane is replaying a reading that the bank holds."""


class Insertions(Struct):
    """For each lane, the batch row being inserted, its target, and the number that it takes there."""

    row: Integers
    slot: Integers
    number: Integers

    @staticmethod
    def create(lanes: int) -> "Insertions":
        return Insertions(*np.zeros((3, lanes), np.int64))


@kernel
def insert(bank: Bank, filter: Filter, pending: Insertions, readings: Matrix, outcomes: Codes, n: int) -> None:
    """Absorb the rows of `n` different targets and set their outcomes. Uses up `pending`."""
    block, lanes = filter.block, 0
    for candidate in range(n):
        row, slot = pending.row[candidate], pending.slot[candidate]
        track = bank.tracks[slot]
        outcome, number = Outcome.APPLIED, track["count"]
        if not number:
            outcome = Outcome.STARTED
        elif readings[TIME, row] <= track["newest"]:
            outcome, number = _place_among_held(bank, slot, readings[:, row], filter.exact)
        outcomes[row] = outcome
        if outcome <= Outcome.REPLAYED:
            pending.row[lanes], pending.slot[lanes], pending.number[lanes] = row, slot, number
            _load(bank, filter, lanes, slot, number, readings[:, row])
            lanes += 1

    # A lane first steps its new reading, and in each later round the next held one that came after it.
    while lanes:
        filter.step(filter.own, bank.states, lanes)
        stepped, lanes = lanes, 0
        for lane in range(stepped):
            row, slot, number = pending.row[lane], pending.slot[lane], pending.number[lane]
            track, t = bank.tracks[slot], block.reading[TIME, lane]
            if block.outcome[lane] == Outcome.APPLIED:
                if row != _HELD:
                    _hold(bank, slot, number, block.destination[lane], block.reading[:, lane])
                track["newest"], track["loglik"] = t, block.loglik[lane]
                row, number = _HELD, number + 1
            elif row == _HELD:
                _discard(bank, slot, number)
            elif block.outcome[lane] == Outcome.NO_FIX and track["count"] and not number and _time(bank, slot, 0) == t:
                # It cannot start the track, but it can follow the reading of the same instant that did.
                number = 1
            else:
                outcomes[row] = block.outcome[lane]
                continue
            if row != _HELD or number < track["count"]:
                pending.row[lanes], pending.slot[lanes], pending.number[lanes] = row, slot, number
                if row == _HELD:
                    _load(bank, filter, lanes, slot, number, bank.readings[ring_row(bank, slot, number)])
                else:
                    _load(bank, filter, lanes, slot, number, readings[:, row])
                lanes += 1


@kernel
def _place_among_held(bank: Bank, slot: int, reading: Vector, exact: bool) -> tuple[Outcome, int]:
    """The outcome and number of a reading that is no newer than its target's newest."""
    track, t = bank.tracks[slot], reading[TIME]
    after = track["count"]
    while after > track["oldest"] and _time(bank, slot, after - 1) > t:
        after -= 1

    own, number, tied = digest(reading), after, after
    while tied > track["oldest"] and _time(bank, slot, tied - 1) == t:
        tied -= 1
        other = digest(bank.readings[ring_row(bank, slot, tied)])
        if other == own:
            return Outcome.DUPLICATE, number
        _remember_tie(bank, slot, other)
        if other > own and not exact:
            # Readings of one instant are ordered by digest, so that the order of arrival leaves no trace.
            number = tied
    if tied < after and _among_ties(bank, slot, own):
        return Outcome.DUPLICATE, number

    earliest = max(track["count"] - bank.late_observations, track["oldest"] + 1 if track["oldest"] else 0)
    if after < earliest or t < track["newest"] - bank.lateness:
        return Outcome.TOO_LATE, number
    return Outcome.REPLAYED if t < track["newest"] else Outcome.APPLIED, max(number, earliest)


@inline
def _time(bank: Bank, slot: int, number: int) -> float:
    return bank.readings[ring_row(bank, slot, number), TIME]  # type: ignore[no-any-return]


@kernel
def _among_ties(bank: Bank, slot: int, reading_digest: int) -> bool:
    for index in range(min(bank.tracks[slot]["ties"], TIES)):
        if bank.ties[slot, index] == np.int32(reading_digest):
            return True
    return False


@kernel
def _remember_tie(bank: Bank, slot: int, reading_digest: int) -> None:
    if not _among_ties(bank, slot, reading_digest):
        track = bank.tracks[slot]
        bank.ties[slot, track["ties"] % TIES] = np.int32(reading_digest)
        track["ties"] = track["ties"] + 1 if track["ties"] + 1 < 2 * TIES else TIES


@inline
def _load(bank: Bank, filter: Filter, lane: int, slot: int, number: int, reading: Vector) -> None:
    """Set a lane to step from observation `number - 1` to `number`."""
    block, track = filter.block, bank.tracks[slot]
    block.key[lane], block.destination[lane] = track["key"], ring_row(bank, slot, number)
    block.source[lane], block.dt[lane] = NO_SOURCE, 0.0
    if number:
        block.source[lane] = ring_row(bank, slot, number - 1)
        before = track["newest"] if number == track["count"] else _time(bank, slot, number - 1)
        block.dt[lane] = reading[TIME] - before
    copy(block.reading[:, lane], reading, len(reading))


@inline
def _hold(bank: Bank, slot: int, number: int, row: int, reading: Vector) -> None:
    track = bank.tracks[slot]
    for later in range(track["count"], number, -1):
        _move_reading(bank, slot, later - 1, later)
    copy(bank.readings[row], reading, len(reading))
    track["count"] += 1
    track["oldest"] = max(track["oldest"], track["count"] - bank.depth)


@kernel
def _discard(bank: Bank, slot: int, number: int) -> None:
    """Drop a held reading that the filter can no longer absorb, now that an earlier one has come."""
    track = bank.tracks[slot]
    track["count"] -= 1
    for later in range(number, track["count"]):
        _move_reading(bank, slot, later + 1, later)


@kernel
def _move_reading(bank: Bank, slot: int, old: int, new: int) -> None:
    copy(bank.readings[ring_row(bank, slot, new)], bank.readings[ring_row(bank, slot, old)], bank.readings.shape[1])
