"""Trackers and scenes for the tests of scans."""

import numpy as np

from tracker import Tracker
from tracker.config.presets import overlay
from tracker.config.schema import Config

_PLAIN = {
    "name": "scene",
    "scans": {"most_detections": 2000},
    "motion": {"model": "constant_velocity", "noise": 0.05},
    "sensors": {"radar": {"model": "position", "std": 1.0, "clutter": 1e-5}},
    "learning": {"enabled": False},
    "targets": {"capacity": 1000},
}


def scan_config(sensor=None, **sections):
    """`sensor` has keys for the one that it comes with. It does not learn, unless told to."""
    document = overlay(_PLAIN, sections)
    document["sensors"] = document["sensors"] | {"radar": document["sensors"]["radar"] | (sensor or {})}
    return Config.model_validate(document)


def scanner(sensor=None, **sections):
    return Tracker(scan_config(sensor, **sections))


def see(tracker, t, points, **more):
    x, y = np.reshape(points, (-1, 2)).astype(float).T
    return tracker.scan(t, x=x, y=y, **more)


def message(t, points, **more):
    return {"t": t, "detections": [{"x": x, "y": y} for x, y in np.reshape(points, (-1, 2)).tolist()]} | more


def lanes(steps, targets=4, std=1.0, detection=0.9, clutter=3.0, seed=0, density=0.05):
    """Each scan's time, detections and true positions. The targets wander 200 m apart; clutter is a count for 1 km²."""
    rng = np.random.default_rng(seed)
    state = np.column_stack([np.linspace(200, 200 * targets, targets), np.full(targets, 200.0), np.zeros((targets, 2))])
    state[:, 3] = 3
    F, Q = np.kron([[1, 1], [0, 1]], np.eye(2)), density * np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2))
    for t in range(steps):
        state = state @ F.T + rng.multivariate_normal(np.zeros(4), Q, targets)
        seen = (state[:, :2] + rng.normal(0, std, (targets, 2)))[rng.uniform(size=targets) < detection]
        yield (
            float(t),
            rng.permutation(np.vstack([seen, rng.uniform(0, 1000, (rng.poisson(clutter), 2))])),
            state[:, :2],
        )


def errors(tracks, truth):
    """From each target to the nearest track."""
    return np.linalg.norm(tracks.mean[:, None, :2] - truth, axis=2).min(axis=0, initial=np.inf)
