"""Every filter that can take a linear model, against the dense joint Gaussian."""

import numpy as np
import pytest

from engine import series
from tests import oracles
from tests.support import build, tracker, vector
from tracker import Outcome

DRIFT = np.array([[-0.2, 1, 0], [-0.5, -0.1, 0.3], [0, 0.2, -0.4]])
DIFFUSION = np.array([[0.5, 0.2, -0.1], [0.2, 0.4, 0.1], [-0.1, 0.1, 0.3]])
H, R = np.array([[1, 0.5, 0], [0, -1, 2.0]]), np.array([[1, 0.6], [0.6, 2]])
MEAN, COVARIANCE = np.array([1.0, -1, 0]), np.array([[2, 0.5, 0], [0.5, 1, 0.3], [0, 0.3, 3]])
SENSOR = {"model": "linear", "values": ["u", "w"], "matrix": H.tolist(), "covariance": R.tolist()}
START = {"mean": MEAN.tolist(), "covariance": COVARIANCE.tolist()}
CONTINUOUS = {"model": "linear", "states": [*"abc"], "drift": DRIFT.tolist(), "diffusion": DIFFUSION.tolist()}


def scene(discrete=False):
    rng = np.random.default_rng(0)
    t = np.array([0, 1, 2, 2, 3, 5, 6, 24, 25, 26]) * 0.5 if discrete else rng.exponential(size=10).cumsum()
    t[3] = t[2]
    values = rng.normal(size=(10, 2))
    values[[1, 6], [0, 1]] = np.nan
    return t, values, [oracles.integrate_noise(DRIFT, DIFFUSION, dt) for dt in np.diff(t)]


def assert_matches(trk, t, values, steps, tolerance, mean=MEAN, covariance=COVARIANCE, H=H, R=R, first=0):
    """The filter, the fixed-lag smoother of lag 3, and the whole-series one; in units of each standard deviation."""

    def compare(found_mean, found_cov, k):
        scale = np.sqrt(np.diag(covs[k]))
        assert abs((found_mean - means[k]) / scale).max() < tolerance
        assert abs((found_cov - covs[k]) / np.outer(scale, scale)).max() < tolerance

    names, total = trk._tracking.named.value_names, 0
    for k in range(len(t)):
        posterior = trk.update("a", t[k], **dict(zip(names, values[k], strict=True)))
        means, covs, loglik = oracles.linear_posterior(mean, covariance, steps[:k], H, R, values[: k + 1])
        total += posterior.loglik
        if k >= first:
            compare(vector(posterior), posterior.cov, k)
        if k >= 3 and posterior.smoothed.t < t[k]:
            compare(vector(posterior.smoothed), posterior.smoothed.cov, k - 3)
    smoothed = trk.smooth(t, **dict(zip(names, values.T, strict=True)))
    for k in range(len(t)):
        compare(smoothed.mean[k], smoothed.cov[k], k)
    # The other filters put readings of one instant in an order of their own, and report on the last of that.
    assert not trk._tracking.filter.exact or smoothed.loglik == pytest.approx(total)
    return smoothed.loglik, loglik


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("kind", ["kalman", "bootstrap", "guided"])
def test_dense_matrices_at_uneven_steps(kind, discrete):
    F, Q = oracles.integrate_noise(DRIFT, DIFFUSION, 0.5)
    motion = {"model": "linear", "states": [*"abc"], "transition": F.tolist(), "covariance": Q.tolist(), "step": 0.5}
    section = {"kind": "particle", "proposal": kind, "particles": 100_000} if kind != "kalman" else {}
    trk = build(
        motion=motion if discrete else CONTINUOUS, sensors={"s": SENSOR}, start=START, filter=section, output={"lag": 3}
    )
    tolerance = 1e-6 if kind == "kalman" else 0.08
    found, expected = assert_matches(trk, *scene(discrete), tolerance)
    assert found == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("kind", ["ekf", "ukf"])
def test_the_ekf_and_the_ukf_are_exact_on_a_linear_function(kind, tmp_path):
    (tmp_path / "own.py").write_text(
        "from tracker import motion, sensor\n"
        "@motion(states=('a', 'b', 'c'), noise=(0.3, 0.0, 0.5))\n"
        "def shear(x, dt, p):\n    return x[0] + dt * x[1], x[1] + dt * x[2], x[2] - dt * x[0] / 9\n"
        "@sensor(measures=('u', 'w'))\n"
        "def mix(x, at, p):\n    return x[0] + x[1] / 2, 2 * x[2] - x[1]\n"
    )
    sensor = {"model": f"{tmp_path}/own.py:mix", "covariance": R.tolist()}
    t, values, steps = scene()
    shears = [
        (np.eye(3) + dt * np.array([[0, 1, 0], [0, 0, 1], [-1 / 9, 0, 0]]), dt * np.diag([0.3, 0, 0.5]))
        for dt in np.diff(t)
    ]
    for motion, moves in (CONTINUOUS, steps), ({"model": f"{tmp_path}/own.py:shear"}, shears):
        trk = build(motion=motion, sensors={"s": sensor}, start=START, filter={"kind": kind}, output={"lag": 3})
        found, expected = assert_matches(trk, t, values, moves, 1e-6)
        assert found == pytest.approx(expected)


def test_an_imm_of_equal_modes_is_the_kalman_filter():
    trk = build(motion=CONTINUOUS, modes={"a": {}, "b": {}}, sensors={"s": SENSOR}, start=START, output={"lag": 3})
    found, expected = assert_matches(trk, *scene(), 1e-6)
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_a_diffuse_start_is_the_limit_of_wide_ones_wherever_the_data_lie(offset):
    F, Q, h = np.array([[1, 1], [0, 1.0]]), np.diag([0.5, 0.1]), np.array([[1, 0.0]])
    motion = {"model": "linear", "states": ["level", "slope"], "transition": F.tolist(), "covariance": Q.tolist()}
    trend = build(
        motion=motion,
        sensors={"s": {"model": "linear", "values": ["y"], "matrix": h.tolist(), "std": 1}},
        output={"lag": 3},
    )
    values = offset + np.random.default_rng(1).normal(size=(9, 1)).cumsum(axis=0)
    wide = {"mean": np.array([offset, 0]), "covariance": 1e6 * np.eye(2), "H": h, "R": np.eye(1)}
    found, expected = assert_matches(trend, np.arange(9), values, [(F, Q)] * 8, 1e-3, **wide, first=1)
    assert found == pytest.approx(expected + np.log(2 * np.pi * 1e6), abs=1e-3)


def test_level_on_the_nile_is_the_limit_of_wide_starts(recordings):
    years, flow = np.loadtxt(recordings / "nile.csv", delimiter=",", skiprows=1).T
    gauge = {"gauge": {"model": "linear", "values": ["y"], "matrix": [[1]], "std": np.sqrt(15099)}}
    smoothed = tracker("level", motion={"noise": 1469.1}, sensors=gauge).smooth(years, y=flow)
    means, _, loglik = oracles.linear_posterior(
        [0], [[1e12]], [(np.eye(1), [[1469.1]])] * 99, [[1]], [[15099]], flow[:, None]
    )
    np.testing.assert_allclose(smoothed.mean, means, rtol=1e-6)
    assert smoothed.loglik == pytest.approx(loglik + np.log(2 * np.pi * 1e12) / 2, abs=1e-4)


def test_a_value_that_is_absent_from_correlated_noise():
    sensors = {"s": {"model": "position", "covariance": [[1, 0.5], [0.5, 1]]}}
    trk = build(motion={"model": "random_walk", "noise": 1}, start={"variance": [1, 1]}, sensors=sensors)
    posterior = trk.update("a", t=0, x=2)
    assert [*vector(posterior), *np.diag(posterior.cov), posterior.loglik] == pytest.approx([1, 0, 0.5, 1, -2.265512])


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize(
    ("motion", "drift"),
    [
        ({"model": "random_walk"}, [[0]]),
        ({"model": "constant_velocity"}, [[0, 1], [0, 0]]),
        ({"model": "constant_acceleration"}, [[0, 1, 0], [0, 0, 1], [0, 0, 0]]),
        ({"model": "damped_velocity", "time_constant": 3}, [[0, 1], [0, -1 / 3]]),
        ({"model": "damped_velocity", "time_constant": 1e6}, [[0, 1], [0, -1e-6]]),
    ],
)
def test_each_linear_motion_is_its_differential_equation(motion, drift, axes):
    size, rng = len(drift) * axes, np.random.default_rng(2)
    drift, diffusion = np.kron(drift, np.eye(axes)), np.diag(0.7 * (np.arange(size) >= size - axes))
    sensors = {"p": {"model": "position", "std": 2}} | ({"v": {"model": "velocity", "std": 2}} if size > axes else {})
    observed, t = len(sensors) * axes, np.array([0, 0.01, 0.1, 1, 6, 6.5])
    trk = build(
        motion=motion | {"noise": 0.7, "dimensions": axes},
        sensors=sensors,
        start={"variance": [3] * size},
        output={"lag": 3},
    )
    steps = [oracles.integrate_noise(drift, diffusion, dt) for dt in np.diff(t)]
    values, model = (
        rng.normal(size=(6, observed)),
        (np.zeros(size), 3 * np.eye(size), np.eye(observed, size), 4 * np.eye(observed)),
    )
    found, expected = assert_matches(trk, t, values, steps, 1e-6, *model)
    assert found == pytest.approx(expected)


def test_sensors_that_report_the_same_value_are_told_apart_by_name():
    walk = tracker("walk", sensors={"rough": {"model": "position", "std": 2}})
    outcomes = walk.update_many("a", [0, 0, 0, 0], sensor=["fix", "rough", "other", None], x=[1, 4, 9, 9])
    assert list(outcomes[2:]) == [Outcome.BAD_VALUE] * 2
    assert (walk.posterior("a").mean["x"], walk.posterior("a").cov[0, 0]) == pytest.approx((2 / 1.75, 1 / 1.75))


def test_a_series_may_come_in_any_order_with_repeats_and_gaps():
    t, x, y = np.arange(6.0), np.array([0, 1, np.nan, 3, 5, 5]), np.array([np.nan, np.nan, np.nan, 1, 2, 3])
    plane, rows = tracker("plane"), np.array([5, 2, 0, 3, 3, 1, 4])
    tidy, untidy = plane.smooth(t, x=x, y=y), plane.smooth(t[rows], x=x[rows], y=y[rows])
    np.testing.assert_allclose(untidy.mean, tidy.mean[rows], atol=1e-12)
    assert list(untidy.outcomes[[1, 3, 4]]) == [Outcome.NO_VALUES, Outcome.APPLIED, Outcome.DUPLICATE]
    assert tidy.mean[0, 1] == pytest.approx(-2, abs=0.4)
    assert tidy.cov[0, 1, 1] < 20


@pytest.mark.parametrize("name", ["radar", "regimes"])
def test_a_series_too_long_to_hold_is_smoothed_alike_in_stretches(name, monkeypatch):
    t = np.arange(150.0)
    values = {"range": 500 + t, "bearing": np.where(t < 14, np.nan, 3)} if name == "radar" else {"y": t % 7}
    whole = tracker(name).smooth(t, **values)
    monkeypatch.setattr(series, "_MOST_FLOATS", 1)
    parts = tracker(name).smooth(t, **values)
    assert parts.loglik == pytest.approx(whole.loglik)
    for field in "mean", "cov", "probs":
        if getattr(whole, field) is not None:
            np.testing.assert_allclose(getattr(parts, field), getattr(whole, field), rtol=1e-12)
    assert name == "regimes" or list(np.isnan(whole.r95)) == list(t < 14)


@pytest.mark.parametrize("kind", ["kalman", "particle"])
def test_integers_are_as_good_as_floats(kind):
    def run(number):
        sections = {"motion": {"noise": number(1)}, "sensors": {"fix": {"model": "position", "std": number(2)}}}
        walk = tracker(
            "walk", **sections, start={"position": [number(1)], "position_variance": number(3)}, filter={"kind": kind}
        )
        walk.update_many("a", np.array([1, 2, 4], number), x=np.array([1, 3, 2], number))
        return repr(walk.update("a", t=number(5), x=number(7), std=number(3)))

    assert run(int) == run(float)
