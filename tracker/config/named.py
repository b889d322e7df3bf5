"""A config's model as the engine's objects, with the names that the engine does without."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from engine.chain import Chain
from engine.model import Model
from engine.models.declarations import EmissionModel, SensorModel, Value
from engine.structs import Integers, Vector
from tracker.plugins.compiling import Compiled


@dataclass(frozen=True)
class NamedModel:
    values: tuple[Value, ...]
    owners: tuple[str, ...]
    """For each value, the name of its sensor's section."""
    configured: dict[str, Any]
    """The parameters by config key. With one motion, they are the entries of its model's noise."""
    functions: tuple[Compiled, ...]
    """The user's own."""
    states: tuple[str, ...] = ()
    models: tuple[Model, ...] = ()
    """One for each mode; an HMM has none."""
    sensors: tuple[SensorModel, ...] = ()
    labels: tuple[str, ...] = ()
    """The chain's states."""
    chain: Chain | None = None
    emissions: tuple[EmissionModel, ...] = ()

    @property
    def model(self) -> Model:
        return self.models[0]

    @cached_property
    def geodetic(self) -> bool:
        return bool(self.models) and self.model.geodetic

    @cached_property
    def value_names(self) -> list[str]:
        return list(dict.fromkeys(value.name for value in self.values))

    @property
    def shares_names(self) -> bool:
        """Whether two sensors report a value of one name."""
        return len(self.value_names) < len(self.values)

    @property
    def precedence(self) -> Integers:
        """Of readings at one instant, one that fixes a position goes first, so that it is what starts a track."""
        ranks = [8 if each.fixes_position else int(bool(each.locate)) for each in self.sensors for _ in each.values]
        return np.array(ranks or [0] * len(self.values), np.int64)

    @property
    def linear(self) -> bool:
        return all(model.linear_sensors and model.move is None for model in self.models)

    @property
    def exponents(self) -> Vector:
        """Each variance to this power is its parameter: a config gives densities, then standard deviations."""
        return np.where(np.arange(len(self.model.noise)) < self.model.noise_of_value[0], 1.0, 0.5)

    def to_parameters(self, noise: Vector) -> dict[str, float]:
        return dict(zip(self.configured, (noise**self.exponents).tolist(), strict=True))

    def to_noise(self, parameters: Mapping[str, float]) -> Vector:
        return np.asarray(np.power([parameters[name] for name in self.configured], 1 / self.exponents))

    def latest_fault(self) -> str | None:
        """What a user's function raised, if one has failed while running."""
        return next(filter(None, (function.explain_fault() for function in self.functions)), None)
