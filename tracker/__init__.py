"""Streaming tracking that tunes itself."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from engine.readings import Outcome
    from tracker.errors import ConfigError, ObservationError, TrackerError
    from tracker.library import Estimate, Posterior, Smoothed, Tracker
    from tracker.plugins.declare import emission, motion, sensor

__all__ = [
    "ConfigError",
    "Estimate",
    "ObservationError",
    "Outcome",
    "Posterior",
    "Smoothed",
    "Tracker",
    "TrackerError",
    "emission",
    "motion",
    "sensor",
]


def __getattr__(name: str) -> Any:
    # The library loads numba, which takes longer than all that `trackerd --help` does.
    if name not in __all__:
        raise AttributeError(f"module 'tracker' has no attribute {name!r}")
    module = "errors" if name.endswith("Error") else "plugins.declare" if name.islower() else "library"
    return getattr(import_module(f"tracker.{module}"), name)
