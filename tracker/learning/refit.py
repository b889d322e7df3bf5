"""A live refit, with the guards that make it safe to adopt unwatched."""

from dataclasses import replace
from typing import Any

import numpy as np

from engine.learning.cleaning import cut_at_gaps, find_outliers, forgetting, forgetting_time
from engine.learning.coordinates import Mask
from engine.learning.pool import Pool, predict
from engine.learning.search import Effort
from engine.parameter import Kind, Numbers, Values
from engine.readings import TIME, blank_readings, values_of
from engine.structs import Flags, Matrix
from tracker.config.build import revise
from tracker.config.named import NamedModel
from tracker.learning.devices import admit_devices
from tracker.learning.estimates import Estimate, Parameters, Problem, entries, holding, reported, with_nulls
from tracker.learning.likelihoods import Likelihood
from tracker.learning.mixing import coefficients
from tracker.learning.schedule import FIRST_REFIT, Job
from tracker.learning.unknowns import find_unknowns, is_bounded

# Targets at rest show no process noise at all, and would otherwise leave a model that cannot follow one that sets off.
RANGES = {
    Kind.DENSITY: (1e-2, 1e8),
    Kind.STD: (1e-6, 1e8),
    Kind.COVARIANCE: (1e-6, 1e8),
    Kind.RATE: (1e-3, 1e4),
    Kind.PROBABILITIES: (1e-2, 1.0),
}
_PRIOR_WEIGHT = 0.5
"""Enough to keep what the data say little about from collapsing, and too little to hold it down."""
_EFFORT = Effort(tolerance=1e-2, iterations=60, averaged=1)
_SAMPLED_EFFORT = replace(_EFFORT, iterations=8)
_HELD_OUT = 0.2
_WILD, _WILD_FOR_A_CHAIN = 100.0, 1e4
"""A state that is configured badly gives whole runs of readings that are far out."""
_SURE, _FEWEST_VISITS = 0.95, 5


def refit(configured: NamedModel, job: Job) -> Parameters | None:
    """The next version, or None if there is none that predicts better."""
    named, stderr, fit = revise(configured, job.running.arrays()), job.running.stderr, job.running.fit
    before = named
    if job.windows and (result := _from_windows(configured, named, job.windows, job.sensor_names)):
        named, errors, facts = result
        stderr = errors | {key: stderr[key] for key in stderr.keys() & {"chain.start"}}
        fit = facts | {key: fit[key] for key in fit.keys() & {"sightings"}}
    if job.sightings is not None and (estimate := _from_sightings(configured, named, job.sightings)):
        named, stderr = revise(named, estimate.values), stderr | with_nulls(estimate.errors or {})
        fit = fit | {"sightings": job.sightings.shape[1]}
    if named is before:
        return None
    undetermined = entries({key: np.isnan(np.array(error, float)) for key, error in stderr.items()})
    fit = fit | {"undetermined": undetermined} | coefficients(named)
    return Parameters(job.running.version + 1, reported(named), stderr, fit)


def prepare(named: NamedModel) -> None:
    """Load or compile what `refit` needs."""
    readings = blank_readings(len(named.values), 2)
    readings[TIME], values_of(readings)[:] = 0, 0
    likelihood = Likelihood(named, mid_track=True)
    problem = Problem(likelihood, named, find_unknowns(named, named, RANGES), Pool.of([readings]))
    if problem.space.freedom:
        problem.solve(Effort(iterations=0))
    predict(likelihood.filter(), problem.pool)


def clean(likelihood: Likelihood, configured: NamedModel, pool: Pool, *, at_gaps: bool) -> Pool:
    """Without outliers, and cut `at_gaps`. What the config would not call an outlier is none."""
    named = likelihood.named
    generous = {
        key: np.maximum(parameter.value, configured.parameters[key].value)
        for key, parameter in named.parameters.items()
        if parameter.kind in (Kind.DENSITY, Kind.STD) and key in configured.parameters
    }
    pool = cut_at_gaps(pool) if at_gaps else pool
    return pool.keeping(~find_outliers(likelihood.filter(generous), pool, _WILD if named.models else _WILD_FOR_A_CHAIN))


def find_burn_in(likelihood: Likelihood, pool: Pool) -> int:
    """The forgetting time, but no more than a quarter of a typical series."""
    if likelihood.needs_no_burn_in:
        return 0
    most = int(np.median(pool.each_row(pool.lengths))) // 4
    if not likelihood.starts_anywhere:
        pool = pool.keeping(pool.each_row(np.isnan(pool.origins[:, 0])))
    differences = forgetting(likelihood.filter(), pool, most) if pool.rows else np.ones(most // 2)
    return min(forgetting_time(differences, sampled=likelihood.sampled), most)


def _from_windows(
    configured: NamedModel, running: NamedModel, windows: Pool, sensor_names: dict[float, str]
) -> tuple[NamedModel, dict[str, Any], dict[str, Any]] | None:
    named = admit_devices(running, windows.readings, sensor_names)
    likelihood = Likelihood(named, mid_track=True)
    pool = clean(likelihood, configured, windows, at_gaps=likelihood.starts_anywhere)
    if pool.rows < FIRST_REFIT // 2:
        return None
    recent = pool.steps >= pool.each_row(np.ceil((1 - _HELD_OUT) * pool.lengths))
    earlier, burn_in = pool.keeping(~recent), find_burn_in(likelihood, pool)
    unknowns = find_unknowns(named, configured, RANGES)
    unknowns.pop("chain.start", None)
    problem = Problem(likelihood, configured, unknowns, earlier, burn_in, _PRIOR_WEIGHT)
    probs = None if named.models else likelihood.state_probabilities(earlier, {})
    held = {} if probs is None else _of_unvisited_states(named, probs)

    if not (estimate := _solve(problem, held)):
        return None
    errors = estimate.errors or {}
    if doubtful := _doubtful(estimate):
        held = held | {key: held.get(key, False) | marked for key, marked in doubtful.items()}
        if not (estimate := _solve(problem, held)):
            return None
    if probs is not None and not _keeps_names(probs, likelihood.state_probabilities(earlier, estimate.values)):
        return None
    if not (gain := _gain(likelihood, estimate.values, pool, recent)) > 0:
        return None

    errors = {
        key: np.where(each.free & held.get(key, False), np.nan, errors.get(key, 0.0))
        for key, each in unknowns.items()
        if each.free.any() and errors
    }
    facts = {
        "loglik": estimate.climb.end.loglik,
        "gain": gain,
        "iterations": len(estimate.climb.trace) - 1,
        "converged": estimate.climb.converged,
        "targets": len(windows.lengths),
        "observations": pool.rows,
        "outliers": windows.rows - pool.rows,
        "burn_in": burn_in,
    }
    return revise(named, estimate.values), with_nulls(errors), facts


def _from_sightings(configured: NamedModel, named: NamedModel, sightings: Matrix) -> Estimate | None:
    """Each is a series of one observation, from a chain of its own."""
    likelihood, pool = Likelihood(named), Pool.of([sightings])
    pool = pool.cut_before(np.ones(pool.rows, bool))
    pool = pool.keeping(np.isfinite(predict(likelihood.filter(), pool)))
    recent = np.arange(pool.rows) >= (1 - _HELD_OUT) * pool.rows
    unknowns = {"chain.start": find_unknowns(named, configured, RANGES)["chain.start"]}
    estimate = _solve(Problem(likelihood, configured, unknowns, pool.keeping(~recent), 0, len(named.labels)), {})
    return estimate if estimate and _gain(likelihood, estimate.values, pool, recent) > 0 else None


def _solve(problem: Problem, held: dict[str, Any]) -> Estimate | None:
    problem = replace(problem, unknowns=holding(problem.unknowns, held))
    if not problem.space.freedom or not problem.pool.rows:
        return None
    estimate = problem.solve(_SAMPLED_EFFORT if problem.likelihood.sampled else _EFFORT)
    return estimate if np.isfinite(estimate.climb.end.loglik) else None


def _gain(likelihood: Likelihood, values: Values, pool: Pool, recent: Flags) -> float:
    """In the log density of the recent readings, which neither model was fitted to."""
    with np.errstate(invalid="ignore"):
        return float((predict(likelihood.filter(values), pool) - predict(likelihood.filter(), pool))[recent].sum())


def _of_unvisited_states(named: NamedModel, probs: Numbers) -> dict[str, Mask]:
    """Left free, a state that the windows never visit would be put to use on the tails of one that they do."""
    count, rows = probs.shape
    seen = ((probs > _SURE).sum(axis=1) >= max(_FEWEST_VISITS, rows / 500 / count)) | (probs.mean(axis=1) > 0.5 / count)
    return {
        key: ~seen.reshape(-1, *[1] * (parameter.value.ndim - 1))
        for key, parameter in named.parameters.items()
        if not seen.all()
    }


def _keeps_names(before: Numbers, after: Numbers) -> bool:
    """Whether no two states would fit their old meanings better the other way round."""
    overlap = before @ after.T
    kept = np.diag(overlap)
    return bool((overlap + overlap.T <= kept[:, None] + kept + 1).all())


def _doubtful(estimate: Estimate) -> dict[str, Mask]:
    """What is undetermined keeps its value, though a noise may rise, which is safe, and an HMM's chances may fade.

    A noise that falls to its floor has met readings that repeat, and keeps its value too.
    """
    named, floored, marks = estimate.problem.likelihood.named, estimate.on_bound(lower=True), {}
    bounded, errors = estimate.on_bound(lower=False), estimate.errors or {}
    for key, (part, _) in estimate.problem.space.parts.items():
        kind, before, after = part.parameter.kind, part.parameter.value, estimate.values[key]
        vague = np.isnan(errors.get(key, 0.0)) & ~floored[key] & ~bounded[key]
        if kind.is_noise:
            collapsed = floored[key] & (kind is not Kind.DENSITY) & ~is_bounded(named, key)
            vague = (vague & (after < before)) | collapsed
            marks[key] = np.asarray(vague.any(axis=(-1, -2), keepdims=True)) if kind is Kind.COVARIANCE else vague
        elif kind is Kind.REAL or named.models:
            marks[key] = vague & (abs(after - before) > 1e-9 * abs(before))
    return {key: marked for key, marked in marks.items() if marked.any()}
