"""Where each sensor keeps reporting what is no target: a shoreline, a shower of rain.

Stray detections are counted in square cells of several sizes, with a fading memory. Each cell's density is drawn
towards that of the larger cell round it, and the largest one's towards the sensor's usual density.
"""

import math
from typing import Annotated, Any

import numba
import numpy as np
from numpy.typing import NDArray

from engine.jit import inline, kernel
from engine.numerics.random import mix, mix_number
from engine.structs import Struct, Vector

_CELL = np.dtype([("key", np.int64), ("count", np.float64), ("first", np.int64), ("last", np.int64)])
_CELLS, _PROBES = 2**16, 4
_SIDES, _MEMORIES = (128.0, 32.0, 8.0, 2.0), (10.0, 30.0, 100.0, 300.0)
"""In standard deviations of a detection, and in scans."""
_FORGOTTEN = 3.0
"""Memories without a detection, after which a cell begins anew."""
_PRIOR = 1.0
"""Detections that the larger cell's density counts for."""
_CHANCE = 2.0
"""Times the usual density, which a cell may show by chance."""
_UNEVEN = 3.0
"""A shore fills only a part of its cells, and is so much denser there than their mean."""


class Clutter(Struct):
    std: float
    levels: int
    cells: Annotated[NDArray[Any], numba.from_dtype(_CELL)[::1]]
    """A hash table of fixed size, in which the emptiest cell gives way."""

    @staticmethod
    def create(std: float, *, fine: bool) -> "Clutter":
        """The finest cells tell a thin shore from the water beside it, but would also hide a target at rest."""
        return Clutter(std, len(_SIDES) - (not fine), np.zeros(_CELLS, _CELL))


@kernel
def excess_at(clutter: Clutter, device: int, scan: int, place: Vector, axes: int, usual: float) -> float:
    """Of the density over the usual one. `scan` counts this device's scans."""
    density = usual
    for level in range(clutter.levels):
        key, memory = _key(clutter, device, level, place), _MEMORIES[level]
        cell = clutter.cells[_find(clutter, key, scan)]
        if _holds(cell, key, scan, memory):
            count = cell["count"] * math.exp((cell["last"] - scan) / memory)
            watched = -memory * math.expm1((cell["first"] - scan) / memory)
            density = (count + _PRIOR) / (watched * (clutter.std * _SIDES[level]) ** axes + _PRIOR / density)
    return max(density - _CHANCE * usual, 0.0) * (_UNEVEN if clutter.levels == len(_SIDES) else 1.0)


@kernel
def count_stray(clutter: Clutter, device: int, scan: int, place: Vector) -> None:
    """A cell's first detection only starts its clock, since a moving sensor may not have seen the place before."""
    for level in range(clutter.levels):
        key, memory = _key(clutter, device, level, place), _MEMORIES[level]
        cell = clutter.cells[_find(clutter, key, scan)]
        if _holds(cell, key, scan, memory):
            cell["count"] = cell["count"] * math.exp((cell["last"] - scan) / memory) + 1
        else:
            cell["key"], cell["count"], cell["first"] = key, 0.0, scan
        cell["last"] = scan


@inline
def _key(clutter: Clutter, device: int, level: int, place: Vector) -> int:
    key = mix(device, level)
    for axis in range(3):
        key = mix_number(key, np.floor(place[axis] / (clutter.std * _SIDES[level])))
    return key


@inline
def _holds(cell: Any, key: int, scan: int, memory: float) -> bool:
    return bool(cell["key"] == key and 0 <= scan - cell["last"] < _FORGOTTEN * memory)


@inline
def _find(clutter: Clutter, key: int, scan: int) -> int:
    """The cell of this key, or the one to replace."""
    first = key & (len(clutter.cells) - _PROBES)
    emptiest, least = first, np.inf
    for index in range(first, first + _PROBES):
        cell = clutter.cells[index]
        if cell["key"] == key:
            return index
        worth = (cell["count"] + 1) / (abs(scan - cell["last"]) + _MEMORIES[-1]) if cell["key"] else 0.0
        if worth < least:
            emptiest, least = index, worth
    return emptiest
