"""Checks that a reading passes before it may touch a target."""

import numpy as np

from engine.jit import inline, kernel
from engine.model import Model
from engine.models.sensing import LARGEST_VALUE
from engine.readings import AT, TIME, VALUES, Outcome
from engine.structs import Codes, Matrix, Vector

LARGEST_TIME = 1e11
"""The year 5138 in seconds, but 1973 in milliseconds."""
LEAP = 60 * 86400.0

# What is remembered of the stream: its newest stamp, and the stamp just before if that one leapt.
_NEWEST, _LEAPT = range(2)


def new_stream() -> Vector:
    return np.full(2, np.nan)


@inline
def _check(model: Model, readings: Matrix, row: int) -> Outcome:
    if not 0 <= readings[TIME, row] < LARGEST_TIME:
        return Outcome.BAD_TIME
    count, observed, bad = len(model.lowest), False, False
    for index in range(count):
        value = readings[VALUES + index, row]
        observed |= not np.isnan(value)
        bad |= (value < model.lowest[index]) | (value > model.highest[index])
        bad |= abs(readings[VALUES + count + index, row]) > LARGEST_VALUE
    for field in range(AT, VALUES):
        bad |= abs(readings[field, row]) > LARGEST_VALUE
    return Outcome.BAD_VALUE if bad else Outcome.APPLIED if observed else Outcome.NO_VALUES


@inline
def _leaps_alone(stream: Vector, times: Vector, row: int) -> bool:
    """Far past the stream's newest stamp, with no other such stamp beside it."""
    t, before, limit = times[row], stream[_LEAPT], stream[_NEWEST] + LEAP
    stream[_LEAPT] = t if t > limit else np.nan
    if not t > limit:
        return False
    after = times[row + 1] if row + 1 < len(times) else np.nan
    return not ((before >= 0 and before != t) or (limit < after < LARGEST_TIME and after != t))


@kernel
def screen(
    model: Model, stream: Vector, readings: Matrix, outcomes: Codes, start: int, stop: int, latest: float
) -> None:
    """Refuse the bad among the rows still marked APPLIED. `latest` is the last credible stamp, NaN with no clock."""
    times = readings[TIME]
    for row in range(start, stop):
        if outcomes[row] != Outcome.APPLIED:
            continue
        outcome = _check(model, readings, row)
        if outcome == Outcome.APPLIED:
            if _leaps_alone(stream, times, row) if np.isnan(latest) else times[row] > latest:
                outcome = Outcome.FUTURE
            elif not times[row] <= stream[_NEWEST]:
                stream[_NEWEST] = times[row]
        outcomes[row] = outcome
