"""Choosing the ancestors of the next cloud by the weights of this one."""

from enum import IntEnum

import numpy as np

from engine.cpu.prefetch import prefetch
from engine.cpu.workers import parallel_for
from engine.filters.particles.chunks import chunks_in, span
from engine.jit import inline, kernel
from engine.numerics.elementary import log
from engine.numerics.lanes import dot, total
from engine.numerics.random import mix, uniform
from engine.structs import Integers, Matrix, Vector


class Resampling(IntEnum):
    SYSTEMATIC = 0
    STRATIFIED = 1
    MULTINOMIAL = 2
    RESIDUAL = 3


@kernel
def effective_size(weights: Vector) -> float:
    """Of weights that sum to 1, in particles."""
    return 1 / dot(weights, weights, len(weights))


@kernel
def resample(
    scheme: int,
    weights: Vector,
    stream: int,
    ancestors: Integers,
    spare: Matrix,
    workers: int,
    ahead: Vector | None = None,
) -> None:
    """Choose as many ancestors as there are weights, in rising order. `ancestors` and `spare` have one more place.

    Meanwhile it fetches `ahead` into the cache.
    """
    n, draws, shares = len(weights), spare[0], spare[1]
    if scheme <= Resampling.STRATIFIED:
        chunks, before = chunks_in(n), shares
        before[0] = 0.0
        parallel_for(_add_up, chunks, workers, weights, before[1:])
        for chunk in range(chunks):
            before[chunk + 1] += before[chunk]
        for chunk in range(chunks + 1):
            before[chunk] = before[chunk] / before[chunks] * n
        parallel_for(
            _resample_strata,
            chunks,
            workers,
            weights,
            before,
            stream,
            scheme == Resampling.STRATIFIED,
            ancestors,
            ahead,
        )
        return
    # A particle is sure of the whole part of its share under the residual scheme, and of nothing otherwise.
    sure, left = n if scheme == Resampling.RESIDUAL else 0, n
    for i in range(n):
        shares[i] = n * weights[i] - int(sure * weights[i])
        left -= int(sure * weights[i])
    # Running sums of exponential draws are sorted uniform ones, up to scale.
    running = 0.0
    for k in range(left + 1):
        running = draws[k] = running - log(uniform(mix(stream, k)))
    scale, cumulative, drawn, placed = total(shares, n) / running, 0.0, 0, 0
    for i in range(n):
        cumulative += shares[i]
        offspring = int(sure * weights[i])
        while drawn < left and draws[drawn] * scale < cumulative:
            drawn, offspring = drawn + 1, offspring + 1
        for _ in range(offspring):
            ancestors[min(placed, n)], placed = i, placed + 1
    for k in range(placed, n):
        ancestors[k] = ancestors[placed - 1]


@kernel
def _add_up(chunk: int, _: int, weights: Vector, masses: Vector) -> None:
    first, n = span(chunk, len(weights))
    masses[chunk] = total(weights[first:], n)


@kernel
def _resample_strata(
    chunk: int,
    _: int,
    weights: Vector,
    before: Vector,
    stream: int,
    stratified: bool,
    ancestors: Integers,
    ahead: Vector | None,
) -> None:
    """There is a point in each unit of the cumulative weight times n, of which `before` has each chunk's beginning.

    Each particle marks the first point that is its own, and a running maximum fills the rest: no branch
    depends on the weights.
    """
    n, cumulative = len(weights), before[chunk]
    first, size = span(chunk, n)
    lowest = min(_points_below(cumulative, stream, stratified), n)
    stop = min(_points_below(before[chunk + 1], stream, stratified), n)
    own, marks = weights[first:], ancestors[lowest:stop]
    # Rounding must not leave the last points to a particle of no weight.
    while size and not own[size - 1]:
        size -= 1
    for k in range(len(marks)):
        marks[k] = first
    for i in range(size):
        point = _points_below(cumulative, stream, stratified)
        if point >= stop:
            break
        ancestors[np.uint64(point)] = first + i
        cumulative += own[i] * n
        prefetch(ahead, first + i, n)
    newest = 0
    for k in range(len(marks)):
        newest = marks[k] = max(newest, marks[k])


@inline
def _points_below(cumulative: float, stream: int, stratified: bool) -> int:
    draw = uniform(mix(stream, int(cumulative))) if stratified else uniform(mix(stream, 0))
    return int(cumulative + (1 - draw))
