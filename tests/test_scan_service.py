"""Scans through the commands, the journal and the daemon."""

import asyncio
import json
import random

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.support.scenes import Points, crossings, identity_switches, mean_gospa
from tests import fuzz
from tests.pipelines import take_posteriors
from tests.scans import lanes, message, scan_config, scanner, see
from tests.service import client, daemon, logged, service, until
from tests.support import config, example
from tests.test_crashes import KILLS, ROOMY
from tests.test_store import checkpoint, newest, opened, send
from tracker import Tracker, TrackerError
from tracker.learning.scenes import refit_scene
from tracker.scan_pipeline import ScanPipeline

HARBOUR = example("harbour")
SCANS = [message(t, points) for t, points, _ in lanes(30, std=2)]


def write(path, messages):
    path.write_text("".join(json.dumps(each) + "\n" for each in messages))
    return path


def with_feed(tmp_path, text):
    (path := tmp_path / "harbour.toml").write_text(f"{HARBOUR.read_text()}\n[feed]\n{text}")
    return path


@pytest.fixture
def clean(command, tmp_path):
    return command("replay", HARBOUR, write(tmp_path / "clean.jsonl", SCANS)).lines


def test_replay_prints_each_reported_track_after_each_scan_as_the_library_has_it(command, tmp_path):
    scans = [*SCANS, *({"t": t, "detections": []} for t in range(30, 40))]
    ran, trk = command("replay", HARBOUR, write(tmp_path / "scans.jsonl", scans)), Tracker.from_config(HARBOUR)
    expected = [
        (each.id, each.t, each.n, each.status, each.existence, each.mean)
        for scan in scans
        for each in see(trk, scan["t"], [[*point.values()] for point in scan["detections"]])
    ]
    assert [tuple(map(line.get, ("id", "t", "n", "status", "existence", "mean"))) for line in ran.lines] == expected
    assert {line["status"] for line in ran.lines if line["t"] == 30} == {"coasting"}
    assert (ran.counts, ran.lines[-1]["t"] < 35) == ({"applied": 40}, True)


def test_repeats_and_bad_input_are_counted_and_cost_nothing_else(command, tmp_path, clean):
    bad = [
        {"id": "a", "t": 5, "x": 1, "y": 2},
        {"t": 5, "detections": None},
        {"t": 5, "detections": [[1, 2]]},
        {"t": 5, "detections": 3},
        [],
        {"detections": []},
        {"t": 5e12, "detections": []},
        {"t": 5, "at": "here", "detections": []},
        {"t": 5, "detections": [{"x": 1, "y": 2}] * 20_001},
    ]
    spoiled = SCANS[20] | {"detections": [{"x": "a", "y": 1}, 7, {"x": 1}, *SCANS[20]["detections"]]}
    ran = command("replay", HARBOUR, write(tmp_path / "dirty.jsonl", [*SCANS[:20], *bad, spoiled, *SCANS, *SCANS]))
    assert ran.lines == clean
    assert ran.counts == {"applied": 30, "duplicate": 51, "unreadable": 6, "bad_time": 2, "bad_value": 3, "no_fix": 1}
    for cause in "takes scans", "20,001 detections, and scans.most_detections is 20,000", "x must be a number":
        assert cause in ran.log


def test_a_tracker_without_scans_says_what_a_scan_needs(command, tmp_path):
    with pytest.raises(TrackerError, match=r"it is a scan, and the config has no \[scans\]"):
        command("replay", example("plane"), write(tmp_path / "scans.jsonl", SCANS))


def test_every_shape_of_a_scan_gives_the_same_tracks(command, tmp_path, clean):
    columns = [each | {"detections": {key: [d[key] for d in each["detections"]] for key in "xy"}} for each in SCANS]
    assert command("replay", HARBOUR, write(tmp_path / "a.jsonl", [columns[:10], columns[10:]])).lines == clean
    rows = [f"{each['t']};{d['y']};{d['x']}".replace(".", ",") for each in SCANS for d in each["detections"]]
    (table := tmp_path / "b.csv").write_text("\n".join(["Radar plots", "T;Y;X", *rows]))
    assert command("replay", HARBOUR, table).lines == clean
    table.write_text("\n".join(["T;Y;X", *sorted(rows, key=lambda row: -float(row.partition(",")[0]))]))
    assert command("replay", with_feed(tmp_path, "sort = true"), table).lines == clean
    foreign = [
        {
            "kind": kind,
            "ms": 1000 * each["t"],
            "plots": [{"p": [*d.values()], "ok": 1} for d in each["detections"]] + [{}],
        }
        for each in SCANS
        for kind in ("scan", "status")
    ]
    feed = 'each = "plots"\nt = "$.ms"\nunits.t = "ms"\nvalues = {x = "p[0]", y = "p[1]"}\n'
    feed += 'only = {"$.kind" = "scan", ok = 1}'
    assert command("replay", with_feed(tmp_path, feed), write(tmp_path / "c.jsonl", foreign)).lines == clean


def test_in_a_table_a_row_with_only_a_time_is_an_empty_scan(command, tmp_path):
    (table := tmp_path / "a.csv").write_text("t,x,y\n" + "".join(f"{t},{5 * t},0\n" for t in range(10)) + "10,,\n")
    ran = command("replay", HARBOUR, table)
    assert (ran.lines[-1]["t"], ran.lines[-1]["status"], ran.counts) == (10, "coasting", {"applied": 11, "ignored": 1})


def test_a_scans_rows_may_spell_its_time_differently(command, tmp_path):
    (table := tmp_path / "a.csv").write_text("t,x,y\n" + "".join(f"{t},{5 * t},0\n{t}.0,0,900\n" for t in range(10)))
    assert command("replay", HARBOUR, table).counts == {"applied": 10}


def test_a_file_whose_detections_are_all_refused_fails(command, tmp_path):
    (path := tmp_path / "a.jsonl").write_text(json.dumps({"t": 0, "detections": [{"east": 1, "north": 2}]}))
    with pytest.raises(TrackerError):
        command("replay", HARBOUR, path)


def test_a_cameras_bare_list_is_a_scan_at_its_arrival_and_the_topic_names_a_sensor():
    pipeline = ScanPipeline(scan_config(feed={"topics": "cam/+", "sensor": "topic[1]"}), refits_inline=False)
    for t in range(6):
        pipeline.deliver("cam/door", json.dumps([{"x": t, "y": 0}] * (t < 5)).encode(), 100.0 + t)
        pipeline.deliver("tracker/scene/obs/roof", msgpack.packb(message(100.0 + t, [t, 0])), None)
    pipeline.advance(106)
    assert take_posteriors(pipeline, 100, 106)[-1]["n"] == 11
    assert {*pipeline.tracking.reader.sensor_names.values()} == {"door", "roof"}


_ANY = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["x", "y", "std"]), inner),
)


@given(st.dictionaries(st.sampled_from(["t", "at", "sensor", "heading", "std"]), _ANY), _ANY)
def test_any_scan_is_counted_and_breaks_nothing(fields, detections):
    fuzz.messages(json.dumps(fields | {"detections": detections}).encode())


def test_a_tracks_events_and_its_last_posterior():
    pipeline = ScanPipeline(scan_config(scans={"hidden_seconds": 2}), refits_inline=False)
    statuses = []
    for t in range(60):
        pipeline.deliver("tracker/scene/obs", json.dumps(message(t, [t, 0] * (t < 10 or 15 <= t < 20))).encode(), None)
        pipeline.advance(t)
        statuses += [each["status"] for each in take_posteriors(pipeline, 100, t)]
    events = list(pipeline.roster.events)
    assert [each["event"] for each in events] == ["started", "lost", "reacquired", "lost", "ended"]
    assert (len({each["id"] for each in events}), events[-1]["reason"]) == (1, "gone")
    assert statuses[-5:] == ["tracking", "tracking", "coasting", "coasting", "lost"]


def test_tracks_beyond_the_capacity_are_refused_and_the_others_go_on():
    pipeline = ScanPipeline(scan_config(targets={"capacity": 3}), refits_inline=False)
    for scan in SCANS:
        pipeline.deliver("tracker/scene/obs", json.dumps(scan).encode(), None)
        refusals = pipeline.advance()
    assert "raise targets.capacity" in refusals[0].reason
    assert len(pipeline.roster.present) == 3


@pytest.mark.parametrize(("name", "rate", "bound"), [("harbour", 1, 5), ("camera", 25, 6)])
def test_simulated_scenes_cross_and_are_tracked_and_fitted(command, tmp_path, name, rate, bound):
    scans, truth, options = (
        tmp_path / "scans.jsonl",
        tmp_path / "truth.jsonl",
        ("--rate", rate, "--seconds", 100 / rate),
    )
    command("simulate", example(name), *options, "--detection", 0.8, "-o", scans, "--truth", truth)
    assert command("simulate", example(name), *options, "--detection", 0.8).out == scans.read_text()
    paths = [{} for _ in range(10)]
    for each in map(json.loads, truth.read_text().splitlines()):
        paths[int(each["id"].removeprefix("target-"))][each["t"]] = complex(each["x"], each["y"])
    pairs = zip(paths[::2], paths[1::2], strict=True)
    assert all(min(abs(a[t] - b[t]) for t in a.keys() & b.keys()) < 1e-6 for a, b in pairs)
    assert min(map(len, paths)) < max(map(len, paths)) == 100
    lines = command("replay", example(name), scans).lines
    gaps = [
        min(abs(complex(*[*each["mean"].values()][:2]) - path.get(each["t"], 1e9)) for path in paths) for each in lines
    ]
    assert len(gaps) > 500
    assert np.median(gaps) < bound
    [fit] = command("fit", example(name), scans, "--output", tmp_path / "fitted.toml").lines
    [key] = [key for key in fit["params"] if key.endswith("detection")]
    assert abs(fit["params"][key] - 0.8) < 4 * fit["stderr"][key] < 0.1
    assert Tracker.from_config(tmp_path / "fitted.toml").model.params[key] == pytest.approx(fit["params"][key])


def test_init_and_check_know_scans_and_the_other_commands_say_that_they_do_not(command, tmp_path):
    scans, proposed = write(tmp_path / "scans.jsonl", SCANS), tmp_path / "proposed.toml"
    command("init", scans, "-o", proposed)
    assert len({line["id"] for line in command("replay", proposed, scans).lines if line["t"] > 20}) == 4
    assert (
        f"usable=30 detections={sum(len(each['detections']) for each in SCANS)}"
        in command("check", proposed, scans).out
    )
    for name in "smooth", "diagnose":
        with pytest.raises(TrackerError, match="takes scans"):
            command(name, proposed, scans)


def test_crossings_in_clutter_keep_their_ids_from_a_wrong_start():
    scores = []
    for scene in map(crossings, range(10, 16)):
        trk = scanner({"std": 0.6, "clutter": 5e-6}, learning={"enabled": True})
        reports = [Points((tracks := see(trk, t, each)).ids, tracks.mean[:, :2]) for t, each in enumerate(scene.scans)]
        scores.append([mean_gospa(scene.truths, reports), identity_switches(scene.truths, reports)])
    assert (np.mean(scores, axis=0) < [22, 1.5]).all()


@pytest.mark.parametrize(
    "sections", [{}, {"filter": {"kind": "particle", "particles": 100}}], ids=["kalman", "particles"]
)
def test_a_restart_changes_nothing_of_a_scene(tmp_path, sections):
    configured = scan_config({"std": 3.0}, learning={"enabled": True}, **sections)
    scans = [message(t, np.vstack([points, [5, 5]])) for t, points, _ in lanes(60)]
    order = np.argsort(np.arange(60) + np.random.default_rng(0).uniform(0, 5, 60))
    steady, restarted = opened(tmp_path / "steady", configured), opened(tmp_path / "restarted", configured)
    for k, number in enumerate([*order, 3, 58]):
        job = steady.state.pipeline.tracking.take_job()
        parameters = job and refit_scene(configured=steady.state.pipeline.tracking.configured, job=job)
        for store in steady, restarted:
            if parameters:
                store.adopt(parameters)
            send(store, scans[number], k + 1)
        if k in (5, 30, 50):
            checkpoint(restarted)
        if k % 10 == 0 or k == 5:
            restarted = opened(tmp_path / "restarted", configured)
    ours, theirs = restarted.state.pipeline, steady.state.pipeline
    assert newest(restarted) == newest(steady)
    assert (ours.counts(), ours.roster.events) == (theirs.counts(), theirs.roster.events)
    assert (ours.counts()["duplicate"], len(newest(steady)), ours.tracking.parameters.version > 3) == (2, 5, True)
    assert np.array_equal(ours.tracking.history.clutter.cells, theirs.tracking.history.clutter.cells)


def test_a_changed_config_keeps_the_tracks_that_it_can_and_reuses_no_id(tmp_path):
    store = opened(tmp_path, scan_config())
    for scan in SCANS[:15]:
        send(store, scan)
    before, changed = newest(store), scan_config({"std": 2.0}, time={"late_observations": 3}, targets={"capacity": 50})
    store = opened(tmp_path, changed)
    assert newest(store).keys() == before.keys()
    for scan in SCANS[14], message(13.5, []), *SCANS[15:20]:
        send(store, scan)
    checkpoint(store)
    store = opened(tmp_path, changed)
    assert {id: each["t"] for id, each in newest(store).items()} == dict.fromkeys(before, 19)
    assert store.state.pipeline.counts() == {"applied": 20, "duplicate": 1, "too_late": 1}
    store = opened(tmp_path, scan_config({"std": 2.0}, motion={"model": "constant_acceleration", "noise": 0.001}))
    for scan in SCANS[20:]:
        send(store, scan)
    numbers = [[int(id.split("-")[1]) for id in each] for each in (before, newest(store))]
    assert (len(numbers[1]), min(numbers[1]) > max(numbers[0])) == (4, True)
    assert not newest(opened(tmp_path, config("plane").model_copy(update={"name": "scene"})))


async def test_after_random_kills_each_scan_has_counted_once(mosquitto, tmp_path):
    address, rng, sent, done = mosquitto.start(ROOMY), random.Random(0), [], False
    options = "--state-dir", tmp_path / "state", "--no-learning"

    async def publish(user):
        for t, points, _ in lanes(10**6, std=2, density=0.001):
            if done:
                return
            await user.send(message(t, points))
            sent.append((t, points))
            await asyncio.sleep(0.01)

    async with service(address, HARBOUR, *options):
        steady = Tracker.from_config(HARBOUR, learning=False)
    async with client(address, "harbour") as user:
        publishing = asyncio.create_task(publish(user))
        for _ in range(KILLS):
            async with daemon(HARBOUR, "--broker", address, *options) as process:
                await logged(process, "online at")
                await asyncio.sleep(rng.uniform(0, 1.2))
        done = True
        await publishing
        history = [see(steady, *scan) for scan in sent]
        async with daemon(HARBOUR, "--broker", address, *options):
            await until(lambda: all(user.last(f"posterior/{id}")["t"] == sent[-1][0] for id in history[-1].ids), 180)
    assert history[-1]
    for each in history[-1]:
        assert [user.last(f"posterior/{each.id}")[key] for key in ("n", "mean")] == [each.n, each.mean]
    started = {
        (each["id"], each["seq"])
        for topic in [*user.heard]
        if "event/" in topic
        for each in user.all(topic)
        if each["event"] == "started"
    }
    assert sorted(id for id, _ in started) == sorted({id for tracks in history for id in tracks.ids})


async def test_the_daemon_learns_from_scans_that_are_played_back_and_clears_what_ends(broker, command, tmp_path):
    scans = write(tmp_path / "scans.jsonl", SCANS)
    async with service(broker, HARBOUR) as (_, user):
        await asyncio.to_thread(command, "replay", HARBOUR, scans, "--broker", broker, "--speed", 0)
        await until(lambda: user.last("model")["version"] and user.last("model")["params"]["sensors.radar.std"] < 2.6)
        topics = [topic for topic in user.heard if topic.startswith("posterior/")]
        await until(lambda: [user.last(topic)["t"] for topic in topics] == [29] * 4)
        await user.send([{"t": t, "detections": []} for t in range(30, 100)])
        await until(lambda: all(user.heard[topic][-1] == b"" for topic in topics))
