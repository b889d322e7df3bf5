"""Observations as the arrays that the engine absorbs, and the reason for each refusal."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from engine.models.declarations import LARGEST_VALUE
from engine.readings import AT, SENSOR, TIME, VALUES, Outcome, blank_readings, spread_stds
from engine.screening import LARGEST_TIME
from engine.structs import Codes, Integers, Matrix, Vector
from tracker.config.named import NamedModel
from tracker.config.noise import sensor_number
from tracker.config.units import TIME_UNITS
from tracker.ingest.fields import copy_plain, read_at, read_each, read_number, read_time, read_value
from tracker.ingest.ids import LONGEST_ID, Keys, id_text
from tracker.ingest.mapping import Mapped
from tracker.ingest.places import Places

_MOST_NAMES, _LONGEST_NAME = 65_536, 64
_NOWHERE = [math.nan] * 3
_PENDING = np.array([Outcome.APPLIED], np.uint8)
_REASONS = {
    Outcome.DUPLICATE: "the same id, sensor, t and values were absorbed before",
    Outcome.TOO_LATE: "t = {t:.15g} is behind the target's newest by more than the config's [time] allows",
    Outcome.OUTLIER: "it lies too far from where the track expects it",
    Outcome.IMPOSSIBLE: "the model gives this observation no chance at all",
    Outcome.FUTURE: "t = {t:.15g} is far in the future",
    Outcome.NO_FIX: "a track starts at an observation that fixes its position, and this one does not",
    Outcome.DIVERGED: "the filter's numbers would not stay finite",
    Outcome.AT_CAPACITY: "every place is held by an established target; raise targets.capacity",
}
_OF_DETECTIONS = {
    Outcome.DUPLICATE: "the scan has the same detection twice",
    Outcome.NO_FIX: "the detection lacks one of the values that give its position",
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
        return Batch(np.zeros(count, np.int64), blank_readings(values, count), _PENDING.repeat(count))

    @staticmethod
    def of(readings: Matrix, keys: Integers | int) -> "Batch":
        count = readings.shape[1]
        return Batch(np.full(count, keys, np.int64), np.ascontiguousarray(readings), _PENDING.repeat(count))

    def refuse(self, row: int, outcome: Outcome, reason: str) -> None:
        if row not in self.reasons:
            self.outcomes[row], self.reasons[row] = outcome, reason

    def each(
        self, read: Callable[[Any], Any], column: Sequence[Any], blank: Any, outcome: Outcome = Outcome.BAD_VALUE
    ) -> list[Any]:
        return read_each(read, column, blank, lambda row, reason: self.refuse(row, outcome, reason))


class BatchReader:
    """Checks types, a column at a time. Ranges are the engine's to check."""

    def __init__(self, named: NamedModel, capacity: int) -> None:
        self.named, self.values = named, named.values
        self._stated = VALUES + len(self.values)
        by_name = {name: [i for i, value in enumerate(self.values) if value.name == name] for name in named.value_names}
        self._shared = [indices for indices in by_name.values() if len(indices) > 1]
        self._units = np.unique([value.noise_unit for value in self.values], return_inverse=True)[1]
        known = named.feed.places if named.feed else None
        self.places = Places(known and {name: read_at(at) for name, at in known.items()}, named.needing_places)
        self._located = [i for i, each in enumerate(self.values) if each.name in self.places.located]
        self.keys = Keys(2 * capacity)
        self.sensor_names: dict[float, str] = {}
        """Of the latest devices, by the number that stands for each in a reading."""

    def plain_places(self) -> dict[str, int]:
        """By name, the field of a reading for each value that is a number, only one sensor's, and needs no place."""
        others = {*self._located, *(index for indices in self._shared for index in indices)}
        return {each.name: VALUES + i for i, each in enumerate(self.values) if not (each.symbols or i in others)}

    def read(self, observations: Sequence[dict[str, Any]]) -> Batch:
        names = {"id", "t", *set().union(*observations)}
        return self.read_mapped(
            Mapped(len(observations), {name: [each.get(name) for each in observations] for name in names})
        )

    def read_mapped(self, mapped: Mapped) -> Batch:
        batch, columns = self._with_faults(mapped), mapped.columns
        self.read_ids(batch, columns["id"])
        self.read_times(batch, columns["t"])
        self._read_all_values(batch, mapped)
        if "sensor" in columns:
            self.read_sensors(batch, columns["sensor"])
        if "at" in columns:
            batch.readings[AT:VALUES] = np.transpose(batch.each(read_at, columns["at"], _NOWHERE))
        self.route(batch)
        self._read_all_stds(batch, mapped)
        return batch

    def read_detections(self, mapped: Mapped) -> Batch:
        batch = self._with_faults(mapped)
        self._read_all_values(batch, mapped)
        self._read_all_stds(batch, mapped)
        return batch

    def _with_faults(self, mapped: Mapped) -> Batch:
        batch = Batch.blank(len(self.values), mapped.count)
        for row, (outcome, reason) in mapped.faults.items():
            batch.refuse(row, Outcome[outcome.upper()], reason)
        return batch

    def _read_all_values(self, batch: Batch, mapped: Mapped) -> None:
        for index, value in enumerate(self.values):
            if value.name in mapped.columns:
                self.read_values(batch, index, mapped.columns[value.name])

    def _read_all_stds(self, batch: Batch, mapped: Mapped) -> None:
        if "std" in mapped.columns:
            self.read_stds(batch, mapped.columns["std"])
        for index, value in enumerate(self.values):
            if value.name in mapped.stds:
                batch.readings[self._stated + index] = mapped.stds[value.name]

    def read_ids(self, batch: Batch, ids: Sequence[Any]) -> None:
        if (kinds := set(map(type, ids))) <= {str, int}:
            try:
                batch.ids = list(map(str, ids) if int in kinds else ids)
                batch.keys[:] = np.fromiter(map(self.keys.__getitem__, batch.ids), np.int64, len(ids))
                return
            except ValueError:
                pass  # One of them is bad; the loop below finds which.
        batch.ids = batch.each(id_text, ids, "", Outcome.BAD_ID)
        batch.keys[:] = [self.keys[text] if text else 0 for text in batch.ids]

    def read_times(self, batch: Batch, times: Sequence[Any]) -> None:
        if not copy_plain(batch.readings[TIME], times) or (isinstance(times, list) and None in times):
            batch.readings[TIME] = batch.each(read_time, times, math.nan, Outcome.BAD_TIME)

    def read_values(self, batch: Batch, index: int, column: Sequence[Any]) -> None:
        value = self.values[index]
        if value.symbols or not copy_plain(batch.readings[VALUES + index], column):
            batch.readings[VALUES + index] = batch.each(partial(read_value, value), column, math.nan)

    def route(self, batch: Batch) -> None:
        """Where several sensors report a value of one name, keep it only for the one that the row names."""
        for indices in self._shared:
            owners, places = [self.named.owners[index] for index in indices], VALUES + np.array(indices)
            named = np.array([batch.readings[SENSOR] == _number_of(owner) for owner in owners])
            for row in np.flatnonzero(~named.any(axis=0) & ~np.isnan(batch.readings[places[0]])).tolist():
                reason = (
                    f"sensor must be one of {', '.join(owners):.200}, which all report {self.values[indices[0]].name}"
                )
                batch.refuse(row, Outcome.BAD_VALUE, reason)
            batch.readings[places] = np.where(named, batch.readings[places], np.nan)

    def read_stds(self, batch: Batch, column: Sequence[Any]) -> None:
        """After the values. Each is a number, or a map by value name."""
        lone = np.full(len(column), np.nan)
        if not copy_plain(lone, column):
            plain = [None if isinstance(std, dict) else std for std in column]
            lone[:] = batch.each(partial(read_number, "std"), plain, math.nan)
            maps = [std if isinstance(std, dict) else {} for std in column]
            batch.readings[self._stated :] = np.transpose(
                batch.each(self._read_map, maps, [math.nan] * len(self.values))
            )
        self.spread_stds(batch, lone)

    def spread_stds(self, batch: Batch, lone: Vector) -> None:
        spread_stds(batch.readings, lone, self._units)

    def _read_map(self, stds: dict[Any, Any]) -> list[float]:
        for name in stds.keys() - self.named.value_names:
            raise ValueError(f"std names {name!r:.40}; expected {', '.join(self.named.value_names)}")
        return [read_number("std", stds.get(value.name)) for value in self.values]

    def read_sensors(self, batch: Batch, sensors: Sequence[Any]) -> None:
        batch.readings[SENSOR] = batch.each(self.read_sensor, sensors, math.nan)

    def place_sensors(self, batch: Batch, sensors: Sequence[Any]) -> None:
        """For the library's readings, which pass through no feed."""
        rows = np.flatnonzero(np.isnan(batch.readings[AT])).tolist()
        needed = np.isfinite(batch.readings[VALUES:][self._located]).sum(axis=0).astype(bool).tolist()
        places = read_each(
            lambda row: self.places.of(sensors[row], needed[row]) or _NOWHERE,
            rows,
            _NOWHERE,
            lambda index, reason: batch.refuse(rows[index], Outcome.BAD_VALUE, reason),
        )
        batch.readings[AT:VALUES, rows] = np.reshape(places, (-1, 3)).T

    def read_sensor(self, given: Any) -> float:
        if (number := _number_of(given)) not in self.sensor_names and given is not None:
            if len(self.sensor_names) >= _MOST_NAMES:
                self.sensor_names.clear()
            if len(name := str(given)) <= _LONGEST_NAME and name.isprintable():
                self.sensor_names[number] = name
        return number

    def reason(self, batch: Batch, row: int) -> str:
        """Why a row was refused, here or by the engine."""
        outcome, reading = Outcome(batch.outcomes[row]), batch.readings[:, row]
        if row in batch.reasons:
            return batch.reasons[row]
        if outcome == Outcome.NO_VALUES:
            return f"none of the values {', '.join(self.named.value_names)} is given"
        if outcome == Outcome.BAD_TIME:
            hint = _unit_hint(reading[TIME])
            return f"t must be epoch seconds from 0 to {LARGEST_TIME:g}, got {reading[TIME]:.15g}{hint}"
        if outcome == Outcome.BAD_VALUE:
            for value, given in zip(self.values, reading[VALUES:], strict=False):
                if given < value.lowest or given > value.highest:
                    return f"{value.name} must be from {value.lowest:g} to {value.highest:g}, got {given:g}"
                if value.whole and given % 1 > 0:
                    return f"{value.name} must be a whole number, got {given:g}"
            return f"at and std must be no larger than {LARGEST_VALUE:g}"
        if outcome == Outcome.DIVERGED and (fault := self.named.latest_fault()):
            return fault
        if self.named.views and outcome in _OF_DETECTIONS:
            return _OF_DETECTIONS[outcome]
        return _REASONS[outcome].format(t=reading[TIME])


def _number_of(given: Any) -> float:
    """A number that tells this device's readings from another's."""
    if given is None:
        return math.nan
    if isinstance(given, bool) or not isinstance(given, str | numbers.Integral):
        raise ValueError(f"sensor must be a string or an integer, got {given!r:.40}")
    if isinstance(given, str) and len(given) > LONGEST_ID:
        raise ValueError(f"sensor is longer than {LONGEST_ID} characters")
    return sensor_number(str(given))


def _unit_hint(t: float) -> str:
    for unit, name in ("ms", "milliseconds"), ("us", "microseconds"), ("ns", "nanoseconds"):
        if LARGEST_TIME / 1000 <= t * TIME_UNITS[unit] < LARGEST_TIME:
            return f'; is it in {name}? Then set feed.units.t = "{unit}"'
    return ""
