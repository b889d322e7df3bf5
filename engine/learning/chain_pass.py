"""The E-step of an HMM: the live filter forward, its smoother back, and the expected transitions between."""

import math
from collections.abc import Callable

import numpy as np

from engine.block import NO_SOURCE
from engine.chain import Chain, multiply, multiply_in_logs
from engine.elementary import exp
from engine.filter import Filter
from engine.filters.discrete import Discrete
from engine.jit import entry, inline
from engine.ladder import PLACES, RADIX, lowest_rung, ticks_before
from engine.lanes import add_scaled, copy, total
from engine.learning.pool import Pool
from engine.readings import TIME, Outcome
from engine.structs import Cube, Flags, Integers, Matrix, Vector, present


class ChainPass:
    """After `run`, `probs` has each (state, row) probability given the row's whole series."""

    def __init__(self, pool: Pool, count: int) -> None:
        self._readings, self._first = pool.readings, pool.steps == 0
        self._dt = np.diff(pool.readings[TIME], prepend=0.0) * ~self._first
        self._states, self._smoothed = np.empty((2, pool.rows, 2 * count))
        self.probs = np.empty((count, pool.rows))

    def run(self, hmm: Discrete) -> tuple[float, Vector, Matrix]:
        """The log-likelihood, the expected starts, and the gradient in the transition matrix of one tick."""
        filter, ladder = Filter.of(hmm, smoothing=True), hmm.chain.forward
        loglik = _forward(filter, self._readings, self._dt, self._first, self._states)
        gradients = np.zeros(ladder.shape)
        if math.isfinite(loglik):
            _backward(filter, self._readings[TIME], self._dt, self._first, self._states, self._smoothed)
            ticks = (self._readings[TIME], self._dt, self._first)
            scratch = np.zeros((PLACES + 3, hmm.count)), np.zeros(PLACES, np.int64)
            _count(hmm, *ticks, self._states, self._smoothed, self.probs, gradients, *scratch)
        return loglik, self.probs[:, self._first].sum(axis=1), _down_the_ladder(hmm.chain, gradients)


def _down_the_ladder(chain: Chain, gradients: Cube) -> Matrix:
    """From the gradient in each rung, by the chain rule: a rung is the one below it times its place's unit."""
    used = np.flatnonzero(gradients.any(axis=(1, 2))).max(initial=0)
    of_unit = np.zeros(gradients.shape[1:])
    for base in range(used - used % RADIX, -1, -RADIX):
        # The unit of the place above is this place's sixteenth rung.
        carried, of_unit = of_unit, np.zeros_like(of_unit)
        for digit in range(min(used - base, RADIX), 0, -1):
            carried = carried + gradients[base + digit] if digit < RADIX else carried
            of_unit += chain.backward[base + digit - 1] @ carried
            carried = carried @ chain.backward[base + 1]
    return of_unit


@entry
def _forward(filter: Filter, readings: Matrix, dt: Vector, first: Flags, states: Matrix) -> float:
    block, loglik = filter.block, 0.0
    for start in range(0, len(dt), len(block.dt)):
        n = min(len(block.dt), len(dt) - start)
        for field in range(len(readings)):
            copy(block.reading[field], readings[field][start:], n)
        copy(block.dt, dt[start:], n)
        for lane in range(n):
            row = start + lane
            block.source[lane], block.destination[lane] = NO_SOURCE if first[np.uint64(row)] else row - 1, row
        filter.step(filter.own, states, n)
        for lane in range(n):
            if block.outcome[lane] != Outcome.APPLIED:
                return -np.inf
        loglik += total(block.loglik, n)
    return loglik


@entry
def _backward(filter: Filter, times: Vector, dt: Vector, first: Flags, states: Matrix, smoothed: Matrix) -> None:
    block, n = filter.block, 0
    for row in range(len(dt) - 1, -1, -1):
        if row == len(dt) - 1 or first[row + 1]:
            copy(smoothed[row], states[row], states.shape[1])
        else:
            block.source[n], block.later[n], block.destination[n] = row, row + 1, row
            block.reading[TIME, n], block.dt[n] = times[row + 1], dt[row + 1]
            n += 1
        if n == len(block.dt) or not row:
            present(filter.smooth)(filter.own, states, smoothed, n)
            n = 0


@entry
def _count(
    hmm: Discrete,
    times: Vector,
    dt: Vector,
    first: Flags,
    states: Matrix,
    smoothed: Matrix,
    probs: Matrix,
    gradients: Cube,
    vectors: Matrix,
    rungs: Integers,
) -> None:
    """The likelihood is linear in each rung that a step takes: before · rung · (smoothed / predicted after)."""
    count, after = hmm.count, vectors[PLACES + 1]
    for row in range(len(dt)):
        own = smoothed[row]
        ticks = 0 if first[row] else int(ticks_before(times[row], dt[row], hmm.chain.tick))
        if hmm.in_logs:
            for i in range(count):
                probs[i, row], after[i] = exp(own[i]), own[i] - own[count + i] if own[i] > -np.inf else -np.inf
            if ticks:
                _cross(multiply_in_logs, _add_in_logs, hmm.chain, ticks, states[row - 1], gradients, vectors, rungs)
        else:
            for i in range(count):
                probs[i, row], after[i] = own[i], own[i] / max(own[count + i], 1e-300)
            if 0 < ticks < RADIX:
                _add(gradients[ticks], hmm.chain.forward[ticks], states[row - 1], after, count)
            elif ticks:
                _cross(multiply, _add, hmm.chain, ticks, states[row - 1], gradients, vectors, rungs)


@inline
def _cross(
    times: Callable[..., None],
    add: Callable[..., None],
    chain: Chain,
    ticks: int,
    before: Vector,
    gradients: Cube,
    vectors: Matrix,
    rungs: Integers,
) -> None:
    count, taken, after, spare = len(chain.start), 0, vectors[PLACES + 1], vectors[PLACES + 2]
    copy(vectors[0], before, count)
    while ticks:
        rungs[taken], ticks = lowest_rung(ticks)
        if ticks:
            times(chain.forward[rungs[taken]], vectors[taken], vectors[taken + 1], count)
        taken += 1
    for index in range(taken - 1, -1, -1):
        add(gradients[rungs[index]], chain.forward[rungs[index]], vectors[index], after, count)
        if index:
            copy(spare, after, count)
            times(chain.backward[rungs[index]], spare, after, count)


@inline
def _add(gradient: Matrix, rung: Matrix, before: Vector, after: Vector, count: int) -> None:
    for i in range(count):
        add_scaled(gradient[i], before[i], after, count)


@inline
def _add_in_logs(gradient: Matrix, rung: Matrix, before: Vector, after: Vector, count: int) -> None:
    """A move that cannot happen may have any gradient, an infinite one too, and needs none."""
    for i in range(count):
        for j in range(count):
            if rung[i, j]:
                gradient[i, j] += exp(min(before[i] + after[j], 700.0))
