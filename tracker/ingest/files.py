"""Recordings on disk."""

from collections.abc import Iterator
from pathlib import Path

from tracker.errors import TrackerError


def read_messages(path: Path) -> Iterator[tuple[int, bytes]]:
    """Each message of a JSON Lines file, with its line number. A byte that is not UTF-8 costs only its line."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(file, 1):
            if number == 1 and "\0" in line:
                raise TrackerError(f"{path}: not UTF-8 text; expected JSON Lines saved as UTF-8")
            if not line.isspace():
                yield number, line.encode(errors="surrogateescape")
