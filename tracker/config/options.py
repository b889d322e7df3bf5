"""Reading the keys of one section, where which keys apply, and what shape they have, depends on its model."""

import inspect
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from engine.parameter import Kind, Numbers, Parameter, Values
from tracker.config.section import Section
from tracker.errors import ConfigError

_REQUIRED: Any = inspect.Parameter.empty
_SUM_TOLERANCE = 1e-3
"""Enough for probabilities written to four places."""


@dataclass(frozen=True)
class Build:
    """What the sections share while one model is built from them."""

    learned: Values
    """Stand in for the config's."""
    parameters: dict[str, Parameter] = field(default_factory=dict)
    functions: dict[str, Any] = field(default_factory=dict)
    """The user's own, by section, which a later build of the same config need not compile again."""


class Options:
    """Each key that applies is taken; `finish` refuses any other that was given."""

    def __init__(self, build: Build, key: str, section: Section, inherited: Section | None = None) -> None:
        self.build, self.key = build, key
        self._own = section.model_dump(exclude_none=True)
        self._given = (inherited.model_dump(exclude_none=True) if inherited else {}) | self._own
        self._taken: dict[str, None] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._given

    def error(self, name: str, complaint: str) -> ConfigError:
        return ConfigError(f"{self.key}.{name}: {complaint}")

    def take(self, name: str, default: Any = _REQUIRED) -> Any:
        self._taken[name] = None
        if name not in self and default is _REQUIRED:
            raise self.error(name, "this key is required")
        return self._given.get(name, default)

    def parameter(self, name: str, kind: Kind, configured: Any, **traits: Any) -> Numbers:
        """Offer a value for learning, and get the one to use."""
        key = f"{self.key}.{name}"
        value = np.array(self.build.learned.get(key, configured), float)
        self.build.parameters[key] = Parameter(kind, value, **traits)
        return value

    def finish(self) -> None:
        if strays := self._own.keys() - self._taken.keys():
            expected = f"; expected only {', '.join(self._taken)}" if self._taken else ""
            raise self.error(min(strays), f"does not apply here{expected}")

    def names(self, name: str, default: Any = _REQUIRED) -> tuple[str, ...]:
        names = tuple(map(str, self.take(name, default)))
        if len(set(names)) < len(names):
            raise self.error(name, "expected each name once")
        return names

    def array(self, name: str, shape: tuple[int, ...], default: Any = _REQUIRED) -> Numbers:
        """Last axes of length 1 may be left out, and one number stands for all."""
        given = self.take(name, default)
        try:
            array = np.array(given, float)
            if array.ndim == 0 or (array.shape == shape[: array.ndim] and array.size == np.prod(shape)):
                return np.array(np.broadcast_to(array.reshape(shape if array.ndim else ()), shape))
        except ValueError:
            pass
        wanted = " lists of ".join(map(str, shape))
        raise self.error(name, f"expected {'a list of ' if len(shape) == 1 else ''}{wanted} numbers, got {given!r:.60}")

    def covariance(self, name: str, shape: tuple[int, ...], *, may_be_singular: bool = False) -> Numbers:
        matrices = self.array(name, shape)
        if not np.allclose(matrices, matrices.swapaxes(-1, -2), rtol=1e-9, atol=0):
            raise self.error(name, "expected a symmetric matrix")
        # Judged as a correlation, so that components in very different units do not hide a fault.
        scale = np.sqrt(abs(np.diagonal(matrices, axis1=-1, axis2=-2))).clip(1e-150)
        least = np.linalg.eigvalsh(matrices / scale[..., None] / scale[..., None, :]).min()
        if least < (-1e-9 if may_be_singular else 1e-12):
            raise self.error(name, f"expected a positive {'semi' if may_be_singular else ''}definite matrix")
        return matrices

    def probabilities(self, name: str, shape: tuple[int, ...], default: Any = _REQUIRED) -> Numbers:
        return normalised(f"{self.key}.{name}", self.array(name, shape, default))


def normalised(key: str, array: Numbers, first_row: int = 1) -> Numbers:
    """Rows of probabilities, rescaled so that rounding in the file leaves no trace in their sums."""
    for number, row in enumerate(np.atleast_2d(array), first_row):
        where = f" in row {number}" if array.ndim > 1 else ""
        if row.min() < 0:
            raise ConfigError(f"{key}: expected no negative probability, got {row.min():g}{where}")
        if abs(row.sum() - 1) > _SUM_TOLERANCE:
            raise ConfigError(f"{key}: expected probabilities that sum to 1, got {row.sum():g}{where}")
    return np.asarray(array / array.sum(axis=-1, keepdims=True))


def magnitude(numbers: Numbers) -> float:
    """The unit of real numbers about which nothing else is known."""
    return float(abs(numbers).max()) or 1.0
