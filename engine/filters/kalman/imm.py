"""The interacting multiple model filter: a Gaussian for each mode of motion, mixed before every step."""

import math
from collections.abc import Sequence

import numpy as np

from engine.block import NO_SOURCE, Block
from engine.chain import Chain, climb
from engine.filter import Estimator
from engine.filters.kalman.dynamics import predict
from engine.filters.kalman.gaussian import Gaussian, advance, gather, known_axes, revise, write_moments
from engine.filters.kalman.mixture_radius import Mixture, mixture_radius, set_part
from engine.filters.kalman.moments import DIFFUSE, blend_moments, cell, store
from engine.filters.kalman.reckoning import LOG_SIZE, Reckoning, give_back, widen_misled, withhold_stuck
from engine.filters.weights import reweigh
from engine.jit import entry, kernel
from engine.model import Model, chance_to_enter
from engine.numerics.ladder import ticks_at, ticks_before
from engine.numerics.lanes import LANES, add_product, add_scaled, copy, fill, set_scaled
from engine.numerics.triangular import factor
from engine.readings import TIME, Outcome
from engine.structs import Cube, Matrix, Vector, local_vector
from engine.summary import EAST, MEAN, NORTH, RADIUS, WEIGHT, XX, XY, YY, Layout


class Imm(Estimator):
    """A state is each mode's Gaussian state, then the modes' probabilities, then the log of its reckoning."""

    modes: tuple[Gaussian, ...]
    chain: Chain
    reckoning: Reckoning
    probs: Matrix
    """(lane, mode), as are the log-likelihoods."""
    logliks: Matrix
    weights: Cube
    """(into mode, from mode, lane)."""
    held: Cube
    """(mode, row of its state, lane), as they were before mixing."""
    unit: Matrix
    """The identity, and a spare row."""
    root: Cube
    """Three rows for each mode: the L D Lᵀ factors of its position's covariance."""
    mixture: Mixture

    @staticmethod
    def create(models: Sequence[Model], chain: Chain, reckoning: Reckoning, *, unscented: bool) -> "Imm":
        count, block = len(models), Block.create(len(models[0].period), LANES)
        modes = tuple(Gaussian.create(model, unscented=unscented, mode_in=block) for model in models)
        return Imm(
            modes=modes,
            chain=chain,
            reckoning=reckoning,
            block=block,
            state_size=count * (modes[0].state_size + 1) + LOG_SIZE,
            layout=Layout.create(models[0].size, count),
            exact=False,
            sequential=False,
            probs=np.zeros((LANES, count)),
            logliks=np.zeros((LANES, count)),
            weights=np.zeros((count, count, LANES)),
            held=np.zeros((count, modes[0].state_size, LANES)),
            unit=np.eye(count + 1, count),
            root=np.zeros((3 * count, 3, LANES)),
            mixture=Mixture.create(count, models[0].axes),
        )

    @property
    def parts(self) -> tuple[int, int]:
        return YY + 1, len(self.modes)

    @entry
    def step(self, states: Matrix, n: int) -> None:
        block = self.block
        _gather(self, states, n)
        _switch_since_last(self, n)
        _distrust_stuck(self, states, n)
        for number in range(len(self.modes)):
            advance(self.modes[number], n)
            copy(self.logliks[:, number], block.loglik, n)
        give_back(self.reckoning, block, n)
        for lane in range(n):
            if block.outcome[lane] == Outcome.APPLIED and _is_outlier(self, lane):
                block.outcome[lane] = Outcome.OUTLIER
            block.loglik[lane] = reweigh(self.probs[lane], self.logliks[lane])
            if block.outcome[lane] == Outcome.APPLIED and not np.isfinite(block.loglik[lane]):
                block.outcome[lane] = Outcome.DIVERGED
            if block.outcome[lane] == Outcome.APPLIED:
                row = states[block.destination[lane]]
                _store(self, lane, row)
                copy(row[self.state_size - LOG_SIZE :], self.reckoning.logs[lane], LOG_SIZE)

    @entry
    def smooth(self, states: Matrix, smoothed: Matrix, n: int) -> None:
        """Kim's approximation: given the next mode, later observations say nothing more about this one."""
        count, width = len(self.modes), self.modes[0].state_size
        _gather(self, states, n)
        _switch_since_last(self, n)
        for number in range(count):
            revise(self.modes[number], smoothed, number * width, n)
        for lane in range(n):
            later, weights = smoothed[self.block.later[lane]][count * width :], self.weights[:, :, lane]
            for i in range(count):
                for j in range(i + 1):
                    weights[i, j], weights[j, i] = weights[j, i] * later[j], weights[i, j] * later[i]
        _mix(self, count, n)
        for lane in range(n):
            _store(self, lane, smoothed[self.block.destination[lane]])

    @entry
    def summarise(self, states: Matrix, summaries: Matrix, column: int, horizon: float, n: int) -> None:
        count, first = len(self.modes), self.modes[0]
        _gather(self, states, n)
        if horizon:
            for lane in range(n):
                _weigh_switches(self, lane, int(ticks_at(horizon, self.chain.tick)))
            _mix(self, count, n)
            fill(self.block.dt, horizon, n)
            for number in range(count):
                predict(self.modes[number].dynamics, self.modes[number].belief, self.block.dt, n)
        for number in range(count):
            copy(self.weights[0, number], self.probs[:, number], n)
            for lane in range(n):
                summaries[self.block.destination[lane], column + self.layout.probs + number] = self.probs[lane, number]
        _factor_positions(self, n)
        _mix(self, 1, n)
        for lane in range(n):
            estimate = summaries[self.block.destination[lane]][column:]
            write_moments(first, lane, estimate)
            if first.model.axes and not self.block.brief[0]:
                estimate[RADIUS] = _mixture_radius(self, lane, estimate)

    @entry
    def blend(self, state: Vector, other: Vector, share: float) -> None:
        count, width, size = len(self.modes), self.modes[0].state_size, self.modes[0].model.size
        for number in range(count):
            place, first = count * width + number, number * width
            added = share * other[place]
            state[place] = (1 - share) * state[place] + added
            blend_moments(state[first:], other[first:], size, added / state[place] if added else 0.0)

    @entry
    def decompose(self, estimate: Vector, lane: int, parts: Matrix) -> None:
        for number in range(len(self.modes)):
            part, mean, root = parts[:, number], self.held[number, :, lane], self.root[3 * number :, :, lane]
            part[WEIGHT] = estimate[self.layout.probs + number]
            part[EAST], part[NORTH] = mean[0] - estimate[MEAN], mean[1] - estimate[MEAN + 1]
            part[XX], part[XY] = root[0, 0], root[0, 0] * root[1, 0]
            part[YY] = root[1, 1] + part[XY] * root[1, 0]


@kernel
def _gather(imm: Imm, states: Matrix, n: int) -> None:
    count, width = len(imm.modes), imm.modes[0].state_size
    for number in range(count):
        gather(imm.modes[number], states, number * width, n)
    for lane in range(n):
        row = imm.block.source[lane]
        copy(imm.probs[lane], imm.chain.start if row == NO_SOURCE else states[row][count * width :], count)


@kernel
def _store(imm: Imm, lane: int, row: Vector) -> None:
    count, width = len(imm.modes), imm.modes[0].state_size
    for number in range(count):
        store(imm.modes[number].belief.state, lane, row[number * width :])
    copy(row[count * width :], imm.probs[lane], count)


@kernel
def _distrust_stuck(imm: Imm, states: Matrix, n: int) -> None:
    reckoning, count = imm.reckoning, len(imm.modes)
    withhold_stuck(reckoning, imm.modes[0].model, imm.block, states, imm.state_size - LOG_SIZE, n)
    for lane in range(n):
        if reckoning.misled[lane, 0]:
            copy(imm.probs[lane], imm.chain.start, count)
            for number in range(count):
                widen_misled(imm.modes[number].model, imm.modes[number].belief, lane, reckoning.misled[lane])


@kernel
def _is_outlier(imm: Imm, lane: int) -> bool:
    """To each mode, and the less likely one is, the nearer a reading must be to it."""
    gate = imm.block.gate[lane]
    for number in range(len(imm.modes) if gate < np.inf else 0):
        if imm.modes[number].evidence.surprise[lane] - 2 * math.log(imm.probs[lane, number]) <= gate:
            return False
    return bool(gate < np.inf)


@kernel
def _switch_since_last(imm: Imm, n: int) -> None:
    block = imm.block
    for lane in range(n):
        _weigh_switches(imm, lane, int(ticks_before(block.reading[TIME, lane], block.dt[lane], imm.chain.tick)))
    _mix(imm, len(imm.modes), n)


@kernel
def _weigh_switches(imm: Imm, lane: int, ticks: int) -> None:
    """The joint probability of each mode now and each mode after this many ticks."""
    count = len(imm.modes)
    for before in range(count):
        climb(imm.chain.forward, ticks, imm.unit[before], imm.unit[count], imm.chain.spare, count)
        set_scaled(imm.weights[:, before, lane], imm.probs[lane, before], imm.unit[count], count)
        belief, v = imm.modes[before].belief, imm.modes[before].model.axes
        for into in range(count):
            slow = imm.modes[into].model.enter_below
            if into != before and slow < np.inf:
                east, north = belief.state[v, lane], belief.state[v + 1, lane]
                variance = (
                    belief.state[cell(belief.size, v, v), lane] + belief.state[cell(belief.size, v + 1, v + 1), lane]
                )
                entering = imm.weights[into, before, lane] * chance_to_enter(slow, east, north, variance / 2)
                imm.weights[before, before, lane] += imm.weights[into, before, lane] - entering
                imm.weights[into, before, lane] = entering


@kernel
def _mix(imm: Imm, made: int, n: int) -> None:
    """Normalise the first `made` rows of the weights, whose sums become the probabilities, and make those modes
    the Gaussians that match the mixtures. A mode of no probability stays as it is.
    """
    count, size, moments = len(imm.modes), imm.modes[0].model.size, imm.modes[0].assumed
    for number in range(count):
        for row in range(moments):
            copy(imm.held[number, row], imm.modes[number].belief.state[row], n)
    for into in range(made):
        state, gaps, weights = imm.modes[into].belief.state, imm.modes[into].belief.scratch[0], imm.weights[into]
        for lane in range(n):
            mass = 0.0
            for number in range(count):
                mass += weights[number, lane]
            imm.probs[lane, into] = mass
            for number in range(count):
                weights[number, lane] = weights[number, lane] / mass if mass > 0 else 1.0 * (number == into)
        for row in range(moments):
            fill(state[row], 0.0, n)
            for number in range(count):
                add_product(state[row], weights[number], imm.held[number, row], n)
        for number in range(count):
            for i in range(size):
                copy(gaps[i], imm.held[number, i], n)
                add_scaled(gaps[i], -1.0, state[i], n)
                for j in range(i + 1):
                    P = state[cell(size, i, j)]
                    for lane in range(n):
                        P[lane] += weights[number, lane] * gaps[i, lane] * gaps[j, lane]


@kernel
def _factor_positions(imm: Imm, n: int) -> None:
    for number in range(len(imm.modes)):
        belief, axes, root = imm.modes[number].belief, imm.modes[number].model.axes, imm.root[3 * number :]
        for i in range(axes):
            for j in range(i + 1):
                copy(root[i, j], belief.state[cell(belief.size, i, j)], n)
            if belief.diffuse:
                add_scaled(root[i, i], DIFFUSE, belief.state[belief.diffuse + cell(belief.size, i, i)], n)
        factor(root, axes, n)


@kernel
def _mixture_radius(imm: Imm, lane: int, estimate: Vector) -> float:
    axes, offset, mean_square = known_axes(imm.modes[0], estimate), local_vector(), 0.0
    for number in range(len(imm.modes)):
        share = estimate[imm.layout.probs + number]
        for i in range(axes):
            offset[i] = imm.held[number, i, lane] - estimate[MEAN + i]
        mean_square += share * set_part(imm.mixture, number, share, offset, imm.root[3 * number :, :, lane], axes)
    return mixture_radius(imm.mixture, mean_square)
