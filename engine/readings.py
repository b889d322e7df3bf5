"""The numbers of one observation, and what can become of it.

A reading is a column of floats: time, sensor, the sensor's position, then the model's m values and
their m stated standard deviations. NaN marks whatever was not given.
"""

from enum import IntEnum

import numpy as np

from engine.jit import kernel
from engine.random import mix, mix_number
from engine.structs import Matrix, Vector

TIME, SENSOR, AT, VALUES = 0, 1, 2, 5


class Outcome(IntEnum):
    """What became of an observation. The first three mean that it was absorbed."""

    STARTED = 0
    APPLIED = 1
    REPLAYED = 2
    DUPLICATE = 3
    TOO_LATE = 4
    IMPOSSIBLE = 5
    FUTURE = 6
    NO_FIX = 7
    DIVERGED = 8
    AT_CAPACITY = 9
    NO_VALUES = 10
    BAD_TIME = 11
    BAD_VALUE = 12
    BAD_ID = 13
    UNREADABLE = 14


LAST_ABSORBED = int(Outcome.REPLAYED)


def reading_size(values: int) -> int:
    return VALUES + 2 * values


def blank_readings(values: int, count: int) -> Matrix:
    return np.full((reading_size(values), count), np.nan)


@kernel
def digest(reading: Vector) -> int:
    """Equal for two deliveries of one observation: a hash of all but the stated noise.

    It is smaller for a reading with more values, which is thus the first of its instant to start a track.
    """
    result = absent = 0
    for field in range((len(reading) + VALUES) // 2):
        if not np.isnan(reading[field]):
            result = mix_number(mix(result, field), reading[field])
        elif field >= VALUES:
            absent += 1
    return min(absent, 127) << 56 | result & (1 << 56) - 1
