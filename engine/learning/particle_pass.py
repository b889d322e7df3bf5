"""The E-step by SISR: one pass forward, in time linear in the particles.

By Fisher's identity the score is the posterior mean of the complete data's score. Summed along each particle's
ancestry, that soon rests on a few paths, and a kernel that renews the cloud breaks them. So the sum is carried as a
quadratic in the present state, which is the same as carrying the derivatives of the cloud's mean and covariance.
That is exact for a Gaussian cloud. For any other, each reading's score still has mean zero under the true model.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from engine.block import NO_SOURCE, interpret
from engine.filter import Filter
from engine.filters.kalman.moments import Sparse, cell, moments_size, transform
from engine.filters.particles.cloud import Cloud, bounce, keep_all, move, take_moments
from engine.filters.particles.filter import Particles
from engine.filters.particles.importance import Importance, add_likelihood
from engine.filters.particles.states import carry_to
from engine.jit import entry, kernel
from engine.learning.pool import Pool
from engine.model import Model
from engine.numerics.lanes import add_scaled, copy, dot, fill, set_product, total
from engine.numerics.triangular import factor, solve_lower, solve_upper
from engine.readings import TIME, Outcome
from engine.structs import Cube, Matrix, Struct, Vector


class Variant(Struct):
    """The model with one parameter nudged. It works in the filter's own scratch."""

    cloud: Cloud
    importance: Importance
    moves: bool
    """Whether its motion differs."""
    senses: bool
    """Whether its sensors differ in more than noise and bias."""


class Tangents(Struct):
    """A lane is a variant. Moments are vectors here, laid out as a lane of `moments.py`."""

    variants: tuple[Variant, ...]
    change: Matrix
    """How each variant's cloud differs in its moments."""
    gain: Sparse
    scratch: Cube
    before: Vector
    predicted: Vector
    nudged: Vector
    square: Cube
    solution: Matrix
    product: Matrix
    shift: Vector
    offsets: Matrix
    rows: Matrix
    usual: Matrix
    """The values and variances that the model itself reads."""


def sample(particles: Particles, variants: Sequence[Model], pool: Pool) -> tuple[Vector, Matrix]:
    """Each reading's log predictive density, and (reading, variant) how much higher it is under each variant."""
    model, lanes, count = particles.model, len(variants), particles.cloud.count
    size = model.size
    before, predicted, nudged = np.zeros((3, moments_size(size)))
    tangents = Tangents(
        variants=tuple(_variant(particles, each) for each in variants),
        change=np.zeros((moments_size(size), lanes)),
        gain=Sparse.of(np.zeros((size, size, lanes)), np.ones((size, size), bool)),
        scratch=np.zeros((size + 1, size, lanes)),
        before=before,
        predicted=predicted,
        nudged=nudged,
        square=np.zeros((size, size, 1)),
        solution=np.zeros((size, 1)),
        product=np.zeros((size, size)),
        shift=np.zeros(size),
        offsets=np.zeros((size, count)),
        rows=np.zeros((2, count)),
        usual=np.zeros((2, len(model.period))),
    )
    logliks, rises = np.zeros(pool.rows), np.zeros((pool.rows, lanes))
    states = np.zeros((2, particles.state_size))
    _run(Filter.of(particles, smoothing=False), particles, tangents, pool, states, logliks, rises)
    return logliks, rises


def _variant(particles: Particles, model: Model) -> Variant:
    def sensing(each: Model) -> Vector:
        return np.concatenate([each.dof, each.correlation.ravel(), *(sensor.p for sensor in each.sensors)])

    def moving(each: Model) -> Vector:
        return np.append(each.motion_p, each.noise[each.noise_of_state])

    moves, senses = (not np.array_equal(of(model), of(particles.model), equal_nan=True) for of in (moving, sensing))
    return Variant(replace(particles.cloud, model=model), replace(particles.importance, model=model), moves, senses)


@entry
def _run(
    filter: Filter, particles: Particles, tangents: Tangents, pool: Pool, states: Matrix, logliks: Vector, rises: Matrix
) -> None:
    block, cloud = particles.block, particles.cloud
    for series in range(len(pool.origins)):
        source, time = NO_SOURCE, pool.origins[series, 0]
        if not np.isnan(time):
            source = 0
            copy(states[0], pool.origins[series][1:], particles.state_size)
        for row in range(len(tangents.change)):
            fill(tangents.change[row], 0.0, len(tangents.variants))
        for row in range(pool.bounds[series], pool.bounds[series + 1]):
            copy(block.reading[:, 0], pool.readings[:, row], len(pool.readings))
            block.source[0], block.destination[0] = source, 1 - abs(source)
            block.dt[0] = 0.0 if source == NO_SOURCE else pool.readings[TIME, row] - time
            filter.step(filter.own, states, 1)
            if block.outcome[0] != Outcome.APPLIED:
                logliks[row] = -np.inf
                return
            logliks[row], after = block.loglik[0], states[block.destination[0]]
            if source != NO_SOURCE:
                _predict(particles, tangents, states[source], after)
            _load(cloud, after)
            if source != NO_SOURCE:
                _correct(tangents, cloud, rises[row])
            _observe(particles, tangents, rises[row])
            source, time = block.destination[0], pool.readings[TIME, row]


@kernel
def _load(cloud: Cloud, state: Vector) -> None:
    keep_all(cloud, state)
    for i in range(cloud.model.size):
        copy(cloud.points[i], state[i * cloud.count :], cloud.count)
    take_moments(cloud, cloud.points, cloud.weights)


@kernel
def _write_moments(cloud: Cloud, out: Vector, noisy: bool) -> None:
    model = cloud.model
    for i in range(model.size):
        out[i] = cloud.mean[i]
        for j in range(i + 1):
            noise = model.noise[model.noise_of_state[i]] * cloud.Q[i, j, 0] if noisy else 0.0
            out[cell(model.size, i, j)] = cloud.covariance[i, j] + noise


@kernel
def _forecast(particles: Particles, cloud: Cloud, state: Vector, after: Vector, out: Vector) -> None:
    move(cloud, state, particles.block.dt[0])
    carry_to(particles, state, after)
    # What the walls do would otherwise be put down to the reading.
    bounce(cloud, cloud.moved, cloud.count)
    take_moments(cloud, cloud.moved, cloud.weights)
    _write_moments(cloud, out, True)


@kernel
def _predict(particles: Particles, tangents: Tangents, state: Vector, after: Vector) -> None:
    """The changes follow the line that best fits the motion, and each variant adds its own."""
    cloud, size = particles.cloud, particles.model.size
    _load(cloud, state)
    _write_moments(cloud, tangents.before, False)
    for i in range(size):
        set_product(tangents.offsets[i], cloud.centres[i], cloud.weights, cloud.count)
    _forecast(particles, cloud, state, after, tangents.predicted)
    for i in range(size):
        for j in range(size):
            tangents.product[i, j] = dot(cloud.centres[i], tangents.offsets[j], cloud.count)
    _divide(tangents, tangents.before)
    _carry(tangents)
    for lane in range(len(tangents.variants)):
        if tangents.variants[lane].moves:
            _forecast(particles, tangents.variants[lane].cloud, state, after, tangents.nudged)
            for row in range(len(tangents.change)):
                tangents.change[row, lane] += tangents.nudged[row] - tangents.predicted[row]


@kernel
def _correct(tangents: Tangents, cloud: Cloud, rises: Vector) -> None:
    """With r = P⁻¹(m⁺ - m) and N = P⁻¹(P - P⁺)P⁻¹, the rise is rᵀdm + tr((rrᵀ - N) dP) / 2."""
    size, lanes, change, r = cloud.model.size, len(rises), tangents.change, tangents.shift
    predicted, product = tangents.predicted, tangents.product
    for i in range(size):
        product[0, i] = cloud.mean[i] - predicted[i]
    _divide(tangents, predicted)
    copy(r, product[0], size)
    for i in range(size):
        for j in range(size):
            product[i, j] = predicted[cell(size, i, j)] - cloud.covariance[i, j]
    _divide(tangents, predicted)
    for i in range(size):
        for j in range(i):
            product[i, j], product[j, i] = product[j, i], product[i, j]
    _divide(tangents, predicted)
    for i in range(size):
        add_scaled(rises, r[i], change[i], lanes)
        for j in range(size):
            add_scaled(rises, (r[i] * r[j] - product[i, j]) / 2, change[cell(size, i, j)], lanes)
            add_scaled(change[i], r[j], change[cell(size, i, j)], lanes)
    for i in range(size):
        copy(product[i], cloud.covariance[i], size)
    _divide(tangents, predicted)
    _carry(tangents)


@kernel
def _observe(particles: Particles, tangents: Tangents, rises: Vector) -> None:
    """Each variant's change to the reading's log density: its mean, and its covariance with the cloud's moments."""
    cloud, block, size, count = particles.cloud, particles.block, particles.model.size, particles.cloud.count
    usual, weighted, rise = tangents.rows[0], tangents.rows[1], particles.importance.log_weights
    _weigh(particles.importance, cloud)
    copy(usual, rise, count)
    copy(tangents.usual[0], block.value[:, 0], len(block.value))
    copy(tangents.usual[1], block.variance[:, 0], len(block.value))
    for lane in range(len(rises)):
        variant = tangents.variants[lane]
        interpret(variant.importance.model, block, 1)
        differs = variant.senses
        for i in range(len(block.value)):
            if not np.isnan(block.value[i, 0]):
                differs |= block.value[i, 0] != tangents.usual[0, i] or block.variance[i, 0] != tangents.usual[1, i]
        if differs:
            _weigh(variant.importance, cloud)
            for k in range(count):
                rise[k] = cloud.weights[k] * (rise[k] - usual[k]) if cloud.weights[k] else 0.0
            mean = total(rise, count)
            add_scaled(rise, -mean, cloud.weights, count)
            rises[lane] += mean
            for i in range(size):
                set_product(weighted, rise, cloud.centres[i], count)
                tangents.change[i, lane] += total(weighted, count)
                for j in range(i + 1):
                    tangents.change[cell(size, i, j), lane] += dot(weighted, cloud.centres[j], count)


@kernel
def _weigh(importance: Importance, cloud: Cloud) -> None:
    interpret(importance.model, importance.block, 1)
    if importance.model.latitude >= 0:
        # A fix is the origin of the frame that it leaves the cloud in.
        fix = importance.block.value[importance.model.latitude :]
        fix[0, 0] = fix[1, 0] = 0.0 * (fix[0, 0] + fix[1, 0])
    fill(importance.log_weights, 0.0, cloud.count)
    add_likelihood(importance, cloud.points, 1.0, cloud.count)


@kernel
def _divide(tangents: Tangents, moments: Vector) -> None:
    """product ← product · P⁻¹. A direction in which P has no variance is left out."""
    size, square, solution = len(tangents.product), tangents.square, tangents.solution
    for i in range(size):
        for j in range(i + 1):
            square[i, j, 0] = moments[cell(size, i, j)] * (1 + 1e-10 * (i == j))
    factor(square, size, 1)
    for row in range(size):
        copy(solution[:, 0], tangents.product[row], size)
        solve_lower(square, solution, 1)
        for i in range(size):
            solution[i, 0] = solution[i, 0] / square[i, i, 0] if square[i, i, 0] > 1e-24 * moments[i] ** 2 else 0.0
        solve_upper(square, solution, 1)
        copy(tangents.product[row], solution[:, 0], size)


@kernel
def _carry(tangents: Tangents) -> None:
    """Through the matrix in `product`."""
    size, lanes = len(tangents.product), len(tangents.variants)
    for i in range(size):
        for j in range(size):
            fill(tangents.gain.entries[i, j], tangents.product[i, j], lanes)
    transform(tangents.change, tangents.gain, tangents.scratch, lanes)
