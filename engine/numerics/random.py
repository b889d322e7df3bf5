"""Counter-based random numbers: a draw depends on its stream and its index, never on what ran before."""

import math

import numpy as np

from engine.cpu.prefetch import prefetch
from engine.jit import inline, kernel
from engine.numerics.elementary import from_bits, log, sin_cos, to_bits
from engine.structs import Matrix, Vector

_ONE_BITS = 1023 << 52
_LOW_HALF = (1 << 32) - 1
# SplitMix64's increment and multipliers (Steele, Lea and Flood).
_GOLDEN, _FIRST, _SECOND = (np.uint64(k) for k in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


@inline
def mix(stream: int, index: int) -> int:
    """64 well-mixed bits: a draw, a hash, or the name of a substream."""
    z = np.uint64(stream) + (np.uint64(index) + np.uint64(1)) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return np.int64(z ^ (z >> np.uint64(31)))  # type: ignore[return-value]


@inline
def mix_number(stream: int, number: float) -> int:
    """Adding zero makes -0.0 and 0.0 one number."""
    return mix(stream, to_bits(number + 0.0))


@inline
def uniform(bits: int) -> float:
    """A number strictly between 0 and 1 from the low 32 bits."""
    return from_bits(_ONE_BITS | ((bits & _LOW_HALF) << 20) | (1 << 19)) - 1.0


@kernel
def fill_normal(out: Matrix, rows: int, stream: int, start: int, lanes: int, ahead: Vector | None = None) -> None:
    """Standard normal draws by Box and Muller's method, from draw `start` on.

    `out` needs room for an even number of rows. Meanwhile it fetches `ahead` into the cache.
    """
    for row in range(0, rows, 2):
        first, second, substream = out[row], out[row + 1], mix(stream, row)
        # Three short loops keep the processor fuller than one long chain of dependent operations.
        for lane in range(lanes):
            bits = mix(substream, start + lane)
            first[lane], second[lane] = uniform(bits), uniform(bits >> 32)
            prefetch(ahead, row // 2 * lanes + lane, (rows + 1) // 2 * lanes)
        for lane in range(lanes):
            first[lane] = -2.0 * log(first[lane])
        for lane in range(lanes):
            radius, (sine, cosine) = math.sqrt(first[lane]), sin_cos(second[lane])
            first[lane], second[lane] = radius * cosine, radius * sine
