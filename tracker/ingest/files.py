"""Recordings, whose format is told by what is in them."""

import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from tracker.errors import ObservationError
from tracker.ingest.captures import CAPTURE_KEY, Capture, is_printed, read_capture, read_printed
from tracker.ingest.documents import is_document, split_document
from tracker.ingest.gpx import read_gpx
from tracker.ingest.rows import Envelope, Table
from tracker.ingest.tables import find_layout, read_tables
from tracker.ingest.text import BLOCK, DamageError, Lines, Skipped, Stream, split_lines

STDIN = Path("-")
_LINES_TRIED = 20
_OBJECT = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))')


class Letter(NamedTuple):
    """A message in a file."""

    payload: bytes
    envelope: Envelope
    capture: Capture | None = None


Item = Table | Letter | Skipped


class Recording:
    """`knows` tells the names of the columns that are looked for; `notice` is told how many bytes have been read."""

    def __init__(
        self, path: Path, knows: Callable[[str], bool], notice: Callable[[int], None] = lambda _: None
    ) -> None:
        self._path, self._knows, self._notice = path, knows, notice
        self.name = "stdin" if path == STDIN else str(path)
        stem = Path(re.sub(r"(?i)\.gz$", "", self.name)).stem
        self.id = stem.encode(errors="surrogateescape").decode(errors="replace")
        """Of its one target, if it names none."""
        self._line = 1

    def __iter__(self) -> Iterator[Item]:
        """Raises ObservationError for a file of which nothing can be read."""
        opened: Any = nullcontext(sys.stdin.buffer) if self._path == STDIN else self._path.open("rb")
        with opened as file:
            stream = Stream(file, self._notice)
            is_markup = stream.bytes.peek(BLOCK).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"<")
            try:
                yield from read_gpx(stream, self.name, self.id) if is_markup else self._read_text(stream.blocks())
            except DamageError as error:
                yield Skipped(self._line, f"the rest cannot be read: {error}")

    def _read_text(self, blocks: Iterator[str]) -> Iterator[Item]:
        head = next(blocks, "")
        if head.count("\0", 0, 1024) > 3 or head.startswith(("BZh9", "%PDF")):
            raise ObservationError("not UTF-8 text; expected CSV, JSON or GPX saved as UTF-8, plain or gzipped")
        blocks, lines = itertools.chain([head], blocks), head.split("\n")
        tried = list(itertools.islice(filter(str.strip, lines), _LINES_TRIED))
        if any(line.startswith(f'{{"{CAPTURE_KEY}"') for line in tried):
            return self._captures(read_capture, blocks)
        if any(_OBJECT.match(line) for line in tried[:3]):
            tried = list(itertools.dropwhile(lambda line: not _OBJECT.match(line), tried))
            # Messages that name a target anywhere must all do so.
            id = None if re.search(r'(?i)"id"\s*:', head) else self.id
            return self._messages(split_document(blocks) if is_document(tried) else self._numbered(blocks), id)
        if any(map(is_printed, tried)):
            return self._captures(read_printed, blocks)
        whole = lines if len(head) < BLOCK else lines[:-1] or [head[:200]]
        layout = find_layout(whole, self._knows, self.name, self.id)
        return read_tables(layout, self._lines(blocks)) if layout else self._messages(self._numbered(blocks), None)

    def _messages(self, texts: Iterable[tuple[int, str] | Skipped], id: str | None) -> Iterator[Item]:
        for each in texts:
            if isinstance(each, Skipped):
                yield each
            else:
                self._line, text = each
                payload = text.removesuffix(",").encode(errors="surrogateescape")
                yield Letter(payload, Envelope(f"{self.name}:{self._line}", id))

    def _captures(self, read: Callable[[str], Capture], blocks: Iterable[str]) -> Iterator[Item]:
        for each in self._numbered(blocks):
            if isinstance(each, Skipped):
                yield each
                continue
            try:
                capture = read(each[1])
            except ValueError as error:
                yield Skipped(each[0], str(error))
            else:
                yield letter_of(capture, f"{self.name}:{each[0]}")

    def _numbered(self, blocks: Iterable[str]) -> Iterator[tuple[int, str] | Skipped]:
        for part in self._lines(blocks):
            if isinstance(part, Skipped):
                yield part
            elif any(part.texts):
                yield from (pair for pair in enumerate(part.texts, part.first) if pair[1] and not pair[1].isspace())

    def _lines(self, blocks: Iterable[str]) -> Iterator[Lines | Skipped]:
        for part in split_lines(blocks):
            yield part
            self._line = part.first + len(part.texts) if isinstance(part, Lines) else part.line


def letter_of(capture: Capture, source: str) -> Letter:
    return Letter(capture.payload, Envelope(source, None, capture.arrival, capture.topic), capture)
