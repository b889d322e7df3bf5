"""A config's zones as the engine has them, and their chances under their names."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from engine.filter import Filter
from engine.structs import Matrix
from engine.zones.chances import unpack
from engine.zones.geometry import MOST_LISTED, NO_SURVEY, Zones
from tracker.config.named import NamedModel
from tracker.config.shapes import Shape
from tracker.errors import ConfigError
from tracker.publish.columns import Listed, NameList

_CIRCLE_BOX = 1.002
"""A circle's outline lies a little inside it."""


def build_zones(shapes: Sequence[Shape], named: NamedModel, filter: Filter, horizons: int, column: int) -> Zones:
    if not shapes:
        return replace(NO_SURVEY.zones, geodetic=named.geodetic, column=column)
    outlines = [each.outline for each in shapes]
    points = shapely.point_on_surface([*outlines, *shapely.boundary(outlines)])
    if (depths := np.bincount(shapely.STRtree(outlines).query(points, "within")[0], minlength=1)).max() > MOST_LISTED:
        name = shapes[int(depths.argmax()) % len(shapes)].name
        raise ConfigError(f"zones: {name!r}: more than {MOST_LISTED} zones overlap there")
    corners, edges = shapely.bounds(outlines), list(map(_edges, shapes))
    return Zones(
        geodetic=named.geodetic,
        size=len(named.states),
        listed=min(len(shapes), MOST_LISTED),
        column=column,
        boxes=np.hstack([corners[:, 2:] + corners[:, :2], _CIRCLE_BOX * (corners[:, 2:] - corners[:, :2])]) / 2,
        circles=np.array([each.circle or (0, 0, 0) for each in shapes], float),
        bounds=np.cumsum([0, *map(len, edges)]),
        edges=np.vstack(edges),
        stretch=np.ones((horizons, max(len(named.labels), 1))),
        parts=np.zeros(filter.own.parts),
        near=np.zeros(len(shapes), np.int64),
    )


def _edges(shape: Shape) -> Matrix:
    rings = [] if shape.circle else map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(shape.outline)))
    return np.vstack([np.zeros((0, 4)), *(np.hstack([ring[:-1], ring[1:]]) for ring in rings)])


def chances_by_name(names: NameList, packed: Matrix) -> Listed:
    zones, chances = unpack(filled(packed))
    return Listed(names, zones.astype(np.int64) + 1, chances.round(4))


def filled(lists: Matrix) -> Matrix:
    """Without the places that no row has reached, which are most."""
    places = next((place for place, column in enumerate(lists.T) if not column.any()), lists.shape[1])
    return lists[:, :places]
