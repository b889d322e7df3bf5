"""The two formats of outgoing messages."""

from collections.abc import Callable, Iterator
from typing import Any

import msgpack
import msgspec
import numpy as np
import orjson
from numpy.typing import NDArray

from tracker.publish.columns import Columns, Same, Sometimes, length, rows

# Both libraries' JSON is strict: what is not finite becomes null.
_JSON = msgspec.json.Encoder()

ENCODERS: dict[str, Callable[[Any], bytes]] = {"json": _JSON.encode, "msgpack": msgpack.packb}
json_lines = _JSON.encode_lines


def encode_each(columns: Columns, format: str) -> list[bytes]:
    return columns_as_json(columns).splitlines() if format == "json" else list(map(ENCODERS[format], rows(columns)))


def columns_as_json(columns: Columns) -> bytes:
    """A line for each message. Numbers go from arrays to text a column at a time, and are never Python objects."""
    if not (count := length(columns)):
        return b""
    line: list[bytes | list[bytes]] = []
    for piece in *_pieces(columns, count), b"\n":
        if line and isinstance(piece, bytes) and isinstance(line[-1], bytes):
            line[-1] += piece
        else:
            line.append(piece)
    parts: list[Any] = line * count
    for place, piece in enumerate(line):
        if isinstance(piece, list):
            parts[place :: len(line)] = piece
    return b"".join(parts)


def _pieces(column: Any, count: int) -> Iterator[bytes | list[bytes]]:
    """In order: text that all messages share, and lists with each one's own."""
    match column:
        case np.ndarray():
            yield from _numbers(column)
        case Same(value):
            yield _JSON.encode(value)
        case tuple():
            for index, each in enumerate(column):
                yield b"," if index else b"["
                yield from _pieces(each, count)
            yield b"]"
        case dict():
            for index, (key, each) in enumerate(column.items()):
                label = (b"," if index else b"{") + _JSON.encode(key) + b":"
                if not isinstance(each, Sometimes):
                    yield label
                    yield from _pieces(each, count)
                elif each.present.any():
                    own = [
                        [piece] * count if isinstance(piece, bytes) else piece for piece in _pieces(each.column, count)
                    ]
                    yield [label + b"".join(row) if has else b"" for has, *row in zip(each.present, *own, strict=True)]
            yield b"}"
        case _:
            yield list(map(_JSON.encode, column))


def _numbers(array: NDArray[Any]) -> Iterator[bytes | list[bytes]]:
    depth = array.ndim - 1
    text = orjson.dumps(np.ascontiguousarray(array), option=orjson.OPT_SERIALIZE_NUMPY)
    yield b"[" * depth
    yield text[depth + 1 : -depth - 1].split(b"]" * depth + b"," + b"[" * depth)
    yield b"]" * depth
