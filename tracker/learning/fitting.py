"""Maximum likelihood on a whole recording."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from engine.association.history import Scan
from engine.cpu.threads import side_by_side
from engine.learning.pool import Pool, predict
from engine.learning.scene_pass import Scans, crop
from engine.learning.search import Effort
from engine.parameter import Kind
from engine.readings import TIME, Outcome, values_of
from engine.structs import Integers
from tracker.config.build import revise
from tracker.config.named import NamedModel
from tracker.config.write import write_config
from tracker.errors import FitError
from tracker.ingest.batches import Batch
from tracker.ingest.order import in_order
from tracker.learning.devices import admit_devices
from tracker.learning.estimates import Estimate, Problem, doubts, entries, reported, with_nulls
from tracker.learning.likelihoods import Likelihood
from tracker.learning.restarts import draw_start, with_own_names
from tracker.learning.scenes import SceneLikelihood
from tracker.learning.screening import find_burn_in, outliers
from tracker.learning.unknowns import find_unknowns, is_bounded

# As good as no bounds: they only keep the numbers finite.
_RANGES = {
    Kind.DENSITY: (1e-24, 1e40),
    Kind.STD: (1e-20, 1e40),
    Kind.COVARIANCE: (1e-20, 1e40),
    Kind.RATE: (1e-15, 1e15),
    Kind.PROBABILITIES: (1e-12, 1.0),
}
_LARGEST_NOISE = 1e13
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
            if not (number and 0 <= value < math.inf) and (name, value) not in [
                ("restarts", None),
                ("burn_in", "auto"),
            ]:
                raise FitError(f"{name} must be a {'' if name == 'prior' else 'whole '}number from 0 up, got {value!r}")


class Fit:
    """The fields of `trackerd fit`'s output, as attributes. The standard errors are computed when first read."""

    def __init__(self, estimate: Estimate, source: Path | None) -> None:
        problem, climb = estimate.problem, estimate.climb
        self._estimate, self._source = estimate, source
        self._named = revise(problem.likelihood.named, estimate.values)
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
        return with_nulls(self._estimate.errors or {}) if self.converged else {}

    @property
    def boundary(self) -> list[str]:
        return self._doubts["boundary"]

    @property
    def undetermined(self) -> list[str]:
        return self._doubts["undetermined"]

    @cached_property
    def outliers(self) -> int:
        problem = self._estimate.problem
        if self._named.views:
            return 0
        return int(outliers(Likelihood(self._named), self._named, problem.pool).sum())

    @cached_property
    def _doubts(self) -> dict[str, list[str]]:
        configured = self._estimate.problem.configured
        return doubts(find_unknowns(self._named, configured, _RANGES), configured, self.stderr)

    def as_dict(self) -> dict[str, Any]:
        names = "loglik iterations converged params stderr undetermined boundary aic bic free_parameters observations"
        # The two that take passes over the data.
        list(side_by_side(self.__getattribute__, ("stderr", "outliers"), worthwhile=self._estimate.problem.pool.large))
        return {name: getattr(self, name) for name in (*names.split(), "outliers", "trace")}

    def write(self, path: str | os.PathLike[str]) -> None:
        """The config, with the fitted values in place of its own."""
        problem = self._estimate.problem
        fitted = {key: value for key, value in self.params.items() if key in self._named.learned}
        write_config(problem.configured.config, self._source, fitted, Path(path))

    def __repr__(self) -> str:
        return f"Fit(loglik={self.loglik!r}, converged={self.converged}, params={self.params})"


def pool_of(named: NamedModel, batch: Batch) -> tuple[Pool, Integers]:
    """The rows marked APPLIED as a series for each target, and which rows those are. Repeats are so marked."""
    rows = np.flatnonzero(batch.outcomes == Outcome.APPLIED)
    if not len(rows):
        raise FitError("too little data: there is no usable observation")
    # Most often each target's rows are in order already, which spares the far slower sort by time and rank.
    rows = rows[np.argsort(batch.keys[rows], kind="stable")]
    if ((np.diff(batch.keys[rows]) == 0) & (np.diff(batch.readings[TIME][rows]) <= 0)).any():
        order, repeats = in_order(batch.keys[rows], batch.readings.take(rows, axis=1), named.precedence)
        batch.outcomes[rows[repeats]] = Outcome.DUPLICATE
        rows = rows[order[batch.outcomes[rows[order]] == Outcome.APPLIED]]
    bounds = np.concatenate([[0], np.flatnonzero(np.diff(batch.keys[rows])) + 1, [len(rows)]])
    return Pool(batch.readings.take(rows, axis=1), bounds, np.full((len(bounds) - 1, 1), np.nan)), rows


def fit(
    named: NamedModel,
    batch: Batch,
    sensor_names: Mapping[float, str],
    options: FitOptions,
    progress: Callable[[float, float], None] = lambda share, loglik: None,
) -> Estimate:
    """From the model's present values. `progress` is told the share of the work that is done, and the height."""
    if options.restarts and named.models:
        raise FitError("restarts apply only to an HMM, and this model has a motion")
    pool, rows = pool_of(named, batch)
    likelihood = Likelihood(admit_devices(named, pool.readings, sensor_names))
    if dropping := options.drop_outliers or named.config.outliers.enabled:
        wild = outliers(likelihood, named, pool)
        pool, batch.outcomes[rows[wild]] = pool.keeping(~wild), Outcome.OUTLIER
    elif likelihood.waits_for_a_fix:
        pool = _without_unstarted(likelihood, pool, batch, rows)
    burn_in = find_burn_in(likelihood, pool) if options.burn_in == "auto" and pool.rows else options.burn_in
    unknowns = find_unknowns(likelihood.named, named, _RANGES)
    problem = Problem(likelihood, named, unknowns, pool, 0 if burn_in == "auto" else burn_in, options.prior)
    _check_data(problem)

    restarts = (
        0 if named.models else _USUAL_RESTARTS * options.accelerate if options.restarts is None else options.restarts
    )
    iterations = min(options.iterations, _SAMPLED_ITERATIONS) if likelihood.sampled else options.iterations
    effort, best, faults = Effort(iterations=iterations, accelerate=options.accelerate), None, []
    with closing(_Searches(progress, restarts + 1, effort)) as searches:
        problems = enumerate(_problems(problem, restarts, options.seed))
        for estimate in side_by_side(searches.solve, problems, worthwhile=bool(restarts) and pool.large):
            if fault := _fault(estimate):
                faults.append(fault)
            elif not best or estimate.climb.end.objective > best.climb.end.objective + 1e-6:
                best = estimate
    if not best:
        if not np.isfinite(estimate.climb.trace[0]) and not dropping:
            _without_unstarted(likelihood, pool, batch, rows)
        raise FitError(faults[0])
    if best.problem is not problem:
        start = with_own_names(named, unknowns, best.values)
        polished = problem.starting_from(start).solve(effort)
        best = replace(polished, climb=replace(polished.climb, trace=best.climb.trace[:-1] + polished.climb.trace))
    return best


def fit_scans(
    running: NamedModel,
    configured: NamedModel,
    scans: Sequence[Scan],
    sensor_names: Mapping[float, str],
    options: FitOptions,
    progress: Callable[[float, float], None],
) -> Estimate:
    """From the values that tracking the scans has led to, or with a prior, from the config's."""
    if options.restarts or options.burn_in or options.drop_outliers:
        raise FitError("restarts, a burn-in and dropping outliers do not apply to scans")
    if len(scans) < _FEWEST_SCANS or not any(len(scan.notes) for scan in scans):
        raise FitError(f"too little data: expected at least {_FEWEST_SCANS} scans, and some detections")
    kept, limits = crop(scans, _MOST_DETECTIONS, None)
    joined = Scans.of(kept)
    named = admit_devices(configured if options.prior else running, joined.readings.T, sensor_names)
    problem = SceneLikelihood(named, joined, limits).problem(configured, _RANGES, options.prior)
    if not problem.space.freedom:
        raise FitError("there is nothing to fit: every parameter is fixed")
    effort = Effort(_SCAN_TOLERANCE, options.iterations, options.accelerate)
    with np.errstate(all="ignore"):
        estimate = _Searches(progress, 1, effort).solve((0, problem))
    if fault := _fault(estimate):
        raise FitError(fault)
    return estimate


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


def _check_data(problem: Problem) -> None:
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


def _fault(estimate: Estimate) -> str | None:
    """Why the search has found no maximum."""
    end, named = estimate.climb.end, estimate.problem.likelihood.named
    if not np.isfinite(end.loglik):
        return named.latest_fault() or "the model's numbers do not stay finite on these observations"
    if any(
        model.noise[: model.shared_noises].max() > _LARGEST_NOISE for model in revise(named, estimate.values).models
    ):
        return f"the noise passes a variance of {_LARGEST_NOISE:g}, which a filter takes for infinite; use larger units"
    floored = estimate.on_bound(lower=True)
    for key, (part, place) in estimate.problem.space.parts.items():
        pressing = part.marks(end.score[place] < -0.25) & floored[key] & ~is_bounded(named, key)
        if part.parameter.kind.is_noise and pressing.any():
            return (
                f"the likelihood has no maximum: {entries({key: pressing})[0]} falls to zero, on readings that are"
                " constant or free of noise; fix it, or give it bounds, in [learning]"
            )
    return None


class _Searches:
    """Reports the progress of them all, on whichever threads they run. Once it is closed, they give up."""

    def __init__(self, report: Callable[[float, float], None], count: int, effort: Effort) -> None:
        self._report, self._shares, self._effort, self._closed = report, [0.0] * count, effort, False

    def solve(self, numbered: tuple[int, Problem]) -> Estimate:
        (number, problem), pace = numbered, _Pace(self._effort.tolerance)

        def progress(height: float) -> None:
            if self._closed:
                raise CancelledError
            self._shares[number] = pace.share_at(height)
            self._report(sum(self._shares) / len(self._shares), height)

        estimate = problem.solve(self._effort, progress)
        self._shares[number] = 1.0
        return estimate

    def close(self) -> None:
        self._closed = True


class _Pace:
    """A search's gains fall about geometrically, so their logarithm measures how far it has come."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance, self._height, self._first, self._share = tolerance, math.nan, 0.0, 0.0

    def share_at(self, height: float) -> float:
        if (gain := height - self._height) > 0:
            left = math.log(max(gain / self._tolerance, 1.0))
            self._first = max(self._first, left, 1.0)
            self._share = max(self._share, 1 - left / self._first)
        self._height, self._share = height, self._share + (1 - self._share) / 50
        return self._share
