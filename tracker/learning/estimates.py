"""How a model's parameters, and their standard errors, are reported."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from engine.learning.coordinates import Mask, Unknown
from engine.parameter import Kind, Numbers
from tracker.config.named import NamedModel
from tracker.learning.unknowns import find_unknowns, of_section

_VANISHED = 1e-4


@dataclass(frozen=True)
class Parameters:
    """One version of the model's parameters, by config key. It is the message on `model`."""

    version: int
    params: dict[str, Any]
    stderr: dict[str, Any] = field(default_factory=dict)
    fit: dict[str, Any] = field(default_factory=dict)
    calibration: list[dict[str, Any]] = field(default_factory=list)

    def arrays(self) -> dict[str, Numbers]:
        return {key: np.array(value, float) for key, value in self.params.items()}


def reported(named: NamedModel) -> dict[str, Any]:
    return {key: unknown.parameter.value.tolist() for key, unknown in find_unknowns(named, named, {}).items()}


def with_nulls(errors: Mapping[str, Numbers]) -> dict[str, Any]:
    return {key: np.where(np.isnan(error), None, error).tolist() for key, error in errors.items()}  # type: ignore[call-overload]


def entry_names(marks: Mapping[str, Mask]) -> list[str]:
    """The keys of the marked entries, with indices unless all of a parameter is marked."""
    return [
        key + "".join(f"[{i}]" for i in index)
        for key, marked in marks.items()
        for index in ([()] if marked.all() else np.argwhere(marked))
    ]


def lacking_errors(
    unknowns: Mapping[str, Unknown], configured: NamedModel, stderr: Mapping[str, Any]
) -> dict[str, list[str]]:
    """The entries without a standard error: on a bound or as good as zero, or else undetermined.

    What a section's devices have for themselves is not missed in the section.
    """
    boundary, undetermined, refined = {}, {}, {of_section(key) for key in unknowns if key != of_section(key)}
    for key in filter(stderr.__contains__, unknowns):
        unknown, null = unknowns[key], np.isnan(np.array(stderr[key], float))
        kind, value = unknown.parameter.kind, unknown.parameter.value
        edge = np.isclose(value, unknown.lowest, 1e-6, 0) | np.isclose(value, unknown.highest, 1e-6, 0)
        if kind is Kind.PROBABILITIES:
            edge |= np.minimum(value, 1 - value) < _VANISHED
        elif kind in (Kind.DENSITY, Kind.STD, Kind.RATE):
            edge |= (value / np.max(configured.parameters.get(key, unknown.parameter).value)) ** kind.power < _VANISHED
        boundary[key], undetermined[key] = null & edge, null & ~edge & (key not in refined)
    return {"boundary": entry_names(boundary), "undetermined": entry_names(undetermined)}
