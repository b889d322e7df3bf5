"""Seeded observations and scans, drawn from a config's own model."""

from tracker.simulation.observations import Sighting, simulate
from tracker.simulation.targets import Scene

__all__ = ["Scene", "Sighting", "simulate"]
