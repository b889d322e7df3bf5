"""The engine's front door: absorb a batch of readings."""

import numpy as np

from engine.bank import NO_SLOT, Bank, slot_of
from engine.filter import Filter
from engine.jit import entry, kernel
from engine.readings import Outcome
from engine.reporting import FixedLag, report, report_smoothed
from engine.screening import Limits, new_stream, screen
from engine.structs import Codes, Integers, Matrix, Struct, Vector
from engine.timeline import Insertions, insert

_PART = 4096


class Intake(Struct):
    """A bank, what is known of the stream that feeds it, and room to schedule one part of a batch."""

    bank: Bank
    limits: Limits
    horizons: Vector
    """Seconds ahead of each estimate in a summary, rising from 0."""
    fixed_lag: FixedLag
    stream: Vector
    pending: Insertions
    slots: Integers
    waves: Integers
    wave_ends: Integers
    order: Integers

    @staticmethod
    def create(bank: Bank, limits: Limits, horizons: Vector, fixed_lag: FixedLag) -> "Intake":
        return Intake(
            bank,
            limits,
            horizons,
            fixed_lag,
            new_stream(),
            Insertions.create(len(fixed_lag.slots)),
            *np.zeros((4, _PART + 1), np.int64),
        )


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
    screen(intake.limits, intake.stream, keys, readings, outcomes, start, stop, latest)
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
                lanes = _keep_changed(intake, chosen, base, outcomes) if len(summaries) else 0
                if lanes:
                    report(intake.bank, filter, intake.horizons, pending.slot, pending.row, summaries, lanes)
                    if intake.fixed_lag.lag:
                        report_smoothed(
                            intake.bank, filter, intake.fixed_lag, pending.slot, pending.row, summaries, lanes
                        )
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
def _keep_changed(intake: Intake, chosen: Integers, base: int, outcomes: Codes) -> int:
    """Refill `pending` with the chosen rows that were absorbed, or that a track coasted through. Returns how many."""
    lanes = 0
    for row in chosen:
        outcome, begun = outcomes[base + row], intake.bank.tracks[intake.slots[row]]["absorbed"] > 0
        if begun and (outcome <= Outcome.REPLAYED or outcome == Outcome.IMPOSSIBLE):
            intake.pending.row[lanes], intake.pending.slot[lanes] = base + row, intake.slots[row]
            lanes += 1
    return lanes
