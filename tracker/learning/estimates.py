"""One search for a model's parameters, and how its result is reported."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from engine.learning.coordinates import ON_BOUND, Mask, Unknown
from engine.learning.errors import standard_errors
from engine.learning.objectives import Objective
from engine.learning.pool import Pool
from engine.learning.search import Climb, Effort, Progress, maximise
from engine.learning.space import Space
from engine.parameter import Numbers
from engine.threads import one_thread
from tracker.config.build import revise
from tracker.config.named import NamedModel
from tracker.learning.devices import centre_biases, find_gauges, uninformed
from tracker.learning.likelihoods import Likelihood
from tracker.learning.unknowns import find_unknowns

_VANISHED = 1e-3


@dataclass(frozen=True)
class Parameters:
    """One version of the model's parameters, by config key. It is the message on `model`."""

    version: int
    params: dict[str, Any]
    stderr: dict[str, Any] = field(default_factory=dict)
    fit: dict[str, Any] = field(default_factory=dict)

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

    def solve(self, effort: Effort, progress: Progress = lambda _: None) -> "Estimate":
        objective = self.likelihood.objective(self.space, self.pool, self.burn_in, self.prior_weight)
        return Estimate(self, objective, maximise(objective, effort, progress))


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
        units = {key: each.unit for key, each in revise(problem.likelihood.named, self.values).parameters.items()}
        with one_thread(), np.errstate(all="ignore"):
            errors = standard_errors(self.objective, self.climb.end, units)
        if errors is None:
            return None
        idle = {key: each.free for key, each in problem.unknowns.items() if key in problem.idle and each.free.any()}
        return errors | {key: np.where(free, np.nan, 0.0) for key, free in idle.items()}

    @cached_property
    def on_boundary(self) -> dict[str, Mask]:
        """On a bound, or as near to zero as makes no difference."""
        space, end = self.problem.space, self.climb.end
        vanished = space.logarithmic & (end.diagonal < _VANISHED) & (end.x < space.start - 3)
        low, high = self.on_bound(lower=True), self.on_bound(lower=False)
        return {key: low[key] | high[key] | part.marks(vanished[place]) for key, (part, place) in space.parts.items()}

    def on_bound(self, *, lower: bool) -> dict[str, Mask]:
        space, x, marks = self.problem.space, self.climb.end.x, {}
        reached = x <= space.lowest + ON_BOUND if lower else x >= space.highest - ON_BOUND
        for key, (part, place) in space.parts.items():
            marks[key] = part.marks(reached[place])
        return marks
