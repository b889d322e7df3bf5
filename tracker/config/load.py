"""Reads a config file, and says what is wrong with it."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import isclass
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tracker.config.examples import advice_if_example
from tracker.config.schema import Config
from tracker.errors import ConfigError


def load_config(path: str | os.PathLike[str], *, learning: bool = True) -> Config:
    """`learning=False` turns learning off whatever the file says."""
    try:
        document = _spelled_as(Config, tomllib.loads(read_text(path)))
        config = Config.model_validate(document, context=Path(path).parent)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}{advice_if_example(Path(path))}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: not valid TOML: {error}") from None
    except RecursionError:
        raise ConfigError(f"{path}: not valid TOML: nested too deeply") from None
    except ValidationError as error:
        raise ConfigError(f"{path}: {describe(error, Config)}") from None
    return config if learning else config.without_learning()


def read_text(path: str | os.PathLike[str]) -> str:
    return Path(path).read_text(encoding="utf-8-sig")


def _spelled_as(annotation: Any, given: Any) -> Any:
    """Keys in the schema's letter case. Names of the user's own, such as sensors', keep theirs."""
    if not isinstance(given, dict):
        return given
    for kind in annotation, *get_args(annotation):
        if get_origin(kind) is dict:
            return {name: _spelled_as(get_args(kind)[1], each) for name, each in given.items()}
        if isclass(kind) and issubclass(kind, BaseModel):
            table = {}
            for key, each in given.items():
                # A key that stands twice in different cases stays as it is, and is refused as unknown.
                field = None if key.lower() in table or key.lower() in given.keys() - {key} else key.lower()
                known = kind.model_fields.get(field or "")
                allowed = known or (field and kind.model_config.get("extra") == "allow")
                table[field if allowed else key] = _spelled_as(known.annotation, each) if known else each
            return table
    return given


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Put the file's name before the mistakes that show only when its model is built."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def describe(
    error: ValidationError, schema: type[BaseModel], *, table: str = "a [table]", indexed: bool = False
) -> str:
    """One line. `table` is the file format's word for a map; `indexed` adds places in lists to the keys."""
    by_key: dict[str, list[ErrorDetails]] = {}
    for detail in error.errors():
        # A key that takes several types fails once for each, under names such as "list[float]".
        parts = [part for part in detail["loc"] if (not _names_type(part) if isinstance(part, str) else indexed)]
        key = "".join(f".{part}" if isinstance(part, str) else f"[{part}]" for part in parts).removeprefix(".")
        by_key.setdefault(key, []).append(detail)
    return "; ".join(f"{key}: " * bool(key) + _expectation(details, schema, table) for key, details in by_key.items())


def _names_type(part: str) -> bool:
    return "[" in part or part.startswith("constrained-") or part in ("float", "int", "str")


def _expectation(details: list[ErrorDetails], schema: type[BaseModel], table: str) -> str:
    first = details[0]
    if first["type"] == "worded":
        return first["msg"]
    if first["type"] == "missing":
        return "this key is required"
    if first["type"] == "extra_forbidden" and len(first["loc"]) > 1 and first["loc"][-1] == "zones_file":
        return "this key belongs above the first table"
    if first["type"] == "extra_forbidden":
        return f"unknown key; expected one of {', '.join(_section_at(schema, first['loc'][:-1]).model_fields)}"
    if first["type"] == "string_pattern_mismatch":
        return f"expected only letters, digits, - and _, got {first['input']!r}"
    if first["type"] in ("model_type", "dict_type"):
        return f"expected {table}, got {first['input']!r:.60}"
    if first["type"] == "too_short":
        return f"expected a list of at least {first['ctx']['min_length']}, got {len(first['input'])}"
    if first["type"] == "too_long":
        return f"expected a list of at most {first['ctx']['max_length']}, got {len(first['input'])}"
    # Where the value has one of the allowed types, only that type's complaint is of interest.
    details = [detail for detail in details if not detail["type"].endswith("_type")][:1] or details
    wanted = dict.fromkeys(detail["msg"].removeprefix("Input should be ") for detail in details)
    return f"expected {' or '.join(wanted)}, got {details[0]['input']!r:.60}"


def _section_at(annotation: Any, location: tuple[int | str, ...]) -> type[BaseModel]:
    for kind in annotation, *get_args(annotation):
        if get_origin(kind) in (dict, list):
            return _section_at(get_args(kind)[-1], location[1:])
        if isclass(kind) and issubclass(kind, BaseModel):
            return _section_at(kind.model_fields[str(location[0])].annotation, location[1:]) if location else kind
    raise TypeError(f"{annotation} holds no table")
