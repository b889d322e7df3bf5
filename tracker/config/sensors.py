"""The sensors of a model with a motion."""

from dataclasses import dataclass

import numpy as np

from engine.models.declarations import SensorModel, Value
from engine.models.linear import linear_sensor
from engine.models.sensors import NEED_VELOCITY, SENSORS
from engine.structs import Matrix, Vector
from tracker.config.motions import count_axes
from tracker.config.options import Options
from tracker.plugins.compiling import Compiled, own_sensor


@dataclass(frozen=True)
class Sensing:
    model: SensorModel
    at: Vector
    noise: list[tuple[str, float]]
    """For each value, the config key of its standard deviation, and that."""
    correlation: Matrix
    dof: float


def build_sensor(options: Options, states: tuple[str, ...], functions: list[Compiled]) -> Sensing:
    name, axes, declared_std = options.take("model"), count_axes(states), None
    if ":" in name:
        model, declared_std = own_sensor(options, len(states), functions)
    elif name == "linear":
        names = options.names("values")
        model = linear_sensor(tuple(map(Value, names)), options.array("matrix", (len(names), len(states))))
    else:
        if name in SENSORS and not axes:
            raise options.error("model", f"{name} needs a state that begins with x")
        if name in NEED_VELOCITY and states[axes : 2 * axes] != ("vx", "vy", "vz")[:axes]:
            raise options.error("model", f"{name} needs a motion with a velocity")
        model = options.build(SENSORS, axes, "linear")

    keys = [f"{options.key}.std.{value.name}" for value in model.values]
    count, correlation, dof = len(keys), np.eye(len(keys)), 0.0
    # Where a reading is converted, its noise is that of the converted values, alike on each axis.
    one_number = name in ("lat_lon", "speed_course")
    if "covariance" in options and not one_number:
        covariance = options.covariance("covariance", (count, count))
        std = np.sqrt(np.diag(covariance))
        correlation = covariance / np.outer(std, std)
    else:
        given = options.take("std") if declared_std is None else options.take("std", declared_std)
        if one_number and np.ndim(given):
            raise options.error("std", f"expected one number, in {model.values[0].noise_unit}")
        if not np.ndim(given):
            if not one_number and len({value.noise_unit for value in model.values}) > 1:
                wanted = " and ".join(value.name for value in model.values)
                raise options.error("std", f"expected a list of {count}, for {wanted}, got {given}")
            keys = [f"{options.key}.std"] * count
        std, dof = options.array("std", (count,), given), options.take("dof", 0.0)
    at = options.take("at", [0.0]) if model.uses_at else [0.0]
    options.finish()
    return Sensing(model, place(at), list(zip(keys, std.tolist(), strict=True)), correlation, dof)


def place(at: list[float]) -> Vector:
    return np.array([*at, 0.0, 0.0][:3], float)
