"""Readings that stand still: a parked target says nothing of how targets move, nor a stuck sensor of its noise."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from engine.learning.pool import Pool
from engine.readings import SENSOR, values_of
from engine.structs import Flags, Integers, Vector

_FEWEST_STEPS = 8
_RUN = 16
_STUCK = 0.2
"""Of the standard deviation: a run within so narrow a range is some twenty times too quiet."""


def moving(pool: Pool, periods: Vector, groups: Integers) -> tuple[Flags, Flags]:
    """Each series is in a group. For each group, whether it has readings enough to tell, and whether some device's
    spread further than those next to each other differ (von Neumann's ratio).
    """
    told, moves = np.zeros((2, groups.max() + 1), bool)
    for value, period in enumerate(periods):
        rows, runs, devices = _by_device(pool, value)
        numbers, inside = values_of(pool.readings)[value, rows], np.diff(runs) == 0
        numbers = np.unwrap(numbers, period=period) if period else numbers
        pairs, own = np.unique(devices * len(told) + pool.each_row(groups)[rows], return_inverse=True)
        counts = np.bincount(own)
        spread = np.bincount(own, (numbers - (np.bincount(own, numbers) / counts)[own]) ** 2) / counts
        steps, squares = (np.bincount(own[1:], each, len(pairs)) for each in (inside, inside * np.diff(numbers) ** 2))
        enough = steps >= _FEWEST_STEPS
        told[pairs[enough] % len(told)] = True
        moves[pairs[enough & (2 * steps * spread > squares * (1 + 4 / np.sqrt(steps.clip(1))))] % len(told)] = True
    return told, moves


def stuck(pool: Pool, value: int, std: float) -> Flags:
    """Rows in a run of one device's readings that go nowhere, and are far too close together for this noise."""
    rows, runs, _ = _by_device(pool, value)
    marked = np.zeros(pool.rows, bool)
    numbers = values_of(pool.readings)[value, rows]
    steps = abs(np.diff(numbers))
    if len(rows) >= _RUN and (steps <= _STUCK * std).sum() >= _RUN - 1:
        close = np.convolve((steps <= _STUCK * std) & (np.diff(runs) == 0), np.ones(_RUN - 1), "valid") == _RUN - 1
        firsts = np.flatnonzero(close)
        ranges = np.ptp(sliding_window_view(numbers, _RUN)[firsts], axis=1)
        travelled = sliding_window_view(steps, _RUN - 1)[firsts].sum(axis=1)
        firsts = firsts[(ranges <= _STUCK * std) & (2 * ranges <= travelled)]
        for stretch in np.split(firsts, np.flatnonzero(np.diff(firsts) >= _RUN) + 1) if len(firsts) else ():
            # A precise sensor on a slow target gives such runs too, but they drift.
            whole = slice(stretch[0], stretch[-1] + _RUN)
            marked[rows[whole]] = np.ptp(numbers[whole]) <= 2 * _STUCK * std
    return marked


def _by_device(pool: Pool, value: int) -> tuple[Integers, Integers, Integers]:
    """The rows that have this value, by device and then in order; a label for each device's series; the device."""
    rows = np.flatnonzero(~np.isnan(values_of(pool.readings)[value]))
    devices = np.nan_to_num(pool.readings[SENSOR, rows], nan=-1).astype(np.int64) + 1
    order = np.argsort(devices, kind="stable")
    rows, devices = rows[order], devices[order]
    return rows, devices * len(pool.lengths) + pool.each_row(np.arange(len(pool.lengths)))[rows], devices
