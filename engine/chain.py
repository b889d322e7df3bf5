"""A finite Markov chain: the states of an HMM, or the modes of an IMM."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from engine.cpu.threads import one_thread
from engine.cpu.tiles import multiply
from engine.jit import inline, kernel
from engine.numerics.elementary import exp, log
from engine.numerics.ladder import ANY_GAP, FINE_TICK, RADIX, build_ladder, lowest_rung
from engine.numerics.lanes import copy
from engine.parameter import Values
from engine.structs import Cube, Matrix, Struct, Vector

_TRUSTED = 1e-290
"""A sum this large has lost nothing to the terms that underflowed."""
_ARRAYS = "start", "forward", "backward", "spare", "scaled"


class Chain(Struct):
    start: Vector
    """Each state's probability at a target's first reading."""
    tick: float
    """Seconds."""
    forward: Cube
    """The ladder of transition matrices, (rung, from, to)."""
    backward: Cube
    """Their transposes."""
    spare: Vector
    scaled: Vector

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
        return replace(self, **{name: getattr(self, name).copy() for name in _ARRAYS})

    @staticmethod
    def create(start: Vector, matrix: Matrix, step: float | None) -> "Chain":
        """`matrix` has the chances of one `step`; or with none, the jumps a second, and zeros on its diagonal."""
        ladder = _ladder(matrix, continuous=step is None)
        backward = np.ascontiguousarray(ladder.swapaxes(1, 2))
        return Chain(start, FINE_TICK if step is None else step, ladder, backward, *np.zeros((2, len(start))))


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
    _climb(multiply, count, ladder, ticks, vector, out, spare, count)


@inline
def climb_in_logs(chain: Chain, ladder: Cube, ticks: int, vector: Vector, out: Vector, count: int) -> None:
    """The same, with `vector` and `out` as logarithms."""
    _climb(multiply_in_logs, chain.scaled[:count], ladder, ticks, vector, out, chain.spare, count)


@inline
def _climb(
    times: Callable[..., None],
    last: Any,
    ladder: Cube,
    ticks: int,
    vector: Vector,
    out: Vector,
    spare: Vector,
    count: int,
) -> None:
    """`last` is the last argument of `times`."""
    times(ladder[np.uint64(ticks & (RADIX - 1))], vector, out, last)
    rest = ticks & -RADIX
    while rest:
        rung, rest = lowest_rung(rest)
        copy(spare, out, count)
        times(ladder[rung], spare, out, last)


@kernel
def multiply_in_logs(matrix: Matrix, vector: Vector, out: Vector, scaled: Vector) -> None:
    """By one product of floats; only the entries too small to trust there are summed term by term."""
    count, best, doubtful = len(scaled), -np.inf, 0
    for i in range(count):
        best = max(best, vector[i])
    for i in range(count):
        scaled[i] = exp(vector[i] - best)
    multiply(matrix, scaled, out, count)
    for j in range(count):
        trusted = out[j] > _TRUSTED
        out[j], doubtful = best + log(out[j]) if trusted else -np.inf, doubtful + (not trusted)
    for j in range(count if doubtful else 0):
        if out[j] == -np.inf:
            out[j] = _sum_in_logs(matrix[:, j], vector)


@inline
def _sum_in_logs(chances: Vector, vector: Vector) -> float:
    best, scaled = -np.inf, 0.0
    for i in range(len(chances)):
        if chances[i] > 0 and vector[i] > -np.inf:
            lesser = exp(-abs(vector[i] - best))
            scaled = scaled * lesser + chances[i] if vector[i] > best else scaled + chances[i] * lesser
            best = max(best, vector[i])
    return best + math.log(scaled)
