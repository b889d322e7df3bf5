"""The mass of a Gaussian, or of a cloud, inside a zone.

By Green's theorem it is the integral of Φ(u) φ(v) dv round the outline, where u and v are the whitened coordinates.
"""

import math

import numpy as np

from engine.jit import inline, kernel
from engine.structs import Matrix
from engine.summary import EAST, NORTH, WEIGHT
from engine.zones.geometry import Frame, Zones, centre_of, ends_of, facing

FAR = 4.6
"""Standard deviations beyond which the mass is too small to be listed."""
_NODES, _NODE_WEIGHTS = (0.5 - math.sqrt(0.15), 0.5, 0.5 + math.sqrt(0.15)), (5 / 18, 8 / 18, 5 / 18)
_LONGEST_PIECE = 1.5
_MOST_CHORDS, _FAR_CHORDS = 36, 8

Whitening = tuple[float, float, float, float, float]
"""The mean's x and y, the slope of x in y, and the reciprocals of the deviations of what is left of x, and of y."""


@inline
def widest(xx: float, xy: float, yy: float) -> float:
    """The standard deviation along the major axis."""
    return math.sqrt((xx + yy) / 2 + math.sqrt((xx - yy) ** 2 / 4 + xy * xy))


@kernel
def gaussian_mass(zones: Zones, zone: int, frame: Frame, x: float, y: float, xx: float, xy: float, yy: float) -> float:
    yy = max(yy, 1e-18)
    whitening = x, y, xy / yy, 1 / math.sqrt(max(xx - xy * xy / yy, 1e-18)), 1 / math.sqrt(yy)
    if zones.circles[zone, 2]:
        east, north = centre_of(zones, zone, frame)
        return _circle_mass(whitening, east, north, zones.circles[zone, 2], widest(xx, xy, yy))
    mass, own = 0.0, facing(zones, zone, frame)
    for edge in range(zones.bounds[zone], zones.bounds[zone + 1]):
        x0, y0, x1, y1 = ends_of(zones, edge, own)
        mass += _along_edge(whitening, x0, y0, x1, y1)
    return min(max(mass, 0.0), 1.0)


@kernel
def cloud_mass(zones: Zones, zone: int, frame: Frame, parts: Matrix) -> float:
    weights, x, y, mass = parts[WEIGHT], parts[EAST], parts[NORTH], 0.0
    if zones.circles[zone, 2]:
        east, north = centre_of(zones, zone, frame)
        for i in range(len(x)):
            mass += weights[i] * ((x[i] - east) ** 2 + (y[i] - north) ** 2 <= zones.circles[zone, 2] ** 2)
        return min(mass, 1.0)
    lowest, highest, own = np.inf, -np.inf, facing(zones, zone, frame)
    for i in range(len(y)):
        lowest, highest = min(lowest, y[i]), max(highest, y[i])
    for edge in range(zones.bounds[zone], zones.bounds[zone + 1]):
        x0, y0, x1, y1 = ends_of(zones, edge, own)
        if y0 != y1 and min(y0, y1) <= highest and max(y0, y1) >= lowest:
            slope, sign = (x1 - x0) / (y1 - y0), math.copysign(1.0, y1 - y0)
            for i in range(len(x)):
                mass += sign * weights[i] * (((y0 <= y[i]) != (y1 <= y[i])) & (x[i] < x0 + slope * (y[i] - y0)))
    return min(max(mass, 0.0), 1.0)


@kernel
def _circle_mass(whitening: Whitening, east: float, north: float, radius: float, spread: float) -> float:
    """As a polygon whose chords are short where the mass is, and lie as much outside the arc as inside."""
    distance = math.hypot(whitening[0] - east, whitening[1] - north)
    if abs(distance - radius) > FAR * spread:
        return 1.0 * (distance < radius)
    half = math.pi if spread > radius / 10 else 8 * spread / radius
    angle = math.atan2(whitening[1] - north, whitening[0] - east) - half
    near, far = (
        max(math.ceil(_MOST_CHORDS * math.sqrt(half / math.pi)), 2 * _FAR_CHORDS),
        _FAR_CHORDS * (half < math.pi),
    )
    radius *= 1 + (2 * half / near) ** 2 / 12
    mass, x, y = 0.0, radius * math.cos(angle), radius * math.sin(angle)
    for chords, arc in (near, 2 * half), (far, 2 * (math.pi - half)):
        cosine, sine = math.cos(arc / max(chords, 1)), math.sin(arc / max(chords, 1))
        for _ in range(chords):
            x1, y1 = cosine * x - sine * y, sine * x + cosine * y
            mass, x, y = mass + _along_edge(whitening, east + x, north + y, east + x1, north + y1), x1, y1
    return min(max(mass, 0.0), 1.0)


@kernel
def _along_edge(whitening: Whitening, x0: float, y0: float, x1: float, y1: float) -> float:
    x, y, slope, across, up = whitening
    v0, v1 = (y0 - y) * up, (y1 - y) * up
    if v0 == v1 or min(v0, v1) > FAR or max(v0, v1) < -FAR:
        return 0.0
    u0, u1 = (x0 - x - slope * (y0 - y)) * across, (x1 - x - slope * (y1 - y)) * across
    du, dv = u1 - u0, v1 - v0
    first, last = _clip(v0, dv, 0.0, 1.0)
    begin, end = _clip(u0, du, first, last)
    mass = 0.0
    # Left of the mean Φ(u) is 0, and right of it 1.
    for low, high in (first, begin), (end, last):
        if high > low and u0 + du * (low + high) / 2 > 0:
            mass += _below(v0 + dv * high) - _below(v0 + dv * low)
    pieces = math.ceil((end - begin) * math.hypot(du, dv) / _LONGEST_PIECE)
    for piece in range(pieces):
        for node in range(len(_NODES)):
            share = begin + (end - begin) * (piece + _NODES[node]) / pieces
            density = math.exp(-((v0 + dv * share) ** 2) / 2) / math.sqrt(2 * math.pi)
            mass += _NODE_WEIGHTS[node] * _below(u0 + du * share) * density * dv * (end - begin) / pieces
    return mass


@inline
def _clip(start: float, change: float, first: float, last: float) -> tuple[float, float]:
    """The part of those shares of an edge in which a coordinate is within FAR."""
    if not change:
        return (first, last) if abs(start) < FAR else (last, last)
    one, other = (-FAR - start) / change, (FAR - start) / change
    return min(max(min(one, other), first), last), min(max(max(one, other), first), last)


@inline
def _below(z: float) -> float:
    return math.erfc(-z / math.sqrt(2.0)) / 2
