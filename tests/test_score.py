import json
import math

import numpy as np
import pytest

from benchmarks.support.scenes import Points, crowd, mean_gospa
from tests.support import example, holds, strict_json
from tracker import TrackerError
from tracker.scoring import pairing


def write(path, rows):
    path.write_text(rows if isinstance(rows, str) else "".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def score(command, tmp_path):
    """Of posteriors, against a truth given as maps or as a file's text."""

    def run(posteriors, truth, *options):
        against = ["--truth", write(tmp_path / "truth.txt", truth)] if truth is not None else []
        return command("score", write(tmp_path / "tracks.jsonl", posteriors), *against, "--json", *options).lines[0]

    return run


@pytest.fixture
def simulated(command, tmp_path):
    def run(name, *scene):
        fixes, truth = tmp_path / "fixes.jsonl", tmp_path / "truth.jsonl"
        command("simulate", example(name), *scene, "-o", fixes, "--truth", truth)
        return example(name), fixes, truth

    return run


def at(t, x, y=0.0, id="a", **more):
    return {"id": id, "t": t, "mean": {"x": x, "y": y}, "r95": 4.0} | more


def test_a_component_that_comes_late_or_goes_is_scored_where_it_is_given(score, monkeypatch):
    monkeypatch.setattr("tracker.scoring.from_json._AT_ONCE", 2)
    given = [at(t, 0.0) | ({"mean": {"x": 0.0, "y": 0.0, "vx": t}} if t in (2, 3) else {}) for t in range(6)]
    truth = [{"id": "a", "t": t, "x": 0, "y": 0, "vx": t + 3} for t in range(6)]
    assert score(given, truth)["components"] == {"x": 0, "y": 0, "vx": 3}


def test_errors_and_coverage_are_those_of_the_replayed_posteriors(command, simulated, tmp_path):
    config, fixes, truth = simulated("plane", "--seconds", 200)
    replayed, truths = command("replay", config, fixes), [*map(strict_json, truth.read_text().splitlines())]
    pairs = [(posterior, (true["x"], true["y"])) for posterior, true in zip(replayed.lines, truths, strict=True)]
    errors = np.array([math.dist([*posterior["mean"].values()][:2], true) for posterior, true in pairs])
    found = command("score", config, fixes, "--truth", truth, "--json").lines[0]
    assert found["error"]["count"] == 2000
    assert found["error"]["rms"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert found["error"]["coverage"] == pytest.approx(np.mean([holds(*each) for each in pairs]))
    assert found["fixes"]["rms"] == pytest.approx(2**0.5, rel=0.05)
    assert found["gospa"]["mean"] == pytest.approx(10 * errors.mean(), rel=0.1)
    piped = command("score", "-", "--truth", truth, "--json", stdin=replayed.out).lines[0]
    assert piped == {key: each for key, each in found.items() if key != "fixes"}
    assert command("score", config, "-", "--truth", truth, "--json", stdin=fixes.read_text()).lines[0] == found

    blind = {each["against"]: each for each in command("score", config, fixes, "--json").lines[0]["forecasts"]}
    assert blind["track"]["rms"] < found["forecasts"][0]["rms"] < blind["fixes"]["rms"]
    assert 0.92 < blind["fixes"]["coverage"] < 0.98

    renamed = write(tmp_path / "renamed.jsonl", [each | {"id": each["id"] + "?"} for each in truths])
    by_place = command("score", config, fixes, "--truth", renamed, "--json", "--anonymous").lines[0]
    assert by_place["gospa"] == found["gospa"]
    assert by_place["error"]["count"] > 1980
    assert by_place["error"]["rms"] == pytest.approx(found["error"]["rms"], rel=0.02)


@pytest.mark.parametrize(
    ("name", "text"), [("ships", "raw fixes"), ("regimes", "Brier"), ("harbour", "GOSPA"), ("level", "held")]
)
def test_each_kind_of_model_is_honest_on_its_own_simulation_and_is_drawn(command, simulated, tmp_path, name, text):
    config, fixes, truth = simulated(name, "--seconds", 150)
    error = (found := command("score", config, fixes, "--truth", truth, "--no-learning", "--json").lines[0])["error"]
    piped = command(
        "score", "-", "--truth", truth, "--json", stdin=command("replay", config, fixes, "--no-learning").out
    )
    assert piped.lines[0] == {key: each for key, each in found.items() if key != "fixes"}
    assert 0.9 < error.get("coverage", error.get("states", {}).get("coverage")) <= 1
    if states := error.get("states"):
        assert states["accuracy"] == pytest.approx(states["confidence"], abs=0.04)
    assert text in command("score", config, fixes, "--truth", truth, "--plot", tmp_path / "plot.svg").out
    assert "truth" in (drawn := (tmp_path / "plot.svg").read_text())
    assert "mathdefault" not in drawn
    assert "against the later track" in command("score", config, fixes).out


@pytest.mark.parametrize(("targets", "scale"), [(3, 1), (40, 0.2), (400, 0.4)])
def test_gospa_agrees_with_an_independent_one(score, targets, scale):
    scene = crowd(targets, 12)
    truths = [Points(each.ids, scale * each.positions) for each in scene.truths]
    rng = np.random.default_rng(1)
    reports = [scale * scan + rng.normal(0, 6, scan.shape) for scan in scene.scans]
    # No track is reported in the first scan, nor in one in the middle.
    reports[0] = reports[6] = np.zeros((0, 2))
    found = score(
        [at(t, *place, id, existence=1) for t, each in enumerate(reports) for id, place in enumerate(each.tolist())],
        [
            {"id": id, "t": t, "x": x, "y": y}
            for t, each in enumerate(truths)
            for id, (x, y) in zip(each.ids, each.positions.tolist(), strict=True)
        ],
    )
    assert found["gospa"]["mean"] == pytest.approx(mean_gospa(truths, [Points([], each) for each in reports]))


def test_gospa_is_split_into_its_parts_and_counts_a_switch(score):
    tracks = [at(0, 3, id="p"), at(1, 1, id="q"), at(1, 500, id="ghost"), at(3, 2, id="q"), at(2, 900, id="ghost")]
    found = score([each | {"existence": 1} for each in tracks], [{"id": "a", "t": t, "x": 0, "y": 0} for t in range(4)])
    parts = {"mean": 9, "localisation": 1.5, "missed": 2.5, "false": 5, "switches": 1, "cutoff": 20, "times": 4}
    assert (found["gospa"], found["error"]["count"]) == (parts, 3)


def test_a_crowd_too_dense_to_pair_costs_only_gospa(score, monkeypatch, caplog):
    monkeypatch.setattr(pairing, "_MOST_CELLS", 1000)
    found = score([at(0, 1, id=id) for id in range(200)], [{"id": id, "t": 0, "x": 0, "y": 0} for id in range(200)])
    assert (found["error"]["rms"], "gospa" in found) == (1, False)
    assert "lower --cutoff" in caplog.text


def test_the_truth_is_interpolated_but_not_across_a_gap_nor_past_its_ends(score):
    truth = "t,x,y\n" + "".join(f"{t},{2 * t},0\n" for t in (3, 0, 1, 2, 100, 101))
    tracks = [at(t, 2 * t, 3) for t in (0.25, 3, 50, 101, 102)]
    assert score(tracks, truth)["error"] == {"count": 3, "r95": 4, "coverage": 1} | dict.fromkeys(
        ["rms", "median", "p95", "max"], 3
    )
    assert [score(tracks, truth, "--max-gap", gap)["error"]["count"] for gap in (0, 100)] == [2, 4]


def test_posteriors_whose_keys_were_sorted_keep_their_position(score):
    found = score([at(0, 0, mean={"vx": 9, "vy": 9, "x": 3, "y": 4})], "t,x,y,vx\n0,0,0,0\n")
    assert (found["axes"], found["error"]["rms"]) == (["x", "y"], 5)


def test_stamps_that_were_rounded_to_the_millisecond_still_match(score):
    found = score([at(t, 1) for t in (0.0006, 1.0004)], "t,x,y\n0.001,0,0\n1.000,0,0\n", "--max-gap", 0)
    assert (found["error"]["count"], found["gospa"]["mean"]) == (2, 1)


def test_errors_on_the_earth_are_metres_across_the_antimeridian(score):
    truth = [{"t": 0, "lat": 0, "lon": 179.9995}, {"t": 10, "lat": 0, "lon": -179.9995}]
    found = score([{"id": "a", "t": 5, "mean": {"lat": 0, "lon": -179.999}, "r95": 112}], truth)["error"]
    assert (found["rms"], found["coverage"]) == (pytest.approx(111.32, abs=0.01), 1)
    flying = [{"id": "a", "t": 0, "mean": {"lat": 0, "lon": 179.9995, "alt": 1030}, "r95": 1}]
    assert score(flying, [truth[0] | {"alt": 1000}])["error"]["rms"] == pytest.approx(30)
    level = score(flying, truth)["error"]
    assert (level["rms"], "coverage" in level) == (0, False)


def test_states_are_scored_by_their_probabilities_and_by_the_steady_one(score):
    tracks = [
        {"id": 1, "t": 0, "probs": {"hall": 0.75, "den": 0.25}},
        {"id": 1, "t": 1.5, "probs": {"hall": 0.98, "den": 0.02}, "state": "den"},
    ]
    assert score(tracks, "ID;T;State\n1;0;Hall\n1;1;DEN\n1;2;Hall\n")["error"]["states"] == pytest.approx(
        {"accuracy": 0.5, "confidence": 0.865, "coverage": 0.5, "brier": 0.0625 + 0.98**2, "steady_accuracy": 0.5}
    )


def test_a_feed_describes_a_foreign_truth(score, tmp_path):
    feed = 'name = "t"\npreset = "flat"\n[feed]\nt = "ms"\n'
    feed += 'values = {x = "east", y = "north"}\nunits = {t = "ms", x = "cm"}'
    truth = "ms,east,north\n1000,300,4\n"
    assert score([at(1, 0)], truth, "--truth-feed", write(tmp_path / "feed.toml", feed))["error"]["rms"] == 5
    with pytest.raises(TrackerError, match=r"--truth: .*found ms, east, north; wanted id, t, x, y.*--truth-feed"):
        score([at(1, 0)], truth)


def test_bad_rows_cost_only_themselves_and_are_named(score, caplog):
    lines = [
        at(0, 1),
        {"event": "lost", "id": "a", "t": 0, "seq": 1},
        at(0, 9, status="lost"),
        {"id": "a"},
        at(1, 1),
        at(2, 1),
    ]
    found = score([*lines, at(0, 0, id="b")], "id,t,x,y\na,0,0,0\na,0.5,oops,0\na,1e12,0,0\n,1,0,0\na,1,,0\na,2,0,0\n")
    assert (found["error"]["count"], found["error"]["max"]) == (3, 1)
    assert all(
        text in caplog.text for text in ("tracks.jsonl:4", "truth.txt:3", "milliseconds", "left out: 3", "no id for: 1")
    )


@pytest.mark.parametrize(
    ("tracks", "truth", "complaint"),
    [
        ([at(0, 0), at(0, 0, id="b")], "id,t,x,y\nc,0,0,0", "no id is in both.*--anonymous"),
        ([at(0, 0)], "id,t,x,y\na,7200,0,0", "they run from 0 to 0, and it from 7200"),
        ([at(0, 0, existence=1)], "id,t,x,y\na,7200,0,0", "they run from 0 to 0, and it from 7200"),
        ([at(0, 0)], "id,t,x\na,0,0", "the truth lacks x and y"),
        ([at(0, 0)], "", "--truth: no usable"),
        ([{"id": "a", "t": 0, "probs": {"hall": 1}}], "id,t,state\na,0,3", "the state '3', and the model only"),
        ([at(0, 0)], None, "only forecasts"),
        ([at(0, 0, predictions=[{"dt": 5, "mean": {"x": 0, "y": 0}}])], None, "near the time of a forecast"),
        ([{"id": "a", "t": 0, "x": 1}], None, "give their CONFIG first"),
        ("id,t,x\na,0,0\n", None, "expected posteriors as JSON Lines"),
    ],
)
def test_what_cannot_be_scored_is_explained(score, tracks, truth, complaint):
    with pytest.raises(TrackerError, match=complaint):
        score(tracks, truth)
