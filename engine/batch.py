"""The engine's front door: absorb a batch of readings, and read posteriors back."""

import numpy as np

from engine import summary
from engine.bank import NO_SLOT, Bank, ring_row, slot_of
from engine.block import Filter
from engine.jit import entry, inline, kernel
from engine.lanes import LANES, copy
from engine.readings import Outcome
from engine.screening import new_stream, screen
from engine.structs import Codes, Integers, Matrix, Struct, Vector
from engine.timeline import Insertions, insert

_PART = 4096


class Intake(Struct):
    """A bank, what is known of the stream that feeds it, and room to schedule one part of a batch."""

    bank: Bank
    stream: Vector
    pending: Insertions
    slots: Integers
    waves: Integers
    wave_ends: Integers
    order: Integers

    @staticmethod
    def create(bank: Bank) -> "Intake":
        return Intake(bank, new_stream(), Insertions.create(LANES), *np.zeros((4, _PART + 1), np.int64))


@entry
def absorb(
    intake: Intake,
    filter: Filter,
    keys: Integers,
    readings: Matrix,
    outcomes: Codes,
    summaries: Matrix,
    start: int,
    stop: int,
    latest: float,
) -> None:
    """Absorb those of the rows `start` to `stop` whose outcome is APPLIED, each target's in the order given.

    `readings` is (field, row). Unless `summaries` is empty, each absorbed row gets there the posterior
    of its target just after it. `latest` is the last credible stamp, or NaN where no clock is read.
    """
    screen(filter.model, intake.stream, readings, outcomes, start, stop, latest)
    width, pending = len(filter.block.dt), intake.pending
    for base in range(start, stop, _PART):
        end = min(base + _PART, stop)
        first = 0
        for wave in range(_schedule(intake, keys[base:end], outcomes[base:end])):
            while first < intake.wave_ends[wave]:
                chosen = intake.order[first : min(first + width, intake.wave_ends[wave])]
                for lane in range(len(chosen)):
                    pending.row[lane], pending.slot[lane] = base + chosen[lane], intake.slots[chosen[lane]]
                insert(intake.bank, filter, pending, readings, outcomes, len(chosen))
                if len(summaries):
                    _report(intake, filter, chosen, outcomes[base:], summaries[base:])
                first += len(chosen)


@kernel
def _schedule(intake: Intake, keys: Integers, outcomes: Codes) -> int:
    """Sort rows into waves: every target's first row, then its second, and so on. Returns how many."""
    tracks, slots, waves, ends, count = intake.bank.tracks, intake.slots, intake.waves, intake.wave_ends, 0
    for row in range(len(keys)):
        slots[row] = NO_SLOT
        if outcomes[row] == Outcome.APPLIED:
            slots[row] = slot_of(intake.bank, keys[row], True)
            if slots[row] == NO_SLOT:
                outcomes[row] = Outcome.AT_CAPACITY
                continue
            wave = waves[row] = tracks[slots[row]]["waves"]
            tracks[slots[row]]["waves"] += 1
            if wave == count:
                ends[wave] = 0
                count += 1
            ends[wave] += 1
    begin = 0
    for wave in range(count):
        begin, ends[wave] = begin + ends[wave], begin
    for row in range(len(keys)):
        if slots[row] != NO_SLOT:
            tracks[slots[row]]["waves"] = 0
            intake.order[ends[waves[row]]] = row
            ends[waves[row]] += 1
    return count


@kernel
def _report(intake: Intake, filter: Filter, rows: Integers, outcomes: Codes, summaries: Matrix) -> None:
    block, lanes = filter.block, 0
    for row in rows:
        if outcomes[row] <= Outcome.REPLAYED:
            block.source[lanes] = _write_header(intake.bank, intake.slots[row], summaries[row])
            block.destination[lanes] = row
            lanes += 1
    if lanes:
        filter.summarise(intake.bank.states, summaries, lanes)


@inline
def _write_header(bank: Bank, slot: int, out: Vector) -> int:
    """Returns the row of the target's newest state."""
    track = bank.tracks[slot]
    out[summary.TIME], out[summary.COUNT], out[summary.LOGLIK] = track["newest"], track["count"], track["loglik"]
    return ring_row(bank, slot, track["count"] - 1)


@entry
def take_snapshot(bank: Bank, key: int, snapshot: Vector) -> bool:
    """Copy a summary's header and then the target's state, so that it can be summarised later or never."""
    slot = slot_of(bank, key, False)
    if slot == NO_SLOT or not bank.tracks[slot]["count"]:
        return False
    state = bank.states[_write_header(bank, slot, snapshot)]
    copy(snapshot[summary.HEADER :], state, len(state))
    return True


@entry
def summarise_state(filter: Filter, states: Matrix, summaries: Matrix) -> None:
    """Write the estimates of the one row of `states` into the one row of `summaries`."""
    filter.block.source[0] = filter.block.destination[0] = 0
    filter.summarise(states, summaries, 1)
