"""The one rule for the files that commands write: none is lost unasked, and a mistake shows before the work."""

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, cast

import click

from tracker.errors import TrackerError

FORMATS = "jsonl", "csv", "geojson"
STDOUT = Path("-")


def check_outputs(outputs: Iterable[Path | None], inputs: Sequence[Path | None], force: bool) -> None:
    """None stands for an option that was not given."""
    seen = set[Path]()
    for path in outputs:
        if not path or path == STDOUT:
            continue
        if not path.parent.is_dir():
            raise TrackerError(f"{path}: there is no folder {path.parent}")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise TrackerError(f"{path}: Permission denied")
        if path.exists() and not path.is_file():
            continue  # A device or a pipe holds nothing to lose.
        if path.resolve() in seen:
            raise TrackerError(f"{path} is named for two outputs")
        seen.add(path.resolve())
        if path.exists() and any(each and each.exists() and path.samefile(each) for each in inputs):
            raise TrackerError(f"{path} is also an input")
        if path.exists() and path.stat().st_size and not force:
            raise TrackerError(f"{path} exists; pass --force to replace it")


def open_output(path: Path | None) -> BinaryIO:
    """Stdout if there is no path. A file is closed when the command ends."""
    if not path or path == STDOUT:
        return sys.stdout.buffer
    # Lazily, so that an earlier result outlasts an input that cannot be read.
    file: Any = click.open_file(path, "wb", lazy=True)
    return cast(BinaryIO, click.get_current_context().with_resource(file))


def format_of(path: Path | None) -> str:
    ending = path.suffix[1:].lower() if path else ""
    return ending if ending in FORMATS else "jsonl"
