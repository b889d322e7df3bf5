"""The demo's boats. Their acceleration is white noise, as the model says, and a faint pull keeps them in the bay."""

import itertools
from collections.abc import Iterator

import numpy as np

from tracker.simulation import Sighting

MOTION_NOISE, SENSOR_STD = 2.0, 8.0

_BOATS = "Avocet", "Curlew", "Dunlin", "Fulmar", "Gannet", "Osprey", "Petrel", "Tern"
_STEP = 0.1
_PULL, _DRAG = np.array([0.045, 0.07]) ** 2, 0.02
"""For each metre east and north, and for each m/s."""


def sail(start: float) -> Iterator[Sighting]:
    """For ever, in time order."""
    rng, count = np.random.default_rng(3), len(_BOATS)
    angles = 2 * np.pi * np.arange(count) / count
    places = np.column_stack([240 * np.cos(angles), 140 * np.sin(angles)]) * rng.uniform(0.5, 1, (count, 1))
    velocities = np.column_stack([-9 * np.sin(angles), 7 * np.cos(angles)]) * rng.choice([-1, 1], (count, 1))
    for step in itertools.count():
        change = rng.normal(0, np.sqrt(MOTION_NOISE * _STEP), (count, 2)) - _STEP * (
            _PULL * places + _DRAG * velocities
        )
        places, velocities = places + _STEP * (velocities + change / 2), velocities + change
        fixes = rng.normal(places, SENSOR_STD)
        for index, boat in enumerate(_BOATS):
            head = {"id": boat, "t": start + _STEP * (step + index / count)}
            yield Sighting(*(head | dict(zip("xy", each[index].tolist(), strict=True)) for each in (fixes, places)))
