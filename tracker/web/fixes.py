"""Raw readings as places on the map: x and y, or longitude and latitude, and for a box its width and height."""

from typing import Any

import numpy as np

from engine.association.history import Scan
from engine.association.views import SECTION
from engine.models.motions import BOX
from engine.readings import AT, SENSOR, VALUES
from engine.structs import Matrix
from tracker.config.named import NamedModel

MOST_DETECTIONS = 5000
_MOST_SENSORS, _RECENT_SCANS = 256, 16
_CENTRE_AND_SIZE = [BOX.index(name) for name in "xywh"]


def locate_fixes(named: NamedModel, readings: Matrix) -> Matrix:
    """A row for each of `readings` (reading, field); NaN where one gives no place, as a lone range does not."""
    model, is_box = named.model, named.states == BOX
    places = np.full((len(readings), 4 if is_box else 2), np.nan)
    for sensor in (each for each in model.sensors if each.fixes_position):
        values = readings[:, VALUES + sensor.first : VALUES + sensor.stop]
        rows = np.flatnonzero(~np.isnan(values[:, :2]).any(axis=1))
        if sensor.locate:
            located, at = np.zeros((max(model.size, 3), len(rows))), _places_of_sensor(readings[rows], sensor.at)
            sensor.locate(values[rows].T.copy(), at.T.copy(), sensor.p, located, len(rows))
            places[rows, :2] = located[:2].T
        elif is_box:
            matrix = model.observe(np.eye(model.size))[sensor.first : sensor.stop, _CENTRE_AND_SIZE]
            places[rows] = values[rows] @ np.linalg.pinv(matrix).T
    return places[:, ::-1] if named.geodetic else places


def locate_sensors(named: NamedModel, readings: Matrix) -> Matrix:
    """The x and y of those that took these readings from some place."""
    places = [np.zeros((0, 3))]
    for kind, sensor in zip(named.sensors, named.model.sensors, strict=True):
        if kind.uses_at:
            places.append(_places_of_sensor(readings[~np.isnan(readings[:, VALUES + sensor.first])], sensor.at))
    return np.unique(np.vstack(places)[:, :2], axis=0)[:_MOST_SENSORS]


def describe_scans(named: NamedModel, scans: list[Scan]) -> dict[str, Any]:
    """Each sensor's newest."""
    newest = {scan.look[[SECTION, SENSOR]].tobytes(): scan for scan in scans[-_RECENT_SCANS:]}.values()
    if not newest:
        return {}
    readings = np.vstack([scan.readings for scan in newest])
    sample = readings[:: len(readings) // (MOST_DETECTIONS + 1) + 1]
    sensors = [scan.look[AT : AT + 2] for scan in newest if named.states != BOX]
    return {"detections": locate_fixes(named, sample), "detected": len(readings), "sensors": sensors}


def _places_of_sensor(readings: Matrix, usual: Matrix) -> Matrix:
    given = readings[:, AT:VALUES]
    return np.where(np.isnan(given), usual, given)
