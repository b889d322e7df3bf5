"""Arithmetic on rows of lanes. A lane is one target, window or particle; each call works on the first `n`."""

import numpy as np

from engine.jit import inline, reduction
from engine.structs import Integers, Vector

LANES = 80
"""No power of two, or one lane's numbers would all compete for a few places in the processor's cache."""


@inline
def nonnegative(index: int) -> int:
    """Tells the compiler that an index does not count from the end, which it would check at each use."""
    return index & (2**62 - 1)


@inline
def fill(out: Vector, value: float, n: int) -> None:
    for lane in range(n):
        out[lane] = value


@inline
def copy(out: Vector, a: Vector, n: int) -> None:
    for lane in range(n):
        out[lane] = a[lane]


@inline
def pick(out: Vector, a: Vector, places: Integers, n: int) -> None:
    for lane in range(n):
        out[lane] = a[np.uint64(places[lane])]


@inline
def scatter(out: Vector, places: Integers, a: Vector, n: int) -> None:
    for lane in range(n):
        out[nonnegative(places[lane])] = a[lane]


@inline
def set_scaled(out: Vector, factor: float, a: Vector, n: int) -> None:
    for lane in range(n):
        out[lane] = factor * a[lane]


@inline
def add_scaled(out: Vector, factor: float, a: Vector, n: int) -> None:
    for lane in range(n):
        out[lane] += factor * a[lane]


@inline
def set_product(out: Vector, a: Vector, b: Vector, n: int) -> None:
    for lane in range(n):
        out[lane] = a[lane] * b[lane]


@inline
def add_product(out: Vector, a: Vector, b: Vector, n: int) -> None:
    for lane in range(n):
        out[lane] += a[lane] * b[lane]


@inline
def rotate(east: Vector, north: Vector, cosine: Vector, sine: Vector, n: int) -> None:
    """Turn each lane's vector anticlockwise."""
    for lane in range(n):
        x, y = east[lane], north[lane]
        east[lane], north[lane] = cosine[lane] * x - sine[lane] * y, sine[lane] * x + cosine[lane] * y


@reduction
def total(a: Vector, n: int) -> float:
    result = 0.0
    for lane in range(n):
        result += a[lane]
    return result


@reduction
def dot(a: Vector, b: Vector, n: int) -> float:
    result = 0.0
    for lane in range(n):
        result += a[lane] * b[lane]
    return result


@inline
def subtract_product(out: Vector, a: Vector, b: Vector, n: int) -> None:
    """Where `a` is zero, `b` may be anything, NaN included."""
    for lane in range(n):
        product = a[lane] * b[lane]
        out[lane] -= product if a[lane] else 0.0


@reduction
def count_numbers(a: Vector, n: int) -> int:
    """How many lanes are not NaN."""
    result = 0
    for lane in range(n):
        result += a[lane] == a[lane]
    return result


@inline
def wrap(angle: float, period: float) -> float:
    """The equivalent nearest to zero; with a period of 0, the number itself."""
    return float(angle - period * np.floor(angle * (1 / period if period else 0.0) + 0.5))
