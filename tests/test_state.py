import numpy as np
import pytest

from tests.support import config, draw
from tracker import Tracker
from tracker.config.build import build_model
from tracker.learning.estimates import Parameters
from tracker.state.parameters import ParameterStore

CONFIGURED = build_model(config("plane"))
FORMAT_1 = """{
  "format": 1,
  "learned_for": {"name": "plane", "motion": {"model": "constant_velocity", "noise": 0.05},
                  "sensors": {"fix": {"model": "position", "std": 1.0}}},
  "model": {"version": 9, "params": {"motion.noise": 0.2, "sensors.fix.std": 7.5},
            "stderr": {"motion.noise": null, "sensors.fix.std": 0.1}, "fit": {"iterations": 3}}
}"""


def test_format_1_opens_also_after_an_unrelated_change_to_the_config(tmp_path):
    (tmp_path / "model.json").write_text(FORMAT_1)
    loaded = ParameterStore(tmp_path, config("plane", output={"horizons": [1]})).load(CONFIGURED)
    assert (loaded.version, loaded.params["sensors.fix.std"], loaded.stderr["motion.noise"]) == (9, 7.5, None)


@pytest.mark.parametrize(
    "text",
    ["", FORMAT_1[:90], *(FORMAT_1.replace(*edit) for edit in [('t": 1', 't": 2'), ("7.5", "-1"), ("0.05", "0.5")])],
    ids=["empty", "cut short", "a later format", "impossible", "another config"],
)
def test_a_file_that_does_not_apply_is_set_aside_whole(tmp_path, text):
    store = ParameterStore(tmp_path, config("plane"))
    for copy in 1, 2:
        (tmp_path / "model.json").write_text(text)
        assert store.load(CONFIGURED) is None
        store.save(Parameters(1, {"motion.noise": 0.05, "sensors.fix.std": 1.0}))
        assert (tmp_path / f"model.{copy}.json").read_text() == text


@pytest.mark.parametrize("name", ["counts", "vehicle", "plane"])
def test_what_any_family_learned_comes_back_whole(tmp_path, name):
    configured = config(name, learning={"devices": 2})
    learner, (rows, _) = Tracker(configured), draw(configured, targets=2, steps=150)
    rows[[*rows][-1]] *= 2
    learner.update_many(**rows, sensor=np.resize(["one.a", "one.a", "two", "two"], 300))
    ParameterStore(tmp_path, configured).save(learner.model)
    assert learner.model.version
    assert ParameterStore(tmp_path, configured).load(build_model(configured)) == learner.model


def test_values_outside_new_bounds_are_set_aside(tmp_path):
    (tmp_path / "model.json").write_text(FORMAT_1)
    bounded = config("plane", learning={"bounds": {"sensors.fix.std": [1, 5]}})
    assert ParameterStore(tmp_path, bounded).load(build_model(bounded)) is None
