"""The learned parameters, kept across restarts in `model.json`."""

import itertools
import logging
import os
import tempfile
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from tracker.config.build import revise
from tracker.config.named import NamedModel
from tracker.config.schema import Config
from tracker.errors import TrackerError
from tracker.learning.estimates import Parameters, reported
from tracker.learning.unknowns import check_patterns

log = logging.getLogger(__name__)

_MODEL_KEYS = {"name", "motion", "modes", "chain", "sensors"}


class _Stored(BaseModel):
    format: Literal[1]
    learned_for: dict[str, Any]
    """The parts of the config that the parameters refine."""
    model: Parameters


class ParameterStore:
    def __init__(self, directory: Path, config: Config) -> None:
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
        except OSError as error:
            raise TrackerError(f"cannot use {directory} as the state directory: {error.strerror}") from None
        self._path = directory / "model.json"
        self._learned_for = config.model_dump(include=_MODEL_KEYS, exclude_defaults=True, mode="json")
        self._learned_for |= config.learning.model_dump(include={"fixed", "free"}, exclude_defaults=True)

    def load(self, configured: NamedModel) -> Parameters | None:
        """What was stored, if it applies. A file that does not is set aside, never overwritten."""
        try:
            stored = _Stored.model_validate_json(self._path.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            stored = None
        if stored and stored.learned_for != self._learned_for:
            self._set_aside("was learned for another model")
        elif stored and _usable(stored.model, configured):
            log.info("continuing from model version %d in %s", stored.model.version, self._path)
            return stored.model
        else:
            self._set_aside("cannot be read")
        return None

    def save(self, parameters: Parameters) -> None:
        """All or nothing. A failure is logged, and the next refit tries again."""
        draft = self._path.with_suffix(".draft")
        try:
            with draft.open("w", encoding="utf-8") as file:
                file.write(_Stored(format=1, learned_for=self._learned_for, model=parameters).model_dump_json(indent=2))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path)
        except OSError as error:
            log.warning("cannot save %s: %s", self._path, error.strerror)

    def _set_aside(self, why: str) -> None:
        aside = next(path for n in itertools.count(1) if not (path := self._path.with_suffix(f".{n}.json")).exists())
        self._path.rename(aside)
        log.warning("%s %s; kept as %s, and starting from the config's values", self._path, why, aside.name)


def _usable(stored: Parameters, configured: NamedModel) -> bool:
    """Whether learning could have led to these values, within the bounds that the config now sets."""
    try:
        values = stored.arrays()
        # A device's parameters take their form from its section's.
        plain = {key: np.ones_like(value) for key, value in values.items() if key not in configured.parameters}
        expected = revise(configured, plain)
        if values.keys() != reported(expected).keys():
            return False
        if not all(expected.parameters[key].admits(value) for key, value in values.items()):
            return False
        check_patterns(revise(configured, values))
    except (ValueError, TypeError):
        return False
    return True
