"""Posteriors as files: JSON Lines, CSV, or tracks in GeoJSON."""

import itertools
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import orjson

from tracker.publish.columns import Columns, Same, Sometimes, length, values_of
from tracker.publish.encoding import ENCODERS, columns_as_json

_FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r", "\n"
_NEEDS_QUOTES = re.compile(rb'[,"\r\n]')
_MOST_POINTS = 200_000

Point = tuple[float, ...]
"""Longitude, latitude, the height if there is one, and the time."""


class Writer(ABC):
    def __init__(self, out: BinaryIO) -> None:
        self._out = out

    @abstractmethod
    def write(self, columns: Columns) -> None: ...

    def finish(self) -> None:
        self._out.flush()


class JsonLines(Writer):
    def write(self, columns: Columns) -> None:
        self._out.write(columns_as_json(columns))


class Csv(Writer):
    """A column for each number, named by its path in the message; those of `mean` go by their own names."""

    _begun = False

    def write(self, columns: Columns) -> None:
        mean = columns.get("mean", {})
        cells = {
            name[5:] if name.startswith("mean.") and not mean.keys() & columns.keys() else name: column
            for name, column in _flattened("", columns, length(columns))
        }
        head = [] if self._begun else [b",".join(map(_as_cell, cells))]
        self._out.write(b"\r\n".join([*head, *map(b",".join, zip(*cells.values(), strict=True)), b""]))
        self._begun = True


def _flattened(path: str, column: Any, count: int) -> Iterator[tuple[str, list[bytes]]]:
    match column:
        case dict():
            for key, each in column.items():
                yield from _flattened(f"{path}.{key}" if path else key, each, count)
        case tuple():
            for index, each in enumerate(column):
                yield from _flattened(f"{path}[{index}]", each, count)
        case np.ndarray(ndim=1):
            # The csv module takes ten times as long over a float.
            listed = orjson.dumps(np.ascontiguousarray(column), option=orjson.OPT_SERIALIZE_NUMPY)
            yield path, listed[1:-1].replace(b"null", b"").split(b",")
        case np.ndarray():
            yield from _flattened(path, tuple(column.swapaxes(0, 1)), count)
        case Sometimes(present, inner):
            for name, cells in _flattened(path, inner, count):
                yield name, [cell if has else b"" for has, cell in zip(present.tolist(), cells, strict=True)]
        case Same(value):
            yield path, [_as_cell(value)] * count
        case _:
            yield path, list(map(_as_cell, values_of(column, count)))


def _as_cell(value: Any) -> bytes:
    """A spreadsheet would run a formula, and shows one behind an apostrophe as it is. A list or a map is JSON."""
    if isinstance(value, str):
        cell = ("'" + value if value.lstrip(" ").startswith(_FORMULA_STARTS) else value).encode()
    else:
        cell = ENCODERS["json"](value)
    return b'"%b"' % cell.replace(b'"', b'""') if _NEEDS_QUOTES.search(cell) else cell


class GeoJson(Writer):
    """A feature for each track. When too many points are held, each track so far is written, and goes on in another."""

    def __init__(self, out: BinaryIO) -> None:
        super().__init__(out)
        self._tracks: dict[str, list[Point]] = {}
        self._continued: set[str] = set()
        self._counts: dict[str, int] = {}
        self._points, self._features = 0, 0

    def write(self, columns: Columns) -> None:
        mean, ids = columns["mean"], columns["id"]
        points = np.column_stack([*(mean[name] for name in ("lon", "lat", "alt") if name in mean), columns["t"]])
        counts = columns["n"].tolist() if "n" in columns else [0] * len(ids)
        for id, n, point in itertools.compress(
            zip(ids, counts, map(tuple, points.tolist()), strict=True), np.isfinite(points).all(axis=1)
        ):
            self._add(id, n, point)
        if self._points > _MOST_POINTS:
            self._write_all()

    def finish(self) -> None:
        self._write_all()
        self._out.write(b"\n]}\n" if self._features else b'{"type":"FeatureCollection","features":[]}\n')
        super().finish()

    def _add(self, id: str, n: int, point: Point) -> None:
        track = self._tracks.setdefault(id, [])
        if track and (point[-1] < track[-1][-1] or n < self._counts[id]):
            # It has restarted, and never travelled from the old place to the new.
            self._write_track(id)
            self._continued.discard(id)
            track.clear()
        if track and point[-1] == track[-1][-1]:
            track.pop()
        track.append(point)
        self._counts[id], self._points = n, self._points + 1

    def _write_all(self) -> None:
        for id, track in list(self._tracks.items()):
            self._write_track(id)
            del track[:-1]
        if len(self._tracks) > _MOST_POINTS:
            self._tracks, self._counts = {}, {}
        self._continued, self._points = set(self._tracks), 0

    def _write_track(self, id: str) -> None:
        if len(track := self._tracks[id]) == 1 and id in self._continued:
            return
        parts = cut_at_antimeridian(track)
        kind = "Point" if len(track) == 1 else "LineString" if len(parts) == 1 else "MultiLineString"
        places: Any = [[point[:-1] for point in part] for part in parts]
        times: Any = [[point[-1] for point in part] for part in parts]
        for _ in range(("MultiLineString", "LineString", "Point").index(kind)):
            places, times = places[0], times[0]
        feature = {
            "type": "Feature",
            "properties": {"id": id, "start": track[0][-1], "end": track[-1][-1], "t": times},
            "geometry": {"type": kind, "coordinates": places},
        }
        self._out.write(b",\n" if self._features else b'{"type":"FeatureCollection","features":[\n')
        self._out.write(ENCODERS["json"](feature))
        self._features += 1


def cut_at_antimeridian(track: list[Point]) -> list[list[Point]]:
    """A step of more than 180 degrees of longitude goes the short way round."""
    parts = [[track[0]]]
    for before, after in itertools.pairwise(track):
        if abs(after[0] - before[0]) > 180:
            edge = math.copysign(180.0, before[0])
            share = (edge - before[0]) / ((after[0] + 2 * edge - before[0]) or 1)
            rest = [old + share * (new - old) for old, new in zip(before[1:], after[1:], strict=True)]
            parts[-1].append((edge, *rest))
            parts.append([(-edge, *rest)])
        parts[-1].append(after)
    return parts


WRITERS: dict[str, type[Writer]] = {"jsonl": JsonLines, "csv": Csv, "geojson": GeoJson}
