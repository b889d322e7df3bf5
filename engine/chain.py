"""A finite Markov chain: the states of an HMM, or the modes of an IMM."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from engine.elementary import exp
from engine.jit import inline, kernel
from engine.ladder import ANY_GAP, FINE_TICK, RADIX, build_ladder, lowest_rung
from engine.lanes import add_scaled, copy, set_scaled
from engine.parameter import Values
from engine.structs import Cube, Matrix, Struct, Vector
from engine.threads import one_thread


class Chain(Struct):
    start: Vector
    tick: float
    forward: Cube
    """The ladder of transition matrices, (rung, from, to)."""
    backward: Cube
    """Their transposes."""
    spare: Vector

    @property
    def mixes(self) -> bool:
        """Whether every state has a chance worth a float at the start, and after any tick from any other."""
        return bool(min(self.start.min(), self.forward[1].min()) > 1e-100)

    def over(self, ticks: int) -> Matrix:
        """The transition matrix of this many ticks."""
        matrix = self.forward[0]
        while ticks:
            rung, ticks = lowest_rung(ticks)
            matrix = matrix @ self.forward[rung]
        return np.asarray(matrix)

    def overwrite(self, values: Values, longest: int) -> None:
        """For learning, on a chain that nothing else holds. It then serves only gaps up to `longest` ticks."""
        self.start[:] = values.get("chain.start", self.start)
        for key, continuous in ("chain.transition", False), ("chain.rates", True):
            if key in values:
                ladder = _ladder(values[key], longest, continuous=continuous)
                self.forward[: len(ladder)], self.backward[: len(ladder)] = ladder, ladder.swapaxes(1, 2)

    def copy(self) -> "Chain":
        return replace(self, start=self.start.copy(), forward=self.forward.copy(), backward=self.backward.copy())

    @staticmethod
    def create(start: Vector, matrix: Matrix, step: float | None) -> "Chain":
        """`matrix` has the chances of one `step`; or with none, the jumps a second, and zeros on its diagonal."""
        ladder = _ladder(matrix, continuous=step is None)
        backward = np.ascontiguousarray(ladder.swapaxes(1, 2))
        return Chain(start, FINE_TICK if step is None else step, ladder, backward, np.zeros(len(start)))


def _ladder(matrix: Matrix, longest: int = ANY_GAP, *, continuous: bool) -> Cube:
    identity = np.eye(len(matrix))
    if not continuous:
        return build_ladder(identity, _then, {1.0: matrix}.get, longest)
    from scipy.linalg import expm

    generator = matrix - np.diag(matrix.sum(axis=1))
    linked = np.linalg.matrix_power(matrix + identity > 0, len(matrix))

    def direct(ticks: float) -> Matrix | None:
        exponent = generator * ticks * FINE_TICK
        # Rounding must neither open a transition that cannot happen nor give one a negative chance.
        return expm(exponent).clip(0) * linked if ticks == 1 or abs(exponent).max() <= 1 else None

    with one_thread():
        return build_ladder(identity, _then, direct, longest)


def _then(first: Cube, second: Matrix) -> Cube:
    product = first @ second
    return np.asarray(product / product.sum(axis=-1, keepdims=True))


@inline
def climb(ladder: Cube, ticks: int, vector: Vector, out: Vector, spare: Vector, count: int) -> None:
    """out = vector · (the ladder's matrix for this many ticks)."""
    _climb(multiply, ladder, ticks, vector, out, spare, count)


@kernel
def climb_in_logs(ladder: Cube, ticks: int, vector: Vector, out: Vector, spare: Vector) -> None:
    """The same, with `vector` and `out` as logarithms."""
    _climb(multiply_in_logs, ladder, ticks, vector, out, spare, len(spare))


@inline
def _climb(
    times: Callable[..., None], ladder: Cube, ticks: int, vector: Vector, out: Vector, spare: Vector, count: int
) -> None:
    times(ladder[np.uint64(ticks & (RADIX - 1))], vector, out, count)
    rest = ticks & -RADIX
    while rest:
        rung, rest = lowest_rung(rest)
        copy(spare, out, count)
        times(ladder[rung], spare, out, count)


@inline
def multiply(matrix: Matrix, vector: Vector, out: Vector, count: int) -> None:
    set_scaled(out, vector[0], matrix[0], count)
    for j in range(1, count):
        add_scaled(out, vector[j], matrix[j], count)


@kernel
def multiply_in_logs(matrix: Matrix, vector: Vector, out: Vector, count: int) -> None:
    for j in range(count):
        best, scaled = -np.inf, 0.0
        for i in range(count):
            best = max(best, vector[i] if matrix[i, j] else -np.inf)
        for i in range(count if best > -np.inf else 0):
            if matrix[i, j]:
                scaled += matrix[i, j] * exp(vector[i] - best)
        out[j] = best + math.log(scaled)
