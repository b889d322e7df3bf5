"""The E-step of an HMM: the live filter forward, its smoother back, and the expected transitions between."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from engine.block import NO_SOURCE
from engine.chain import Chain, multiply_in_logs
from engine.cpu.tiles import multiply
from engine.filter import Filter
from engine.filters.discrete import Discrete
from engine.jit import inline, unlocked
from engine.learning.pool import Pool
from engine.models.declarations import EmissionModel
from engine.numerics.elementary import exp
from engine.numerics.ladder import PLACES, RADIX, lowest_rung, ticks_before
from engine.numerics.lanes import add_scaled, copy, dot, total
from engine.parameter import Slope, Values
from engine.readings import AT, TIME, VALUES, Outcome, stated_of
from engine.structs import Cube, Flags, Integers, Matrix, Vector, present


class ChainPass:
    """Parameters are named `chain.` or the emission's prefix, and then their own name."""

    def __init__(self, hmm: Discrete, emissions: Mapping[str, EmissionModel], pool: Pool, rates: Matrix | None) -> None:
        """`rates` are those of the chain, if its time is continuous."""
        chain = hmm.chain.copy()
        self._hmm = replace(hmm, chain=chain, emissions=tuple(replace(each, p=each.p.copy()) for each in hmm.emissions))
        self._filter, self._emissions, self._rates = Filter.of(self._hmm, smoothing=True), emissions, rates
        self._readings, self._first = pool.readings, pool.steps == 0
        self._bounds = pool.bounds
        self._dt = np.diff(pool.readings[TIME], prepend=0.0) * ~self._first
        self._ticks = ticks_before(pool.readings[TIME], self._dt, chain.tick).astype(np.int64)
        self._longest = int(self._ticks.max())
        self._states, self._smoothed = np.empty((2, pool.rows, 2 * hmm.count))
        self._scratch = np.zeros((PLACES + 3, hmm.count)), np.zeros(PLACES, np.int64)
        self.probs = np.zeros((hmm.count, pool.rows))
        """After a call, each (state, row) probability given the row's whole series."""

    def __call__(self, values: Values) -> tuple[float, dict[str, Slope]]:
        hmm, chain, times = self._hmm, self._hmm.chain, self._readings[TIME]
        emissions = self._load(values)
        loglik = _forward(self._filter, self._readings, self._dt, self._first, self._states)
        if not math.isfinite(loglik):
            return -np.inf, {}
        gradients = np.zeros((2 if self._longest <= 1 else len(chain.forward), hmm.count, hmm.count))
        _backward(self._filter, times, self._dt, self._bounds, self._states, self._smoothed)
        _count(hmm, self._ticks, self._states, self._smoothed, self.probs, gradients, *self._scratch)
        starts, gradient = self.probs.take(self._bounds[:-1], axis=1).sum(axis=1), _down_the_ladder(chain, gradients)
        slopes = {"chain.start": Slope(starts / chain.start, starts), "chain.transition": Slope(gradient, gradient)}
        if self._rates is not None:
            # A jump in one tick has the chance rate · tick, which the chance of staying loses.
            staying = chain.tick * np.diag(gradient)[:, None]
            slopes["chain.rates"] = Slope(
                chain.tick * gradient - staying, values.get("chain.rates", self._rates) * staying
            )
        for (prefix, model), emission in zip(emissions.items(), hmm.emissions, strict=True):
            given, at = self._readings[VALUES + emission.first : VALUES + emission.stop], self._readings[AT:VALUES]
            at = np.where(np.isnan(at), emission.at[:, None], at) if len(emission.at) else at
            stated = stated_of(self._readings)[emission.first : emission.stop]
            slopes |= {prefix + name: slope for name, slope in model.slopes(given, stated, at, self.probs).items()}
        return loglik, slopes

    def _load(self, values: Values) -> dict[str, EmissionModel]:
        self._hmm.chain.overwrite(values, self._longest)
        models = {}
        for (prefix, model), emission in zip(self._emissions.items(), self._hmm.emissions, strict=True):
            own = {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}
            models[prefix] = model.revised(**own)
            emission.p[:] = models[prefix].p
        return models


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


@unlocked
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
        refused = 0
        for lane in range(n):
            refused += block.outcome[lane] != Outcome.APPLIED
        loglik += -np.inf if refused else total(block.loglik, n)
    return loglik


@unlocked
def _backward(filter: Filter, times: Vector, dt: Vector, bounds: Integers, states: Matrix, smoothed: Matrix) -> None:
    block = filter.block
    for series in range(len(bounds) - 1):
        first, last = bounds[series], bounds[series + 1] - 1
        copy(smoothed[last], states[last], states.shape[1])
        for later in range(last, first, -len(block.dt)):
            n = min(len(block.dt), later - first)
            for lane in range(n):
                block.source[lane] = block.destination[lane] = later - lane - 1
                block.later[lane] = later - lane
            for lane in range(n):
                block.reading[TIME, lane], block.dt[lane] = times[np.uint64(later - lane)], dt[np.uint64(later - lane)]
            present(filter.smooth)(filter.own, states, smoothed, n)


@unlocked
def _count(
    hmm: Discrete,
    ticks: Integers,
    states: Matrix,
    smoothed: Matrix,
    probs: Matrix,
    gradients: Cube,
    vectors: Matrix,
    rungs: Integers,
) -> None:
    """The likelihood is linear in each rung that a step takes: before · rung · (smoothed / predicted after)."""
    count, after = hmm.count, vectors[PLACES + 1]
    befores, afters = hmm.likelihood, hmm.log_likelihood
    # Single ticks, by far the commonest, are summed over a stretch of rows at a time.
    for start in range(0, len(ticks), befores.shape[1]):
        n = min(befores.shape[1], len(ticks) - start)
        for i in range(count):
            own, before, ratio = probs[i][start:], befores[i], afters[i]
            for lane in range(n):
                at, column = np.uint64(start + lane), np.uint64(i)
                own[lane], ratio[lane] = smoothed[at, column], smoothed[at, column + np.uint64(count)]
            for lane in range(n):
                before[lane] = states[np.uint64(max(start + lane - 1, 0)), np.uint64(i)]
            for lane in range(n):
                before[lane] *= ticks[np.uint64(start + lane)] == 1
            if hmm.in_logs:
                for lane in range(n):
                    own[lane], ratio[lane] = exp(own[lane]), own[lane] - ratio[lane] if own[lane] > -np.inf else -np.inf
            else:
                for lane in range(n):
                    ratio[lane] = own[lane] / max(ratio[lane], 1e-300)
        for i in range(0 if hmm.in_logs else count):
            for j in range(count):
                gradients[1, i, j] += dot(befores[i], afters[j], n)
        for lane in range(n if hmm.in_logs or len(gradients) > 2 else 0):
            row = start + lane
            if ticks[row] > (not hmm.in_logs):
                copy(after, afters[:, lane], count)
                if hmm.in_logs:
                    _cross(
                        multiply_in_logs,
                        hmm.chain.scaled,
                        _add_in_logs,
                        hmm.chain,
                        ticks[row],
                        states[row - 1],
                        gradients,
                        vectors,
                        rungs,
                    )
                else:
                    _cross(multiply, count, _add, hmm.chain, ticks[row], states[row - 1], gradients, vectors, rungs)


@inline
def _cross(
    times: Callable[..., None],
    last: Any,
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
            times(chain.forward[rungs[taken]], vectors[taken], vectors[taken + 1], last)
        taken += 1
    for index in range(taken - 1, -1, -1):
        add(gradients[rungs[index]], chain.forward[rungs[index]], vectors[index], after, count)
        if index:
            copy(spare, after, count)
            times(chain.backward[rungs[index]], spare, after, last)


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
