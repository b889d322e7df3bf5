"""A motion, a sensor or a kind of filter is added in one place, and a config can then use it."""

import inspect
import re
import tomllib
from dataclasses import replace
from typing import Annotated

import numpy as np
import pytest

from engine.filters.kalman.gaussian import Gaussian
from engine.jit import entry
from engine.models.declarations import MotionModel, Needs, Positive, Prior, Value
from engine.models.linear import linear_sensor
from engine.models.motions import MOTIONS
from engine.models.sensors import SENSORS
from engine.parameter import Kind
from tests.support import ROOT, config, vector
from tracker import ConfigError, Tracker
from tracker.config.build import build_model, revise
from tracker.config.filters import KINDS, FilterKind, build_filter, choose_kind, filter_title
from tracker.config.schema import Config

CONFIG = """
name = "toy"
motion = { model = "leaning", dimensions = 1, noise = 0.5, Pull = 2, lean_noise = 0.25 }
start = { position = [1], position_variance = 3, lean_variance = 5 }
sensors.gauge = { model = "lean_gauge", gain = 4, std = 2 }
learning.enabled = false
"""


@entry
def lean_over(dt, p, F, Q, n):
    for lane in range(n):
        F[0, 0, lane], F[0, 1, lane], F[1, 1, lane] = 1.0, p[0] * dt[lane], 1.0
        Q[0, 0, lane] = Q[1, 1, lane] = dt[lane]


def leaning(axes, pull: float, lean_noise: Positive = 1.0):
    return MotionModel(
        states=("x", "lean"),
        discretise=lean_over,
        p=np.array([pull]),
        noise_of_state=("noise", "lean_noise"),
        densities={"lean_noise": lean_noise},
        priors=(Prior("lean_variance", 1.0, mean=0.5),),
    )


def lean_gauge(axes, gain: Annotated[Positive, Kind.RATE]):
    model = linear_sensor((Value("tilt"),), np.array([[1, gain]]))
    return replace(model, needs=Needs(("x", "lean"), "a motion that leans"))


@pytest.fixture
def toy(monkeypatch, tmp_path):
    monkeypatch.setitem(MOTIONS, "leaning", leaning)
    monkeypatch.setitem(SENSORS, "lean_gauge", lean_gauge)

    def tracker(old="", new=""):
        (path := tmp_path / "toy.toml").write_text(CONFIG.replace(old, new))
        return Tracker.from_config(path)

    return tracker


def test_a_new_motion_and_sensor_track_by_their_own_keys(toy):
    tracker, mean, P, h, before = toy(), np.array([1, 0.5]), np.diag([3.0, 5]), np.array([1, 4]), 0
    for t, tilt in (0, 2.0), (1.5, 6.0), (2, 5.0):
        F = np.array([[1, 2 * (t - before)], [0, 1]])
        mean, P, before = F @ mean, F @ P @ F.T + np.diag([0.5, 0.25]) * (t - before), t
        gain = P @ h / (h @ P @ h + 2**2)
        mean, P = mean + gain * (tilt - h @ mean), P - np.outer(gain, h @ P)
        posterior = tracker.update("a", t=t, tilt=tilt)
        np.testing.assert_allclose(vector(posterior), mean, rtol=1e-12)
        np.testing.assert_allclose(posterior.cov, P, rtol=1e-12)


def test_a_key_with_a_kind_is_offered_for_learning(toy):
    named = build_model(Config.model_validate(tomllib.loads(CONFIG.lower())))
    assert {"motion.lean_noise", "sensors.gauge.gain"} <= named.parameters.keys()
    assert "motion.pull" not in named.parameters
    assert revise(named, {"sensors.gauge.gain": np.array(7.0)}).model.observe(np.eye(2)).tolist() == [[1, 7]]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("gain = 4", "gain = -4", "sensors.gauge.gain: expected greater than 0, got -4"),
        ("gain = 4", "gian = 4", "sensors.gauge.gian: unknown key; expected one of model, std, .*gain"),
        ("gain = 4", "gain = 4, height = 1", "sensors.gauge.height: does not apply here"),
        ("gain = 4", 'gain = 4, zones_file = "z"', "zones_file: this key belongs above the first table"),
        ("Pull = 2", 'pull = "2"', "motion.pull: expected a valid number, got '2'"),
        ("Pull = 2", "pull = nan", "motion.pull: expected a finite number"),
        ("Pull = 2,", "", "motion.pull: this key is required"),
        ("lean_variance = 5", "lean_variance = 0", "start.lean_variance: expected greater than 0"),
        ("lean_variance", "turn_variance", "start.turn_variance: unknown key; expected one of .*lean_variance"),
        (CONFIG.splitlines()[2], 'motion = { model = "random_walk", noise = 1 }', "needs a motion that leans"),
    ],
)
def test_their_keys_are_checked_like_any_other(toy, old, new, complaint):
    with pytest.raises(ConfigError, match=f"toy.toml: .*{complaint}"):
        toy(old, new)


def test_a_new_kind_of_filter_is_chosen_built_and_refused_by_its_entry(monkeypatch):
    def obstacles(named):
        if named.model.axes > 1:
            yield "it has a plane"

    def build(named, smoothing):
        return Gaussian.create(named.model.with_noise(named.model.noise * named.config.filter.seed))

    monkeypatch.setitem(KINDS, "timid", FilterKind("{seed} times timid", obstacles, build, frozenset({"seed"})))
    named = build_model(config("walk", filter={"kind": "Timid", "seed": 3}))
    assert (choose_kind(named), filter_title(named)) == ("timid", "3 times timid")
    assert build_filter(named, smoothing=False).own.model.noise[0] == 3
    with pytest.raises(ConfigError, match="timid cannot serve this model, since it has a plane; expected kalman"):
        choose_kind(build_model(config("plane", filter={"kind": "timid"})))


def test_every_entry_and_its_keys_are_documented():
    text = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    entries = [*MOTIONS.values(), *SENSORS.values()]
    keys = {key for each in entries for key in list(inspect.signature(each).parameters)[1:]}
    for motion in MOTIONS.values():
        ones = dict.fromkeys(list(inspect.signature(motion).parameters)[1:], 1.0)
        keys |= {prior.key for prior in motion(2, **ones).priors}
    assert not [name for name in (*MOTIONS, *SENSORS, *KINDS, *keys) if not re.search(rf'[`."]{name}[`" ]', text)]
