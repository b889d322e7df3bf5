"""Frames on the WGS 84 ellipsoid.

A geodetic state is held in metres east and north of its *origin*, which is its newest fix. Each step
moves the frame to the next fix, so no track is ever far from its origin, and the poles and the
antimeridian are places like any other.
"""

import math

import numpy as np

from engine.jit import inline, kernel
from engine.numerics.elementary import sin_cos
from engine.structs import Matrix

Triple = tuple[float, float, float]

_EQUATORIAL_RADIUS = 6378137.0
_FLATTENING = 1 / 298.257223563
_ECCENTRICITY_SQUARED = _FLATTENING * (2 - _FLATTENING)
_MEAN_RADIUS = _EQUATORIAL_RADIUS * (1 - _FLATTENING / 3)

# Rows of a shift: old coordinates, less (EAST, NORTH) for a position, turn by the angle (COS, SIN).
EAST, NORTH, COS, SIN = range(4)


@inline
def _frame(lat: float, lon: float) -> tuple[Triple, Triple, Triple]:
    """The point, and its unit vectors east and north, in Earth-centred coordinates."""
    sin_lat, cos_lat = sin_cos(lat / 360)
    sin_lon, cos_lon = sin_cos(lon / 360)
    normal = _EQUATORIAL_RADIUS / math.sqrt(1 - _ECCENTRICITY_SQUARED * sin_lat**2)
    point = normal * cos_lat * cos_lon, normal * cos_lat * sin_lon, normal * (1 - _ECCENTRICITY_SQUARED) * sin_lat
    return point, (-sin_lon, cos_lon, 0.0), (-sin_lat * cos_lon, -sin_lat * sin_lon, cos_lat)


@inline
def _dot(a: Triple, b: Triple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def _along_arc(old: Triple, old_east: Triple, old_north: Triple, new: Triple) -> tuple[float, float]:
    chord = new[0] - old[0], new[1] - old[1], new[2] - old[2]
    arc = 2 * _MEAN_RADIUS * math.asin(min(1.0, math.sqrt(_dot(chord, chord)) / (2 * _MEAN_RADIUS)))
    east, north = _dot(chord, old_east), _dot(chord, old_north)
    stretch = arc / (math.hypot(east, north) + 1e-300)
    return stretch * east, stretch * north


@kernel
def offset(lat: float, lon: float, other_lat: float, other_lon: float) -> tuple[float, float]:
    """Metres east and north from one place to another."""
    point, east, north = _frame(lat, lon)
    return _along_arc(point, east, north, _frame(other_lat, other_lon)[0])


@kernel
def place(lat: float, lon: float, east: float, north: float) -> tuple[float, float]:
    """The latitude and longitude so many metres away."""
    point, e, n = _frame(lat, lon)
    angle = math.hypot(east, north) / _MEAN_RADIUS + 1e-300
    kept, stretch = math.cos(angle), math.sin(angle) / angle
    x = kept * point[0] + stretch * (east * e[0] + north * n[0])
    y = kept * point[1] + stretch * (east * e[1] + north * n[1])
    z = kept * point[2] + stretch * north * n[2]
    return math.degrees(math.atan2(z, (1 - _ECCENTRICITY_SQUARED) * math.hypot(x, y))), math.degrees(math.atan2(y, x))


@inline
def degree_lengths(lat: float) -> tuple[float, float]:
    """In metres, of longitude and of latitude."""
    sine, cosine = sin_cos(lat / 360)
    squeeze = 1 - _ECCENTRICITY_SQUARED * sine**2
    normal = math.radians(_EQUATORIAL_RADIUS) / math.sqrt(squeeze)
    return max(normal * cosine, 1e-9), normal * (1 - _ECCENTRICITY_SQUARED) / squeeze


@kernel
def recentre(origin: Matrix, fix: Matrix, shift: Matrix, n: int) -> None:
    """Move each origin (lat, lon) to its fix, which becomes (0, 0), and write the shift that states need.

    A lane with no fix keeps its origin. One with no origin yet takes the fix, and is not shifted.
    """
    for lane in range(n):
        lat, lon = fix[0, lane], fix[1, lane]
        shift[EAST, lane] = shift[NORTH, lane] = shift[SIN, lane] = 0.0
        shift[COS, lane] = 1.0
        if np.isnan(lat + lon):
            fix[0, lane] = fix[1, lane] = np.nan
            continue
        if not np.isnan(origin[0, lane]):
            old, old_east, old_north = _frame(origin[0, lane], origin[1, lane])
            new, new_east, new_north = _frame(lat, lon)
            shift[EAST, lane], shift[NORTH, lane] = _along_arc(old, old_east, old_north, new)
            # The rotation nearest to the projection of one frame on the other carries directions along the arc.
            cosine = _dot(new_east, old_east) + _dot(new_north, old_north) + 1e-300
            sine = _dot(new_north, old_east) - _dot(new_east, old_north)
            length = math.hypot(cosine, sine)
            shift[COS, lane], shift[SIN, lane] = cosine / length, sine / length
        origin[0, lane], origin[1, lane] = lat, lon
        fix[0, lane] = fix[1, lane] = 0.0
