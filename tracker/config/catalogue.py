"""The engine's catalogues of motions and sensors, whose entries declare their own keys."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar, get_args

import numpy as np
from pydantic import BaseModel, ValidationError, create_model

from engine.models.declarations import Domain
from engine.parameter import Kind
from tracker.config.options import Options
from tracker.config.schema import Noise, Place
from tracker.config.section import Section
from tracker.config.wording import describe
from tracker.errors import ConfigError

Built = TypeVar("Built")
Catalogue = Mapping[str, Callable[..., Built]]

_TYPES: dict[Domain | None, Any] = {None: float, Domain.POSITIVE: Noise, Domain.PLACE: Place}


class _Key(NamedTuple):
    default: Any
    domain: Domain | None
    learned_as: Kind | None


@cache
def _keys_of(entry: Callable[..., object]) -> dict[str, _Key]:
    keys = {}
    for argument in list(inspect.signature(entry).parameters.values())[1:]:
        notes = {type(note): note for note in get_args(argument.annotation)}
        keys[argument.name] = _Key(argument.default, notes.get(Domain), notes.get(Kind))
    return keys


def from_catalogue(options: Options, catalogue: Catalogue[Built], axes: int) -> Built:
    """Call the entry for this section's model, with the keys that its arguments name."""
    name = options.take("model")
    if name not in catalogue:
        raise options.error(
            "model", f"expected one of {', '.join(catalogue)}, linear or FILE.py:FUNCTION, got {name!r}"
        )
    arguments = {}
    for key, (default, _, kind) in _keys_of(catalogue[name]).items():
        given = options.take(key, default)
        # As plain floats, whether the file has 2 or 2.0.
        arguments[key] = (options.parameter(key, kind, given, usual=False) if kind else np.array(given, float)).tolist()
    try:
        return catalogue[name](axes, **arguments)
    except ValueError as error:
        raise options.error("model", f"{name} {error}, and motion.dimensions is {axes}") from None


def domains_in(catalogue: Catalogue[object]) -> dict[str, Domain | None]:
    """By key. Entries that share a key mean the same by it."""
    return {name: key.domain for entry in catalogue.values() for name, key in _keys_of(entry).items()}


def check_further_keys(table: str, section: Section, domains: Mapping[str, Domain | None]) -> None:
    """Those that the schema let through must be among these, and have values in their domains."""
    if not section.model_extra:
        return
    schema = _closed(table, tuple(type(section).model_fields), tuple(domains.items()))
    try:
        schema.model_validate({table: section.model_extra})
    except ValidationError as error:
        raise ConfigError(describe(error, schema)) from None


@cache
def _closed(table: str, checked: tuple[str, ...], domains: tuple[tuple[str, Domain | None], ...]) -> type[BaseModel]:
    """A document of this one table. The keys that are `checked` already are there for a complaint to list."""
    fields: dict[str, Any] = dict.fromkeys(checked, (Any, None)) | {key: (_TYPES[each], None) for key, each in domains}
    tables: dict[str, Any] = {table: (create_model("Table", __base__=Section, **fields), ...)}
    return create_model("Document", **tables)
