"""Reading posteriors out of the bank: the present, forecasts, and the smoothed past."""

import struct
from collections.abc import Callable
from functools import cache

import numpy as np

from engine import summary
from engine.bank import NO_SLOT, Bank, ring_row, slot_of, state_time, was_absorbed
from engine.filter import Filter
from engine.jit import entry, inline, kernel
from engine.numerics.lanes import copy
from engine.readings import TIME
from engine.structs import Integers, Matrix, Struct, Vector, present
from engine.zones.geometry import Survey

SNAPSHOT_SINCE = summary.HEADER + summary.TIME + 1
SNAPSHOT_STATE = SNAPSHOT_SINCE + 1


class FixedLag(Struct):
    """Room to smooth a block of targets back by `lag` observations."""

    lag: int
    slots: Integers
    rows: Integers
    smoothed: Matrix

    @staticmethod
    def create(filter: Filter, lag: int) -> "FixedLag":
        lanes = len(filter.block.dt)
        slots, rows = np.zeros((2, lanes), np.int64)
        return FixedLag(lag, slots, rows, np.zeros((lanes, filter.state_size)))


@inline
def _write_header(bank: Bank, slot: int, out: Vector) -> int:
    """Writes the time of the first estimate too. Returns the row of the target's newest state."""
    track = bank.tracks[slot]
    out[summary.COUNT], out[summary.LOGLIK] = track["absorbed"], track["loglik"]
    row = ring_row(bank, slot, track["count"] - 1)
    out[summary.HEADER + summary.TIME] = track["newest"] if track["coasts"] else state_time(bank, row)
    return row


@kernel
def report(
    bank: Bank,
    filter: Filter,
    survey: Survey,
    horizons: Vector,
    slots: Integers,
    rows: Integers,
    summaries: Matrix,
    n: int,
) -> None:
    """Write each slot's header, and its estimate at each horizon, in its row of the summaries.

    Where a row's time is not 0 beforehand, its present is so many seconds after the target's newest.
    """
    for lane in range(n):
        out = summaries[rows[lane]]
        ahead, filter.block.destination[lane] = out[summary.HEADER + summary.TIME], rows[lane]
        filter.block.source[lane] = _write_header(bank, slots[lane], out)
        out[summary.HEADER + summary.TIME] += ahead
    _estimate(bank, filter, survey, horizons, 0.0, summaries, n)
    for lane in range(n):
        # After a refused reading too, the present is itself a forecast.
        source = ring_row(bank, slots[lane], bank.tracks[slots[lane]]["count"] - 1)
        coasted = summaries[rows[lane], summary.HEADER + summary.TIME] - state_time(bank, source)
        if coasted:
            filter.block.source[0], filter.block.destination[0] = source, rows[lane]
            _estimate(bank, filter, survey, horizons, coasted, summaries, 1)


@kernel
def _estimate(
    bank: Bank, filter: Filter, survey: Survey, horizons: Vector, coasted: float, summaries: Matrix, n: int
) -> None:
    zones = survey.zones
    for index in range(len(horizons)):
        column = summary.HEADER + index * filter.layout.width
        filter.summarise(filter.own, bank.states, summaries, column, coasted + horizons[index], n)
        if survey.measure is not None:
            present(survey.measure)(
                zones, filter, summaries, column, zones.column + index * zones.listed, zones.stretch[index], n
            )


@kernel
def report_smoothed(
    bank: Bank, filter: Filter, fixed: FixedLag, slots: Integers, rows: Integers, summaries: Matrix, column: int, n: int
) -> None:
    """p(x[newest - lag] | all so far), from this column of each row. Its time is NaN for too short a track."""
    block, lanes = filter.block, 0
    for lane in range(n):
        track = bank.tracks[slots[lane]]
        summaries[rows[lane], column + summary.TIME] = np.nan
        earlier = track["count"] - 1 - fixed.lag
        if earlier >= track["oldest"] and not np.isnan(bank.since[ring_row(bank, slots[lane], earlier)]):
            fixed.slots[lanes], fixed.rows[lanes] = slots[lane], rows[lane]
            copy(fixed.smoothed[lanes], bank.states[ring_row(bank, slots[lane], track["count"] - 1)], filter.state_size)
            lanes += 1
    if not lanes:
        return
    for back in range(1, fixed.lag + 1):
        steps = 0
        for lane in range(lanes):
            slot = fixed.slots[lane]
            number = bank.tracks[slot]["count"] - 1 - back
            source, later = ring_row(bank, slot, number), ring_row(bank, slot, number + 1)
            t = summaries[fixed.rows[lane], column + summary.TIME] = state_time(bank, source)
            if was_absorbed(bank, later):
                block.source[steps], block.later[steps], block.destination[steps] = source, lane, lane
                block.reading[TIME, steps], block.dt[steps] = bank.since[later], bank.since[later] - t
                steps += 1
        if steps:
            present(filter.smooth)(filter.own, bank.states, fixed.smoothed, steps)
    for lane in range(lanes):
        block.source[lane], block.destination[lane] = lane, fixed.rows[lane]
    filter.summarise(filter.own, fixed.smoothed, summaries, column, 0.0, lanes)


@entry
def take_snapshot(bank: Bank, key: int, snapshot: Vector) -> int:
    """Copy the start of a summary, the time of the target's state, and that state. Returns its slot."""
    slot = slot_of(bank, key)
    if slot == NO_SLOT or not bank.tracks[slot]["absorbed"]:
        return NO_SLOT
    row = _write_header(bank, slot, snapshot)
    snapshot[SNAPSHOT_SINCE] = state_time(bank, row)
    copy(snapshot[SNAPSHOT_STATE:], bank.states[row], bank.states.shape[1])
    return slot


@cache
def mean_reader(names: tuple[str, ...]) -> Callable[[bytes], dict[str, float] | None]:
    """Reads a state's leading components from a snapshot's bytes, or None if the posterior has coasted on from it.

    It is written out as `namedtuple` writes its methods, since `dict(zip(...))` would add a sixth to an update.
    """
    entries = ", ".join(f"{name!r}: row[{place}]" for place, name in enumerate(names, 2))
    unpack = struct.Struct(f"{8 * (SNAPSHOT_SINCE - 1)}x{2 + len(names)}d").unpack_from
    source = f"lambda snapshot: {{{entries}}} if (row := unpack(snapshot))[0] == row[1] else None"
    return eval(source, {"unpack": unpack})  # type: ignore[no-any-return]


@entry
def summarise_snapshot(filter: Filter, snapshot: Vector, states: Matrix, horizon: float, estimates: Matrix) -> None:
    """Into the one row of `estimates`. `states` is the snapshot's state, as one row."""
    coasted = snapshot[summary.HEADER + summary.TIME] - snapshot[SNAPSHOT_SINCE]
    filter.block.source[0] = filter.block.destination[0] = 0
    if coasted and not horizon:
        # Only this gives the Monte Carlo errors.
        filter.summarise(filter.own, states, estimates, 0, 0.0, 1)
    filter.summarise(filter.own, states, estimates, 0, coasted + horizon, 1)


@entry
def summarise_states(filter: Filter, states: Matrix, horizon: float, estimates: Matrix, brief: bool) -> None:
    """Each into its row."""
    block = filter.block
    block.brief[0] = brief
    for first in range(0, len(states), len(block.dt)):
        n = min(len(block.dt), len(states) - first)
        for lane in range(n):
            block.source[lane] = block.destination[lane] = first + lane
        filter.summarise(filter.own, states, estimates, 0, horizon, n)
    block.brief[0] = False


@entry
def smooth_slot(bank: Bank, filter: Filter, fixed: FixedLag, slot: int, estimates: Matrix) -> None:
    """Into the one row of `estimates`."""
    fixed.slots[0], fixed.rows[0] = slot, 0
    report_smoothed(bank, filter, fixed, fixed.slots, fixed.rows, estimates, 0, 1)
