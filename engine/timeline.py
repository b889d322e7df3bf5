"""Each target's observations in time order: duplicates, late arrivals and their replay, for every filter.

A reading that the filter refuses is held all the same, since an earlier one may yet come and change that. The
track coasts through it, or has no state there if it has not begun. So a posterior depends on which readings
have arrived, and not on their order.
"""

import numpy as np

from engine.bank import TIES, Bank, ring_row
from engine.block import NO_SOURCE
from engine.filter import Filter
from engine.jit import inline, kernel
from engine.lanes import copy, fill
from engine.readings import TIME, VALUES, Outcome, rank
from engine.structs import Codes, Flags, Integers, Matrix, Struct, Vector

_HELD = -1
"""In place of a batch row: the lane is replaying a reading that the bank holds."""


class Insertions(Struct):
    """For each lane, the batch row being inserted, its target, and the number that it takes there."""

    row: Integers
    slot: Integers
    number: Integers
    absorbed: Integers
    """How many readings before that number the track has absorbed."""
    coasting: Flags

    @staticmethod
    def create(lanes: int) -> "Insertions":
        row, slot, number, absorbed = np.zeros((4, lanes), np.int64)
        return Insertions(row, slot, number, absorbed, np.zeros(lanes, bool))


@kernel
def insert(bank: Bank, filter: Filter, pending: Insertions, readings: Matrix, outcomes: Codes, n: int) -> None:
    """Absorb the rows of `n` different targets and set their outcomes. Uses up `pending`."""
    block, lanes = filter.block, 0
    for candidate in range(n):
        row, slot = pending.row[candidate], pending.slot[candidate]
        track = bank.tracks[slot]
        outcome, number = Outcome.APPLIED, track["count"]
        if number and readings[TIME, row] <= track["newest"]:
            outcome, number = _place_among_held(bank, slot, readings[:, row], filter.exact)
        outcomes[row] = Outcome.STARTED if outcome <= Outcome.REPLAYED and not track["absorbed"] else outcome
        if outcome <= Outcome.REPLAYED:
            absorbed, before = track["absorbed"], track["newest"]
            if number < track["count"]:
                absorbed, before = _before(bank, slot, number)
            _load(bank, filter, pending, lanes, row, slot, number, absorbed, before, readings[:, row])
            lanes += 1

    # A lane first steps its new reading, and in each later round the next held one that came after it.
    while lanes:
        filter.step(filter.own, bank.states, lanes)
        stepped, lanes = lanes, 0
        for lane in range(stepped):
            row, slot = pending.row[lane], pending.slot[lane]
            number, absorbed = pending.number[lane], pending.absorbed[lane]
            track, t, coasted = bank.tracks[slot], block.reading[TIME, lane], pending.coasting[lane]
            failed = block.outcome[lane] != Outcome.APPLIED
            if failed and row != _HELD and not coasted:
                outcomes[row] = block.outcome[lane]
            if failed and absorbed and not coasted:
                _load(
                    bank,
                    filter,
                    pending,
                    lanes,
                    row,
                    slot,
                    number,
                    absorbed,
                    t - block.dt[lane],
                    block.reading[:, lane],
                )
                fill(block.reading[VALUES:, lanes], np.nan, len(block.reading) - VALUES)
                pending.coasting[lanes] = True
                lanes += 1
                continue
            if failed and coasted:
                # The state itself has broken down, so there is nothing to hold here or after.
                if row == _HELD:
                    track["count"] = number
                continue
            if row != _HELD:
                _hold(bank, slot, number, block.destination[lane], readings[:, row])
            absorbed += not (failed or coasted)
            bank.absorbed[block.destination[lane]] = track["absorbed"] = absorbed
            track["newest"], track["loglik"] = t, block.loglik[lane]
            if number + 1 < track["count"]:
                held = bank.readings[ring_row(bank, slot, number + 1)]
                _load(bank, filter, pending, lanes, _HELD, slot, number + 1, absorbed, t, held)
                lanes += 1


@kernel
def _place_among_held(bank: Bank, slot: int, reading: Vector, exact: bool) -> tuple[Outcome, int]:
    """The outcome and number of a reading that is no newer than its target's newest."""
    track, t = bank.tracks[slot], reading[TIME]
    after = track["count"]
    while after > track["oldest"] and _time(bank, slot, after - 1) > t:
        after -= 1

    own, number, tied = rank(reading, bank.precedence), after, after
    while tied > track["oldest"] and _time(bank, slot, tied - 1) == t:
        tied -= 1
        other = rank(bank.readings[ring_row(bank, slot, tied)], bank.precedence)
        if other == own:
            return Outcome.DUPLICATE, number
        _remember_tie(bank, slot, other)
        if other > own and not exact:
            number = tied
    if tied < after and _among_ties(bank, slot, own):
        return Outcome.DUPLICATE, number

    earliest = max(track["count"] - bank.late_observations, track["oldest"] + 1 if track["oldest"] else 0)
    if after < earliest or t < track["newest"] - bank.lateness:
        return Outcome.TOO_LATE, number
    return Outcome.REPLAYED if t < track["newest"] else Outcome.APPLIED, max(number, earliest)


@inline
def _time(bank: Bank, slot: int, number: int) -> float:
    return float(bank.readings[ring_row(bank, slot, number), TIME])


@kernel
def _before(bank: Bank, slot: int, number: int) -> tuple[int, float]:
    """How many readings had been absorbed before this number, and the time of the last one held."""
    if not number:
        return 0, 0.0
    return bank.absorbed[ring_row(bank, slot, number - 1)], _time(bank, slot, number - 1)


@kernel
def _among_ties(bank: Bank, slot: int, reading_rank: int) -> bool:
    for index in range(min(bank.tracks[slot]["ties"], TIES)):
        if bank.ties[slot, index] == np.int32(reading_rank):
            return True
    return False


@kernel
def _remember_tie(bank: Bank, slot: int, reading_rank: int) -> None:
    if not _among_ties(bank, slot, reading_rank):
        track = bank.tracks[slot]
        bank.ties[slot, track["ties"] % TIES] = np.int32(reading_rank)
        track["ties"] = track["ties"] + 1 if track["ties"] + 1 < 2 * TIES else TIES


@inline
def _load(
    bank: Bank,
    filter: Filter,
    pending: Insertions,
    lane: int,
    row: int,
    slot: int,
    number: int,
    absorbed: int,
    before: float,
    reading: Vector,
) -> None:
    """Set a lane to step from observation `number - 1`, at time `before`, to `number`."""
    block = filter.block
    pending.row[lane], pending.slot[lane], pending.number[lane] = row, slot, number
    pending.absorbed[lane], pending.coasting[lane] = absorbed, False
    block.key[lane], block.destination[lane] = bank.tracks[slot]["key"], ring_row(bank, slot, number)
    block.source[lane], block.dt[lane] = NO_SOURCE, 0.0
    if absorbed:
        block.source[lane], block.dt[lane] = ring_row(bank, slot, number - 1), reading[TIME] - before
    copy(block.reading[:, lane], reading, len(reading))


@inline
def _hold(bank: Bank, slot: int, number: int, row: int, reading: Vector) -> None:
    track = bank.tracks[slot]
    for later in range(track["count"], number, -1):
        copy(bank.readings[ring_row(bank, slot, later)], bank.readings[ring_row(bank, slot, later - 1)], len(reading))
    copy(bank.readings[row], reading, len(reading))
    track["count"] += 1
    track["oldest"] = max(track["oldest"], track["count"] - bank.depth)
