"""The catalogue of sensors. Angles are degrees clockwise from north (+y)."""

import math
from collections.abc import Callable

import numpy as np

from engine.elementary import atan2, sin_cos
from engine.jit import entry
from engine.lanes import copy
from engine.models.sensing import SensorModel, Value, lifted
from engine.structs import Matrix, Vector


@entry
def _leading_rows(points: Matrix, at: Matrix, out: Matrix, n: int) -> None:
    for row in range(min(len(points), len(out))):
        copy(out[row], points[row], n)


def position(axes: int) -> SensorModel:
    values = tuple(Value(name, "m") for name in "xyz"[:axes])
    return SensorModel(values, _leading_rows, linear=True, locate=_leading_rows)


def lat_lon(axes: int) -> SensorModel:
    """A fix on the Earth. `engine.earth` turns it into metres east and north before a filter sees it."""
    values = Value("lat", "m", -90, 90), Value("lon", "m", -180, 360)
    return SensorModel(values, _leading_rows, linear=True, needs_axes=2)


def _range_bearing(x: Vector, at: Vector) -> tuple[float, float]:
    east, north = x[0] - at[0], x[1] - at[1]
    return math.sqrt(east * east + north * north), math.degrees(atan2(east, north))


def _range_bearing_position(values: Vector, at: Vector) -> tuple[float, float]:
    sine, cosine = sin_cos(values[1] / 360)
    return at[0] + values[0] * sine, at[1] + values[0] * cosine


_RANGE_BEARING = SensorModel(
    (Value("range", "m"), Value("bearing", "degrees", period=360)),
    lifted(_range_bearing),
    linear=False,
    locate=lifted(_range_bearing_position),
    report=lambda values: np.array([values[0], values[1] % 360]),
    needs_axes=2,
)


def _velocity(x: Vector, at: Vector) -> tuple[float, float]:
    return x[2], x[3]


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
    """From (east, north) along the first axis."""
    # The second modulo folds the 360 that a tiny negative angle rounds to.
    return np.array([np.hypot(*velocity), np.degrees(np.arctan2(*velocity)) % 360 % 360])


_SPEED_COURSE = SensorModel(
    (Value("speed", "m/s", lowest=0), Value("course", "degrees")),
    lifted(_velocity),
    linear=True,
    convert=_velocity_from_speed_course,
    report=speed_and_course,
    needs_velocity=True,
    needs_axes=2,
)

SENSORS: dict[str, Callable[[int], SensorModel]] = {
    "position": position,
    "lat_lon": lat_lon,
    "range_bearing": lambda axes: _RANGE_BEARING,
    "speed_course": lambda axes: _SPEED_COURSE,
}
