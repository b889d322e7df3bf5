"""Targets' states and histories, carried into a bank of another shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.bank import WATCH, Bank
from engine.filter import ConvertStates
from engine.readings import VALUES, reading_size
from engine.structs import Integers

_FLOATS_AT_ONCE = 2**21
_RINGS = "since", "readings", "states"
"""Those of a bank's exported arrays that are (target, place in the ring, field)."""


def move_targets(
    old: Bank, new: Bank, slots: Integers, convert: ConvertStates, values: Sequence[int | None]
) -> Integers:
    """Returns their new slots. `values` has the old index of each new value; as much history is kept as both hold."""
    before, fields = len(old.precedence), np.arange(reading_size(len(values)))
    # A value that is new is read from a column of NaN after the last.
    fields[VALUES:] = [
        -1 if index is None else first + index for first in (VALUES, VALUES + before) for index in values
    ]
    at_once = max(_FLOATS_AT_ONCE // (old.depth * old.states.shape[1]), 1)
    moved = [
        new.restore(_reshaped(old.export(slots[first : first + at_once]), old.depth, new, convert, fields))
        for first in range(0, len(slots), at_once)
    ]
    return np.concatenate([slots[:0], *moved])


def _reshaped(
    exported: dict[str, NDArray[Any]], old_depth: int, new: Bank, convert: ConvertStates, fields: Integers
) -> dict[str, NDArray[Any]]:
    tracks, depth = exported["tracks"], new.depth
    count = tracks["count"][:, None]
    tracks["oldest"] = np.maximum(tracks["oldest"], tracks["count"] - depth)
    numbers = count - 1 - (count - 1 - np.arange(depth)) % depth
    rings = {name: np.take_along_axis(exported[name], (numbers % old_depth)[..., None], axis=1) for name in _RINGS}
    rings["readings"] = np.pad(rings["readings"], ((0, 0), (0, 0), (0, 1)), constant_values=np.nan)[..., fields]
    with np.errstate(all="ignore"):
        rings["states"] = convert(rings["states"].reshape(len(tracks) * depth, -1)).reshape(len(tracks), depth, -1)
    if exported["seen"].shape[1] != new.seen.shape[1]:
        tracks["seen"], exported["seen"] = 0, np.zeros(1, np.int32)
    watches = exported.get("watches", np.zeros(len(tracks), WATCH))
    watches["support"], watches["newest"] = 0, tracks["newest"]
    return exported | rings | {"watches": watches, "rivals": np.zeros(1)}
