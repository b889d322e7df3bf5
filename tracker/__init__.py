"""Streaming tracking that tunes itself."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from engine.readings import Outcome
    from tracker.errors import ConfigError, FitError, ObservationError, TrackerError
    from tracker.learning.initial_state import InitialState, initial_state
    from tracker.library.tracker import Estimate, Fit, Posterior, Smoothed, Tracker, Tracks
    from tracker.messages import Event
    from tracker.plugins.declare import emission, motion, sensor
    from tracker.subscription import subscribe

__all__ = [
    "ConfigError",
    "Estimate",
    "Event",
    "Fit",
    "FitError",
    "InitialState",
    "ObservationError",
    "Outcome",
    "Posterior",
    "Smoothed",
    "Tracker",
    "TrackerError",
    "Tracks",
    "emission",
    "initial_state",
    "motion",
    "sensor",
    "subscribe",
]
_HOMES = {
    "errors": ("ConfigError", "FitError", "ObservationError", "TrackerError"),
    "learning.initial_state": ("InitialState", "initial_state"),
    "library.tracker": ("Estimate", "Fit", "Outcome", "Posterior", "Smoothed", "Tracker", "Tracks"),
    "messages": ("Event",),
    "plugins.declare": ("emission", "motion", "sensor"),
    "subscription": ("subscribe",),
}
_WITH_ENGINE = "learning.initial_state", "library.tracker"


def __getattr__(name: str) -> Any:
    # The library loads numba, which takes longer than all that `trackerd --help` does.
    for module in (module for module, names in _HOMES.items() if name in names):
        if module in _WITH_ENGINE:
            _refuse_another_engine()
        return getattr(import_module(f"tracker.{module}"), name)
    raise AttributeError(f"module 'tracker' has no attribute {name!r}")


def _refuse_another_engine() -> None:
    """A script's own folder comes first on the path, and importing a file from there would run it."""
    found, ours = find_spec("engine"), Path(__file__).parent.with_name("engine") / "__init__.py"
    if found and found.origin and not ours.samefile(found.origin):
        raise ImportError(f"{found.origin} hides trackerd's own package `engine`; rename it, or run python with -P")
