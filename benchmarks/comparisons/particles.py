"""`radar` against the same bootstrap filter in jitted float64 JAX."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.support.timing import Result, race
from tests.support import example
from tracker import Tracker

jax.config.update("jax_enable_x64", True)

PARTICLES, COMPARED, WARM_UP, ROUNDS = 1000, 4, 12, 50
NOISE = np.array([5.0, 0.5])


def jax_start(key, reading):
    noise = jax.random.normal(key, (4, PARTICLES))
    distance, bearing = reading[0] + NOISE[0] * noise[0], jnp.radians(reading[1] + NOISE[1] * noise[1])
    return jnp.stack([distance * jnp.sin(bearing), distance * jnp.cos(bearing), 3 * noise[2], 3 * noise[3]])


def jax_step(key, cloud, dt, reading):
    """Move, weigh, and resample systematically. Counting offspring is faster in JAX than searchsorted."""
    key, moving, resampling = jax.random.split(key, 3)
    noise = jnp.sqrt(0.05 * dt) * jax.random.normal(moving, (4, PARTICLES))
    position = cloud[:2] + dt * (cloud[2:] + noise[:2] / 2 + noise[2:] / jnp.sqrt(12.0))
    cloud = jnp.concatenate([position, cloud[2:] + noise[:2]])
    distance = reading[0] - jnp.sqrt(cloud[0] ** 2 + cloud[1] ** 2)
    turn = reading[1] - jnp.degrees(jnp.arctan2(cloud[0], cloud[1]))
    turn -= 360 * jnp.round(turn / 360)
    weights = jax.nn.softmax(-((distance / NOISE[0]) ** 2 + (turn / NOISE[1]) ** 2) / 2)
    ends = jnp.ceil(jnp.cumsum(weights) * PARTICLES - jax.random.uniform(resampling)).astype(jnp.int32)
    ancestors = jnp.cumsum(jnp.zeros(PARTICLES, jnp.int32).at[ends[:-1]].add(1, mode="drop"))
    return key, cloud[:, ancestors]


def run(targets):
    rng = np.random.default_rng(2)
    dt = rng.uniform(0.5, 1.5, (ROUNDS, targets))
    t, ids = dt.cumsum(axis=0), np.arange(targets)
    x, y = rng.uniform(500, 1500, (2, 1, targets)) + t * rng.normal(0, 2, (2, 1, targets))
    readings = np.stack([np.hypot(x, y), np.degrees(np.arctan2(x, y))], -1) + NOISE * rng.normal(size=(*t.shape, 2))
    tracker, step = Tracker.from_config(example("radar")), jax.jit(jax.vmap(jax_step))
    keys = jax.random.split(jax.random.key(0), targets)
    state = [keys, jax.vmap(jax_start)(keys, readings[0])]

    def ours(k):
        tracker.update_many(ids, t[k], range=readings[k, :, 0], bearing=readings[k, :, 1])

    def theirs(k):
        state[:] = jax.block_until_ready(step(*state, dt[k], readings[k]))

    ours(0)
    # Compared early, while the Monte Carlo error of each is still a few hundredths of the radius.
    race(ours, theirs, range(1, COMPARED), 1)
    posteriors, peer_means = map(tracker.posterior, range(targets)), np.mean(state[1][:, :2], axis=2)
    gaps = [
        np.hypot(p.mean["x"] - x, p.mean["y"] - y) / p.r95 for p, (x, y) in zip(posteriors, peer_means, strict=True)
    ]
    if np.median(gaps) > 0.1:
        raise AssertionError(f"the two filters disagree by {np.median(gaps):.2f} of r95")
    race(ours, theirs, range(COMPARED, WARM_UP), 1)
    mine, other = race(ours, theirs, range(WARM_UP, ROUNDS), targets * PARTICLES)
    return Result(f"radar, {targets:,} targets", "particle", mine, "JAX", other, 8)
