"""From a payload to the observations in it."""

import codecs
import itertools
import re
from collections.abc import Sequence
from typing import Any

import msgpack
from pydantic_core import from_json

from tracker.errors import ObservationError
from tracker.ingest.paths import look_up

LARGEST_MESSAGE = 16 * 2**20
LONGEST_BATCH = 200_000
DETECTIONS = "detections"

# The first bytes of msgpack's maps and arrays, with none of which JSON can begin.
_MSGPACK_STARTS = frozenset([*range(0x80, 0xA0), *range(0xDC, 0xE0)])
_PRINTED_NAN = re.compile(rb"([:,\[]\s{0,8})-?(?:nan|inf)(?=\s{0,8}[,\]}])")


def decode(payload: bytes, *, lenient: bool = False) -> Any:
    """JSON or msgpack. JSON's NaN and Infinity are let through, so that they cost only their own observation.

    `lenient` takes the `nan` and `inf` that C's printf writes as null.
    """
    if not payload:
        raise ObservationError("the message is empty")
    if len(payload) > LARGEST_MESSAGE:
        raise ObservationError(f"the message is larger than {LARGEST_MESSAGE >> 20} MiB")
    packed = payload[0] in _MSGPACK_STARTS
    try:
        return msgpack.unpackb(payload, timestamp=1) if packed else from_json(payload.removeprefix(codecs.BOM_UTF8))
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        if lenient and not packed:
            return decode(_PRINTED_NAN.sub(rb"\1null", payload))
        raise ObservationError(f"not valid {'msgpack' if packed else 'JSON'}: {error or 'malformed'}") from None


def split(message: Any, value_names: Sequence[str]) -> list[Any] | dict[str, list[Any]]:
    """The observations of a map or a list of maps, or the columns of a map of lists."""
    if isinstance(message, dict):
        if DETECTIONS in message and message.keys().isdisjoint(value_names):
            raise ObservationError("it is a scan, and the config has no [scans]")
        if not (isinstance(message.get("id"), list) or isinstance(message.get("t"), list)):
            return [message]
        if all((columns := columns_of_lists(message, value_names)).values()):
            return columns
    elif _listed(message):
        return message  # type: ignore[no-any-return]
    raise ObservationError("the batch is empty")


def split_foreign(message: Any, each: str, *, optional: bool) -> list[Any]:
    """`each` is the field that lists the targets, if any. Where it is `optional`, a message without it has none."""
    if not each or isinstance(message, list):
        return _listed(message)
    if (listed := look_up(message, each)) is None and not optional:
        raise ObservationError(f"it lacks {each}, which feed.each names")
    return [] if listed is None else _listed(listed)


def _listed(message: Any) -> list[Any]:
    if isinstance(message, dict):
        return [message]
    if not isinstance(message, list):
        raise ObservationError(f"expected a map or a list of maps, got {type(message).__name__}")
    _check_length(len(message))
    return message


def columns_of_lists(message: dict[Any, Any], value_names: Sequence[str]) -> dict[str, list[Any]]:
    lists = (message.get(name) for name in ("id", "t", *value_names, *message))
    count = len(next(each for each in lists if isinstance(each, list)))
    _check_length(count)
    columns = {name: message[name] for name in ("id", "t", "sensor", "at", "std", *value_names) if name in message}
    if isinstance(std := columns.get("std"), dict):
        columns["std"] = as_maps(_spread(dict(itertools.islice(std.items(), len(value_names) + 1)), count)) or None
    # A flat list of numbers is one position, whatever the length of the batch.
    if isinstance(at := columns.get("at"), list) and not any(isinstance(each, list | None) for each in at):
        columns["at"] = [at] * count
    return _spread(columns, count)


def as_maps(rows: list[Any] | dict[str, list[Any]]) -> list[Any]:
    if isinstance(rows, list):
        return rows
    return [dict(zip(rows, row, strict=False)) for row in zip(*rows.values(), strict=True)]


def _spread(columns: dict[str, Any], count: int) -> dict[str, list[Any]]:
    for name, column in columns.items():
        if isinstance(column, list) and len(column) != count:
            raise ObservationError(f"the lists differ in length: {name!s:.40} has {len(column)} entries, not {count}")
    return {name: column if isinstance(column, list) else [column] * count for name, column in columns.items()}


def _check_length(count: int) -> None:
    if count > LONGEST_BATCH:
        raise ObservationError(f"the batch holds more than {LONGEST_BATCH:,} observations")
