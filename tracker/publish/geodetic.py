"""From metres round an origin to places on the Earth."""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from engine.models.sensors import speed_and_course
from engine.structs import Cube, Matrix, Vector

if TYPE_CHECKING:
    from pyproj import Geod

DEGREE = 111_195.0
"""Metres along a great circle, where roughly will do."""
_NAMES = {"x": "lat", "y": "lon", "z": "alt", "vx": "speed", "vy": "course", "vz": "climb"}


def geodetic_names(states: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(_NAMES.get(state, state) for state in states)


def level_pairs(states: tuple[str, ...]) -> list[slice]:
    """The components east and north of the position, the velocity and so on."""
    return [slice(index, index + 2) for index, state in enumerate(states) if state.endswith("x")]


@cache
def _ellipsoid() -> "Geod":
    # Loaded on first use, so that flat models do not wait for it.
    from pyproj import Geod

    return Geod(ellps="WGS84")


def travel(origins: Matrix, offsets: Matrix) -> tuple[Matrix, Matrix]:
    """Follow each offset (east, north) along a geodesic from its origin (lat, lon); both are (point, 2).

    Returns the ends, and the rotations (point, 2, 2) that take a vector into east and north there.
    """
    distance, azimuth = speed_and_course(offsets.T)
    lon, lat, arrival = _ellipsoid().fwd(origins[:, 1], origins[:, 0], azimuth, distance, return_back_azimuth=False)
    angle = np.radians(arrival - azimuth)
    cosine, sine = np.cos(angle), np.sin(angle)
    return np.column_stack([lat, lon]), np.array([[cosine, sine], [-sine, cosine]]).transpose(2, 0, 1)


def apart(first: Matrix, second: Matrix) -> Vector:
    """Metres between places (point, lat and lon)."""
    return np.asarray(_ellipsoid().inv(first[:, 1], first[:, 0], second[:, 1], second[:, 0])[2])


def to_geodetic(states: tuple[str, ...], origins: Matrix, means: Matrix, covariances: Cube) -> tuple[Matrix, Cube]:
    """Means (row, state) under their geodetic names, and covariances in east and north at each mean."""
    places, rotations = travel(origins, means[:, :2])
    turn = np.tile(np.eye(len(states)), (len(means), 1, 1))
    for pair in level_pairs(states):
        turn[:, pair, pair] = rotations
    result = (turn @ means[..., None])[..., 0]
    result[:, :2] = places
    for velocity in level_pairs(states)[1:2]:
        result[:, velocity] = speed_and_course(result[:, velocity].T).T
    turned = turn @ covariances @ turn.swapaxes(-1, -2)
    return result, (turned + turned.swapaxes(-1, -2)) / 2
