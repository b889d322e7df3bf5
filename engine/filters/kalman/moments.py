"""Operations on Gaussians in lanes.

Moments are rows of lanes: the mean's `size` components, then the lower triangle of the covariance.
Holding one triangle keeps it symmetric by construction.
"""

import numpy as np

from engine.jit import inline, kernel, shared
from engine.numerics.lanes import LANES, add_product, copy, fill, nonnegative, rotate, set_product, total
from engine.structs import Cube, Indices, Matrix, Pattern, Struct, Vector

DIFFUSE = 1e16
"""What stands for an infinite variance."""


@shared
def moments_size(size: int) -> int:
    return size + size * (size + 1) // 2


@inline
def cell(size: int, i: int, j: int) -> int:
    """The row of the moments that holds covariance (i, j)."""
    high, low = max(i, j), min(i, j)
    return nonnegative(size + ((high * (high + 1)) >> 1) + low)


class Belief(Struct):
    """A Gaussian in each lane. Rows of `state` after its moments are its owner's."""

    size: int
    state: Matrix
    diffuse: int
    """The row where a second set of moments holds the covariance's infinite part; 0 if there is none."""
    scratch: Cube
    rows: Matrix

    @staticmethod
    def create(size: int, state_size: int, diffuse: int) -> "Belief":
        scratch, rows = np.zeros((size + 1, size, LANES)), np.zeros((8, LANES))
        return Belief(size, np.zeros((state_size, LANES)), diffuse, scratch, rows)


class Sparse(Struct):
    """A matrix for each lane, and which of its entries can be other than zero."""

    entries: Cube
    pattern: Pattern
    columns: Indices
    """For each row, how many such entries it has, and then their columns."""

    @staticmethod
    def of(entries: Cube, pattern: Pattern) -> "Sparse":
        return Sparse(entries, pattern, np.column_stack([pattern.sum(axis=1), np.argsort(~pattern, stable=True)]))

    @staticmethod
    def like(matrix: Matrix) -> "Sparse":
        return Sparse.of(np.repeat(matrix[..., None], LANES, axis=2), np.ascontiguousarray(matrix != 0))


@inline
def times_mean(out: Vector, A: Sparse, row: int, vectors: Matrix, n: int) -> None:
    """out = A[row] · v, where v is the leading rows of `vectors`."""
    columns = A.columns[row]
    for place in range(columns[0]):
        k = nonnegative(columns[place + 1])
        _accumulate(out, A.entries[row, k], vectors[k], place == 0, n)
    if not columns[0]:
        fill(out, 0.0, n)


@inline
def times_covariance(out: Matrix, A: Sparse, row: int, moments: Matrix, n: int) -> None:
    """out = A[row] · P."""
    size, columns = A.pattern.shape[1], A.columns[row]
    for place in range(columns[0]):
        k = nonnegative(columns[place + 1])
        for j in range(size):
            _accumulate(out[j], A.entries[row, k], moments[cell(size, k, j)], place == 0, n)
    for j in range(0 if columns[0] else size):
        fill(out[j], 0.0, n)


@inline
def _accumulate(out: Vector, a: Vector, b: Vector, first: bool, n: int) -> None:
    if first:
        set_product(out, a, b, n)
    else:
        add_product(out, a, b, n)


@kernel
def transform(moments: Matrix, F: Sparse, scratch: Cube, n: int) -> None:
    """m ← F m and P ← F P Fᵀ. `scratch` is (size + 1, size, lane)."""
    size = len(F.pattern)
    for i in range(size):
        times_covariance(scratch[i], F, i, moments, n)
        copy(scratch[size, i], moments[i], n)
    for i in range(size):
        times_mean(moments[i], F, i, scratch[size], n)
        for j in range(i + 1):
            times_mean(moments[cell(size, i, j)], F, j, scratch[i], n)


@kernel
def turn(moments: Matrix, size: int, axes: int, cosine: Vector, sine: Vector, spare: Vector, n: int) -> None:
    """Rotate each (east, north) pair of a state that lists the position on each axis, then the velocity, and so on."""
    for i in range(0, size - 1, axes):
        rotate(moments[i], moments[i + 1], cosine, sine, n)
        for k in range(size):
            if k != i and k != i + 1:
                rotate(moments[cell(size, k, i)], moments[cell(size, k, i + 1)], cosine, sine, n)
        ee, ne, nn = moments[cell(size, i, i)], moments[cell(size, i + 1, i)], moments[cell(size, i + 1, i + 1)]
        copy(spare, ne, n)
        rotate(ee, ne, cosine, sine, n)
        rotate(spare, nn, cosine, sine, n)
        rotate(ee, spare, cosine, sine, n)
        rotate(ne, nn, cosine, sine, n)


@kernel
def blend_moments(moments: Vector, other: Vector, size: int, share: float) -> None:
    """Those of the mixture in which the other has this share."""
    for i in range(size):
        for j in range(i + 1):
            row, between = cell(size, i, j), (other[i] - moments[i]) * (other[j] - moments[j])
            moments[row] += share * (other[row] - moments[row] + (1 - share) * between)
    for i in range(size):
        moments[i] += share * (other[i] - moments[i])


@kernel
def transform_belief(belief: Belief, F: Sparse, n: int) -> None:
    transform(belief.state, F, belief.scratch, n)
    if is_diffuse(belief, n):
        transform(belief.state[belief.diffuse :], F, belief.scratch, n)


@kernel
def is_diffuse(belief: Belief, n: int) -> bool:
    """Whether any lane still has an infinite variance."""
    variances = 0.0
    for i in range(belief.size if belief.diffuse else 0):
        variances += total(belief.state[belief.diffuse + cell(belief.size, i, i)], n)
    return variances != 0


@inline
def load(state: Matrix, lane: int, row: Vector) -> None:
    for i in range(len(state)):
        state[i, lane] = row[i]


@inline
def store(state: Matrix, lane: int, row: Vector) -> None:
    for i in range(len(state)):
        row[i] = state[i, lane]
