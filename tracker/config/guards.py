"""`[outliers]`."""

import numpy as np

from engine.filters.kalman.reckoning import Patience, Reckoning
from engine.gate import NO_GATE, Gate
from engine.guard import NO_GUARD, Guard
from engine.models.sensors import with_velocity
from tracker.config.named import NamedModel

# The support that a rival needs, and its dissent. A few ranges or bearings agree with each other whatever they say,
# and some of them fit a wrong place too.
_WITH_FIXES, _WITHOUT = (4, 2.0), (12, 1.0)
_PATIENCE = Patience(repeats=3, fix_stds=2.0, velocity_stds=0.5, seconds=120.0)


def build_gate(named: NamedModel) -> Gate:
    section = named.config.outliers
    if not section.enabled:
        return NO_GATE
    if not named.models:
        gated = np.array([bool(each.moments) for each in named.emissions for _ in each.values])
        return Gate.create(gated, section.probability, 0.0)
    dof = named.model.dof[named.model.gated]
    return Gate.create(named.model.gated, section.probability, min(dof[dof > 0], default=0.0))


def build_reckoning(named: NamedModel) -> Reckoning:
    """For the first sensor of fixes and the first of velocities. Scans need all tracks to weigh the same values."""
    config, kinds = named.config, [sensor for sensor in named.sensors for _ in sensor.values]
    fixes = [index for index, kind in enumerate(kinds) if kind.direct and kind.fixes_position]
    velocities = [index for index, kind in enumerate(kinds) if kind.needs == with_velocity(named.model.axes)]
    if not (config.outliers.enabled and fixes and velocities) or config.scans or named.model.axes < 2:
        return Reckoning.create(_PATIENCE, 0, 0, 0)
    return Reckoning.create(_PATIENCE, fixes[0], velocities[0], named.model.axes)


def build_guard(named: NamedModel, state_size: int) -> Guard:
    config, (needed, dissent) = named.config, _WITH_FIXES if named.pinned else _WITHOUT
    if not config.outliers.enabled:
        return NO_GUARD
    return Guard(
        gate=build_gate(named),
        restart_after=config.outliers.restart_after or needed,
        dissent=dissent,
        lost_seconds=config.targets.lost_seconds,
        future_seconds=config.time.future_seconds,
        latitude=named.model.latitude if named.models else -1,
        scratch=np.zeros((1, state_size)),
    )
