"""Reads a config file."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import isclass
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from tracker.config.examples import advice_if_example
from tracker.config.schema import Config
from tracker.config.wording import describe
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
