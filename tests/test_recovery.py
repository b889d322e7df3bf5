"""Simulated parameters are recovered in every family, and the standard errors mean what they say."""

import numpy as np
import pytest

from tests.support import ROOT, config, draw, model, wander, z_scores
from tracker import Tracker
from tracker.config.build import build_model
from tracker.learning.estimates import reported

PENDULUM = ROOT / "examples" / "pendulum.py"


def fix(std, **more):
    return {"fix": {"model": "position", "std": std} | more}


def radar(noise, std, **filter):
    sensors = {"radar": {"model": "range_bearing", "std": std}}
    return model(motion={"model": "constant_velocity", "noise": noise}, sensors=sensors, filter=filter)


def linear(keys, first, second, matrix, noise):
    motion = {"model": "linear", "states": ["a", "b"], keys[0]: first, keys[1]: second}
    sensors = {"s": {"model": "linear", "values": ["u", "v", "w"], "matrix": [[1, 0], [0, 1], matrix], "std": noise}}
    learning = {"free": [f"motion.{keys[0]}", f"motion.{keys[1]}", "sensors.s.matrix[2]"]}
    return model(motion=motion, sensors=sensors, start={"variance": [1, 1]}, learning=learning)


def pendulum(length, noise, std, kind):
    return model(
        motion={"model": f"{PENDULUM}:swing", "parameters": {"length": length}, "noise": [0, noise]},
        sensors={"camera": {"model": f"{PENDULUM}:camera", "std": std}},
        start={"variance": [0.1, 0.1]},
        filter={"kind": kind} | ({"particles": 200} if kind == "particle" else {}),
        learning={"fixed": ["sensors.camera.parameters", "*.damping"]},
    )


def modes(quiet, lively, dwell, std):
    both = {"quiet": {"noise": quiet}, "lively": {"noise": lively}}
    return model(motion={"model": "constant_velocity"}, modes=both, chain={"dwell": dwell}, sensors=fix(std))


def hmm(chain, **sensor):
    return model(chain={"states": ["u", "v"]} | chain, sensors={"s": sensor}, learning={"fixed": "chain.start"})


def correlated(mean, covariance):
    return {"model": "gaussian", "values": ["a", "b"], "mean": mean, "covariance": covariance}


def symbols(probabilities):
    return {"model": "categorical", "values": ["c"], "symbols": list("xyz"), "probabilities": probabilities}


EYE, HALF, DISCRETE, CONTINUOUS = (
    [[1, 0], [0, 1]],
    [[0.5, 0], [0, 0.5]],
    ("transition", "covariance"),
    ("drift", "diffusion"),
)
STAY = {"transition": [[0.9, 0.1], [0.2, 0.8]]}
SPREADS = [[[1, 0.7], [0.7, 1]], [[2, -0.5], [-0.5, 0.5]]]
DAMPED = {"model": "damped_velocity", "noise": 0.5, "time_constant": 8}
# The truth, and where the fit starts.
FAMILIES = {
    "rates": (
        hmm({"rates": [[0, 0.1], [0.3, 0]]}, **correlated([[0, 0], [2, 1]], SPREADS)),
        hmm({"dwell": 60}, **correlated([[-1, 0], [1, 2]], [EYE, EYE])),
    ),
    "categorical": (
        hmm(STAY, **symbols([[0.8, 0.15, 0.05], [0.1, 0.3, 0.6]])),
        hmm({"transition": [[0.6, 0.4], [0.4, 0.6]]}, **symbols([[0.5, 0.3, 0.2], [0.2, 0.3, 0.5]])),
    ),
    "matrices": (
        linear(DISCRETE, [[0.9, 0.2], [-0.3, 0.7]], SPREADS[0], [0.5, -1], [0.5, 0.7, 1]),
        linear(DISCRETE, HALF, EYE, [1, 1], [1, 1, 1]),
    ),
    "drift": (
        linear(CONTINUOUS, [[-0.2, 0.4], [-0.3, -0.1]], SPREADS[1], [0.5, -1], [0.5, 0.7, 1]),
        linear(CONTINUOUS, [[-1, 0], [0, -1]], EYE, [1, 1], [1, 1, 1]),
    ),
    "correlated fixes": (
        config("plane", sensors={"fix": {"model": "position", "covariance": [[4, 3], [3, 9]]}}),
        config("plane", sensors={"fix": {"model": "position", "covariance": EYE}}, motion={"noise": 3}),
    ),
    "time constant": (
        model(motion=DAMPED, sensors=fix(1), learning={"free": "*.time_constant"}),
        model(motion=DAMPED | {"noise": 5, "time_constant": 100}, sensors=fix(5), learning={"free": "*.time_constant"}),
    ),
    "heavy tails": (
        config("plane", sensors=fix(3, dof=4)),
        config("plane", sensors=fix(0.3, dof=4), motion={"noise": 1}),
    ),
    "ekf": (radar(0.05, [5, 0.5], kind="ekf"), radar(2, [50, 0.1], kind="ekf")),
    "ukf": (radar(0.05, [5, 0.5], kind="ukf"), radar(0.001, [1, 3], kind="ukf")),
    "imm": (modes(0.01, 3, [40, 15], 1), modes(0.1, 1, [100, 100], 4)),
    "particles": (radar(0.05, [5, 0.5], kind="particle"), radar(1, [1, 3], kind="particle", particles=400)),
    "own, ukf": (pendulum(1, 0.01, 0.05, "ukf"), pendulum(1.2, 0.1, 0.2, "ukf")),
    "own, particles": (pendulum(1, 0.01, 0.05, "particle"), pendulum(1.2, 0.1, 0.2, "particle")),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_simulated_parameters_are_recovered_with_missing_values(family):
    truth, start = FAMILIES[family]
    rows, _ = draw(truth, targets=6, steps=400, rate=5.0 if "own" in family else 1.0)
    if family != "categorical":
        rows[[*rows][-1]][20::7] = np.nan
    found = Tracker(start).fit(**rows)
    expected = {key: value for key, value in reported(build_model(truth)).items() if key in found.stderr}
    scores = np.concatenate([np.ravel(each) for each in z_scores(found, expected).values()])
    print(family, found.iterations, np.round(scores, 1))
    assert found.converged
    assert abs(scores).max() < 3.5


def test_the_parameters_of_an_own_emission_are_recovered(tmp_path):
    (tmp_path / "waits.py").write_text(
        "from math import log\nfrom tracker import emission\n\n"
        '@emission(measures="wait", parameters={"mean": 1.0})\n'
        "def wait(y, at, p):\n    return -log(p.mean) - y[0] / p.mean\n"
    )
    _, truths = draw(hmm(STAY, model="poisson", values=["n"], rate=1), steps=3000)
    waits = np.random.default_rng(0).exponential([1 if each["state"] == "u" else 20 for each in truths])
    found = Tracker(hmm(STAY, model=f"{tmp_path}/waits.py:wait", parameters={"mean": [3, 5]})).fit(
        0, np.arange(3000), wait=waits
    )
    assert abs(z_scores(found, {"sensors.s.parameters.mean": [1, 20]})["sensors.s.parameters.mean"]).max() < 3


def kalman_run(seed, steps):
    rng = np.random.default_rng(seed)
    t, path = (each[:, 0] for each in wander(rng, 1, steps))
    x, y = (path + 2 * rng.normal(size=path.shape)).T
    return {"t": t, "x": x, "y": y}


def hmm_run(seed, steps):
    rng = np.random.default_rng(seed)
    stays = rng.geometric(np.resize([0.1, 0.2], steps))
    return {"t": np.arange(steps), "y": rng.normal(np.resize([0, 2.5], steps).repeat(stays)[:steps]), "restarts": 0}


EXACT = {
    "kalman": (config("plane"), kalman_run, {"motion.noise": 0.05, "sensors.fix.std": 2}),
    "hmm": (
        hmm(STAY, model="gaussian", values=["y"], mean=[-1, 3], std=2),
        hmm_run,
        {"chain.transition": STAY["transition"], "sensors.s.mean": [0, 2.5], "sensors.s.std": [1, 1]},
    ),
}


@pytest.mark.parametrize("family", EXACT)
def test_95_percent_intervals_hold_the_truth_over_200_runs(family):
    start, run, truth = EXACT[family]
    fitter = Tracker(start)
    runs = [z_scores(fitter.fit(0, **run(seed, 1000)), truth) for seed in range(200)]
    held = np.concatenate([np.ravel(np.mean([abs(each[key]) < 1.96 for each in runs], axis=0)) for key in truth])
    print(family, "intervals hold", held)
    assert np.all((held >= 0.90) & (held <= 0.99))


@pytest.mark.parametrize("family", EXACT)
def test_the_error_falls_as_one_over_root_n(family):
    start, run, truth = EXACT[family]
    fitter, sizes = Tracker(start), [500, 2000, 8000]

    def squared_error(params):
        return sum(np.sum((np.array(params[key]) - value) ** 2 / np.max(value) ** 2) for key, value in truth.items())

    errors = [
        np.mean([squared_error(fitter.fit(0, **run(seed, n)).params) for seed in range(40)]) ** 0.5 for n in sizes
    ]
    slope = np.polyfit(np.log(sizes), np.log(errors), 1)[0]
    print(family, "slope", slope)
    assert slope == pytest.approx(-0.5, abs=0.1)
