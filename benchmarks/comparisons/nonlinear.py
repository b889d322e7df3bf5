"""The EKF and the UKF on range and bearing, against dynamax vmapped over targets in jitted float64."""

import jax
import jax.numpy as jnp
import numpy as np
from dynamax import nonlinear_gaussian_ssm as dynamax

from benchmarks.support.timing import Result, constant_velocity, race, tracker_of

jax.config.update("jax_enable_x64", True)

STEPS, ROUNDS = 10, 7
NOISE, MEAN, VARIANCE = np.array([5.0, 0.5]), np.array([700.0, 700, 0, 0]), np.array([400.0, 400, 9, 9])


def peer(kind):
    """Given whole series at even steps, which is its best case."""
    F, Q = constant_velocity(1.0, 0.05)

    def observe(x):
        return jnp.array([jnp.sqrt(x[0] ** 2 + x[1] ** 2), jnp.degrees(jnp.arctan2(x[0], x[1]))])

    params = dynamax.ParamsNLGSSM(MEAN, np.diag(VARIANCE), lambda x: F @ x, jnp.array(Q), observe, jnp.diag(NOISE**2))

    def last_mean(readings):
        if kind == "ekf":
            return dynamax.extended_kalman_filter(params, readings).filtered_means[-1]
        return dynamax.unscented_kalman_filter(params, readings, dynamax.UKFHyperParams(1.0, 2, 0)).filtered_means[-1]

    return jax.jit(jax.vmap(last_mean))


def run(kind, targets):
    rng, ids = np.random.default_rng(4), np.arange(targets)
    start = MEAN + np.sqrt(VARIANCE) * rng.normal(size=(targets, 4))
    x, y = start.T[:2, None] + np.arange(STEPS * ROUNDS)[:, None] * start.T[2:, None]
    readings = np.stack([np.hypot(x, y), np.degrees(np.arctan2(x, y))], -1) + NOISE * rng.normal(size=(*x.shape, 2))
    by_target, filter_all = jnp.array(readings[:STEPS].swapaxes(0, 1)), peer(kind)
    tracker = tracker_of(
        motion={"model": "constant_velocity", "noise": 0.05},
        start={"mean": MEAN.tolist(), "variance": VARIANCE.tolist()},
        sensors={"radar": {"model": "range_bearing", "std": NOISE.tolist()}},
        filter={"kind": kind},
        targets={"capacity": targets},
    )

    def ours(number):
        for k in range(number * STEPS, (number + 1) * STEPS):
            tracker.update_many(ids, float(k), range=readings[k, :, 0], bearing=readings[k, :, 1])

    def theirs(_):
        return filter_all(by_target).block_until_ready()

    ours(0)
    np.testing.assert_allclose([[*tracker.posterior(id).mean.values()] for id in ids[::97]], theirs(0)[::97], atol=1e-4)
    mine, other = race(ours, theirs, range(1, ROUNDS), targets * STEPS)
    return Result(f"{kind.upper()}, {targets:,} targets", "update", mine, "dynamax", other, 3)
