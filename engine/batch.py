"""The engine's front door: absorb a batch of readings."""

import numpy as np

from engine.bank import EVICTED, NO_SLOT, Bank, admit, establish, likely_slot, next_to_go, slot_of, taken, vacate
from engine.filter import Filter
from engine.guard import Guard, review
from engine.jit import entry, kernel
from engine.numerics.lanes import nonnegative
from engine.readings import Outcome
from engine.reporting import FixedLag, report, report_smoothed
from engine.screening import Limits, new_stream, screen
from engine.structs import Codes, Integers, Matrix, Struct, Vector
from engine.summary import HEADER
from engine.timeline import Insertions, insert
from engine.zones.geometry import Survey

_PART = 4096
"""Rows that are sorted into waves at once."""


class Intake(Struct):
    """A bank, what is known of the stream that feeds it, and room to schedule one part of a batch."""

    bank: Bank
    limits: Limits
    guard: Guard
    survey: Survey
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
    def create(
        bank: Bank, limits: Limits, guard: Guard, survey: Survey, horizons: Vector, fixed_lag: FixedLag
    ) -> "Intake":
        return Intake(
            bank,
            limits,
            guard,
            survey,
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
    slots: Integers,
    start: int,
    stop: int,
    latest: float,
) -> None:
    """Absorb those of the rows `start` to `stop` whose outcome is APPLIED, each target's in the order given.

    `readings` is (field, row). Unless `summaries` is empty, each absorbed row gets there the posterior
    of its target just after it. Unless `slots` is, each row that reaches a target gets there its slot,
    or `taken(slot)` if the slot has just become that target's.
    `latest` is the last credible stamp, or NaN where no clock is read.
    """
    screen(intake.limits, intake.stream, keys, readings, outcomes, start, stop, latest)
    width, pending = len(filter.block.dt), intake.pending
    end = start
    while end < stop:
        base, first = end, 0
        waves, rows = _schedule(intake, keys[base : min(base + _PART, stop)], outcomes[base:], slots[base:])
        end += rows
        for wave in range(waves):
            while first < intake.wave_ends[wave]:
                chosen = intake.order[first : min(first + width, intake.wave_ends[wave])]
                for lane in range(len(chosen)):
                    pending.row[lane], pending.slot[lane] = base + chosen[lane], intake.slots[nonnegative(chosen[lane])]
                insert(intake.bank, filter, intake.guard.gate, pending, readings, outcomes, len(chosen))
                for lane in range(len(chosen) if len(intake.bank.watches) else 0):
                    row, slot = nonnegative(base + chosen[lane]), nonnegative(intake.slots[nonnegative(chosen[lane])])
                    if review(intake.guard, intake.bank, filter, slot, readings[:, row], outcomes[row], latest):
                        outcomes[row] = Outcome.RESTARTED
                lanes = _keep_changed(intake, chosen, base, outcomes) if len(summaries) else 0
                if lanes:
                    _report(intake, filter, summaries, lanes)
                first += len(chosen)


@entry
def summarise_slots(intake: Intake, filter: Filter, slots: Integers, summaries: Matrix) -> None:
    """The newest posterior of each of these targets, whose tracks must have begun."""
    pending, width = intake.pending, len(filter.block.dt)
    for first in range(0, len(slots), width):
        lanes = min(width, len(slots) - first)
        for lane in range(lanes):
            pending.slot[lane], pending.row[lane] = slots[first + lane], first + lane
        _report(intake, filter, summaries, lanes)


@kernel
def _report(intake: Intake, filter: Filter, summaries: Matrix, n: int) -> None:
    pending = intake.pending
    report(intake.bank, filter, intake.survey, intake.horizons, pending.slot, pending.row, summaries, n)
    if intake.fixed_lag.lag:
        column = HEADER + len(intake.horizons) * filter.layout.width
        report_smoothed(intake.bank, filter, intake.fixed_lag, pending.slot, pending.row, summaries, column, n)


@kernel
def _schedule(intake: Intake, keys: Integers, outcomes: Codes, given: Integers) -> tuple[int, int]:
    """Sort rows into waves: every target's first row, then its second, and so on. Returns how many waves, and rows.

    A full bank makes room by evicting a target that was seen only once. If that one's row is still to be absorbed,
    the part ends there.
    """
    bank, rows = intake.bank, len(keys)
    tracks, slots, waves, ends, count = bank.tracks, intake.slots, intake.waves, intake.wave_ends, 0
    for row in range(len(keys)):
        slots[row] = likely_slot(bank, keys[row])
    for row in range(len(keys)):
        slot, slots[row] = slots[row], NO_SLOT
        if outcomes[row] == Outcome.APPLIED:
            if slot == NO_SLOT or tracks[nonnegative(slot)]["key"] != keys[row]:
                slot = slot_of(bank, keys[row])
            new = slot == NO_SLOT
            if not new:
                establish(bank, nonnegative(slot))
            else:
                slot = admit(bank, keys[row])
                leaving = next_to_go(bank) if slot == NO_SLOT else NO_SLOT
                if leaving != NO_SLOT:
                    if tracks[leaving]["waves"]:
                        rows = row
                        break
                    vacate(bank, leaving)
                    bank.tally[EVICTED] += 1
                    slot = admit(bank, keys[row])
                if slot == NO_SLOT:
                    outcomes[row] = Outcome.AT_CAPACITY
                    continue
            if len(given):
                given[row] = taken(slot) if new else slot
            track, slots[row] = tracks[nonnegative(slot)], slot
            wave = waves[row] = nonnegative(track["waves"])
            track["waves"] += 1
            if wave == count:
                ends[wave] = 0
                count += 1
            ends[wave] += 1
    begin = 0
    for wave in range(count):
        begin, ends[wave] = begin + ends[wave], begin
    for row in range(rows):
        if slots[row] != NO_SLOT:
            tracks[nonnegative(slots[row])]["waves"], wave = 0, nonnegative(waves[row])
            place = nonnegative(ends[wave])
            intake.order[place], ends[wave] = row, place + 1
    return count, rows


@kernel
def _keep_changed(intake: Intake, chosen: Integers, base: int, outcomes: Codes) -> int:
    """Refill `pending` with the chosen rows that were absorbed, or that a track coasted through. Returns how many."""
    lanes = 0
    for row in chosen:
        outcome, begun = outcomes[base + row], intake.bank.tracks[intake.slots[row]]["absorbed"] > 0
        if begun and (outcome <= Outcome.REPLAYED or Outcome.OUTLIER <= outcome <= Outcome.IMPOSSIBLE):
            intake.pending.row[lanes], intake.pending.slot[lanes] = base + row, intake.slots[row]
            lanes += 1
    return lanes
