"""From metres round an origin to places on the Earth."""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from engine.models.sensors import speed_and_course
from engine.structs import Cube, Matrix

if TYPE_CHECKING:
    from pyproj import Geod

_NAMES = {"x": "lat", "y": "lon", "vx": "speed", "vy": "course"}


def geodetic_names(states: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(_NAMES.get(state, state) for state in states)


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


def to_geodetic(states: tuple[str, ...], origins: Matrix, means: Matrix, covariances: Cube) -> tuple[Matrix, Cube]:
    """Means (row, state) under their geodetic names, and covariances in east and north at each mean."""
    size = len(states)
    places, rotations = travel(origins, means[:, :2])
    turn = np.tile(np.eye(size), (len(means), 1, 1))
    for i in range(0, size - 1, 2):
        turn[:, i : i + 2, i : i + 2] = rotations
    result = (turn @ means[..., None])[..., 0]
    result[:, :2] = places
    if size > 2:
        result[:, 2:] = speed_and_course(result[:, 2:].T).T
    turned = turn @ covariances @ turn.swapaxes(-1, -2)
    return result, (turned + turned.swapaxes(-1, -2)) / 2
