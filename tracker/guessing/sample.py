"""The first rows of a file or a topic, with their columns as numbers or as labels."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.config.feed import Feed
from tracker.errors import ObservationError
from tracker.guessing.vocabulary import likeness
from tracker.ingest.files import Item, Letter
from tracker.ingest.mapping import FeedMapping, Numbers
from tracker.ingest.messages import DETECTIONS, as_maps, decode, split, split_foreign
from tracker.ingest.paths import paths_in
from tracker.ingest.rows import Records, Rows, Table, cells_of
from tracker.ingest.spellings import is_blank

_MOST_ROWS, _MOST_CELLS, MOST_MESSAGES, _MOST_NAMES = 50_000, 2_000_000, 5000, 300
_LONGEST_NAME = 200
_PAIR = re.compile(r"(POINT ?Z? ?)?[(\[]?-?\d{1,3}\.\d+[ ,;]+-?\d{1,3}\.\d+( -?[\d.]+)?[)\]]?", re.IGNORECASE)


class Sample:
    def __init__(self, items: Iterable[Item]) -> None:
        self.letters: list[Letter] = []
        self.each = ""
        """The field that lists a message's targets."""
        self.scans: list[list[Any]] = []
        """The detections of those messages that are scans in the tracker's own shape."""
        self.complaint = ""
        """About the first part that could not be read."""
        table: Table | None = None
        for item in items:
            if isinstance(item, Letter):
                self.letters.append(item)
            elif isinstance(item, Table):
                table = Table(item.header, table.cells + item.cells, table.lines + item.lines) if table else item
            else:
                self.complaint = self.complaint or f"line {item.line}: {item.reason}"
            wide = len(table.header.names) if table else 1
            if len(self.letters) >= MOST_MESSAGES or len(table or ()) >= min(_MOST_ROWS, _MOST_CELLS // wide):
                break
        self.rows: Rows = self._records() if table is None else table
        self.topics = list(dict.fromkeys(each.envelope.topic for each in self.letters if each.envelope.topic))
        self._numbers: dict[tuple[str, str], Numbers] = {}
        self._cells: dict[str, list[Any]] = {}

    @cached_property
    def names(self) -> list[str]:
        """With the levels in which the topics differ, the last first, and then the topic itself."""
        levels = list(zip(*(topic.split("/") for topic in self.topics), strict=False))
        varying = [f"topic[{index}]" for index in reversed(range(len(levels))) if len({*levels[index]}) > 1]
        counts = Counter(self.rows.names())
        return [
            *[name for name in counts if counts[name] == 1 and len(name) < _LONGEST_NAME][:_MOST_NAMES],
            *varying,
            *["topic"] * (len(varying) > 1),
        ]

    def pair(self) -> tuple[str, str] | None:
        """The latitude and longitude within one field. Well-known text has the longitude first, and others last."""
        for name in self.names:
            if found := _PAIR.fullmatch(str(next(filter(None, self.cells(name)), "")).strip()):
                return (f"{name}[1]", f"{name}[0]") if found[1] else (f"{name}[0]", f"{name}[1]")
        return None

    @property
    def has_arrivals(self) -> bool:
        return any(each.capture and each.capture.received for each in self.letters)

    def cells(self, name: str) -> list[Any]:
        """With None for what is absent."""
        if name not in self._cells:
            column = cells_of(self.rows, name)
            self._cells[name] = [None if type(cell) in (dict, list) or is_blank(str(cell)) else cell for cell in column]
        return self._cells[name]

    def numbers(self, name: str, role: str = "value") -> Numbers:
        """NaN where there is none."""
        if (name, role) not in self._numbers:
            mapping = FeedMapping(Feed(values={role: [name]}, id=[], t=[]), [role])
            self._numbers[name, role] = mapping.apply(self.rows).columns[role]
        return self._numbers[name, role]

    def is_numeric(self, name: str, role: str = "value") -> bool:
        present = sum(cell is not None for cell in self.cells(name))
        return bool(np.isfinite(self.numbers(name, role)).sum() > present / 2)

    def labels(self, fields: list[str]) -> NDArray[np.int64]:
        """A number for each distinct content of these fields, and -1 where one is absent."""
        if not fields:
            return np.zeros(len(self.rows), np.int64)
        seen: dict[tuple[Any, ...], int] = {}
        rows = zip(*map(self.cells, fields), strict=True)
        return np.array([-1 if None in row else seen.setdefault(row, len(seen)) for row in rows], np.int64)

    def _records(self) -> Records:
        messages, records = [], Records()
        for letter in self.letters:
            try:
                messages.append((decode(letter.payload, lenient=True), letter.envelope))
            except ObservationError as error:
                self.complaint = self.complaint or f"{letter.envelope.source}: {error}"
        listed = (message.get(DETECTIONS) for message, _ in messages if isinstance(message, dict))
        self.scans = [each for each in listed if isinstance(each, list)]
        lists = Counter(path for message, _ in messages for path in _lists_in(message, ""))
        self.each = next((path for path, count in lists.most_common(1) if count > len(messages) / 2), "")
        for message, envelope in messages:
            with suppress(ObservationError):
                found = split_foreign(message, self.each, optional=True) if self.each else _split_own(message)
                for record in itertools.islice(found, max(_MOST_ROWS - len(records), 0)):
                    if isinstance(record, dict):
                        records.extend([record], envelope, message if self.each else record)
        return records


def _split_own(message: Any) -> list[Any]:
    return as_maps(split(message, list(message) if isinstance(message, dict) else ()))


def _lists_in(message: Any, path: str) -> Iterator[str]:
    """Of maps that hold a position or a reading, one of which may show only after some that do not."""
    if isinstance(message, dict) and path.count(".") < 3:
        for key, value in message.items():
            yield from _lists_in(value, f"{path}.{key}" if path else str(key))
    elif path and isinstance(message, list):
        paths = dict.fromkeys(name for each in message[:20] if isinstance(each, dict) for name in paths_in(each))
        names = list(paths)[:_MOST_NAMES]
        if any(likeness(name, role) for name in names for role in ("lat", "x", "range", "rssi")):
            yield path
