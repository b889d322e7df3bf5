"""A `[feed]` at work: from rows of any shape to columns under the tracker's own names, in SI. It needs no engine."""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from tracker.config.feed import Feed
from tracker.ingest.fields import NO_TIME, copy_plain, read_at, read_each, read_number
from tracker.ingest.places import Places
from tracker.ingest.rows import ENCLOSING, Rows, Table, cells_of
from tracker.ingest.spellings import are_plain_labels, read_label, read_spelled
from tracker.ingest.times import Times

Numbers = NDArray[np.float64]

_POSITIONS = "lat", "lon", "x", "y", "range"
# A circular Gaussian holds the share p within sqrt(-2 ln(1 - p)) standard deviations.
_STD_FROM: dict[str, Callable[[Numbers], Numbers]] = {
    "std": lambda std: std,
    "variance": np.sqrt,
    "r68": lambda radius: radius / math.sqrt(-2 * math.log(0.32)),
    "r95": lambda radius: radius / math.sqrt(-2 * math.log(0.05)),
}


@dataclass
class Mapped:
    count: int
    columns: dict[str, Any] = field(default_factory=dict)
    """As the fields of an observation: lists with None, or arrays with NaN, for what is absent."""
    stds: dict[str, Numbers] = field(default_factory=dict)
    faults: dict[int, tuple[str, str]] = field(default_factory=dict)
    """By row, the name of its outcome and the reason."""

    def each(self, read: Callable[[Any], Any], column: Sequence[Any], outcome: str = "bad_value") -> list[Any]:
        return read_each(read, column, None, lambda row, reason: self.faults.setdefault(row, (outcome, reason)))

    def observation(self, row: int) -> dict[str, Any]:
        """As a message of the tracker's own."""

        def present(columns: dict[str, Any]) -> dict[str, Any]:
            cells = {
                name: each.item(row) if isinstance(each, np.ndarray) else each[row] for name, each in columns.items()
            }
            return {name: cell for name, cell in cells.items() if cell is not None and cell == cell}

        observation = present(self.columns)
        stds = {name: std for name, std in present(self.stds).items() if name in observation}
        return observation | ({"std": stds} if stds else {})


class FeedMapping:
    """`values` are the model's. The `symbolic` ones are words, and the `located` need their sensor's position."""

    def __init__(
        self, feed: Feed, values: Sequence[str], symbolic: Collection[str] = (), located: Collection[str] = ()
    ) -> None:
        self.feed, self._symbolic, self.foreign = feed, symbolic, feed.is_foreign
        self.values = {name: feed.values.get(name.lower(), []) if feed.values else [name] for name in values}
        """The fields of each, of which the first that is present counts."""
        self.id = ["id"] if feed.id is None else feed.id
        self.t = ["t"] if feed.t is None else feed.t
        # Where the values have other names, a field that is called `at` or `std` need not mean what ours do.
        own = {name: [] if feed.values else [name] for name in ("sensor", "at", "std")}
        self.sensor = own["sensor"] if feed.sensor is None else feed.sensor
        self.at = own["at"] if feed.at is None else feed.at
        self._places = Places(feed.places, located, self.at, self.sensor)
        self._std = [] if feed.accuracy or feed.std else own["std"]
        self.accurate = [name for name in values if name in _POSITIONS] or list(values[:1])
        """The values that `accuracy` speaks of."""
        self._times = {spelled: Times(feed, spelled=spelled) for spelled in (False, True)}
        self._only = {name: set(map(_as_code, codes)) for name, codes in feed.only.items()}

    @property
    def wanted(self) -> list[str]:
        """The fields for the id, the time and the values."""
        return [*self.id, *self.t, *(name for fields in self.values.values() for name in fields)]

    @np.errstate(over="ignore", invalid="ignore")
    def apply(self, rows: Rows) -> Mapped:
        mapped = Mapped(len(rows))
        self._filter(rows, mapped)
        mapped.columns["id"], mapped.columns["t"] = self._ids(rows, mapped), self._stamps(rows, mapped)
        self._map_values(rows, mapped)
        needing_place = np.zeros(len(rows), bool)
        for name in mapped.columns.keys() & self._places.located:
            needing_place |= ~np.isnan(mapped.columns[name])
        self._map_sensors(rows, mapped, needing_place)
        return mapped

    @np.errstate(over="ignore", invalid="ignore")
    def apply_to_looks(self, rows: Rows) -> Mapped:
        """What scans say of themselves. A filter on the enclosing message is one on the scan."""
        mapped = Mapped(len(rows))
        self._filter(rows, mapped, lambda name: name.startswith((ENCLOSING, "topic")))
        mapped.columns["t"] = self._stamps(rows, mapped)
        self._map_sensors(rows, mapped, np.full(len(rows), bool(self._places.located)))
        mapped.columns["heading"] = self._value(rows, mapped, "heading", [self.feed.heading or "heading"])
        return mapped

    @np.errstate(over="ignore", invalid="ignore")
    def apply_to_detections(self, rows: Rows) -> Mapped:
        mapped = Mapped(len(rows))
        self._filter(rows, mapped)
        self._map_values(rows, mapped)
        return mapped

    def _map_values(self, rows: Rows, mapped: Mapped) -> None:
        feed = self.feed
        for name, fields in self.values.items():
            if (column := self._value(rows, mapped, name, fields)) is not None:
                mapped.columns[name] = column
        if self._std and (stds := rows.column("std")) is not None:
            mapped.columns["std"] = self._numbers(rows, mapped, "std", "std") if isinstance(rows, Table) else stds
        if feed.accuracy:
            std = _STD_FROM[feed.accuracy_is](self._stated(rows, mapped, "accuracy", feed.accuracy))
            mapped.stds = dict.fromkeys(self.accurate, std * feed.factor("accuracy"))
        for name in self.values:
            if source := feed.std.get(name.lower()):
                mapped.stds[name] = self._stated(rows, mapped, "std", source) * abs(feed.factor(name))

    def _map_sensors(self, rows: Rows, mapped: Mapped, needing_place: NDArray[np.bool_]) -> None:
        if (sensors := self._labels(rows, mapped, self.sensor, "bad_value")) is not None:
            mapped.columns["sensor"] = sensors
        if (places := self._stated_places(rows, mapped)) is not None:
            mapped.columns["at"] = places
        if self._places and None in (places := places or [None] * mapped.count):
            readings = zip(places, sensors or [None] * mapped.count, needing_place.tolist(), strict=True)
            mapped.columns["at"] = mapped.each(
                lambda each: self._places.of(each[1], each[2]) if each[0] is None else each[0], list(readings)
            )

    def _is_spelled(self, rows: Rows) -> bool:
        """Whether numbers may come as text. The tracker's own messages are held to their types."""
        return self.foreign or isinstance(rows, Table)

    def _filter(self, rows: Rows, mapped: Mapped, applies: Callable[[str], bool] = bool) -> None:
        for name in filter(applies, self._only):
            for row, given in enumerate(cells_of(rows, name)):
                if _as_code(given) not in self._only[name]:
                    mapped.faults.setdefault(row, ("ignored", f"{name} is {given!r:.40}, which feed.only leaves out"))
        for name in filter(applies, self.feed.needs):
            for row, given in enumerate(cells_of(rows, name)):
                if given is None or given == "":
                    mapped.faults.setdefault(row, ("ignored", f"it lacks {name}, which feed.needs asks for"))

    def _ids(self, rows: Rows, mapped: Mapped) -> list[Any]:
        ids = self._labels(rows, mapped, self.id, "bad_id")
        if ids is not None and (isinstance(rows, Table) or None not in ids):
            return ids
        ids = ids or [None] * len(rows)
        for row in (row for row, id in enumerate(ids) if id is None):
            if self.feed.id:
                mapped.faults.setdefault(row, ("bad_id", f"id is missing, and is looked for in {', '.join(self.id)}"))
            else:
                ids[row] = rows.envelope(row).id
        return ids

    def _labels(self, rows: Rows, mapped: Mapped, fields: list[str], outcome: str) -> list[Any] | None:
        columns = [rows.column(name) for name in fields]
        parts = [column for column in columns if column is not None]
        if not parts or len(parts) < len(fields):
            return None
        if isinstance(rows, Table):
            parts = [part if are_plain_labels(part) else mapped.each(read_label, part, outcome) for part in parts]
        return _joined(parts, "/")

    def _stamps(self, rows: Rows, mapped: Mapped) -> Numbers:
        feed, times, stamps = self.feed, self._times[self._is_spelled(rows)], np.full(len(rows), np.nan)
        parts = [cells_of(rows, name) for name in self.t]
        if parts:
            column, decimal = self._known("t", _joined(parts, " ")), feed.decimal or rows.decimal(self.t[0])
            if not feed.time_format and _copy(stamps, column, rows, decimal):
                stamps = times.scaled(stamps)
            else:
                if len(rows) and (arrival := rows.envelope(0).arrival) is not None:
                    times.latest = arrival - feed.time_offset_seconds
                stamps[:] = mapped.each(partial(times.read, decimal=decimal), column, "bad_time")
        missing = np.flatnonzero(np.isnan(stamps)).tolist()
        stamps += feed.time_offset_seconds
        for row in missing:
            if (arrival := rows.envelope(row).arrival) is None:
                mapped.faults.setdefault(row, ("bad_time", NO_TIME))
            else:
                stamps[row] = arrival
        if feed.age:
            # To the millisecond, so that a fix has the same stamp in each snapshot that repeats it.
            age = np.nan_to_num(self._numbers(rows, mapped, "age", feed.age)) * feed.factor("age")
            stamps = np.round(stamps - age, 3)
        return stamps

    def _value(self, rows: Rows, mapped: Mapped, name: str, fields: list[str]) -> Any:
        if not fields:
            return None
        if name in self._symbolic:
            words = self._labels(rows, mapped, fields[:1], "bad_value")
            return words and self._known(name, words)
        numbers = self._numbers(rows, mapped, name, fields[0])
        for other in fields[1:]:
            numbers = np.where(np.isnan(numbers), self._numbers(rows, mapped, name, other), numbers)
        if side := self.feed.hemispheres.get(name.lower()):
            negative = [_as_code(each) in ("s", "w", "south", "west") for each in cells_of(rows, side)]
            numbers = np.where(negative, -abs(numbers), numbers)
        return numbers * factor if (factor := self.feed.factor(name)) != 1 else numbers

    def _numbers(self, rows: Rows, mapped: Mapped, name: str, source: str) -> Numbers:
        """In the feed's own unit."""
        numbers, column = np.full(len(rows), np.nan), rows.column(source)
        if column is None:
            return numbers
        decimal, spelled = self.feed.decimal or rows.decimal(source), self._is_spelled(rows)

        def read(given: Any) -> float:
            if spelled and isinstance(given, str):
                return read_spelled(name, given, decimal)
            return math.nan if spelled and given != given else read_number(name, given)

        if not _copy(numbers, column, rows, decimal):
            numbers[:] = mapped.each(read, self._known(name, column))
        for code in self.feed.unknown.get(name.lower(), ()):
            if not isinstance(code, str):
                numbers[numbers == code] = np.nan
        return numbers

    def _known(self, name: str, column: list[Any]) -> list[Any]:
        if not (codes := set(map(_as_code, self.feed.unknown.get(name.lower(), ())))):
            return column
        return [None if _as_code(given) in codes else given for given in column]

    def _stated(self, rows: Rows, mapped: Mapped, name: str, source: str) -> Numbers:
        """Devices write 0 or -1 for an accuracy that they do not know."""
        numbers = self._numbers(rows, mapped, name, source)
        return np.where(numbers > 0, numbers, np.nan)

    def _stated_places(self, rows: Rows, mapped: Mapped) -> list[Any] | None:
        factor = self.feed.factor("at")
        if len(self.at) > 1:
            given = np.column_stack([self._numbers(rows, mapped, "at", name) for name in self.at]) * factor
            return [None if all(map(math.isnan, place)) else place for place in given.tolist()]
        places = rows.column(self.at[0]) if self.at else None
        if places and (factor != 1 or isinstance(rows, Table)):
            return mapped.each(partial(_read_place, factor), places)
        return places


def _copy(out: Numbers, column: list[Any], rows: Rows, decimal: str | None) -> bool:
    """Copy a column in one call if all of it is plain numbers, as nearly always."""
    if not isinstance(rows, Table):
        return copy_plain(out, column)
    with suppress(msgspec.ValidationError):
        if decimal != ",":
            out[:] = np.fromiter(msgspec.convert(column, list[float], strict=False), float, len(out))
            return not np.isinf(out).any()
    return False


def _joined(parts: list[list[Any]], between: str) -> list[Any]:
    if len(parts) == 1:
        return parts[0]
    return [
        between.join(map(str, row)) if all(isinstance(each, str | int | float) for each in row) else None
        for row in zip(*parts, strict=True)
    ]


def _as_code(given: Any) -> str | None:
    """The same for a flag or a type in a config, in a message and in a cell."""
    return str(given).strip().lower().removesuffix(".0") if isinstance(given, str | int | float) else None


def _read_place(factor: float, given: Any) -> list[float] | None:
    if given is None or given == "":
        return None
    with suppress(ValueError):
        given = from_json(given.encode()) if isinstance(given, str) else given
    return [factor * each for each in read_at(given)]
