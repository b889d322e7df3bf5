import itertools

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.linalg import expm

from tests import oracles
from tests.support import build, tracker
from tracker.simulation import Scene, simulate

RATES, DENSITIES = np.array([[-0.2, 0.2], [0.5, -0.5]]), (0.1, 9.0)


def two_walks(densities=DENSITIES, axes=1, variance=2, std=1):
    return build(
        motion={"model": "random_walk", "dimensions": axes},
        modes={"calm": {"noise": densities[0]}, "wild": {"noise": densities[1]}},
        chain={"rates": RATES.tolist()},
        start={"variance": [variance] * axes},
        sensors={"s": {"model": "position", "std": std}},
    )


def all_mode_sequences(t, x):
    """The exact posterior: the probability of `wild`, mean and variance at each step, and the log-likelihood."""
    sequences, weights, means, variances = np.array(list(itertools.product((0, 1), repeat=len(t)))), [], [], []
    for modes in sequences:
        steps = [(np.eye(1), [[DENSITIES[mode] * dt]]) for mode, dt in zip(modes[1:], np.diff(t), strict=True)]
        mean, cov, loglik = oracles.linear_posterior([0], [[2]], steps, [[1]], [[1]], x[:, None])
        switches = [expm(RATES * dt)[i, j] for dt, i, j in zip(np.diff(t), modes, modes[1:], strict=False)]
        weights.append(np.exp(loglik) * np.prod(switches) / 2), means.append(mean[:, 0]), variances.append(cov[:, 0, 0])
    shares = np.array(weights) / sum(weights)
    return (
        shares @ sequences,
        shares @ means,
        shares @ (variances + np.square(means)) - (shares @ means) ** 2,
        np.log(sum(weights)),
    )


def test_the_imm_is_exact_for_two_steps_and_then_close_to_all_mode_sequences():
    imm, t, x, loglik = two_walks(), np.array([0, 1, 1.5, 3, 4, 4.7, 6]), np.array([0.2, 0.1, 0.5, 7, 7.2, 6.8, 7.1]), 0
    for k in range(len(t)):
        posterior = imm.update("a", t[k], x=x[k])
        wild, mean, variance, expected = all_mode_sequences(t[: k + 1], x[: k + 1])
        loglik += posterior.loglik
        found = posterior.probs["wild"], posterior.mean["x"], posterior.cov[0, 0], loglik
        assert found == pytest.approx((wild[k], mean[k], variance[k], expected), abs=1e-7 if k < 2 else 0.03)
    smoothed = imm.smooth(t, x=x)
    np.testing.assert_allclose(smoothed.mean[:, 0], mean, atol=0.15)
    np.testing.assert_allclose(smoothed.probs[:, 1], wild, atol=0.15)
    np.testing.assert_allclose(smoothed.cov[:, 0, 0], variance, rtol=0.25)


def test_a_value_far_out_goes_to_the_wide_mode_and_not_to_a_tie():
    imm = two_walks((0.5, 3.5), variance=0, std=np.sqrt(0.5))
    assert [imm.update("a", t, x=x) for t, x in enumerate([0, 100])][-1].probs["wild"] == pytest.approx(1)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_the_radius_is_that_of_the_mixture_itself(axes):
    imm = two_walks((0.1, 90), axes)
    first = imm.update("a", 0, **dict.fromkeys("xyz"[:axes], 0.0))
    forecast = first.predict(3)
    probs = np.array([0.5, 0.5]) @ expm(3 * RATES)
    variances = 2 / 3 + 3 * np.array([0.1, 90])
    radius = optimize.brentq(lambda r: probs @ stats.chi2(axes).cdf(r**2 / variances) - 0.95, 0, 999)
    assert [*forecast.probs.values()] == pytest.approx(probs)
    assert forecast.cov[0, 0] == pytest.approx(probs @ variances)
    assert forecast.r95 == pytest.approx(radius, rel=0.01)


def test_a_vehicle_is_tracked_honestly_and_its_mode_is_told():
    vehicle, held, told = tracker("vehicle"), [], []
    for observation, truth in simulate(vehicle._tracking.named, Scene(targets=10, duration=400)):
        posterior = vehicle.update(**observation)
        held.append(np.hypot(posterior.mean["x"] - truth["x"], posterior.mean["y"] - truth["y"]) <= posterior.r95)
        told.append(max(posterior.probs, key=posterior.probs.get) == truth["state"])
    assert 0.92 <= np.mean(held) <= 0.98
    assert np.mean(told) > 0.7
