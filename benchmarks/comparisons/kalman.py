"""`update_many` on `plane` against simdkalman, every target with a time step of its own."""

import numpy as np
from simdkalman import primitives

from benchmarks.support.timing import Result, race
from tests.support import example
from tracker import Tracker

WARM_UP, ROUNDS = 12, 60


class SimdKalman:
    """simdkalman's primitives, which are what its docs offer for filtering online."""

    def __init__(self, fixes):
        targets = len(fixes)
        self.mean = np.concatenate([fixes, np.zeros_like(fixes)], axis=1)[..., None]
        self.cov = np.tile(np.diag([1.0, 1.0, 9.0, 9.0]), (targets, 1, 1))
        self.F, self.Q = np.tile(np.eye(4), (targets, 1, 1)), np.zeros((targets, 4, 4))
        self.H, self.R = np.eye(2, 4)[None], np.eye(2)[None]

    def update(self, dt, fixes):
        velocity = 0.05 * dt
        cross = velocity * dt / 2
        position = cross * dt * (2 / 3)
        for x, v in (0, 2), (1, 3):
            self.F[:, x, v] = dt
            self.Q[:, x, x], self.Q[:, x, v], self.Q[:, v, x], self.Q[:, v, v] = position, cross, cross, velocity
        mean, cov = primitives.predict(self.mean, self.cov, self.F, self.Q)
        self.mean, self.cov = primitives.update(mean, cov, self.H, self.R, fixes[..., None])


def run(targets):
    rng = np.random.default_rng(1)
    dt = rng.uniform(0.2, 2.0, (ROUNDS, targets))
    t, ids = dt.cumsum(axis=0), np.arange(targets)
    fixes = t[..., None] * rng.normal(0, 3, (targets, 2)) + rng.normal(size=(ROUNDS, targets, 2))
    tracker, peer = Tracker.from_config(example("plane"), learning=False), SimdKalman(fixes[0])

    def ours(k):
        tracker.update_many(ids, t[k], x=fixes[k, :, 0], y=fixes[k, :, 1])

    def theirs(k):
        peer.update(dt[k], fixes[k])

    ours(0)
    race(ours, theirs, range(1, WARM_UP), targets)
    for target in range(0, targets, 97):
        posterior = tracker.posterior(target)
        np.testing.assert_allclose(list(posterior.mean.values()), peer.mean[target, :, 0], atol=1e-8)
        np.testing.assert_allclose(posterior.cov, peer.cov[target], atol=1e-8)
    mine, other = race(ours, theirs, range(WARM_UP, ROUNDS), targets)
    return Result(f"`update_many`, {targets:,} `plane` targets", "update", mine, "simdkalman", other, 5)
