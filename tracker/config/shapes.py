"""A config's zones as checked shapes. On the Earth, x is the longitude, which may run past 180."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from shapely import affinity

from tracker.config.zones import Ring, Zone
from tracker.errors import ConfigError
from tracker.publish.geodetic import DEGREE, travel

MOST_CORNERS = 200_000
_OUTLINE = 96
_WORLD = shapely.box(-180, -90, 180, 90)


@dataclass(frozen=True)
class Shape:
    name: str
    outline: shapely.MultiPolygon
    """Outer rings run anticlockwise, and holes clockwise. A circle's is only for drawing."""
    circle: tuple[float, float, float] | None
    """The centre's x and y, and the radius in metres."""
    geodetic: bool

    @property
    def area(self) -> float:
        """Roughly, in square metres."""
        stretch = DEGREE**2 * np.cos(np.radians(self.outline.centroid.y)) if self.geodetic else 1.0
        return float(np.pi * self.circle[2] ** 2 if self.circle else self.outline.area * stretch)

    def as_geojson(self) -> dict[str, Any]:
        """A geometry, cut at the antimeridian."""
        outline = self.outline
        if self.geodetic and not _WORLD.covers(outline):
            parts = [affinity.translate(outline, turn) & _WORLD for turn in (-360, 0, 360)]
            outline = shapely.MultiPolygon([each for each in shapely.get_parts(parts) if each.area])
        return dict(shapely.geometry.mapping(shapely.orient_polygons(outline)))


def build_shapes(zones: dict[str, Zone], *, geodetic: bool) -> list[Shape]:
    """The smallest first."""
    shapes = []
    for name, zone in zones.items():
        try:
            shapes.append(_circle(name, zone, geodetic) if zone.radius else _polygons(name, zone, geodetic))
        except ValueError as error:
            raise ConfigError(f"zones: {name!r}: {error}") from None
    if (corners := sum(shapely.get_num_coordinates(each.outline) for each in shapes if not each.circle)) > MOST_CORNERS:
        raise ConfigError(f"zones: expected at most {MOST_CORNERS:,} corners in all, got {corners:,}; simplify them")
    return sorted(shapes, key=lambda shape: shape.area)


def _circle(name: str, zone: Zone, geodetic: bool) -> Shape:
    assert zone.radius
    keys = {"lat", "lon"} if geodetic and zone.x is None else {"x", "y"}
    if zone.model_dump(exclude_none=True).keys() != {"radius", *keys}:
        raise ValueError(f"a circle has a radius and {'lat and lon' if geodetic else 'x and y'}, and nothing else")
    centre = np.array([zone.lon, zone.lat] if "lat" in keys else [zone.x, zone.y], float)
    angles = np.linspace(0, 2 * np.pi, _OUTLINE, endpoint=False)
    offsets = zone.radius * np.column_stack([np.cos(angles), np.sin(angles)])
    corners = centre + offsets
    if geodetic:
        _check_degrees(centre[None])
        corners = _unwrapped(travel(np.tile(centre[::-1], (_OUTLINE, 1)), offsets)[0][:, ::-1], centre[0])
    return Shape(name, shapely.MultiPolygon([shapely.Polygon(corners)]), (centre[0], centre[1], zone.radius), geodetic)


def _polygons(name: str, zone: Zone, geodetic: bool) -> Shape:
    given = [[zone.polygon]] if zone.polygon else zone.polygons
    if not (given and all(given)) or len(zone.model_dump(exclude_none=True)) > 1:
        raise ValueError("expected either a polygon, or a centre and a radius")
    parts, near = [], None
    for rings in given:
        corners = [_corners(ring) for ring in rings]
        if geodetic:
            near = np.mean(_unwrapped(corners[0], corners[0][0, 0])[:, 0]) if near is None else near
            corners = [_unwrapped(each, near) for each in corners]
        parts.append(shapely.Polygon(corners[0], corners[1:]))
        if not parts[-1].is_valid:
            raise ValueError(f"not a valid polygon: {shapely.is_valid_reason(parts[-1])}")
    joined = shapely.MultiPolygon(list(shapely.get_parts(shapely.union_all(parts))))
    return Shape(name, shapely.orient_polygons(joined), None, geodetic)


def _corners(ring: Ring) -> np.ndarray:
    corners = np.array([corner[:2] for corner in ring], float).reshape(-1, 2)
    if len(np.unique(corners, axis=0)) < 3:
        raise ValueError("a polygon needs three different corners")
    return corners


def _check_degrees(corners: np.ndarray) -> None:
    for lon, lat in corners[(abs(corners) > [360, 90]).any(axis=1)][:1].tolist():
        raise ValueError(f"expected degrees, the longitude first in a list, in WGS 84; got lon {lon:g} and lat {lat:g}")


def _unwrapped(corners: np.ndarray, near: float) -> np.ndarray:
    """Each edge goes the short way round, but for one from -180 to 180."""
    _check_degrees(corners)
    steps = np.diff(corners[:, 0], append=corners[0, 0])
    across = (abs(corners[:, 0]) == 180) & (abs(steps) == 360)
    steps = np.where(across, steps, (steps + 180) % 360 - 180)
    if abs(steps.sum()) > 180:
        raise ValueError("it goes round a pole; give it as a polygon with edges along -180, 180 and the pole")
    turns = np.round((corners[0, 0] + np.append(0, steps[:-1]).cumsum() - corners[:, 0]) / 360)
    turns -= np.round((np.mean(corners[:, 0] + 360 * turns) - near) / 360)
    return np.column_stack([corners[:, 0] + 360 * turns, corners[:, 1]])
