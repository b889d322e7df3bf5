"""The zones that an estimate may be in, from the posterior itself: its Gaussian, its modes or its particles."""

from typing import TypeVar

import numpy as np

from engine.filter import Filter
from engine.jit import entry, inline, kernel, shared
from engine.numerics.lanes import fill, set_scaled
from engine.structs import Matrix, Vector, present
from engine.summary import EAST, NORTH, WEIGHT, XX, XY, YY
from engine.zones.geometry import Frame, Zones, find_near, frame_of
from engine.zones.mass import FAR, cloud_mass, gaussian_mass, widest

Packed = TypeVar("Packed", float, Matrix)

LEAST = 1e-4
"""The chance below which a zone is not listed."""
_MIXTURE_REACH = 45.0
"""Standard deviations beyond which a mixture of any shape has less than a thousandth (Chebyshev)."""


@inline
def pack(zone: int, chance: float) -> float:
    """One float, which is 0 for no zone."""
    return 2.0 * (zone + 1) + chance


@shared
def unpack(packed: Packed) -> tuple[Packed, Packed]:
    """The zone, -1 for none, and the chance."""
    return np.floor(packed / 2) - 1, packed % 2


@entry
def measure(zones: Zones, filter: Filter, summaries: Matrix, column: int, out: int, stretch: Vector, n: int) -> None:
    """Right after `filter.summarise` into that column. Lists the likeliest zones from `out`, in falling order."""
    layout, parts = filter.layout, zones.parts
    for lane in range(n):
        row = summaries[filter.block.destination[lane]]
        estimate, listed, factor = row[column:], row[out : out + zones.listed], 0.0
        for mode in range(len(stretch)):
            factor += stretch[mode] * (estimate[layout.probs + mode] if layout.errors > layout.probs else 1.0)
        fill(listed, 0.0, len(listed))
        frame, cov = frame_of(zones, estimate), estimate[layout.cov :]
        spread = widest(cov[0], cov[1], cov[zones.size + 1])
        count = find_near(zones, frame, (FAR if parts.shape[1] == 1 else _MIXTURE_REACH) * factor * spread)
        if count:
            present(filter.decompose)(filter.own, estimate, lane, parts)
            for field in range(EAST, len(parts) if factor != 1 else 0):
                set_scaled(parts[field], factor if field < XX else factor**2, parts[field], parts.shape[1])
        for zone in zones.near[:count]:
            _rank(listed, zone, _mass(zones, zone, frame))


@kernel
def _mass(zones: Zones, zone: int, frame: Frame) -> float:
    parts, mass = zones.parts, 0.0
    if len(parts) == XX:
        return cloud_mass(zones, zone, frame, parts)
    for number in range(parts.shape[1]):
        part = parts[:, number]
        if part[WEIGHT] > LEAST / 100:
            mass += part[WEIGHT] * gaussian_mass(
                zones, zone, frame, part[EAST], part[NORTH], part[XX], part[XY], part[YY]
            )
    return min(mass, 1.0)


@inline
def _rank(listed: Vector, zone: int, chance: float) -> None:
    place = len(listed)
    while chance >= LEAST and place and chance > listed[place - 1] % 2 + 1e-9:
        place -= 1
        if place + 1 < len(listed):
            listed[place + 1] = listed[place]
        listed[place] = pack(zone, chance)
