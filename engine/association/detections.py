"""A scan's detections: which are usable, and where each is."""

import math

import numpy as np

from engine.association.scene import Scanner, describe, read_estimate
from engine.association.views import SECTION
from engine.block import NO_SOURCE
from engine.jit import entry, inline, kernel
from engine.numerics.lanes import copy, count_numbers, fill, wrap
from engine.numerics.random import mix
from engine.readings import AT, VALUES, Outcome, digest
from engine.screening import Limits, check, screen
from engine.structs import Codes, Integers, Matrix, Struct, Vector
from engine.summary import MEAN

_STEP = 1e-3
"""Of a standard deviation, for a slope."""


class Sieve(Struct):
    limits: Limits
    look_limits: Limits
    stream: Vector
    key: Integers
    """Of the last scan, the same for each delivery of it whatever the order of its detections."""
    outcome: Codes
    usable: Integers
    """How many of its detections."""
    seen: Integers

    @staticmethod
    def create(limits: Limits, stream: Vector, detections: int) -> "Sieve":
        heading = Limits(np.array([-1e15]), np.array([1e15]), np.zeros(1, bool))
        seen = np.zeros(2 * detections + 1, np.int64)
        return Sieve(limits, heading, stream, np.zeros(1, np.int64), np.zeros(1, np.uint8), np.zeros(1, np.int64), seen)


@entry
def sift(
    sieve: Sieve, scanner: Scanner, look: Matrix, readings: Matrix, outcomes: Codes, latest: float, kept: Matrix
) -> None:
    """Give the readings the look's time, sensor and place, and refuse the bad ones. `look` is one column.

    The others become the first rows of `kept`, if it has any.
    """
    sensor, count = scanner.model.sensors[int(look[SECTION, 0])], len(outcomes)
    for axis in range(3):
        look[AT + axis, 0] = sensor.at[axis] if np.isnan(look[AT + axis, 0]) else look[AT + axis, 0]
    for field in range(VALUES):
        fill(readings[field], look[field, 0], count)
    check(sieve.limits, readings, outcomes)
    seen, key, usable = sieve.seen[: 2 * count + 1], digest(look[:, 0]), 0
    for place in range(len(seen)):
        seen[place] = 0
    for row in range(count):
        if outcomes[row] != Outcome.APPLIED:
            continue
        own = digest(readings[:, row])
        if count_numbers(readings[VALUES + sensor.first :, row], scanner.model.axes) < scanner.model.axes:
            outcomes[row] = Outcome.NO_FIX
        elif _add(seen, own):
            if len(kept):
                copy(kept[usable], readings[:, row], len(readings))
            key, usable = key + mix(own, 0), usable + 1
        else:
            outcomes[row] = Outcome.DUPLICATE
    sieve.key[0], sieve.outcome[0], sieve.usable[0] = key, Outcome.APPLIED, usable
    screen(sieve.look_limits, sieve.stream, sieve.key, look, sieve.outcome, 0, 1, latest)


@inline
def _add(seen: Integers, key: int) -> bool:
    """To a hash set. Returns whether it is new."""
    place = (key & 0x7FFFFFFF) % len(seen)
    while seen[place] and seen[place] != key:
        place = (place + 1) % len(seen)
    new, seen[place] = seen[place] != key, key
    return bool(new)


@kernel
def locate(scanner: Scanner, look: Vector, readings: Matrix) -> None:
    """Start a track from each detection, which says where it is for any sensor and filter.

    The filter scores only those values that do not go to place the track, such as a size. Clutter is taken to have
    them as new targets do.
    """
    scene, filter, block = scanner.scene, scanner.filter, scanner.filter.block
    for first in range(0, len(readings), len(block.dt)):
        n = min(len(block.dt), len(readings) - first)
        for lane in range(n):
            block.key[lane] = scene.detections[first + lane]["key"] = digest(readings[first + lane])
            copy(block.reading[:, lane], readings[first + lane], len(block.reading))
            block.source[lane], block.destination[lane] = NO_SOURCE, scene.newborn + first + lane
            block.dt[lane], block.gate[lane] = 0.0, np.inf
        filter.step(filter.own, scene.states, n)
        for lane in range(n):
            started = block.outcome[lane] == Outcome.APPLIED
            scene.detections[first + lane]["scale"] = block.loglik[lane] if started else np.nan
        describe(scanner, scene.newborn + first, 0.0, n)
        for lane in range(n):
            detection = scene.detections[first + lane]
            detection["spread"] = read_estimate(scanner, lane, 0, detection["place"])
        _divide_by_jacobian(scanner, look, first, n)


@kernel
def _divide_by_jacobian(scanner: Scanner, look: Vector, first: int, n: int) -> None:
    """That of the sensor's leading values in the position."""
    scene, model, sensor = scanner.scene, scanner.model, scanner.model.sensors[int(look[SECTION])]
    steps = scene.steps
    for lane in range(n):
        steps[lane] = _STEP * math.sqrt(scene.detections[first + lane]["spread"])
    for axis in range(3):
        fill(scene.at[axis], look[AT + axis], n)
    for along in range(model.axes + 1):
        for i in range(model.size):
            for lane in range(n):
                scene.points[i, lane] = scene.estimates[lane, MEAN + i] + steps[lane] * (i == along < model.axes)
        sensor.observe(scene.points, scene.at, sensor.p, scene.images[along][: sensor.stop - sensor.first], n)
    for lane in range(n):
        a, b, c = _rise(scanner, look, 0, lane), _rise(scanner, look, 1, lane), _rise(scanner, look, 2, lane)
        volume = a[0] * (b[1] * c[2] - b[2] * c[1]) - a[1] * (b[0] * c[2] - b[2] * c[0])
        volume += a[2] * (b[0] * c[1] - b[1] * c[0])
        detection = scene.detections[first + lane]
        detection["scale"] -= math.log(abs(volume) / steps[lane] ** model.axes)
        if not np.isfinite(detection["scale"]):
            detection["spread"] = np.nan


@inline
def _rise(scanner: Scanner, look: Vector, value: int, lane: int) -> tuple[float, float, float]:
    """Of a value, by a step along each axis. Beyond the model's axes, the identity."""
    images, axes = scanner.scene.images, scanner.model.axes
    if value >= axes:
        return 0.0, 1.0 * (value == 1), 1.0 * (value == 2)
    period = scanner.model.period[scanner.model.sensors[int(look[SECTION])].first + value]
    centre = images[axes, value, lane]
    return (
        wrap(images[0, value, lane] - centre, period),
        wrap(images[min(1, axes), value, lane] - centre, period),
        wrap(images[min(2, axes), value, lane] - centre, period),
    )
