"""The model and the filter that a config describes, with the names that the engine does without."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from engine.block import Filter
from engine.filters.kalman import Kalman
from engine.filters.particle import Particles
from engine.model import DIFFUSE, Model, Sensor
from engine.models.motions import MOTIONS
from engine.models.sensing import SensorModel, Value, unchanged
from engine.models.sensors import SENSORS
from engine.structs import Vector
from tracker.config.schema import Config
from tracker.errors import ConfigError

Entry = TypeVar("Entry")

PROCESS_NOISE = "motion.noise"


@dataclass(frozen=True)
class NamedModel:
    model: Model
    states: tuple[str, ...]
    values: tuple[Value, ...]
    sensors: tuple[SensorModel, ...]
    parameters: tuple[str, ...]
    """For each entry of the model's noise, the config key that sets it."""

    @cached_property
    def value_names(self) -> list[str]:
        return [value.name for value in self.values]

    @property
    def exponents(self) -> Vector:
        """Each variance to this power is its parameter: a config gives a density, then standard deviations."""
        return np.array([1.0] + [0.5] * (len(self.parameters) - 1))

    def to_parameters(self, noise: Vector) -> dict[str, float]:
        return dict(zip(self.parameters, (noise**self.exponents).tolist(), strict=True))

    def to_noise(self, parameters: Mapping[str, float]) -> Vector:
        return np.asarray(np.power([parameters[name] for name in self.parameters], 1 / self.exponents))


def build_model(config: Config) -> NamedModel:
    motion, axes = _choose(MOTIONS, "motion.model", config.motion.model), config.motion.dimensions
    states = tuple(prefix + axis for prefix in motion.prefixes for axis in "xyz"[:axes])
    values: list[Value] = []
    kinds, sensors, noise_of_value = [], [], []
    noise = {PROCESS_NOISE: config.motion.noise}
    for name, section in config.sensors.items():
        key = f"sensors.{name}"
        kind = _choose(SENSORS, f"{key}.model", section.model)(axes)
        _check_sensor(config, key, kind, len(states), values)
        for parameter, std in _noise_of_values(key, kind, section.std):
            noise[parameter] = std**2
            noise_of_value.append(list(noise).index(parameter))
        at = np.pad(np.array(section.at, float), (0, 3 - len(section.at)))
        first, stop = len(values), len(values) + len(kind.values)
        sensors.append(Sensor(first, stop, at, kind.observe, kind.convert, kind.locate or unchanged, bool(kind.locate)))
        kinds.append(kind)
        values += kind.values

    names = [value.name for value in values]
    start_mean, start_variance = _start_law(config, len(states), geodetic="lat" in names)
    model = Model(
        discretise=motion.discretise,
        axes=axes,
        start_mean=start_mean,
        start_variance=start_variance,
        sensors=tuple(sensors),
        lowest=np.array([value.lowest for value in values], float),
        highest=np.array([value.highest for value in values], float),
        period=np.array([value.period for value in values], float),
        latitude=names.index("lat") if "lat" in names else -1,
        noise=np.array(list(noise.values()), float),
        noise_of_value=np.array(noise_of_value, np.int64),
    )
    if model.geodetic and "x" in names:
        raise ConfigError("sensors: lat_lon and position sensors cannot be mixed, since they share no frame")
    return NamedModel(model, states, tuple(values), tuple(kinds), tuple(noise))


def build_filter(config: Config, model: Model) -> Filter:
    horizons = np.array([0.0, *sorted(set(config.output.horizons))])
    if config.filter.kind == "kalman":
        return Kalman.create(model, horizons)
    if config.learns:
        raise ConfigError('learning.enabled: expected false, since only filter.kind = "kalman" learns')
    if model.geodetic:
        raise ConfigError('filter.kind: expected "kalman", which a lat_lon sensor needs')
    if config.start.position is None and not any(sensor.can_locate for sensor in model.sensors):
        raise ConfigError("start.position: required, since no sensor fixes a position to start particles from")
    return Particles.create(model, horizons, config.filter.particles, config.filter.seed)


def _choose(catalogue: Mapping[str, Entry], key: str, name: str) -> Entry:
    if name not in catalogue:
        raise ConfigError(f"{key}: expected one of {', '.join(catalogue)}, got {name!r}")
    return catalogue[name]


def _check_sensor(config: Config, key: str, kind: SensorModel, size: int, earlier: list[Value]) -> None:
    axes = config.motion.dimensions
    if kind.needs_axes not in (None, axes):
        raise ConfigError(f"motion.dimensions: expected {kind.needs_axes} for {key}, got {axes}")
    if kind.needs_velocity and size == axes:
        raise ConfigError(f"motion.model: expected one with a velocity for {key}, got {config.motion.model!r}")
    if not kind.linear and config.filter.kind == "kalman":
        raise ConfigError(f'filter.kind: expected "particle", since {key} is not linear')
    if shared := [value.name for value in kind.values if value in earlier]:
        raise ConfigError(
            f"{key}: another sensor already reports {shared[0]}; one section serves all devices of a kind"
        )


def _noise_of_values(key: str, kind: SensorModel, std: float | list[float]) -> list[tuple[str, float]]:
    """One number is one parameter that the sensor's values share; a list gives each its own."""
    names = [value.name for value in kind.values]
    if isinstance(std, list):
        if kind.convert is not unchanged or "lat" in names:
            raise ConfigError(f"{key}.std: expected one number, in {kind.values[0].noise_unit}")
        if len(std) == len(names):
            return [(f"{key}.std.{name}", each) for name, each in zip(names, std, strict=True)]
    elif kind.convert is not unchanged or len({value.noise_unit for value in kind.values}) == 1:
        return [(f"{key}.std", std)] * len(names)
    raise ConfigError(f"{key}.std: expected a list of {len(names)}, for {' and '.join(names)}, got {std}")


def _start_law(config: Config, size: int, geodetic: bool) -> tuple[Vector, Vector]:
    start, axes = config.start, config.motion.dimensions
    mean, variance = np.zeros(size), np.full(size, start.velocity_variance, float)
    variance[:axes] = DIFFUSE
    if (start.position is None) != (start.position_variance is None):
        raise ConfigError("start: expected both position and position_variance, or neither")
    if start.position is not None:
        if geodetic:
            raise ConfigError("start.position: a geodetic track starts at its first fix; leave this out")
        if len(start.position) != axes:
            raise ConfigError(f"start.position: expected a list of {axes}, as in motion.dimensions")
        mean[:axes], variance[:axes] = start.position, start.position_variance
    return mean, variance
