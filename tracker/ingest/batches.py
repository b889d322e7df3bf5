"""Observations as the arrays that the engine absorbs, and the reason for each refusal."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from engine.models.sensing import LARGEST_VALUE, Value
from engine.readings import AT, SENSOR, TIME, VALUES, Outcome, blank_readings
from engine.screening import LARGEST_TIME
from engine.structs import Codes, Integers, Matrix, Vector
from tracker.ingest.fields import read_at, read_number, read_sensor, read_time, spread_std
from tracker.ingest.ids import Keys, id_text

_PLAIN_NUMBERS = {float, int, type(None)}
_REASONS = {
    Outcome.DUPLICATE: "the same id, sensor, t and values were absorbed before",
    Outcome.TOO_LATE: "t is further behind the target's newest than time.late_seconds and late_observations allow",
    Outcome.FUTURE: "t is far in the future",
    Outcome.NO_FIX: "a track starts at an observation that fixes its position, and this one does not",
    Outcome.DIVERGED: "the filter's numbers would not stay finite; the track is unchanged",
    Outcome.AT_CAPACITY: "there is no room for another target; raise targets.capacity",
}


@dataclass
class Batch:
    """Rows whose outcome is APPLIED are still to be absorbed."""

    keys: Integers
    readings: Matrix
    outcomes: Codes
    ids: list[str] = field(default_factory=list)
    reasons: dict[int, str] = field(default_factory=dict)

    @staticmethod
    def blank(values: int, count: int) -> "Batch":
        return Batch(
            np.zeros(count, np.int64), blank_readings(values, count), np.full(count, Outcome.APPLIED, np.uint8)
        )

    def refuse(self, row: int, outcome: Outcome, reason: str) -> None:
        if row not in self.reasons:
            self.outcomes[row], self.reasons[row] = outcome, reason


class BatchReader:
    """Checks types, a column at a time. Ranges are the engine's to check."""

    def __init__(self, values: Sequence[Value], capacity: int) -> None:
        self.values = values
        self.keys = Keys(2 * capacity)

    def read(self, observations: Sequence[dict[str, Any]]) -> Batch:
        def column(name: str) -> list[Any]:
            return [observation.get(name) for observation in observations]

        batch = Batch.blank(len(self.values), len(observations))
        self.read_ids(batch, column("id"))
        self.read_times(batch, column("t"))
        for index, value in enumerate(self.values):
            self.read_numbers(batch, VALUES + index, value.name, column(value.name))
        given = set().union(*observations)
        if "sensor" in given:
            self.read_sensors(batch, column("sensor"))
        if "at" in given:
            batch.readings[AT:VALUES] = np.transpose(_each(batch, read_at, column("at"), [math.nan] * 3))
        if "std" in given:
            present = (~np.isnan(batch.readings[VALUES : VALUES + len(self.values)])).T.tolist()
            spread = (spread_std(std, self.values, there) for std, there in zip(column("std"), present, strict=True))
            for index, stated in enumerate(zip(*spread, strict=True)):
                self.read_numbers(batch, VALUES + len(self.values) + index, "std", stated)
        return batch

    def read_ids(self, batch: Batch, ids: Sequence[Any]) -> None:
        if set(map(type, ids)) <= {str, int}:
            try:
                batch.ids = list(map(str, ids))
                batch.keys[:] = list(map(self.keys.__getitem__, batch.ids))
                return
            except ValueError:
                pass  # One of them is bad; the loop below finds which.
        batch.ids = _each(batch, id_text, ids, "", Outcome.BAD_ID)
        batch.keys[:] = [self.keys[text] if text else 0 for text in batch.ids]

    def read_times(self, batch: Batch, times: Sequence[Any]) -> None:
        if not _copy_plain(batch.readings[TIME], times) or None in times:
            batch.readings[TIME] = _each(batch, read_time, times, math.nan, Outcome.BAD_TIME)

    def read_numbers(self, batch: Batch, place: int, name: str, numbers: Sequence[Any]) -> None:
        if not _copy_plain(batch.readings[place], numbers):
            batch.readings[place] = _each(batch, partial(read_number, name), numbers, math.nan)

    def read_sensors(self, batch: Batch, sensors: Sequence[Any]) -> None:
        batch.readings[SENSOR] = _each(batch, read_sensor, sensors, math.nan)

    def reason(self, batch: Batch, row: int) -> str:
        """Why a row was refused, here or by the engine."""
        outcome, reading = Outcome(batch.outcomes[row]), batch.readings[:, row]
        if row in batch.reasons:
            return batch.reasons[row]
        if outcome == Outcome.NO_VALUES:
            return f"none of the values {', '.join(value.name for value in self.values)} is given"
        if outcome == Outcome.BAD_TIME:
            hint = "; is it in milliseconds?" if reading[TIME] >= LARGEST_TIME else ""
            return f"t must be epoch seconds from 0 to {LARGEST_TIME:g}, got {reading[TIME]:.15g}{hint}"
        if outcome == Outcome.BAD_VALUE:
            for value, given in zip(self.values, reading[VALUES:], strict=False):
                if given < value.lowest or given > value.highest:
                    return f"{value.name} must be from {value.lowest:g} to {value.highest:g}, got {given:g}"
            return f"at and std must be no larger than {LARGEST_VALUE:g}"
        return _REASONS[outcome]


def _copy_plain(out: Vector, column: Sequence[Any]) -> bool:
    """Copy a column in one call if it holds only finite numbers and nulls, as nearly all do."""
    if not set(map(type, column)) <= _PLAIN_NUMBERS:
        return False
    try:
        out[:] = column
    except OverflowError:
        return False
    finite = int(np.count_nonzero(np.isfinite(out)))
    return finite == len(out) or finite + column.count(None) == len(out)


def _each(
    batch: Batch, read: Callable[[Any], Any], column: Sequence[Any], blank: Any, outcome: Outcome = Outcome.BAD_VALUE
) -> list[Any]:
    results = []
    for row, given in enumerate(column):
        try:
            results.append(read(given))
        except ValueError as error:
            batch.refuse(row, outcome, str(error))
            results.append(blank)
    return results
