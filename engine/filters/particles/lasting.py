"""Sensor errors that outlast a reading, estimated by each track's cloud along with the position.

A value errs by a bias that the target has with all devices, a bias of the device's own, and that device's drift, an
Ornstein-Uhlenbeck process. Given a particle's path these are Gaussian, so they are not sampled: each particle holds
their means, and all share one covariance, which depends only on who was heard when (Rao-Blackwellisation).
"""

import math

import numpy as np

from engine.cpu.workers import parallel_for
from engine.filters.kalman.drift import split_stated
from engine.filters.particles.chunks import span
from engine.filters.particles.cloud import Cloud
from engine.filters.particles.importance import Importance, on_its_side
from engine.jit import inline, kernel
from engine.model import DEVICE_BIAS, DRIFT, DRIFT_SECONDS, TARGET_BIAS, Model
from engine.numerics.lanes import add_scaled, copy, dot, fill, set_product, total
from engine.numerics.random import mix_number, uniform
from engine.readings import AT, SENSOR, TIME, VALUES
from engine.structs import Integers, Matrix, Struct, Vector

_USED, _TARGET = 0, 0
_UNHEARD = -1
_OBSTACLE = 2.0
"""The standard deviation of an obstacle's error, in multiples of what has shown of it so far."""


class Lasting(Struct):
    """Of one value. Error 0 is the target's bias; 1 + 2 k and 2 + 2 k are the bias and drift of the device in seat k.

    In a state stand the number of errors in use, each seat's device and when it was heard, the covariance, and
    last a run of means for each error. All zeros is a valid state.
    """

    value: int
    first: int
    """Where its part of a state begins."""
    head: Vector
    """All but the means, during a step. The next three are views of it."""
    devices: Vector
    heard: Vector
    P: Matrix
    carried: Vector
    """The factor by which each error's means carry over: 0 for a seat that has just changed hands."""
    Ph: Vector
    line: Matrix
    """While a cloud is renewed, each error's slopes in the whitened state, and last its mean."""
    seat: Integers
    expected: Vector
    """The reading's error, by each particle of the source."""

    @staticmethod
    def create(value: int, first: int, seats: int, size: int, count: int) -> "Lasting":
        errors = 1 + 2 * seats
        head = np.zeros(errors + errors**2)
        devices, heard, P = head[1 : 1 + seats], head[1 + seats : errors], head[errors:].reshape(errors, errors)
        carried, Ph = np.zeros((2, errors))
        line = np.zeros((errors, size + 1))
        return Lasting(value, first, head, devices, heard, P, carried, Ph, line, np.zeros(1, np.int64), np.zeros(count))

    @property
    def stop(self) -> int:
        return self.first + len(self.head) + len(self.P) * len(self.expected)


def lasting_errors(model: Model, first: int, seats: int, count: int) -> tuple[Lasting, ...]:
    made: list[Lasting] = []
    for value in np.flatnonzero(model.lasting.any(axis=1)).tolist():
        made.append(Lasting.create(value, made[-1].stop if made else first, seats, model.size, count))
    return tuple(made)


@kernel
def expect(lasting: Lasting, importance: Importance, cloud: Cloud, source: Vector, starting: bool) -> None:
    """Carry the errors to the time of the block's reading, and find what they add to it."""
    block, sizes, P = importance.block, importance.model.lasting[lasting.value], lasting.P
    copy(lasting.head, source[lasting.first :], len(lasting.head))
    fill(lasting.carried, 1.0, len(P))
    if starting or not lasting.head[_USED]:
        fill(lasting.head, 0.0, len(lasting.head))
        lasting.head[_USED], lasting.carried[_TARGET], P[_TARGET, _TARGET] = 1, 0.0, sizes[TARGET_BIAS]
    fade = math.exp(-block.dt[0] / sizes[DRIFT_SECONDS])
    for drift in range(2, int(lasting.head[_USED]), 2):
        _renew(lasting, drift, fade, sizes[DRIFT])
    lasting.seat[0] = _UNHEARD
    drift_factor, left = split_stated(importance.model, block, lasting.value, 0)
    block.variance[lasting.value, 0] *= left
    if not np.isnan(block.value[lasting.value, 0]):
        seat = lasting.seat[0] = _take_seat(lasting, block.reading[:, 0], sizes)
        skew, silence = importance.model.skew[lasting.value], block.reading[TIME, 0] - lasting.heard[seat]
        # With only one device more than there are axes, any of them could be the one that is wrong.
        if skew and silence and sizes[DRIFT] and _count_heard(lasting, seat, silence, sizes) > cloud.model.axes + 1:
            _allow_for_obstacle(lasting, cloud, source, sizes, skew, silence)
        lasting.heard[seat] = block.reading[TIME, 0]
        fill(lasting.Ph, 0.0, len(P))
        for error, factor in _parts(seat, drift_factor):
            add_scaled(lasting.Ph, factor, P[error], len(P))
        importance.doubts[lasting.value] = 0.0
        for error, factor in _parts(seat, drift_factor):
            importance.doubts[lasting.value] += factor * lasting.Ph[error]
    parallel_for(_add_up, len(cloud.tallies), cloud.workers, lasting, source, drift_factor)


@inline
def _parts(seat: int, drift_factor: float) -> tuple[tuple[int, float], ...]:
    """The errors in a reading of this seat's device, each with its factor."""
    return (int(_TARGET), 1.0), (1 + 2 * seat, 1.0), (2 + 2 * seat, drift_factor)


@kernel
def _count_heard(lasting: Lasting, seat: int, silence: float, sizes: Vector) -> int:
    """The devices heard since shortly before this seat's last reading."""
    since, count = lasting.heard[seat] - max(silence, sizes[DRIFT_SECONDS]), 0
    for each in range(int(lasting.head[_USED]) // 2):
        count += lasting.heard[each] >= since
    return count


@kernel
def _allow_for_obstacle(lasting: Lasting, cloud: Cloud, source: Vector, sizes: Vector, side: float, dt: float) -> None:
    """A device's error that stands out on the side of the skew is likely an obstacle's, of unknown size. So its drift's
    steady variance grows with it, which acts as a heavy tail: one device takes the blame, and not the position.

    `dt` is the time since the device was last heard.
    """
    drift, mean = 2 + 2 * lasting.seat[0], 0.0
    biases, drifts = source[_run(lasting, drift - 1) :], source[_run(lasting, drift) :]
    for lane in range(cloud.count):
        ancestor = np.uint64(cloud.ancestors[lane])
        mean += cloud.weights[lane] * (biases[ancestor] + drifts[ancestor])
    excess = max(math.copysign(1.0, side) * mean - math.sqrt(max(sizes[DEVICE_BIAS], sizes[DRIFT])), 0.0)
    lasting.P[drift, drift] -= math.expm1(-2 * dt / sizes[DRIFT_SECONDS]) * (_OBSTACLE * excess) ** 2


@kernel
def _add_up(chunk: int, _: int, lasting: Lasting, source: Vector, drift_factor: float) -> None:
    seat, (first, n) = lasting.seat[0], span(chunk, len(lasting.expected))
    fill(lasting.expected[first:], 0.0, n)
    for error, factor in _parts(seat, drift_factor):
        if seat != _UNHEARD and lasting.carried[error]:
            means = source[_run(lasting, error) + first :]
            add_scaled(lasting.expected[first:], factor * lasting.carried[error], means, n)


@kernel
def _run(lasting: Lasting, error: int) -> int:
    """Where in a state the error's means begin."""
    return lasting.first + len(lasting.head) + error * len(lasting.expected)


@kernel
def _renew(lasting: Lasting, error: int, kept: float, variance: float) -> None:
    """Keep this share of an error, and draw the rest anew."""
    P = lasting.P
    for other in range(len(P)):
        P[error, other] *= kept
        P[other, error] *= kept
    P[error, error] += (1 - kept * kept) * variance
    lasting.carried[error] *= kept


@kernel
def _take_seat(lasting: Lasting, reading: Vector, sizes: Vector) -> int:
    """A device is known by its name, or else by its place. With no seat free, the one longest silent gives way."""
    name = 0
    for field in range(AT, VALUES) if np.isnan(reading[SENSOR]) else range(SENSOR, AT):
        name = mix_number(name, 0.0 if np.isnan(reading[field]) else reading[field])
    device, taken, seat = uniform(name), int(lasting.head[_USED]) // 2, 0
    for each in range(taken):
        if lasting.devices[each] == device:
            return each
        seat = each if lasting.heard[each] < lasting.heard[seat] else seat
    if taken < len(lasting.devices):
        seat = taken
        lasting.head[_USED] += 2
    lasting.devices[seat], lasting.heard[seat] = device, reading[TIME]
    _renew(lasting, 1 + 2 * seat, 0.0, sizes[DEVICE_BIAS])
    _renew(lasting, 2 + 2 * seat, 0.0, sizes[DRIFT])
    return seat


@kernel
def commit(
    lasting: Lasting, importance: Importance, cloud: Cloud, weights: Vector, source: Vector, out: Vector
) -> None:
    """Correct the particles' errors by their residuals, and write them to `out`, which must not be `source`."""
    # The reading that placed a first cloud is used up.
    observed = lasting.seat[0] != _UNHEARD and not np.isnan(importance.block.value[lasting.value, 0])
    parallel_for(
        _correct, len(cloud.tallies), cloud.workers, lasting, importance, cloud, weights, source, out, observed
    )
    used, information = int(lasting.head[_USED]), total(cloud.tallies[:, 0, 0], len(cloud.tallies))
    for error in range(used if observed else 0):
        add_scaled(lasting.P[error], -information * lasting.Ph[error], lasting.Ph, used)
    copy(out[lasting.first :], lasting.head, len(lasting.head))


@kernel
def _correct(
    chunk: int,
    worker: int,
    lasting: Lasting,
    importance: Importance,
    cloud: Cloud,
    weights: Vector,
    source: Vector,
    out: Vector,
    observed: bool,
) -> None:
    first, n = span(chunk, cloud.count)
    pulls, curvatures, ancestors = cloud.scratch[2 * worker, 0], cloud.scratch[2 * worker, 1], cloud.ancestors[first:]
    if observed:
        _pull(importance, lasting.value, first, pulls, curvatures, n)
        cloud.tallies[chunk, 0, 0] = dot(weights[first:], curvatures, n)
    else:
        fill(pulls, 0.0, n)
    for error in range(int(lasting.head[_USED])):
        means, before = out[_run(lasting, error) + first :], source[_run(lasting, error) :]
        carried, gain = lasting.carried[error], lasting.Ph[error] if observed else 0.0
        for lane in range(n):
            means[lane] = (carried * before[np.uint64(ancestors[lane])] if carried else 0.0) + gain * pulls[lane]


@kernel
def _pull(importance: Importance, value: int, first: int, pulls: Vector, curvatures: Vector, n: int) -> None:
    """Each particle's slope and curvature of the log-likelihood in its expected error.

    For Gaussian noise these make Kalman's update. Under heavy tails a far residual pulls little (Masreliez 1975).
    """
    dof, skew, doubt = importance.model.dof[value], importance.model.skew[value], importance.doubts[value]
    precision, residuals = 1 / (importance.block.variance[value, 0] + doubt), importance.residuals[value][first:]
    for lane in range(n):
        sided = on_its_side(residuals[lane], skew)
        trust = min((dof + 1) / (dof + sided * sided * precision), 1.0) if dof else 1.0
        pulls[lane], curvatures[lane] = trust * precision * on_its_side(sided, skew), trust * precision


@kernel
def follow_kernel(lasting: Lasting, cloud: Cloud, weights: Vector, state: Vector, bandwidth: float) -> None:
    """The whitened particles have moved from `cloud.moved` to `cloud.normal`. Their errors follow along the line that
    best fits them, and the kernel's share of what that misses goes to the covariance. So all moments stay as they are.
    """
    size, count, used, weighted = cloud.model.size, cloud.count, int(lasting.head[_USED]), cloud.spare[0]
    for error in range(used):
        means, line = state[_run(lasting, error) :], lasting.line[error]
        line[size] = dot(means, weights, count)
        set_product(weighted, means, weights, count)
        for lane in range(count):
            means[lane] -= line[size]
        for i in range(size):
            line[i] = dot(weighted, cloud.moved[i], count)
            add_scaled(means, -line[i], cloud.moved[i], count)
        set_product(weighted, means, weights, count)
        for other in range(error + 1):
            missed = bandwidth**2 * dot(weighted, state[_run(lasting, other) :], count)
            lasting.P[error, other] = lasting.P[other, error] = lasting.P[error, other] + missed
    for error in range(used):
        means, line = state[_run(lasting, error) :], lasting.line[error]
        for lane in range(count):
            means[lane] = line[size] + math.sqrt(1 - bandwidth**2) * means[lane]
        for i in range(size):
            add_scaled(means, line[i], cloud.normal[i], count)
    copy(state[lasting.first :], lasting.head, len(lasting.head))
