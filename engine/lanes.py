"""Arithmetic on rows of lanes. A lane is one target, window or particle; each call works on the first `n`."""

from engine.jit import inline, reduction
from engine.structs import Vector

LANES = 64


@inline
def fill(out: Vector, value: float, n: int) -> None:
    for lane in range(n):
        out[lane] = value


@inline
def copy(out: Vector, a: Vector, n: int) -> None:
    for lane in range(n):
        out[lane] = a[lane]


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
