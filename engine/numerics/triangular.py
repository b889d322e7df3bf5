"""Symmetric matrices in lanes, (row, column, lane), factored in place as L D Lᵀ.

D takes the diagonal, and the rest of the unit lower triangle L stands below it. A singular matrix gives
zeros in D and in the matching columns of L.
"""

import numpy as np

from engine.jit import kernel
from engine.numerics.lanes import subtract_product
from engine.structs import Cube, Matrix

_CANCELLED = 1e-15


@kernel
def factor(A: Cube, size: int, n: int) -> None:
    """Reads the lower triangle, and uses the upper one as scratch."""
    for j in range(size):
        pivot = A[j, j]
        for i in range(j + 1, size):
            below, kept, diagonal = A[i, j], A[j, i], A[i, i]
            for lane in range(n):
                entry = kept[lane] = below[lane]
                ratio = below[lane] = entry / pivot[lane] if pivot[lane] > 0 else 0.0
                rest = diagonal[lane] - ratio * entry
                diagonal[lane] = 0.0 if rest < _CANCELLED * diagonal[lane] else rest
            for k in range(j + 1, i):
                subtract_product(A[i, k], below, A[j, k], n)


@kernel
def detach_unobserved(A: Cube, values: Matrix, n: int) -> None:
    """Before factoring a covariance of `values`, cut the ties of those that are NaN."""
    for i in range(len(values)):
        for j in range(i):
            entry = A[i, j]
            for lane in range(n):
                entry[lane] = 0.0 if np.isnan(values[i, lane] + values[j, lane]) else entry[lane]


@kernel
def solve_lower(A: Cube, x: Matrix, n: int) -> None:
    """x ← L⁻¹ x, which makes components of covariance A independent, with variances D."""
    for i in range(len(x)):
        for j in range(i):
            subtract_product(x[i], A[i, j], x[j], n)


@kernel
def solve_lower_columns(A: Cube, X: Cube, n: int) -> None:
    """X ← L⁻¹ X."""
    for i in range(len(X)):
        for j in range(i):
            for k in range(X.shape[1]):
                subtract_product(X[i, k], A[i, j], X[j, k], n)


@kernel
def solve_upper(A: Cube, x: Matrix, n: int) -> None:
    """x ← L⁻ᵀ x."""
    for i in range(len(x) - 1, -1, -1):
        for j in range(i + 1, len(x)):
            subtract_product(x[i], A[j, i], x[j], n)
