"""Many messages of one shape, held as that shape with a column at each leaf."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.structs import Flags

Columns = dict[str, Any]
"""By key: an array or a list with an entry for each message, `Same`, `Sometimes`, more columns, or a tuple of these."""


@dataclass(frozen=True)
class Same:
    value: Any


@dataclass(frozen=True)
class Sometimes:
    """A key that only some messages have. It is never a map's first."""

    present: Flags
    column: Any


def length(columns: Columns) -> int:
    for column in columns.values():
        if isinstance(column, list | np.ndarray):
            return len(column)
        if isinstance(column, dict) and (count := length(column)):
            return count
    return 0


def rows(columns: Columns) -> list[dict[str, Any]]:
    """Each message as a plain map."""
    return _values(columns, length(columns)) if columns else []


def _values(column: Any, count: int) -> list[Any]:
    match column:
        case np.ndarray():
            return list(column.tolist())
        case Same(value):
            return [value] * count
        case Sometimes(_, inner):
            return _values(inner, count)
        case tuple():
            return list(map(list, zip(*(_values(each, count) for each in column), strict=True)))
        case dict():
            entries = zip(*(_values(each, count) for each in column.values()), strict=True)
            maps = [dict(zip(column, row, strict=True)) for row in entries]
            for key, each in column.items():
                for row in np.flatnonzero(~each.present).tolist() if isinstance(each, Sometimes) else ():
                    del maps[row][key]
            return maps
    return list(column)
