"""What a fit reports."""

import math
import os
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from engine.cpu.threads import side_by_side
from tracker.config.write import write_config
from tracker.learning.estimates import lacking_errors, reported, with_nulls
from tracker.learning.fitting.checks import RANGES
from tracker.learning.likelihoods import Likelihood
from tracker.learning.problem import Solution
from tracker.learning.screening import outliers
from tracker.learning.unknowns import find_unknowns


class Fit:
    """The fields of `trackerd fit`'s output, as attributes. The standard errors are computed when first read."""

    def __init__(self, solution: Solution, source: Path | None) -> None:
        problem, climb = solution.problem, solution.climb
        self._solution, self._source = solution, source
        self._named = solution.named
        self.loglik, self.trace, self.converged = climb.end.loglik, climb.trace, climb.converged
        self.iterations = len(climb.trace) - 1
        self.params = reported(self._named)
        self.free_parameters = problem.space.freedom
        self.observations = int((problem.pool.steps >= problem.burn_in).sum())
        self.aic = 2 * self.free_parameters - 2 * self.loglik
        self.bic = math.log(self.observations) * self.free_parameters - 2 * self.loglik

    @cached_property
    def stderr(self) -> dict[str, Any]:
        """Short of the maximum they would mean nothing."""
        return with_nulls(self._solution.errors or {}) if self.converged else {}

    @property
    def boundary(self) -> list[str]:
        return self._lacking_errors["boundary"]

    @property
    def undetermined(self) -> list[str]:
        return self._lacking_errors["undetermined"]

    @cached_property
    def outliers(self) -> int:
        problem = self._solution.problem
        if self._named.views:
            return 0
        return int(outliers(Likelihood(self._named), self._named, problem.pool).sum())

    @cached_property
    def _lacking_errors(self) -> dict[str, list[str]]:
        configured = self._solution.problem.configured
        return lacking_errors(find_unknowns(self._named, configured, RANGES), configured, self.stderr)

    def as_dict(self) -> dict[str, Any]:
        names = "loglik iterations converged params stderr undetermined boundary aic bic free_parameters observations"
        # The two that take passes over the data.
        list(side_by_side(partial(getattr, self), ("stderr", "outliers"), worthwhile=self._solution.problem.pool.large))
        return {name: getattr(self, name) for name in (*names.split(), "outliers", "trace")}

    def write(self, path: str | os.PathLike[str]) -> None:
        """The config, with the fitted values in place of its own."""
        problem = self._solution.problem
        fitted = {key: value for key, value in self.params.items() if key in self._named.learned}
        write_config(problem.configured.config, self._source, fitted, Path(path))

    def __repr__(self) -> str:
        return f"Fit(loglik={self.loglik!r}, converged={self.converged}, params={self.params})"
