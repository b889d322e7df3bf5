import numpy as np
import pytest
from scipy import optimize

from engine.learning.em import maximise
from engine.learning.kalman_pass import EXPECTED, SHOWN
from engine.learning.likelihood import WindowLikelihood
from engine.readings import TIME, VALUES, blank_readings
from tests import oracles
from tests.support import config, tracker, wander
from tracker.config.build import build_model
from tracker.ingest.arrays import read_arrays
from tracker.learning import Parameters
from tracker.simulation import Scene, simulate
from tracker.tracking import Tracking

LEARNING = {"enabled": True}


def window(t, values, stated=np.nan):
    readings = blank_readings(len(values), len(t))
    readings[TIME], readings[VALUES : VALUES + len(values)], readings[VALUES + len(values) :] = t, values, stated
    return readings.T


@pytest.fixture(scope="module")
def untidy():
    """Windows of unlike lengths with gaps, repeated stamps and stated noise, and their likelihood done two ways."""
    rng, series = np.random.default_rng(0), []
    for length in rng.integers(8, 30, 70):
        t, path = (each[:, 0] for each in wander(rng, 1, length, density=0.5))
        t[5], path[5] = t[4], path[4]
        stated = np.where(rng.random(length) < 0.2, 2.0, np.nan)
        values = path.T + rng.normal(size=(2, length)) * np.nan_to_num(stated, nan=3)
        values[1, 1:][rng.random(length - 1) < 0.2] = np.nan
        series.append((t, values, stated))

    def dense(noise):
        return sum(
            oracles.axis_loglik(t, axis, np.nan_to_num(stated**2, nan=noise[1]), noise[0], velocity_variance=9e4)
            for t, values, stated in series
            for axis in values
        )

    return WindowLikelihood(
        build_model(config("plane")).model.with_noise([0.5, 9]), [window(*s) for s in series]
    ), dense


def test_the_e_step_gives_the_dense_likelihood_and_its_gradient(untidy):
    (likelihood, dense), noise = untidy, np.array([0.2, 14.0])
    loglik, sums = likelihood.expect(noise)
    slopes = [(dense(noise * np.exp(step)) - dense(noise / np.exp(step))) / 2e-2 for step in 1e-2 * np.eye(2)]
    assert loglik == pytest.approx(dense(noise), rel=1e-8)
    assert (sums[SHOWN] - sums[EXPECTED]) / 2 == pytest.approx(slopes, rel=1e-3)


@pytest.mark.parametrize("start", [(5e-3, 900), (50, 0.09), (5e-3, 0.09), (50, 900)])
def test_em_climbs_to_the_dense_optimum_from_100_times_off(untidy, start):
    likelihood, dense = untidy
    fit = maximise(likelihood.expect, np.array(start, float), np.zeros(2), np.full(2, np.inf))
    assert fit.converged
    assert len(fit.logliks) < 30
    assert np.all(np.diff(fit.logliks) >= 0)
    best = optimize.minimize(
        lambda x: -dense(np.exp(x)), np.log(fit.variances), method="COBYQA", options={"maxfev": 20}
    )
    assert fit.logliks[-1] == pytest.approx(-best.fun, abs=0.01)


def test_standard_errors_are_those_of_the_dense_curvature(untidy):
    likelihood, dense = untidy
    fit = maximise(likelihood.expect, np.ones(2), np.zeros(2), np.full(2, np.inf))
    steps, at = 0.02 * np.diag(fit.variances), fit.variances
    curvature = [
        [dense(at + a + b) - dense(at + a - b) - dense(at - a + b) + dense(at - a - b) for a in steps] for b in steps
    ]
    information = -np.array(curvature) / (4 * np.outer(np.diag(steps), np.diag(steps)))
    assert fit.stderr == pytest.approx(np.sqrt(np.diag(np.linalg.inv(information))), rel=0.02)


def test_the_geodetic_gradient_is_that_of_its_likelihood_near_a_pole():
    named = build_model(config("ships"))
    fixes = [sighting.observation for sighting in simulate(named, Scene(1, 0.2, 500, centre=(89.998, 0), extent=100))]
    values = np.array([[fix[name] for fix in fixes] for name in named.value_names])
    values[3, ::3], values[:2, 1::7] = np.nan, np.nan
    likelihood, noise = WindowLikelihood(named.model, [window([f["t"] for f in fixes], values)]), np.array([0.1, 50, 1])
    sums = likelihood.expect(noise)[1]
    rises = [
        likelihood.expect(noise * np.exp(s))[0] - likelihood.expect(noise / np.exp(s))[0] for s in 1e-3 * np.eye(3)
    ]
    assert (sums[SHOWN] - sums[EXPECTED]) / 2 == pytest.approx(np.array(rises) / 2e-3, rel=1e-4)


def stream(seed, targets, steps, noise):
    rng = np.random.default_rng(seed)
    t, path = wander(rng, targets, steps)
    x, y = (path + noise * rng.normal(size=path.shape)).reshape(-1, 2).T
    return {"ids": np.tile(np.arange(targets), steps), "t": t.ravel(), "x": x, "y": y}


@pytest.mark.parametrize(("configured", "targets", "steps"), [(50, 1, 2000), (0.05, 5, 400), (1, 3000, 100)])
def test_the_noise_is_learned_from_few_targets_or_a_sample_of_many(configured, targets, steps):
    plane = tracker("plane", learning=LEARNING, sensors={"fix": {"model": "position", "std": configured}})
    plane.update_many(**stream(1, targets, steps, 5))
    assert plane.model.params["sensors.fix.std"] == pytest.approx(5, rel=0.08)
    assert plane.model.params["motion.noise"] == pytest.approx(0.05, rel=0.4)
    assert plane.model.fit["observations"] <= 32 * 500


def test_learning_does_not_depend_on_how_rows_are_batched():
    rows = stream(2, 50, 40, 7)
    whole, single = tracker("plane", learning=LEARNING), tracker("plane", learning=LEARNING)
    whole.update_many(**rows)
    for id, t, x, y in zip(*rows.values(), strict=True):
        single.update(id, t, x=x, y=y)
    assert whole.model.version > 3
    assert whole.model == single.model
    assert repr(whole.posterior(7)) == repr(single.posterior(7))


def test_the_window_forgets_the_old_noise():
    plane = tracker("plane", learning=LEARNING | {"window": 100})
    plane.update_many(**stream(3, 10, 600, np.repeat([2, 10], [400, 200])[:, None, None]))
    assert plane.model.params["sensors.fix.std"] == pytest.approx(10, rel=0.08)


def test_wild_fixes_and_a_broken_target_do_not_steer_the_fit():
    rows = stream(4, 10, 300, 5)
    rows["x"][[13, 501, 1202, 2000]] = 4e6, 1e15, -3e4, 2e3
    rows["y"][rows["ids"] == 9] = np.random.default_rng(0).normal(0, 1e12, 300)
    plane = tracker("plane", learning=LEARNING)
    plane.update_many(**rows)
    assert plane.model.params == pytest.approx({"sensors.fix.std": 5, "motion.noise": 0.05}, rel=0.3)


def test_one_off_ids_do_not_crowd_the_regulars_out_of_the_windows():
    plane, rows = tracker("plane", learning=LEARNING), stream(5, 3, 300, 5)
    for k in range(300):
        plane.update_many(1000 + 100 * k + np.arange(100), k, x=0, y=0)
        plane.update_many(**{name: column[3 * k : 3 * k + 3] for name, column in rows.items()})
    assert plane.model.params["sensors.fix.std"] == pytest.approx(5, rel=0.15)


def test_after_identical_readings_motion_is_tracked_again():
    plane, rows = tracker("plane", learning=LEARNING), stream(6, 1, 1000, 1)
    plane.update_many(0, np.arange(500), x=0, y=0)
    assert min(plane.model.params.values()) > 0
    plane.update_many(**rows | {"t": rows["t"] + 500})
    assert plane.posterior(0).mean["x"] == pytest.approx(rows["x"][-1], abs=4)
    assert plane.model.params["sensors.fix.std"] == pytest.approx(1, rel=0.15)


def test_a_noise_that_every_reading_states_is_left_alone_and_undetermined():
    plane = tracker("plane", learning=LEARNING)
    plane.update_many(**stream(7, 5, 100, 4), std=4)
    assert (plane.model.params["sensors.fix.std"], plane.model.stderr["sensors.fix.std"]) == (1, None)
    assert plane.model.stderr["motion.noise"] > 0


def test_a_track_from_before_a_refit_is_not_left_too_sure_of_itself():
    plane = tracker("plane", learning=LEARNING)
    before = plane.update("quiet", t=0, x=0, y=0)
    surveyed = plane.update("surveyed", t=0, x=0, y=0, std=0.02)
    plane.update_many(**stream(8, 5, 100, 10))
    assert plane.posterior("quiet").r95 == pytest.approx(10 * before.r95, rel=0.1)
    assert repr(plane.posterior("surveyed")) == repr(surveyed)
    assert before.model == 0 < plane.posterior("quiet").model


@pytest.mark.parametrize(("targets", "parked"), [(20, 300), (1, 1800)])
def test_a_target_that_sets_off_after_all_have_been_parked_is_followed(targets, parked):
    rng, plane, errors = np.random.default_rng(9), tracker("plane", learning=LEARNING), []
    truth = np.append(np.zeros(parked), np.minimum(0.2 * np.arange(600), 5).cumsum())
    for t, x in enumerate(truth):
        fixes = rng.normal(size=(2, targets))
        plane.update_many(np.arange(targets), t, x=fixes[0] + x * (np.arange(targets) == 0), y=fixes[1])
        errors.append(abs(plane.posterior(0).mean["x"] - x))
    print(f"worst error {max(errors):.1f}")
    assert max(errors) < 10
    assert plane.model.fit["outliers"] == 0


def test_both_variances_of_a_local_level_are_learned():
    rng, level = np.random.default_rng(10), tracker("level", learning=LEARNING)
    y = 1000 + rng.normal(0, 40, (400, 8)).cumsum(axis=0) + rng.normal(0, 120, (400, 8))
    level.update_many(np.tile(np.arange(8), 400), np.arange(400).repeat(8), y=y.ravel())
    assert level.model.params == pytest.approx({"motion.noise": 1600, "sensors.gauge.std": 120}, rel=0.2)


def test_after_a_restart_a_few_observations_do_not_overrule_the_many_before():
    tracking, rows = Tracking(config("plane"), refits_inline=True), stream(11, 5, 300, 1)
    tracking.adopt(Parameters(9, {"motion.noise": 0.05, "sensors.fix.std": 8.0}, fit={"observations": 2000}))
    tracking.schedule.wait_to_match(tracking.parameters)
    for part, version in (slice(900), 9), (slice(900, 1100), 10):
        values = {name: rows[name][part] for name in "xy"}
        tracking.absorb(read_arrays(tracking.reader, rows["ids"][part], rows["t"][part], values, None, None, None))
        assert tracking.parameters.version == version
