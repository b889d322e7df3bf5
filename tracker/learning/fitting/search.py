"""The search for the maximum, from observations or from scans."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from engine.association.history import Scan
from engine.cpu.threads import side_by_side
from engine.learning.pool import Pool, predict
from engine.learning.scene_pass import Scans, crop
from engine.learning.search import Effort
from engine.readings import TIME, Outcome
from engine.structs import Integers
from tracker.config.named import NamedModel
from tracker.errors import FitError
from tracker.ingest.batches import Batch
from tracker.learning.devices import admit_devices
from tracker.learning.fitting.checks import RANGES, check_data, why_no_maximum
from tracker.learning.fitting.pooling import pool_of
from tracker.learning.fitting.progress import Report, Searches
from tracker.learning.fitting.restarts import draw_start, with_configured_labels
from tracker.learning.likelihoods import Likelihood
from tracker.learning.problem import Problem, Solution
from tracker.learning.scenes import SceneLikelihood
from tracker.learning.screening import find_burn_in, outliers
from tracker.learning.unknowns import find_unknowns

_OTHER_THAN_NUMBERS = ("restarts", None), ("burn_in", "auto")
_USUAL_RESTARTS = 8
_SAMPLED_ITERATIONS = 60
_FEWEST_SCANS, _MOST_DETECTIONS = 4, 200_000
_SCAN_TOLERANCE = 0.01
"""Gates leave small steps in the likelihood."""


@dataclass(frozen=True)
class FitOptions:
    restarts: int | None = None
    seed: int = 0
    prior: float = 0.0
    burn_in: int | Literal["auto"] = 0
    drop_outliers: bool = False
    iterations: int = 1000
    accelerate: bool = True

    def __post_init__(self) -> None:
        for name in "restarts", "seed", "prior", "burn_in", "iterations":
            value = getattr(self, name)
            number = isinstance(value, int | np.integer) or (name == "prior" and isinstance(value, float))
            if not (number and 0 <= value < math.inf) and (name, value) not in _OTHER_THAN_NUMBERS:
                raise FitError(f"{name} must be a {'' if name == 'prior' else 'whole '}number from 0 up, got {value!r}")


def fit(
    named: NamedModel,
    batch: Batch,
    sensor_names: Mapping[float, str],
    options: FitOptions,
    progress: Report = lambda share, loglik: None,
) -> Solution:
    """From the model's present values."""
    if options.restarts and named.models:
        raise FitError("restarts apply only to an HMM, and this model has a motion")
    pool, rows = pool_of(named, batch)
    likelihood = Likelihood(admit_devices(named, pool.readings, sensor_names))
    if dropping := options.drop_outliers or named.config.outliers.enabled:
        is_outlier = outliers(likelihood, named, pool)
        pool, batch.outcomes[rows[is_outlier]] = pool.keeping(~is_outlier), Outcome.OUTLIER
    elif likelihood.waits_for_a_fix:
        pool = _without_unstarted(likelihood, pool, batch, rows)
    burn_in = (find_burn_in(likelihood, pool) if pool.rows else 0) if options.burn_in == "auto" else options.burn_in
    unknowns = find_unknowns(likelihood.named, named, RANGES)
    problem = Problem(likelihood, named, unknowns, pool, burn_in, options.prior)
    check_data(problem)

    usual_restarts = _USUAL_RESTARTS if options.accelerate and not named.models else 0
    restarts = usual_restarts if options.restarts is None else options.restarts
    iterations = min(options.iterations, _SAMPLED_ITERATIONS) if likelihood.sampled else options.iterations
    effort, best, faults = Effort(iterations=iterations, accelerate=options.accelerate), None, []
    with closing(Searches(progress, restarts + 1, effort)) as searches:
        problems = enumerate(_problems(problem, restarts, options.seed))
        for solution in side_by_side(searches.solve, problems, worthwhile=bool(restarts) and pool.large):
            if fault := why_no_maximum(solution):
                faults.append(fault)
            elif not best or solution.climb.end.objective > best.climb.end.objective + 1e-6:
                best = solution
    if not best:
        if not np.isfinite(solution.climb.trace[0]) and not dropping:
            _without_unstarted(likelihood, pool, batch, rows)
        raise FitError(faults[0])
    if best.problem is not problem:
        start = with_configured_labels(named, unknowns, best.values)
        polished = problem.starting_from(start).solve(effort)
        best = replace(polished, climb=replace(polished.climb, trace=best.climb.trace[:-1] + polished.climb.trace))
    return best


def fit_scans(
    running: NamedModel,
    configured: NamedModel,
    scans: Sequence[Scan],
    sensor_names: Mapping[float, str],
    options: FitOptions,
    progress: Report,
) -> Solution:
    """From the values that tracking the scans has led to, or with a prior, from the config's."""
    if options.restarts or options.burn_in or options.drop_outliers:
        raise FitError("restarts, a burn-in and dropping outliers do not apply to scans")
    if len(scans) < _FEWEST_SCANS or not any(len(scan.notes) for scan in scans):
        raise FitError(f"too little data: expected at least {_FEWEST_SCANS} scans, and some detections")
    kept, limits = crop(scans, _MOST_DETECTIONS, None)
    joined = Scans.of(kept)
    named = admit_devices(configured if options.prior else running, joined.readings.T, sensor_names)
    problem = SceneLikelihood(named, joined, limits).problem(configured, RANGES, options.prior)
    if not problem.space.freedom:
        raise FitError("there is nothing to fit: every parameter is fixed")
    effort = Effort(_SCAN_TOLERANCE, options.iterations, options.accelerate)
    with np.errstate(all="ignore"):
        solution = Searches(progress, 1, effort).solve((0, problem))
    if fault := why_no_maximum(solution):
        raise FitError(fault)
    return solution


def _problems(problem: Problem, restarts: int, seed: int) -> Iterator[Problem]:
    yield problem
    rng = np.random.default_rng(seed)
    # A prior is centred on the start, so searches from different ones would climb different hills.
    for _ in range(0 if problem.prior_weight else restarts):
        yield problem.starting_from(draw_start(problem.configured, problem.unknowns, problem.pool, rng))


def _without_unstarted(likelihood: Likelihood, pool: Pool, batch: Batch, rows: Integers) -> Pool:
    """Leaves out what comes before a track can start, and refuses what the model cannot produce."""
    logliks = predict(likelihood.filter(), pool)
    for row in np.flatnonzero(np.isinf(logliks))[:1].tolist():
        target = batch.ids[rows[row]] if batch.ids else int(batch.keys[rows[row]])
        cause = "no start state can produce" if not likelihood.named.models else "the model cannot follow"
        raise FitError(
            likelihood.named.latest_fault()
            or f"{cause} the observations of target {target!r} up to t = {pool.readings[TIME, row]:.15g};"
            " mend the config, or drop outliers"
        )
    batch.outcomes[rows[np.isnan(logliks)]] = Outcome.NO_FIX
    return pool.keeping(~np.isnan(logliks))
