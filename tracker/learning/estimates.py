"""One search for a model's parameters, and how its result is reported."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from engine.cpu.threads import one_thread
from engine.learning.coordinates import ON_BOUND, Mask, Unknown
from engine.learning.objectives import Objective
from engine.learning.pool import Pool, predict
from engine.learning.search import Climb, Effort, Progress, maximise
from engine.learning.space import Space
from engine.learning.standard_errors import standard_errors
from engine.parameter import Kind, Numbers, Values
from tracker.config.build import revise
from tracker.config.named import NamedModel
from tracker.learning.devices import centre_biases, find_gauges, uninformed
from tracker.learning.likelihoods import Likelihood
from tracker.learning.unknowns import find_unknowns

_VANISHED = 1e-4
_TRIED_FIRST, _WIDEST = 40, 5


@dataclass(frozen=True)
class Parameters:
    """One version of the model's parameters, by config key. It is the message on `model`."""

    version: int
    params: dict[str, Any]
    stderr: dict[str, Any] = field(default_factory=dict)
    fit: dict[str, Any] = field(default_factory=dict)
    calibration: list[dict[str, Any]] = field(default_factory=list)

    def arrays(self) -> dict[str, Numbers]:
        return {key: np.array(value, float) for key, value in self.params.items()}


def reported(named: NamedModel) -> dict[str, Any]:
    return {key: unknown.parameter.value.tolist() for key, unknown in find_unknowns(named, named, {}).items()}


def with_nulls(errors: Mapping[str, Numbers]) -> dict[str, Any]:
    return {key: np.where(np.isnan(error), None, error).tolist() for key, error in errors.items()}  # type: ignore[call-overload]


def entries(marks: Mapping[str, Mask]) -> list[str]:
    """The keys of the marked entries, with indices unless all of a parameter is marked."""
    return [
        key + "".join(f"[{i}]" for i in index)
        for key, marked in marks.items()
        for index in ([()] if marked.all() else np.argwhere(marked))
    ]


def doubts(unknowns: Mapping[str, Unknown], configured: NamedModel, stderr: Mapping[str, Any]) -> dict[str, list[str]]:
    """The entries without a standard error: on a bound or as good as zero, or else undetermined."""
    boundary, undetermined = {}, {}
    for key in filter(stderr.__contains__, unknowns):
        unknown, null = unknowns[key], np.isnan(np.array(stderr[key], float))
        kind, value = unknown.parameter.kind, unknown.parameter.value
        edge = np.isclose(value, unknown.lowest, 1e-6, 0) | np.isclose(value, unknown.highest, 1e-6, 0)
        if kind is Kind.PROBABILITIES:
            edge |= np.minimum(value, 1 - value) < _VANISHED
        elif kind in (Kind.DENSITY, Kind.STD, Kind.RATE):
            edge |= (value / np.max(configured.parameters.get(key, unknown.parameter).value)) ** kind.power < _VANISHED
        boundary[key], undetermined[key] = null & edge, null & ~edge
    return {"boundary": entries(boundary), "undetermined": entries(undetermined)}


def holding(unknowns: Mapping[str, Unknown], held: Mapping[str, Any]) -> dict[str, Unknown]:
    return {key: replace(each, free=each.free & ~np.asarray(held.get(key, False))) for key, each in unknowns.items()}


@dataclass(frozen=True)
class Problem:
    likelihood: Likelihood
    configured: NamedModel
    unknowns: Mapping[str, Unknown]
    pool: Pool
    burn_in: int = 0
    prior_weight: float = 0.0

    @cached_property
    def idle(self) -> set[str]:
        biases = [key for key, each in self.unknowns.items() if key.endswith(".bias") and each.free.any()]
        return uninformed(self.likelihood.named, self.pool, biases)

    @cached_property
    def space(self) -> Space:
        named = self.likelihood.named
        gauges = find_gauges(named, [key for key in named.parameters if key not in self.idle]) if named.models else []
        return Space({key: each for key, each in self.unknowns.items() if key not in self.idle}, gauges)

    def starting_from(self, values: Values) -> "Problem":
        likelihood = self.likelihood.revised(values)
        unknowns = {
            key: replace(each, parameter=likelihood.named.parameters[key]) for key, each in self.unknowns.items()
        }
        return replace(self, likelihood=likelihood, unknowns=unknowns)

    def objective(self) -> Objective:
        return self.likelihood.objective(self.space, self.pool, self.burn_in, self.prior_weight)

    def solve(self, effort: Effort, progress: Progress = lambda _: None) -> "Estimate":
        objective = self.objective()
        start = self.space.start
        if effort.iterations:
            start = self._widened() if objective.sampled else self.likelihood.start(objective)
        return Estimate(self, objective, maximise(objective, start, effort, progress))

    def _widened(self) -> Numbers:
        """Under far too little noise a cloud is slow and blind. So all noise is first raised a hundredfold at a time,
        for as long as that suits the first few readings.
        """
        space, best, height = self.space, self.space.start, -np.inf
        head = self.pool.keeping(
            (self.pool.steps < _TRIED_FIRST) & (np.cumsum(self.pool.steps < _TRIED_FIRST) <= 2 * _TRIED_FIRST)
        )
        for times in range(_WIDEST):
            x = space.project(space.start + times * np.log(100) * space.noise)
            if not (loglik := predict(self.likelihood.filter(space.values(x)), head).sum()) > height + 10:
                break
            best, height = x, loglik
        return best


@dataclass(frozen=True)
class Estimate:
    problem: Problem
    objective: Objective
    climb: Climb

    @cached_property
    def values(self) -> dict[str, Numbers]:
        problem = self.problem
        values = problem.space.values(self.climb.end.x)
        if problem.space.gauged:
            unknowns = {key: each for key, each in problem.unknowns.items() if key not in problem.idle}
            values |= centre_biases(revise(problem.likelihood.named, values), problem.configured, unknowns)
        return values

    @cached_property
    def errors(self) -> dict[str, Numbers] | None:
        """NaN for what is undetermined or on a bound. None if there are too many parameters to tell."""
        problem = self.problem
        objective, end, there = self.objective, self.climb.end, problem.starting_from(self.values)
        with one_thread(), np.errstate(all="ignore"):
            # A mean is judged in units of its noise, which the search may have left far behind.
            if any(
                abs(np.log(there.unknowns[key].parameter.unit / part.parameter.unit)).max() > 1
                for key, (part, _) in problem.space.parts.items()
            ):
                objective = there.objective()
                end = objective.at(there.space.start)
            errors = standard_errors(objective, end)
        if errors is None:
            return None
        idle = {key: each.free for key, each in problem.unknowns.items() if key in problem.idle and each.free.any()}
        return errors | {key: np.where(free, np.nan, 0.0) for key, free in idle.items()}

    def on_bound(self, *, lower: bool) -> dict[str, Mask]:
        space, x, marks = self.problem.space, self.climb.end.x, {}
        reached = x <= space.lowest + ON_BOUND if lower else x >= space.highest - ON_BOUND
        for key, (part, place) in space.parts.items():
            marks[key] = part.marks(reached[place])
        return marks
