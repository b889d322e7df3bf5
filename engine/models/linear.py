"""Motions and sensors that are given as matrices."""

import numpy as np

from engine.cpu.threads import one_thread
from engine.jit import entry, kernel
from engine.models.declarations import MotionModel, SensorModel, Value
from engine.numerics.ladder import FINE_TICK, build_ladder, lowest_rung, ticks_at
from engine.numerics.lanes import add_scaled, fill
from engine.structs import Cube, Matrix, Vector


def discrete_motion(states: tuple[str, ...], transition: Matrix, covariance: Matrix, step: float) -> MotionModel:
    """Each step, x ← transition · x + noise of this covariance."""
    ladder = build_ladder(_still(len(states)), _then, {1.0: np.array([transition, covariance])}.get)
    return _motion(states, step, ladder, step)


def continuous_motion(states: tuple[str, ...], drift: Matrix, diffusion: Matrix) -> MotionModel:
    """dx = drift · x dt + noise of covariance diffusion · dt, discretised by Van Loan's method."""
    from scipy.linalg import expm

    size = len(states)

    def direct(ticks: float) -> Matrix | None:
        dt = ticks * FINE_TICK
        if ticks > 1 and abs(drift).max() * dt > 1:
            return None
        joint = expm(np.block([[-drift, diffusion], [np.zeros_like(drift), drift.T]]) * dt)
        F = joint[size:, size:].T
        return np.array([F, F @ joint[:size, size:]])

    with one_thread():
        return _motion(states, FINE_TICK, build_ladder(_still(size), _then, direct), 0.0)


def _still(size: int) -> Cube:
    return np.array([np.eye(size), np.zeros((size, size))])


def _then(first: Cube, second: Cube) -> Cube:
    F, Q = second
    joined = F @ first
    joined[:, 1] = joined[:, 1] @ F.T + Q
    return np.asarray(joined)


def _motion(states: tuple[str, ...], tick: float, ladder: Cube, step: float) -> MotionModel:
    """`p` is the tick, room for one matrix, and then each rung's F and Q."""
    p = np.concatenate([[tick], np.zeros(len(states) ** 2), ladder.ravel()])
    return MotionModel(states, _climb, p, ("noise",) * len(states), step=step)


@entry
def _climb(dt: Vector, p: Vector, F: Cube, Q: Cube, n: int) -> None:
    size = len(F)
    area = size * size
    for lane in range(n):
        ticks, first = int(ticks_at(dt[lane], p[0])), True
        while ticks or first:
            number, ticks = lowest_rung(ticks)
            rung = p[1 + area + 2 * area * number :]
            if not first:
                _multiply(rung, F[:, :, lane], p[1:])
                _multiply(rung, Q[:, :, lane], p[1:])
                _multiply(rung, Q[:, :, lane].T, p[1:])
            for i in range(size):
                for j in range(size):
                    if first:
                        F[i, j, lane], Q[i, j, lane] = rung[i * size + j], 0.0
                    Q[i, j, lane] += rung[area + i * size + j]
            first = False


@kernel
def _multiply(A: Vector, X: Matrix, spare: Vector) -> None:
    """X ← A X, with A given row by row."""
    size = len(X)
    for j in range(size):
        for i in range(size):
            spare[i] = 0.0
            for k in range(size):
                spare[i] += A[i * size + k] * X[k, j]
        for i in range(size):
            X[i, j] = spare[i]


@entry
def _project(points: Matrix, at: Matrix, p: Vector, out: Matrix, n: int) -> None:
    size = len(p) // len(out)
    for i in range(len(out)):
        fill(out[i], 0.0, n)
        for j in range(size):
            if p[i * size + j]:
                add_scaled(out[i], p[i * size + j], points[j], n)


def linear_sensor(values: tuple[Value, ...], matrix: Matrix) -> SensorModel:
    """The matrix may leave out the state's last components."""
    return SensorModel(values, _project, np.array(matrix, float).ravel(), linear=True, span=len(matrix[0]))
