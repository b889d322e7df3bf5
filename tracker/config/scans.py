"""`[scans]`, and what a sensor that scans adds to its section."""

from typing import NamedTuple

import numpy as np

from engine.association.views import LIMITS, Views
from engine.model import Model
from engine.models.declarations import SensorModel
from engine.parameter import Kind
from engine.structs import Matrix
from tracker.config.options import Options
from tracker.config.schema import Config, Sensor
from tracker.errors import ConfigError

_USUAL_DETECTION, _LEARNED_DETECTION, _SUREST = 0.9, (0.05, 0.98), 0.9999
_USUAL_CLUTTER = 1e-5
"""In a square, or cube, whose side is the sensor's standard deviation."""


class Sight(NamedTuple):
    limits: Matrix
    detection: float
    clutter: float


_BLIND = Sight(np.zeros((len(LIMITS), 2)), 0.0, 0.0)


def resolution(section: Sensor) -> float:
    """The configured standard deviation of its first value, which is a length."""
    return float(np.ravel(section.std)[0] if section.std else np.sqrt(np.ravel(section.covariance or 1.0)[0]))


def take_sight(options: Options, section: Sensor, model: SensorModel, axes: int) -> Sight:
    view, limits = options.take("view", {}), np.tile([-np.inf, np.inf], (len(LIMITS), 1))
    for stray in view.keys() & {*"xyz"[axes:], *["bearing"] * (axes < 2)}:
        raise options.error(f"view.{stray}", f"needs more than {axes} dimensions")
    for name, (lowest, highest) in view.items():
        # Nothing is nearer than 0, and an arc may pass through north.
        limits[LIMITS.index(name)] = (
            -np.inf if name == "range" and lowest <= 0 else lowest,
            highest + 360 * (name == "bearing" and highest <= lowest),
        )
    if model.locate:
        options.take("relative", False)
    chance = min(options.take("detection", _USUAL_DETECTION), _SUREST)
    density = options.take("clutter", _USUAL_CLUTTER / resolution(section) ** axes)
    return Sight(
        limits,
        float(options.parameter("detection", Kind.CHANCE, chance, limits=_LEARNED_DETECTION)),
        float(options.parameter("clutter", Kind.RATE, density)),
    )


def build_views(config: Config, model: Model, sights: list[Sight | None]) -> Views:
    """Raises if the model cannot be tracked from scans."""
    obstacles = {
        "detections must be in a flat frame, and this model has lat and lon": model.geodetic,
        "expected a sensor that fixes a position: position, range_bearing or one of boxes": not any(sights),
        "a track starts at its first detection, so [start] may give no prior for the position, and must for the rest": (
            model.diffuse.tolist() != [axis < model.axes for axis in range(model.size)]
        ),
        "motion.floor, and a sensor's skew, drift, bias_std and target_bias_std, do not apply": (
            len(model.floor) or model.skew.any() or model.lasting.any()
        ),
        "output.lag does not apply": config.output.lag,
        "of [outliers], only probability applies": config.outliers.model_fields_set - {"probability"},
    }
    for obstacle in filter(obstacles.__getitem__, obstacles):
        raise ConfigError(f"scans: {obstacle}")
    return Views(*map(np.array, zip(*(sight or _BLIND for sight in sights), strict=True)))
