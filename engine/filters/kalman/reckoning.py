"""Telling a stuck velocity from a steady one, by dead reckoning.

A filter takes each repeat of a velocity for fresh evidence, so a frozen one outvotes the fixes. While a speed or a
course repeats, the way that they give is therefore held against the way between the fixes themselves. Once two fixes
in a row contradict it, the track doubts what it was told, and goes by its fixes until the value changes.
"""

import math

import numpy as np

from engine.block import NO_SOURCE, Block, interpret
from engine.filters.kalman.moments import Belief, cell
from engine.jit import inline, kernel
from engine.model import DRIFT, Model, noise_factor
from engine.numerics import earth
from engine.numerics.lanes import LANES, copy, fill
from engine.readings import TIME, VALUES
from engine.structs import Matrix, Struct, Vector

# A track's log begins with pairs: the last velocity as reported, how often each value has repeated, the same velocity
# in m/s, the last fix, and how far from that fix the velocities have put the target.
_REPORTED, _REPEATS, _VELOCITY, _FIX, _GAP = range(0, 10, 2)
# The gap has built up over the span, in seconds. The slack is how much of it sound velocities may account for.
_SPAN, _SLACK, _VELOCITY_STD, _FIX_TIME, _FROZEN, _STRIKES, LOG_SIZE = range(10, 17)

_STUCK = 2
"""Strikes. One may be a wild fix."""


class Patience(Struct):
    repeats: int
    """Fewer in a row are chance, as values are rounded."""
    fix_stds: float
    """The gap that is allowed, in standard deviations of the way between two fixes."""
    velocity_stds: float
    """And for each second, in those of a velocity."""
    seconds: float
    """In which a gap fades by e."""


class Reckoning(Struct):
    patience: Patience
    fix: int
    """Where the fix begins among the model's values. The velocity's stand from `velocity` on."""
    velocity: int
    logs: Matrix
    """(lane, field). States hold one even if nothing is reckoned, so that they outlive a change of config."""
    withheld: Matrix
    """(value, lane): the velocity as it was read."""
    misled: Matrix
    """(lane, 2): where a velocity has just proved stuck, the variances of the position and velocity that it gave."""

    @staticmethod
    def create(patience: Patience, fix: int, velocity: int, axes: int) -> "Reckoning":
        """With no axes, one that does nothing."""
        logs, withheld, misled = np.zeros((LANES, LOG_SIZE)), np.zeros((axes, LANES)), np.zeros((LANES, 2))
        return Reckoning(patience, fix, velocity, logs, withheld, misled)


@kernel
def withhold_stuck(reckoning: Reckoning, model: Model, block: Block, states: Matrix, column: int, n: int) -> None:
    """Bring the logs at this column of the states up to the block's readings, and blank each stuck velocity there."""
    if not len(reckoning.withheld):
        return
    interpret(model, block, n)
    for lane in range(n):
        log = reckoning.logs[lane]
        if block.source[lane] == NO_SOURCE:
            fill(log, np.nan, LOG_SIZE)
            # A first velocity is believed outright. Were it wrong, the gate would refuse each fix that could tell.
            log[_STRIKES], log[_FROZEN] = _STUCK - 1, False
            fill(log[_REPEATS:], reckoning.patience.repeats, 2)
        else:
            copy(log, states[block.source[lane]][column:], LOG_SIZE)
        _log_velocity(reckoning, model, block, lane)
        _log_fix(reckoning, model, block, lane)
        for axis in range(len(reckoning.withheld)):
            read = block.reading[VALUES + reckoning.velocity + axis]
            reckoning.withheld[axis, lane] = read[lane]
            read[lane] = np.nan if log[_STRIKES] == _STUCK else read[lane]


@kernel
def give_back(reckoning: Reckoning, block: Block, n: int) -> None:
    for axis in range(len(reckoning.withheld)):
        copy(block.reading[VALUES + reckoning.velocity + axis], reckoning.withheld[axis], n)


@kernel
def widen_misled(model: Model, belief: Belief, lane: int, misled: Vector) -> None:
    """No velocity is more unknown than at a track's start, so a wild fix is still an outlier."""
    for axis in range(model.axes):
        v = model.axes + axis
        belief.state[cell(belief.size, axis, axis), lane] += misled[0]
        belief.state[cell(belief.size, v, v), lane] += min(misled[1], model.start_covariance[v, v])


@inline
def _log_velocity(reckoning: Reckoning, model: Model, block: Block, lane: int) -> None:
    log, first, dt = reckoning.logs[lane], reckoning.velocity, block.dt[lane]
    east, north = block.value[first, lane], block.value[first + 1, lane]
    if np.isnan(east + north):
        east, north = log[_VELOCITY], log[_VELOCITY + 1]
    else:
        if block.source[lane] != NO_SOURCE:
            _count_repeats(reckoning, log, block.reading[VALUES + first :, lane])
        copy(log[_REPORTED:], block.reading[VALUES + first :, lane], 2)
        log[_VELOCITY_STD] = math.sqrt(_variance(model, block, first, lane, east, north))
    log[_GAP] += dt * (east + log[_VELOCITY]) / 2
    log[_GAP + 1] += dt * (north + log[_VELOCITY + 1]) / 2
    # A change may have come at any time in the step.
    change = math.hypot(east - log[_VELOCITY], north - log[_VELOCITY + 1])
    log[_SLACK] += dt * (reckoning.patience.velocity_stds * log[_VELOCITY_STD] + change / 2)
    log[_SPAN] += dt
    log[_VELOCITY], log[_VELOCITY + 1] = east, north


@inline
def _count_repeats(reckoning: Reckoning, log: Vector, reported: Vector) -> None:
    for i in range(2):
        log[_REPEATS + i] = log[_REPEATS + i] + 1 if reported[i] == log[_REPORTED + i] else 0
    repeats = max(log[_REPEATS], log[_REPEATS + 1])
    log[_FROZEN] = repeats >= reckoning.patience.repeats
    if not repeats or (log[_STRIKES] == _STUCK and not log[_FROZEN]):
        log[_FIX_TIME] = np.nan
    if not log[_FROZEN]:
        log[_STRIKES] = 0


@inline
def _log_fix(reckoning: Reckoning, model: Model, block: Block, lane: int) -> None:
    log, misled, first, t = reckoning.logs[lane], reckoning.misled[lane], reckoning.fix, block.reading[TIME, lane]
    one, other, kept = block.value[first, lane], block.value[first + 1, lane], 0.0
    fill(misled, 0.0, 2)
    if np.isnan(one + other) or log[_STRIKES] == _STUCK:
        return
    if not np.isnan(log[_FIX_TIME]):
        east, north = one - log[_FIX], other - log[_FIX + 1]
        if model.latitude >= 0:
            east, north = earth.offset(log[_FIX], log[_FIX + 1], one, other)
        log[_GAP] -= east
        log[_GAP + 1] -= north
        kept = math.exp((log[_FIX_TIME] - t) / reckoning.patience.seconds)
        if log[_FROZEN]:
            noise = _variance(model, block, first, lane, log[_VELOCITY], log[_VELOCITY + 1])
            allowed = reckoning.patience.fix_stds**2 * 2 * noise + log[_SLACK] ** 2
            squared = log[_GAP] ** 2 + log[_GAP + 1] ** 2
            log[_STRIKES] = log[_STRIKES] + 1 if squared > allowed else 0
            if log[_STRIKES] == _STUCK:
                misled[0], misled[1] = allowed, squared / log[_SPAN] ** 2
    for field in range(_GAP, _SLACK + 1):
        log[field] = kept * log[field] if kept else 0.0
    log[_FIX], log[_FIX + 1], log[_FIX_TIME], log[_FROZEN] = one, other, t, False


@inline
def _variance(model: Model, block: Block, index: int, lane: int, east: float, north: float) -> float:
    """Of a value's whole error at this velocity."""
    own, factor = block.own_variance[index, lane], noise_factor(model.value_speed[index], east, north)
    return float(block.variance[index, lane] + (own * (factor**2 - 1) + model.lasting[index, DRIFT] if own else 0.0))
