"""`Tracker.fit` against peers: the time to the same optimum from the same start, with no standard errors.

A peer's EM is stopped at its first iteration within 1e-6 of the optimum, which it could not know by itself.
"""

import logging

import jax
import numpy as np
from dynamax.hidden_markov_model import GaussianHMM as DynamaxHmm
from statsmodels.tsa.statespace.mlemodel import MLEModel
from statsmodels.tsa.statespace.structural import UnobservedComponents

from benchmarks.comparisons.hmm_peers import dynamax_parameters, hmmlearn_model
from benchmarks.support.recordings import regimes
from benchmarks.support.timing import Result, constant_velocity, race, tracker_of
from tests.support import example
from tracker import Tracker

logging.getLogger("hmmlearn").setLevel(logging.ERROR)

CLOSE = 1e-6
START, TRANSITION, MEANS, STD = np.full(4, 0.25), 0.1 + 0.6 * np.eye(4), np.array([-1.0, 1.5, 4.5, 7.0]), 1.5


def hmm(peer_name, steps):
    """`regimes`, with its start law, transitions, means and variances all learned."""
    t, y = regimes(4, steps)
    tracker = tracker_of(
        chain={"states": list("abcd"), "transition": TRANSITION.tolist()},
        sensors={"s": {"model": "gaussian", "values": ["y"], "mean": MEANS.tolist(), "std": STD}},
    )

    def ours(_):
        return tracker.fit(0, t, y=y, restarts=0).loglik

    climb = (_hmmlearn if peer_name == "hmmlearn" else _dynamax)(y[:, None])
    history = np.array(climb(1000))
    # dynamax's weakest prior on a variance still counts as a few observations.
    close = max(CLOSE, 1e-11 * steps)
    assert -close < ours(0) - history[-1] < (close if peer_name == "hmmlearn" else 400 / steps)
    iterations = int(np.argmax(abs(history[-1] - history) < close))
    mine, other = race(ours, lambda _: climb(iterations), range(5), steps)
    return Result(
        f"fit, {steps:,} steps of regimes", "step", mine, peer_name, other, 3 if peer_name == "hmmlearn" else 2
    )


def _hmmlearn(y):
    def climb(iterations):
        options = {"init_params": "", "n_iter": iterations, "tol": 1e-8, "covars_prior": 0}
        return hmmlearn_model(START, TRANSITION, MEANS, STD**2, **options).fit(y).monitor_.history

    return climb


def _dynamax(y):
    """Its own `fit_em` compiles at each call, so the step is compiled here, once. The priors are as good as none."""
    flat = {"initial_probs_concentration": 1 + 1e-12, "transition_matrix_concentration": 1 + 1e-12}
    peer = DynamaxHmm(
        4, 1, emission_prior_concentration=1e-12, emission_prior_scale=1e-12, emission_prior_extra_df=1e-12, **flat
    )
    start, properties = dynamax_parameters(peer, START, TRANSITION, MEANS, STD**2)
    batch = jax.numpy.array(y[None])

    @jax.jit
    def step(params, batch):
        statistics, logliks = jax.vmap(lambda series: peer.e_step(params, series))(batch)
        params, _ = peer.m_step(params, properties, statistics, peer.initialize_m_step_state(params, properties))
        return params, logliks[0]

    def climb(iterations):
        params, history = start, []
        while len(history) < iterations and (len(history) < 2 or abs(history[-1] - history[-2]) > 1e-8):
            params, loglik = step(params, batch)
            history.append(float(loglik))
        return history

    return climb


def _against_statsmodels(job, steps, ours, peer, start):
    """`ours` gives the two variances. The peer's own likelihood is the judge of both fits."""

    def theirs(_):
        return peer.fit(start, disp=False, return_params=True, maxiter=200)

    assert -1e-4 < peer.loglike(ours(0)) - peer.loglike(theirs(0)) < 0.01
    mine, other = race(ours, theirs, range(5), steps)
    return Result(f"fit, {steps:,} steps of {job}", "step", mine, "statsmodels", other, 5)


def local_level(steps):
    rng, tracker = np.random.default_rng(5), Tracker.from_config(example("level"))
    t, y = np.arange(float(steps)), rng.normal(0, 1.5, steps).cumsum() + rng.normal(0, 5, steps)

    def ours(_):
        params = tracker.fit(0, t, y=y).params
        return params["sensors.gauge.std"] ** 2, params["motion.noise"]

    return _against_statsmodels("level", steps, ours, UnobservedComponents(y, "llevel"), [1.0, 1.0])


class _ConstantVelocity(MLEModel):
    def __init__(self, fixes):
        super().__init__(fixes, k_states=4, loglikelihood_burn=1)
        self["transition"], self._unit = constant_velocity(1.0, 1.0)
        self["design"], self["selection"] = np.eye(2, 4), np.eye(4)
        self.initialize_known(np.append(fixes[0], [0, 0]), np.diag([1e8, 1e8, 9, 9]))

    def transform_params(self, unconstrained):
        return np.asarray(unconstrained) ** 2

    def untransform_params(self, constrained):
        return np.asarray(constrained) ** 0.5

    def update(self, params, **options):
        variance, density = super().update(params, **options)
        self["obs_cov"], self["state_cov"] = variance * np.eye(2), density * self._unit


def constant_velocity_model(steps):
    rng, tracker = np.random.default_rng(6), Tracker.from_config(example("plane"))
    kicks = rng.multivariate_normal(np.zeros(4), constant_velocity(1.0, 0.3)[1], steps)
    velocity = kicks[:, 2:].cumsum(axis=0)
    t, fixes = (
        np.arange(float(steps)),
        (velocity - kicks[:, 2:] + kicks[:, :2]).cumsum(axis=0) + rng.normal(0, 5, (steps, 2)),
    )

    def ours(_):
        params = tracker.fit(0, t, x=fixes[:, 0], y=fixes[:, 1]).params
        return params["sensors.fix.std"] ** 2, params["motion.noise"]

    return _against_statsmodels("plane", steps, ours, _ConstantVelocity(fixes), [1.0, 0.05])
