import numpy as np
import pytest

from tests.support import config, draw, example, model, source, strict_json, trackerd, write_rows
from tracker.config.load import load_config
from tracker.diagnosis.forgetting import measure_forgetting
from tracker.diagnosis.innovations import measure_fit
from tracker.ingest.arrays import read_arrays
from tracker.learning.fitting import pool_of
from tracker.tracking import Tracking

RING = """name = "ring"
[chain]
states = ["a", "b", "c", "d"]
transition = [[0.6, 0.4, 0, 0], [0, 0.6, 0.4, 0], [0, 0, 0.6, 0.4], [0.4, 0, 0, 0.6]]
[sensors.parity]
model = "categorical"
values = ["$even$"]
symbols = [0, 1]
probabilities = [[0, 1], [1, 0], [0, 1], [1, 0]]
"""


def pooled(configured, rows):
    tracking, values = Tracking(configured.without_learning(), refits_inline=True), dict(rows)
    batch = read_arrays(tracking.reader, values.pop("ids"), values.pop("t"), values, None, None, None)
    return tracking.named, pool_of(tracking.named, batch)[0]


def faults(configured, rows):
    agreement, _ = measure_fit(*pooled(configured, rows))
    return {fault for each in agreement.values.values() for fault in each.faults}


def test_a_ring_seen_by_its_parity_is_ergodic_but_no_forgetting_is_promised_or_seen(tmp_path):
    (ring := tmp_path / "ring.toml").write_text(RING)
    found = strict_json(trackerd("diagnose", ring, "--json").stdout)["forgetting"]
    assert (found["chain"]["doeblin"]["steps"], found["chain"]["atar_zeitouni"]) == (3, 0)
    assert (found["bound"], found["observed_bound"], found["lag"]) == (None, None, None)
    assert found["measured"] == pytest.approx([2] * 200)
    recording = write_rows(tmp_path / "ring.jsonl", draw(load_config(ring))[0])
    words = trackerd("diagnose", ring, recording, "--plot", tmp_path / "ring.svg").stdout
    assert all(each in words for each in ("no guarantee", "does not forget", "The model fits."))
    assert "$even$" in (tmp_path / "ring.svg").read_text()


def test_the_measured_forgetting_of_an_hmm_stays_under_its_bounds():
    memory = measure_forgetting(*pooled(config("regimes"), draw(config("regimes"), targets=4)[0]))
    assert (memory.chain["dobrushin"], memory.chain["doeblin"]["epsilon"]) == pytest.approx((0.8, 0.2))
    assert memory.bound[10] == pytest.approx(2 * 0.96**10)
    assert np.all(np.array(memory.measured) <= np.array(memory.observed_bound) + 1e-12)
    assert np.all(np.array(memory.observed_bound) <= np.array(memory.bound) + 1e-12)
    assert memory.measured[memory.lag - 1] > 0.05 >= memory.measured[memory.lag]


def test_a_kalman_filter_forgets_at_the_rate_of_its_steady_gain():
    quiet = config("level", motion={"noise": 0.01})
    measured = measure_forgetting(*pooled(quiet, draw(quiet, targets=16)[0])).measured
    gain = (np.sqrt(0.01**2 + 0.04) - 0.01) / 2
    assert np.polyfit(np.arange(20, 100), np.log(measured[20:100]), 1)[0] == pytest.approx(np.log(1 - gain), rel=0.05)


@pytest.mark.parametrize("name", ["plane", "geodetic", "ships", "radar", "vehicle", "regimes", "counts", "pendulum"])
def test_a_true_model_fits(name):
    truth = load_config(source(name))
    agreement, _ = measure_fit(*pooled(truth, draw(truth, targets=4)[0]))
    assert agreement.fits
    assert all(abs(each.rms - 1) < 0.07 and abs(each.coverage - 0.95) < 0.02 for each in agreement.values.values())
    assert (agreement.ess is not None) == (name == "radar")


def test_each_kind_of_misfit_gets_its_name():
    plane, (rows, _) = config("plane"), draw(config("plane"), targets=4)
    spiked = rows["x"] + 9 * (np.arange(2000) % 201 == 100)
    assert "overconfident" in faults(plane, rows | {"x": 2 * rows["x"]})
    assert "underconfident" in faults(plane, rows | {"x": rows["x"] / 2})
    assert faults(plane, rows | {"x": spiked}) == {"heavy_tails"}
    assert "correlated" in faults(config("plane", motion={"noise": 0.001}), rows)
    assert "biased" in faults(
        model(motion={"model": "random_walk", "noise": 10}, sensors=plane.sensors), rows | {"x": 3 * rows["t"]}
    )


def test_the_command_says_what_is_wrong_in_words_and_draws_it(tmp_path):
    rows, _ = draw(config("plane", sensors={"fix": {"model": "position", "std": 4}}))
    fixes = write_rows(tmp_path / "fixes.jsonl", rows)
    words = trackerd("diagnose", example("plane"), fixes, "--plot", tmp_path / "plot.png").stdout
    assert "The model does not fit.\n  - x: its typical errors are larger than the model says" in words
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    few = write_rows(tmp_path / "few.jsonl", {name: column[:1] for name, column in rows.items()})
    assert "cannot be told" in trackerd("diagnose", example("plane"), few, "--plot", tmp_path / "few.png").stdout
    assert "there is no folder" in trackerd("diagnose", example("plane"), "--plot", tmp_path / "no" / "plot.png").stderr
