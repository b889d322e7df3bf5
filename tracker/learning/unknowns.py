"""Which of a model's parameters are learned, and within what bounds: `[learning]`'s `fixed`, `free` and `bounds`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from engine.learning.coordinates import Mask, Unknown, coordinates_of
from engine.parameter import Kind, Numbers, Parameter
from tracker.config.named import NamedModel
from tracker.errors import ConfigError

Ranges = Mapping[Kind, tuple[float, float]]
"""For each kind, how far a value may fall and rise, as factors of the configured variance, rate or probability."""

_INDICES = re.compile(r"(.*?)((?:\[(?:\d{1,9}|\*)\])*)", re.DOTALL)
_DEVICE = re.compile(r"^(sensors\.[^.]+)\.devices\..*(?=\.)", re.DOTALL)
_SURELY_RARE = 1e-4


def of_section(key: str) -> str:
    """For a device's parameter, the one of its sensor's section that it refines. Any other is its own."""
    return _DEVICE.sub(r"\1", key)


def find_unknowns(named: NamedModel, configured: NamedModel, ranges: Ranges) -> dict[str, Unknown]:
    """Of all the parameters that are reported, the fixed ones among them too."""
    section, unknowns = named.config.learning, {}
    for key, parameter in named.parameters.items():
        usual = parameter.usual or _is_compared(named, key)
        wanted = _marked(section.free, key, parameter, "free") | usual
        if wanted.any():
            original = configured.parameters.get(key) or configured.parameters.get(of_section(key), parameter)
            lowest, highest = _usual_bounds(original if original.value.shape == wanted.shape else parameter, ranges)
            for pattern, (low, high) in section.bounds.items():
                chosen = _marked([pattern], key, parameter, "bounds")
                lowest = np.where(chosen & np.isfinite(low) & (low > 0 or parameter.kind is Kind.REAL), low, lowest)
                highest = np.where(chosen & np.isfinite(high), high, highest)
            free = wanted & ~_marked(section.fixed, key, parameter, "fixed")
            unknowns[key] = Unknown(parameter, free, *np.clip([lowest, highest], *parameter.limits))
    for key in [key for key in unknowns if key.endswith((".covariance", ".diffusion"))]:
        # A free matrix already has the scale that `noise` would give it.
        if (scale := f"{key.rpartition('.')[0]}.noise") in unknowns and unknowns[key].free.any():
            unknowns[scale] = replace(unknowns[scale], free=np.zeros((), bool))
    return unknowns


def is_bounded(named: NamedModel, key: str) -> Mask:
    """Where the floor is the user's own."""
    floors = [pattern for pattern, (low, _) in named.config.learning.bounds.items() if low > 0]
    return _marked(floors, key, named.parameters[key], "bounds")


def check_patterns(named: NamedModel) -> None:
    section, parameters = named.config.learning, named.parameters
    for option in "fixed", "free", "bounds":
        for pattern in getattr(section, option):
            if ".devices" not in pattern and not any(
                _marked([pattern], key, parameter, option).any() for key, parameter in parameters.items()
            ):
                raise ConfigError(f"learning.{option}: expected among {', '.join(parameters)}; got {pattern!r}")
    for pattern, (low, high) in section.bounds.items():
        for key, parameter in parameters.items():
            chosen, value = _marked([pattern], key, parameter, "bounds"), parameter.value
            if parameter.kind is Kind.COVARIANCE:
                chosen &= np.eye(value.shape[-1], dtype=bool)
            # A zero that stays zero is outside every range, and no mistake.
            for outside in value[
                chosen
                & ((value < low - 1e-9 * abs(low)) | (value > high + 1e-9 * abs(high)))
                & ((value != 0) | (parameter.kind is Kind.REAL))
            ]:
                raise ConfigError(f"learning.bounds: {key} is {outside:g}, which is not from {low:g} to {high:g}")
    for key, unknown in find_unknowns(named, named, {}).items():
        if unknown.parameter.kind is Kind.COVARIANCE:
            coordinates = coordinates_of(unknown)
            moved = ~np.isclose(coordinates.values(coordinates.start + 0.3), unknown.parameter.value, rtol=1e-9, atol=0)
            if (moved & ~unknown.free).any():
                raise ConfigError(f"learning.fixed: of {key}, expected the whole, or the zeros between blocks")


def _is_compared(named: NamedModel, key: str) -> bool:
    """Whether it is the bias of a section that reports the same value as another."""
    if not (named.shares_names and key.endswith(".bias")):
        return False
    names = [value.name for value in named.values]
    return any(
        key == f"sensors.{owner}.bias" and names.count(name) > 1
        for name, owner in zip(names, named.owners, strict=True)
    )


def _marked(patterns: list[str], key: str, parameter: Parameter, option: str) -> Mask:
    marked = np.zeros(parameter.value.shape, bool)
    for pattern in patterns:
        for index in _matches(pattern.strip(), key):
            try:
                marked[index] = True
            except IndexError:
                raise ConfigError(
                    f"learning.{option}: {pattern} is outside the shape {marked.shape} of {key}"
                ) from None
    return marked | marked.swapaxes(-1, -2) if parameter.kind is Kind.COVARIANCE else marked


def _matches(pattern: str, key: str) -> Iterator[tuple[Any, ...]]:
    """A pattern is a key or a table above it, with `*` for any text, and then perhaps indices."""
    match = _INDICES.fullmatch(pattern)
    assert match
    name = match[1].replace("[", "[[]")
    if any(fnmatchcase(each, name) or fnmatchcase(each, f"{name}.*") for each in {key, of_section(key)}):
        yield tuple(slice(None) if index == "*" else int(index) for index in re.findall(r"\d+|\*", match[2]))


def _usual_bounds(parameter: Parameter, ranges: Ranges) -> tuple[Numbers, Numbers]:
    kind, value = parameter.kind, parameter.value
    if kind not in ranges:
        return np.full(value.shape, -np.inf), np.full(value.shape, np.inf)
    lowest, highest = (value * factor ** (1 / kind.power) for factor in ranges[kind])
    if kind is Kind.COVARIANCE:
        on_diagonal = np.eye(value.shape[-1], dtype=bool)
        return np.where(on_diagonal, lowest, -np.inf), np.where(on_diagonal, highest, np.inf)
    return (np.minimum(lowest, _SURELY_RARE), np.ones_like(value)) if kind is Kind.PROBABILITIES else (lowest, highest)
