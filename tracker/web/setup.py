"""What the page is told once: the kind of model, and all that does not move."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from engine.models.motions import BOX
from tracker.config.named import NamedModel
from tracker.config.service import Service
from tracker.config.shapes import Shape
from tracker.pipeline import Pipeline


def has_map(named: NamedModel) -> bool:
    return bool(named.models) and named.model.axes >= 2


def describe_setup(pipeline: Pipeline, service: Service) -> dict[str, Any]:
    tracking, named = pipeline.tracking, pipeline.tracking.named
    shown_on = _states_measured(named)
    return {
        "name": pipeline.config.name,
        "kind": _kind(named),
        "states": tracking.describer.mean_names,
        "labels": named.shown_labels,
        "values": [
            {
                "name": f"{owner}.{value.name}" if named.shares_names else value.name,
                "symbols": value.symbols,
                "state": on,
            }
            for value, owner, on in zip(named.values, named.owners, shown_on, strict=True)
        ],
        "scans": bool(pipeline.config.scans),
        "learns": tracking.learns,
        "walls": _walls(named) if has_map(named) else None,
        "tiles": {"url": service.tiles, "credit": _credit(service)} if service.tiles and named.geodetic else None,
        "plan": service.plan_bounds,
    }


def describe_zones(shapes: Sequence[Shape]) -> list[orjson.Fragment]:
    return [orjson.Fragment(orjson.dumps({"name": each.name, "geometry": each.as_geojson()})) for each in shapes]


def _kind(named: NamedModel) -> str:
    if not has_map(named):
        return "series" if named.models else "chain"
    return "earth" if named.geodetic else "image" if named.states == BOX else "plane"


def _states_measured(named: NamedModel) -> list[int | None]:
    """For each value that is simply one component of the state, that component."""
    if not (named.models and named.model.linear_sensors):
        return [None] * len(named.values)
    matrix = named.model.observe(np.eye(len(named.states)))
    return [int(row.argmax()) if np.count_nonzero(row) == 1 == row.max() else None for row in matrix]


def _walls(named: NamedModel) -> list[list[float]] | None:
    """The lowest and highest x and y of the floor, or else of a sensor's view."""
    if len(named.model.floor) >= 2:
        return list(named.model.floor[:2].tolist())
    views = (section.view for section in named.config.sensors.values())
    return next(([list(view.x), list(view.y)] for view in views if view and view.x and view.y), None)


def _credit(service: Service) -> str:
    required = "© OpenStreetMap contributors" if "openstreetmap.org/" in (service.tiles or "") else ""
    return service.tiles_credit or required
