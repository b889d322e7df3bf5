import numpy as np
import pytest
from scipy import stats
from scipy.linalg import expm

from tests import oracles
from tests.support import build, tracker
from tracker import ObservationError, Outcome


def emission(kind, rng, count, steps):
    """A sensor's section, values with gaps, and each state's likelihood of them."""
    if kind == "categorical":
        table, drawn = rng.dirichlet(np.ones(3), count), rng.integers(0, 3, steps)
        section = {"values": ["c"], "symbols": ["a", "b", 7], "probabilities": table.tolist()}
        return section, {"c": [["a", "b", 7][k] for k in drawn]}, table.T[drawn]
    if kind == "poisson":
        rates, drawn = rng.uniform(1, 5, count) * (np.arange(count) > 0), rng.poisson(1, steps)
        return {"values": ["k"], "rate": rates.tolist()}, {"k": drawn}, stats.poisson(rates).pmf(drawn[:, None])
    means, roots, drawn = rng.normal(size=(count, 3)), rng.normal(size=(count, 3, 3)), rng.normal(size=(steps, 3))
    covariances = roots @ roots.swapaxes(1, 2) + np.eye(3)
    drawn[1, 0] = drawn[2, 1] = drawn[4, 1:] = np.nan
    spread = {"covariance": covariances.tolist()}
    if kind == "independent":
        covariances *= np.eye(3)
        spread = {"std": np.sqrt(np.einsum("kii->ki", covariances)).tolist()}
    likelihoods = [
        [
            stats.multivariate_normal(m[seen], c[np.ix_(seen, seen)]).pdf(row[seen])
            for m, c in zip(means, covariances, strict=True)
        ]
        for row, seen in zip(drawn, ~np.isnan(drawn), strict=True)
    ]
    section = {"model": "gaussian", "values": [*"uvw"], "mean": means.tolist()} | spread
    return section, dict(zip("uvw", drawn.T, strict=True)), np.array(likelihoods)


@pytest.mark.parametrize("kind", ["categorical", "poisson", "independent", "correlated"])
@pytest.mark.parametrize("clock", ["steps", "rates"])
@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_filter_smoothers_path_and_forecast_are_those_of_all_paths(kind, clock, count):
    rng, steps = np.random.default_rng(count), 6
    start, matrix = rng.dirichlet(np.ones(count)), rng.dirichlet(np.ones(count), count)
    if kind in ("categorical", "correlated"):
        matrix[0] = np.eye(count)[0] / 2 + np.eye(count)[1] / 2
    if clock == "steps":
        t, chain = 1767225600 + 0.5 * np.array([0, 1, 1, 3, 4, 37]), {"transition": matrix.tolist(), "step": 0.5}

        def over(dt):
            return np.linalg.matrix_power(matrix, round(dt / 0.5))
    else:
        t, chain = rng.exponential(2, steps).cumsum(), {"rates": (matrix - np.eye(count)).tolist()}

        def over(dt):
            return expm((matrix - np.eye(count)) * dt)

    section, values, likelihoods = emission(kind, rng, count, steps)
    chain |= {"states": [f"s{i}" for i in range(count)], "start": start.tolist()}
    hmm = build(chain=chain, sensors={"s": {"model": kind} | section}, output={"lag": 2})
    moves, loglik = [over(dt) for dt in np.diff(t)], 0
    for k in range(steps):
        posterior = hmm.update("a", t[k], sensor=k, **{name: column[k] for name, column in values.items()})
        probs, expected_loglik, path = oracles.enumerate_paths(start, moves[:k], likelihoods[: k + 1])
        loglik += posterior.loglik
        assert [*posterior.probs.values(), loglik] == pytest.approx([*probs[k], expected_loglik], abs=1e-6)
        if k >= 2:
            assert [posterior.smoothed.t, *posterior.smoothed.probs.values()] == pytest.approx(
                [t[k - 2], *probs[k - 2]], abs=1e-6
            )
    assert [*posterior.predict(123.5).probs.values()] == pytest.approx(probs[-1] @ over(123.5), abs=1e-6)
    smoothed = hmm.smooth(t, sensor=range(steps), **values)
    np.testing.assert_allclose(smoothed.probs, probs, atol=1e-6)
    assert (smoothed.loglik, list(smoothed.path)) == (pytest.approx(expected_loglik), list(path))


def test_regimes_agrees_with_hmmlearn():
    peer = pytest.importorskip("hmmlearn.hmm").GaussianHMM(4)
    peer.startprob_, peer.transmat_ = np.full(4, 0.25), 0.05 + 0.8 * np.eye(4)
    peer.means_, peer.covars_ = np.array([[0.0], [2], [4], [6]]), np.ones((4, 1))
    y, regimes = peer.sample(5000, random_state=0)[0], tracker("regimes")
    (loglik, probs), smoothed = peer.score_samples(y), regimes.smooth(np.arange(5000), y=y[:, 0])
    regimes.update_many("a", np.arange(5000), y=y[:, 0])
    assert smoothed.loglik == pytest.approx(loglik, abs=1e-6)
    np.testing.assert_allclose(smoothed.probs, probs, atol=1e-6)
    np.testing.assert_allclose([*regimes.posterior("a").probs.values()], probs[-1], atol=1e-6)
    assert (smoothed.path == peer.predict(y)).all()


@pytest.mark.parametrize(("stated", "std"), [(0.4, 0.4), (3.0, 3.0), (0.0, 1.0), (None, 1.0)])
def test_a_readings_own_std_stands_for_every_states(stated, std):
    densities = stats.norm([0, 2, 4, 6], std).pdf(2.7)
    posterior = tracker("regimes").update("a", 0, y=2.7, std=stated)
    assert [*posterior.probs.values()] == pytest.approx(densities / densities.sum())
    assert posterior.loglik == pytest.approx(np.log(densities.mean()))


def test_the_gate_allows_for_a_readings_own_std():
    sensor = {"model": "gaussian", "values": ["y"], "mean": [0, 2], "std": 1}
    hmm = build(chain={"states": ["a", "b"]}, sensors={"s": sensor}, outliers={"enabled": True})
    outcomes = hmm.update_many("a", [0, 1, 2], y=[0, 50, 50], std=[1, 1, 40])
    assert list(outcomes) == [Outcome.STARTED, Outcome.OUTLIER, Outcome.APPLIED]


SILENT = {"model": "gaussian", "values": ["y"], "mean": 0, "std": 1}


@pytest.mark.parametrize("messages", [2, 3, 1000])
def test_real_time_passes_the_same_however_many_messages_come(messages):
    hmm = build(chain={"states": ["on", "off"], "start": [1, 0], "rates": [[0, 0.1], [0.1, 0]]}, sensors={"s": SILENT})
    hmm.update_many("a", 1767225600.123 + np.linspace(0, 10, messages), y=0)
    assert hmm.posterior("a").probs["on"] == pytest.approx(0.567668, abs=1e-6)
    assert hmm.posterior("a").predict(1e14).probs["on"] == pytest.approx(0.5)


def test_steps_pass_the_same_however_many_messages_come():
    hmm = build(
        chain={"states": ["on", "off"], "start": [1, 0], "transition": [[0.9, 0.1], [0, 1]]}, sensors={"s": SILENT}
    )
    hmm.update_many("a", np.linspace(0, 10, 26), y=0)
    assert hmm.posterior("a").probs["on"] == pytest.approx(0.9**10)


def one_way(sensor):
    chain = {
        "states": ["new", "used", "other"],
        "start": [1, 0, 0],
        "transition": [[0.5, 0.5, 0], [0, 1, 0], [0, 0, 1]],
    }
    return build(chain=chain, sensors={"s": sensor})


def test_a_symbol_that_no_reachable_state_emits_is_reported_and_survived():
    table = [[1, 0, 0], [0.5, 0.5, 0], [0, 0, 1]]
    hmm = one_way({"model": "categorical", "values": ["c"], "symbols": [*"abz"], "probabilities": table})
    outcomes = [hmm.update("a", t, c=c).outcome for t, c in enumerate("aza")]
    assert outcomes == [Outcome.STARTED, Outcome.IMPOSSIBLE, Outcome.APPLIED]
    assert hmm.posterior("a").probs == pytest.approx({"new": 0.4, "used": 0.6, "other": 0})
    assert hmm.posterior("a").predict(1).observation == {"c": pytest.approx({"a": 0.6, "b": 0.4, "z": 0})}
    smoothed = hmm.smooth([0, 1, 2], c=[*"azb"])
    assert (smoothed.outcomes[1], smoothed.path[2]) == (Outcome.IMPOSSIBLE, 1)
    np.testing.assert_allclose(smoothed.probs[1], [1 / 3, 2 / 3, 0])
    with pytest.raises(ObservationError, match="c must be one of a, b, z"):
        hmm.update("a", 9, c="q")


def test_a_value_near_only_an_unreachable_state_is_unlikely_but_possible():
    hmm = one_way(SILENT | {"mean": [0, 1, 500]})
    posterior = [hmm.update("a", t, y=y) for t, y in enumerate([0, 500])][-1]
    assert posterior.probs == pytest.approx({"new": 0, "used": 1, "other": 0})
    assert posterior.loglik == pytest.approx(np.log(0.5) + stats.norm(1).logpdf(500))


def test_the_next_count_is_forecast_and_only_counts_are_taken():
    counts = tracker("counts")
    [forecast] = counts.update("a", 1900, count=100).predictions
    assert forecast.observation == {"count": pytest.approx({"mean": 28, "variance": 28 + 0.09 * 20**2})}
    assert set(counts.update_many("a", 1901, count=2.5)) == {Outcome.BAD_VALUE}
    with pytest.raises(ObservationError, match="count must be from 0"):
        counts.update("a", 1901, count=-1)


@pytest.mark.parametrize("excursion", [[90], [10] * 14, [10] * 30])
def test_a_state_too_unlikely_for_a_float_can_come_back(excursion):
    y = np.array([0] * 5 + excursion + [0] * 100, float)
    chain = {"states": ["new", "worn"], "start": [1, 0], "transition": [[0.99, 0.01], [0, 1]]}
    hmm = build(chain=chain, sensors={"s": SILENT | {"mean": [0, 10]}})
    hmm.update_many("a", np.arange(len(y)), y=y)
    smoothed = hmm.smooth(np.arange(len(y)), y=y)
    assert hmm.posterior("a").probs["new"] == pytest.approx(1)
    assert smoothed.loglik == pytest.approx(stats.norm.logpdf(y).sum() + (len(y) - 1) * np.log(0.99))
    np.testing.assert_allclose(smoothed.probs[:, 0], 1)
    assert not smoothed.path.any()


def test_readings_of_one_step_may_contradict_each_other_beyond_a_float():
    regimes = tracker("regimes")
    assert set(regimes.update_many("a", [0, 0], y=[500, -500])) == {Outcome.STARTED, Outcome.APPLIED}
    assert sum(regimes.posterior("a").probs.values()) == pytest.approx(1)
