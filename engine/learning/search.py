"""Climbing a likelihood: EM, accelerated by quasi-Newton corrections, or averaged where the E-step is sampled."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from engine.learning.objectives import Objective, Point
from engine.learning.space import Space
from engine.parameter import Numbers

Progress = Callable[[float], None]

_MEMORY = 20
_REACH = 4.0
"""The longest step in a logarithm."""
_ROUNDING = 1e-13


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


def maximise(objective: Objective, effort: Effort, progress: Progress = lambda _: None) -> Climb:
    search = _average if objective.sampled else _climb
    with np.errstate(all="ignore"):
        return search(objective, effort, progress)


def _climb(objective: Objective, effort: Effort, progress: Progress) -> Climb:
    """The M-step is the score times an inverse curvature, that of the complete data. L-BFGS starts from it, and
    learns what the missing data take away. Where its step would not rise, the plain one is taken.
    """
    space, here = objective.space, objective.at(objective.space.start)
    pairs: deque[tuple[Numbers, Numbers]] = deque(maxlen=_MEMORY if effort.accelerate else 0)
    trace, gain = [here.objective], np.inf
    tolerance = max(effort.tolerance, objective.resolution) + _ROUNDING * abs(here.objective)
    while np.isfinite(here.objective) and len(trace) <= effort.iterations:
        score = space.restrict(here.x, here.score)
        solve = _inverse(space, here, score)
        plain = solve(score)
        steps = _attempts(_corrected(score, solve, pairs) if pairs else None, plain, _reach(space, here.x))
        settled = gain < tolerance and score @ plain < tolerance
        best = None if settled else _first_rise(objective, here, steps, 0.0, tolerance / 100)
        if not best and not (best := _first_rise(objective, here, _releases(space, here, score), tolerance, -np.inf)):
            return Climb(here, trace, bool(np.isfinite(score).all()))
        pairs.append((best.x - here.x, here.score - best.score))
        if (gain := best.objective - here.objective) > tolerance and settled:
            pairs.clear()
        here, tolerance = best, max(effort.tolerance, objective.resolution) + _ROUNDING * abs(best.objective)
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
        yield from np.outer([1, 0.25], np.clip(corrected, -longest, longest))
    for shortened in range(12):
        yield plain / 4**shortened


def _releases(space: Space, here: Point, score: Numbers) -> Iterator[Numbers]:
    """In logarithms, an entry near zero has no slope to speak of, however much the data want it larger."""
    stuck = space.logarithmic & (score > 0.01 * here.diagonal) & (here.diagonal < 1e-2)
    for leap in (16.0, 8.0, 4.0, 2.0) if stuck.any() else ():
        yield leap * stuck


def _reach(space: Space, x: Numbers) -> Numbers:
    """A real number may go as far again as it has come."""
    return _REACH + abs(x - space.start) * ~space.logarithmic


def _inverse(space: Space, here: Point, score: Numbers) -> Callable[[Numbers], Numbers]:
    """Of the curvature among the coordinates that can move, raised until the plain step is within reach."""
    moving, reach = (score != 0) & (here.diagonal > 0), _reach(space, here.x)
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


def _corrected(score: Numbers, solve: Callable[[Numbers], Numbers], pairs: deque[tuple[Numbers, Numbers]]) -> Numbers:
    """The two loops of L-BFGS, over pairs of a step and the fall in score along it."""
    moving, vector, used = score != 0, score, []
    for step, fall in reversed(pairs):
        step, fall = step * moving, fall * moving
        if (bend := step @ fall) > 0:
            share = step @ vector / bend
            vector = vector - share * fall
            used.append((step, fall, bend, share))
    vector = solve(vector)
    for step, fall, bend, share in reversed(used):
        vector = vector + (share - fall @ vector / bend) * step
    return vector


def _average(objective: Objective, effort: Effort, progress: Progress) -> Climb:
    """A sampled likelihood is too rough to compare two points by. Follow its score to within a standard error or
    so, and then average the steps (Robbins and Monro).
    """
    space, here = objective.space, objective.at(objective.space.start)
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
