"""Filtering and smoothing one whole series, with the steps that live tracking uses."""

import math

import numpy as np

from engine import summary
from engine.block import NO_SOURCE
from engine.cpu.pages import empty_matrix
from engine.cpu.prefetch import prefetch
from engine.filter import Filter
from engine.jit import entry, kernel
from engine.numerics.lanes import copy, count_numbers, fill, total
from engine.readings import TIME, VALUES, Outcome
from engine.structs import Codes, Matrix, Vector, present

_MOST_FLOATS = 2**25
"""Of states held at once. A longer series is filtered twice, the second time a stretch at a time."""


def filter_series(filter: Filter, readings: Matrix, outcomes: Codes) -> Matrix:
    """The filtered states (step, state), for a filter that can start from any reading.

    `readings` is (field, step) in time order. One that the filter refuses gets its outcome and loses its values.
    """
    states = empty_matrix(len(outcomes) + 1, filter.state_size)
    _forward(filter, readings, outcomes, states, 0, len(outcomes), 0)
    return states[1:]


def smooth_series(filter: Filter, readings: Matrix, outcomes: Codes) -> tuple[float, Matrix]:
    """The log-likelihood, and an estimate (step, field) given all the readings; NaN before the track starts."""
    steps = len(outcomes)
    length = min(steps, max(_MOST_FLOATS // filter.state_size, math.isqrt(steps)))
    # Row 0 holds the state before a stretch, and the row after the stretch's last holds the smoothed one after it.
    states, estimates = empty_matrix(length + 2, filter.state_size), empty_matrix(steps, filter.layout.width)
    stretches, loglik, first = [], 0.0, 0
    for start in range(0, steps, length):
        stop = min(start + length, steps)
        if start:
            states[0] = states[length]
        stretches.append((start, stop, states[0].copy()))
        gained, first = _forward(filter, readings, outcomes, states, start, stop, first)
        loglik += gained
    for start, stop, before in reversed(stretches):
        if stop <= first:
            break
        if stop < steps:
            states[0], states[length + 1] = before, states[1]
            _forward(filter, readings, outcomes, states, start, stop, first)
        _backward(filter, readings, states, estimates, start, stop, first)
    estimates[:first] = np.nan
    return loglik, estimates


@kernel
def _width(filter: Filter) -> int:
    """How many steps of one series the filter takes at a call."""
    return len(filter.block.dt) if filter.sequential else 1


@entry
def _forward(
    filter: Filter, readings: Matrix, outcomes: Codes, states: Matrix, start: int, stop: int, first: int
) -> tuple[float, int]:
    """The log-likelihood of steps `start` to `stop`, and `first` anew: the step at which the track begins."""
    block, times, loglik, step = filter.block, readings[TIME], 0.0, max(start, first)
    values = readings[VALUES : (len(readings) + VALUES) // 2]
    while step < stop:
        lanes = min(_width(filter), stop - step)
        for field in range(len(readings)):
            copy(block.reading[field], readings[field][step:], lanes)
        for lane in range(lanes):
            row = step + lane - start
            block.key[lane], block.source[lane], block.destination[lane] = 0, row, row + 1
        block.dt[0] = times[step] - times[max(step - 1, first)]
        for lane in range(1, lanes):
            block.dt[lane] = block.reading[TIME, lane] - block.reading[TIME, lane - 1]
        if step == first:
            block.source[0] = NO_SOURCE
        filter.step(filter.own, states, lanes)
        absorbed = 0
        while absorbed < lanes and block.outcome[absorbed] == Outcome.APPLIED:
            absorbed += 1
        loglik, step = loglik + total(block.loglik, absorbed), step + absorbed
        if absorbed < lanes:
            if outcomes[step] <= Outcome.REPLAYED:
                outcomes[step] = block.outcome[absorbed]
            if step == first and block.outcome[absorbed] == Outcome.NO_FIX:
                step = first = step + 1
            elif count_numbers(values[:, step], len(values)):
                fill(values[:, step], np.nan, len(values))
            else:
                raise FloatingPointError
    return loglik, first


@entry
def _backward(
    filter: Filter, readings: Matrix, states: Matrix, estimates: Matrix, start: int, stop: int, first: int
) -> None:
    """Smooths the states in place."""
    block, times, lowest = filter.block, readings[TIME], max(start, first)
    if stop == len(times):
        _describe(filter, times, states, estimates, stop - 1, start, 1)
    for step in range(min(stop, len(times) - 1) - 1, lowest - 1, -_width(filter)):
        lanes = min(_width(filter), step - lowest + 1)
        for lane in range(lanes):
            row = step - lane - start + 1
            block.source[lane], block.later[lane], block.destination[lane] = row, row + 1, row
        for lane in range(lanes):
            t, before = times[np.uint64(step - lane + 1)], times[np.uint64(step - lane)]
            block.reading[TIME, lane], block.dt[lane] = t, t - before
        # The recursion waits on its own arithmetic, and meanwhile memory can deliver these.
        for lane in range(lanes):
            prefetch(estimates[np.uint64(step - lane)], 0, 1)
        present(filter.smooth)(filter.own, states, states, lanes)
        _describe(filter, times, states, estimates, step, start, lanes)


@kernel
def _describe(filter: Filter, times: Vector, states: Matrix, estimates: Matrix, last: int, start: int, n: int) -> None:
    """The `n` steps up to `last`, while their states are still in the processor's cache."""
    for lane in range(n):
        step = last - lane
        filter.block.source[lane], filter.block.destination[lane] = step - start + 1, step
        estimates[np.uint64(step), summary.TIME] = times[np.uint64(step)]
    filter.summarise(filter.own, states, estimates, 0, 0.0, n)
