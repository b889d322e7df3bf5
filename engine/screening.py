"""Checks that a reading passes before it may touch a target."""

from collections.abc import Sequence

import numpy as np

from engine.jit import entry, inline, kernel
from engine.models.declarations import LARGEST_VALUE, Value
from engine.random import mix_number, uniform
from engine.readings import AT, TIME, VALUES, Outcome
from engine.structs import Codes, Flags, Integers, Matrix, Struct, Vector

LARGEST_TIME = 1e11
"""The year 5138 in seconds, but 1973 in milliseconds."""
LEAP = 60 * 86400.0

# What is remembered of the stream: its newest stamp, and a digest of the row just before if that one leapt.
_NEWEST, _LEAPT = range(2)
# Marks on rows that are being checked, above every outcome, and the outcome that each ends as.
_UNSEEN, _SEEN, _OUT_OF_RANGE = np.arange(128, 131, dtype=np.uint8)
_VERDICTS = np.array([Outcome.NO_VALUES, Outcome.APPLIED, Outcome.BAD_VALUE], np.uint8)
_BAD_TIME = np.uint8(Outcome.BAD_TIME)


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
def _check(limits: Limits, readings: Matrix, outcomes: Codes, start: int, stop: int) -> None:
    """A field at a time, in loops that vectorise. Each loop overrules those before it."""
    count, rows, marks = len(limits.lowest), stop - start, outcomes[start:stop]
    for row in range(rows):
        marks[row] = _UNSEEN if marks[row] == Outcome.APPLIED else marks[row]
    for index in range(count):
        values = readings[VALUES + index][start:stop]
        for row in range(rows):
            marks[row] = _SEEN if marks[row] == _UNSEEN and not np.isnan(values[row]) else marks[row]
    for field in range(AT, len(readings)):
        numbers, index, lowest, highest, whole = (
            readings[field][start:stop],
            field - VALUES,
            -LARGEST_VALUE,
            LARGEST_VALUE,
            False,
        )
        if 0 <= index < count:
            lowest, highest, whole = limits.lowest[index], limits.highest[index], limits.whole[index]
        for row in range(rows):
            number = numbers[row]
            bad = (number < lowest) | (number > highest) | (whole & (number > np.floor(number)))
            marks[row] = _OUT_OF_RANGE if bad & (marks[row] >= _UNSEEN) else marks[row]
    times = readings[TIME][start:stop]
    for row in range(rows):
        if marks[row] >= _UNSEEN:
            marks[row] = _VERDICTS[marks[row] - _UNSEEN] if 0 <= times[row] < LARGEST_TIME else _BAD_TIME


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
    _check(limits, readings, outcomes, start, stop)
    for row in range(start, stop):
        if outcomes[row] == Outcome.APPLIED:
            if _leaps_alone(stream, keys, times, row) if np.isnan(latest) else times[row] > latest:
                outcomes[row] = Outcome.FUTURE
            elif not times[row] <= stream[_NEWEST]:
                stream[_NEWEST] = times[row]
