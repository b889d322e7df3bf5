"""The sensors of a model with a motion."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from engine.models.declarations import SensorModel, Value
from engine.models.linear import linear_sensor
from engine.models.sensors import LATITUDE, SENSORS
from engine.parameter import Kind, Numbers
from engine.structs import Matrix, Vector
from tracker.config.catalogue import from_catalogue
from tracker.config.motions import count_axes
from tracker.config.options import Options, magnitude
from tracker.config.scans import Sight, take_sight
from tracker.config.schema import Device, Sensor
from tracker.plugins.compiling import own_sensor


class Calibration(NamedTuple):
    """The parameters that hold a device's noise and bias."""

    noise: str
    bias: str | None


@dataclass(frozen=True)
class Sensing:
    """One of a config's sensors: its model, its place and its noise."""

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
    (model, declared_std), axes = _take_model(options, states), count_axes(states)
    count, correlation, dof, skew = len(model.values), None, 0.0, 0.0
    lasting = np.zeros((count, 4))
    if "covariance" in options and not model.converted:
        noise = "covariance"
        covariance = options.parameter(noise, Kind.COVARIANCE, options.covariance(noise, (count, count)))
        std = np.sqrt(np.diag(covariance))
        correlation = covariance / np.outer(std, std)
    else:
        noise = "std"
        std = _take_std(options, model, *([] if declared_std is None else [declared_std]))
        if dof := options.take("dof", 0.0):
            dof = float(options.parameter("dof", Kind.RATE, dof, usual=False, limits=(1.0, 1000.0)))
        skew, lasting = options.take("skew", 0.0), _take_lasting(options, count, learned=LATITUDE in model.values)
    moving = states[axes : axes + 2] == ("vx", "vy")
    noise_speed = options.take("noise_speed", np.inf) if moving and noise == "std" else np.inf
    sight = take_sight(options, scanning, model, axes) if scanning and model.fixes_position else None
    at = options.take("at", [0.0]) if model.uses_at or sight else [0.0]
    bias = _take_bias(options, model, std, 0.0, usual="bias" in options)
    usual, devices = _calibration(options, noise, model), {}
    listed = options.take("devices", {})
    for device in dict.fromkeys([*listed, *devices_among(options.build.learned, options.key)]):
        own = Options(options.build, f"{options.key}.devices.{device}", Device(**listed.get(device, {})))
        _take_bias(own, model, _take_std(own, model, std.tolist()), bias.tolist(), usual=True)
        own.finish()
        devices[device] = _calibration(own, "std", model)
    options.finish()
    return Sensing(
        name=options.key.removeprefix("sensors."),
        model=model,
        at=place(at),
        correlation=correlation,
        dof=dof,
        noise_speed=noise_speed,
        skew=skew,
        lasting=lasting,
        gated=model.always_gated or not dof,
        usual=usual,
        devices=devices,
        sight=sight,
    )


def _take_model(options: Options, states: tuple[str, ...]) -> tuple[SensorModel, Any]:
    """With the standard deviations that a user's own function declares, or None."""
    name, axes = options.take("model"), count_axes(states)
    if ":" in name:
        return own_sensor(options, len(states))
    if name == "linear":
        names = options.names("values")
        matrix = options.array("matrix", (len(names), len(states)))
        matrix = options.parameter("matrix", Kind.REAL, matrix, usual=False, unit=magnitude(matrix))
        return linear_sensor(tuple(map(Value, names)), matrix), None
    if name in SENSORS and not axes:
        raise options.error("model", f"{name} needs a state that begins with x")
    model = from_catalogue(options, SENSORS, axes)
    if not model.needs.met_by(states):
        raise options.error("model", f"{name} needs {model.needs.words}")
    return model, None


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


def _take_std(options: Options, model: SensorModel, *default: Any) -> Numbers:
    given = options.take("std", *default)
    if model.converted and np.ndim(given):
        raise options.error("std", f"expected one number, in {model.values[0].noise_unit}")
    if not np.ndim(given) and not model.converted and len({value.noise_unit for value in model.values}) > 1:
        wanted = " and ".join(value.name for value in model.values)
        raise options.error("std", f"expected a list of {len(model.values)}, for {wanted}, got {given}")
    shape = (len(model.values),) if np.ndim(given) else ()
    return options.parameter("std", Kind.STD, options.array("std", shape, given))


def _take_bias(options: Options, model: SensorModel, std: Numbers, default: Any, *, usual: bool) -> Numbers:
    if model.converted:
        return np.zeros(())
    count = len(model.values)
    shape = (count,) if count > 1 else ()
    bias, unit = options.array("bias", shape, default), np.broadcast_to(std, count).reshape(shape)
    return options.parameter("bias", Kind.REAL, bias, usual=usual, unit=unit)


def _calibration(options: Options, noise: str, model: SensorModel) -> Calibration:
    return Calibration(f"{options.key}.{noise}", None if model.converted else f"{options.key}.bias")


def place(at: list[float]) -> Vector:
    """In metres on all three axes."""
    return np.array([*at, 0.0, 0.0][:3], float)
