"""Transitions over any length of time from a table, with no matrix power or exponential per observation.

Time is counted in ticks. Rung 16 p + d of a ladder is the transition over d * 16^p ticks, so a gap takes one
rung for each hexadecimal digit of its length. A model in discrete time has its step as the tick.
"""

from collections.abc import Callable

import numpy as np

from engine.jit import shared
from engine.structs import Cube, Matrix

FINE_TICK = 2.0**-24
"""The tick of a model in continuous time: finer than a float can give a present-day epoch stamp."""
RADIX, DIGIT_BITS = 16, 4
_PLACES = 16
_MOST_TICKS = 2.0**62


@shared
def ticks_at(t: float, tick: float) -> float:
    return min(np.floor(t * (1 / tick) + 0.5), _MOST_TICKS)


@shared
def ticks_before(t: float, dt: float, tick: float) -> float:
    """Stamps are rounded, not gaps, so that the total does not depend on the observations in between."""
    return ticks_at(t, tick) - ticks_at(t - dt, tick)


def build_ladder(
    identity: Matrix, then: Callable[[Matrix, Matrix], Matrix], direct: Callable[[float], Matrix | None]
) -> Cube:
    """`direct(ticks)` gives the transition where it can be had accurately, and for one tick at least."""
    rungs, unit = [], identity
    # An unstable model overflows on the top rungs, which only an absurd gap reaches.
    with np.errstate(over="ignore", invalid="ignore"):
        for place in range(_PLACES):
            if (exact := direct(float(RADIX**place))) is not None:
                unit = exact
            rung = identity
            for _ in range(RADIX):
                rungs.append(rung)
                rung = then(rung, unit)
            unit = rung
    return np.array(rungs)
