"""A cloud is worked on a chunk at a time, which stays in the processor's cache, and which any core may take.

Chunks depend only on the number of particles, and their sums are joined in order. So no result depends on the cores.
"""

from engine.cpu.workers import start_workers
from engine.jit import kernel, shared
from engine.numerics.lanes import dot, total
from engine.structs import Cube, Matrix, Vector

CHUNK = 1008
"""Not a power of two, whose rows would compete for the same lines of the cache."""
_LEAST_SHARE = 4
"""Of chunks, for a worker to be worth waking."""


@shared
def chunks_in(count: int) -> int:
    return (count + CHUNK - 1) // CHUNK


@shared
def span(chunk: int, count: int) -> tuple[int, int]:
    """The chunk's first particle, and how many it has."""
    return chunk * CHUNK, min(CHUNK, count - chunk * CHUNK)


def workers_for(count: int) -> int:
    return start_workers(chunks_in(count) // _LEAST_SHARE)


@kernel
def tally(points: Matrix, first: int, weights: Vector, n: int, scratch: Matrix, out: Matrix) -> None:
    """The moments of `n` points. Row i of `out` has sums of weighted products of offsets, up to the diagonal. The row
    after those has the mean, and then the mass. `scratch` needs one row more than `points`.
    """
    size, mass = len(points), total(weights, n)
    out[size, size], weighted = mass, scratch[size]
    for i in range(size):
        offsets, row = scratch[i], points[i][first:]
        mean = out[size, i] = dot(row, weights, n) / mass if mass else 0.0
        for lane in range(n):
            offsets[lane] = row[lane] - mean
            weighted[lane] = offsets[lane] * weights[lane]
        for j in range(i + 1):
            out[i, j] = dot(weighted, scratch[j], n)


@kernel
def join(tallies: Cube, size: int) -> None:
    """Make the first tally that of all their points (Chan, Golub and LeVeque)."""
    whole = tallies[0]
    for chunk in range(1, len(tallies)):
        part, before = tallies[chunk], whole[size, size]
        if part[size, size]:
            whole[size, size] += part[size, size]
            share = part[size, size] / whole[size, size]
            for i in range(size - 1, -1, -1):
                gap = part[size, i] - whole[size, i]
                for j in range(i + 1):
                    whole[i, j] += part[i, j] + before * share * gap * (part[size, j] - whole[size, j])
                whole[size, i] += share * gap
