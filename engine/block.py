"""One step for each of a block of targets: what the timeline hands to a filter."""

from typing import Protocol

import numpy as np

from engine.jit import kernel
from engine.model import Model
from engine.readings import VALUES, blank_readings
from engine.structs import Codes, Integers, Matrix, Struct, Vector

NO_SOURCE = -1


class Block(Struct):
    """The last axis of every array is the lane."""

    key: Integers
    source: Integers
    """The row of the states to step from, or NO_SOURCE to start a track."""
    destination: Integers
    dt: Vector
    reading: Matrix
    value: Matrix
    variance: Matrix
    own_variance: Matrix
    """The part of `variance` that is the sensor's learned noise: zero where the reading states its own."""
    loglik: Vector
    outcome: Codes

    @staticmethod
    def create(model: Model, lanes: int) -> "Block":
        values = len(model.period)
        key, source, destination = np.zeros((3, lanes), np.int64)
        value, variance, own_variance = np.zeros((3, values, lanes))
        dt, loglik = np.zeros((2, lanes))
        reading, outcome = blank_readings(values, lanes), np.zeros(lanes, np.uint8)
        return Block(key, source, destination, dt, reading, value, variance, own_variance, loglik, outcome)


class Filter(Protocol):
    """A struct with these members. To the rest of the engine a target's state is an opaque row of floats."""

    @property
    def model(self) -> Model: ...
    @property
    def block(self) -> Block: ...
    @property
    def state_size(self) -> int: ...
    @property
    def horizons(self) -> Vector:
        """Seconds ahead of each estimate in a summary, rising from 0."""

    @property
    def exact(self) -> bool:
        """Whether observations of one instant give the same posterior in any order."""

    def with_model(self, model: Model) -> "Filter": ...

    def step(self, states: Matrix, n: int) -> None:
        """Absorb each lane's reading. Sets its outcome, and writes its destination only if that is APPLIED."""

    def summarise(self, states: Matrix, summaries: Matrix, n: int) -> None:
        """Describe each lane's source in the destination row of `summaries`, for as many horizons as fit."""


@kernel
def interpret(model: Model, block: Block, n: int) -> None:
    """Fill in the block's values and variances from its readings."""
    count = len(block.value)
    for index in range(count):
        given, stated = block.reading[VALUES + index], block.reading[VALUES + count + index]
        value, variance, own_variance = block.value[index], block.variance[index], block.own_variance[index]
        usual = model.noise[model.noise_of_value[index]]
        for lane in range(n):
            value[lane] = given[lane]
        for lane in range(n):
            # Feeds send 0 or -1 for an unknown accuracy; no fix is perfect.
            std = stated[lane]
            variance[lane], own_variance[lane] = (std * std, 0.0) if std > 0 else (usual, usual)
    for index in range(len(model.sensors)):
        sensor = model.sensors[index]
        first, stop = sensor.first, sensor.stop
        sensor.convert(block.value[first:stop], block.variance[first:stop], block.own_variance[first:stop], n)
