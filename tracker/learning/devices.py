"""Which devices get a calibration of their own."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from engine.learning.coordinates import Unknown
from engine.learning.pool import Pool
from engine.learning.space import Gauge
from engine.learning.stillness import moving
from engine.parameter import Numbers, Values
from engine.readings import SENSOR, values_of
from engine.structs import Flags, Matrix, Vector
from tracker.config.build import revise
from tracker.config.named import NamedModel
from tracker.config.noise import sensor_number
from tracker.config.sensors import devices_among
from tracker.learning.unknowns import of_section

_FEWEST_READINGS = 16


def admit_devices(named: NamedModel, readings: Matrix, names: Mapping[float, str]) -> NamedModel:
    """Give the busiest devices in these readings their section's calibration, to be refined.

    A section's only source needs none. When there is no room, a device that is not in the readings gives way.
    """
    room = named.config.learning.devices
    if not (named.models and room and names):
        return named
    known, silent, wanted = [], [], []
    for section, sources in _sources(named, readings).items():
        numbers, counts = np.unique(sources, return_counts=True)
        own = devices_among(named.parameters, f"sensors.{section}")
        known += own
        listed = named.config.sensors[section].devices or {}
        silent += [(section, name) for name in own if sensor_number(name) not in numbers and name not in listed]
        for number, count in zip(numbers.tolist(), counts.tolist(), strict=True):
            name = names.get(number, section)
            if name not in (*own, section) and count >= _FEWEST_READINGS and len(numbers) + len(own) > 1:
                wanted.append((-count, section, name))
    wanted = sorted(wanted)[: max(room - len(known) + len(silent), 0)]
    if not wanted:
        return named
    leaving = silent[: max(len(known) + len(wanted) - room, 0)]
    gone = {f"sensors.{section}.devices.{name}" for section, name in leaving}
    learned = {key: value for key, value in named.learned.items() if key.rpartition(".")[0] not in gone}
    for _, section, name in wanted:
        noise = named.parameters.get(f"sensors.{section}.std")
        spread = noise.value if noise else np.sqrt(np.diag(named.parameters[f"sensors.{section}.covariance"].value))
        learned[f"sensors.{section}.devices.{name}.std"] = spread
    return revise(replace(named, learned=learned), {})


def find_uninformed(named: NamedModel, pool: Pool, biases: list[str]) -> set[str]:
    """The parameters of noise and bias on which these readings have no bearing. `biases` are the free ones.

    Seen only from places, a target that never moves could be anywhere, with biases to match. The likelihood is
    then flat along a curve, which its curvature at one point does not show.
    """
    if not named.models:
        return set()
    placed = any(each.fixes_position and not each.uses_at for each in named.sensors)
    looking = {
        f"sensors.{name}.bias" for name, each in zip(named.config.sensors, named.sensors, strict=True) if each.uses_at
    }
    keys = {key for key in biases if of_section(key) in looking and not placed}
    if keys and moving(pool, named.model.period, np.zeros(len(pool.lengths), np.int64))[1].any():
        keys.clear()
    for section, sources in _sources(named, pool.readings).items():
        prefix, numbers = f"sensors.{section}", set(np.unique(sources).tolist())
        devices = {sensor_number(name): name for name in devices_among(named.parameters, prefix)}
        idle = [f"{prefix}.devices.{name}" for number, name in devices.items() if number not in numbers]
        idle += [] if numbers - devices.keys() else [prefix]
        keys |= {f"{table}.{key}" for table in idle for key in ("std", "bias")}
    return keys


def find_gauges(named: NamedModel, keys: list[str]) -> list[Gauge]:
    """With nothing but fixes to place it, a track moves with the mean of their biases, and only differences show."""
    if not named.models or named.geodetic or not all(each.direct for each in named.sensors):
        return []
    sensors = zip(named.config.sensors, named.sensors, strict=True)
    biases = {f"sensors.{name}.bias" for name, each in sensors if each.fixes_position}
    members = [key for key in keys if of_section(key) in biases]
    return [[(key, axis) for key in members] for axis in range(named.model.axes) if members]


def centre_biases(named: NamedModel, configured: NamedModel, unknowns: Mapping[str, Unknown]) -> Values:
    """Shift such biases so that the fixes, weighed by their precision, place a track where they did before."""
    keys = [key for key in named.parameters if key != of_section(key) or (key in unknowns and unknowns[key].free.any())]
    values: dict[str, Numbers] = {}
    for gauge in find_gauges(named, keys):
        (_, axis), members = gauge[0], [named.parameters[key] for key, _ in gauge]
        before = [(configured.parameters.get(key) or configured.parameters[of_section(key)]).value for key, _ in gauge]
        changes = [(member.value - value).flat[axis] for member, value in zip(members, before, strict=True)]
        shift = np.average(changes, weights=[np.ravel(member.unit)[axis] ** -2.0 for member in members])
        for (key, _), member in zip(gauge, members, strict=True):
            values.setdefault(key, member.value.copy()).flat[axis] -= shift
    return values


def _sources(named: NamedModel, readings: Matrix) -> dict[str, Vector]:
    """For each section, the sensor number of each reading that has one of its values; -1 where none is named."""
    seen: Flags = ~np.isnan(values_of(readings))
    owners, numbers = np.array(named.owners), np.nan_to_num(readings[SENSOR], nan=-1)
    return {section: numbers[seen[owners == section].any(axis=0)] for section in named.config.sensors}
