"""The importance weights of particles: the likelihood of a reading, and the proposal that it guides."""

import math
from dataclasses import replace

import numpy as np

from engine.block import Block, count_observed, fill_noise
from engine.filters.particles.chunks import CHUNK, join, tally
from engine.filters.particles.cloud import Cloud
from engine.jit import inline, kernel
from engine.model import Model, Sensor, place_sensor
from engine.numerics.elementary import LOG_TWO_PI, log
from engine.numerics.lanes import add_product, add_scaled, fill, set_product, wrap
from engine.numerics.triangular import detach_unobserved, factor, solve_lower, solve_upper
from engine.readings import AT, VALUES
from engine.structs import Cube, Matrix, Struct, Vector

_NUDGE = 1e-3


class Importance(Struct):
    model: Model
    block: Block
    log_weights: Vector
    sided: Vector
    at: Matrix
    residuals: Matrix
    offsets: Matrix
    """The lasting error of each value that each particle expects, or empty."""
    doubts: Vector
    """For each value, the variance that is left of it."""
    R: Cube
    root: Matrix
    means: Matrix
    """After `surprise`, each value's part of it, in standard deviations."""
    # For the guided proposal only.
    nudged: Cube
    """(direction of the noise, value, particle)."""
    precision: Cube
    pull: Matrix

    def part(self, guided: bool) -> "Importance":
        """Room to weigh one chunk by the same reading."""
        part = Importance.create(self.model, min(len(self.log_weights), CHUNK), guided)
        return replace(part, block=self.block, doubts=self.doubts)

    @staticmethod
    def create(model: Model, count: int, guided: bool = False) -> "Importance":
        values, directions = len(model.period), model.size * guided
        return Importance(
            model=model,
            block=Block.create(values, 1),
            log_weights=np.zeros(count),
            sided=np.zeros(count),
            at=np.zeros((3, count)),
            residuals=np.zeros((values, count)),
            offsets=np.zeros((values * bool(model.lasting.any()), count)),
            doubts=np.zeros(values),
            R=np.zeros((values, values, 1)),
            root=np.zeros((values, values)),
            means=np.zeros((values, 1)),
            nudged=np.zeros((directions, values, count)),
            precision=np.zeros((directions, directions, count)),
            pull=np.zeros((directions, count)),
        )


@kernel
def _take_residuals(importance: Importance, points: Matrix, out: Matrix, count: int) -> None:
    """Of each observed value at each point, with angles wrapped."""
    model, block = importance.model, importance.block
    for number in range(len(model.sensors)):
        sensor = model.sensors[number]
        if count_observed(block, sensor, 0, 1):
            _place(importance, sensor)
            sensor.observe(points, importance.at, sensor.p, out[sensor.first : sensor.stop], count)
            for index in range(sensor.first, sensor.stop):
                row, value, period = out[index], block.value[index, 0], model.period[index]
                if len(importance.offsets):
                    add_scaled(row, 1.0, importance.offsets[index], count)
                for lane in range(count):
                    row[lane] = wrap(value - row[lane], period)


@kernel
def _place(importance: Importance, sensor: Sensor) -> None:
    """All the lanes of `at` are alike, and most often right already."""
    at = importance.at
    place_sensor(sensor.at, importance.block.reading[AT:VALUES], at, 1)
    for axis in range(len(at)):
        if at[axis, 0] != at[axis, -1]:
            fill(at[axis], at[axis, 0], at.shape[1])


@kernel
def fill_variances(importance: Importance) -> None:
    fill_noise(importance.model, importance.block, importance.R, True, 1)
    for index in range(len(importance.R)):
        importance.R[index, index, 0] += importance.doubts[index]


@inline
def on_its_side(residual: float, skew: float) -> float:
    """A residual of skewed noise, as that of symmetric noise of the same scale."""
    return residual * (1 / (1 + skew) if residual > 0 else 1 / (1 - skew))


@kernel
def tally_residuals(importance: Importance, part: Cloud, weights: Vector, n: int, out: Matrix) -> None:
    residuals = importance.residuals
    _take_residuals(importance, part.points, residuals, n)
    for i in range(len(residuals)):
        # Half a turn away, wrapped residuals would cancel.
        row, anchor, period = residuals[i], residuals[i, 0], importance.model.period[i]
        for lane in range(n if period else 0):
            row[lane] = anchor + wrap(row[lane] - anchor, period)
    tally(residuals, 0, weights, n, part.scratch[0], out)


@kernel
def surprise(importance: Importance, tallies: Cube) -> float:
    """The reading's squared distance from what a cloud would read, by the tallies of its residuals."""
    model, S, means, whole = importance.model, importance.R, importance.means, tallies[0]
    for i in range(len(S)):
        anchor = np.nan
        for chunk in range(len(tallies) if model.period[i] else 0):
            # The chunks' angles go to the turn of the first that has any weight.
            own = tallies[chunk, len(S)]
            if own[len(S)]:
                anchor = own[i] if np.isnan(anchor) else anchor
                own[i] = anchor + wrap(own[i] - anchor, model.period[i])
    join(tallies, len(S))
    fill_variances(importance)
    for i in range(len(S)):
        means[i, 0] = np.nan
        if model.gated[i] and not np.isnan(importance.block.value[i, 0]):
            means[i, 0] = wrap(whole[len(S), i], model.period[i])
            add_scaled(S[i, :, 0], 1.0, whole[i], i + 1)
    detach_unobserved(S, means, 1)
    factor(S, len(S), 1)
    solve_lower(S, means, 1)
    result = 0.0
    for i in range(len(S)):
        means[i, 0] /= math.sqrt(S[i, i, 0])
        result += 0.0 if np.isnan(means[i, 0]) else means[i, 0] ** 2
    return result


@kernel
def add_likelihood(importance: Importance, points: Matrix, power: float, count: int) -> None:
    model, block, R, total = importance.model, importance.block, importance.R, importance.log_weights
    _take_residuals(importance, points, importance.residuals, count)
    fill_variances(importance)
    factor(R, len(R), 1)
    for index in range(len(R)):
        if np.isnan(block.value[index, 0]):
            continue
        residual, variance, dof = importance.residuals[index], R[index, index, 0], model.dof[index]
        for earlier in range(index):
            if R[index, earlier, 0]:
                add_scaled(residual, -R[index, earlier, 0], importance.residuals[earlier], count)
        if model.skew[index]:
            for lane in range(count):
                importance.sided[lane] = on_its_side(residual[lane], model.skew[index])
            residual = importance.sided
        if dof:
            peak = math.lgamma((dof + 1) / 2) - math.lgamma(dof / 2) - math.log(math.pi * dof * variance) / 2
            for lane in range(count):
                excess = residual[lane] ** 2 * (1 / (dof * variance))
                # The last term carries a NaN or an overflow past the logarithm, which would not.
                total[lane] += power * (peak - (dof + 1) / 2 * log(1 + excess)) + 0 * excess
        else:
            peak, curvature = -(LOG_TWO_PI + math.log(variance)) / 2, 1 / (2 * variance)
            for lane in range(count):
                total[lane] += power * (peak - curvature * residual[lane] ** 2)


@kernel
def guide(importance: Importance, cloud: Cloud, power: float, count: int) -> None:
    """Draw each particle's noise from its posterior under sensors made linear at its centre, and weigh for that.

    With slopes g of a value in the standard normal noise, its precision is I + Σ g gᵀ / r and its mean solves
    that against Σ g e / r. `cloud.normal` is turned from independent draws into these.
    """
    size, precision, pull = cloud.model.size, importance.precision, importance.pull
    _take_residuals(importance, cloud.centres, importance.residuals, count)
    for j in range(size):
        for i in range(size):
            for number in range(cloud.groups[0]):
                first, step = cloud.bounds[number], _NUDGE * cloud.roots[number, i, j] if i >= j else 0.0
                nudged, centres = cloud.points[i][first:], cloud.centres[i][first:]
                for lane in range(cloud.bounds[number + 1] - first):
                    nudged[lane] = centres[lane] + step
            if i >= j:
                fill(precision[i, j], i == j, count)
        _take_residuals(importance, cloud.points, importance.nudged[j], count)
        fill(pull[j], 0.0, count)
    for index in range(len(importance.residuals)):
        if not np.isnan(importance.block.value[index, 0]):
            _add_value(importance, cloud, index, power, count)

    factor(precision, size, count)
    solve_lower(precision, pull, count)
    for j in range(size):
        draw, pivot, total = cloud.normal[j], precision[j, j], importance.log_weights
        for lane in range(count):
            total[lane] += (draw[lane] ** 2 - log(pivot[lane])) / 2
        for lane in range(count):
            draw[lane] = (pull[j, lane] + draw[lane] * math.sqrt(pivot[lane])) / pivot[lane]
    solve_upper(precision, cloud.normal[:size], count)
    for j in range(size):
        draw, total = cloud.normal[j], importance.log_weights
        for lane in range(count):
            total[lane] -= draw[lane] ** 2 / 2


@kernel
def _add_value(importance: Importance, cloud: Cloud, index: int, power: float, count: int) -> None:
    size, trust, weighted = cloud.model.size, cloud.spare[0], cloud.spare[1]
    residual, variance = importance.residuals[index], importance.block.variance[index, 0] + importance.doubts[index]
    dof = importance.model.dof[index]
    period, spread = importance.model.period[index], weighted
    fill(spread, variance, count)
    for j in range(size):
        slope = importance.nudged[j, index]
        for lane in range(count):
            slope[lane] = wrap(residual[lane] - slope[lane], period) * (1 / _NUDGE)
        add_product(spread, slope, slope, count)
    fill(trust, power / variance, count)
    if dof:
        # A residual far beyond the spread is more likely an outlier than a reason to move.
        for lane in range(count):
            trust[lane] *= min((dof + 1) / (dof + residual[lane] ** 2 / spread[lane]), 1.0)
    for i in range(size):
        set_product(weighted, importance.nudged[i, index], trust, count)
        add_product(importance.pull[i], weighted, residual, count)
        for j in range(i + 1):
            add_product(importance.precision[i, j], weighted, importance.nudged[j, index], count)
