"""One target in full: its posterior, its recent past and its cloud."""

import time
from typing import Any

import numpy as np

from engine.filters.particle import Particles
from engine.readings import TIME, values_of
from engine.structs import Matrix
from engine.summary import MEAN, ORIGIN
from tracker.pipeline import Pipeline
from tracker.publish.columns import rows
from tracker.publish.geodetic import travel
from tracker.tracking import Tracking
from tracker.web.fixes import locate_fixes
from tracker.web.scenery import has_map
from tracker.web.slots import affordable, estimate, newest_rows, recent_rows

_MOST_STEPS, _MOST_PARTICLES = 32, 1000


def describe_target(pipeline: Pipeline, slot: int) -> dict[str, Any]:
    tracking, slots = pipeline.tracking, np.array([slot])
    target = {"posterior": rows(pipeline.posteriors.newest(slots, time.time()))[0]}
    if has_map(tracking.named) and isinstance(tracking.filter.own, Particles):
        state = tracking.bank.states[newest_rows(tracking.bank, slots)]
        return target | {"cloud": _sample_cloud(tracking, tracking.filter.own, state)}
    return target


def describe_past(pipeline: Pipeline, slot: int) -> dict[str, Any]:
    """What the rings hold, which fills in the steps between two frames."""
    tracking, bank = pipeline.tracking, pipeline.tracking.bank
    held = recent_rows(bank, slot, affordable(bank, _MOST_STEPS))
    described = tracking.describer.arrays(estimate(tracking, bank.states[held]))
    past = {"id": pipeline.roster.ids[slot], "t": np.abs(bank.since[held]), "probs": described.get("probs")}
    if "mean" in described:
        variances = described["cov"].diagonal(axis1=1, axis2=2)
        past |= {"mean": described["mean"], "std": np.sqrt(variances.clip(0))}
    if not pipeline.config.scans:
        readings = bank.held(held)
        past |= {"t": readings[:, TIME], "values": values_of(readings.T).T, "refused": np.signbit(bank.since[held])}
        if has_map(tracking.named):
            past["fix"] = locate_fixes(tracking.named, readings)
    return past


def _sample_cloud(tracking: Tracking, particles: Particles, state: Matrix) -> Matrix:
    """Drawn by weight, so that the density of the dots is the posterior's."""
    size, count = particles.model.size, particles.cloud.count
    runs, drawn = state[0, : (size + 1) * count].reshape(size + 1, count), min(count, _MOST_PARTICLES)
    chosen = np.searchsorted(runs[size].cumsum(), (np.arange(drawn) + 0.5) / drawn).clip(max=count - 1)
    points: Matrix = runs[:2, chosen].T
    if not tracking.named.geodetic:
        return points
    return travel(np.repeat(estimate(tracking, state)[:, ORIGIN:MEAN], drawn, axis=0), points)[0][:, ::-1]
