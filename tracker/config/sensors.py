"""The sensors of a model with a motion."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from engine.models.declarations import SensorModel, Value
from engine.models.linear import linear_sensor
from engine.models.motions import BOX
from engine.models.sensors import NEED_A_BOX, NEED_VELOCITY, SENSORS
from engine.parameter import Kind, Numbers
from engine.structs import Matrix, Vector
from tracker.config.motions import count_axes
from tracker.config.options import Options, magnitude
from tracker.config.scans import Sight, take_sight
from tracker.config.schema import Device, Sensor
from tracker.plugins.compiling import own_sensor

CONVERTED = "lat_lon", "speed_course"
"""Their noise is that of the converted values, alike on each axis, and they have no bias."""


class Calibration(NamedTuple):
    """The parameters that hold a device's noise and bias."""

    noise: str
    bias: str | None


@dataclass(frozen=True)
class Sensing:
    name: str
    model: SensorModel
    at: Vector
    correlation: Matrix | None
    dof: float
    noise_speed: float
    skew: float
    lasting: Matrix
    gated: bool
    usual: Calibration
    devices: dict[str, Calibration]
    sight: Sight | None


def build_sensor(options: Options, states: tuple[str, ...], scanning: Sensor | None = None) -> Sensing:
    """`scanning` is its section, in a config with `[scans]`."""
    name, axes, declared_std = options.take("model"), count_axes(states), None
    if ":" in name:
        model, declared_std = own_sensor(options, len(states))
    elif name == "linear":
        names = options.names("values")
        matrix = options.array("matrix", (len(names), len(states)))
        matrix = options.parameter("matrix", Kind.REAL, matrix, usual=False, unit=magnitude(matrix))
        model = linear_sensor(tuple(map(Value, names)), matrix)
    else:
        if name in SENSORS and not axes:
            raise options.error("model", f"{name} needs a state that begins with x")
        if name in NEED_VELOCITY and states[axes : 2 * axes] != ("vx", "vy", "vz")[:axes]:
            raise options.error("model", f"{name} needs a motion with a velocity")
        if name in NEED_A_BOX and states != BOX:
            raise options.error("model", f'{name} needs motion.model = "box"')
        model = options.from_catalogue(SENSORS, axes, "linear")

    count, correlation, dof, skew = len(model.values), None, 0.0, 0.0
    lasting = np.zeros((count, 4))
    if "covariance" in options and name not in CONVERTED:
        noise = "covariance"
        covariance = options.parameter(noise, Kind.COVARIANCE, options.covariance(noise, (count, count)))
        std = np.sqrt(np.diag(covariance))
        correlation = covariance / np.outer(std, std)
    else:
        noise = "std"
        std = _take_std(options, name, model, *([] if declared_std is None else [declared_std]))
        if dof := options.take("dof", 0.0):
            dof = float(options.parameter("dof", Kind.RATE, dof, usual=False, limits=(1.0, 1000.0)))
        skew, lasting = options.take("skew", 0.0), _take_lasting(options, count, learned=name == "lat_lon")
    moving = states[axes : axes + 2] == ("vx", "vy")
    noise_speed = options.take("noise_speed", np.inf) if moving and noise == "std" else np.inf
    sight = take_sight(options, scanning, axes) if scanning and model.fixes_position else None
    at = options.take("at", [0.0]) if model.uses_at or sight else [0.0]
    bias = _take_bias(options, name, count, std, 0.0, usual="bias" in options)
    usual, devices = _calibration(options, noise, name), {}
    listed = options.take("devices", {})
    for device in dict.fromkeys([*listed, *devices_among(options.build.learned, options.key)]):
        own = Options(options.build, f"{options.key}.devices.{device}", Device(**listed.get(device, {})))
        _take_bias(own, name, count, _take_std(own, name, model, std.tolist()), bias.tolist(), usual=True)
        own.finish()
        devices[device] = _calibration(own, "std", name)
    options.finish()
    # Its tails deal with a wild velocity, which then does not cost the fix that comes with it.
    gated = not (dof and name in NEED_VELOCITY)
    return Sensing(
        options.key.removeprefix("sensors."),
        model,
        place(at),
        correlation,
        dof,
        noise_speed,
        skew,
        lasting,
        gated,
        usual,
        devices,
        sight,
    )


def _take_lasting(options: Options, count: int, *, learned: bool) -> Matrix:
    """In the order of `Model.lasting`."""
    stds = [options.array(key, (count,), 0.0) for key in ("target_bias_std", "bias_std", "drift")]
    if learned and stds[-1].any():
        stds[-1][:] = options.parameter("drift", Kind.STD, options.array("drift", ()))
    seconds = options.take("drift_seconds") if "drift" in options else 1.0
    return np.column_stack([*np.square(stds), seconds * np.any(stds, axis=0)])


def devices_among(keys: Iterable[str], section: str) -> list[str]:
    """The devices of a section that have parameters among these."""
    prefix = f"{section}.devices."
    return list(dict.fromkeys(key.removeprefix(prefix).rpartition(".")[0] for key in keys if key.startswith(prefix)))


def _take_std(options: Options, name: str, model: SensorModel, *default: Any) -> Numbers:
    given = options.take("std", *default)
    if name in CONVERTED and np.ndim(given):
        raise options.error("std", f"expected one number, in {model.values[0].noise_unit}")
    if not np.ndim(given) and name not in CONVERTED and len({value.noise_unit for value in model.values}) > 1:
        wanted = " and ".join(value.name for value in model.values)
        raise options.error("std", f"expected a list of {len(model.values)}, for {wanted}, got {given}")
    shape = (len(model.values),) if np.ndim(given) else ()
    return options.parameter("std", Kind.STD, options.array("std", shape, given))


def _take_bias(options: Options, name: str, count: int, std: Numbers, default: Any, *, usual: bool) -> Numbers:
    if name in CONVERTED:
        return np.zeros(())
    shape = (count,) if count > 1 else ()
    bias, unit = options.array("bias", shape, default), np.broadcast_to(std, count).reshape(shape)
    return options.parameter("bias", Kind.REAL, bias, usual=usual, unit=unit)


def _calibration(options: Options, noise: str, name: str) -> Calibration:
    return Calibration(f"{options.key}.{noise}", None if name in CONVERTED else f"{options.key}.bias")


def place(at: list[float]) -> Vector:
    return np.array([*at, 0.0, 0.0][:3], float)
