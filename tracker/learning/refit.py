"""A live refit, with the guards that make it safe to adopt unwatched."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from engine.cpu.threads import one_thread
from engine.learning.cleaning import cut_at_gaps
from engine.learning.coordinates import Mask
from engine.learning.pool import Pool, predict
from engine.learning.search import Effort
from engine.parameter import Kind, Numbers
from engine.readings import TIME, blank_readings, values_of
from engine.structs import Flags, Matrix
from tracker.config.build import revise
from tracker.config.named import NamedModel
from tracker.learning.devices import admit_devices
from tracker.learning.estimates import Parameters, lacking_errors, reported, with_nulls
from tracker.learning.forecasts import calibrate
from tracker.learning.likelihoods import Likelihood
from tracker.learning.mixing import coefficients
from tracker.learning.problem import Problem, Solution
from tracker.learning.schedule import FIRST_REFIT, Job
from tracker.learning.screening import find_burn_in, outliers, parked, without_stuck_sensors
from tracker.learning.state_labels import keeps_labels, of_states, visited
from tracker.learning.unknowns import find_unknowns, is_bounded

RANGES = {
    Kind.DENSITY: (1e-2, 1e12),
    Kind.STD: (1e-6, 1e12),
    Kind.COVARIANCE: (1e-6, 1e12),
    Kind.RATE: (1e-3, 1e4),
    Kind.PROBABILITIES: (1e-2, 1.0),
}
_PRIOR_WEIGHT = 0.5
"""Enough to keep what the data say little about from collapsing, and too little to hold it down."""
_EFFORT = Effort(tolerance=0.05, iterations=60, averaged=1)
_SAMPLED_ITERATIONS, _SAMPLED_BEYOND_NOISE = 8, 24
"""Where more than noise is learned, that takes steps of its own afterwards."""
_HELD_OUT, _SHORT = 0.2, 8
_CLEARLY = 5.0
"""Nats by which a refit from another start, or one that moves what is undetermined, must be the better."""


class _Candidate(NamedTuple):
    solution: Solution
    errors: dict[str, Numbers]
    gain: float


class _HoldOut:
    """Windows, of which the newest part is kept back to compare a refit with the running model."""

    def __init__(self, running: Likelihood, pool: Pool) -> None:
        """That is the end of each series, or of those that are too short to have one, the latest."""
        lengths, short = pool.each_row(pool.lengths), pool.lengths < _SHORT
        latest = short & (short.cumsum() > np.ceil((1 - _HELD_OUT) * short.sum()))
        self.recent: Flags = np.where(lengths < _SHORT, pool.each_row(latest), pool.steps >= (1 - _HELD_OUT) * lengths)
        self.pool, self.earlier = pool, pool.keeping(~self.recent)
        self._usual = predict(running.filter(), pool)[self.recent]

    def gain(self, solution: Solution) -> float:
        """In the log density of the recent readings, which neither model was fitted to."""
        logliks = predict(solution.problem.likelihood.filter(solution.values), self.pool)
        return float(np.sum(logliks[self.recent] - self._usual))


def refit(configured: NamedModel, job: Job) -> Parameters | None:
    """The next version, or None if there is none that predicts better and no forecast to check."""
    before = named = revise(configured, job.running.arrays())
    stderr, fit = dict(job.running.stderr), dict(job.running.fit)
    with one_thread(), np.errstate(all="ignore"):
        if job.windows and (result := _from_windows(configured, named, job.windows, job.sensor_names)):
            named, errors, facts = result
            stderr, fit = errors | {key: stderr[key] for key in stderr.keys() & {"chain.start"}}, fit | facts
        if job.sightings is not None and (solution := _from_sightings(configured, named, job.sightings)):
            named, stderr = revise(named, solution.values), stderr | with_nulls(solution.errors or {})
            fit["sightings"] = job.sightings.shape[1]
        calibration = calibrate(named, job.windows) if job.windows else []
    if named is before and not calibration:
        return None
    parameters = next_version(job.running, named, configured, stderr, fit)
    return replace(parameters, calibration=calibration or job.running.calibration)


def next_version(
    running: Parameters, named: NamedModel, configured: NamedModel, stderr: dict[str, Any], facts: dict[str, Any]
) -> Parameters:
    fit = facts | lacking_errors(find_unknowns(named, configured, RANGES), configured, stderr) | coefficients(named)
    return Parameters(running.version + 1, reported(named), stderr, fit)


def prepare(named: NamedModel) -> None:
    """Load or compile what `refit` needs."""
    readings = blank_readings(len(named.values), 2)
    readings[TIME], values_of(readings)[:] = 0, 0
    likelihood = Likelihood(named, mid_track=True)
    problem = Problem(likelihood, named, find_unknowns(named, named, RANGES), Pool.of([readings]))
    if problem.space.freedom:
        problem.solve(Effort(iterations=0))
    predict(likelihood.filter(), problem.pool)


def _from_windows(
    configured: NamedModel, running: NamedModel, windows: Pool, sensor_names: Mapping[float, str]
) -> tuple[NamedModel, dict[str, Any], dict[str, Any]] | None:
    pool = without_stuck_sensors(running, windows)
    still = pool.each_row(parked(running, pool)) if pool.rows else np.zeros(0, bool)
    all_parked = (~still).sum() < FIRST_REFIT // 2
    # An IMM has a mode for rest, if it needs one.
    pool = pool if all_parked or running.chain else pool.keeping(~still)
    if pool.rows < FIRST_REFIT // 2:
        return None
    likelihood = Likelihood(admit_devices(running, pool.readings, sensor_names), mid_track=True)
    pool = cut_at_gaps(pool) if likelihood.starts_anywhere else pool
    is_outlier = outliers(likelihood, configured, pool)
    if (pool := pool.keeping(~is_outlier)).rows < FIRST_REFIT // 2:
        return None

    hold_out, burn_in = _HoldOut(likelihood, pool), find_burn_in(likelihood, pool)
    if running.models:
        resting = {key: True for key in running.parameters if all_parked and not key.startswith("sensors.")}
        candidates = [*filter(None, [_candidate(likelihood, configured, hold_out, burn_in, resting)])]
    else:
        candidates = _chain_candidates(likelihood, configured, hold_out, burn_in)
    if not (best := max(candidates, key=lambda each: each.gain, default=None)):
        return None
    facts = best.solution.facts | {
        "gain": best.gain,
        "targets": len(windows.lengths),
        "observations": pool.rows,
        "outliers": int(is_outlier.sum()),
        "burn_in": burn_in,
    }
    return best.solution.named, with_nulls(best.errors), facts


def _chain_candidates(
    running: Likelihood, configured: NamedModel, hold_out: _HoldOut, burn_in: int
) -> list[_Candidate]:
    """From the running model; and from the config too, if that finds a state which the running model has lost."""
    fresh = Likelihood(
        revise(configured, {"chain.start": running.named.parameters["chain.start"].value}), mid_track=True
    )
    candidates, known = [], np.zeros(len(configured.labels), bool)
    for likelihood in running, fresh:
        probs = likelihood.state_probabilities(hold_out.earlier, {})
        if ((seen := visited(configured, hold_out.earlier, probs)) & ~known).any():
            found = _candidate(likelihood, configured, hold_out, burn_in, of_states(configured, ~seen))
            if found and keeps_labels(probs, likelihood.state_probabilities(hold_out.earlier, found.solution.values)):
                candidates.append(found)
        known |= seen
        if known.all():
            break
    best = max((each.gain for each in candidates), default=0.0)
    if (other := _biases_first(running, configured, hold_out, burn_in)) and other.gain > best + _CLEARLY:
        candidates.append(other)
    return candidates


def _biases_first(running: Likelihood, configured: NamedModel, hold_out: _HoldOut, burn_in: int) -> _Candidate | None:
    """A loud receiver can pass for a tag that is always between its room and another. So the search also starts from
    the biases that fit when no time is spent between states.
    """
    between, rates = configured.config.chain.between, running.named.parameters.get("chain.rates")
    if not (between and rates):
        return None
    in_between = np.isin(configured.labels, list(between))
    direct = running.revised(
        {"chain.rates": np.where(in_between, 0.0, np.where(in_between[:, None], 1.0, rates.value))}
    )
    unknowns = {
        key: each for key, each in find_unknowns(direct.named, configured, RANGES).items() if key.endswith(".bias")
    }
    if not (biases := _solve(Problem(direct, configured, unknowns, hold_out.earlier, burn_in, _PRIOR_WEIGHT), {})):
        return None
    start = running.revised(biases.values)
    seen = visited(configured, hold_out.earlier, start.state_probabilities(hold_out.earlier, {}))
    return _candidate(start, configured, hold_out, burn_in, of_states(configured, ~seen))


def _candidate(
    likelihood: Likelihood, configured: NamedModel, hold_out: _HoldOut, burn_in: int, held: dict[str, Any]
) -> _Candidate | None:
    unknowns = find_unknowns(likelihood.named, configured, RANGES)
    unknowns.pop("chain.start", None)
    problem = Problem(likelihood, configured, unknowns, hold_out.earlier, burn_in, _PRIOR_WEIGHT)
    if not (free := _solve(problem, held)) or not (free_gain := hold_out.gain(free)) > 0:
        return None

    def also_holding(marks: dict[str, Mask]) -> tuple[Solution | None, float, dict[str, Any]]:
        if not marks:
            return free, free_gain, held
        more = held | {key: held.get(key, False) | marked for key, marked in marks.items()}
        found = _solve(problem, more)
        return found, hold_out.gain(found) if found else 0.0, more

    errors, marks = free.errors or {}, entries_to_hold(free)
    solution, gain, kept = also_holding(marks)
    # Real numbers that are undetermined one by one may have a combination that the data insist on.
    rest = {key: marked for key, marked in marks.items() if unknowns[key].parameter.kind is not Kind.REAL}
    if configured.models and len(rest) < len(marks) and free_gain > gain + _CLEARLY:
        solution, gain, kept = also_holding(rest)
    if not solution or not gain > 0:
        return None
    errors = {
        key: np.where(each.free & kept.get(key, False), np.nan, errors.get(key, 0.0))
        for key, each in unknowns.items()
        if each.free.any() and errors
    }
    return _Candidate(solution, errors, gain)


def _from_sightings(configured: NamedModel, named: NamedModel, sightings: Matrix) -> Solution | None:
    """Each is a series of one observation, from a chain of its own."""
    likelihood, pool = Likelihood(named), Pool.of([sightings])
    pool = pool.cut_before(np.ones(pool.rows, bool))
    hold_out = _HoldOut(likelihood, pool.keeping(np.isfinite(predict(likelihood.filter(), pool))))
    unknowns = {"chain.start": find_unknowns(named, configured, RANGES)["chain.start"]}
    solution = _solve(Problem(likelihood, configured, unknowns, hold_out.earlier, 0, len(named.labels)), {})
    return solution if solution and hold_out.gain(solution) > 0 else None


def _solve(problem: Problem, held: dict[str, Any]) -> Solution | None:
    problem = problem.holding(held)
    if not problem.pool.rows or not problem.space.freedom:
        return None
    most = _SAMPLED_ITERATIONS if problem.space.noise.all() else _SAMPLED_BEYOND_NOISE
    solution = problem.solve(replace(_EFFORT, iterations=most) if problem.likelihood.sampled else _EFFORT)
    return solution if np.isfinite(solution.climb.end.loglik) else None


def entries_to_hold(solution: Solution) -> dict[str, Mask]:
    """What is undetermined keeps its value, though a noise may rise, which is safe, and an HMM's chances may fade.

    A noise that falls to its floor has met readings that repeat, and keeps its value too.
    """
    named, floored, marks = solution.problem.likelihood.named, solution.on_bound(lower=True), {}
    bounded, errors = solution.on_bound(lower=False), solution.errors or {}
    for key, (part, _) in solution.problem.space.parts.items():
        kind, before, after = part.parameter.kind, part.parameter.value, solution.values[key]
        vague = np.isnan(errors.get(key, 0.0)) & ~floored[key] & ~bounded[key]
        if kind.is_noise:
            collapsed = floored[key] & (kind is not Kind.DENSITY) & ~is_bounded(named, key)
            vague = (vague & (after < before)) | collapsed
            marks[key] = np.asarray(vague.any(axis=(-1, -2), keepdims=True)) if kind is Kind.COVARIANCE else vague
        elif kind is Kind.REAL or named.models:
            marks[key] = vague & (abs(after - before) > 1e-9 * abs(before))
    return {key: marked for key, marked in marks.items() if marked.any()}
