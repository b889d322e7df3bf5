"""The decorators for a user's own models. They only take notes, so the function stays one that Python can call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
OneOrMore = str | Sequence[str]


@dataclass(frozen=True)
class Declaration:
    kind: str
    names: tuple[str, ...]
    noise: float | Sequence[float] | None = None
    angles: tuple[str, ...] = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.names or len(set(self.names)) < len(self.names):
            raise ValueError("expected at least one name, and each once")
        if strays := set(self.angles) - set(self.names):
            raise ValueError(f"angles names {', '.join(strays)}, which it does not measure")

    def __call__(self, function: Function) -> Function:
        vars(function)["declaration"] = self
        return function


def sensor(
    measures: OneOrMore,
    *,
    std: float | Sequence[float] | None = None,
    angles: OneOrMore = (),
    parameters: Mapping[str, float] | None = None,
) -> Declaration:
    """For `f(x, at, p)`: the noiseless values that a sensor at `at` reads from the state `x`. Angles are degrees."""
    return Declaration("sensor", _tuple(measures), std, _tuple(angles), parameters or {})


def motion(
    states: OneOrMore, *, noise: float | Sequence[float] | None = None, parameters: Mapping[str, float] | None = None
) -> Declaration:
    """For `f(x, dt, p)`: the state `dt` seconds on. `noise` is the variance that each component gains a second."""
    return Declaration("motion", _tuple(states), noise, (), parameters or {})


def emission(measures: OneOrMore, *, parameters: Mapping[str, float | Sequence[float]] | None = None) -> Declaration:
    """For `f(y, at, p)`: the log density of the values `y` in the HMM state whose parameters are `p`."""
    return Declaration("emission", _tuple(measures), None, (), parameters or {})


def _tuple(names: OneOrMore) -> tuple[str, ...]:
    if callable(names):
        raise TypeError('expected the names in brackets after the decorator, as in @sensor("range")')
    return (names,) if isinstance(names, str) else tuple(names)
