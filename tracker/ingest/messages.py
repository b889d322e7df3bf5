"""From a payload to one map for each observation in it."""

from typing import Any

import msgpack
from pydantic_core import from_json

from tracker.errors import ObservationError

LARGEST_MESSAGE = 16 * 2**20
LONGEST_BATCH = 200_000

# The first bytes of msgpack's maps and arrays, with none of which JSON can begin.
_MSGPACK_STARTS = frozenset([*range(0x80, 0xA0), *range(0xDC, 0xE0)])


def decode(payload: bytes) -> Any:
    """JSON or msgpack. JSON's NaN and Infinity are let through, so that they cost only their own observation."""
    if not payload:
        raise ObservationError("the message is empty")
    if len(payload) > LARGEST_MESSAGE:
        raise ObservationError(f"the message is larger than {LARGEST_MESSAGE >> 20} MiB")
    packed = payload[0] in _MSGPACK_STARTS
    try:
        return msgpack.unpackb(payload, timestamp=1) if packed else from_json(payload)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise ObservationError(f"not valid {'msgpack' if packed else 'JSON'}: {error or 'malformed'}") from None


def split(message: Any) -> list[Any]:
    """The observations of a map, a list of maps, or a map of lists."""
    if isinstance(message, dict):
        if not (isinstance(message.get("id"), list) or isinstance(message.get("t"), list)):
            return [message]
        return _rows_of_columns(message)
    if not isinstance(message, list):
        raise ObservationError(f"expected a map or a list of maps, got {type(message).__name__}")
    _check_length(len(message))
    return message


def _rows_of_columns(columns: dict[Any, Any]) -> list[Any]:
    count = len(columns["id"] if isinstance(columns.get("id"), list) else columns["t"])
    _check_length(count)
    shared, varying = {}, {}
    for name, column in columns.items():
        if name == "std" and isinstance(column, dict):
            column = _rows_of_columns({"t": [None] * count, **column})
        # A flat list of numbers under `at` is one position, whatever the length of the batch.
        if not isinstance(column, list) or (name == "at" and not any(isinstance(at, list | None) for at in column)):
            shared[name] = column
        elif len(column) == count:
            varying[name] = column
        else:
            raise ObservationError(f"the lists differ in length: {name!s:.40} has {len(column)} entries, not {count}")
    return [dict(zip(varying, row, strict=True), **shared) for row in zip(*varying.values(), strict=True)]


def _check_length(count: int) -> None:
    if count > LONGEST_BATCH:
        raise ObservationError(f"the batch holds more than {LONGEST_BATCH:,} observations")
