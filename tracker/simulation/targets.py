"""Simulated targets' true states, stepped through time together."""

from dataclasses import dataclass

import numpy as np

from engine.chain import Chain
from engine.model import Model, chance_to_enter, noise_factor, reflect
from engine.models.motions import BOX
from engine.numerics.ladder import RADIX, ticks_before
from engine.structs import Cube, Flags, Integers, Matrix, Vector
from tracker.config.named import NamedModel
from tracker.publish.geodetic import geodetic_names, level_pairs, to_geodetic, travel
from tracker.simulation.sensors import Sensors


@dataclass(frozen=True)
class Scene:
    targets: int = 10
    rate: float = 1.0
    """Observations a second from each target: at a random moment of each period, unless time is discrete."""
    duration: float = 60.0
    start: float = 0.0
    seed: int = 0
    extent: float = 2000.0
    """The side in metres of the square in which targets start, where the config does not say."""
    centre: tuple[float, float] = (45.0, -30.0)
    """That square's middle, for a geodetic model."""


def target_id(number: int) -> str:
    return f"target-{number}"


def first_labels(named: NamedModel, count: int, rng: np.random.Generator) -> Integers:
    """Each target's HMM state or mode."""
    chain = named.chain
    return rng.choice(len(chain.start), count, p=chain.start) if chain else np.zeros(count, np.int64)


class HiddenChains:
    """The targets of an HMM."""

    def __init__(self, named: NamedModel, labels: Integers, rng: np.random.Generator) -> None:
        assert named.chain
        self._chain, self._rng, self.labels = named.chain, rng, labels
        self._emitters = [each.draw for each in named.emissions if each.draw]

    def advance(self, before: Vector, t: Vector) -> None:
        self.labels = _switched(self._chain, self.labels, before, t, self._rng)

    def observe(self) -> Matrix:
        return np.hstack([[emit(label, self._rng) for label in self.labels] for emit in self._emitters]).T

    def truths(self) -> list[dict[str, float]]:
        return [{}] * len(self.labels)


class Fleet:
    """Targets with continuous `states`, (component, target). On the Earth each is at zero offset from its place."""

    def __init__(self, named: NamedModel, scene: Scene, labels: Integers, rng: np.random.Generator) -> None:
        self._named, self._rng, self.labels = named, rng, labels
        model, count = named.model, len(labels)
        self.states = model.start_mean[:, None] + _draw(np.tile(model.start_covariance, (count, 1, 1)), rng)
        anywhere = model.diffuse & (np.arange(model.size) < max(model.axes, 1))
        self.states[anywhere] = scene.extent * rng.uniform(-0.5, 0.5, (anywhere.sum(), count))
        self._places = np.tile(scene.centre, (count, 1))
        self._constrain()
        self._sensors = Sensors(named, count, rng)

    def advance(self, before: Vector, t: Vector) -> None:
        models, dt = self._named.models, t - before
        if chain := self._named.chain:
            wanted = _switched(chain, self.labels, before, t, self._rng)
            self.labels = np.where(self._too_fast_for(wanted), self.labels, wanted)
        self._sensors.drift(dt)
        for mode in sorted(set(self.labels.tolist())):
            model, chosen = models[mode], self.labels == mode if chain else slice(None)
            steps = model.step * ticks_before(t, dt, model.step) if model.step else dt
            self.states[:, chosen] = self._moved(model, np.ascontiguousarray(self.states[:, chosen]), steps[chosen])
        self._constrain()

    def observe(self) -> Matrix:
        values, model = self._sensors.observe(self.states, self.labels), self._named.model
        if model.geodetic:
            fixes = values[model.latitude : model.latitude + 2]
            fixes[:] = travel(self._places, fixes.T)[0].T
        return values

    def truths(self) -> list[dict[str, float]]:
        names, states = self._named.states, self.states.T
        if self._named.geodetic:
            states = to_geodetic(names, self._places, states, np.zeros((1, len(names), len(names))))[0]
            names = geodetic_names(names)
        return [dict(zip(names, state, strict=True)) for state in states.tolist()]

    def _too_fast_for(self, modes: Integers) -> Flags:
        limits, axes = np.array([model.enter_below for model in self._named.models])[modes], self._named.model.axes
        if np.isinf(limits).all():
            return np.zeros(len(modes), bool)
        chances = chance_to_enter(limits, self.states[axes], self.states[axes + 1], 0.0)
        return self._rng.random(len(modes)) > chances

    def _moved(self, model: Model, states: Matrix, dt: Vector) -> Matrix:
        F, Q = model.transition(dt)
        F, Q = F.transpose(2, 0, 1), Q.transpose(2, 0, 1)
        if model.noise_speed < np.inf:
            factors = noise_factor(model.noise_speed, states[model.axes], states[model.axes + 1])
            Q = Q * np.where(model.noise_of_state[:, None] == 0, factors[:, None, None], 1.0)
        moved = np.ascontiguousarray(np.einsum("nij,jn->in", F, states))
        if model.move:
            model.move(states, dt[None], model.motion_p, moved, len(dt))
        return np.asarray(moved + _draw(Q, self._rng))

    def _constrain(self) -> None:
        """To the Earth's surface, to boxes of positive size, and to the floor's walls."""
        named, model = self._named, self._named.model
        if named.geodetic:
            self._places, rotations = travel(self._places, self.states[:2].T)
            self.states[:2] = 0
            for pair in level_pairs(named.states)[1:]:
                self.states[pair] = np.einsum("nij,jn->in", rotations, self.states[pair])
        if named.states == BOX:
            self.states[-2:] = abs(self.states[-2:])
        for axis, (lowest, highest) in enumerate(model.floor.tolist()):
            self.states[axis], signs = reflect(self.states[axis], lowest, highest)
            self.states[axis + model.axes : model.size // model.axes * model.axes : model.axes] *= signs


def _switched(chain: Chain, labels: Integers, before: Vector, t: Vector, rng: np.random.Generator) -> Integers:
    """One draw for each rung of the chain's ladder that the gap takes."""
    ticks, place = ticks_before(t, t - before, chain.tick).astype(np.int64), 0
    while ticks.any():
        ticks, digits = np.divmod(ticks, RADIX)
        cumulative = chain.forward[place + digits, labels].cumsum(axis=1)
        labels, place = (cumulative[:, :-1] <= rng.random((len(labels), 1))).sum(axis=1), place + RADIX
    return labels


def _draw(covariances: Cube, rng: np.random.Generator) -> Matrix:
    """One zero-mean point (component, target) for each covariance. Unlike Cholesky's, this root may be singular."""
    variances, axes = np.linalg.eigh(covariances)
    along_axes = np.sqrt(np.maximum(variances, 0.0)) * rng.standard_normal(variances.shape)
    return np.asarray(np.einsum("nij,nj->in", axes, along_axes))
