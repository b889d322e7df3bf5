"""The container of journals and checkpoints: a header, then frames that each carry their own checksum."""

import mmap
import os
import secrets
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

FORMAT = 1

_MAGIC = b"trackerd"
_HEADER = struct.Struct("<8sI8s")
"""The magic, the format, and the file's own random mark, which no message inside it can know and so imitate."""
_FRAME = struct.Struct("<8sII")
"""The mark, the payload's length, and a CRC-32 of all three."""


class UnreadableError(Exception):
    """A stored file that cannot be used; the message says why."""


class Damage(NamedTuple):
    offset: int
    length: int
    unfinished: bool


class FrameWriter:
    """A new file. A write that fails leaves it as it was, and can be tried again."""

    def __init__(self, path: Path) -> None:
        self._descriptor, self._mark = (
            os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600),
            secrets.token_bytes(8),
        )
        self.size = 0

    def write(self, payload: bytes | memoryview, *, sync: bool = False) -> None:
        header = b"" if self.size else _HEADER.pack(_MAGIC, FORMAT, self._mark)
        data, written = (
            memoryview(header + _FRAME.pack(self._mark, len(payload), _checksum(self._mark, payload)) + payload),
            0,
        )
        try:
            while written < len(data):
                written += os.pwrite(self._descriptor, data[written:], self.size + written)
            if sync:
                self.sync()
        except OSError:
            os.ftruncate(self._descriptor, self.size)
            raise
        self.size += written

    def sync(self) -> None:
        os.fsync(self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)


def read_frames(path: Path) -> Iterator[bytes | Damage]:
    """Each payload that is whole, and each stretch between them that is not."""
    with path.open("rb") as file:
        if len(header := file.read(_HEADER.size)) < _HEADER.size:
            yield from [Damage(0, len(header), True)] * bool(header)
            return
        magic, version, mark = _HEADER.unpack(header)
        if magic != _MAGIC:
            raise UnreadableError("it does not begin as a file of trackerd's does")
        if version != FORMAT:
            raise UnreadableError(f"it has format {version}, and this version reads format {FORMAT}")
        good = offset = _HEADER.size
        if (first := file.read(len(mark))) != mark and len(first) == len(mark) and _find(file, mark, offset) < 0:
            # If a second frame agrees with the first, it is the header's copy that is damaged.
            mark = first if _find(file, first, offset + 1) >= 0 and first.strip(b"\0") else mark
        while len(frame := os.pread(file.fileno(), _FRAME.size, offset)) == _FRAME.size:
            found, length, checksum = _FRAME.unpack(frame)
            fits = found == mark and offset + _FRAME.size + length <= os.fstat(file.fileno()).st_size
            if fits and _checksum(mark, payload := os.pread(file.fileno(), length, offset + _FRAME.size)) == checksum:
                yield from [Damage(good, offset - good, False)] * (offset > good)
                yield payload
                good = offset = offset + _FRAME.size + length
                continue
            if (offset := _find(file, mark, offset + 1)) < 0:
                break
        if (size := os.fstat(file.fileno()).st_size) > good:
            found, length, _ = _FRAME.unpack(os.pread(file.fileno(), _FRAME.size, good).ljust(_FRAME.size, b"\0"))
            # A write that was cut short leaves the beginning of a frame, or after a power cut, zeros.
            unfinished = mark.startswith(found.rstrip(b"\0")) and (found != mark or good + _FRAME.size + length > size)
            yield Damage(good, size - good, unfinished)


def _checksum(mark: bytes, payload: bytes | memoryview) -> int:
    """Of the payload alone, a run of zeros would be a valid, empty frame."""
    return zlib.crc32(payload, zlib.crc32(_FRAME.pack(mark, len(payload), 0)))


def _find(file: BinaryIO, mark: bytes, start: int) -> int:
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as whole:
        return whole.find(mark, start)
