"""`Tracker.smooth` on `regimes` against hmmlearn in its faster, scaling, implementation."""

import numpy as np
from hmmlearn.hmm import GaussianHMM

from benchmarks.timing import EXAMPLES, Result, race
from tracker import Tracker


def run(steps):
    rng = np.random.default_rng(3)
    t, y = np.arange(float(steps)), 2.0 * rng.integers(0, 4, steps // 5).repeat(5) + rng.normal(size=steps)
    tracker, peer = Tracker.from_config(EXAMPLES / "regimes.toml"), GaussianHMM(4, implementation="scaling")
    peer.startprob_, peer.transmat_ = np.full(4, 0.25), 0.05 + 0.8 * np.eye(4)
    peer.means_, peer.covars_ = 2.0 * np.arange(4)[:, None], np.ones((4, 1))

    def ours(_):
        smoothed = tracker.smooth(t, y=y)
        return smoothed.loglik, smoothed.probs

    def theirs(_):
        return peer.score_samples(y[:, None])

    for found, expected in zip(ours(0), theirs(0), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-9)
    mine, other = race(ours, theirs, range(15), steps)
    return Result(f"smooth, {steps:,} steps of regimes", "step", mine, "hmmlearn", other, 3)
