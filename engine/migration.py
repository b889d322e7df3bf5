"""Targets' states and histories, carried into a bank of another shape."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.bank import RINGS, WATCH, Bank
from engine.filters.discrete import Discrete
from engine.filters.kalman.gaussian import Gaussian
from engine.filters.kalman.moments import DIFFUSE, moments_size
from engine.filters.particles.filter import Particles, resized
from engine.readings import VALUES, reading_size
from engine.structs import Integers, Matrix, Struct

Convert = Callable[[Matrix], Matrix]

_FLOATS_AT_ONCE = 2**21


def converter(old: Struct, new: Struct) -> Convert | None:
    """Of states (target, field) whose components mean the same in both filters. None between two families."""
    if isinstance(old, Gaussian) and isinstance(new, Gaussian):
        return partial(_gaussian, old, new) if old.model.size == new.model.size else None
    if isinstance(old, Particles) and isinstance(new, Particles):
        return partial(resized, old, new)
    if isinstance(old, Discrete) and isinstance(new, Discrete) and old.in_logs != new.in_logs:
        return np.exp if old.in_logs else lambda states: np.log(states.clip(1e-300))
    same = type(old) is type(new) and vars(old)["state_size"] == vars(new)["state_size"]
    return (lambda states: states) if same else None


def _gaussian(old: Gaussian, new: Gaussian, states: Matrix) -> Matrix:
    out, moments = np.tile(new.start, (len(states), 1)), moments_size(new.model.size)
    out[:, : new.assumed] = 0.0
    out[:, :moments], out[:, new.origin :] = states[:, :moments], states[:, old.origin :]
    if old.belief.diffuse:
        out[:, new.belief.diffuse :][:, :moments] += states[:, moments : old.assumed] * (
            1.0 if new.belief.diffuse else DIFFUSE
        )
    if new.origin - new.assumed == old.origin - old.assumed:
        out[:, new.assumed : new.origin] = states[:, old.assumed : old.origin]
    return out


def move_targets(old: Bank, new: Bank, slots: Integers, convert: Convert, values: Sequence[int | None]) -> Integers:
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
    exported: dict[str, NDArray[Any]], old_depth: int, new: Bank, convert: Convert, fields: Integers
) -> dict[str, NDArray[Any]]:
    tracks, depth = exported["tracks"], new.depth
    count = tracks["count"][:, None]
    tracks["oldest"] = np.maximum(tracks["oldest"], tracks["count"] - depth)
    numbers = count - 1 - (count - 1 - np.arange(depth)) % depth
    rings = {name: np.take_along_axis(exported[name], (numbers % old_depth)[..., None], axis=1) for name in RINGS}
    rings["readings"] = np.pad(rings["readings"], ((0, 0), (0, 0), (0, 1)), constant_values=np.nan)[..., fields]
    with np.errstate(all="ignore"):
        rings["states"] = convert(rings["states"].reshape(len(tracks) * depth, -1)).reshape(len(tracks), depth, -1)
    if exported["seen"].shape[1] != new.seen.shape[1]:
        tracks["seen"], exported["seen"] = 0, np.zeros(1, np.int32)
    watches = exported.get("watches", np.zeros(len(tracks), WATCH))
    watches["support"], watches["newest"] = 0, tracks["newest"]
    return exported | rings | {"watches": watches, "rivals": np.zeros(1)}
