"""What pydantic finds wrong with a document, as one line in the user's terms."""

from inspect import isclass
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails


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
