"""`[outliers]`."""

import numpy as np

from engine.gate import Gate
from engine.guard import NO_GUARD, Guard
from tracker.config.named import NamedModel

_AGREEING_FIXES, _AGREEING_HINTS = 4, 20


def build_guard(named: NamedModel) -> Guard:
    config, section = named.config, named.config.outliers
    if not section.enabled:
        return NO_GUARD
    if named.models:
        gated, dof, latitude = named.model.gated, named.model.dof[named.model.gated], named.model.latitude
    else:
        gated, dof, latitude = (
            np.array([bool(each.moments) for each in named.emissions for _ in each.values]),
            np.zeros(0),
            -1,
        )
    gate = Gate.create(gated, section.probability, min(dof[dof > 0], default=0.0))
    # A few ranges or bearings agree with each other whatever they say.
    restart_after = section.restart_after or (_AGREEING_FIXES if named.pinned else _AGREEING_HINTS)
    return Guard(gate, restart_after, config.targets.lost_seconds, config.time.future_seconds, latitude)
