"""Input that has been split into rows and not yet understood: maps or lists from messages, or a table's cells."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple

from tracker.errors import ObservationError
from tracker.ingest.spellings import folded

_STEP = re.compile(r"\[(-?\d{1,9})\]|([^.[]+)")
_TOPIC = re.compile(r"topic(?:\[(-?\d{1,9})\])?")
_PART = re.compile(r"(.+)(\[\d\])")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")
ENCLOSING = "$."
_DEEPEST_SHOWN, _LONGEST_SHOWN = 6, 4


class Envelope(NamedTuple):
    """What came with a message. `source` names it in refusals; `id` and `arrival` stand in for an id and a time."""

    source: str
    id: str | None = None
    arrival: float | None = None
    topic: str | None = None
    number: int = 0
    """Its place in a stream."""


@dataclass
class Records:
    maps: list[dict[str, Any]] = field(default_factory=list)
    envelopes: list[Envelope] = field(default_factory=list)
    enclosing: list[Any] = field(default_factory=list)
    """For each map, the whole message that it is part of."""

    def __len__(self) -> int:
        return len(self.maps)

    def __getitem__(self, rows: slice) -> "Records":
        return Records(self.maps[rows], self.envelopes[rows], self.enclosing[rows])

    def add(self, record: dict[str, Any], envelope: Envelope, enclosing: Any) -> None:
        self.maps.append(record)
        self.envelopes.append(envelope)
        self.enclosing.append(enclosing)

    def extend(self, records: list[dict[str, Any]], envelope: Envelope, enclosing: Any) -> None:
        self.maps += records
        self.envelopes += [envelope] * len(records)
        self.enclosing += [enclosing] * len(records)

    def envelope(self, row: int) -> Envelope:
        return self.envelopes[row]

    def column(self, name: str) -> list[Any] | None:
        """None if no row has it."""
        if name.isidentifier() and name != "topic":
            column = list(map(dict.get, self.maps, repeat(name)))
        elif level := _TOPIC.fullmatch(name):
            topics = (
                envelope.topic or each.get("topic") for each, envelope in zip(self.maps, self.envelopes, strict=True)
            )
            column = [_level(topic, level[1]) for topic in topics]
        elif name.startswith(ENCLOSING):
            column = [look_up(each, name.removeprefix(ENCLOSING)) for each in self.enclosing]
        else:
            column = [look_up(each, name) for each in self.maps]
        return _unless_blank(column)

    def decimal(self, name: str) -> str | None:
        return None

    def names(self) -> list[str]:
        found = dict.fromkeys(path for each in self.maps for path in _paths("", each, 0))
        wholes = {id(whole): whole for each, whole in zip(self.maps, self.enclosing, strict=True) if whole is not each}
        outer = (path for whole in wholes.values() if isinstance(whole, dict) for path in _paths("", whole, 0))
        return [*found, *dict.fromkeys(ENCLOSING + path for path in outer)]


@dataclass
class Lists:
    """From messages of the tracker's own that are maps of lists, which stay columns."""

    columns: dict[str, list[Any]] = field(default_factory=dict)
    envelopes: list[Envelope] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.envelopes)

    def __getitem__(self, rows: slice) -> "Lists":
        return Lists({name: column[rows] for name, column in self.columns.items()}, self.envelopes[rows])

    def extend(self, columns: dict[str, list[Any]], envelope: Envelope) -> None:
        count = len(next(iter(columns.values())))
        for name in columns.keys() - self.columns.keys():
            self.columns[name] = [None] * len(self)
        for name, column in self.columns.items():
            column += columns.get(name) or [None] * count
        self.envelopes += [envelope] * count

    def envelope(self, row: int) -> Envelope:
        return self.envelopes[row]

    def column(self, name: str) -> list[Any] | None:
        return _unless_blank(self.columns.get(name, []))

    def decimal(self, name: str) -> str | None:
        return None

    def names(self) -> list[str]:
        return list(self.columns)


@dataclass(frozen=True)
class Header:
    """What the rows of one file share."""

    file: str
    names: list[str]
    decimals: list[str | None]
    """Each column's decimal mark, if that is known."""
    id: str
    """Of the one target, if no column has ids."""
    standard: bool = False
    """Whether the format itself fixes the columns' meanings and units."""

    def index(self, name: str) -> int | None:
        for spell in str, folded:
            places = [place for place, own in enumerate(self.names) if spell(own) == spell(name)]
            if len(places) > 1:
                raise ObservationError(f"columns {places[0] + 1} and {places[1] + 1} are both named {name}")
            if places:
                return places[0]
        return None


@dataclass
class Table:
    header: Header
    cells: list[list[str]]
    lines: list[int]

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, rows: slice) -> "Table":
        return replace(self, cells=self.cells[rows], lines=self.lines[rows])

    def envelope(self, row: int) -> Envelope:
        return Envelope(f"{self.header.file}:{self.lines[row]}", self.header.id)

    def column(self, name: str) -> list[Any] | None:
        if (place := self.header.index(name)) is not None:
            return list(map(itemgetter(place), self.cells))
        if (level := _TOPIC.fullmatch(name)) and level[1] and (topics := self.column("topic")) is not None:
            return [_level(topic, level[1]) for topic in topics]
        if (part := _PART.fullmatch(name)) and (cells := self.column(part[1])) is not None:
            return [look_up(cell, part[2]) for cell in cells]
        return None

    def decimal(self, name: str) -> str | None:
        return None if (place := self.header.index(name)) is None else self.header.decimals[place]

    def names(self) -> list[str]:
        return list(filter(None, self.header.names))


Rows = Records | Lists | Table


def _unless_blank(column: list[Any]) -> list[Any] | None:
    return column if column and (column[0] is not None or column.count(None) < len(column)) else None


def look_up(message: Any, path: str) -> Any:
    """Such as `position.coordinates[0]`. A key that holds the dots itself comes first.

    An index into text, such as `POINT (24.9 60.1)`, counts its numbers.
    """
    if isinstance(message, dict) and path in message:
        return message[path]
    for step in _steps(path):
        if isinstance(step, int):
            message = _NUMBER.findall(message[:200]) if isinstance(message, str) else message
            message = message[step] if isinstance(message, list) and -len(message) <= step < len(message) else None
        else:
            message = message.get(step) if isinstance(message, dict) else None
    return message


@lru_cache(maxsize=1024)
def _steps(path: str) -> tuple[str | int, ...]:
    return tuple(key or int(index) for index, key in _STEP.findall(path))


def _level(topic: Any, index: str | None) -> str | None:
    if not isinstance(topic, str):
        return None
    return topic if index is None else look_up(topic.split("/"), f"[{index}]") or None


def _paths(path: str, value: Any, depth: int) -> Iterator[str]:
    """Of the plain values in a message, and in short lists such as coordinates."""
    if isinstance(value, dict) and depth < _DEEPEST_SHOWN:
        for key, each in value.items():
            yield from _paths(f"{path}.{key}" if path else str(key), each, depth + 1)
    elif not isinstance(value, list):
        yield path
    elif len(value) <= _LONGEST_SHOWN:
        yield from (f"{path}[{index}]" for index, each in enumerate(value) if not isinstance(each, dict | list))
