"""Scans of anonymous points, and the scores of a tracker on them. Independent of trackerd."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

CUTOFF = 20.0


class Points(NamedTuple):
    """The targets, or the tracks, at one scan: n ids and (n, 2) positions in metres."""

    ids: list
    positions: np.ndarray


@dataclass(frozen=True)
class World:
    """Constant-velocity targets in a square from 0 to `side`, scanned once a second. SI units."""

    side: float
    acceleration_density: float
    velocity_variance: float
    std: float
    detection: float
    clutter: float  # false detections per square metre and scan


class Scene(NamedTuple):
    """For each scan, the targets and the (n, 2) detections. Scan k is at k seconds."""

    world: World
    truths: list[Points]
    scans: list[np.ndarray]


def crowd(targets, scans, seed=0):
    """One target to the hectare, and a tenth as much clutter. A new target replaces each that leaves."""
    rng, world = np.random.default_rng(seed), World(100 * targets**0.5, 0.05, 4.0, 1.0, 0.9, 1e-5)
    # All begin outside, so the first scan replaces them.
    ids, position, velocity, truths = np.arange(targets), np.full((targets, 2), -1.0), np.zeros((targets, 2)), []
    for _ in range(scans):
        gone = ~in_view(world, position)
        ids[gone] += targets
        position[gone] = rng.uniform(0, world.side, (gone.sum(), 2))
        velocity[gone] = rng.normal(0, world.velocity_variance**0.5, (gone.sum(), 2))
        truths.append(Points(ids.tolist(), position))
        position, velocity = _move(rng, world, position, velocity)
    return _observe(rng, world, truths)


def crossings(seed, scans=160):
    """Two pairs and two triples, each meeting at 5 to 30 degrees. Every other target is born and ends mid-run."""
    rng, world, paths = np.random.default_rng(seed), World(800.0, 0.02, 8.0, 3.0, 0.9, 2.5e-5), []
    for size in 2, 2, 3, 3:
        meeting, place = int(scans * rng.uniform(0.4, 0.6)), world.side * rng.uniform(0.35, 0.65, 2)
        for heading in np.radians(rng.uniform(0, 360) + rng.uniform(5, 30, size).cumsum()):
            velocity = rng.uniform(3.5, 4.5) * np.array([np.sin(heading), np.cos(heading)])
            lengths = np.array([meeting + 1, scans - meeting]) * (rng.uniform(0.4, 0.8, 2) if len(paths) % 2 else 1)
            # Drawn both ways from the meeting, which the motion's noise would otherwise make them miss.
            before, after = (
                _path(rng, world, place, sign * velocity, int(n)) for sign, n in zip((-1, 1), lengths, strict=True)
            )
            paths.append(dict(enumerate(before[:0:-1] + after, meeting + 1 - len(before))))
    present = ({id: path[k] for id, path in enumerate(paths) if k in path} for k in range(scans))
    return _observe(rng, world, [Points([*now], np.reshape([*now.values()], (-1, 2))) for now in present])


def in_view(world, position):
    return ((position >= 0) & (position <= world.side)).all(axis=-1)


def _move(rng, world, position, velocity):
    kick, wobble = rng.normal(0, world.acceleration_density**0.5, (2, *position.shape))
    return position + velocity + kick / 2 + wobble / 12**0.5, velocity + kick


def _path(rng, world, position, velocity, scans):
    path = []
    while len(path) < scans and in_view(world, position):
        path.append(position)
        position, velocity = _move(rng, world, position, velocity)
    return path


def _observe(rng, world, truths):
    scans = []
    for truth in truths:
        seen = truth.positions[rng.random(len(truth.ids)) < world.detection]
        false = rng.uniform(0, world.side, (rng.poisson(world.clutter * world.side**2), 2))
        scans.append(rng.permutation(np.concatenate([rng.normal(seen, world.std), false])))
    return Scene(world, truths, scans)


def _distances(truth, tracks):
    return np.minimum(cdist(truth.positions, tracks.positions), CUTOFF)


def mean_gospa(truths, reports):
    """GOSPA of order 1 per scan, in metres: a matched target costs its error, a missed or false one half the cutoff."""
    costs = map(_distances, truths, reports)
    return np.mean([c[linear_sum_assignment(c)].sum() + CUTOFF / 2 * abs(c.shape[0] - c.shape[1]) for c in costs])


def identity_switches(truths, reports):
    """How often a target's track is not the one it last had. As in CLEAR MOT, a match lasts while within the cutoff."""
    switches, last_track, matches = 0, {}, set()
    for truth, tracks in zip(truths, reports, strict=True):
        distance = _distances(truth, tracks)
        near = {(i, j): (truth.ids[i], tracks.ids[j]) for i, j in np.argwhere(distance < CUTOFF)}
        for cell, pair in near.items():
            if pair in matches:
                distance[cell] = -CUTOFF * distance.size  # outweighs any other assignment
        matches = {near[cell] for cell in zip(*linear_sum_assignment(distance), strict=True) if cell in near}
        switches += sum(last_track.get(target, track) != track for target, track in matches)
        last_track.update(matches)
    return switches
