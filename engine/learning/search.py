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
        score, reach = space.restrict(here.x, here.score), _reach(space, here)
        solve = _inverse(space, here, score, reach)
        plain = solve(score)
        corrected = _corrected(score, here.diagonal, solve, pairs) if pairs else None
        promise = max(score @ plain, 0.0 if corrected is None else score @ corrected)
        settled = gain < _SLOWED * tolerance and promise < tolerance
        steps = _attempts(corrected, plain, reach)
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


def _inverse(space: Space, here: Point, score: Numbers, reach: Numbers | float) -> Callable[[Numbers], Numbers]:
    """Of the curvature among the coordinates that can move, raised until the plain step is within reach."""
    moving = (score != 0) & (here.diagonal > 0)
    if here.curvature.ndim == 1:
        curvature = np.maximum(here.curvature, space.noise * abs(score) / reach)
        factors = np.where(moving, 1 / curvature, 0.0)
        return lambda vector: factors * vector
    scales = np.where(moving, here.diagonal**-0.5, 0.0)
    ties = space.shifts * scales
    within = np.eye(len(score)) - np.linalg.pinv(ties) @ ties if space.gauged else None
    for damping in 0, *4.0 ** np.arange(-20, 2) * max(abs(score / reach).max(), 1e-300):
        balanced = scales[:, None] * here.curvature * scales + np.diag(1e-9 + damping * scales**2)
        inverse = scales[:, None] * _inverse_within(balanced, within) * scales
        if (abs(inverse @ score) <= reach).all():
            break
    return lambda vector: np.asarray(inverse @ vector)


def _inverse_within(matrix: Numbers, within: Numbers | None) -> Numbers:
    """On the subspace onto which `within` projects, if there is one."""
    if within is None:
        return np.asarray(np.linalg.inv(matrix))
    return np.asarray(within @ np.linalg.inv(within @ matrix @ within + np.eye(len(matrix)) - within) @ within)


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
    so, and then average the steps (Robbins and Monro). No step ends clearly below the highest point so far.

    The noise goes first: while it is far off, other parameters would stand in for it, and stray to another hill.
    """
    space, here = objective.space, objective.at(start)
    trace, best, averaged, level = [here.objective], here, 0, here.objective
    pace, before, noise_first = 1.0, np.zeros(len(here.x)), not space.noise.all()
    while np.isfinite(here.objective) and len(trace) <= effort.iterations and averaged < effort.averaged:
        score, reach = space.restrict(here.x, here.score), _reach(space, here)
        if noise_first:
            step = _inverse(space, here, score * space.noise, reach)(score)
            noise_first = bool(score @ step > 2 * objective.resolution)
        if not noise_first:
            step, whole = (_inverse(space, here, score, each)(score) for each in (reach, np.inf))
            averaged += bool(averaged or score @ whole < 2 * space.freedom)
        if not averaged:
            # One pace for all, since a step along a narrow ridge must keep its direction.
            pace, before = pace / 2 if score @ before < 0 else min(1.5 * pace, 1.0), step
        ahead = [space.project(here.x + each) for each in _shortening(pace * step / max(averaged, 1), 3)]
        lowest = best.objective - objective.resolution
        if point := _first_above(objective, ahead, lowest):
            here = point
        elif averaged < effort.averaged:
            # The score may have come from a cloud that lost its target, so it is drawn again.
            here, noise_first = _first_above(objective, [best.x], lowest) or best, False
            pace /= 1 if averaged else 4
        best = max(best, here, key=lambda each: each.objective)
        if averaged <= 1:
            level = best.objective
        elif here.objective > level + objective.resolution:
            # It is still climbing.
            averaged = 0
        trace.append(here.objective)
        progress(here.objective)
    return Climb(here, trace, averaged > 0)


def _first_above(objective: Objective, places: list[Numbers], lowest: float) -> Point | None:
    return next((point for point in map(objective.at, places) if point.objective > lowest), None)
