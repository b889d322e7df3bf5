"""Each device's own bias and noise."""

import numpy as np
import pytest

from tests.support import build, config, model, wander
from tracker import Tracker

RECEIVERS = {"hall": (0, 0, 2), "kitchen": (12, 0, 2), "study": (12, 10, 2), "bed.room": (0, 10, 2)}


def fixes(steps, biases, stds, seed=0):
    """The devices take turns to see one target."""
    rng, turn = np.random.default_rng(seed), np.arange(steps) % len(biases)
    t, path = (each[:, 0] for each in wander(rng, 1, steps))
    x, y = (path + np.array(stds)[turn, None] * rng.normal(size=(steps, 2))).T
    return {"ids": 0, "t": t, "x": x + np.array(biases)[turn], "y": y, "sensor": [f"d{each}" for each in turn]}, path


def devices(found, key, part="params"):
    prefix, values = "sensors.fix.devices.", getattr(found, part)
    return {
        name[len(prefix) : -len(key) - 1]: values[name]
        for name in sorted(values)
        if name.startswith(prefix) and name.endswith(key)
    }


def plane(**learning):
    return Tracker(config("plane", learning={"devices": 32} | learning))


def test_a_configured_calibration_is_taken_off_each_devices_readings():
    fix = {"model": "position", "std": 1, "bias": [1, 0], "devices": {"old": {"std": 3, "bias": [10, -5]}}}
    trk = build(motion={"model": "random_walk", "noise": 1}, sensors={"fix": fix})
    old, other = (trk.update(name, 0, x=10.0, y=0.0, sensor=name) for name in ("old", "other"))
    assert (old.mean, old.cov[0, 0]) == (pytest.approx({"x": 0, "y": 5}), pytest.approx(9))
    assert (other.mean, other.cov[0, 0]) == (pytest.approx({"x": 9, "y": 0}), pytest.approx(1))


def test_devices_first_seen_while_running_get_their_noise_and_their_offset_from_each_other():
    trk, (rows, path) = plane(), fixes(3000, [0, 0, 8], [0.5, 2, 4])
    trk.update_many(**rows)
    biases = np.array([*devices(trk.model, "bias").values()])
    assert devices(trk.model, "std") == pytest.approx({"d0": 0.5, "d1": 2, "d2": 4}, rel=0.3)
    assert biases == pytest.approx(np.array([[0, 0], [0, 0], [8, 0]]), abs=0.8)
    assert np.array([*devices(trk.model, "bias", "stderr").values()], float).max() < 0.6
    assert trk.posterior(0).mean["x"] == pytest.approx(path[-1, 0], abs=3)


def test_fit_calibrates_devices_and_writes_them(tmp_path):
    rows, _ = fixes(1500, [0, 5], [1, 3])
    found = plane(fixed=["*.devices.d0.bias"]).fit(**rows)
    bias, error = (devices(found, "bias", part)["d1"] for part in ("params", "stderr"))
    assert np.all(abs(np.subtract(bias, [5, 0])) < 3 * np.array(error))
    found.write(tmp_path / "fitted.toml")
    assert Tracker.from_config(tmp_path / "fitted.toml").fit(**rows, iterations=0).loglik == pytest.approx(found.loglik)


def test_a_lone_device_needs_no_calibration_and_no_more_than_the_stated_number_get_one():
    lone, crowd = plane(), plane(devices=3)
    lone.update_many(**fixes(600, [0], [3])[0])
    assert lone.model.params.keys() == {"motion.noise", "sensors.fix.std"}
    rows, _ = fixes(4000, [0] * 8, [3] * 8)
    rows["sensor"][2000:] = [f"later-{name}" for name in rows["sensor"][2000:]]
    crowd.update_many(**rows)
    assert [name[:5] for name in devices(crowd.model, "std")] == ["later"] * 3
    assert crowd.model.params["sensors.fix.std"] == pytest.approx(3, rel=0.2)


@pytest.mark.parametrize("kind", ["particle", "ukf"])
@pytest.mark.parametrize("walks", [True, False], ids=["a walk through all rooms", "a tag that never moves"])
def test_a_receiver_that_is_18_db_too_sensitive(kind, walks):
    rng, t = np.random.default_rng(3), np.arange(2400) / 4
    tag = np.array(
        [6 + 5.5 * np.sin(t / 11) * walks - 2 * (not walks), 5 + 4.5 * np.sin(t / 17 + 1) * walks, 1 + 0 * t]
    ).T
    names, places = np.resize([*RECEIVERS], len(t)), np.resize([*RECEIVERS.values()], (len(t), 3))
    rssi = (
        -60 - 20 * np.log10(np.linalg.norm(tag - places, axis=1)) + 18 * (names == "study") + rng.normal(0, 4, len(t))
    )
    trk = Tracker(
        model(
            motion={"model": "random_walk", "noise": 0.5},
            start={"position": [6, 5], "position_variance": 16},
            sensors={"fix": {"model": "rssi", "power": -60, "height": 1, "std": 5}},
            filter={"kind": kind} | ({"particles": 500} if kind == "particle" else {}),
            learning={"window": 1500},
        )
    )
    trk.update_many(0, t, rssi=rssi, sensor=names, at=places)
    print(
        devices(trk.model, "bias"),
        devices(trk.model, "bias", "stderr"),
        trk.model.params["motion.noise"],
        trk.model.version,
    )
    if walks:
        assert devices(trk.model, "bias") == pytest.approx(dict.fromkeys(RECEIVERS, 0) | {"study": 18}, abs=3)
    else:
        assert devices(trk.model, "bias", "stderr")["study"] is None
        assert "sensors.fix.devices.study.bias" in trk.model.fit["undetermined"]
