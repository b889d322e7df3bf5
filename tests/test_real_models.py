"""The abilities that the presets are made of, and the presets on real recordings."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from engine.models.linear import continuous_motion
from engine.models.motions import damped_acceleration
from tests.support import ROOT, build, config, draw, example, model, tracker, vector
from tracker import Outcome, Tracker
from tracker.config.presets import preset_names
from tracker.config.schema import Config

CRUISE = {"model": "constant_velocity", "noise": 0.1}
FIX = {"model": "position", "std": 2}


@pytest.mark.parametrize(
    ("job", "most", "least"),
    [
        ("ships", {"r95_loss_ratio": 0.70, "error_m_ratio": 1.0, "coverage": 0.98}, 0.92),
        ("uwb", {"rmse_ratio": 0.75}, 0.85),
        ("ble", {"rmse_ratio": 0.90}, 0.85),
        ("harbour", {"gospa_m": 14}, None),
    ],
)
def test_the_examples_beat_their_baselines_on_real_recordings(recordings, job, most, least):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable, recordings.parent / "accuracy.py", job]
    scores = json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | {"PATH": path}))
    print(job, scores)
    assert least is None or scores["coverage"] >= least
    assert all(scores[key] <= limit for key, limit in most.items())


def test_a_config_replaces_only_what_it_names_of_its_preset():
    assert all(Config.model_validate({"name": "a", "preset": name}).sensors for name in preset_names("models"))
    changes = {"sensors": {"fix": {"std": 9}}, "modes": {"stopped": {"model": "constant_velocity", "noise": 1}}}
    changed = config("ships", chain={"rates": [[0, 1, 1]] * 3}, **changes)
    assert (changed.sensors["fix"].std, changed.sensors["fix"].dof) == (9, 4)
    assert (changed.modes["stopped"].enter_below, changed.chain.dwell) == (None, None)
    assert Config.model_validate(changed.model_dump(exclude_unset=True)).sensors == changed.sensors


def test_singers_model_is_the_integral_of_its_differential_equation():
    dt, drift = np.array([0, 2**-10, 0.5, 9.875, 10.125, 64, 2000]), np.diag([1.0, 1], 1) - np.diag([0, 0, 1 / 20])
    results = []
    for motion in damped_acceleration(1, 20), continuous_motion(tuple("xva"), drift, np.diag([0, 0, 1.0])):
        results.append(np.zeros((2, 3, 3, len(dt))))
        motion.discretise(dt, motion.p, *results[-1], len(dt))
    np.testing.assert_allclose(*results, rtol=1e-8, atol=1e-30)


@pytest.mark.parametrize("kind", ["ekf", "ukf"])
@pytest.mark.parametrize("noise", [{}, {"dof": 4}], ids=["gaussian", "heavy tails"])
def test_a_turning_target_starts_at_its_first_fix(kind, noise):
    trk = build(motion=CRUISE | {"model": "coordinated_turn"}, sensors={"fix": FIX | noise}, filter={"kind": kind})
    posterior, variance = trk.update("a", 0, x=1000, y=-500), 8 if noise else 4
    assert (*vector(posterior)[:2], *np.diag(posterior.cov)[:2]) == pytest.approx(
        (1000, -500, variance, variance), rel=0.03
    )


@pytest.mark.parametrize("kind", ["kalman", "particle"])
def test_a_motions_noise_grows_with_the_speed(kind):
    start = {"mean": [0, 0, 12, 9], "variance": [0, 0, 0, 0]}
    sizes = {"particles": 20_000} if kind == "particle" else {}
    trk = build(motion=CRUISE | {"noise_speed": 20}, sensors={"fix": FIX}, start=start, filter={"kind": kind} | sizes)
    assert trk.update("a", 0, x=0, y=0).predict(3).cov[2, 2] == pytest.approx(0.1 * 1.25 * 3, rel=0.03)


def test_a_sensors_noise_grows_with_the_speed_unless_it_is_stated():
    start = {"mean": [0, 0, 12, 9], "variance": [np.inf, np.inf, 1, 1]}
    trk = build(motion=CRUISE, sensors={"fix": FIX | {"noise_speed": 20}}, start=start)
    assert trk.update("a", 0, x=0, y=0).cov[0, 0] == pytest.approx(4 * (1 + (15**2 + 2) / 20**2))
    assert trk.update("b", 0, x=0, y=0, std=3).cov[0, 0] == pytest.approx(9)


def test_only_a_slow_target_is_forecast_to_stop():
    ships = tracker("ships")
    for t in range(0, 100, 10):
        ships.update_many(["fast", "slow"], t, lat=np.array([8, 0.6]) * t / 110_574, lon=1, speed=[8, 0.6], course=0)
    fast, slow = (ships.posterior(id).predictions[0].probs["stopped"] for id in ("fast", "slow"))
    assert fast < 1e-6 < 0.05 < slow


def lasting_oracle(t, devices, x, sizes):
    """Condition the dense joint Gaussian of a random walk from N(0, 1) and all the errors."""
    same, lag = np.equal.outer(devices, devices), abs(np.subtract.outer(t, t))
    walk = 1 + 0.2 * (np.minimum.outer(t, t) - t[0])
    own = sizes["bias_std"] ** 2 + sizes["drift"] ** 2 * np.exp(-lag / sizes["drift_seconds"])
    joint = walk + sizes["target_bias_std"] ** 2 + same * own + 0.5**2 * np.eye(len(t))
    gain = np.linalg.solve(joint, walk[-1])
    newest = stats.multivariate_normal(cov=joint).logpdf(x) - stats.multivariate_normal(cov=joint[:-1, :-1]).logpdf(
        x[:-1]
    )
    return gain @ x, walk[-1, -1] - gain @ walk[-1], newest, joint


@pytest.mark.parametrize("proposal", ["guided", "bootstrap"])
@pytest.mark.parametrize("late", [0, 8], ids=["in place", "with a history"])
def test_lasting_errors_give_the_exact_posterior_of_a_linear_model(proposal, late):
    rng, sizes = np.random.default_rng(1), {"target_bias_std": 0.6, "bias_std": 1.0, "drift": 0.7, "drift_seconds": 4}
    t, devices = rng.exponential(0.5, 120).cumsum(), rng.integers(0, 3, 120)
    x = rng.multivariate_normal(np.zeros(120), lasting_oracle(t, devices, t, sizes)[3], method="cholesky")
    trk = build(
        motion={"model": "random_walk", "dimensions": 1, "noise": 0.2},
        start={"position": [0], "position_variance": 1},
        sensors={"fix": {"model": "position", "std": 0.5} | sizes},
        filter={"particles": 20_000, "proposal": proposal, "devices": 3, "resample_below": 0.9},
        time={"late_observations": late},
        targets={"capacity": 1},
    )
    trk.update_many("a", t, x=x, sensor=devices.tolist())
    posterior, (mean, variance, loglik, _) = trk.posterior("a"), lasting_oracle(t, devices, x, sizes)
    assert (posterior.mean["x"], posterior.loglik) == pytest.approx((mean, loglik), abs=0.06)
    assert posterior.cov[0, 0] == pytest.approx(variance, rel=0.1)


@pytest.mark.parametrize("filter", [{"kind": "kalman"}, {"kind": "particle", "particles": 20_000}], ids=str)
def test_a_stated_accuracy_is_the_whole_error_with_the_drift_in_it(filter):
    t, x = np.arange(5.0), np.array([0.3, -0.4, 1.0, 0.2, 0.6])
    stated = np.array([np.nan, 0.4, 3, np.nan, 0.2])
    trk = build(
        motion={"model": "random_walk", "dimensions": 1, "noise": 0.2},
        start={"position": [0], "position_variance": 1},
        sensors={"fix": {"model": "position", "std": 0.5, "drift": 1, "drift_seconds": 10}},
        filter=filter,
        targets={"capacity": 1},
    )
    trk.update_many("a", t, x=x, std=stated)
    drift, walk = np.fmin(0.75**0.5 * stated, 1), 1 + 0.2 * np.minimum.outer(t, t)
    errors = np.outer(drift, drift) * np.exp(-abs(t - t[:, None]) / 10)
    np.fill_diagonal(errors, np.nan_to_num(stated**2, nan=1.25))
    gain, posterior = np.linalg.solve(walk + errors, walk[-1]), trk.posterior("a")
    expected, within = (gain @ x, walk[-1, -1] - gain @ walk[-1]), 1e-9 if filter["kind"] == "kalman" else 0.05
    assert (posterior.mean["x"], posterior.cov.item()) == pytest.approx(expected, rel=within)


def test_a_small_cloud_stays_as_unsure_of_a_bias_as_it_should_be():
    sensor = {"model": "position", "std": 0.1, "bias_std": 1}
    motion, start = {"model": "random_walk", "dimensions": 1, "noise": 0.05}, {"position": [0], "position_variance": 1}
    trk = build(motion=motion, start=start, sensors={"fix": sensor}, targets={"capacity": 20})
    x = np.random.default_rng(0).normal(0, 0.05**0.5, 2000).cumsum()
    trk.update_many(np.repeat(np.arange(20), 2000), np.tile(np.arange(2000), 20), x=np.tile(x - x[0], 20))
    variances, errors = np.transpose(
        [(each.cov[0, 0], each.mean["x"] - x[-1] + x[0]) for each in map(trk.posterior, range(20))]
    )
    assert np.median(variances) > 0.1
    assert np.mean(errors**2) < 1


def walk_past(receivers, seconds, rng, offsets):
    t = np.arange(0, seconds, 1 / 20)
    true = np.column_stack([10 + 7 * np.cos(t / 12), 9 + 6 * np.sin(t / 12)])
    heard = np.arange(len(t)) % len(receivers)
    distance = np.linalg.norm(np.column_stack([true, np.full(len(t), 1.8)]) - receivers[heard], axis=1)
    rssi = -59 - 22 * np.log10(distance) + offsets[heard] + rng.normal(0, 4, len(t))
    return {"t": t, "sensor": heard.tolist(), "at": receivers[heard], "rssi": rssi}, true


@pytest.mark.parametrize("seats", [16, 5], ids=["a seat each", "too few seats"])
def test_a_weak_tag_among_uneven_receivers_is_found_on_its_floor(seats):
    rng, receivers = np.random.default_rng(0), np.array([[x, y, 2.5] for x in (1, 10, 20) for y in (1, 9, 17)])
    rows, true = walk_past(receivers, 90, rng, rng.normal(-8, 3, 9))
    ble, errors = tracker("ble", filter={"devices": seats}, targets={"capacity": 1}), []
    for k in range(len(true)):
        posterior = ble.update("a", **{name: column[k] for name, column in rows.items()})
        if k > 400 and not k % 10:
            errors.append((np.linalg.norm(vector(posterior)[:2] - true[k]), posterior.r95))
    error, radius = np.transpose(errors)
    assert np.mean(error) < 2.3
    assert np.mean(error < radius) > 0.85


def test_a_floor_is_the_prior_and_holds_every_forecast():
    motion = {"model": "constant_velocity", "noise": 1, "floor": [[0, 12], [-3, 3]]}
    trk = build(motion=motion, sensors={"s": {"model": "bearing", "std": 1e6}}, filter={"particles": 20_000})
    first = trk.update("a", 0, bearing=0)
    for estimate in first, first.predict(1000):
        assert vector(estimate)[:2] == pytest.approx([6, 0], abs=0.1)
        assert np.diag(estimate.cov)[:2] == pytest.approx([12, 3], rel=0.05)


def test_a_target_bounces_off_a_wall():
    motion = {"model": "constant_velocity", "noise": 1e-9, "dimensions": 1, "floor": [[0, 10]]}
    trk = build(motion=motion, sensors={"fix": FIX}, start={"mean": [8, 1], "variance": [1e-6, 1e-6]})
    assert vector(trk.update("a", 0, x=8).predict(5)) == pytest.approx([7, -1], abs=0.01)


def test_skewed_noise_gives_the_posterior_of_its_density():
    sensor, start = {"model": "position", "std": 1, "skew": 0.5, "dof": 5}, {"position": [0], "position_variance": 4}
    motion = {"model": "random_walk", "dimensions": 1, "noise": 1}
    posterior = build(motion=motion, sensors={"s": sensor}, start=start, filter={"particles": 50_000}).update(
        "a", 0, x=1
    )
    grid = np.linspace(-15, 15, 30_001)
    density = stats.norm.pdf(grid, 0, 2) * stats.t.pdf((1 - grid) / np.where(grid < 1, 1.5, 0.5), 5)
    assert posterior.mean["x"] == pytest.approx(np.average(grid, weights=density), abs=0.02)
    assert posterior.loglik == pytest.approx(np.log(np.trapezoid(density, grid)), abs=0.02)


@pytest.mark.parametrize("believed", [0.004, 0.1, 2.5])
def test_calibration_makes_forecasts_hold_what_then_happened(believed):
    sections = {"sensors": {"fix": FIX | {"std": 0.1}}, "output": {"horizons": [20]}, "learning": {"fixed": ["*"]}}
    rows, truths = draw(model(motion=CRUISE, **sections), targets=32, steps=700)
    trk = Tracker(model(motion=CRUISE | {"noise": believed}, **sections))
    trk.update_many(**rows)
    [calibration] = trk.model.calibration
    assert calibration["factor"] == pytest.approx((0.1 / believed) ** 0.5, rel=0.1 if believed <= 0.1 else 0.6)

    rows, truths = draw(model(motion=CRUISE, **sections), seed=1, targets=400, steps=31)
    early, ends = rows["t"] < 10, {true["id"]: true for true in truths}
    trk.update_many(**{name: column[early] + 1000 * (name == "ids") for name, column in rows.items()})
    held = []
    for number in range(400):
        posterior, true = trk.posterior(1000 + number), ends[f"target-{number}"]
        forecast = posterior.predict(true["t"] - posterior.t)
        held.append(np.hypot(forecast.mean["x"] - true["x"], forecast.mean["y"] - true["y"]) <= forecast.r95)
    assert np.mean(held) > 0.91
    assert believed > 0.1 or np.mean(held) < 0.98
    [ahead] = posterior.predictions
    assert ahead.r95 == pytest.approx(2.4477 * ahead.cov[0, 0] ** 0.5, rel=1e-3)


def test_the_reference_models_are_not_calibrated():
    plane = Tracker(config("plane"))
    plane.update_many(**draw(config("plane"), targets=4, steps=200)[0])
    assert (plane.model.version > 0, plane.model.calibration) == (True, [])


@pytest.mark.parametrize("first", range(4))
@pytest.mark.parametrize("stay", [100, 300])
def test_rooms_are_told_apart_and_a_loud_receiver_is_learned(first, stay):
    rooms, rng, k = Tracker(config("rooms")), np.random.default_rng(first), np.arange(6000)
    names, right = np.array(["kitchen", "lounge", "bedroom", "office"]), []
    room, receiver = (k // stay + first) % 4, k % 4
    rssi = np.where(k == 5000, -500, rng.normal(np.where(room == receiver, -62, -80), 5) + 18 * (receiver == 1))
    for part in np.split(k, 300):
        outcomes = rooms.update_many("tag", part / 4, sensor=names[receiver[part]], rssi=rssi[part])
        assert (Outcome.OUTLIER in outcomes) == (5000 in part)
        probs = rooms.posterior("tag").probs
        right.append(max(probs, key=probs.get) == names[room[part[-1]]])
    assert np.mean(right[150:]) > 0.97
    assert [rooms.model.params[f"sensors.{name}.bias"] for name in names] == pytest.approx([0, 18, 0, 0], abs=1)


def test_the_rooms_can_be_fitted_and_written(tmp_path):
    truth = config("rooms", sensors={"office": {"bias": -7}})
    found = Tracker.from_config(example("rooms")).fit(**draw(truth, targets=8, steps=300)[0], restarts=1)
    assert found.params["sensors.office.bias"] == pytest.approx(-7, abs=3 * found.stderr["sensors.office.bias"])
    found.write(tmp_path / "fitted.toml")
    written = Tracker.from_config(tmp_path / "fitted.toml").model.params
    assert written["sensors.office.bias"] == pytest.approx(found.params["sensors.office.bias"])
