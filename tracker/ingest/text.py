"""A file or stdin as bytes and as lines, unzipped, in constant memory."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from tracker.ingest.messages import LARGEST_MESSAGE

BLOCK = 2**17
_MOST_INFLATION, _INFLATED_FREELY = 500, 2**23


class Skipped(NamedTuple):
    """A part of a file that gives no observation."""

    line: int
    reason: str
    outcome: str = "unreadable"


class DamageError(Exception):
    """The rest of the file cannot be read."""


class Lines(NamedTuple):
    first: int
    texts: list[str]


class _Counted(io.RawIOBase):
    """Ends early, and keeps the cause, where the stream below is damaged or is a bomb."""

    def __init__(self, below: Callable[[int], bytes], notice: Callable[[int], None]) -> None:
        self._below, self._notice = below, notice
        self.total, self.damage = 0, ""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = b"" if self.damage else self._below(len(buffer))
            self.total += len(data)
            self._notice(self.total)
        except (EOFError, zlib.error, gzip.BadGzipFile, DamageError) as error:
            data, self.damage = b"", f"gzip: {error}"
        buffer[: len(data)] = data
        return len(data)


class Stream:
    """`notice` is told how many of the file's own bytes have been read."""

    def __init__(self, file: io.BufferedIOBase, notice: Callable[[int], None]) -> None:
        self._raw = packed = _Counted(file.read, notice)
        self.bytes = io.BufferedReader(packed)

        def refuse_a_bomb(total: int) -> None:
            if total > max(_INFLATED_FREELY, _MOST_INFLATION * packed.total):
                raise DamageError(f"it unpacks to more than {_MOST_INFLATION} times its size")

        if self.bytes.peek(2).startswith(b"\x1f\x8b"):
            self._raw = _Counted(gzip.GzipFile(fileobj=self.bytes).read1, refuse_a_bomb)
            self.bytes = io.BufferedReader(self._raw, BLOCK)

    def blocks(self) -> Iterator[str]:
        """A byte that is not UTF-8 costs at most its row."""
        text = io.TextIOWrapper(self.bytes, encoding="utf-8-sig", errors="surrogateescape")
        yield from iter(lambda: text.read(BLOCK), "")
        self.check()

    def check(self) -> None:
        """At the end, raises if that came early."""
        if self._raw.damage:
            raise DamageError(self._raw.damage)


def split_lines(blocks: Iterable[str]) -> Iterator[Lines | Skipped]:
    number, begun, length = 1, list[str](), 0
    for block in _ended(blocks):
        *texts, rest = block.split("\n")
        if texts:
            texts[0], overlong = "".join([*begun, texts[0]]), length + len(texts[0]) > LARGEST_MESSAGE
            if overlong:
                texts[0] = ""
                yield Skipped(number, f"the line is longer than {LARGEST_MESSAGE >> 20} MiB")
            yield Lines(number, texts)
            number, begun, length = number + len(texts), [], 0
        if (length := length + len(rest)) <= LARGEST_MESSAGE:
            begun.append(rest)


def _ended(blocks: Iterable[str]) -> Iterator[str]:
    yield from blocks
    yield "\n"
