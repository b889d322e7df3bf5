"""Making the truth differ from the config: `--noise`, `--process-noise`, `--detection` and `--clutter`."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from engine.model import Model
from engine.models.declarations import LARGEST_VALUE
from tracker.config.build import revise
from tracker.config.named import NamedModel
from tracker.errors import TrackerError


def with_true_rates(named: NamedModel, detection: float | None, clutter: float | None) -> NamedModel:
    given = {key: value for key, value in (("detection", detection), ("clutter", clutter)) if value is not None}
    if given and not named.config.scans:
        raise TrackerError("--detection and --clutter need a config with [scans]")
    values = {f"sensors.{name}.{key}": np.array(value) for name in named.config.sensors for key, value in given.items()}
    return revise(named, values) if values else named


def with_true_noise(named: NamedModel, settings: Sequence[str], process_noise: float | None) -> NamedModel:
    """A value that is given no noise of its own takes that of one with which it shares a parameter."""
    if not settings and process_noise is None:
        return named
    if not named.models or (process_noise is not None and len(named.models) > 1):
        raise TrackerError("--noise needs a model with a motion, and --process-noise one with no modes")
    stds = dict(_parse_noise(named, setting) for setting in settings)
    given = {index: stds[value.name] ** 2 for index, value in enumerate(named.values) if value.name in stds}

    def changed(model: Model) -> Model:
        noise = model.noise.copy()
        noise[model.noise_of_value[list(given)]] = list(given.values())
        if process_noise is not None:
            noise[0] = process_noise
        variances = [given.get(index, usual) for index, usual in enumerate(noise[model.noise_of_value])]
        return replace(model, noise=np.append(noise, variances), noise_of_value=len(noise) + np.arange(len(variances)))

    return replace(named, models=tuple(map(changed, named.models)))


def _parse_noise(named: NamedModel, setting: str) -> tuple[str, float]:
    """STD for the first value, or VALUE=STD."""
    name, _, number = setting.rpartition("=")
    name = name or named.value_names[0]
    try:
        std = float(number)
    except ValueError:
        std = math.nan
    if name not in named.value_names or not 0 <= std < LARGEST_VALUE:
        names = ", ".join(named.value_names)
        raise TrackerError(f"--noise: expected STD or VALUE=STD with VALUE one of {names}, got {setting!r}")
    if name == "course":
        raise TrackerError("--noise: the course's noise follows from that of the velocity; set speed=STD")
    return name, std
