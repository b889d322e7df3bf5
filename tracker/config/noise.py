"""Where the parameters of noise and calibration stand in a model's one vector of them."""

import zlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from engine.model import Slots
from engine.parameter import Kind, Parameter
from engine.structs import Indices, Integers, Vector
from tracker.config.motions import Motion
from tracker.config.sensors import Sensing


class NoiseLayout(NamedTuple):
    noise: Vector
    shared: int
    devices: Vector
    device_noise: Indices
    device_bias: Indices
    slots: Slots


def sensor_number(name: str) -> float:
    return zlib.crc32(name.encode(errors="surrogatepass"))


def lay_out(parameters: Mapping[str, Parameter], motion: Motion, sensors: list[Sensing]) -> NoiseLayout:
    noise: list[float] = []
    places: dict[str | None, Integers] = {}

    def place(key: str | None) -> Integers:
        if key not in places:
            kind, value = (parameters[key].kind, parameters[key].value) if key else (Kind.REAL, np.zeros(()))
            entries = np.diag(value) if kind is Kind.COVARIANCE else value**kind.power
            places[key] = len(noise) + np.arange(entries.size).reshape(entries.shape)
            noise.extend(np.ravel(entries))
        return places[key]

    for key in (*motion.noise, *(sensor.usual.noise for sensor in sensors)):
        place(key)
    shared, devices = len(noise), list(dict.fromkeys(name for sensor in sensors for name in sensor.devices))
    tables = np.zeros((2, len(devices) + 1, sum(len(sensor.model.values) for sensor in sensors)), np.int64)
    for row, device in enumerate([*devices, None]):
        first = 0
        for sensor in sensors:
            calibration = sensor.usual if device is None else sensor.devices.get(device, sensor.usual)
            own = tables[:, row, first : (first := first + len(sensor.model.values))]
            own[0], own[1] = place(calibration.noise), place(calibration.bias)
    slots = {
        key: (parameters[key].kind, slot)
        for key, slot in places.items()
        if key and parameters[key].kind is not Kind.COVARIANCE
    }
    numbers = np.array([*map(sensor_number, devices)], float)
    return NoiseLayout(np.array(noise), shared, numbers, tables[0], tables[1], slots)
