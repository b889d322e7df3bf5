"""The best line through a function near a Gaussian: all that sets the EKF and the UKF apart from Kalman's filter.

Both evaluate the function at the mean and at a pair of points along each of `size` directions. The EKF takes
tiny steps along the axes, which gives the Jacobian. The UKF steps √size standard deviations along the covariance's
root (alpha 1, beta 2, kappa 0), and also keeps the covariance of what the line misses. The root is triangular, so
for a function of the leading `span` components, only the first `span` directions need their points.
"""

import math

import numpy as np

from engine.filters.kalman.moments import Belief, cell
from engine.jit import kernel
from engine.numerics.lanes import LANES, add_product, add_scaled, copy, fill, set_product, wrap
from engine.numerics.triangular import factor, solve_upper
from engine.structs import Cube, Matrix, Struct, Vector

_DIFFUSE_VARIANCE = 1e-4
"""The scale on which to take slopes along a component that is still diffuse."""


class Linearisation(Struct):
    size: int
    unscented: bool
    period: Vector
    """Of each output."""
    root: Cube
    reach: Matrix
    """How far to step along each direction."""
    point: Matrix
    outputs: Cube
    """(point, output, lane): at the mean, then ahead and behind along each direction."""

    @staticmethod
    def create(size: int, span: int, period: Vector, unscented: bool) -> "Linearisation":
        reach, point = np.zeros((2, span, LANES))
        root, outputs = np.zeros((span, span, LANES)), np.zeros((2 * span + 1, len(period), LANES))
        return Linearisation(size, unscented, period, root, reach, point, outputs)


@kernel
def choose_directions(line: Linearisation, belief: Belief, n: int) -> None:
    size, span, state = belief.size, len(line.point), belief.state
    for i in range(span):
        for j in range(0 if line.unscented else i, i + 1):
            copy(line.root[i, j], state[cell(size, i, j)], n)
        if belief.diffuse:
            add_scaled(line.root[i, i], _DIFFUSE_VARIANCE, state[belief.diffuse + cell(size, i, i)], n)
    if line.unscented:
        factor(line.root, span, n)
    for j in range(span):
        reach, variance = line.reach[j], line.root[j, j]
        if line.unscented:
            for lane in range(n):
                reach[lane] = math.sqrt(size * max(variance[lane], 0.0))
        else:
            for lane in range(n):
                reach[lane] = 1e-4 * math.sqrt(max(variance[lane], 0.0)) + 1e-9 * abs(state[j, lane])


@kernel
def set_point(line: Linearisation, belief: Belief, number: int, n: int) -> None:
    for i in range(len(line.point)):
        copy(line.point[i], belief.state[i], n)
    if number:
        j, sign = (number - 1) >> 1, 1.0 if number & 1 else -1.0
        reach = line.reach[j]
        add_scaled(line.point[j], sign, reach, n)
        for i in range(j + 1, len(line.point) if line.unscented else 0):
            point, along = line.point[i], line.root[i, j]
            for lane in range(n):
                point[lane] += sign * reach[lane] * along[lane]


@kernel
def fit_line(line: Linearisation, slopes: Cube, missed: Cube, n: int) -> None:
    """From the outputs at all points, write the slopes, and add what they miss to the lower triangle of `missed`.

    The first point's outputs become the mean output. Differences of angles are taken the short way round.
    """
    span, outputs, period = len(line.point), line.outputs, line.period
    for i in range(len(slopes)):
        centre, turn = outputs[0, i], period[i]
        for j in range(span):
            ahead, behind, slope, reach = outputs[2 * j + 1, i], outputs[2 * j + 2, i], slopes[i, j], line.reach[j]
            for side in ahead, behind:
                for lane in range(n):
                    side[lane] = wrap(side[lane] - centre[lane], turn)
            for lane in range(n):
                rise, fall = ahead[lane], behind[lane]
                slope[lane] = (rise - fall) / (2 * reach[lane]) if reach[lane] else 0.0
                ahead[lane] = (rise + fall) / 2
        if line.unscented:
            solve_upper(line.root, slopes[i][:span], n)
            _add_curvature(line, i, missed, n)


@kernel
def _add_curvature(line: Linearisation, i: int, missed: Cube, n: int) -> None:
    """With s the bend along each direction and b their mean: the mean moves by b; the line misses by E ssᵀ + bbᵀ."""
    span, outputs, spare = len(line.point), line.outputs, line.point[0]
    bias = outputs[2, i]
    fill(bias, 0.0, n)
    for j in range(span):
        add_scaled(bias, 1 / line.size, outputs[2 * j + 1, i], n)
    add_scaled(outputs[0, i], 1.0, bias, n)
    for k in range(i + 1):
        add_product(missed[i, k], bias, outputs[2, k], n)
        for j in range(span):
            set_product(spare, outputs[2 * j + 1, i], outputs[2 * j + 1, k], n)
            add_scaled(missed[i, k], 1 / line.size, spare, n)
