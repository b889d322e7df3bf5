"""How two contenders are timed."""

import statistics
import time
from dataclasses import dataclass

import numpy as np

from tracker import Tracker
from tracker.config.schema import Config


@dataclass
class Result:
    job: str
    unit: str
    ours: float
    peer_name: str
    peer: float
    target: float

    @property
    def ratio(self):
        return self.peer / self.ours


def race(ours, peer, rounds, items):
    """Median nanoseconds per item of `ours(round)` and `peer(round)`. They take turns, so drift hits both."""
    times = [], []
    for number in rounds:
        for contender, taken in zip((ours, peer), times, strict=True):
            start = time.perf_counter()
            contender(number)
            taken.append((time.perf_counter() - start) * 1e9 / items)
    return [statistics.median(taken) for taken in times]


def tracker_of(**sections):
    return Tracker(Config.model_validate({"name": "bench", "learning": {"enabled": False}} | sections))


def constant_velocity(dt, density):
    """F and Q for x, y, vx, vy."""
    Q = density * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
    return np.kron([[1, dt], [0, 1]], np.eye(2)), np.kron(Q, np.eye(2))
