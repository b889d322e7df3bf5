"""Carrying Gaussians in lanes through a motion: forward to predict, and back to smooth."""

from collections.abc import Callable
from typing import Annotated

import numpy as np

from engine.filters.kalman.conditioning import GAIN, Evidence, condition
from engine.filters.kalman.drift import discretise_drift
from engine.filters.kalman.linearisation import Linearisation, choose_directions, fit_line, set_point
from engine.filters.kalman.moments import Belief, Sparse, cell, moments_size, times_mean, transform_belief
from engine.jit import entry, kernel
from engine.model import Model, noise_factor, scale_with_speed
from engine.numerics.lanes import LANES, add_product, add_scaled, copy, fill, subtract_product
from engine.numerics.triangular import solve_lower_columns
from engine.structs import Cube, Matrix, Struct, Vector, pointer, present

# Variances are raised by a few units in the last place, so that rounding cannot make a covariance indefinite.
_ROUNDING = 2.0**-49

_FitMotion = Annotated[Callable[..., None], pointer(Linearisation, Model, Belief, Matrix, Cube, Cube, int)]


class Dynamics(Struct):
    model: Model
    F: Sparse
    Q: Sparse
    """At unit noise."""
    line: Linearisation
    missed: Cube
    dt: Matrix
    fit_motion: _FitMotion | None
    # For smoothing only.
    later: Belief
    link: Evidence
    whitening: Cube
    G: Sparse

    @staticmethod
    def create(model: Model, belief: Belief, unscented: bool) -> "Dynamics":
        size, full = model.size, np.ones((model.size, model.size))
        # Some entries are zero for no time, and some for the first few steps of a discrete motion.
        F, Q = model.with_noise(np.ones_like(model.noise)).transition(
            np.linspace(0, size + 1, size + 2) * (model.step or 0.37)
        )
        for i in range(size - len(model.drifting), size):
            F[i, i] = Q[i, i] = 1.0
        F_pattern, Q_pattern = (Sparse.of(np.zeros((size, size, LANES)), (each != 0).any(axis=2)) for each in (F, Q))
        return Dynamics(
            model=model,
            F=Sparse.like(full) if model.move else F_pattern,
            Q=Q_pattern,
            line=Linearisation.create(size, size, np.zeros(size), unscented),
            missed=np.zeros((size, size, LANES)),
            dt=np.zeros((1, LANES)),
            fit_motion=_fit_motion if model.move else None,
            later=Belief.create(size, len(belief.state), belief.diffuse),
            link=Evidence.create(np.zeros((size, LANES)), full, True, np.zeros(size), np.zeros(size, bool)),
            whitening=np.zeros((size, size, LANES)),
            G=Sparse.like(full),
        )


@kernel
def _linearise(dynamics: Dynamics, belief: Belief, dt: Vector, n: int) -> None:
    """F and Q; for a nonlinear motion, also the mean's image and the covariance that F misses."""
    model = dynamics.model
    model.discretise(dt, model.motion_p, dynamics.F.entries, dynamics.Q.entries, n)
    if model.noise_speed < np.inf:
        factors, east, north = dynamics.dt[0], belief.state[model.axes], belief.state[model.axes + 1]
        for lane in range(n):
            factors[lane] = noise_factor(model.noise_speed, east[lane], north[lane])
        scale_with_speed(model, dynamics.Q.entries, factors, n)
    discretise_drift(model, dt, dynamics.F.entries, dynamics.Q.entries, n)
    if model.move is not None:
        copy(dynamics.dt[0], dt, n)
        present(dynamics.fit_motion)(dynamics.line, model, belief, dynamics.dt, dynamics.F.entries, dynamics.missed, n)


@entry
def _fit_motion(line: Linearisation, model: Model, belief: Belief, dt: Matrix, F: Cube, missed: Cube, n: int) -> None:
    choose_directions(line, belief, n)
    for number in range(len(line.outputs)):
        set_point(line, belief, number, n)
        present(model.move)(line.point, dt, model.motion_p, line.outputs[number], n)
    for i in range(model.size):
        for j in range(i + 1):
            fill(missed[i, j], 0.0, n)
    fit_line(line, F, missed, n)


@kernel
def _add_noise(dynamics: Dynamics, out: Vector, i: int, j: int, n: int) -> None:
    model = dynamics.model
    if dynamics.Q.pattern[i, j]:
        density = model.noise[model.noise_of_state[i]] if i < model.size - len(model.drifting) else 1.0
        add_scaled(out, density, dynamics.Q.entries[i, j], n)
    if model.move is not None:
        add_scaled(out, 1.0, dynamics.missed[i, j], n)


@kernel
def predict(dynamics: Dynamics, belief: Belief, dt: Vector, n: int) -> None:
    """Carry each lane's belief its `dt` seconds on: m ← F m and P ← F P Fᵀ + Q."""
    state, size = belief.state, belief.size
    _linearise(dynamics, belief, dt, n)
    transform_belief(belief, dynamics.F, n)
    for i in range(size):
        if dynamics.model.move is not None:
            copy(state[i], dynamics.line.outputs[0, i], n)
        for j in range(i + 1):
            _add_noise(dynamics, state[cell(size, i, j)], i, j, n)
        variance = state[cell(size, i, i)]
        for lane in range(n):
            variance[lane] *= 1 + _ROUNDING


@kernel
def retrodict(dynamics: Dynamics, belief: Belief, dt: Vector, n: int) -> None:
    """Rauch, Tung and Striebel's step from `dynamics.later`, which this uses up.

    The later state is evidence like any other, z = F x + noise. Conditioning on its mean, and then adding its
    covariance through the gain G, needs no inverse and serves singular noise and diffuse states alike.
    """
    size, link, later, G = belief.size, dynamics.link, dynamics.later, dynamics.G
    _linearise(dynamics, belief, dt, n)
    for i in range(size):
        copy(link.z[i], later.state[i], n)
        if dynamics.model.move is not None:
            times_mean(later.rows[0], dynamics.F, i, belief.state, n)
            add_scaled(link.z[i], 1.0, later.rows[0], n)
            add_scaled(link.z[i], -1.0, dynamics.line.outputs[0, i], n)
        for j in range(size):
            copy(link.H.entries[i, j], dynamics.F.entries[i, j], n)
            fill(dynamics.whitening[i, j], i == j, n)
            fill(G.entries[i, j], 0.0, n)
            if j <= i:
                fill(link.R[i, j], 0.0, n)
                _add_noise(dynamics, link.R[i, j], i, j, n)
    condition(belief, link, later.rows[0], n)

    solve_lower_columns(link.R, dynamics.whitening, n)
    for value in range(size):
        for j in range(size):
            surprise = dynamics.whitening[value, j]
            for k in range(size):
                subtract_product(surprise, link.H.entries[value, k], G.entries[k, j], n)
            for i in range(size):
                add_product(G.entries[i, j], link.records[value, GAIN + i], surprise, n)
    transform_belief(later, G, n)
    for row in range(size, moments_size(size)):
        add_scaled(belief.state[row], 1.0, later.state[row], n)
        if belief.diffuse:
            add_scaled(belief.state[belief.diffuse + row], 1.0, later.state[belief.diffuse + row], n)
