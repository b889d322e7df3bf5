"""The catalogue of motions. A state lists the position on each axis, then the velocity on each, then the rest."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

import numpy as np

from engine.jit import entry, inline, kernel, one_lane
from engine.models.declarations import MotionModel, Positive, Prior, component_names, need_a_plane
from engine.numerics.elementary import polynomial, sin_cos
from engine.numerics.lanes import copy, fill, set_product
from engine.parameter import Kind
from engine.structs import Cube, Matrix, Vector

BOX = "x", "y", "vx", "vy", "w", "h"
_FACTORIALS = 1.0, 1.0, 2.0
_DERIVATIVES = Prior("velocity_variance", 100.0), Prior("acceleration_variance", 1.0)
_BOX_SIDE = 100.0
"""In pixels, before any has been seen."""

TimeConstant = Annotated[Positive, Kind.RATE]
"""In seconds."""


@inline
def _set_power(out: Vector, factor: float, dt: Vector, exponent: int, n: int) -> None:
    fill(out, factor, n)
    for _ in range(exponent):
        for lane in range(n):
            out[lane] *= dt[lane]


@kernel
def _repeat_on_each_axis(F: Cube, Q: Cube, axes: int, groups: int, n: int) -> None:
    """From the upper triangles on the first axis."""
    for i in range(0, groups * axes, axes):
        for j in range(i, groups * axes, axes):
            for axis in range(axes):
                if axis:
                    copy(F[i + axis, j + axis], F[i, j], n)
                    copy(Q[i + axis, j + axis], Q[i, j], n)
                if j > i:
                    copy(Q[j + axis, i + axis], Q[i, j], n)


@kernel
def _integrate_white_noise(dt: Vector, axes: int, order: int, F: Cube, Q: Cube, n: int) -> None:
    """The position's derivative of this order is a Brownian motion."""
    for i in range(order + 1):
        for j in range(i, order + 1):
            exponent = 2 * order + 1 - i - j
            divisor = _FACTORIALS[order - i] * _FACTORIALS[order - j] * exponent
            _set_power(F[i * axes, j * axes], 1 / _FACTORIALS[j - i], dt, j - i, n)
            _set_power(Q[i * axes, j * axes], 1 / divisor, dt, exponent, n)
    _repeat_on_each_axis(F, Q, axes, order + 1, n)


@entry
def _kinematic(dt: Vector, p: Vector, F: Cube, Q: Cube, n: int) -> None:
    if n == 1:
        _integrate_white_noise(dt, int(p[0]), int(p[1]), F, Q, one_lane())
    else:
        _integrate_white_noise(dt, int(p[0]), int(p[1]), F, Q, n)


def _kinematic_model(axes: int, order: int) -> MotionModel:
    """The position and so many of its derivatives."""
    states = component_names(axes, *("", "v", "a")[: order + 1])
    priors = tuple(prior for prior in _DERIVATIVES[:order] for _ in range(axes))
    p = np.array([axes, order], float)
    return MotionModel(states, _kinematic, p, ("noise",) * len(states), priors=priors, vectors=True)


def random_walk(axes: int) -> MotionModel:
    return _kinematic_model(axes, 0)


def constant_velocity(axes: int) -> MotionModel:
    return _kinematic_model(axes, 1)


def constant_acceleration(axes: int) -> MotionModel:
    return _kinematic_model(axes, 2)


@entry
def _damped(dt: Vector, p: Vector, F: Cube, Q: Cube, n: int) -> None:
    v, tau = int(p[0]), p[1]
    for lane in range(n):
        lost = -math.expm1(-dt[lane] / tau)
        # dt/τ - lost - lost²/2 is the tail of the series of -log(1 - lost), and cancels when that is small.
        tail = dt[lane] / tau - lost - lost * lost / 2
        if lost < 0.05:
            tail = 0.0
            for k in range(14, 2, -1):
                tail = tail * lost + 1 / k
            tail *= lost**3
        F[0, 0, lane], F[0, v, lane], F[v, v, lane] = 1.0, tau * lost, 1 - lost
        Q[0, 0, lane], Q[0, v, lane], Q[v, v, lane] = tau**3 * tail, (tau * lost) ** 2 / 2, tau * lost * (1 - lost / 2)
    _repeat_on_each_axis(F, Q, v, 2, n)


def damped_velocity(axes: int, time_constant: TimeConstant) -> MotionModel:
    """The velocity is an Ornstein-Uhlenbeck process."""
    return replace(constant_velocity(axes), discretise=_damped, p=np.array([axes, time_constant], float))


def _series(first: int, second: int) -> tuple[float, ...]:
    """In x = dt/τ, of the covariance of two integrals of a fading acceleration, over its leading power of dt."""
    responses = [[(-1) ** k / math.factorial(k + order) for k in range(_TERMS)] for order in (first, second)]
    return tuple((np.convolve(responses[0], responses[1])[:_TERMS] / (first + second + 1 + np.arange(_TERMS))).tolist())


_TERMS = 18
_REACHED = tuple((-1) ** k / math.factorial(k + 2) for k in range(_TERMS))
_XX, _XA, _VV = _series(2, 2), _series(2, 0), _series(1, 1)


@entry
def _singer(dt: Vector, p: Vector, F: Cube, Q: Cube, n: int) -> None:
    v, a, tau = int(p[0]), 2 * int(p[0]), p[1]
    for lane in range(n):
        t = dt[lane]
        x = t / tau
        lost = -math.expm1(-x)
        kept, both = 1 - lost, lost * (2 - lost)
        # The closed forms cancel where x is small.
        if x < 0.5:
            reached, xx = t**2 * polynomial(_REACHED, x), t**5 * polynomial(_XX, x)
            xa, vv = t**3 * polynomial(_XA, x), t**3 * polynomial(_VV, x)
        else:
            reached, xx = tau**2 * (x - lost), tau**5 * (both / 2 + x - x**2 + x**3 / 3 - 2 * x * kept)
            xa, vv = tau**3 * (both / 2 - x * kept), tau**3 * (x - lost - lost**2 / 2)
        F[0, 0, lane], F[0, v, lane], F[0, a, lane] = 1.0, t, reached
        F[v, v, lane], F[v, a, lane], F[a, a, lane] = 1.0, tau * lost, kept
        Q[0, 0, lane], Q[0, v, lane], Q[0, a, lane] = xx, reached**2 / 2, xa
        Q[v, v, lane], Q[v, a, lane], Q[a, a, lane] = vv, (tau * lost) ** 2 / 2, tau * both / 2
    _repeat_on_each_axis(F, Q, v, 3, n)


def damped_acceleration(axes: int, time_constant: TimeConstant) -> MotionModel:
    """Singer's model: the acceleration is an Ornstein-Uhlenbeck process."""
    return replace(constant_acceleration(axes), discretise=_singer, p=np.array([axes, time_constant], float))


@entry
def _turning_noise(dt: Vector, p: Vector, F: Cube, Q: Cube, n: int) -> None:
    axes = int(p[0])
    _integrate_white_noise(dt, axes, 1, F, Q, n)
    copy(Q[2 * axes, 2 * axes], dt, n)


@entry
def _turn(x: Matrix, dt: Matrix, p: Vector, out: Matrix, n: int) -> None:
    v = int(p[0])
    for i in range(2 * v + 1):
        copy(out[i], x[i], n)
    turns = out[v]
    set_product(turns, x[2 * v], dt[0], n)
    for lane in range(n):
        # The chord of the arc points half way through the turn, and is shorter by the sinc of that angle.
        half = turns[lane] / 720
        sine, cosine = sin_cos(half)
        chord = dt[0, lane] * (sine / (2 * math.pi * half) if abs(half) > 1e-10 else 1.0)
        east = cosine * x[v, lane] + sine * x[v + 1, lane]
        north = cosine * x[v + 1, lane] - sine * x[v, lane]
        out[0, lane] += chord * east
        out[1, lane] += chord * north
        out[v, lane], out[v + 1, lane] = cosine * east + sine * north, cosine * north - sine * east
    if v == 3:
        for lane in range(n):
            out[2, lane] += dt[0, lane] * x[5, lane]


def coordinated_turn(axes: int, turn_noise: Positive = 1.0) -> MotionModel:
    """A level turn at `turn` degrees a second, clockwise; the height moves at constant velocity."""
    need_a_plane(axes)
    straight = constant_velocity(axes)
    return MotionModel(
        states=(*straight.states, "turn"),
        discretise=_turning_noise,
        p=np.array([float(axes)]),
        noise_of_state=(*straight.noise_of_state, "turn_noise"),
        move=_turn,
        densities={"turn_noise": turn_noise},
        priors=(*straight.priors, Prior("turn_variance", 25.0)),
        vectors=True,
    )


@entry
def _box_noise(dt: Vector, p: Vector, F: Cube, Q: Cube, n: int) -> None:
    _integrate_white_noise(dt, 2, 1, F, Q, n)
    for side in range(4, 6):
        fill(F[side, side], 1.0, n)
        copy(Q[side, side], dt, n)


def box(axes: int, size_noise: Positive = 100.0) -> MotionModel:
    """In an image: the centre moves at constant velocity, and the width and height are random walks."""
    if axes != 2:
        raise ValueError("needs 2 dimensions")
    centre, side = constant_velocity(axes), Prior("size_variance", _BOX_SIDE**2, _BOX_SIDE)
    return MotionModel(
        states=BOX,
        discretise=_box_noise,
        p=np.zeros(1),
        noise_of_state=(*centre.noise_of_state, "size_noise", "size_noise"),
        densities={"size_noise": size_noise},
        priors=(*centre.priors, side, side),
    )


@entry
def independent_noise(dt: Vector, p: Vector, F: Cube, Q: Cube, n: int) -> None:
    """For a motion that gives only its mean: each component gains variance in proportion to the time."""
    for i in range(len(Q)):
        copy(Q[i, i], dt, n)


MOTIONS: dict[str, Callable[..., MotionModel]] = {
    "random_walk": random_walk,
    "constant_velocity": constant_velocity,
    "constant_acceleration": constant_acceleration,
    "damped_velocity": damped_velocity,
    "damped_acceleration": damped_acceleration,
    "coordinated_turn": coordinated_turn,
    "box": box,
}
