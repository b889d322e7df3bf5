"""`Tracker.smooth` on a dense chain with Gaussian emissions: `regimes`, or the same with more states."""

import jax
import numpy as np
from dynamax.hidden_markov_model import GaussianHMM as DynamaxHmm

from benchmarks.comparisons.hmm_peers import dynamax_parameters, hmmlearn_model
from benchmarks.support.recordings import STAY, regimes
from benchmarks.support.timing import Result, race, tracker_of
from tests.support import example
from tracker import Tracker


def run(states, peer_name, steps):
    (t, y), means, start = regimes(3, steps, states), 2.0 * np.arange(states), np.full(states, 1 / states)
    transition = np.where(np.eye(states), STAY, (1 - STAY) / (states - 1))
    tracker = Tracker.from_config(example("regimes")) if states == 4 else _tracker(transition, means)
    make, target = {"hmmlearn": (_hmmlearn, 3), "dynamax": (_dynamax, 2)}[peer_name]
    theirs = make(start, transition, means, y[:, None])

    def ours(_):
        smoothed = tracker.smooth(t, y=y)
        return smoothed.loglik, smoothed.probs

    for found, expected in zip(ours(0), theirs(0), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-9)
    mine, other = race(ours, theirs, range(15 if states * steps < 2e6 else 5), steps)
    return Result(f"smooth, {steps:,} steps of {states} states", "step", mine, peer_name, other, target)


def _tracker(transition, means):
    return tracker_of(
        chain={"states": [f"s{i}" for i in range(len(means))], "transition": transition.tolist()},
        sensors={"signal": {"model": "gaussian", "values": ["y"], "mean": means.tolist(), "std": 1}},
        outliers={"enabled": False},
    )


def _hmmlearn(start, transition, means, y):
    peer = hmmlearn_model(start, transition, means, 1.0)
    return lambda _: peer.score_samples(y)


def _dynamax(start, transition, means, y):
    """Jitted to return only what is compared, which spares it the expected transitions."""
    peer, y = DynamaxHmm(len(start), 1), jax.numpy.array(y)
    params, _ = dynamax_parameters(peer, start, transition, means, 1.0)

    @jax.jit
    def smooth(params, y):
        posterior = peer.smoother(params, y)
        return posterior.marginal_loglik, posterior.smoothed_probs

    return lambda _: jax.block_until_ready(smooth(params, y))
