"""Input that has been split into rows and not yet understood: maps or lists from messages, or a table's cells."""

import re
from dataclasses import dataclass, field, replace
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple

from tracker.errors import ObservationError
from tracker.ingest.paths import look_up, paths_in, topic_level
from tracker.ingest.spellings import folded

_TOPIC = re.compile(r"topic(?:\[(-?\d{1,9})\])?")
_PART = re.compile(r"(.+)(\[\d\])")
ENCLOSING = "$."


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
            column = [topic_level(topic, level[1]) for topic in topics]
        elif name.startswith(ENCLOSING):
            column = [look_up(each, name.removeprefix(ENCLOSING)) for each in self.enclosing]
        else:
            column = [look_up(each, name) for each in self.maps]
        return _unless_blank(column)

    def decimal(self, name: str) -> str | None:
        return None

    def names(self) -> list[str]:
        found = dict.fromkeys(path for each in self.maps for path in paths_in(each))
        wholes = {id(whole): whole for each, whole in zip(self.maps, self.enclosing, strict=True) if whole is not each}
        outer = (path for whole in wholes.values() if isinstance(whole, dict) for path in paths_in(whole))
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
            return [topic_level(topic, level[1]) for topic in topics]
        if (part := _PART.fullmatch(name)) and (cells := self.column(part[1])) is not None:
            return [look_up(cell, part[2]) for cell in cells]
        return None

    def decimal(self, name: str) -> str | None:
        return None if (place := self.header.index(name)) is None else self.header.decimals[place]

    def names(self) -> list[str]:
        return list(filter(None, self.header.names))


Rows = Records | Lists | Table


def cells_of(rows: Rows, name: str) -> list[Any]:
    """With None in each row, if none has it."""
    return rows.column(name) or [None] * len(rows)


def _unless_blank(column: list[Any]) -> list[Any] | None:
    return column if column and (column[0] is not None or column.count(None) < len(column)) else None
