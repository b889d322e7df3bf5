"""Checks that a reading passes before it may touch a target."""

from collections.abc import Sequence

import numpy as np

from engine.jit import entry, inline, kernel, one_lane
from engine.models.declarations import LARGEST_VALUE, Value
from engine.numerics.lanes import count_numbers
from engine.numerics.random import mix_number, uniform
from engine.readings import AT, TIME, VALUES, Outcome
from engine.structs import Codes, Flags, Integers, Matrix, Struct, Vector

LARGEST_TIME = 1e11
"""The year 5138 in seconds, but 1973 in milliseconds."""
LEAP = 60 * 86400.0
"""Seconds past the stream's newest stamp, beyond which a lone stamp is refused where no clock is read."""

# What is remembered of the stream: its newest stamp, and a digest of the row just before if that one leapt.
_NEWEST, _LEAPT = range(2)


class Limits(Struct):
    """What each value may be."""

    lowest: Vector
    highest: Vector
    whole: Flags

    @staticmethod
    def of(values: Sequence[Value]) -> "Limits":
        lowest, highest = np.array([[value.lowest for value in values], [value.highest for value in values]], float)
        return Limits(lowest, highest, np.array([value.whole for value in values]))


def new_stream() -> Vector:
    return np.full(2, np.nan)


@kernel
def _check(limits: Limits, readings: Matrix, outcomes: Codes, start: int, rows: int) -> None:
    """A field at a time. Each is first counted over, which is quick and nearly always finds nothing."""
    count, marks, times = len(limits.lowest), outcomes[start:], readings[TIME][start:]
    if count_numbers(times, rows) < rows:
        for row in range(rows):
            _refuse(marks, row, np.isnan(times[row]), Outcome.BAD_TIME)
    _refuse_outside(marks, times, 0.0, LARGEST_TIME, False, Outcome.BAD_TIME, rows)
    for field in range(AT, len(readings)):
        index, lowest, highest, whole = field - VALUES, -LARGEST_VALUE, LARGEST_VALUE, False
        if 0 <= index < count:
            lowest, highest, whole = limits.lowest[index], limits.highest[index], limits.whole[index]
        _refuse_outside(marks, readings[field][start:], lowest, highest, whole, Outcome.BAD_VALUE, rows)
    if count_numbers(readings[VALUES][start:], rows) < rows:
        for row in range(rows):
            _refuse(marks, row, not count_numbers(readings[VALUES:, start + row], count), Outcome.NO_VALUES)


@inline
def _refuse_outside(
    marks: Codes, numbers: Vector, lowest: float, highest: float, whole: bool, outcome: Outcome, rows: int
) -> None:
    suspects = int(whole)
    for row in range(rows):
        suspects += (numbers[row] < lowest) | (numbers[row] > highest)
    for row in range(rows if suspects else 0):
        number = numbers[row]
        _refuse(marks, row, number < lowest or number > highest or (whole and number > np.floor(number)), outcome)


@inline
def _refuse(marks: Codes, row: int, bad: bool, outcome: Outcome) -> None:
    if bad and marks[row] == Outcome.APPLIED:
        marks[row] = outcome


@entry
def check(limits: Limits, readings: Matrix, outcomes: Codes) -> None:
    """Refuse what is out of range among the rows marked APPLIED."""
    _check(limits, readings, outcomes, 0, len(outcomes))


@inline
def _leaps_alone(stream: Vector, keys: Integers, times: Vector, row: int) -> bool:
    """Far past the stream's newest stamp, with no other such observation beside it. A repeat is no other."""
    before, limit = stream[_LEAPT], stream[_NEWEST] + LEAP
    stream[_LEAPT] = np.nan
    if not times[row] > limit:
        return False
    stream[_LEAPT] = own = _digest(keys, times, row)
    followed = row + 1 < len(times) and limit < times[row + 1] < LARGEST_TIME and _digest(keys, times, row + 1) != own
    return not (followed or (before >= 0 and before != own))


@inline
def _digest(keys: Integers, times: Vector, row: int) -> float:
    return uniform(mix_number(keys[row], times[row]))


@kernel
def screen(
    limits: Limits,
    stream: Vector,
    keys: Integers,
    readings: Matrix,
    outcomes: Codes,
    start: int,
    stop: int,
    latest: float,
) -> None:
    """Refuse the bad among the rows marked APPLIED. `latest` is the last credible stamp, NaN with no clock."""
    times = readings[TIME]
    if stop - start == 1:
        _check(limits, readings, outcomes, start, one_lane())
    else:
        _check(limits, readings, outcomes, start, stop - start)
    for row in range(start, stop):
        if outcomes[row] == Outcome.APPLIED:
            if _leaps_alone(stream, keys, times, row) if np.isnan(latest) else times[row] > latest:
                outcomes[row] = Outcome.FUTURE
            elif not times[row] <= stream[_NEWEST]:
                stream[_NEWEST] = times[row]
