"""Circles and polygons, as seen from one target: in metres east and north of its mean."""

import math
from collections.abc import Callable
from typing import Annotated

import numpy as np

from engine.filter import Filter
from engine.jit import inline, kernel
from engine.numerics import earth
from engine.numerics.lanes import wrap
from engine.structs import Integers, Matrix, Struct, Vector, pointer
from engine.summary import MEAN, ORIGIN

Frame = tuple[float, float, float, float]
"""The target's x and y in the zones' coordinates, and the metres in a unit of each."""

MOST_LISTED = 16
"""Zones that an estimate names, and that a target can be inside at once."""


class Zones(Struct):
    """On the Earth, x is the longitude and y the latitude, and an edge is straight in those."""

    geodetic: bool
    size: int
    """Of an estimate's mean."""
    listed: int
    column: int
    """Of a summary, from which each horizon has `listed` entries: see `pack`."""
    boxes: Matrix
    """The middle's x and y, and half the width and height."""
    circles: Matrix
    """The centre's x and y, and the radius in metres, which is 0 for a polygon."""
    bounds: Integers
    edges: Matrix
    """The x and y of both ends, with the inside on the left."""
    stretch: Matrix
    """(horizon, mode): calibration's factors on a forecast's spread."""
    parts: Matrix
    near: Integers


# (zones, filter, summaries, column, zones' column, stretch, n). See `engine.zones.chances.measure`.
Measure = Annotated[Callable[..., None], pointer(Zones, Filter, Matrix, int, int, Vector, int)]


class Survey(Struct):
    """Where there are no zones, nothing is compiled for them."""

    zones: Zones
    measure: Measure | None


_NO_ROWS, _NO_NUMBERS = np.zeros((0, 0)), np.zeros(0, np.int64)
NO_SURVEY = Survey(
    Zones(False, 0, 0, 0, _NO_ROWS, _NO_ROWS, _NO_NUMBERS, _NO_ROWS, _NO_ROWS, _NO_ROWS, _NO_NUMBERS), None
)


@inline
def frame_of(zones: Zones, estimate: Vector) -> Frame:
    if not zones.geodetic:
        return estimate[MEAN], estimate[MEAN + 1], 1.0, 1.0
    lat, lon = earth.place(estimate[ORIGIN], estimate[ORIGIN + 1], estimate[MEAN], estimate[MEAN + 1])
    east, north = earth.degree_lengths(lat)
    return lon, lat, east, north


@inline
def facing(zones: Zones, zone: int, frame: Frame) -> Frame:
    """The same, with its longitude on the turn of the Earth where the zone is."""
    middle = zones.boxes[zone, 0]
    return middle + wrap(frame[0] - middle, 360.0 * zones.geodetic), frame[1], frame[2], frame[3]


@kernel
def find_near(zones: Zones, frame: Frame, reach: float) -> int:
    """List as `near` the zones whose boxes are within so many metres. Returns how many."""
    count, period, across, along = 0, 360.0 * zones.geodetic, reach / frame[2], reach / frame[3]
    boxes = zones.boxes
    for zone in range(len(boxes)):
        if abs(frame[1] - boxes[zone, 1]) > boxes[zone, 3] + along:
            continue
        if abs(wrap(frame[0] - boxes[zone, 0], period)) <= boxes[zone, 2] + across:
            zones.near[count], count = zone, count + 1
    return count


@inline
def centre_of(zones: Zones, zone: int, frame: Frame) -> tuple[float, float]:
    x, y = zones.circles[zone, 0], zones.circles[zone, 1]
    return earth.offset(frame[1], frame[0], y, x) if zones.geodetic else (x - frame[0], y - frame[1])


@inline
def ends_of(zones: Zones, edge: int, frame: Frame) -> tuple[float, float, float, float]:
    ends, (x, y, east, north) = zones.edges[edge], frame
    return (ends[0] - x) * east, (ends[1] - y) * north, (ends[2] - x) * east, (ends[3] - y) * north


@kernel
def crossing(zones: Zones, zone: int, frame: Frame, x: float, y: float, dx: float, dy: float) -> tuple[float, float]:
    """The shares of a step from (x, y) at which it first enters the zone and last leaves it.

    The first is not below the second unless it both begins and ends outside, and passes through.
    """
    if zones.circles[zone, 2]:
        east, north = centre_of(zones, zone, frame)
        length = dx * dx + dy * dy
        nearest = ((east - x) * dx + (north - y) * dy) / length
        inside = zones.circles[zone, 2] ** 2 - (x + nearest * dx - east) ** 2 - (y + nearest * dy - north) ** 2
        half = math.sqrt(max(inside, 0.0) / length)
        return (nearest - half, nearest + half) if half < nearest < 1 - half else (1.0, 0.0)
    first, last, enters, leaves, own = 1.0, 0.0, False, False, facing(zones, zone, frame)
    for edge in range(zones.bounds[zone], zones.bounds[zone + 1]):
        x0, y0, x1, y1 = ends_of(zones, edge, own)
        before, after = dx * (y0 - y) - dy * (x0 - x), dx * (y1 - y) - dy * (x1 - x)
        if (before > 0) != (after > 0):
            share = ((x0 - x) * (y1 - y0) - (y0 - y) * (x1 - x0)) / (after - before)
            if 0 < share < first:
                first, enters = share, before > 0
            if last < share < 1:
                last, leaves = share, after > 0
    return (first, last) if enters and leaves else (1.0, 0.0)
