"""A model that is accepted works, whatever it is combined with; one that cannot is refused at start."""

import json
import random

import numpy as np
import pytest

from tests.pipelines import receive, take_posteriors
from tests.support import strict_json
from tracker import ConfigError, Tracker
from tracker.config.schema import Config
from tracker.pipeline import Pipeline
from tracker.simulation import Scene, simulate

MOTIONS = [
    {"model": "random_walk"},
    {"model": "constant_velocity"},
    {"model": "constant_acceleration"},
    {"model": "damped_velocity", "time_constant": 9},
    {"model": "coordinated_turn"},
]
SENSORS = [
    {"model": "position", "std": 2},
    {"model": "position", "std": 2, "dof": 3},
    {"model": "lat_lon", "std": 5},
    {"model": "velocity", "std": 1},
    {"model": "speed_course", "std": 1},
    {"model": "range", "std": 1, "at": [90]},
    {"model": "bearing", "std": 1, "at": [0, 90], "reach": 300},
    {"model": "range_bearing", "std": [1, 1], "at": [-90, 0]},
    {"model": "rssi", "std": 2, "power": -40},
    {"model": "tdoa", "std": 1e-8, "reference": [50, 50]},
]
FILTERS = [
    {},
    {"kind": "ekf"},
    {"kind": "ukf"},
    {"kind": "particle", "particles": 2},
    {"kind": "particle", "particles": 300, "resampling": "residual"},
    {"kind": "particle", "particles": 99, "proposal": "bootstrap", "resampling": "multinomial"},
]


def accepted_config(rng):
    while True:
        axes = rng.choice([1, 2, 2, 3])
        document = {
            "name": "any",
            "motion": rng.choice(MOTIONS) | {"noise": 0.1, "dimensions": axes},
            "modes": rng.choice([{}, {}, {"stop": {"model": "random_walk"}, "go": {}}]),
            "sensors": {f"s{number}": each for number, each in enumerate(rng.sample(SENSORS, rng.randint(1, 3)))},
            "start": rng.choice([{}, {"position": [1] * axes, "position_variance": 50}]),
            "filter": rng.choice(FILTERS),
            "output": {"horizons": [3], "lag": rng.choice([0, 1, 11])},
            "time": {"late_observations": rng.choice([0, 8])},
            "targets": {"capacity": 3},
        }
        try:
            return Pipeline(Config.model_validate(document), refits_inline=True)
        except ConfigError:
            continue


@pytest.mark.parametrize("seed", range(150))
def test_a_random_accepted_model_tracks_and_smooths_untidy_data(seed):
    rng = random.Random(seed)
    pipeline = accepted_config(rng)
    names = pipeline.tracking.named.value_names
    sent = [
        {key: value for key, value in each.observation.items() if key not in names or rng.random() > 0.1}
        for each in simulate(pipeline.tracking.named, Scene(targets=3, duration=30, extent=60, seed=seed))
    ]
    receive(pipeline, json.dumps(sorted(sent, key=lambda each: each["t"] + rng.uniform(0, 2))).encode())
    pipeline.advance()
    posteriors = strict_json(json.dumps(take_posteriors(pipeline, len(sent))))
    assert not pipeline.counts().keys() & {"diverged", "impossible"}
    assert len(posteriors) > len(sent) / 4
    assert all(np.diag(posterior["cov"]).min() >= 0 for posterior in posteriors)

    own = [each for each in sent if each["id"] == "target-0"]
    smoothed = Tracker(pipeline.config).smooth(
        **{key: [each.get(key) for each in own] for key in ("t", "sensor", *names)}
    )
    assert np.isfinite(smoothed.r95[len(own) // 2 :]).all()
