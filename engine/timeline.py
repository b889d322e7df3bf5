"""Each target's observations in time order: duplicates, late arrivals and their replay, for every filter.

A reading that the filter refuses is held all the same, since an earlier one may yet come and change that. The
state stays as it was, and the next reading steps from there. So a posterior depends on which readings have
arrived, and not on their order.
"""

import numpy as np

from engine.bank import Bank, ring_row, state_time, was_absorbed
from engine.block import NO_SOURCE, Block
from engine.filter import Filter
from engine.gate import Gate, limit_for
from engine.jit import inline, kernel
from engine.lanes import copy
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
        row, slot = pending.row[candidate], pending.slot[candidate]
        track = bank.tracks[slot]
        outcome, number = Outcome.APPLIED, track["count"]
        if number and readings[TIME, row] <= track["newest"]:
            outcome, number = _place_among_held(bank, slot, readings[:, row], filter.exact)
        outcomes[row] = Outcome.STARTED if outcome <= Outcome.REPLAYED and not track["absorbed"] else outcome
        if outcome <= Outcome.REPLAYED:
            absorbed = track["absorbed"]
            for later in range(number, track["count"]):
                absorbed -= was_absorbed(bank, ring_row(bank, slot, later))
            _load(bank, filter, pending, lanes, row, slot, number, absorbed, readings[:, row])
            lanes += 1

    # A lane first steps its new reading, and in each later round the next held one that came after it.
    while lanes:
        for lane in range(lanes if len(gate.limits) else 0):
            block.gate[lane] = limit_for(gate, block.reading[:, lane]) if pending.absorbed[lane] else np.inf
        filter.step(filter.own, bank.states, lanes)
        stepped, lanes = lanes, 0
        for lane in range(stepped):
            row, slot = pending.row[lane], pending.slot[lane]
            number, absorbed = pending.number[lane], pending.absorbed[lane]
            track, t, destination = bank.tracks[slot], block.reading[TIME, lane], block.destination[lane]
            if block.outcome[lane] == Outcome.APPLIED:
                absorbed += 1
                bank.since[destination], track["loglik"], track["coasts"] = abs(t), block.loglik[lane], False
            else:
                _pass_over(bank, block, lane, slot)
                if row != _HELD:
                    outcomes[row] = block.outcome[lane]
            if row != _HELD:
                _hold(bank, slot, number, destination, readings[:, row])
            track["absorbed"], track["newest"] = absorbed, t
            if number + 1 < track["count"]:
                held = bank.readings[ring_row(bank, slot, number + 1)]
                _load(bank, filter, pending, lanes, _HELD, slot, number + 1, absorbed, held)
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
    _hold(bank, slot, number, row, reading)
    copy(bank.states[row], state, len(state))
    bank.since[row] = track["newest"] = abs(reading[TIME])
    track["oldest"], track["absorbed"], track["loglik"], track["coasts"] = number, absorbed, loglik, False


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


@inline
def _time(bank: Bank, slot: int, number: int) -> float:
    return float(bank.readings[ring_row(bank, slot, number), TIME])


@kernel
def _was_seen(bank: Bank, slot: int, reading_rank: int) -> bool:
    for index in range(min(bank.tracks[slot]["seen"], bank.seen.shape[1])):
        if bank.seen[slot, index] == np.int32(reading_rank):
            return True
    return False


@kernel
def remember(bank: Bank, slot: int, reading_rank: int) -> None:
    track, room = bank.tracks[slot], bank.seen.shape[1]
    bank.seen[slot, track["seen"] % room] = np.int32(reading_rank)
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
    reading: Vector,
) -> None:
    """Set a lane to step from observation `number - 1` to `number`."""
    block = filter.block
    pending.row[lane], pending.slot[lane], pending.number[lane] = row, slot, number
    pending.absorbed[lane] = absorbed
    block.key[lane], block.destination[lane] = bank.tracks[slot]["key"], ring_row(bank, slot, number)
    block.source[lane], block.dt[lane] = NO_SOURCE, 0.0
    if absorbed:
        source = block.source[lane] = ring_row(bank, slot, number - 1)
        block.dt[lane] = reading[TIME] - state_time(bank, source)
    copy(block.reading[:, lane], reading, len(reading))


@inline
def _hold(bank: Bank, slot: int, number: int, row: int, reading: Vector) -> None:
    track = bank.tracks[slot]
    for later in range(track["count"], number, -1):
        copy(bank.readings[ring_row(bank, slot, later)], bank.readings[ring_row(bank, slot, later - 1)], len(reading))
    copy(bank.readings[row], reading, len(reading))
    track["count"] += 1
    track["oldest"] = max(track["oldest"], track["count"] - bank.depth)
