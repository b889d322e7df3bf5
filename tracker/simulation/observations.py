"""Observations of targets that say who they are."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from engine.numerics.ladder import FINE_TICK
from tracker.config.named import NamedModel
from tracker.errors import TrackerError
from tracker.simulation.targets import Fleet, HiddenChains, Scene, first_labels, target_id


class Sighting(NamedTuple):
    observation: dict[str, Any]
    truth: dict[str, Any]


def can_simulate(named: NamedModel) -> bool:
    return all(emission.draw for emission in named.emissions)


def time_step(named: NamedModel) -> float:
    """Seconds; 0 for a model in continuous time."""
    step = named.model.step if named.models else named.chain.tick if named.chain else 0.0
    return step if step > FINE_TICK else 0.0


def simulate(named: NamedModel, scene: Scene) -> Iterator[Sighting]:
    """In time order. Readings that several sensors take at once share one truth."""
    if not can_simulate(named):
        raise TrackerError("an emission of your own cannot be simulated, since it gives only a density")
    rng, count, is_discrete = np.random.default_rng(scene.seed), scene.targets, time_step(named)
    labels, before = first_labels(named, count, rng), None
    targets = Fleet(named, scene, labels, rng) if named.models else HiddenChains(named, labels, rng)
    for period in range(math.ceil(scene.duration * scene.rate)):
        elapsed = (period + (np.zeros(count) if is_discrete else rng.random(count))) / scene.rate
        t = scene.start + elapsed
        if before is not None:
            targets.advance(before, t)
        before, values, truths = t, targets.observe(), targets.truths()
        for target in t.argsort(kind="stable").tolist():
            if elapsed[target] < scene.duration:
                head = {"id": target_id(target), "t": t.item(target)}
                truth = head | truths[target] | ({"state": named.labels[targets.labels[target]]} if named.chain else {})
                for reading in _readings(named, values[:, target].tolist()):
                    yield Sighting(head | reading, truth)


def _readings(named: NamedModel, numbers: list[float]) -> list[dict[str, Any]]:
    """One with all the values; or, where sensors share the names of theirs, one from each."""
    readings, by_sensor = dict[str, dict[str, Any]](), named.shares_names
    for value, owner, number in zip(named.values, named.owners, numbers, strict=True):
        reading = readings.setdefault(owner, {"sensor": owner}) if by_sensor else readings.setdefault("", {})
        reading[value.name] = value.symbols[int(number)] if value.symbols else int(number) if value.whole else number
    return list(readings.values())
