"""Streaming tracking that tunes itself."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from engine.readings import Outcome
    from tracker.errors import ConfigError, ObservationError, TrackerError
    from tracker.library import Posterior, Prediction, Tracker

__all__ = ["ConfigError", "ObservationError", "Outcome", "Posterior", "Prediction", "Tracker", "TrackerError"]


def __getattr__(name: str) -> Any:
    # The library loads numba, which takes longer than all that `trackerd --help` does.
    if name not in __all__:
        raise AttributeError(f"module 'tracker' has no attribute {name!r}")
    return getattr(import_module("tracker.errors" if name.endswith("Error") else "tracker.library"), name)
