"""Writes a config with other values, keeping its comments and layout."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from tracker.config.load import read_text
from tracker.config.schema import Config


def write_config(config: Config, source: Path | None, params: Mapping[str, Any], path: Path) -> None:
    """`source` is the file that the config came from, if any."""
    given = config.model_dump(exclude_unset=True, exclude_none=True)
    document: Any = tomlkit.parse(read_text(source) if source else tomlkit.dumps(given))
    for key, value in params.items():
        *tables, name = _parts(key)
        table = document
        for part in tables:
            if _as_written(part, table) not in table:
                table[part] = {}
            table = table[_as_written(part, table)]
        table[_as_written(name, table)] = _rounded(value)
        if key == "chain.rates":
            table.pop(_as_written("dwell", table), None)
    if source and source.resolve().parent != path.resolve().parent:
        _keep_paths(document, given)
    path.write_text(tomlkit.dumps(document), encoding="utf-8")


def _as_written(key: str, table: Any) -> str:
    """A key of the schema may stand in the file in any letter case."""
    return key if key in table else next((each for each in table if each.lower() == key), key)


def _parts(key: str) -> list[str]:
    """A device's name may hold dots."""
    section, found, rest = key.partition(".devices.")
    return [*section.split("."), "devices", *rest.rsplit(".", 1)] if found and "." in section else key.split(".")


def _rounded(value: Any) -> Any:
    if not isinstance(value, list):
        return float(f"{value:.10g}")
    array = tomlkit.array()
    array.extend(map(_rounded, value))
    return array.multiline(isinstance(value[0], list) and len(value) > 1)


def _keep_paths(document: Any, given: dict[str, Any]) -> None:
    """What a config names is relative to itself."""
    for key, value in given.items():
        if isinstance(value, dict) and _as_written(key, document) in document and key != "parameters":
            _keep_paths(document[_as_written(key, document)], value)
        elif (key == "model" and ":" in value) or key.endswith(("_dir", "_file")):
            document[_as_written(key, document)] = value
