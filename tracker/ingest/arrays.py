"""A batch from the library's arguments: arrays, lists, or scalars that hold for every row."""

from typing import Any

import numpy as np

from engine.readings import AT, SENSOR, TIME, VALUES
from engine.structs import Matrix
from tracker.errors import ObservationError
from tracker.ingest.batches import Batch, BatchReader
from tracker.ingest.fields import epoch_seconds

_FLOATS = float, np.floating


def read_arrays(reader: BatchReader, ids: Any, t: Any, values: dict[str, Any], sensor: Any, at: Any, std: Any) -> Batch:
    """NaN, or a mask, is an unobserved value here, as it is in numpy and pandas."""
    count = len(ids) if _is_column(ids) else len(t) if _is_column(t) else 1
    batch = Batch.blank(len(reader.values), count)
    if _kind(ids) == "i" or (type(ids) is int and abs(ids) < 2**63):
        batch.keys[:] = _checked("ids", ids, count)
    else:
        reader.read_ids(batch, _as_list("ids", ids, count))

    if _kind(t) == "M":
        t = epoch_seconds(t)
    if _is_numeric(t):
        batch.readings[TIME] = _numbers("t", t, count)
    else:
        reader.read_times(batch, _as_list("t", t, count))
    _read_values(reader, batch, values, count)
    if _is_column(sensor):
        reader.read_sensors(batch, _as_list("sensor", sensor, count))
    try:
        if sensor is not None and not _is_column(sensor):
            batch.readings[SENSOR] = reader.read_sensor(sensor)
        if at is not None:
            places: Matrix = np.broadcast_to(np.ma.asarray(at, float).filled(np.nan), (count, np.shape(at)[-1]))
            batch.readings[AT:VALUES] = np.pad(places, ((0, 0), (0, 3 - places.shape[1]))).T
            batch.readings[AT:VALUES, np.isnan(places).all(axis=1)] = np.nan
    except (ValueError, TypeError, IndexError):
        raise ObservationError(
            "sensor must be a name or one for each row, and at a position of up to three numbers or one for each row"
        ) from None
    if reader.places:
        reader.place_sensors(batch, _as_list("sensor", sensor, count))
    reader.route(batch)
    _read_stds(reader, batch, std, count)
    return batch


def read_detection_arrays(reader: BatchReader, values: dict[str, Any], std: Any) -> Batch:
    count = next((len(column) for column in values.values() if _is_column(column)), int(bool(values)))
    batch = Batch.blank(len(reader.values), count)
    if count:
        _read_values(reader, batch, values, count)
        _read_stds(reader, batch, std, count)
    else:
        for name, column in values.items():
            _checked(name, column, 0)
    return batch


def _read_values(reader: BatchReader, batch: Batch, values: dict[str, Any], count: int) -> None:
    for index, value in enumerate(reader.values):
        column = values.get(value.name)
        if type(column) is np.ndarray and column.shape == (count,) and column.dtype == float and not value.symbols:
            batch.readings[VALUES + index] = column
        elif _is_numeric(column) and not value.symbols:
            batch.readings[VALUES + index] = _numbers(value.name, column, count)
        elif column is not None:
            reader.read_values(batch, index, _as_list(value.name, column, count))


def _read_stds(reader: BatchReader, batch: Batch, std: Any, count: int) -> None:
    if std is None:
        return
    if isinstance(std, dict):
        columns = {name: _as_list("std", column, count) for name, column in std.items()}
        reader.read_stds(batch, [{name: column[row] for name, column in columns.items()} for row in range(count)])
    elif _is_numeric(std):
        reader.spread_stds(batch, np.full(count, _numbers("std", std, count), float))
    else:
        reader.read_stds(batch, _as_list("std", std, count))


def nan_as_none(given: Any) -> Any:
    return None if isinstance(given, _FLOATS) and given != given else given


def _kind(column: Any) -> str:
    return getattr(getattr(column, "dtype", None), "kind", "")


def _is_numeric(column: Any) -> bool:
    return _kind(column) in ("f", "i", "u") or type(column) in (int, float)


def _numbers(name: str, column: Any, count: int) -> Any:
    return (
        column.astype(float).filled(np.nan) if isinstance(_checked(name, column, count), np.ma.MaskedArray) else column
    )


def _is_column(given: Any) -> bool:
    if type(given) is np.ndarray:
        return given.ndim > 0
    return hasattr(given, "__len__") and not isinstance(given, str | bytes) and getattr(given, "ndim", 1) > 0


def _checked(name: str, column: Any, count: int) -> Any:
    if _is_column(column) and (shape := getattr(column, "shape", (len(column),))) != (count,):
        raise ObservationError(f"{name} must be one value or {count} of them, got shape {shape}")
    return column


def _as_list(name: str, column: Any, count: int) -> list[Any]:
    if not _is_column(_checked(name, column, count)):
        return [nan_as_none(column)] * count
    cells = column.tolist() if hasattr(column, "tolist") else list(column)
    return cells if set(map(type, cells)) <= {str, int} else list(map(nan_as_none, cells))
