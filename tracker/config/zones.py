"""`[zones.<name>]` and `[events]`."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError
from pydantic_core import from_json

from tracker.config.section import Positive, Section, complain

MOST_ZONES, _LARGEST_FILE = 10_000, 2**25

Ring = list[Annotated[list[float], Field(min_length=2, max_length=4)]]


class Zone(Section):
    """A circle, a polygon, or several with holes. A corner is x and y, or the longitude and then the latitude."""

    x: float | None = None
    y: float | None = None
    lat: float | None = None
    lon: float | None = None
    radius: Positive | None = None
    polygon: Ring | None = None
    polygons: list[list[Ring]] | None = None


Zones = Annotated[dict[Annotated[str, Field(min_length=1, max_length=256)], Zone], Field(max_length=MOST_ZONES)]


class Events(Section):
    enter: float = Field(default=0.9, gt=0.5, lt=1)
    exit: float = Field(default=0.001, ge=1e-4, lt=0.5)
    settle_seconds: Positive = 120.0
    slack: Annotated[float, Field(ge=0, le=1e6)] | None = None
    states: bool = True
    state_seconds: Annotated[float, Field(ge=0)] = 3.0


def with_zone_file(document: Any, folder: Path) -> Any:
    """The zones of `zones_file` join the config's own, so that what is stored does not change with the file."""
    if not (isinstance(document, dict) and isinstance(name := document.get("zones_file"), str)):
        return document
    path, own = folder / Path(name).expanduser(), document.get("zones", {})
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError(f"larger than {_LARGEST_FILE >> 20} MiB")
        zones = _read_features(from_json(path.read_text(encoding="utf-8-sig")))
        for twice in zones.keys() & own if isinstance(own, dict) else ():
            raise ValueError(f"the zone {twice!r} is in the config too")
    except (OSError, ValueError) as error:
        raise complain(f"zones_file: {path}: {error.strerror if isinstance(error, OSError) else error}") from None
    return document | {"zones": zones | own} if isinstance(own, dict) else document


def _read_features(geojson: Any) -> dict[str, Any]:
    features = geojson.get("features", [geojson]) if isinstance(geojson, dict) else None
    if not (isinstance(features, list) and all(isinstance(each, dict) for each in features)):
        raise ValueError("expected a GeoJSON FeatureCollection or Feature")
    if not features:
        raise ValueError("it has no features")
    zones: dict[str, Any] = {}
    for number, feature in enumerate(features, 1):
        given = feature.get("properties") if isinstance(feature.get("properties"), dict) else {}
        properties = {key.lower(): value for key, value in given.items()}
        names = properties.get("name"), properties.get("id"), feature.get("id")
        if (name := next((str(each) for each in names if each not in (None, "")), None)) is None:
            raise ValueError(
                f"feature {number} has no name; give it a `name` or an `id` among its properties {[*given]}"
            )
        zone = _read_geometry(name, feature.get("geometry"), properties.get("radius"))
        try:
            Zone.model_validate(zone)
        except ValidationError as error:
            first = error.errors()[0]
            raise ValueError(f"the zone {name!r}: {first['msg']}, got {first['input']!r:.60}") from None
        if name in zones and not ("polygons" in zone and "polygons" in zones[name]):
            raise ValueError(f"two features are named {name!r}, and only polygons can be joined")
        zones[name] = {"polygons": zones[name]["polygons"] + zone["polygons"]} if name in zones else zone
    return zones


def _read_geometry(name: str, geometry: Any, radius: Any) -> dict[str, Any]:
    match geometry:
        case {"type": "Polygon", "coordinates": list(rings)}:
            return {"polygons": [rings]}
        case {"type": "MultiPolygon", "coordinates": list(polygons)}:
            return {"polygons": polygons}
        case {"type": "Point", "coordinates": [x, y, *_]} if radius is not None:
            return {"x": x, "y": y, "radius": radius}
    raise ValueError(f"the zone {name!r}: expected a Polygon, a MultiPolygon, or a Point with a radius")
