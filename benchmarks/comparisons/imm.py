"""An IMM of three constant-velocity modes against FilterPy, which takes one target at a time."""

import numpy as np
from filterpy.kalman import IMMEstimator, KalmanFilter

from benchmarks.support.timing import Result, constant_velocity, race, tracker_of

DENSITIES, SWITCHING, ROUNDS, PEER_TARGETS = (0.001, 0.05, 5.0), 0.05 + 0.85 * np.eye(3), 30, 100


def peer(fix):
    modes = [KalmanFilter(4, 2) for _ in DENSITIES]
    for mode, density in zip(modes, DENSITIES, strict=True):
        mode.x, mode.P, mode.H = np.array([*fix, 0, 0]), np.diag([1.0, 1, 9, 9]), np.eye(2, 4)
        mode.F, mode.Q = constant_velocity(1.0, density)
    return IMMEstimator(modes, np.ones(3), SWITCHING)


def run(targets):
    rng, ids = np.random.default_rng(5), np.arange(targets)
    fixes = rng.normal(0, 0.5, (ROUNDS, targets, 2)).cumsum(axis=0).cumsum(axis=0) + rng.normal(
        size=(ROUNDS, targets, 2)
    )
    peers = [peer(fix) for fix in fixes[0, :PEER_TARGETS]]
    tracker = tracker_of(
        motion={"model": "constant_velocity"},
        modes={f"m{number}": {"noise": density} for number, density in enumerate(DENSITIES)},
        chain={"transition": SWITCHING.tolist()},
        start={"velocity_variance": 9},
        sensors={"fix": {"model": "position", "std": 1}},
        targets={"capacity": targets},
    )

    def ours(k):
        tracker.update_many(ids, float(k), x=fixes[k, :, 0], y=fixes[k, :, 1])

    def theirs(k):
        for estimator, fix in zip(peers, fixes[k], strict=False):
            estimator.predict()
            estimator.update(fix)

    ours(0)
    race(ours, theirs, range(1, 12), 1)
    for id, estimator in enumerate(peers):
        posterior = tracker.posterior(id)
        np.testing.assert_allclose(
            [*posterior.mean.values(), *posterior.probs.values()], [*estimator.x, *estimator.mu], atol=1e-8
        )
    mine, other = race(ours, theirs, range(12, ROUNDS), 1)
    return Result(f"IMM, {targets:,} targets", "update", mine / targets, "FilterPy", other / PEER_TARGETS, 100)
