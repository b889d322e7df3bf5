"""From metres round an origin to places on the Earth."""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from engine.models.sensors import speed_and_course
from engine.structs import Cube, Matrix

if TYPE_CHECKING:
    from pyproj import Geod

GEODETIC_NAMES = ("lat", "lon", "speed", "course")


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


def to_geodetic(origins: Matrix, means: Cube, covariances: Cube) -> tuple[Cube, Cube]:
    """Means (row, horizon, state) as GEODETIC_NAMES, and covariances in east and north at each mean."""
    rows, horizons, size = means.shape
    places, rotations = travel(np.repeat(origins, horizons, axis=0), means[..., :2].reshape(-1, 2))
    turn = np.zeros((rows, horizons, size, size))
    for i in range(0, size, 2):
        turn[..., i : i + 2, i : i + 2] = rotations.reshape(rows, horizons, 2, 2)
    result = (turn @ means[..., None])[..., 0]
    result[..., :2] = places.reshape(rows, horizons, 2)
    if size > 2:
        result[..., 2:] = speed_and_course(result[..., 2:].T).T
    turned = turn @ covariances @ turn.swapaxes(-1, -2)
    return result, (turned + turned.swapaxes(-1, -2)) / 2
