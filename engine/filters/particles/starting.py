"""A track's first cloud."""

import math

import numpy as np

from engine.block import NO_SENSOR, find_locator
from engine.filters.particles.cloud import Cloud, discretise, draw_points, take_root
from engine.filters.particles.importance import Importance, fill_variances
from engine.jit import kernel
from engine.model import Sensor, place_sensor
from engine.numerics.lanes import add_scaled, fill
from engine.numerics.random import fill_normal, mix, uniform
from engine.readings import AT, VALUES
from engine.structs import present


@kernel
def draw_start(importance: Importance, cloud: Cloud, stream: int) -> bool:
    """Set the moved particles from the start law. A diffuse position needs a floor, or a reading that locates it."""
    model, count = cloud.model, cloud.count
    discretise(cloud, 0.0)
    for lane in range(count):
        cloud.ancestors[lane] = lane
    for i in range(model.size):
        fill(cloud.centres[i], model.start_mean[i], count)
        for j in range(i + 1):
            cloud.noise[i, j, 0] = model.start_covariance[i, j] + (i == j and model.diffuse[i])
    take_root(cloud.noise, cloud.roots[0], model.size)
    fill_normal(cloud.normal, model.size, mix(stream, 0), 0, count)
    draw_points(cloud, cloud.moved, count)
    fill(cloud.weights, 1 / count, count)
    if not model.diffuse[0]:
        return True
    if len(model.floor) == model.axes:
        for axis in range(model.axes):
            lowest, highest, substream = model.floor[axis, 0], model.floor[axis, 1], mix(stream, 2 + axis)
            for lane in range(count):
                cloud.moved[axis, lane] = lowest + (highest - lowest) * uniform(mix(substream, lane))
        return True
    number = find_locator(model, importance.block, 0, False)
    if number != NO_SENSOR:
        _locate(importance, cloud, model.sensors[number], mix(stream, 1))
    return number != NO_SENSOR


@kernel
def _locate(importance: Importance, cloud: Cloud, sensor: Sensor, stream: int) -> None:
    """Draw positions from the sensor's reading plus its noise, which uses that reading up."""
    model, block, count, first, root = cloud.model, importance.block, cloud.count, sensor.first, importance.root
    values, dof = importance.residuals[first : sensor.stop], model.dof[first]
    fill_variances(importance)
    take_root(importance.R, root, len(root))
    fill_normal(cloud.normal, 2 * len(values), stream, 0, count)
    for i in range(len(values)):
        draws, others = cloud.normal[2 * i], cloud.normal[2 * i + 1]
        for lane in range(count if dof else 0):
            # Bailey's polar method: a pair of normal draws, stretched along its radius, gives Student's t.
            squared = draws[lane] ** 2 + others[lane] ** 2
            draws[lane] *= math.sqrt(dof * math.expm1(squared / dof) / squared)
        fill(values[i], block.value[first + i, 0], count)
        for j in range(i + 1):
            add_scaled(values[i], root[first + i, first + j], cloud.normal[2 * j], count)
        block.value[first + i, 0] = np.nan
    place_sensor(sensor.at, block.reading[AT:VALUES], importance.at, count)
    present(sensor.locate)(values, importance.at, sensor.p, cloud.moved, count)
