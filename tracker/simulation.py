"""Seeded targets drawn from a config's own model."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from engine.chain import Chain
from engine.model import DRIFT, DRIFT_SECONDS, Model, chance_to_enter, noise_factor, reflect
from engine.models.motions import BOX
from engine.numerics.ladder import RADIX, ticks_before
from engine.structs import Cube, Flags, Integers, Matrix, Vector
from tracker.config.named import NamedModel
from tracker.errors import TrackerError
from tracker.publish.geodetic import geodetic_names, level_pairs, to_geodetic, travel


@dataclass(frozen=True)
class Scene:
    targets: int = 10
    rate: float = 1.0
    """Observations a second from each target: at a random moment of each period, unless time is discrete."""
    duration: float | None = None
    start: float = 0.0
    seed: int = 0
    extent: float = 2000.0
    """The side in metres of the square in which targets start, where the config does not say."""
    centre: tuple[float, float] = (45.0, -30.0)
    """That square's middle, for a geodetic model."""


class Sighting(NamedTuple):
    observation: dict[str, Any]
    truth: dict[str, Any]


def simulate(named: NamedModel, scene: Scene) -> Iterator[Sighting]:
    """Sightings in time order."""
    if not all(emission.draw for emission in named.emissions):
        raise TrackerError("an emission of your own cannot be simulated, since it gives only a density")
    rng, count, chain = np.random.default_rng(scene.seed), scene.targets, named.chain
    labels = first_labels(named, count, rng)
    fleet = Fleet(named, scene, rng) if named.models else None
    even = bool(named.model.step) if fleet else bool(chain and chain.tick > 1e-6)
    before = None
    for period in itertools.count():
        elapsed = (period + (np.zeros(count) if even else rng.uniform(size=count))) / scene.rate
        if scene.duration is not None and period >= scene.duration * scene.rate:
            return
        t = scene.start + elapsed
        if before is not None:
            labels = fleet.advance(labels, before, t) if fleet else _switch(chain, labels, before, t, rng)
        before = t
        values = fleet.observe(labels) if fleet else _emit(named, labels, rng)
        truths = fleet.truths() if fleet else [{}] * count
        for target in np.argsort(t, kind="stable").tolist():
            if scene.duration is None or elapsed[target] < scene.duration:
                head = {"id": f"target-{target}", "t": float(t[target])}
                truth = head | truths[target] | ({"state": named.labels[labels[target]]} if chain else {})
                yield from (Sighting(head | reading, truth) for reading in _readings(named, values[:, target].tolist()))


def first_labels(named: NamedModel, count: int, rng: np.random.Generator) -> Integers:
    chain = named.chain
    return rng.choice(len(chain.start), count, p=chain.start) if chain else np.zeros(count, np.int64)


def with_true_noise(named: NamedModel, stds: Mapping[str, float], process_noise: float | None) -> NamedModel:
    """A value that is given no noise of its own takes that of one with which it shares a parameter."""

    def changed(model: Model) -> Model:
        noise = model.noise.copy()
        given = {index: stds[value.name] ** 2 for index, value in enumerate(named.values) if value.name in stds}
        noise[model.noise_of_value[list(given)]] = list(given.values())
        if process_noise is not None:
            noise[0] = process_noise
        variances = [given.get(index, usual) for index, usual in enumerate(noise[model.noise_of_value])]
        return replace(model, noise=np.append(noise, variances), noise_of_value=len(noise) + np.arange(len(variances)))

    return replace(named, models=tuple(map(changed, named.models)))


def _readings(named: NamedModel, numbers: list[float]) -> Iterator[dict[str, Any]]:
    """One with all the values; or, where sensors share the names of theirs, one from each."""
    readings: dict[str, dict[str, Any]] = {}
    for value, owner, number in zip(named.values, named.owners, numbers, strict=True):
        reading = readings.setdefault(owner, {"sensor": owner}) if named.shares_names else readings.setdefault("", {})
        reading[value.name] = value.symbols[int(number)] if value.symbols else int(number) if value.whole else number
    yield from readings.values()


def _switch(chain: Chain | None, labels: Integers, before: Vector, t: Vector, rng: np.random.Generator) -> Integers:
    if not chain:
        return labels
    ticks, place = ticks_before(t, t - before, chain.tick).astype(np.int64), 0
    while ticks.any():
        ticks, digits = np.divmod(ticks, RADIX)
        cumulative = chain.forward[place + digits, labels].cumsum(axis=1)
        labels, place = (cumulative[:, :-1] <= rng.uniform(size=(len(labels), 1))).sum(axis=1), place + RADIX
    return labels


def _emit(named: NamedModel, labels: Integers, rng: np.random.Generator) -> Matrix:
    return np.vstack(
        [np.transpose([each.draw(label, rng) for label in labels]) for each in named.emissions if each.draw]
    )


def _draw(covariances: Cube, rng: np.random.Generator) -> Matrix:
    """One zero-mean point (component, target) for each covariance. Unlike Cholesky's, this root may be singular."""
    variances, axes = np.linalg.eigh(covariances)
    return np.asarray(np.einsum("nij,nj->in", axes, np.sqrt(variances.clip(0)) * rng.normal(size=variances.shape)))


class Fleet:
    """The targets' continuous states, (component, target). On the Earth each is kept at zero offset from its place."""

    def __init__(self, named: NamedModel, scene: Scene, rng: np.random.Generator) -> None:
        self._named, self._rng, model, count = named, rng, named.model, scene.targets
        self.states = model.start_mean[:, None] + _draw(np.tile(model.start_covariance, (count, 1, 1)), rng)
        anywhere = model.diffuse & (np.arange(model.size) < max(model.axes, 1))
        self.states[anywhere] = scene.extent * rng.uniform(-0.5, 0.5, (anywhere.sum(), count))
        self._places = np.tile(scene.centre, (count, 1))
        self._settle()
        shape, spread = (len(model.lasting), count), np.sqrt(model.lasting[:, :DRIFT].sum(axis=1, keepdims=True))
        self._bias = spread * (rng.normal(size=shape) if model.lasting.any() else 0)
        self._drift = np.zeros(shape)
        self._wander(np.full(count, np.inf))

    def advance(self, modes: Integers, before: Vector, t: Vector) -> Integers:
        """Returns the modes that it has switched to."""
        wanted = _switch(self._named.chain, modes, before, t, self._rng)
        modes = np.where(self._too_fast_for(wanted), modes, wanted)
        self._move(modes, before, t)
        return modes

    def _too_fast_for(self, modes: Integers) -> Flags:
        limits, axes = np.array([model.enter_below for model in self._named.models])[modes], self._named.model.axes
        if np.isinf(limits).all():
            return np.zeros(len(modes), bool)
        chances = chance_to_enter(limits, self.states[axes], self.states[axes + 1], 0.0)
        return self._rng.uniform(size=len(modes)) > chances

    def _move(self, modes: Integers, before: Vector, t: Vector) -> None:
        self._wander(t - before)
        for mode, model in enumerate(self._named.models):
            chosen = modes == mode
            dt = (model.step * ticks_before(t, t - before, model.step) if model.step else t - before)[chosen]
            self.states[:, chosen] = self._moved(model, np.ascontiguousarray(self.states[:, chosen]), dt)
        self._settle()

    def observe(self, modes: Integers) -> Matrix:
        model, rng, count = self._named.model, self._rng, self.states.shape[1]
        noise = np.linalg.cholesky(model.correlation) @ rng.normal(size=(len(model.dof), count))
        for index in np.flatnonzero(model.dof):
            noise[index] = rng.standard_t(model.dof[index], count)
        for index in np.flatnonzero(model.skew):
            skew = model.skew[index]
            noise[index] = abs(noise[index]) * (skew + np.where(rng.uniform(size=count) < (1 + skew) / 2, 1, -1))
        for index in np.flatnonzero(np.isfinite(model.value_speed)):
            noise[index] *= noise_factor(model.value_speed[index], *self.states[model.axes : model.axes + 2])
        noise *= np.sqrt([each.value_factor for each in self._named.models])[modes].T
        values = model.observe(self.states) + np.sqrt(model.noise[model.noise_of_value])[:, None] * noise
        values += model.noise[model.device_bias[-1], None] + (self._bias + self._drift if model.lasting.any() else 0)
        for kind, sensor in zip(self._named.sensors, model.sensors, strict=True):
            values[sensor.first : sensor.stop] = kind.report(values[sensor.first : sensor.stop])
        if model.geodetic:
            fixes = values[model.latitude : model.latitude + 2]
            fixes[:] = travel(self._places, fixes.T)[0].T
        return np.asarray(values)

    def truths(self) -> list[dict[str, float]]:
        names, states = self._named.states, self.states.T
        if self._named.geodetic:
            names, states = (
                geodetic_names(names),
                to_geodetic(names, self._places, states, np.zeros((1, len(names), len(names))))[0],
            )
        return [dict(zip(names, state, strict=True)) for state in states.tolist()]

    def _moved(self, model: Model, states: Matrix, dt: Vector) -> Matrix:
        F, Q = (np.moveaxis(matrices, -1, 0) for matrices in model.transition(dt))
        if model.noise_speed < np.inf:
            factors = noise_factor(model.noise_speed, states[model.axes], states[model.axes + 1])
            Q = Q * np.where(model.noise_of_state[:, None] == 0, factors[:, None, None], 1.0)
        moved = np.ascontiguousarray(np.einsum("nij,jn->in", F, states))
        if model.move:
            model.move(states, dt[None], model.motion_p, moved, len(dt))
        return np.asarray(moved + _draw(Q, self._rng))

    def _wander(self, dt: Vector) -> None:
        lasting = self._named.model.lasting
        for index in np.flatnonzero(lasting[:, DRIFT]):
            kept = np.exp(-dt / lasting[index, DRIFT_SECONDS])
            fresh = np.sqrt(lasting[index, DRIFT] * (1 - kept**2)) * self._rng.normal(size=len(dt))
            self._drift[index] = kept * self._drift[index] + fresh

    def _settle(self) -> None:
        if self._named.geodetic:
            self._places, rotations = travel(self._places, self.states[:2].T)
            self.states[:2] = 0
            for pair in level_pairs(self._named.states)[1:]:
                self.states[pair] = np.einsum("nij,jn->in", rotations, self.states[pair])
        model = self._named.model
        if self._named.states == BOX:
            self.states[-2:] = abs(self.states[-2:])
        for axis, (lowest, highest) in enumerate(model.floor):
            self.states[axis], signs = reflect(self.states[axis], lowest, highest)
            self.states[axis + model.axes : model.size // model.axes * model.axes : model.axes] *= signs
