"""The catalogue of sensors. Angles are degrees clockwise from north (+y).

Those that look from a place begin their parameters with the number of axes, and the height at which a target
of fewer than three moves.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

import numpy as np

from engine.jit import entry, inline
from engine.models.declarations import (
    LARGEST_VALUE,
    Needs,
    Place,
    Positive,
    SensorModel,
    Value,
    component_names,
    need_a_plane,
)
from engine.models.linear import linear_sensor
from engine.models.motions import BOX
from engine.models.signatures import LIFTED_PARAMETERS, LaneMap, Parameters, Triple, lifted
from engine.numerics.elementary import atan2, exp, log, sin_cos
from engine.numerics.lanes import copy
from engine.parameter import Kind
from engine.structs import Matrix, Vector

LATITUDE = Value("lat", "m", -90, 90)

Real = Annotated[float, Kind.REAL]

_DECIBEL = 10 / math.log(10)
_NEAREST = 0.1
"""Metres within which signal strength rises no further."""


@entry
def _leading_rows(values: Matrix, at: Matrix, p: Vector, out: Matrix, n: int) -> None:
    for row in range(len(values)):
        copy(out[row], values[row], n)


def _fix(values: tuple[Value, ...]) -> SensorModel:
    return replace(linear_sensor(values, np.eye(len(values))), locate=_leading_rows, fixes_position=True, direct=True)


def position(axes: int) -> SensorModel:
    return _fix(tuple(Value(name, "m") for name in component_names(axes, "")))


def lat_lon(axes: int) -> SensorModel:
    """A fix on the Earth. `engine.numerics.earth` turns it into metres east and north before a filter sees it."""
    need_a_plane(axes)
    return replace(_fix((LATITUDE, Value("lon", "m", -180, 360))), converted=("east", "north"), on_earth=True)


def altitude(axes: int) -> SensorModel:
    if axes != 3:
        raise ValueError("needs 3 dimensions")
    # Its unit differs from a fix's in name, so that an accuracy stated for the one is not taken for the other.
    return replace(linear_sensor((Value("alt", "m of height"),), np.eye(1, 3, 2)), direct=True, on_earth=True)


def with_velocity(axes: int) -> Needs:
    return Needs(component_names(axes, "", "v"), "a motion with a velocity")


def velocity(axes: int) -> SensorModel:
    values = tuple(Value(name, "m/s") for name in component_names(axes, "v"))
    model = linear_sensor(values, np.eye(axes, 2 * axes, axes))
    return replace(model, needs=with_velocity(axes), direct=True, on_earth=True, always_gated=False)


@entry
def _velocity_from_speed_course(values: Matrix, variance: Matrix, own_variance: Matrix, n: int) -> None:
    """As a velocity the reading is linear in the state, and stays well behaved at rest."""
    for lane in range(n):
        speed, course = values[0, lane], values[1, lane]
        sine, cosine = sin_cos(course / 360)
        spread = variance[0, lane]
        if np.isnan(course):
            # Any direction is possible: a ring of this radius has mean zero and this variance.
            sine, cosine, spread = 0.0, 0.0, spread + speed * speed / 2
        elif own_variance[1, lane] == 0:
            spread += math.radians(speed) ** 2 * variance[1, lane]
        values[0, lane], values[1, lane] = speed * sine, speed * cosine
        variance[0, lane] = variance[1, lane] = spread
        own_variance[1, lane] = own_variance[0, lane]


def speed_and_course(velocity: Matrix) -> Matrix:
    """From east and north, the first two rows; any others are kept."""
    east, north, *rest = velocity
    # The second modulo folds the 360 that a tiny negative angle rounds to.
    return np.array([np.hypot(east, north), np.degrees(np.arctan2(east, north)) % 360 % 360, *rest])


def speed_course(axes: int) -> SensorModel:
    need_a_plane(axes)
    values = Value("speed", "m/s", lowest=0), Value("course", "degrees"), Value("climb", "m/s")
    return replace(
        velocity(axes),
        values=values[:axes],
        convert=_velocity_from_speed_course,
        converted=("east velocity", "north velocity", "climb")[:axes],
        report=speed_and_course,
    )


def _box(names: str, first: tuple[float, float], second: tuple[float, float]) -> Callable[[int], SensorModel]:
    """Two values for each axis, each given as so much of the centre and so much of the size."""
    matrix = np.kron([[first[0], 0, first[1]], [second[0], 0, second[1]]], np.eye(2))
    model = linear_sensor(
        tuple(Value(name, "px", 0 if name[0] in "wh" else -LARGEST_VALUE) for name in names.split()),
        np.asarray(matrix, float),
    )
    return lambda axes: replace(model, fixes_position=True, needs=Needs(BOX, 'motion.model = "box"'))


def _from_a_place(values: tuple[Value, ...], observe: LaneMap, locate: LaneMap | None, *p: float) -> SensorModel:
    def report(rows: Matrix) -> Matrix:
        return np.array([row % value.period if value.period else row for value, row in zip(values, rows, strict=True)])

    padded = np.pad(np.array(p, float), (0, LIFTED_PARAMETERS - len(p)))
    return SensorModel(values, observe, padded, locate=locate, report=report, uses_at=True, span=int(p[0]))


@inline
def _offset(x: Triple, at: Triple, p: Parameters) -> Triple:
    return x[0] - at[0], (x[1] if p[0] > 1 else 0.0) - at[1], (x[2] if p[0] > 2 else p[1]) - at[2]


@inline
def _length(vector: Triple) -> float:
    return math.sqrt(vector[0] * vector[0] + vector[1] * vector[1] + vector[2] * vector[2])


@inline
def _place_on_sphere(distance: float, at: Vector, p: Vector, point: Vector) -> None:
    """Turn standard normal draws into a point at this distance, in a uniformly random direction."""
    axes, drawn = int(p[0]), 0.0
    across = (0.0 if axes > 1 else at[1] ** 2) + (0.0 if axes > 2 else (p[1] - at[2]) ** 2)
    for axis in range(axes):
        drawn += point[axis] ** 2
    scale = math.sqrt(max(distance * distance - across, 0.0) / drawn)
    for axis in range(axes):
        point[axis] = at[axis] + scale * point[axis]


@lifted
def _range(x: Triple, at: Triple, p: Parameters) -> tuple[float]:
    return (_length(_offset(x, at, p)),)


@entry
def _somewhere_at_range(values: Matrix, at: Matrix, p: Vector, out: Matrix, n: int) -> None:
    for lane in range(n):
        _place_on_sphere(values[0, lane], at[:, lane], p, out[:, lane])


def range_only(axes: int, height: Real = 0.0) -> SensorModel:
    return _from_a_place((Value("range", "m"),), _range, _somewhere_at_range, axes, height)


@lifted
def _bearing(x: Triple, at: Triple, p: Parameters) -> tuple[float]:
    return (math.degrees(atan2(x[0] - at[0], x[1] - at[1])),)


@entry
def _somewhere_on_bearing(values: Matrix, at: Matrix, p: Vector, out: Matrix, n: int) -> None:
    for lane in range(n):
        sine, cosine = sin_cos(values[0, lane] / 360)
        distance = p[2] * math.sqrt(math.erfc(out[0, lane] / math.sqrt(2)) / 2)
        out[0, lane], out[1, lane] = at[0, lane] + distance * sine, at[1, lane] + distance * cosine


_BEARING = Value("bearing", "degrees", period=360)


def bearing(axes: int, reach: Positive = 0.0) -> SensorModel:
    """With a `reach`, on a plane, a track can start anywhere up to that far along its first bearing."""
    need_a_plane(axes)
    return _from_a_place((_BEARING,), _bearing, _somewhere_on_bearing if reach and axes == 2 else None, axes, 0, reach)


@lifted
def _polar(x: Triple, at: Triple, p: Parameters) -> tuple[float, float]:
    offset = _offset(x, at, p)
    return _length(offset), math.degrees(atan2(offset[0], offset[1]))


@lifted
def _from_polar(values: Triple, at: Triple, p: Parameters) -> tuple[float, float]:
    sine, cosine = sin_cos(values[1] / 360)
    level = math.sqrt(max(values[0] ** 2 - (p[1] - at[2]) ** 2, 0.0))
    return at[0] + level * sine, at[1] + level * cosine


@lifted
def _spherical(x: Triple, at: Triple, p: Parameters) -> Triple:
    east, north, up = offset = _offset(x, at, p)
    return _length(offset), math.degrees(atan2(east, north)), math.degrees(atan2(up, _length((east, north, 0.0))))


@lifted
def _from_spherical(values: Triple, at: Triple, p: Parameters) -> Triple:
    (sine, cosine), (up, level) = sin_cos(values[1] / 360), sin_cos(values[2] / 360)
    return at[0] + values[0] * level * sine, at[1] + values[0] * level * cosine, at[2] + values[0] * up


def range_bearing(axes: int, height: Real = 0.0) -> SensorModel:
    need_a_plane(axes)
    values = Value("range", "m"), _BEARING, Value("elevation", "degrees")
    functions = (_polar, _from_polar) if axes == 2 else (_spherical, _from_spherical)
    return replace(_from_a_place(values[:axes], *functions, axes, height), fixes_position=True)


@lifted
def _time_difference(x: Triple, at: Triple, p: Parameters) -> tuple[float]:
    return ((_length(_offset(x, at, p)) - _length(_offset(x, (p[3], p[4], p[5]), p))) / p[2],)


def tdoa(axes: int, reference: Place, wave_speed: Positive = 299_792_458.0, height: Real = 0.0) -> SensorModel:
    """Seconds by which a signal reaches the sensor after it reaches the reference receiver."""
    return _from_a_place((Value("tdoa", "s"),), _time_difference, None, axes, height, wave_speed, *reference)


@lifted
def _signal_strength(x: Triple, at: Triple, p: Parameters) -> tuple[float]:
    return (p[2] - p[3] * _DECIBEL * log(max(_length(_offset(x, at, p)), _NEAREST)),)


@entry
def _somewhere_at_strength(values: Matrix, at: Matrix, p: Vector, out: Matrix, n: int) -> None:
    for lane in range(n):
        _place_on_sphere(exp(min((p[2] - values[0, lane]) / (p[3] * _DECIBEL), 300.0)), at[:, lane], p, out[:, lane])


def rssi(axes: int, power: Real, exponent: Annotated[Positive, Kind.RATE] = 2.0, height: Real = 0.0) -> SensorModel:
    """The log-distance law: `power` dBm at 1 m, less 10 times `exponent` dB for each tenfold distance."""
    return _from_a_place(
        (Value("rssi", "dB"),), _signal_strength, _somewhere_at_strength, axes, height, power, exponent
    )


SENSORS: dict[str, Callable[..., SensorModel]] = {
    "position": position,
    "lat_lon": lat_lon,
    "altitude": altitude,
    "velocity": velocity,
    "speed_course": speed_course,
    "range": range_only,
    "bearing": bearing,
    "range_bearing": range_bearing,
    "tdoa": tdoa,
    "rssi": rssi,
    "box": _box("left top width height", (1, -0.5), (0, 1)),
    "box_corners": _box("x1 y1 x2 y2", (1, -0.5), (1, 0.5)),
    "box_centre": _box("x y w h", (1, 0), (0, 1)),
}
