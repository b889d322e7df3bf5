"""Rows that come a batch at a time, gathered into whole columns."""

from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Part = dict[Any, NDArray[Any]]
"""Some rows, as columns of int64 or float64."""


class Numbering(dict[str, int]):
    """Numbers names in the order that they come."""

    def __missing__(self, name: str) -> int:
        self[name] = len(self)
        return self[name]

    def of(self, names: Sequence[str | None]) -> NDArray[np.int64]:
        return np.array([-1 if name is None else self[name] for name in names], np.int64)


class Growing:
    """Columns that grow in place, since parts that are joined at the end leave as much memory again behind."""

    def __init__(self) -> None:
        self._columns: dict[Any, array[Any]] = {}
        self._count = 0

    def add(self, part: Part) -> None:
        """Whole numbers must be in every part. Other columns are NaN where they are not."""
        count = len(next(iter(part.values())))
        for key in [key for key in part if key not in self._columns]:
            self._columns[key] = array("q") if part[key].dtype == np.int64 else array("d", [np.nan]) * self._count
        for key, column in self._columns.items():
            column.frombytes((part[key] if key in part else np.full(count, np.nan)).tobytes())
        self._count += count

    def take(self, key: Any) -> NDArray[Any]:
        if (column := self._columns.pop(key, None)) is None:
            return np.full(self._count, np.nan)
        return np.frombuffer(column, np.int64 if column.typecode == "q" else np.float64)
