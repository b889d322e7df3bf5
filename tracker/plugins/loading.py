"""Runs a user's file, and says on which of its lines something went wrong."""

import re
import traceback
from pathlib import Path
from types import FunctionType
from typing import Any

from tracker.errors import ConfigError
from tracker.plugins.declare import Declaration


def load_function(key: str, reference: str, kind: str) -> tuple[FunctionType, Declaration]:
    """Each call runs the source afresh, with no bytecode cache that an edit could leave stale."""
    file, _, name = reference.rpartition(":")
    namespace: dict[str, Any] = {"__name__": Path(file).stem, "__file__": file}
    try:
        source = Path(file).read_bytes()
    except OSError as error:
        raise ConfigError(f"{key}: {file}: {error.strerror}") from None
    try:
        exec(compile(source, file, "exec"), namespace)
    except Exception as error:
        raise ConfigError(f"{key}: {locate(error, file)}") from None
    declaration = getattr(namespace.get(name), "declaration", None)
    if not isinstance(declaration, Declaration) or declaration.kind != kind:
        raise ConfigError(f"{key}: expected {file} to have a function {name} marked with @{kind}(...)")
    return namespace[name], declaration


def locate(error: Exception, file: str) -> str:
    """The innermost line of the file that the error passed through, and the error."""
    if isinstance(error, SyntaxError):
        return f"{file}:{error.lineno}: {error.msg}"
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f"{file}{f':{lines[-1]}' if lines else ''}: {type(error).__name__}: {error}"


def locate_compile_error(error: Exception, function: FunctionType) -> str:
    """numba's message runs to pages, with the cause and then the innermost line first."""
    file, text = function.__code__.co_filename, re.sub(r"\x1b\[\d+m", "", str(error))
    name = re.escape(Path(file).name)
    place = re.search(rf'{name}(?:", line | \()(\d+)', text)
    causes = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("Failed in")]
    cause = " ".join(causes[: 1 + causes[0].endswith(":")]) if causes else type(error).__name__
    if "_store" in cause:
        cause = "expected it to return only numbers"
    return f"{file}:{place[1] if place else function.__code__.co_firstlineno}: cannot be compiled: {cause:.300}"
