"""A state-space model as the filters see it: numbers, and pointers to its motion and sensors."""

from dataclasses import replace

import numpy as np

from engine.models.moving import Discretise
from engine.models.sensing import LaneMap
from engine.structs import Cube, Integers, Struct, Vector

DIFFUSE = 1e16
"""The start variance of a component about which nothing is known until it is observed."""


class Sensor(Struct):
    """Owns the model's values from `first` up to `stop`."""

    first: int
    stop: int
    at: Vector
    observe: LaneMap
    convert: LaneMap
    locate: LaneMap
    can_locate: bool


class Model(Struct):
    """The values of all sensors stand in one list; a reading leaves out those that it lacks."""

    discretise: Discretise
    axes: int
    start_mean: Vector
    start_variance: Vector
    sensors: tuple[Sensor, ...]
    lowest: Vector
    highest: Vector
    period: Vector
    latitude: int
    """Where `lat` and then `lon` stand among the values; -1 for a model on a flat frame."""
    noise: Vector
    """What EM learns: the process noise density, then each measurement variance."""
    noise_of_value: Integers
    """For each value, the entry of `noise` that is its variance."""

    @property
    def geodetic(self) -> bool:
        return self.latitude >= 0

    def with_noise(self, noise: Vector) -> "Model":
        return replace(self, noise=np.array(noise, float))

    def transition(self, dt: Vector) -> tuple[Cube, Cube]:
        """F and Q for each step in `dt`, both (state, state, step)."""
        F, Q = np.zeros((2, len(self.start_mean), len(self.start_mean), len(dt)))
        self.discretise(dt, F, Q, len(dt))
        return F, self.noise[0] * Q

    def observe(self, states: Vector) -> Vector:
        """Noiseless values (value, point) of states (state, point), from the sensors' usual places."""
        count = states.shape[1]
        values = np.zeros((len(self.period), count))
        for sensor in self.sensors:
            at = np.repeat(sensor.at[:, None], count, axis=1)
            sensor.observe(np.ascontiguousarray(states), at, values[sensor.first : sensor.stop], count)
        return values
