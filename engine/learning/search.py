"""Climbing a likelihood: EM, accelerated by quasi-Newton corrections, or averaged where the E-step is sampled."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from engine.cpu.threads import one_thread
from engine.learning.objectives import Objective, Point
from engine.learning.space import Space
from engine.parameter import Numbers

Progress = Callable[[float], None]

_MEMORY = 20
_LOCAL = 100.0
"""A step that gains more has come too far to say how the likelihood curves here."""
_SLOWED = 100.0
_REACH = 4.0
"""The longest step in a logarithm."""
_RELATIVE = 3e-12
"""Of the log-likelihood: a gain below this ends any search."""


@dataclass(frozen=True)
class Effort:
    tolerance: float = 1e-9
    """The gain in log-likelihood that ends the search."""
    iterations: int = 1000
    accelerate: bool = True
    averaged: int = 10
    """Of a sampled likelihood, how many last steps are averaged."""


@dataclass(frozen=True)
class Climb:
    end: Point
    trace: list[float]
    """The objective at the start and after each iteration."""
    converged: bool


class _Pair(NamedTuple):
    step: Numbers
    fall: Numbers
    """In the score."""
    diagonal: Numbers


def maximise(objective: Objective, start: Numbers, effort: Effort, progress: Progress = lambda _: None) -> Climb:
    search = _average if objective.sampled else _climb
    with one_thread(), np.errstate(all="ignore"):
        return search(objective, start, effort, progress)


def _climb(objective: Objective, start: Numbers, effort: Effort, progress: Progress) -> Climb:
    """The M-step is the score times an inverse curvature, that of the complete data. L-BFGS starts from it, and
    learns what the missing data take away. Where its step would not rise, the plain one is taken.
    """
    space, here = objective.space, objective.at(start)
    pairs: deque[_Pair] = deque(maxlen=_MEMORY if effort.accelerate else 0)
    trace, gain = [here.objective], np.inf
    while np.isfinite(here.objective) and len(trace) <= effort.iterations:
        tolerance = max(effort.tolerance, objective.resolution, _RELATIVE * abs(here.objective))
        score = space.restrict(here.x, here.score)
        solve = _inverse(space, here, score)
        plain = solve(score)
        corrected = _corrected(score, here.diagonal, solve, pairs) if pairs else None
        promise = max(score @ plain, 0.0 if corrected is None else score @ corrected)
        settled = gain < _SLOWED * tolerance and promise < tolerance
        steps = _attempts(corrected, plain, _reach(space, here))
        best = None if settled else _first_rise(objective, here, steps, 0.0, tolerance / 10)
        if not best and not (best := _first_rise(objective, here, _releases(space, here, score), tolerance, -np.inf)):
            return Climb(here, trace, bool(np.isfinite(score).all()))
        gain = best.objective - here.objective
        if gain < _LOCAL:
            pairs.append(_Pair(best.x - here.x, here.score - best.score, np.maximum(here.diagonal, best.diagonal)))
        if settled:
            pairs.clear()
        here = best
        trace.append(here.objective)
        progress(here.objective)
    return Climb(here, trace, False)


def _first_rise(
    objective: Objective, here: Point, steps: Iterator[Numbers], least: float, worth: float
) -> Point | None:
    """The first step to gain more than `least`, of those whose slope promises more than `worth`."""
    for step in steps:
        x = objective.space.project(here.x + step)
        if here.score @ (x - here.x) > worth and (point := objective.at(x)).objective > here.objective + least:
            return point
    return None


def _attempts(corrected: Numbers | None, plain: Numbers, reach: Numbers) -> Iterator[Numbers]:
    if corrected is not None:
        longest = np.maximum(reach, abs(plain))
        yield from _shortening(np.minimum(np.maximum(corrected, -longest), longest), 2)
    yield from _shortening(plain, 12)


def _shortening(step: Numbers, tries: int) -> Iterator[Numbers]:
    return (step * 0.25**shortened for shortened in range(tries))


def _releases(space: Space, here: Point, score: Numbers) -> Iterator[Numbers]:
    """In logarithms, an entry near zero has no slope to speak of, however much the data want it larger."""
    stuck = space.logarithmic & (score > 0.01 * here.diagonal) & (here.diagonal < 1e-2)
    for leap in (16.0, 8.0, 4.0, 2.0) if stuck.any() else ():
        yield np.where(stuck, leap, 0.0)


def _reach(space: Space, here: Point) -> Numbers:
    """A real number may go as far again as it has come. So may a logarithm, where no M-step vouches for more."""
    come = abs(here.x - space.start)
    if here.curvature.ndim == 1:
        return np.asarray(_REACH + come * ~space.logarithmic)
    return np.where(space.logarithmic, np.minimum(1 + come, _REACH), 0.25 + come)


def _inverse(space: Space, here: Point, score: Numbers) -> Callable[[Numbers], Numbers]:
    """Of the curvature among the coordinates that can move, raised until the plain step is within reach."""
    moving, reach = (score != 0) & (here.diagonal > 0), _reach(space, here)
    if here.curvature.ndim == 1:
        curvature = np.maximum(here.curvature, space.noise * abs(score) / reach)
        factors = np.where(moving, 1 / curvature, 0.0)
        return lambda vector: factors * vector
    scales = np.where(moving, here.diagonal**-0.5, 0.0)
    for damping in 0, *4.0 ** np.arange(-20, 2) * max(abs(score / reach).max(), 1e-300):
        balanced = scales[:, None] * here.curvature * scales + np.diag(1e-9 + damping * scales**2)
        inverse = scales[:, None] * np.linalg.inv(balanced) * scales
        if (abs(inverse @ score) <= reach).all():
            break
    return lambda vector: np.asarray(inverse @ vector)


def _corrected(score: Numbers, diagonal: Numbers, solve: Callable[[Numbers], Numbers], pairs: deque[_Pair]) -> Numbers:
    """The two loops of L-BFGS. Where a coordinate has lost weight since a step, so has its score's fall."""
    steps, falls, diagonals = np.array(pairs).swapaxes(0, 1)
    steps, falls = steps * (score != 0), falls * (score != 0) * np.fmin(diagonal / diagonals, 1.0)
    bends = (steps * falls).sum(axis=1)
    steps, falls, bends = steps[bends > 0], falls[bends > 0], bends[bends > 0]
    # Each loop is a triangular system in the pairs' products.
    inverse = np.linalg.inv(np.triu(steps @ falls.T))
    shares = inverse @ (steps @ score)
    vector = solve(score - shares @ falls)
    return np.asarray(vector + (bends * shares - falls @ vector) @ inverse @ steps)


def _average(objective: Objective, start: Numbers, effort: Effort, progress: Progress) -> Climb:
    """A sampled likelihood is too rough to compare two points by. Follow its score to within a standard error or
    so, and then average the steps (Robbins and Monro).
    """
    space, here = objective.space, objective.at(start)
    trace, averaged = [here.objective], 0
    pace, before = np.ones(len(here.x)), np.zeros(len(here.x))
    while np.isfinite(here.objective) and len(trace) <= effort.iterations and averaged < effort.averaged:
        score = space.restrict(here.x, here.score)
        step = _inverse(space, here, score)(score)
        averaged += bool(averaged or score @ step < 2 * space.freedom)
        if not averaged:
            pace, before = np.where(step * before < 0, pace / 2, np.minimum(1.5 * pace, 1.0)), step
        for shortened in range(3):
            point = objective.at(space.project(here.x + pace * step / max(averaged, 1) / 4**shortened))
            if point.objective > here.objective - objective.resolution:
                here = point
                break
        trace.append(here.objective)
        progress(here.objective)
    return Climb(here, trace, averaged > 0)
