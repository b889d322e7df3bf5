"""The bootstrap particle filter (SISR), with a particle in each lane."""

import math

import numpy as np

from engine.block import NO_SOURCE, Block, interpret
from engine.elementary import LOG_TWO_PI
from engine.filters.weights import resample_systematic, reweigh
from engine.jit import inline, kernel
from engine.lanes import add_product, add_scaled, copy, dot, fill, set_product
from engine.model import DIFFUSE, Model, Sensor
from engine.radius import cloud_radius
from engine.random import fill_normal, mix, mix_number, uniform
from engine.readings import AT, Outcome, digest
from engine.structs import Cube, Integers, Matrix, Struct, Vector
from engine.summary import horizons_in, summary_size

_CHUNK = 256
_NO_SENSOR = -1
_RESAMPLING = -1
"""The substream of the resampling draw. Those from 0 up belong to the chunks."""


class Particles(Struct):
    """A state is the weighted cloud: a run of `count` floats for each component, then the weights.

    It is resampled as the next step begins, so that summaries lose nothing to resampling.
    """

    model: Model
    block: Block
    horizons: Vector
    size: int
    count: int
    seed: int
    state_size: int
    exact: bool
    cloud: Matrix
    ancestors: Integers
    per_particle: Matrix
    F: Cube
    Q: Cube
    root: Matrix
    # One chunk of particles, small enough to stay in the processor's first cache.
    parents: Matrix
    children: Matrix
    normal: Matrix
    at: Matrix
    values: Matrix

    @staticmethod
    def create(model: Model, horizons: Vector, count: int, seed: int) -> "Particles":
        size, values = len(model.start_mean), len(model.period)
        return Particles(
            model=model,
            block=Block.create(model, 1),
            horizons=horizons,
            size=size,
            count=count,
            seed=seed,
            state_size=(size + 1) * count,
            exact=False,
            cloud=np.zeros((size + 1, count)),
            ancestors=np.zeros(count + 1, np.int64),
            per_particle=np.zeros((2, count)),
            F=np.zeros((size, size, 1)),
            Q=np.zeros((size, size, 1)),
            root=np.zeros((size, size)),
            parents=np.zeros((size, _CHUNK)),
            children=np.zeros((size, _CHUNK)),
            normal=np.zeros((size + 1, _CHUNK)),
            at=np.zeros((3, _CHUNK)),
            values=np.zeros((values, _CHUNK)),
        )

    def with_model(self, model: Model) -> "Particles":
        return Particles.create(model, self.horizons, self.count, self.seed)

    @kernel
    def step(self, states: Matrix, n: int) -> None:
        block, size, count = self.block, self.size, self.count
        interpret(self.model, block, n)
        stream = mix(mix(mix(0, self.seed), block.key[0]), digest(block.reading[:, 0]))
        starting, locator = block.source[0] == NO_SOURCE, _NO_SENSOR
        source = states[max(block.source[0], 0)]
        if not starting:
            resample_systematic(source[size * count :], uniform(mix(stream, _RESAMPLING)), self.ancestors)
            _discretise(self, block.dt[0])
        elif self.model.start_variance[0] >= DIFFUSE:
            locator = _find_locator(self)
            if locator == _NO_SENSOR:
                block.outcome[0] = Outcome.NO_FIX
                return

        log_likelihood, weights = self.per_particle[0], self.cloud[size]
        for first in range(0, count, _CHUNK):
            lanes = min(_CHUNK, count - first)
            fill_normal(self.normal, size, mix(stream, first), lanes)
            if starting:
                _draw_start(self, locator, lanes)
            else:
                _move(self, source, first, lanes)
            _weigh(self, log_likelihood[first:], locator, lanes)
            _keep_children(self, first, lanes)
        fill(weights, 1 / count, count)
        block.loglik[0] = reweigh(weights, log_likelihood)

        block.outcome[0] = Outcome.APPLIED if np.isfinite(block.loglik[0]) else Outcome.DIVERGED
        if block.outcome[0] == Outcome.APPLIED:
            for i in range(size + 1):
                copy(states[block.destination[0]][i * count :], self.cloud[i], count)

    @kernel
    def summarise(self, states: Matrix, summaries: Matrix, n: int) -> None:
        size, count, source = self.size, self.count, states[self.block.source[0]]
        for i in range(count):
            self.ancestors[i] = i
        for horizon in range(horizons_in(summaries, size)):
            if horizon:
                _discretise(self, self.horizons[horizon])
                stream = mix_number(mix(self.seed, horizon), source[0])
                for first in range(0, count, _CHUNK):
                    lanes = min(_CHUNK, count - first)
                    fill_normal(self.normal, size, mix(stream, first), lanes)
                    _move(self, source, first, lanes)
                    _keep_children(self, first, lanes)
            else:
                for i in range(size):
                    copy(self.cloud[i], source[i * count :], count)
            _describe(self, source[size * count :], summaries[self.block.destination[0]][summary_size(size, horizon) :])


@kernel
def _discretise(particles: Particles, dt: float) -> None:
    """F, and the Cholesky root of the process covariance, which is singular when dt is 0."""
    Q, root, density = particles.Q, particles.root, particles.model.noise[0]
    particles.block.dt[0] = dt
    particles.model.discretise(particles.block.dt, particles.F, Q, 1)
    for i in range(particles.size):
        for j in range(i + 1):
            rest = density * Q[i, j, 0] - dot(root[i], root[j], j)
            if i == j:
                root[i, i] = math.sqrt(max(rest, 0.0))
            else:
                root[i, j] = rest / root[j, j] if root[j, j] > 0 else 0.0


@kernel
def _move(particles: Particles, source: Vector, first: int, n: int) -> None:
    """children = F · their ancestors + root · normal."""
    size, ancestors = particles.size, particles.ancestors[first:]
    for i in range(size):
        parents, component = particles.parents[i], source[i * particles.count :]
        for lane in range(n):
            parents[lane] = component[np.uint64(ancestors[lane])]
    for i in range(size):
        children = particles.children[i]
        fill(children, 0.0, n)
        for j in range(size):
            if particles.F[i, j, 0]:
                add_scaled(children, particles.F[i, j, 0], particles.parents[j], n)
            if particles.root[i, j]:
                add_scaled(children, particles.root[i, j], particles.normal[j], n)


@kernel
def _keep_children(particles: Particles, first: int, n: int) -> None:
    for i in range(particles.size):
        copy(particles.cloud[i][first:], particles.children[i], n)


@kernel
def _find_locator(particles: Particles) -> int:
    """The first sensor whose part of the reading fixes a position."""
    for index in range(len(particles.model.sensors)):
        sensor = particles.model.sensors[index]
        if sensor.can_locate and _observed(particles.block, sensor) == sensor.stop - sensor.first:
            return index
    return _NO_SENSOR


@inline
def _observed(block: Block, sensor: Sensor) -> int:
    count = 0
    for index in range(sensor.first, sensor.stop):
        count += not np.isnan(block.value[index, 0])
    return count


@kernel
def _draw_start(particles: Particles, locator: int, n: int) -> None:
    """Children from the start law; with a locator, their positions are those of its reading plus noise."""
    model, block = particles.model, particles.block
    for i in range(particles.size):
        fill(particles.children[i], model.start_mean[i], n)
        add_scaled(particles.children[i], math.sqrt(model.start_variance[i]), particles.normal[i], n)
    if locator != _NO_SENSOR:
        sensor = model.sensors[locator]
        values = particles.values[sensor.first : sensor.stop]
        for i in range(len(values)):
            fill(values[i], block.value[sensor.first + i, 0], n)
            add_scaled(values[i], math.sqrt(block.variance[sensor.first + i, 0]), particles.normal[i], n)
        _place_sensor(particles, sensor, n)
        sensor.locate(values, particles.at, particles.children, n)


@kernel
def _place_sensor(particles: Particles, sensor: Sensor, n: int) -> None:
    for axis in range(3):
        given = particles.block.reading[AT + axis, 0]
        fill(particles.at[axis], sensor.at[axis] if np.isnan(given) else given, n)


@kernel
def _weigh(particles: Particles, log_likelihood: Vector, spent: int, n: int) -> None:
    """The log density of the reading at each child, leaving out the sensor that was `spent` on placing them."""
    model, block = particles.model, particles.block
    fill(log_likelihood, 0.0, n)
    for number in range(len(model.sensors)):
        sensor = model.sensors[number]
        if number == spent or not _observed(block, sensor):
            continue
        _place_sensor(particles, sensor, n)
        sensor.observe(particles.children, particles.at, particles.values[sensor.first : sensor.stop], n)
        for index in range(sensor.first, sensor.stop):
            value, variance, period = block.value[index, 0], block.variance[index, 0], model.period[index]
            if np.isnan(value):
                continue
            predicted, frequency = particles.values[index], 1 / period if period else 0.0
            peak, curvature = -(LOG_TWO_PI + math.log(variance)) / 2, 1 / (2 * variance)
            for lane in range(n):
                residual = value - predicted[lane]
                residual -= period * np.floor(residual * frequency + 0.5)
                log_likelihood[lane] += peak - curvature * residual * residual


@kernel
def _describe(particles: Particles, weights: Vector, estimate: Vector) -> None:
    """Mean, covariance and radius of the scratch cloud, which this centres."""
    cloud, size, count = particles.cloud, particles.size, particles.count
    weighted, squared_distances = particles.per_particle[0], particles.per_particle[1]
    fill(squared_distances, 0.0, count)
    for i in range(size):
        component = cloud[i]
        mean = estimate[i] = dot(component, weights, count)
        for lane in range(count):
            component[lane] -= mean
        set_product(weighted, component, weights, count)
        for j in range(i + 1):
            estimate[size + i * size + j] = estimate[size + j * size + i] = dot(weighted, cloud[j], count)
        if i < particles.model.axes:
            add_product(squared_distances, component, component, count)
    estimate[size + size * size] = cloud_radius(squared_distances, weights)
