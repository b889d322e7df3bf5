"""One target in full: its posterior, its recent history and its cloud."""

import time
from typing import Any

import numpy as np

from engine.filters.particles.filter import Particles
from engine.inspection import (
    estimate,
    newest_rows,
    recent_rows,
    sample_cloud,
    state_times,
    states_at_once,
    were_refused,
)
from engine.readings import TIME, values_of
from engine.summary import MEAN, ORIGIN
from tracker.pipeline import Pipeline
from tracker.publish.columns import rows
from tracker.publish.geodetic import travel
from tracker.web.fixes import locate_fixes
from tracker.web.setup import has_map

_MOST_STEPS, _MOST_PARTICLES = 32, 1000


def describe_target(pipeline: Pipeline, slot: int) -> dict[str, Any]:
    tracking, slots = pipeline.tracking, np.array([slot])
    target = {"posterior": rows(pipeline.posteriors.newest(slots, time.time()))[0]}
    if not (has_map(tracking.named) and isinstance(particles := tracking.filter.own, Particles)):
        return target
    states = tracking.bank.states[newest_rows(tracking.bank, slots)]
    cloud = sample_cloud(particles, states[0], _MOST_PARTICLES)
    if tracking.named.geodetic:
        origins = np.repeat(estimate(tracking.filter, states)[:, ORIGIN:MEAN], len(cloud), axis=0)
        cloud = travel(origins, cloud)[0][:, ::-1]
    return target | {"cloud": cloud}


def describe_history(pipeline: Pipeline, slot: int) -> dict[str, Any]:
    """What the rings hold, which fills in the steps between two frames."""
    tracking, bank = pipeline.tracking, pipeline.tracking.bank
    held = recent_rows(bank, slot, states_at_once(bank, _MOST_STEPS))
    described = tracking.describer.arrays(estimate(tracking.filter, bank.states[held]))
    history: dict[str, Any] = {
        "id": pipeline.roster.ids[slot],
        "t": state_times(bank, held),
        "probs": described.get("probs"),
    }
    if "mean" in described:
        variances = described["cov"].diagonal(axis1=1, axis2=2)
        history |= {"mean": described["mean"], "std": np.sqrt(variances.clip(0))}
    if not pipeline.config.scans:
        readings = bank.held(held)
        history |= {"t": readings[:, TIME], "values": values_of(readings.T).T, "refused": were_refused(bank, held)}
        if has_map(tracking.named):
            history["fix"] = locate_fixes(tracking.named, readings)
    return history
