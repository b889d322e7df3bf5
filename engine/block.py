"""One step for each of a block of targets, as a filter is handed it."""

import numpy as np

from engine.jit import kernel
from engine.model import Model, Sensor
from engine.numerics.ladder import ticks_before
from engine.numerics.lanes import copy, count_numbers
from engine.numerics.triangular import detach_unobserved
from engine.readings import SENSOR, TIME, VALUES, blank_readings
from engine.structs import Codes, Cube, Flags, Integers, Matrix, Struct, Vector, present

NO_SOURCE = NO_SENSOR = -1


class Block(Struct):
    """The last axis of every array is the lane."""

    key: Integers
    source: Integers
    """The row of the states to step from, or NO_SOURCE to start a track."""
    later: Integers
    """For smoothing, the row of the next state, which is smoothed already."""
    destination: Integers
    device: Integers
    """The reading's row in the model's calibration."""
    dt: Vector
    """Seconds from the source state to the reading."""
    loglik: Vector
    """The reading's log predictive density, which a step writes."""
    gate: Vector
    """A reading is an outlier if its squared distance from the forecast, in standard deviations, is beyond this."""
    brief: Flags
    """One flag: whether summaries may leave out their radius."""
    reading: Matrix
    outcome: Codes
    value: Matrix
    """(value, lane), less any bias and in the terms of the sensor's function. So are the variances."""
    variance: Matrix
    own_variance: Matrix
    """The part of `variance` that is the sensor's learned noise: zero where the reading states its own."""

    @staticmethod
    def create(values: int, lanes: int) -> "Block":
        key, source, later, destination, device = np.zeros((5, lanes), np.int64)
        dt, loglik = np.zeros((2, lanes))
        reading, outcome = blank_readings(values, lanes), np.zeros(lanes, np.uint8)
        gate, brief, by_value = np.full(lanes, np.inf), np.zeros(1, bool), np.zeros((3, values, lanes))
        return Block(key, source, later, destination, device, dt, loglik, gate, brief, reading, outcome, *by_value)


@kernel
def round_steps(model: Model, block: Block, n: int) -> None:
    """For a motion in discrete time, make each dt a whole number of its steps."""
    if model.step:
        for lane in range(n):
            block.dt[lane] = model.step * ticks_before(block.reading[TIME, lane], block.dt[lane], model.step)


@kernel
def interpret(model: Model, block: Block, n: int) -> None:
    """Fill in the block's values and variances from its readings."""
    count = len(block.value)
    for index in range(count):
        stated, usual = block.reading[VALUES + count + index], model.noise[model.noise_of_value[index]]
        variance, own_variance = block.variance[index], block.own_variance[index]
        copy(block.value[index], block.reading[VALUES + index], n)
        for lane in range(n):
            # Feeds send 0 or -1 for an unknown accuracy; no fix is perfect.
            std = stated[lane]
            variance[lane], own_variance[lane] = (std * std, 0.0) if std > 0 else (usual, usual)
    if model.calibrated:
        _calibrate(model, block, n)
    for index in range(len(model.sensors)):
        sensor = model.sensors[index]
        first, stop = sensor.first, sensor.stop
        if sensor.convert is not None:
            present(sensor.convert)(
                block.value[first:stop], block.variance[first:stop], block.own_variance[first:stop], n
            )


@kernel
def _calibrate(model: Model, block: Block, n: int) -> None:
    for lane in range(n):
        device = len(model.devices)
        for row in range(len(model.devices)):
            device = row if model.devices[row] == block.reading[SENSOR, lane] else device
        block.device[lane] = device
        for index in range(len(block.value)):
            block.value[index, lane] -= model.noise[model.device_bias[device, index]]
            if block.own_variance[index, lane]:
                variance = model.noise[model.device_noise[device, index]]
                block.variance[index, lane] = block.own_variance[index, lane] = variance


@kernel
def fill_noise(model: Model, block: Block, R: Cube, dense: bool, n: int) -> None:
    """The diagonal of the values' noise covariance; if `dense`, all its lower triangle."""
    for i in range(len(block.value)):
        copy(R[i, i], block.variance[i], n)
        for j in range(i if dense else 0):
            for lane in range(n):
                R[i, j, lane] = model.correlation[i, j] * np.sqrt(block.variance[i, lane] * block.variance[j, lane])
    if dense:
        detach_unobserved(R, block.value, n)


@kernel
def count_observed(block: Block, sensor: Sensor, first_lane: int, n: int) -> int:
    count = 0
    for index in range(sensor.first, sensor.stop):
        count += count_numbers(block.value[index][first_lane:], n)
    return count


@kernel
def find_locator(model: Model, block: Block, lane: int, must_fix: bool) -> int:
    """A sensor whose part of the reading fixes a position; failing that, and if allowed, one that narrows it."""
    found = NO_SENSOR
    for index in range(len(model.sensors)):
        sensor = model.sensors[index]
        if sensor.locate is not None and count_observed(block, sensor, lane, 1) == sensor.stop - sensor.first:
            if sensor.fixes_position:
                return index
            if found == NO_SENSOR and not must_fix:
                found = index
    return found
