import numpy as np
import pytest

from tests import oracles
from tests.support import tracker, wander
from tracker import ObservationError, Outcome


@pytest.mark.parametrize(
    ("readings", "mean", "variance"),
    [
        ([(1, 1), (3, 3), (2, 2)], 2.428571, 0.619048),
        ([(1, 1), (11, 5)], 4.628571, 0.914286),
        ([(1, 1), (1, 3)], 1.6, 0.4),
        ([(1, 1)] * 51, 2 / 3, 2 / 3),
    ],
)
def test_worked_examples(readings, mean, variance):
    walk = tracker("walk")
    posterior = [walk.update("a", t=t, x=x) for t, x in readings][-1]
    assert (posterior.mean["x"], posterior.cov[0, 0]) == pytest.approx((mean, variance), abs=1e-6)
    assert posterior.n == len(set(readings))


def test_walk_and_its_likelihood_are_those_of_the_joint_gaussian():
    rng = np.random.default_rng(0)
    t, x, std = rng.exponential(size=60).cumsum(), rng.normal(size=60), rng.uniform(0.1, 5, 60)
    walk = tracker("walk")
    posteriors = [walk.update(1, t=t[k], x=x[k], std=std[k]) for k in range(60)]
    found = posteriors[-1].mean["x"], posteriors[-1].cov[0, 0], sum(p.loglik for p in posteriors)
    assert found == pytest.approx(oracles.walk_posterior(t, x, std**2), rel=1e-10)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_targets_with_own_steps_and_gaps_end_on_the_joint_gaussian(axes):
    rng, targets, steps = np.random.default_rng(1), 150, 25
    t = rng.exponential(size=(steps, targets)).cumsum(axis=0)
    values = 1e4 + rng.normal(0, 5, (axes, steps, targets))
    values[1:][rng.random(values[1:].shape) < 0.3] = np.nan
    plane = tracker("plane", motion={"dimensions": axes})
    plane.update_many(
        np.tile(np.arange(targets), steps), t.ravel(), **dict(zip("xyz", values.reshape(axes, -1), strict=False))
    )

    for target in range(0, targets, 7):
        posterior, times = plane.posterior(target), t[:, target]
        for axis in range(axes):
            series, pair = values[axis, :, target], [axis, axis + axes]
            now = oracles.axis_posterior(times, series, 1.0)
            ahead = oracles.axis_posterior(np.append(times, times[-1] + 10), np.append(series, np.nan), 1.0)
            for estimate, (mean, cov) in (posterior, now), (posterior.predictions[0], ahead):
                np.testing.assert_allclose(np.array([*estimate.mean.values()])[pair], mean, atol=1e-6)
                np.testing.assert_allclose(estimate.cov[np.ix_(pair, pair)], cov, rtol=1e-7)


def test_plane_starts_at_its_first_fix():
    posterior = tracker("plane").update("a", t=1, x=6e6, y=-4)
    assert posterior.mean == pytest.approx({"x": 6e6, "y": -4, "vx": 0, "vy": 0}, abs=1e-8)
    np.testing.assert_allclose(posterior.cov, np.diag([1, 1, 9, 9]), atol=1e-12)
    assert (posterior.n, posterior.loglik, posterior.r95) == (1, 0, pytest.approx(np.sqrt(-2 * np.log(0.05))))


def test_each_horizon_is_predicted():
    posterior = tracker("walk", output={"horizons": [30, 5]}).update("a", t=0, x=3)
    assert [(p.dt, p.cov[0, 0]) for p in posterior.predictions] == [(dt, pytest.approx(2 / 3 + dt)) for dt in (5, 30)]


@pytest.mark.parametrize("std", [0, -1, None])
def test_an_unknown_accuracy_is_the_configured_one(std):
    assert tracker("walk").update("a", t=0, x=1, std=std).cov[0, 0] == pytest.approx(2 / 3)


def test_a_vague_fix_hardly_moves_the_mean():
    walk = tracker("walk", start={"position_variance": 25})
    assert walk.update("a", t=0, x=800, std=1000).mean["x"] == pytest.approx(0.02, abs=1e-5)


def test_extreme_scales_leave_the_covariance_positive():
    start = {"position": [0, 0], "position_variance": 1e12, "velocity_variance": 1e12}
    plane = tracker("plane", start=start, sensors={"fix": {"model": "position", "std": 1e-5}})
    for t in np.tile([1e4, 1e-3], 5000).cumsum():
        cov = plane.update("a", t=t, x=t, y=0.0).cov
        assert (cov == cov.T).all()
        assert cov[0, 0] == pytest.approx(1e-10, rel=1e-3)
        assert cov[0, 2] ** 2 < cov[0, 0] * cov[2, 2]


@pytest.mark.parametrize("fault", [np.nan, np.inf, 1e300])
def test_a_target_that_breaks_down_harms_no_other(fault):
    t, path = wander(np.random.default_rng(3), 9, 10)
    troubled, calm = tracker("plane"), tracker("plane")
    for k in range(10):
        calm.update_many(np.arange(9), t[k], x=path[k, :, 0], y=path[k, :, 1])
        outcomes = troubled.update_many(np.arange(9), t[k], x=path[k, :, 0], y=path[k, :, 1])
        assert list(np.flatnonzero(outcomes == Outcome.DIVERGED)) == ([4] if k else [])
        troubled._tracking.bank.states[4, 0] = fault
    assert all(repr(troubled.posterior(id)) == repr(calm.posterior(id)) for id in range(9) if id != 4)
    with pytest.raises(ObservationError, match="finite"):
        troubled.update(4, t=100, x=0)
