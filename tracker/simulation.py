"""Seeded targets drawn from a config's own model."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from engine.model import DIFFUSE, Model
from engine.models.sensors import speed_and_course
from engine.structs import Matrix
from tracker.config.build import NamedModel
from tracker.errors import TrackerError
from tracker.publish.geodetic import GEODETIC_NAMES, travel


@dataclass(frozen=True)
class Scene:
    targets: int = 10
    rate: float = 1.0
    """Observations a second from each target, each at a random moment of its period."""
    duration: float | None = None
    start: float = 0.0
    seed: int = 0
    extent: float = 2000.0
    """The side in metres of the square in which targets start, where the config does not say."""
    centre: tuple[float, float] = (45.0, -30.0)
    """That square's middle, for a geodetic model."""
    parameters: Mapping[str, float] = field(default_factory=dict)
    """True values of the noise, by config key, where they differ from the config's."""


class Sighting(NamedTuple):
    observation: dict[str, Any]
    truth: dict[str, Any]


def simulate(named: NamedModel, scene: Scene) -> Iterator[Sighting]:
    """Sightings in time order."""
    model = named.model.with_noise(named.to_noise(named.to_parameters(named.model.noise) | dict(scene.parameters)))
    rng, count = np.random.default_rng(scene.seed), scene.targets
    states = model.start_mean[:, None] + np.sqrt(model.start_variance)[:, None] * rng.normal(
        size=(len(named.states), count)
    )
    anywhere = model.start_variance >= DIFFUSE
    states[anywhere] = scene.extent * rng.uniform(-0.5, 0.5, (anywhere.sum(), count))
    places, before = np.tile(scene.centre, (count, 1)), None
    noise = np.sqrt(model.noise[model.noise_of_value])[:, None]

    for period in itertools.count() if scene.duration is None else range(max(1, round(scene.duration * scene.rate))):
        elapsed = (period + rng.uniform(size=count)) / scene.rate
        if before is not None:
            states = _move(model, states, elapsed - before, rng)
        before = elapsed
        if model.geodetic:
            places = _settle(states, places)
        values = model.observe(states) + noise * rng.normal(size=(len(noise), count))
        for kind, sensor in zip(named.sensors, model.sensors, strict=True):
            values[sensor.first : sensor.stop] = kind.report(values[sensor.first : sensor.stop])
        truths, truth_names = states, named.states
        if model.geodetic:
            fixes = values[model.latitude : model.latitude + 2]
            fixes[:] = travel(places, fixes.T)[0].T
            truths = np.vstack([places.T, speed_and_course(states[2:])]) if len(states) > 2 else places.T
            truth_names = GEODETIC_NAMES
        for target in np.argsort(elapsed).tolist():
            head = {"id": f"target-{target}", "t": scene.start + float(elapsed[target])}
            yield Sighting(
                head | dict(zip(named.value_names, values[:, target].tolist(), strict=True)),
                head | dict(zip(truth_names, truths[:, target].tolist(), strict=False)),
            )


def true_noise(named: NamedModel, settings: tuple[str, ...]) -> dict[str, float]:
    """Parameters from settings such as `8`, for the first value's noise, and `bearing=2`."""
    parameters = {}
    for setting in settings:
        name, _, number = setting.rpartition("=")
        try:
            index, std = named.value_names.index(name) if name else 0, float(number)
        except ValueError:
            index, std = 0, np.nan
        if not 0 <= std < 1e15:
            names = ", ".join(named.value_names)
            raise TrackerError(f"--noise: expected STD or VALUE=STD with VALUE one of {names}, got {setting!r}")
        parameters[named.parameters[named.model.noise_of_value[index]]] = std
    return parameters


def _move(model: Model, states: Matrix, dt: Matrix, rng: np.random.Generator) -> Matrix:
    F, Q = (np.moveaxis(matrices, -1, 0) for matrices in model.transition(dt))
    # Unlike Cholesky's, this root exists for a covariance that is singular.
    variances, axes = np.linalg.eigh(Q)
    draws = np.sqrt(variances.clip(0)) * rng.normal(size=variances.shape)
    return np.asarray(np.einsum("nij,jn->in", F, states) + np.einsum("nij,nj->in", axes, draws))


def _settle(states: Matrix, places: Matrix) -> Matrix:
    """Carry each state to the place that it has reached, where its offset is zero again."""
    places, rotations = travel(places, states[:2].T)
    states[:2] = 0
    if len(states) > 2:
        states[2:] = np.einsum("nij,jn->in", rotations, states[2:])
    return places
