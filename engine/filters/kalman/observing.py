"""Turning a block's readings into linear evidence, for sensors whose H is not the same at every step."""

from collections.abc import Callable
from typing import Annotated

import numpy as np

from engine.block import NO_SENSOR, NO_SOURCE, Block, count_observed, find_locator
from engine.filters.kalman.conditioning import Evidence
from engine.filters.kalman.linearisation import Linearisation, choose_directions, fit_line, set_point
from engine.filters.kalman.moments import Belief, times_mean
from engine.jit import entry, kernel
from engine.model import Model, place_sensor
from engine.numerics.lanes import LANES, fill, wrap
from engine.numerics.triangular import detach_unobserved
from engine.readings import AT, VALUES, Outcome
from engine.structs import Cube, Flags, Matrix, Struct, pointer, present


class Observer(Struct):
    H: Matrix
    """Of linear sensors."""
    line: Linearisation
    at: Cube
    active: Flags

    @staticmethod
    def create(model: Model, unscented: bool) -> "Observer":
        values, sensors = len(model.period), len(model.sensors)
        H = model.observe(np.eye(model.size)) if model.linear_sensors else np.zeros((values, model.size))
        H[model.drifting, np.arange(model.size - len(model.drifting), model.size)] = 1.0
        line = Linearisation.create(model.size, model.span, model.period, unscented)
        return Observer(H, line, np.zeros((sensors, 3, LANES)), np.zeros(sensors, bool))


Linearise = Annotated[Callable[..., None], pointer(Observer, Model, Block, Belief, Evidence, int)]


@entry
def linearise_sensors(
    observer: Observer, model: Model, block: Block, belief: Belief, evidence: Evidence, n: int
) -> None:
    """Write H, add to R what it misses, and shift z so that the residual is z - H·mean, with angles wrapped."""
    line, H, z = observer.line, evidence.H, evidence.z
    if model.linear_sensors:
        for i in range(len(z)):
            for j in range(model.size):
                fill(H.entries[i, j], observer.H[i, j], n)
        return

    for number in range(len(model.sensors)):
        observer.active[number] = count_observed(block, model.sensors[number], 0, n) > 0
        if observer.active[number]:
            place_sensor(model.sensors[number].at, block.reading[AT:VALUES], observer.at[number], n)
    if model.diffuse[0]:
        for lane in range(n):
            if block.source[lane] == NO_SOURCE:
                _start_at_fix(observer, model, block, belief, lane)

    choose_directions(line, belief, n)
    for point in range(len(line.outputs)):
        outputs = line.outputs[point]
        set_point(line, belief, point, n)
        for number in range(len(model.sensors)):
            sensor = model.sensors[number]
            if observer.active[number]:
                sensor.observe(line.point, observer.at[number], sensor.p, outputs[sensor.first : sensor.stop], n)
        for i in range(len(z)):
            output, value = outputs[i], z[i]
            for lane in range(n):
                output[lane] = 0.0 if np.isnan(value[lane]) else output[lane]
    fit_line(line, H.entries, evidence.R, n)
    if evidence.dense:
        detach_unobserved(evidence.R, z, n)

    for i in range(len(z)):
        value, predicted, on_line = z[i], line.outputs[0, i], belief.rows[0]
        times_mean(on_line, H, i, belief.state, n)
        for lane in range(n):
            shifted = on_line[lane] + wrap(value[lane] - predicted[lane], model.period[i])
            # A sensor function that gives NaN must not make a value look unobserved.
            value[lane] = np.inf if np.isnan(shifted) and not np.isnan(value[lane]) else shifted


@kernel
def _start_at_fix(observer: Observer, model: Model, block: Block, belief: Belief, lane: int) -> None:
    number = find_locator(model, block, lane, True)
    if number == NO_SENSOR:
        block.outcome[lane] = Outcome.NO_FIX
        return
    sensor, point = model.sensors[number], observer.line.point
    present(sensor.locate)(block.value[sensor.first : sensor.stop], observer.at[number], sensor.p, point, lane + 1)
    for axis in range(model.axes):
        belief.state[axis, lane] = point[axis, lane]
