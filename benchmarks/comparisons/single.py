"""`update` of one observation on `plane`, and a read of its mean, against OpenCV's KalmanFilter."""

import cv2
import numpy as np

from benchmarks.support.timing import Result, constant_velocity, race
from tests.support import example
from tracker import Tracker

ROUNDS = 41


class OpenCV:
    """Its matrices are shared with numpy, so a new time step is written into them in place."""

    def __init__(self, x, y):
        self.filter = filter = cv2.KalmanFilter(4, 2, 0, cv2.CV_64F)
        self.F, self.Q = filter.transitionMatrix, filter.processNoiseCov = constant_velocity(1.0, 0.05)
        filter.measurementMatrix, filter.measurementNoiseCov = np.eye(2, 4), np.eye(2)
        filter.statePost, filter.errorCovPost = np.array([[x], [y], [0], [0]]), np.diag([1.0, 1, 9, 9])

    def follow(self, steps, even):
        filter, F, Q, fix = self.filter, self.F, self.Q, np.zeros((2, 1))
        for _, dt, x, y in steps:
            if not even:
                velocity = 0.05 * dt
                cross = velocity * dt / 2
                F[0, 2] = F[1, 3] = dt
                Q[0, 0] = Q[1, 1] = cross * dt * (2 / 3)
                Q[0, 2] = Q[2, 0] = Q[1, 3] = Q[3, 1] = cross
                Q[2, 2] = Q[3, 3] = velocity
            fix[0, 0], fix[1, 0] = x, y
            filter.predict()
            east = filter.correct(fix)[0, 0]
        return east


def run(even, steps):
    """At even steps OpenCV need not touch its matrices, which is its best case."""
    rng = np.random.default_rng(5)
    dt = np.ones(ROUNDS * steps) if even else rng.uniform(0.2, 2.0, ROUNDS * steps)
    t = dt.cumsum()
    series = np.column_stack([t, dt, rng.normal(t[:, None] * [2, -1])]).reshape(ROUNDS, steps, 4).tolist()
    tracker, peer = Tracker.from_config(example("plane"), learning=False), OpenCV(0.0, 0.0)
    tracker.update("a", t=0.0, x=0.0, y=0.0)

    def ours(k):
        for t, _, x, y in series[k]:
            east = tracker.update("a", t=t, x=x, y=y).mean["x"]
        return east

    def theirs(k):
        return peer.follow(series[k], even)

    np.testing.assert_allclose(ours(0), theirs(0), rtol=1e-9)
    mine, other = race(ours, theirs, range(1, ROUNDS), steps)
    return Result(f"`update` and its mean, {'even' if even else 'uneven'} steps", "update", mine, "OpenCV", other, 2)
