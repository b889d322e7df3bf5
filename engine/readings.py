"""The numbers of one observation, and what can become of it.

A reading is a column of floats: time, sensor, the sensor's position, then the model's m values and
their m stated standard deviations. NaN marks whatever was not given.
"""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from engine.cpu.pages import empty_matrix
from engine.jit import entry, inline
from engine.numerics.random import mix_number
from engine.structs import Integers, Matrix, Vector

TIME, SENSOR, AT, VALUES = 0, 1, 2, 5


class Outcome(IntEnum):
    """What became of an observation. The first four mean that it was absorbed."""

    STARTED = 0
    APPLIED = 1
    RESTARTED = 2
    REPLAYED = 3
    DUPLICATE = 4
    TOO_LATE = 5
    OUTLIER = 6
    IMPOSSIBLE = 7
    FUTURE = 8
    NO_FIX = 9
    DIVERGED = 10
    AT_CAPACITY = 11
    NO_VALUES = 12
    BAD_TIME = 13
    BAD_VALUE = 14
    BAD_ID = 15
    UNREADABLE = 16
    IGNORED = 17


OUTCOMES = list(Outcome)
"""By code, which is quicker than a call."""
LAST_ABSORBED = int(Outcome.REPLAYED)


def reading_size(values: int) -> int:
    return VALUES + 2 * values


def blank_readings(values: int, count: int) -> Matrix:
    """(field, row), with nothing given."""
    readings = empty_matrix(reading_size(values), count)
    readings.fill(np.nan)
    return readings


def values_of(readings: Matrix) -> Matrix:
    """A view of (field, row) readings as (value, row)."""
    return readings[VALUES : (len(readings) + VALUES) // 2]


def stated_of(readings: Matrix) -> Matrix:
    """The same of their stated stds."""
    return readings[(len(readings) + VALUES) // 2 :]


def by_pattern(values: Matrix) -> Iterator[tuple[Integers, Integers]]:
    """Each set of values that steps (columns) have, with those steps."""
    seen = ~np.isnan(values)
    order = np.lexsort(seen)
    for steps in np.split(order, np.flatnonzero(np.diff(seen[:, order]).any(axis=0)) + 1):
        yield np.flatnonzero(seen[:, steps[0]]), steps


@entry
def spread_stds(readings: Matrix, lone: Vector, units: Integers) -> None:
    """A row's lone number is the stated noise of its values in the unit of the first one present."""
    count = len(units)
    for row in range(len(lone)):
        first = 0
        while first < count - 1 and np.isnan(readings[VALUES + first, row]):
            first += 1
        for index in range(0 if np.isnan(lone[row]) else count):
            if units[index] == units[first]:
                readings[VALUES + count + index, row] = lone[row]


@inline
def digest(reading: Vector) -> int:
    """Equal for two deliveries of one observation: a hash of all but the stated noise."""
    result = 0
    for field in range((len(reading) + VALUES) // 2):
        if not np.isnan(reading[field]):
            result += mix_number(field, reading[field])
    return result


@inline
def rank(reading: Vector, precedence: Integers) -> int:
    """Orders the readings of one instant: those with the values of most precedence first, and then by digest."""
    lacking = 0
    for index in range(len(precedence)):
        lacking += precedence[index] * np.isnan(reading[VALUES + index])
    return lacking << 48 | digest(reading) & (1 << 48) - 1


@entry
def rank_all(readings: Matrix, precedence: Integers, ranks: Integers) -> None:
    for row in range(len(ranks)):
        ranks[row] = rank(readings[:, row], precedence)
