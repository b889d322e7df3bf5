"""Many messages of one shape, held as that shape with a column at each leaf."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from engine.structs import Flags, Integers, Matrix

Columns = dict[str, Any]
"""By key: an array or a list with an entry for each message, one of the classes below, more columns, or a
tuple of these."""


@dataclass(frozen=True)
class Same:
    value: Any


@dataclass(frozen=True)
class Sometimes:
    """A key that only some messages have. It is never a map's first."""

    present: Flags
    column: Any


class NameList:
    """Each is known by its place, counted from 1, and is made into JSON once."""

    def __init__(self, names: Sequence[str]) -> None:
        self.plain = np.array(["", *names], object)
        self.json = np.array([b"", *map(msgspec.json.encode, names)], object)


@dataclass(frozen=True)
class Named:
    """One name for each message. Where the number is 0 the key is left out, so it is never a map's first."""

    names: NameList
    numbers: Integers

    @property
    def present(self) -> Flags:
        return self.numbers > 0


@dataclass(frozen=True)
class Listed:
    """For each message a list of names, up to its first 0; or with `values`, a map."""

    names: NameList
    numbers: Integers
    values: Matrix | None = None


def length(columns: Columns) -> int:
    for column in columns.values():
        if isinstance(column, list | np.ndarray):
            return len(column)
        if isinstance(column, dict) and (count := length(column)):
            return count
    return 0


def rows(columns: Columns) -> list[dict[str, Any]]:
    """Each message as a plain map."""
    return values_of(columns, length(columns)) if columns else []


def values_of(column: Any, count: int) -> list[Any]:
    match column:
        case np.ndarray():
            return list(column.tolist())
        case Same(value):
            return [value] * count
        case Sometimes(_, inner):
            return values_of(inner, count)
        case Named(names, numbers):
            return list(names.plain[numbers].tolist())
        case Listed(names, numbers, values):
            lists = [[name for name in row if name] for row in names.plain[numbers].tolist()]
            return (
                lists
                if values is None
                else [dict(zip(*pair, strict=False)) for pair in zip(lists, values.tolist(), strict=True)]
            )
        case tuple():
            return list(map(list, zip(*(values_of(each, count) for each in column), strict=True)))
        case dict():
            entries = zip(*(values_of(each, count) for each in column.values()), strict=True)
            maps = [dict(zip(column, row, strict=True)) for row in entries]
            for key, each in column.items():
                for row in np.flatnonzero(~each.present).tolist() if isinstance(each, Sometimes | Named) else ():
                    del maps[row][key]
            return maps
    return list(column)
