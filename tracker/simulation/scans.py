"""Scans of targets that cross, come and go, among misses and clutter."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from engine.association.views import SECTION, chance_in_view
from engine.structs import Flags, Integers, Matrix
from tracker.config.named import NamedModel
from tracker.errors import TrackerError
from tracker.ingest.messages import DETECTIONS, LONGEST_BATCH
from tracker.scanning import new_look
from tracker.simulation.targets import Fleet, Scene, first_labels, target_id

_LATECOMERS = _LEAVERS = 0.25
_TRIES = 1000


def simulate_scans(named: NamedModel, scene: Scene) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
    """Each scan, with the true state of each target that exists then. The sensors take turns."""
    rng, axes = np.random.default_rng([scene.seed, 1]), named.model.axes
    sensors = [_Scanner(named, index, scene, rng) for index, each in enumerate(named.sensors) if each.fixes_position]
    scene = replace(scene, rate=scene.rate * len(sensors))
    count, pair, steps = scene.targets, np.arange(scene.targets) // 2, math.ceil(scene.duration * scene.rate)
    meetings = (steps * rng.uniform(0.35, 0.65, count)).astype(np.int64)[pair]
    births = steps * rng.uniform(0, 0.25, count) * (rng.uniform(size=count) < _LATECOMERS)
    ends = steps * (1 - rng.uniform(0, 0.25, count) * (rng.uniform(size=count) < _LEAVERS))
    # A first run finds where each target is at its meeting, and the second is shifted so that each pair does meet.
    shifts = np.hstack([sensor.somewhere(count) for sensor in sensors])[:, rng.permutation(count * len(sensors))[pair]]
    for step, fleet in zip(range(meetings.max() + 1), _paths(named, scene), strict=False):
        shifts[:, meetings == step] -= fleet.states[:axes, meetings == step]
    for step, fleet in zip(range(steps), _paths(named, scene), strict=False):
        t, alive = scene.start + step / scene.rate, np.flatnonzero((births <= step) & (step < ends))
        states = fleet.states[:, alive]
        states[:axes] += shifts[:, alive]
        truths = [
            {"id": target_id(target), "t": t} | dict(zip(named.states, state, strict=True))
            for target, state in zip(alive.tolist(), states.T.tolist(), strict=True)
        ]
        scan = sensors[step % len(sensors)].scan(states, fleet.labels[alive], is_named=len(sensors) > 1)
        yield {"t": t} | scan, truths


def _paths(named: NamedModel, scene: Scene) -> Iterator[Fleet]:
    rng = np.random.default_rng(scene.seed)
    fleet = Fleet(named, scene, first_labels(named, scene.targets, rng), rng)
    for step in itertools.count():
        yield fleet
        before, t = (np.full(scene.targets, scene.start + each / scene.rate) for each in (step, step + 1))
        fleet.advance(before, t)


class _Scanner:
    """It sees its view, and where that has no limit, the scene's square round its own place."""

    def __init__(self, named: NamedModel, index: int, scene: Scene, rng: np.random.Generator) -> None:
        assert named.views
        self._named, self._views, self._index, self._scene, self._rng = named, named.views, index, scene, rng
        self._name, self._section = list(named.config.sensors.items())[index]
        axes, limits, at = named.model.axes, named.views.limits[index], named.model.sensors[index].at
        self._look = new_look(0.0, math.nan, at.tolist(), 0.0)[:, 0]
        self._look[SECTION], half = index, limits[3, 1] if limits[3, 1] < np.inf else scene.extent / 2
        self._box = np.where(np.isfinite(limits[:axes]), limits[:axes], at[:axes, None] + [-half, half])
        self._mean_clutter = named.views.clutter[index] * np.prod(np.diff(self._box))
        if self._mean_clutter > LONGEST_BATCH:
            raise TrackerError(f"sensors.{self._name}: a scan would have {self._mean_clutter:,.0f} false detections")

    def somewhere(self, count: int) -> Matrix:
        """Positions (axis, point) in view."""
        places = self._draw(0)
        for _ in range(_TRIES):
            if (places := np.hstack([places, (drawn := self._draw(count))[:, self._sees(drawn)]])).shape[1] >= count:
                return places[:, :count]
        raise TrackerError(f"sensors.{self._name}.view: it holds next to none of the scene; see --extent")

    def scan(self, states: Matrix, modes: Integers, *, is_named: bool) -> dict[str, Any]:
        named, rng, axes = self._named, self._rng, self._named.model.axes
        places = self._draw(rng.poisson(self._mean_clutter))
        fleet = Fleet(named, self._scene, np.zeros(places.shape[1], np.int64), rng)
        fleet.states[:axes] = places
        detected = rng.uniform(size=len(modes)) < self._views.detection[self._index]
        states = np.hstack([states[:, detected], fleet.states])
        modes = np.append(modes[detected], fleet.labels)
        chosen = rng.permutation(np.flatnonzero(self._sees(states[:axes])))
        fleet.states, fleet.labels = np.ascontiguousarray(states[:, chosen]), modes[chosen]
        values, sensor = fleet.observe(), named.model.sensors[self._index]
        values = np.maximum(values, [[value.lowest] for value in named.values])
        if self._section.relative and named.sensors[self._index].linear:
            values[sensor.first : sensor.stop] -= sensor.at[:axes, None]
        others = {name for name, each in zip(named.config.sensors, named.sensors, strict=True) if each.fixes_position}
        own = [index for index, owner in enumerate(named.owners) if owner not in others - {self._name}]
        names = [named.values[index].name for index in own]
        head = {"sensor": self._name} if is_named else {}
        return head | {DETECTIONS: [dict(zip(names, each, strict=True)) for each in values[own].T.tolist()]}

    def _draw(self, count: int) -> Matrix:
        return self._rng.uniform(self._box[:, :1], self._box[:, 1:], (len(self._box), count))

    def _sees(self, places: Matrix) -> Flags:
        points = np.ascontiguousarray(places.T)
        return np.array([chance_in_view(self._views, self._look, each, len(each), 0.0) for each in points]) > 0
