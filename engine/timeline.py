"""Each target's observations in time order: duplicates, late arrivals and their replay, for every filter.

A reading that the filter refuses is held all the same, since an earlier one may yet come and change that. The
state stays as it was, and the next reading steps from there. So a posterior depends on which readings have
arrived, and not on their order.
"""

import numpy as np

from engine.bank import (
    Bank,
    read_reading,
    reading_time,
    ring_row,
    row_before,
    state_time,
    was_absorbed,
    write_reading,
    write_readings,
)
from engine.block import NO_SOURCE, Block
from engine.filter import Filter
from engine.gate import Gate, limit_for
from engine.jit import inline, kernel, one_lane
from engine.numerics.lanes import copy, nonnegative, pick
from engine.readings import TIME, Outcome, rank
from engine.structs import Codes, Integers, Matrix, Struct, Vector

_HELD = -1
"""In place of a batch row: the lane is replaying a reading that the bank holds."""


class Insertions(Struct):
    """For each lane, the batch row being inserted, its target, and the number that it takes there."""

    row: Integers
    slot: Integers
    number: Integers
    absorbed: Integers
    """How many readings before that number the track has absorbed."""

    @staticmethod
    def create(lanes: int) -> "Insertions":
        return Insertions(*np.zeros((4, lanes), np.int64))


@kernel
def insert(
    bank: Bank, filter: Filter, gate: Gate, pending: Insertions, readings: Matrix, outcomes: Codes, n: int
) -> None:
    """Absorb the rows of `n` different targets and set their outcomes. Uses up `pending`."""
    block, lanes = filter.block, 0
    for candidate in range(n):
        row, slot = nonnegative(pending.row[candidate]), nonnegative(pending.slot[candidate])
        track = bank.tracks[slot]
        outcome, number = Outcome.APPLIED, track["count"]
        if number and readings[TIME, row] <= track["newest"]:
            outcome, number = _place_among_held(bank, slot, readings[:, row], filter.exact)
        outcomes[row] = Outcome.STARTED if outcome <= Outcome.REPLAYED and not track["absorbed"] else outcome
        if outcome <= Outcome.REPLAYED:
            absorbed = track["absorbed"]
            for later in range(number, track["count"]):
                absorbed -= was_absorbed(bank, ring_row(bank, slot, later))
            _load(bank, filter, pending, lanes, row, slot, number, absorbed, readings[TIME, row])
            _make_room(bank, slot, number)
            lanes += 1
    if lanes == 1:
        _take_in(bank, block, readings, pending.row, one_lane())
    else:
        _take_in(bank, block, readings, pending.row, lanes)

    # A lane first steps its new reading, and in each later round the next held one that came after it.
    while lanes:
        for lane in range(lanes if len(gate.limits) else 0):
            block.gate[lane] = limit_for(gate, block.reading[:, lane]) if pending.absorbed[lane] else np.inf
        filter.step(filter.own, bank.states, lanes)
        stepped, lanes = lanes, 0
        for lane in range(stepped):
            row, slot = pending.row[lane], nonnegative(pending.slot[lane])
            number, absorbed = pending.number[lane], pending.absorbed[lane]
            track, t, destination = bank.tracks[slot], block.reading[TIME, lane], nonnegative(block.destination[lane])
            if block.outcome[lane] == Outcome.APPLIED:
                absorbed += 1
                bank.since[destination], track["loglik"], track["coasts"] = abs(t), block.loglik[lane], False
            else:
                _pass_over(bank, block, lane, slot)
                if row != _HELD:
                    outcomes[row] = block.outcome[lane]
            track["absorbed"], track["newest"] = absorbed, t
            if number + 1 < track["count"]:
                read_reading(bank, ring_row(bank, slot, number + 1))
                _load(bank, filter, pending, lanes, _HELD, slot, number + 1, absorbed, bank.reading[TIME])
                copy(block.reading[:, lanes], bank.reading, len(bank.reading))
                lanes += 1


@kernel
def _pass_over(bank: Bank, block: Block, lane: int, slot: int) -> None:
    source, destination = block.source[lane], block.destination[lane]
    bank.since[destination] = np.nan if source == NO_SOURCE else -state_time(bank, source)
    if source != NO_SOURCE:
        copy(bank.states[destination], bank.states[source], bank.states.shape[1])
    # What did not stay finite with the reading may not without it either.
    bank.tracks[slot]["coasts"] = block.outcome[lane] != Outcome.DIVERGED


@kernel
def begin_anew(bank: Bank, slot: int, reading: Vector, state: Vector, absorbed: int, loglik: float) -> None:
    """Replace a track by one whose newest reading and state these are. Nothing can be replayed from before."""
    track = bank.tracks[slot]
    number = track["count"]
    row = ring_row(bank, slot, number)
    _make_room(bank, slot, number)
    write_reading(bank, row, reading)
    copy(bank.states[row], state, len(state))
    bank.since[row] = track["newest"] = abs(reading[TIME])
    track["oldest"], track["absorbed"], track["loglik"], track["coasts"] = number, absorbed, loglik, False


@kernel
def _place_among_held(bank: Bank, slot: int, reading: Vector, exact: bool) -> tuple[Outcome, int]:
    """The outcome and number of a reading that is no newer than its target's newest."""
    track, t = bank.tracks[slot], reading[TIME]
    after = track["count"]
    while after > track["oldest"] and reading_time(bank, slot, after - 1) > t:
        after -= 1

    own, number, tied = rank(reading, bank.precedence), after, after
    while tied > track["oldest"] and reading_time(bank, slot, tied - 1) == t:
        tied -= 1
        read_reading(bank, ring_row(bank, slot, tied))
        other = rank(bank.reading, bank.precedence)
        if other == own:
            return Outcome.DUPLICATE, number
        if not _was_seen(bank, slot, other):
            remember(bank, slot, other)
        if other > own and not exact:
            number = tied
    earliest = max(track["count"] - bank.late_observations, track["oldest"] + 1 if track["oldest"] else 0)
    too_late = after < earliest or t < track["newest"] - bank.lateness
    if (too_late or tied < after) and _was_seen(bank, slot, own):
        return Outcome.DUPLICATE, number
    if too_late:
        return Outcome.TOO_LATE, number
    return Outcome.REPLAYED if t < track["newest"] else Outcome.APPLIED, max(number, earliest)


@kernel
def _was_seen(bank: Bank, slot: int, reading_rank: int) -> bool:
    for index in range(min(bank.tracks[slot]["seen"], bank.seen.shape[1])):
        if bank.seen[slot, index] == np.int32(reading_rank):
            return True
    return False


@inline
def remember(bank: Bank, slot: int, reading_rank: int) -> None:
    track, room = bank.tracks[slot], bank.seen.shape[1]
    bank.seen[slot, track["seen"] - room * (track["seen"] >= room)] = np.int32(reading_rank)
    track["seen"] = track["seen"] + 1 if track["seen"] + 1 < 2 * room else room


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
    t: float,
) -> None:
    """Set a lane to step from observation `number - 1` to `number`."""
    block, lane = filter.block, nonnegative(lane)
    pending.row[lane], pending.slot[lane], pending.number[lane] = row, slot, number
    pending.absorbed[lane] = absorbed
    block.key[lane], block.destination[lane] = bank.tracks[slot]["key"], ring_row(bank, slot, number)
    block.source[lane], block.dt[lane] = NO_SOURCE, 0.0
    if absorbed:
        source = block.source[lane] = row_before(bank, block.destination[lane])
        block.dt[lane] = t - state_time(bank, source)


@kernel
def _take_in(bank: Bank, block: Block, readings: Matrix, rows: Integers, n: int) -> None:
    for field in range(len(readings)):
        pick(block.reading[field], readings[field], rows, n)
    write_readings(bank, block.destination, block.reading, n)


@inline
def _make_room(bank: Bank, slot: int, number: int) -> None:
    track = bank.tracks[slot]
    for later in range(track["count"], number, -1):
        read_reading(bank, ring_row(bank, slot, later - 1))
        write_reading(bank, ring_row(bank, slot, later), bank.reading)
    track["count"] += 1
    track["oldest"] = max(track["oldest"], track["count"] - bank.depth)
