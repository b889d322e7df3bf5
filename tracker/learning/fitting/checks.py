"""Why a recording has no maximum likelihood: what shows before a search, and what shows after."""

import numpy as np

from engine.parameter import Kind
from engine.readings import values_of
from tracker.errors import FitError
from tracker.learning.estimates import entry_names
from tracker.learning.problem import Problem, Solution
from tracker.learning.unknowns import is_bounded

# As good as no bounds: they only keep the numbers finite.
RANGES = {
    Kind.DENSITY: (1e-24, 1e40),
    Kind.STD: (1e-20, 1e40),
    Kind.COVARIANCE: (1e-20, 1e40),
    Kind.RATE: (1e-15, 1e15),
    Kind.PROBABILITIES: (1e-12, 1.0),
}
_LARGEST_NOISE = 1e13


def check_data(problem: Problem) -> None:
    named, pool = problem.likelihood.named, problem.pool
    values = values_of(pool.readings)[:, pool.steps >= problem.burn_in] if problem.burn_in else values_of(pool.readings)
    counts = (~np.isnan(values)).sum(axis=1)
    # The first values of a track go to place it.
    spent = int(named.model.diffuse.sum()) if named.models and not problem.burn_in else 0
    usable = int(counts.sum())
    if spent and pool.rows:
        usable = int((np.add.reduceat((~np.isnan(values)).sum(axis=0), pool.bounds[:-1]) - spent).clip(0).sum())
    if not any(each.free.any() for each in problem.unknowns.values()):
        raise FitError("there is nothing to fit: every parameter is fixed")
    if not pool.rows:
        raise FitError("too little data: no reading is usable under the config's model; check the units")
    if usable <= problem.space.freedom or not usable:
        raise FitError(
            f"too little data: {usable} usable values for {problem.space.freedom} free parameters"
            + "; a track's first only places it" * bool(spent)
        )
    if not problem.space.freedom:
        raise FitError("there is nothing to fit: the readings bear on no free parameter")
    seen = values[counts > 0]
    if (np.nanmin(seen, axis=1) == np.nanmax(seen, axis=1)).all():
        names = [value.name for value, count in zip(named.values, counts, strict=True) if count]
        raise FitError(f"the series is constant: every reading has the same {' and '.join(dict.fromkeys(names))}")


def why_no_maximum(solution: Solution) -> str | None:
    """None if the search has found one."""
    end, named = solution.climb.end, solution.problem.likelihood.named
    if not np.isfinite(end.loglik):
        return named.latest_fault() or "the model's numbers do not stay finite on these observations"
    if any(model.noise[: model.shared_noises].max() > _LARGEST_NOISE for model in solution.named.models):
        return f"the noise passes a variance of {_LARGEST_NOISE:g}, which a filter takes for infinite; use larger units"
    floored = solution.on_bound(lower=True)
    for key, (part, place) in solution.problem.space.parts.items():
        pressing = part.marks(end.score[place] < -0.25) & floored[key] & ~is_bounded(named, key)
        if part.parameter.kind.is_noise and pressing.any():
            return (
                f"the likelihood has no maximum: {entry_names({key: pressing})[0]} falls to zero, on readings that are"
                " constant or free of noise; fix it, or give it bounds, in [learning]"
            )
    return None
