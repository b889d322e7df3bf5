"""The two formats of outgoing messages."""

from collections.abc import Callable
from typing import Any

import msgpack
import msgspec
import numpy as np
import orjson
from numpy.typing import NDArray

from tracker.publish.columns import Columns, Listed, Named, Same, Sometimes, length, rows

# Both libraries' JSON is strict: what is not finite becomes null.
_JSON = msgspec.json.Encoder()

ENCODERS: dict[str, Callable[[Any], bytes]] = {"json": _JSON.encode, "msgpack": msgpack.packb}
json_lines = _JSON.encode_lines


def encode_each(columns: Columns, format: str) -> list[bytes]:
    return columns_as_json(columns).splitlines() if format == "json" else list(map(ENCODERS[format], rows(columns)))


def columns_as_json(columns: Columns) -> bytes:
    """A line for each message. Numbers go from arrays to text a column at a time, and are never Python objects."""
    return _Template(length(columns)).fill(columns, b"")


class _Template:
    """One line: the text that all messages share, and between its pieces, lists with each message's own."""

    def __init__(self, count: int) -> None:
        self._count, self._shared = count, [b""]
        self._own: list[list[bytes]] = []
        self._written: dict[tuple[str, bytes], list[bytes]] = {}

    def fill(self, column: Any, before: bytes) -> bytes:
        self._shared[-1] += before
        self._add(column)
        self._shared[-1] += b"\n"
        parts = [each for text in self._shared for each in (text, b"")][:-1] * self._count
        for place, texts in enumerate(self._own):
            parts[2 * place + 1 :: 2 * len(self._own) + 1] = texts
        return b"".join(parts)

    def _add(self, column: Any) -> None:
        if isinstance(column, np.ndarray):
            self._add_numbers(column)
        elif isinstance(column, dict):
            self._add_map(column)
        elif isinstance(column, tuple):
            for index, each in enumerate(column):
                self._shared[-1] += b"," if index else b"["
                self._add(each)
            self._shared[-1] += b"]"
        elif isinstance(column, Listed):
            self._add_listed(column)
        elif isinstance(column, Same):
            self._shared[-1] += _JSON.encode(column.value)
        else:
            self._add_own(list(map(_JSON.encode, column)))

    def _add_map(self, columns: Columns) -> None:
        for index, (key, column) in enumerate(columns.items()):
            label = (b",%b:" if index else b"{%b:") % _JSON.encode(key)
            if isinstance(column, Sometimes):
                texts = _Template(self._count).fill(column.column, label).splitlines()
                self._add_own([text * has for text, has in zip(texts, column.present.tolist(), strict=True)])
            elif isinstance(column, Named):
                named, present = column.names.json[column.numbers], column.present
                named[present] = label + named[present]
                self._add_own(named.tolist())
            else:
                self._shared[-1] += label
                self._add(column)
        self._shared[-1] += b"}"

    def _add_listed(self, column: Listed) -> None:
        brackets = b"[]" if column.values is None else b"{}"
        self._shared[-1] += brackets[:1]
        for place, numbers in enumerate(column.numbers.T):
            texts, some = column.names.json[numbers], np.flatnonzero(numbers)
            if len(some) and column.values is not None:
                texts[some] += np.array(_each_number(column.values[some, place], b":"), object)
            if place:
                texts[some] = b"," + texts[some]
            self._add_own(texts.tolist())
        self._shared[-1] += brackets[1:]

    def _add_numbers(self, array: NDArray[Any]) -> None:
        """Covariances are symmetric and often sparse, so many entries are one number throughout, or repeat another."""
        if (raw := array.tobytes()) == raw[: len(raw) // self._count] * self._count:
            self._shared[-1] += orjson.dumps(array[0].tolist())
        elif array.ndim > 1:
            self._add(tuple(array.swapaxes(0, 1)))
        else:
            if (key := (array.dtype.kind, raw)) not in self._written:
                self._written[key] = _each_number(np.frombuffer(raw, array.dtype))
            self._add_own(self._written[key])

    def _add_own(self, texts: list[bytes]) -> None:
        self._own.append(texts)
        self._shared.append(b"")


def _each_number(array: NDArray[Any], before: bytes = b"") -> list[bytes]:
    text = orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
    return (before + text.replace(b",", b"," + before) if before else text).split(b",")
