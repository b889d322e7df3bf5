"""A batch from the library's arguments: arrays, lists, or scalars that hold for every row."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from engine.readings import AT, SENSOR, TIME, VALUES
from tracker.errors import ObservationError
from tracker.ingest.batches import Batch, BatchReader
from tracker.ingest.fields import read_sensor, spread_std


def read_arrays(reader: BatchReader, ids: Any, t: Any, values: dict[str, Any], sensor: Any, at: Any, std: Any) -> Batch:
    """NaN is an unobserved value here, as it is in numpy and pandas."""
    count = len(ids) if _is_column(ids) else len(t) if _is_column(t) else 1
    batch = Batch.blank(len(reader.values), count)
    if _kind(ids) == "i":
        batch.keys[:] = ids
    else:
        reader.read_ids(batch, _as_list("ids", ids, count))

    def put(name: str, place: int, column: Any, read: Callable[[list[Any]], None] | None = None) -> None:
        if _kind(column) in ("f", "i", "u"):
            batch.readings[place] = _checked(name, column, count)
        elif read:
            read(_as_list(name, column, count))
        elif column is not None:
            reader.read_numbers(batch, place, name, [nan_as_none(each) for each in _as_list(name, column, count)])

    if _kind(t) == "M":
        t = (np.asarray(t, "datetime64[ns]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    put("t", TIME, t, partial(reader.read_times, batch))
    for index, value in enumerate(reader.values):
        put(value.name, VALUES + index, values.get(value.name))
    if std is not None:
        for index, stated in enumerate(spread_std(std, reader.values, [each.name in values for each in reader.values])):
            put("std", VALUES + len(reader.values) + index, stated)
    if _is_column(sensor):
        reader.read_sensors(batch, _as_list("sensor", sensor, count))
    try:
        if sensor is not None and not _is_column(sensor):
            batch.readings[SENSOR] = read_sensor(sensor)
        if at is not None:
            places = np.broadcast_to(np.asarray(at, float), (count, np.shape(at)[-1]))
            batch.readings[AT:VALUES] = np.pad(places, ((0, 0), (0, 3 - places.shape[1]))).T
    except (ValueError, TypeError, IndexError):
        raise ObservationError(
            "sensor must be a name or one for each row, and at a position of up to three numbers or one for each row"
        ) from None
    return batch


def nan_as_none(given: Any) -> Any:
    return None if isinstance(given, float | np.floating) and np.isnan(given) else given


def _kind(column: Any) -> str:
    return getattr(getattr(column, "dtype", None), "kind", "")


def _is_column(given: Any) -> bool:
    return hasattr(given, "__len__") and not isinstance(given, str | bytes) and getattr(given, "ndim", 1) > 0


def _checked(name: str, column: Any, count: int) -> Any:
    if _is_column(column) and (shape := getattr(column, "shape", (len(column),))) != (count,):
        raise ObservationError(f"{name} must be one value or {count} of them, got shape {shape}")
    return column


def _as_list(name: str, column: Any, count: int) -> list[Any]:
    if not _is_column(_checked(name, column, count)):
        return [column] * count
    return column.tolist() if hasattr(column, "tolist") else list(column)
