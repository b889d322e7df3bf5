"""The scanner that serves a config's scans."""

import numpy as np

from engine.association.scene import Life, Scanner, Scene
from engine.association.views import Views
from engine.filter import Filter
from engine.gate import Gate
from engine.models.sensors import with_velocity
from tracker.config.named import NamedModel

_USUAL_GATE = 1 - 1e-5


def build_scanner(named: NamedModel, filter: Filter, scene: Scene, views: Views, *, hard: bool) -> Scanner:
    config, model, section = named.config, named.model, named.config.scans
    assert section
    life = Life(
        lifetime=section.lifetime_seconds,
        hidden_seconds=section.hidden_seconds,
        confirm=section.confirm,
        top_speed=section.top_speed or np.inf,
        min_speed=section.min_speed,
        still_seconds=section.still_seconds,
        size=section.size,
        lost_seconds=config.targets.lost_seconds,
        end_seconds=config.targets.end_seconds,
    )
    gate = Gate.create(model.gated, config.outliers.probability or _USUAL_GATE, 0.0)
    has_velocity = with_velocity(model.axes).met_by(named.states)
    return Scanner(scene, filter, model, views, life, gate, has_velocity, hard)
