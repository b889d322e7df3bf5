"""What each sensor can see, how often it detects a target there, and how much clutter it reports."""

import math

from engine.jit import entry, inline
from engine.numerics.lanes import wrap
from engine.readings import AT, VALUES
from engine.structs import Cube, Struct, Vector

# A look is what a scan says of itself. It has the form of a reading of one value, the platform's heading.
HEADING, SECTION, LOOK_SIZE = range(VALUES, VALUES + 3)

LIMITS = "x", "y", "z", "range", "bearing"
_RANGE, _BEARING = 3, 4


class Views(Struct):
    """By the index of the model's sensors."""

    limits: Cube
    """For each of LIMITS, the lowest and the highest. Bearings run clockwise, from the heading."""
    detection: Vector
    clutter: Vector
    """Detections of no known target, in each scan and unit of the position's space."""


@entry
def chance_in_view(views: Views, look: Vector, position: Vector, axes: int, std: float) -> float:
    """Of a position with this error on each axis. The limits are taken one by one."""
    limits, chance, squared = views.limits[int(look[SECTION])], 1.0, 0.0
    for axis in range(axes):
        chance *= _within(position[axis], limits[axis], std)
        squared += (position[axis] - look[AT + axis]) ** 2
    distance = math.sqrt(squared)
    chance *= _within(distance, limits[_RANGE], std)
    half = (limits[_BEARING, 1] - limits[_BEARING, 0]) / 2
    if half < 180:
        bearing = math.degrees(math.atan2(position[0] - look[AT], position[1] - look[AT + 1]))
        off = abs(wrap(bearing - look[HEADING] - limits[_BEARING, 0] - half, 360.0))
        across = math.degrees(std / max(distance, std))
        chance *= _below(half - off, across) - _below(-half - off, across) + _below(half + off - 360, across)
    return min(chance, 1.0)


@inline
def _within(value: float, limits: Vector, std: float) -> float:
    return _below(limits[1] - value, std) - _below(limits[0] - value, std)


@inline
def _below(margin: float, std: float) -> float:
    """The normal distribution function."""
    return math.erfc(-margin / (std * math.sqrt(2.0))) / 2 if abs(margin) < 6 * std else 1.0 * (margin > 0)
