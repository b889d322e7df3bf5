"""Maximum likelihood on recordings: the published fits, constraints, bad input, and the command."""

import json
import os
import pty
import subprocess

import numpy as np
import pytest

from tests.support import TRACKERD, config, draw, example, model, strict_json, tracker, trackerd, write_rows
from tracker import ConfigError, FitError, ObservationError, Tracker
from tracker.config.load import load_config


@pytest.fixture
def quakes(recordings):
    year, count = np.loadtxt(recordings / "earthquakes.csv", delimiter=",", skiprows=1).T
    return {"ids": np.zeros(len(year), int), "t": year, "count": count}


def test_two_poisson_states_on_the_earthquakes(quakes, tmp_path):
    found = strict_json(trackerd("fit", example("counts"), write_rows(tmp_path / "quakes.jsonl", quakes)).stdout)
    transition = found["params"]["chain.transition"]
    assert (round(-found["loglik"], 5), found["converged"]) == (341.87870, True)
    assert np.round(found["params"]["sensors.counter.rate"], 3).tolist() == [15.421, 26.018]
    assert (round(transition[0][1], 6), round(transition[1][0], 5)) == (0.071626, 0.11903)
    assert (found["boundary"], found["stderr"]["chain.start"]) == (["chain.start"], [None, None])
    assert (found["aic"], found["bic"]) == pytest.approx((2 * 341.8787 + 10, 2 * 341.8787 + 5 * np.log(107)))


def test_plain_em_takes_the_published_steps_and_acceleration_fewer(quakes):
    plain = tracker("counts").fit(**quakes, accelerate=False)
    assert np.round(plain.trace[:3], 5).tolist() == [-413.27542, -343.76023, -343.13618]
    assert 2 * tracker("counts").fit(**quakes, restarts=0).iterations < plain.iterations


@pytest.mark.parametrize("rates", [[10, 20, 30], [50, 51, 52]], ids=["a fair start", "only restarts find it"])
def test_three_poisson_states_on_the_earthquakes(quakes, rates):
    chain = {"states": list("abc"), "transition": (0.1 + 0.7 * np.eye(3)).tolist()}
    found = tracker(
        "counts", chain=chain, sensors={"counter": {"model": "poisson", "values": ["count"], "rate": rates}}
    ).fit(**quakes)
    assert round(-found.loglik, 5) == 328.52748
    assert np.round(found.params["sensors.counter.rate"], 3).tolist() == [13.134, 19.713, 29.710]


def test_the_local_level_of_the_nile(recordings):
    year, volume = np.loadtxt(recordings / "nile.csv", delimiter=",", skiprows=1).T
    params = tracker("level").fit(0, year, y=volume).params
    assert (params["sensors.gauge.std"] ** 2, params["motion.noise"]) == pytest.approx((15098.5, 1469.18), rel=1e-4)


def test_no_transition_is_counted_between_two_targets_in_either_order():
    rng = np.random.default_rng(0)
    rows = {"ids": np.repeat([0, 1], 100), "t": np.arange(200), "count": rng.poisson(np.repeat([5, 60], 100))}
    forward, backward = (tracker("counts").fit(**{k: column[::way] for k, column in rows.items()}) for way in (1, -1))
    assert forward.params == backward.params
    assert forward.params["chain.transition"] == pytest.approx(np.eye(2), abs=1e-8)
    assert forward.params["chain.start"] == pytest.approx([0.5, 0.5])


def test_repeats_count_once_and_a_second_reading_of_one_instant_counts():
    rows, _ = draw(config("plane"))
    once = tracker("plane").fit(**rows)
    assert tracker("plane").fit(**{key: np.tile(column, 2) for key, column in rows.items()}).params == once.params
    again = {key: np.append(column, column[:50] + (key == "x")) for key, column in rows.items()}
    assert tracker("plane").fit(**again).observations == once.observations + 50


def test_a_variance_may_end_on_its_boundary():
    y = np.tile([1.0, -1.0, 0.5, -0.5], 50)
    found = tracker("level").fit(0, np.arange(200), y=y)
    assert (found.converged, found.boundary, found.stderr["motion.noise"]) == (True, ["motion.noise"], None)
    assert found.params["motion.noise"] < 1e-9
    assert found.params["sensors.gauge.std"] == pytest.approx(y.std(ddof=1), rel=1e-5)
    assert tracker("level").fit(0, np.arange(200), y=y, prior=1).params["motion.noise"] > 1e-3


def test_a_scale_that_the_state_can_absorb_is_undetermined():
    rows, _ = draw(config("level"))
    found = tracker("level", learning={"free": "sensors.gauge.matrix"}).fit(**rows)
    assert {"motion.noise", "sensors.gauge.matrix"} <= {*found.undetermined, *found.boundary}
    assert found.stderr["sensors.gauge.std"] > 0


def test_entries_and_tables_can_be_fixed_or_bounded():
    rows, _ = draw(config("regimes"), steps=2000)
    bounds = {
        "chain": {"transition[1][1]": [0.9, 1], "transition[2][3]": [0, 0.01]},
        "sensors.*.mean[3]": [6.5, np.inf],
    }
    transition = [[0.7, 0.1, 0.1, 0.1], [0.02, 0.94, 0.02, 0.02], [0.1, 0.1, 0.8, 0], [0.25] * 4]
    transition[2][2:] = 0.795, 0.005
    found = tracker(
        "regimes",
        chain={"transition": transition},
        sensors={"signal": {"model": "gaussian", "values": ["y"], "mean": [0.5, 2, 4, 7], "std": 1.1}},
        learning={
            "fixed": ["chain.start", "sensors.signal.std", "chain.transition[0][1]", "*.mean[0]"],
            "bounds": bounds,
        },
    ).fit(**rows)
    matrix, means = np.array(found.params["chain.transition"]), found.params["sensors.signal.mean"]
    assert (found.params["sensors.signal.std"], matrix[0, 1], means[0]) == ([1.1] * 4, pytest.approx(0.1), 0.5)
    assert (matrix[1, 1], matrix[2, 3], means[3]) == pytest.approx((0.9, 0.01, 6.5))
    assert matrix.sum(axis=1) == pytest.approx(1)
    assert matrix[3, 3] == pytest.approx(0.85, abs=0.06)
    assert (found.converged, found.free_parameters, found.stderr["chain.transition"][0][1]) == (True, 14, 0)
    assert found.boundary == ["chain.transition[1][1]", "chain.transition[2][3]", "sensors.signal.mean[3]"]
    assert "sensors.signal.std" not in found.stderr


@pytest.mark.parametrize(
    ("learning", "complaint"),
    [
        ({"fixed": ["sensors.fix.sdt"]}, "learning.fixed: expected among motion.noise, sensors.fix.std"),
        ({"free": ["sensors.fix.bias[2]"]}, r"outside the shape \(2,\)"),
        ({"bounds": {"motion.noise": [1, 2]}}, "motion.noise is 0.05, which is not from 1 to 2"),
    ],
)
def test_a_mistaken_constraint_is_named(learning, complaint):
    with pytest.raises(ConfigError, match=complaint):
        tracker("plane", learning=learning)


def test_outliers_and_the_start_count_unless_asked():
    rows, _ = draw(config("plane"))
    rows["x"][200] += 300
    steered = tracker("plane").fit(**rows)
    assert (steered.params["sensors.fix.std"] > 5, steered.outliers) == (True, 1)
    assert tracker("plane").fit(**rows, drop_outliers=True).params["sensors.fix.std"] == pytest.approx(1, rel=0.1)
    rows, _ = draw(config("counts"), targets=3, steps=100)
    assert [tracker("counts").fit(**rows, burn_in=each).observations for each in (0, 10, "auto")] == [300, 270, 297]


DOOR = {
    "chain": {"states": ["shut", "open"], "transition": [[0.9, 0.1], [0, 1]]},
    "sensors": {"s": {"model": "categorical", "values": ["y"], "symbols": [0, 1], "probabilities": [[1, 0], [0, 1]]}},
}
STEPS = np.arange(40.0)


@pytest.mark.parametrize(
    ("configured", "rows", "complaint"),
    [
        (config("level"), {"t": [1, 2, 3], "y": [1, 5, 2]}, "too little data: 2 usable values for 2 free"),
        (config("level"), {"t": [], "y": []}, "too little data"),
        (config("uwb"), {"t": [], "range": []}, "too little data"),
        (config("counts"), {"t": [1, 2, 3], "count": [1, 5, 2]}, "too little data: 3 usable values for 5 free"),
        (config("plane"), {"ids": np.arange(40), "t": STEPS, "x": STEPS, "y": STEPS}, "a track's first only places it"),
        (config("level"), {"t": STEPS, "y": 7}, "the series is constant: every reading has the same y"),
        (config("counts"), {"t": STEPS, "count": 0}, "the series is constant"),
        (config("plane"), {"t": STEPS, "x": 2 * STEPS, "y": 1}, "no maximum: .* falls to zero"),
        (config("regimes"), {"t": STEPS, "y": STEPS % 4 * 2}, "no maximum: sensors.signal.std"),
        (
            model(**DOOR),
            {"t": STEPS, "y": [0] * 9 + [1] + [0] * 30},
            "no start state can produce .* target 0 up to t = 10;",
        ),
        (config("level"), {"t": STEPS, "y": 1e9 * np.sin(STEPS**2)}, "use larger units"),
        (config("level", learning={"fixed": "*"}), {"t": STEPS, "y": STEPS}, "every parameter is fixed"),
        (config("level"), {"t": STEPS, "y": STEPS, "restarts": 3}, "only to an HMM"),
        (config("level"), {"t": STEPS, "y": STEPS, "burn_in": -1}, "burn_in must be a whole number"),
        (config("level"), {"t": STEPS, "y": STEPS, "burn_in": 50}, "too little data"),
    ],
)
def test_data_that_allow_no_fit_get_a_message_that_says_why(configured, rows, complaint):
    with pytest.raises(FitError, match=complaint):
        Tracker(configured).fit(**{"ids": 0} | rows)


def test_a_bad_row_is_named_and_an_empty_one_passed_over():
    counts = np.arange(40.0)
    counts[3] = np.nan
    assert tracker("counts").fit(0, STEPS, count=counts).observations == 39
    with pytest.raises(ObservationError, match="row 0: count must be from 0"):
        tracker("counts").fit(0, STEPS, count=counts - 1)


@pytest.mark.parametrize("name", ["plane", "regimes", "vehicle", "pendulum"])
def test_the_written_config_keeps_its_comments_and_has_the_fitted_likelihood(name, tmp_path):
    rows, _ = draw(load_config(example(name)), targets=2, steps=200)
    found = Tracker.from_config(example(name)).fit(**rows)
    found.write(tmp_path / "fitted.toml")
    again = Tracker.from_config(tmp_path / "fitted.toml").fit(**rows, iterations=0, restarts=0)
    assert again.loglik == pytest.approx(found.loglik, abs=1e-5)
    assert (tmp_path / "fitted.toml").read_text().startswith(example(name).read_text().splitlines()[0])


def test_the_command_writes_a_config_for_replay_and_shows_progress_on_a_terminal(tmp_path):
    rows, _ = draw(config("plane", sensors={"fix": {"model": "position", "std": 6}}), targets=3)
    fixes, fitted = write_rows(tmp_path / "fixes.jsonl", rows), tmp_path / "fitted.toml"
    ours, theirs = pty.openpty()
    command = [*TRACKERD, "fit", example("plane"), fixes, "--output", fitted]
    output = subprocess.check_output(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}, timeout=300)
    assert b"100%" in os.read(ours, 1 << 16)
    assert json.loads(output)["params"]["sensors.fix.std"] == pytest.approx(6, rel=0.05)
    first = json.loads(trackerd("replay", fitted, fixes, "--no-learning").stdout.splitlines()[0])
    assert first["cov"][0][0] == pytest.approx(36, rel=0.1)


def test_the_command_says_in_one_line_why_it_cannot_fit(tmp_path):
    flat = write_rows(tmp_path / "flat.jsonl", {"ids": ["a"] * 40, "t": STEPS, "y": [3] * 40})
    result = trackerd("fit", example("level"), flat)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.splitlines()[-1] == "trackerd: error: the series is constant: every reading has the same y"


def test_restarts_find_states_in_other_units_and_at_another_time_scale():
    rows, _ = draw(config("regimes"), steps=1000)
    usual = tracker("regimes").fit(**rows)
    scaled = tracker("regimes").fit(0, 300 * rows["t"], y=1e5 * rows["y"])
    assert np.divide(scaled.params["sensors.signal.mean"], 1e5) == pytest.approx(
        usual.params["sensors.signal.mean"], abs=0.05
    )
    assert np.divide(scaled.stderr["sensors.signal.mean"], 1e5) == pytest.approx(
        usual.stderr["sensors.signal.mean"], rel=0.1
    )
    assert scaled.loglik + 1000 * np.log(1e5) == pytest.approx(usual.loglik, abs=1)


def test_a_cloud_that_starts_with_far_too_little_noise_is_fitted():
    rows, _ = draw(config("radar"), steps=300)
    start = tracker("radar", motion={"noise": 1e-4}, sensors={"radar": {"model": "range_bearing", "std": [0.1, 0.01]}})
    assert start.fit(**rows).params["sensors.radar.std"] == pytest.approx([5, 0.5], rel=0.15)
    assert start.fit(**rows, iterations=1).stderr == {}
