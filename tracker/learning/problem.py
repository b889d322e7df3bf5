"""One search for a model's parameters: the problem, and its solution with standard errors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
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
from engine.parameter import Numbers, Values
from tracker.config.build import revise
from tracker.config.named import NamedModel
from tracker.learning.devices import centre_biases, find_gauges, find_uninformed
from tracker.learning.likelihoods import Likelihood
from tracker.learning.offsets import find_offset_gauges

_TRIED_FIRST, _WIDEST = 40, 5


@dataclass(frozen=True)
class Problem:
    likelihood: Likelihood
    configured: NamedModel
    unknowns: Mapping[str, Unknown]
    pool: Pool
    burn_in: int = 0
    prior_weight: float = 0.0

    @cached_property
    def uninformed(self) -> set[str]:
        biases = [key for key, each in self.unknowns.items() if key.endswith(".bias") and each.free.any()]
        return find_uninformed(self.likelihood.named, self.pool, biases)

    @cached_property
    def space(self) -> Space:
        named = self.likelihood.named
        keys = [key for key in named.parameters if key not in self.uninformed]
        unknowns = {key: each for key, each in self.unknowns.items() if key not in self.uninformed}
        if not named.models:
            return Space(unknowns)
        return Space(unknowns, find_gauges(named, keys) + find_offset_gauges(named, unknowns, self.pool, keys))

    def starting_from(self, values: Values) -> "Problem":
        likelihood = self.likelihood.revised(values)
        unknowns = {
            key: replace(each, parameter=likelihood.named.parameters[key]) for key, each in self.unknowns.items()
        }
        return replace(self, likelihood=likelihood, unknowns=unknowns)

    def holding(self, held: Mapping[str, Any]) -> "Problem":
        """With these entries, marked by key, kept at their present values."""
        unknowns = {
            key: replace(each, free=each.free & ~np.asarray(held.get(key, False)))
            for key, each in self.unknowns.items()
        }
        return replace(self, unknowns=unknowns)

    def objective(self) -> Objective:
        return self.likelihood.objective(self.space, self.pool, self.burn_in, self.prior_weight)

    def solve(self, effort: Effort, progress: Progress = lambda _: None) -> "Solution":
        objective = self.objective()
        start = self.space.start
        if effort.iterations:
            start = self._widened() if objective.sampled else self.likelihood.start(objective)
        return Solution(self, objective, maximise(objective, start, effort, progress))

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
class Solution:
    problem: Problem
    objective: Objective
    climb: Climb

    @property
    def named(self) -> NamedModel:
        """The model with the values that were found."""
        return revise(self.problem.likelihood.named, self.values)

    @property
    def facts(self) -> dict[str, Any]:
        climb = self.climb
        return {"loglik": climb.end.loglik, "iterations": len(climb.trace) - 1, "converged": climb.converged}

    @cached_property
    def values(self) -> dict[str, Numbers]:
        problem = self.problem
        values = problem.space.values(self.climb.end.x)
        if problem.space.gauged:
            unknowns = {key: each for key, each in problem.unknowns.items() if key not in problem.uninformed}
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
        uninformed = {
            key: each.free for key, each in problem.unknowns.items() if key in problem.uninformed and each.free.any()
        }
        return errors | {key: np.where(free, np.nan, 0.0) for key, free in uninformed.items()}

    def on_bound(self, *, lower: bool) -> dict[str, Mask]:
        space, x, marks = self.problem.space, self.climb.end.x, {}
        reached = x <= space.lowest + ON_BOUND if lower else x >= space.highest - ON_BOUND
        for key, (part, place) in space.parts.items():
            marks[key] = part.marks(reached[place])
        return marks
