"""Transitions over any length of time from a table, with no matrix power or exponential per observation.

Time is counted in ticks. Rung 16 p + d of a ladder is the transition over d * 16^p ticks, so a gap takes one
rung for each hexadecimal digit of its length. A model in discrete time has its step as the tick.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from engine.jit import shared
from engine.structs import Cube, Matrix, Vector

Time = TypeVar("Time", float, Vector)

FINE_TICK = 2.0**-24
"""The tick of a model in continuous time: finer than a float can give a present-day epoch stamp."""
RADIX, DIGIT_BITS = 16, 4
PLACES = 16
ANY_GAP = RADIX**PLACES - 1
_SETTLED = 1e-15
_MOST_TICKS = 2.0**62


@shared
def ticks_at(t: Time, tick: float) -> Time:
    return np.minimum(np.floor(t * (1 / tick) + 0.5), _MOST_TICKS)  # type: ignore[no-any-return]


@shared
def ticks_before(t: Time, dt: Time, tick: float) -> Time:
    """Stamps are rounded, not gaps, so that the total does not depend on the observations in between."""
    return ticks_at(t, tick) - ticks_at(t - dt, tick)


@shared
def lowest_rung(ticks: int) -> tuple[int, int]:
    """The rung of the lowest digit that is not zero, and the ticks that are left after it."""
    place = 0
    while ticks and not (ticks >> DIGIT_BITS * place) & (RADIX - 1):
        place += 1
    digit = (ticks >> DIGIT_BITS * place) & (RADIX - 1)
    return RADIX * place + digit, ticks - (digit << DIGIT_BITS * place)


def build_ladder(
    identity: Matrix,
    then: Callable[[Cube, Matrix], Cube],
    direct: Callable[[float], Matrix | None],
    longest: int = ANY_GAP,
) -> Cube:
    """`direct(ticks)` gives the transition where it can be had accurately, and for one tick at least.

    `then` follows each of several transitions by another. Rungs that the `longest` gap does not need may be left off.
    """
    places = max(-(-longest.bit_length() // DIGIT_BITS), 1)
    rungs = np.empty((places, RADIX + 1, *identity.shape))
    rungs[:, 0] = identity
    # An unstable model overflows on the top rungs, which only an absurd gap reaches.
    with np.errstate(over="ignore", invalid="ignore"):
        for place, own in enumerate(rungs):
            exact = direct(float(RADIX**place))
            own[1] = rungs[place - 1, RADIX] if exact is None else exact
            if longest <= 1:
                return np.asarray(own[:2])
            if place and (abs(own[1] - rungs[place - 1, 1]) <= _SETTLED * abs(own[1])).all():
                rungs[place:] = rungs[place - 1]
                break
            for done in 1, 2, 4, 8:
                own[done + 1 : 2 * done + 1] = then(own[1 : done + 1], own[done])
    return rungs[:, :RADIX].reshape(-1, *identity.shape)
