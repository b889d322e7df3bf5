"""The Kalman filter, the EKF and the UKF, with a target in each lane and a time step of its own for each."""

from functools import partial

import numpy as np

from engine.block import NO_SOURCE, Block, fill_noise, interpret, round_steps
from engine.filter import ConvertStates, Estimator
from engine.filters.kalman.conditioning import Evidence, condition
from engine.filters.kalman.drift import fit_drift_to_stated, with_drift
from engine.filters.kalman.dynamics import Dynamics, predict, retrodict
from engine.filters.kalman.moments import DIFFUSE, Belief, blend_moments, cell, load, moments_size, store, turn
from engine.filters.kalman.observing import Linearise, Observer, linearise_sensors
from engine.filters.radius import gaussian_radius, gaussian_radius_table
from engine.jit import entry, inline, kernel, one_lane
from engine.model import Model
from engine.numerics import earth
from engine.numerics.lanes import LANES, add_scaled, copy, fill, set_product, set_scaled, total
from engine.readings import Outcome
from engine.structs import Matrix, Vector, present
from engine.summary import EAST, MEAN, NORTH, ORIGIN, RADIUS, WEIGHT, XX, XY, YY, Layout


class Gaussian(Estimator):
    """A state is its moments, then, where needed, its infinite moments, the noise that it assumed, its origin."""

    model: Model
    start: Vector
    """The state before a target's first reading."""
    assumed: int
    """Where in a state the noise that it assumed begins."""
    origin: int
    """Where the latitude and longitude of its frame begin."""
    belief: Belief
    dynamics: Dynamics
    observer: Observer
    linearise: Linearise | None
    evidence: Evidence
    shift: Matrix
    """How each lane's frame last moved, in the rows of `earth.recentre`."""
    radius_table: Matrix

    @staticmethod
    def create(
        model: Model, *, unscented: bool = False, exact_start: bool = True, mode_in: Block | None = None
    ) -> "Gaussian":
        """Without `exact_start`, DIFFUSE stands in for infinity. That halves a state, and is as good where each value
        observes one component. As one mode of several, the filter works on their block and keeps no noise.
        """
        layout, model = Layout.create(model.size), with_drift(model)
        size, block = model.size, mode_in or Block.create(len(model.period), LANES)
        lower, infinite = np.tril_indices(size), np.diag(model.diffuse.astype(float))
        apart = exact_start and bool(model.diffuse.any())
        parts = [model.start_mean, (model.start_covariance + (0 if apart else DIFFUSE) * infinite)[lower]]
        parts += [np.zeros(size), infinite[lower]] if apart else []
        assumed = sum(map(len, parts))
        parts += [np.full(0 if mode_in else model.shared_noises, np.inf)]
        origin = sum(map(len, parts))
        start = np.concatenate([*parts, np.full(2 * model.geodetic, np.nan)])
        belief = Belief.create(size, len(start), moments_size(size) if apart else 0)
        dense = model.correlated or (unscented and not model.linear_sensors)
        observer = Observer.create(model, unscented)
        varying = dense or not model.linear_sensors
        H = np.ones_like(observer.H) * (np.arange(size) < len(observer.line.point)) if varying else observer.H
        return Gaussian(
            model=model,
            block=block,
            state_size=len(start),
            layout=layout,
            exact=model.linear_sensors and model.plain_noise and not model.geodetic,
            sequential=False,
            start=start,
            assumed=assumed,
            origin=origin,
            belief=belief,
            dynamics=Dynamics.create(model, belief, unscented),
            observer=observer,
            linearise=linearise_sensors if varying else None,
            evidence=Evidence.create(block.value, H, dense, model.dof, model.gated),
            shift=np.zeros((4, LANES)),
            radius_table=gaussian_radius_table(),
        )

    @property
    def parts(self) -> tuple[int, int]:
        return YY + 1, 1

    def converter(self, old: Estimator) -> ConvertStates | None:
        if isinstance(old, Gaussian) and old.model.size == self.model.size:
            return partial(_converted, old, self)
        return None

    @entry
    def step(self, states: Matrix, n: int) -> None:
        if n == 1:
            _step(self, states, one_lane())
        else:
            _step(self, states, n)

    @entry
    def smooth(self, states: Matrix, smoothed: Matrix, n: int) -> None:
        gather(self, states, 0, n)
        revise(self, smoothed, 0, n)
        for lane in range(n):
            store(self.belief.state, lane, smoothed[self.block.destination[lane]])

    @entry
    def summarise(self, states: Matrix, summaries: Matrix, column: int, horizon: float, n: int) -> None:
        gather(self, states, 0, n)
        if horizon:
            fill(self.block.dt, horizon, n)
            predict(self.dynamics, self.belief, self.block.dt, n)
        for lane in range(n):
            estimate = summaries[self.block.destination[lane]][column:]
            write_moments(self, lane, estimate)
            if self.model.axes and not self.block.brief[0]:
                cov, axes = estimate[self.layout.cov :], known_axes(self, estimate)
                estimate[RADIUS] = gaussian_radius(self.radius_table, cov, self.layout.cov - MEAN, axes)

    @entry
    def blend(self, state: Vector, other: Vector, share: float) -> None:
        blend_moments(state, other, self.model.size, share)

    @entry
    def decompose(self, estimate: Vector, lane: int, parts: Matrix) -> None:
        part, cov = parts[:, 0], estimate[self.layout.cov :]
        part[WEIGHT], part[EAST], part[NORTH] = 1.0, 0.0, 0.0
        part[XX], part[XY], part[YY] = cov[0], cov[1], cov[self.layout.cov - MEAN + 1]


def _converted(old: Gaussian, new: Gaussian, states: Matrix) -> Matrix:
    """Between two filters of one size, of which either may keep a diffuse start apart, and have other noises."""
    out, moments = np.tile(new.start, (len(states), 1)), moments_size(new.model.size)
    out[:, : new.assumed] = 0.0
    out[:, :moments], out[:, new.origin :] = states[:, :moments], states[:, old.origin :]
    if old.belief.diffuse:
        out[:, new.belief.diffuse :][:, :moments] += states[:, moments : old.assumed] * (
            1.0 if new.belief.diffuse else DIFFUSE
        )
    if new.origin - new.assumed == old.origin - old.assumed:
        out[:, new.assumed : new.origin] = states[:, old.assumed : old.origin]
    return out


@kernel
def _step(gaussian: Gaussian, states: Matrix, n: int) -> None:
    block = gaussian.block
    gather(gaussian, states, 0, n)
    advance(gaussian, n)
    _note_noise_used(gaussian, n)
    for lane in range(n):
        if block.outcome[lane] == Outcome.APPLIED and gaussian.evidence.surprise[lane] > block.gate[lane]:
            block.outcome[lane] = Outcome.OUTLIER
        if block.outcome[lane] == Outcome.APPLIED:
            store(gaussian.belief.state, lane, states[block.destination[lane]])


@kernel
def gather(gaussian: Gaussian, states: Matrix, column: int, n: int) -> None:
    """Load each lane's belief from its source row, whose part for this filter begins at `column`."""
    for lane in range(n):
        row = gaussian.block.source[lane]
        load(gaussian.belief.state, lane, gaussian.start if row == NO_SOURCE else states[row][column:])
    if gaussian.origin > gaussian.assumed:
        _allow_for_more_noise(gaussian, n)


@kernel
def _allow_for_more_noise(gaussian: Gaussian, n: int) -> None:
    """Widen the states that were computed before a refit found more noise.

    A filter's error covariance is linear in the true variances, so the largest of their ratios bounds it.
    Without this, a track would stay too sure of itself for as long as the old filter's memory.
    """
    noise, state = gaussian.model.noise, gaussian.belief.state
    factor, size = gaussian.belief.rows[0], gaussian.model.size
    fill(factor, 1.0, n)
    for index in range(gaussian.model.shared_noises):
        assumed, current = state[gaussian.assumed + index], noise[index]
        for lane in range(n):
            factor[lane] = max(factor[lane], current / assumed[lane])
            assumed[lane] = max(assumed[lane], current)
    if total(factor, n) > n:
        for row in range(size, moments_size(size)):
            set_product(state[row], state[row], factor, n)


@kernel
def _note_noise_used(gaussian: Gaussian, n: int) -> None:
    """A noise that has never entered a track stays infinite there, so that no refit of it widens the track."""
    model, block, state = gaussian.model, gaussian.block, gaussian.belief.state
    for index in range(model.noise_of_value[0]):
        assumed, current = state[gaussian.assumed + index], model.noise[index]
        for lane in range(n):
            assumed[lane] = current if block.dt[lane] else assumed[lane]
    for value in range(len(block.value)):
        index = model.noise_of_value[value]
        assumed, current = state[gaussian.assumed + index], model.noise[index]
        z, own = block.value[value], block.own_variance[value]
        for lane in range(n):
            assumed[lane] = current if own[lane] and not np.isnan(z[lane]) else assumed[lane]


@kernel
def advance(gaussian: Gaussian, n: int) -> None:
    """Take the lanes' states through the block's time steps and readings, and set its likelihoods and outcomes.

    Tracking, each mode of an IMM, and EM all call this.
    """
    model, block, belief, evidence = gaussian.model, gaussian.block, gaussian.belief, gaussian.evidence
    round_steps(model, block, n)
    interpret(model, block, n)
    predict(gaussian.dynamics, belief, block.dt, n)
    _widen_noise(model, block, belief.state, n)
    for lane in range(n):
        block.outcome[lane] = Outcome.APPLIED
    if model.latitude >= 0:
        _recentre(gaussian, belief, block.value[model.latitude :], n)
        for lane in range(n):
            if np.isnan(belief.state[gaussian.origin, lane]):
                block.outcome[lane] = Outcome.NO_FIX
    fill_noise(model, block, evidence.R, evidence.dense, n)
    if gaussian.linearise is not None:
        present(gaussian.linearise)(gaussian.observer, model, block, belief, evidence, n)
    fit_drift_to_stated(model, block, evidence.H.entries, evidence.R, n)
    fill(block.loglik, 0.0, n)
    condition(belief, evidence, block.loglik, n)
    for i in range(model.size):
        # Zero times anything but a finite number is NaN.
        add_scaled(block.loglik, 0.0, belief.state[i], n)
        add_scaled(block.loglik, 0.0, belief.state[cell(model.size, i, i)], n)
    for lane in range(n):
        if block.outcome[lane] == Outcome.APPLIED and not np.isfinite(block.loglik[lane]):
            block.outcome[lane] = Outcome.DIVERGED


@kernel
def _widen_noise(model: Model, block: Block, state: Matrix, n: int) -> None:
    """By the speed and the mode. A stamp that is a little off, or a course, costs more the faster the target goes."""
    v, size = model.axes, model.size
    for index in range(len(block.value)):
        if model.value_speed[index] < np.inf:
            variance, own, growth = block.variance[index], block.own_variance[index], model.value_speed[index] ** -2
            for axis in range(v, v + 2):
                mean, spread = state[axis], state[cell(size, axis, axis)]
                for lane in range(n):
                    variance[lane] += own[lane] * growth * (mean[lane] ** 2 + spread[lane])
        if model.value_factor[index] != 1:
            set_scaled(block.variance[index], model.value_factor[index], block.variance[index], n)


@kernel
def _recentre(gaussian: Gaussian, belief: Belief, fix: Matrix, n: int) -> None:
    state, shift = belief.state, gaussian.shift
    earth.recentre(state[gaussian.origin :], fix, shift, n)
    add_scaled(state[0], -1.0, shift[earth.EAST], n)
    add_scaled(state[1], -1.0, shift[earth.NORTH], n)
    turn(state, belief.size, gaussian.model.axes, shift[earth.COS], shift[earth.SIN], belief.rows[0], n)


@kernel
def revise(gaussian: Gaussian, smoothed: Matrix, column: int, n: int) -> None:
    """Smooth the lanes' states by the block's later rows."""
    block, later = gaussian.block, gaussian.dynamics.later
    for lane in range(n):
        load(later.state, lane, smoothed[block.later[lane]][column:])
    if gaussian.model.latitude >= 0:
        earlier_origin = later.rows[1:3]
        for i in range(2):
            copy(earlier_origin[i], gaussian.belief.state[gaussian.origin + i], n)
        _recentre(gaussian, later, earlier_origin, n)
    round_steps(gaussian.model, block, n)
    retrodict(gaussian.dynamics, gaussian.belief, block.dt, n)


@inline
def known_axes(gaussian: Gaussian, estimate: Vector) -> int:
    """On the Earth, a radius is horizontal until some reading has given the height."""
    model, cov = gaussian.model, gaussian.layout.cov
    unknown = model.latitude >= 0 and model.axes == 3 and estimate[cov + 2 * (cov - MEAN) + 2] > DIFFUSE / 2
    return model.axes - int(unknown)


@inline
def write_moments(gaussian: Gaussian, lane: int, estimate: Vector) -> None:
    size, state, diffuse = gaussian.model.size, gaussian.belief.state, gaussian.belief.diffuse
    shown = gaussian.layout.cov - MEAN
    for i in range(shown):
        estimate[MEAN + i] = state[i, lane]
        for j in range(shown):
            row = cell(size, i, j)
            infinite = state[diffuse + row, lane] if diffuse else 0.0
            estimate[gaussian.layout.cov + i * shown + j] = state[row, lane] + DIFFUSE * infinite
    for i in range(gaussian.state_size - gaussian.origin):
        estimate[ORIGIN + i] = state[gaussian.origin + i, lane]
