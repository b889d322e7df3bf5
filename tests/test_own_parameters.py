"""Learning the parameters of a sensor of one's own, beside its devices' biases."""

import numpy as np
import pytest

from tests.support import build

ANCHORS = np.array([[0, 0], [12, 0], [12, 9], [0, 9]], float)
BIASES = np.array([0.1, -0.1, 0.05, -0.05])
SOURCE = """from math import hypot, log10
from tracker import sensor

@sensor(measures="reading", std=0.3, parameters={"slope": 1.0, "intercept": 0.0})
def ranging(x, at, p):
    return p.slope * hypot(x[0] - at[0], x[1] - at[1]) + p.intercept

@sensor(measures="reading", std=3, parameters={"slope": 2.0, "intercept": -59.0})
def loss(x, at, p):
    return p.intercept - 10 * p.slope * log10(hypot(x[0] - at[0], x[1] - at[1]))
"""
TRUTHS = {
    "ranging": (1.05, 0.4, lambda distance, noise: 1.05 * distance + 0.4 + 0.1 * noise),
    "loss": (2.6, -52, lambda distance, noise: -52 - 26 * np.log10(distance) + 0.5 * noise),
}
MOTION = {"model": "constant_velocity", "noise": 0.5}
UKF = {
    "motion": MOTION,
    "start": {"position": [6, 4.5], "position_variance": 9, "velocity_variance": 1},
    "filter": {"kind": "ukf"},
}
PARTICLES = {"motion": MOTION | {"floor": [[0, 12], [0, 9]]}, "filter": {"particles": 500}}


def hall(tmp_path, function, sections, **learning):
    (tmp_path / "mine.py").write_text(SOURCE)
    sensors = {"s": {"model": f"{tmp_path}/mine.py:{function}"}}
    return build(**sections, sensors=sensors, learning=learning)


def walk(function, steps=600):
    t, anchor = np.arange(steps) / 10, np.arange(steps) % len(ANCHORS)
    path = np.column_stack([6 + 4.5 * np.sin(0.15 * t), 4.5 + 3 * np.sin(0.26 * t + 1)])
    distance, noise = np.hypot(*(path - ANCHORS[anchor]).T), np.random.default_rng(0).normal(size=steps)
    reading = TRUTHS[function][2](distance, noise) + BIASES[anchor]
    names = [f"A{each}" for each in anchor]
    return {"ids": "tag", "t": t, "sensor": names, "at": ANCHORS[anchor], "reading": reading}, path


@pytest.mark.parametrize(("function", "sections"), [("ranging", UKF), ("loss", UKF), ("ranging", PARTICLES)])
def test_a_slope_and_an_intercept_are_told_from_the_biases(tmp_path, function, sections):
    found = hall(tmp_path, function, sections).fit(**walk(function)[0])
    assert found.converged
    assert found.undetermined == []
    for name, truth in zip(("slope", "intercept"), TRUTHS[function], strict=False):
        key = f"sensors.s.parameters.{name}"
        assert found.params[key] == pytest.approx(truth, abs=4 * found.stderr[key])
    assert found.stderr["sensors.s.parameters.slope"] < 0.05 * TRUTHS[function][0]
    assert sum(value for key, value in found.params.items() if key.endswith(".bias")) == pytest.approx(0, abs=1e-9)


def test_with_the_intercept_fixed_the_biases_take_it(tmp_path):
    trk = hall(tmp_path, "ranging", UKF, fixed=["sensors.s.parameters.intercept"])
    found = trk.fit(**walk("ranging")[0])
    assert [found.params[f"sensors.s.devices.A{i}.bias"] for i in range(4)] == pytest.approx(0.4 + BIASES, abs=0.15)


@pytest.mark.parametrize("sections", [UKF, PARTICLES])
def test_they_are_learned_live(tmp_path, sections):
    (rows, path), trk = walk("ranging"), hall(tmp_path, "ranging", sections)
    columns = zip(rows["t"], rows["sensor"], rows["at"].tolist(), rows["reading"], strict=True)
    means = [trk.update("tag", t, sensor=name, at=at, reading=value).mean for t, name, at, value in columns]
    errors = np.hypot(*(path - [(mean["x"], mean["y"]) for mean in means]).T)
    assert np.sqrt(np.mean(errors[-200:] ** 2)) < 0.25


def test_the_particle_score_is_the_slope_of_the_likelihood_between_walls(tmp_path):
    rows, _ = walk("loss")
    (tmp_path / "mine.py").write_text(SOURCE)
    sensor = {"model": f"{tmp_path}/mine.py:loss", "std": 4, "parameters": {"slope": 2.6, "intercept": -52}}

    def point(noise):
        sections = PARTICLES | {"motion": PARTICLES["motion"] | {"noise": noise}}
        solution = build(**sections, sensors={"s": sensor}, learning={"devices": 0}).fit(**rows, iterations=0)._solution
        return solution.climb.end

    slope = (point(0.5 * np.e).loglik - point(0.5 / np.e).loglik) / 2
    assert point(0.5).score[0] == pytest.approx(slope, rel=0.4)
