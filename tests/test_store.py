"""The journal and checkpoints, with each durable step failed in turn, files damaged, and the config changed."""

import errno
import gzip
import itertools
import json
import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests import fuzz
from tests.pipelines import receive, take_posteriors
from tests.support import config, draw, model
from tracker.config.schema import Config
from tracker.learning.refit import refit
from tracker.pipeline import Pipeline
from tracker.state.deliveries import Deliveries, Delivery
from tracker.state.directory import Directory
from tracker.state.store import Store

OWN_SENSOR = "from tracker import sensor\n@sensor(measures='x', std=1)\ndef f(x, at, p):\n    return x[0]\n"
WALK = config("walk", targets={"capacity": 10})


def opened(path, configured=WALK, incidents=None):
    return Store(Directory(path), configured, Counter() if incidents is None else incidents)


def send(store, message, packet_id=1, now=1000.0):
    topic = store.state.pipeline.topics.observations
    store.absorb([Delivery(topic, json.dumps(message).encode(), False, packet_id)], now)


def send_rows(store, rows):
    send(store, {"id" if name == "ids" else name: np.asarray(column).tolist() for name, column in rows.items()})


def newest(store):
    pipeline = store.state.pipeline
    take_posteriors(pipeline, 10**6)
    pipeline.posteriors.backlog.refresh(np.arange(len(pipeline.roster.ids)))
    return {posterior["id"]: posterior for posterior in take_posteriors(pipeline, 10**6)}


def checkpoint(store):
    store.tend_checkpoints(finally_=True)


def learn(store):
    tracking = store.state.pipeline.tracking
    store.adopt(refit(tracking.configured, tracking.take_job()))


def history(path, checkpoints=(3, 6, 9)):
    store = opened(path)
    for k in range(12):
        send(store, {"id": "a", "x": k}, k + 1, 1000 + k)
        if k + 1 in checkpoints:
            checkpoint(store)
    return newest(store)


@pytest.mark.parametrize("name", ["plane", "counts", "radar", "vehicle"])
def test_a_restart_changes_nothing(tmp_path, name):
    configured = config(name, targets={"capacity": 3}, learning={"enabled": True})
    rows, _ = draw(configured, targets=4, steps=120)
    rows[[*rows][-1]] *= 2
    steady, restarted = opened(tmp_path / "steady", configured), opened(tmp_path / "restarted", configured)
    for k in range(4):
        for store in steady, restarted:
            send_rows(store, {key: column[120 * k : 120 * k + 120] for key, column in rows.items()})
            if k == 1:
                learn(store)
        if k in (1, 2):
            checkpoint(restarted)
        restarted = opened(tmp_path / "restarted", configured)
    ours, theirs = restarted.state.pipeline, steady.state.pipeline
    assert newest(restarted) == newest(steady)
    assert (ours.counts(), ours.roster.events) == (theirs.counts(), theirs.roster.events)
    assert ours.tracking.parameters == theirs.tracking.parameters
    assert ours.tracking.parameters.version
    assert np.array_equal(*(each.tracking.schedule.windows.readings for each in (ours, theirs)), equal_nan=True)


class Crash(BaseException):
    pass


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), Crash()], ids=["error", "crash"])
def test_each_durable_step_may_fail_and_no_acknowledged_message_is_lost_or_doubled(tmp_path, monkeypatch, fault):
    expected, calls, failing = history(tmp_path / "sound"), itertools.count(), [-1]

    def breakable(real, half=False):
        def step(*arguments):
            if next(calls) == failing[0]:
                if half:
                    real(arguments[0], arguments[1][: len(arguments[1]) // 2], arguments[2])
                raise fault
            return real(*arguments)

        return step

    for name in "fsync", "fork", "rename":
        monkeypatch.setattr(os, name, breakable(getattr(os, name)))
    monkeypatch.setattr(os, "pwrite", breakable(os.pwrite, half=True))
    for failing[0] in itertools.count():
        path, calls = tmp_path / str(failing[0]), itertools.count()
        store, k, again = opened(path), 0, False
        while k < 12:
            delivery = Delivery("tracker/walk/obs", json.dumps({"id": "a", "x": k}).encode(), False, k + 1)
            try:
                if not store.state.deliveries.is_repeat(delivery, dup=again):
                    store.absorb([delivery], 1000 + k)
                k, again = k + 1, False
                if k in (3, 6, 9):
                    checkpoint(store)
            except OSError:
                again = True
            except Crash:
                store, again = opened(path), True
                store.state.deliveries.reconnected(resumed=True)
        steps, incidents = next(calls), Counter()
        assert newest(store) == newest(opened(path, incidents=incidents)) == expected
        assert not incidents
        if steps <= failing[0]:
            break
    assert failing[0] > 40


def test_a_journal_cut_at_any_byte_gives_the_messages_before_the_cut(tmp_path, caplog):
    history(tmp_path / "whole", ())
    content, counts = (tmp_path / "whole" / "journal-0000000000").read_bytes(), []
    for length in [*range(0, 60, 7), *range(len(content) - 150, len(content) + 1, 3), len(content)]:
        (folder := tmp_path / f"cut-{len(counts)}").mkdir()
        (folder / "journal-0000000000").write_bytes(content[:length])
        store, incidents = opened(folder, incidents=Counter()), Counter()
        counts.append(newest(store).get("a", {"n": 0})["n"])
        send(store, {"id": "a", "x": 0}, now=2000)
        assert newest(opened(folder, incidents=incidents))["a"]["n"] == counts[-1] + 1
        assert not incidents
    assert (counts[0], counts[-1], sorted(counts)) == (0, 12, counts)
    assert "unfinished write" in caplog.text


def flip(path, share):
    content = bytearray(path.read_bytes())
    content[int(share * (len(content) - 1))] ^= 0x10
    path.write_bytes(content)
    return bytes(content)


@pytest.mark.parametrize("share", [0, 1e-4, 0.5, 1])
def test_a_corrupt_checkpoint_is_set_aside_and_the_one_before_serves(tmp_path, caplog, share):
    expected, incidents = history(tmp_path), Counter()
    assert sorted(path.name for path in tmp_path.glob("*-0*")) == [
        f"{kind}-000000000{n}" for kind in ("checkpoint", "journal") for n in (2, 3)
    ]
    damaged = flip(tmp_path / "checkpoint-0000000003", share)
    store = opened(tmp_path, incidents=incidents)
    assert (newest(store), incidents) == (expected, {"state_damaged": 1})
    checkpoint(store)
    assert (tmp_path / "set-aside" / "checkpoint-0000000003.1").read_bytes() == damaged
    assert "checkpoint-0000000003 cannot be read" in caplog.text


def test_what_no_file_still_holds_is_reported_as_lost(tmp_path, caplog):
    history(tmp_path / "middle", ())
    flip(tmp_path / "middle" / "journal-0000000000", 0.7)
    assert newest(opened(tmp_path / "middle"))["a"]["n"] == 11
    assert "has lost the" in caplog.text
    history(tmp_path / "both")
    for path in (tmp_path / "both").glob("checkpoint-*"):
        flip(path, 0.5)
    assert newest(opened(tmp_path / "both"))["a"]["n"] == 6
    assert "2 journals are missing" in caplog.text


def test_format_1_opens(tmp_path):
    shutil.copytree(Path(__file__).parent / "state-format-1", tmp_path, dirs_exist_ok=True)
    for packed in tmp_path.glob("*.gz"):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
    incidents = Counter()
    assert newest(opened(tmp_path, incidents=incidents)) == history(tmp_path / "new")
    assert not incidents


def test_another_trackers_state_is_set_aside_and_no_password_is_stored(tmp_path):
    send(opened(tmp_path, WALK.serving(broker="mqtt://me:secret@host")), {"id": "a", "x": 1})
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.iterdir())
    assert newest(opened(tmp_path, WALK.model_copy(update={"name": "other"}))) == {}
    assert [path.name for path in (tmp_path / "set-aside").iterdir()] == ["journal-0000000000.1"]


def test_only_the_last_messages_taken_count_as_sent_again():
    seen, alike = Deliveries(), [Delivery("t", b"1", False, 1 + k % 65535) for k in range(70_000)]
    for delivery in alike[:-2]:
        seen.add([delivery])
    for resent, repeats in (alike[-4:], [True, True, False, False]), (alike[-2:], [False, False]):
        seen.reconnected(resumed=True)
        assert [seen.is_repeat(each, dup=True) for each in resent] == repeats
    for resumed, dup in (True, False), (False, True):
        seen.reconnected(resumed=resumed)
        assert not seen.is_repeat(alike[-3], dup=dup)


FIX = {"model": "position", "std": 1.0}
PLANE = {"motion": {"model": "constant_velocity", "noise": 0.05}, "sensors": {"fix": FIX}, "targets": {"capacity": 5}}
BOTH = {"motion.noise", "sensors.fix.std"}
CHANGES = {
    "horizons": ({"output": {"horizons": [5]}}, 4, BOTH, None),
    "lag": ({"output": {"lag": 12}}, 4, BOTH, None),
    "less history": ({"time": {"late_observations": 2}}, 4, BOTH, None),
    "a sensor more": ({"sensors": {"doppler": {"model": "velocity", "std": 1}, "fix": FIX}}, 4, BOTH, "the windows"),
    "noise": ({"sensors": {"fix": FIX | {"std": 2.0}}}, 4, {"motion.noise"}, "the learned sensors.fix.std"),
    "fixed": ({"learning": {"fixed": "motion"}}, 4, {"sensors.fix.std"}, "the learned motion.noise"),
    "bounds": ({"learning": {"bounds": {"*.std": [1, 2]}}}, 4, {"motion.noise"}, "the learned sensors.fix.std"),
    "no learning": ({"learning": {"enabled": False}}, 4, set(), None),
    "capacity": ({"targets": {"capacity": 3}}, 3, BOTH, "1 targets, since there is no room"),
    "motion": ({"motion": {"model": "random_walk", "noise": 1}}, 0, {"sensors.fix.std"}, "4 targets, since the state"),
    "filter": ({"filter": {"kind": "particle"}}, 0, BOTH, "4 targets"),
}


@pytest.mark.parametrize("live", [True, False], ids=["reloaded", "restarted"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_config_keeps_what_applies_and_says_what_does_not(tmp_path, caplog, change, live):
    sections, targets, kept, complaint = CHANGES[change]
    store, changed = opened(tmp_path, model(**PLANE)), model(**PLANE | sections)
    rows, _ = draw(model(**PLANE | {"sensors": {"fix": FIX | {"std": 5}}}), targets=3, steps=100)
    send_rows(store, rows)
    learn(store)
    send(store, {"id": ["once", 0, 1, 2], "t": 101, "x": 0, "y": 0})
    before, learned = newest(store), store.state.pipeline.tracking.parameters.params
    if live:
        store.reconfigure(Pipeline(changed, refits_inline=False))
    else:
        store = opened(tmp_path, changed)
    after, pipeline = newest(store), store.state.pipeline
    assert [*sorted(after)] == sorted(before)[:targets]
    assert all((after[id]["mean"], after[id]["n"]) == (before[id]["mean"], before[id]["n"]) for id in after)
    assert {key for key in BOTH if pipeline.tracking.parameters.params[key] == learned[key]} == kept
    assert sum(event["event"] == "ended" for event in pipeline.roster.events) == 4 - targets
    assert complaint in caplog.text if complaint else not caplog.text

    send(store, {"id": 0, "t": [102, 101.5], "x": 0, "y": 0})
    assert newest(store)["0"]["n"] == (103 if targets else 2)
    assert newest(opened(tmp_path, changed)) == newest(store)
    if change == "no learning":
        assert opened(tmp_path, model(**PLANE)).state.pipeline.tracking.parameters.params == learned


@pytest.mark.parametrize("change", [{"filter": {"particles": 300}}, {"output": {"lag": 2}}])
def test_clouds_are_kept_at_another_size(tmp_path, change):
    configured = config("radar", targets={"capacity": 2})
    store = opened(tmp_path, configured)
    send_rows(store, draw(configured, steps=30)[0])
    before = newest(store)["0"]
    after = newest(opened(tmp_path, config("radar", targets={"capacity": 2}, **change)))["0"]
    assert after["mean"] == pytest.approx(before["mean"], abs=1)
    assert after["r95"] == pytest.approx(before["r95"], rel=0.2)


def test_a_model_file_that_has_gone_costs_the_checkpoint_but_not_the_start(tmp_path, caplog):
    (tmp_path / "mine.py").write_text(OWN_SENSOR)
    document = WALK.model_dump(exclude_unset=True) | {"sensors": {"fix": {"model": f"{tmp_path}/mine.py:f"}}}
    store = opened(tmp_path / "state", Config.model_validate(document))
    send(store, {"id": "a", "x": 1})
    checkpoint(store)
    (tmp_path / "mine.py").unlink()
    assert newest(opened(tmp_path / "state"))["a"]["n"] == 1
    assert "set aside" in caplog.text


def test_a_model_file_that_has_moved_costs_nothing(tmp_path):
    for count, name in enumerate(["first", "second", "third"], 1):
        (path := tmp_path / f"{name}.py").write_text(OWN_SENSOR)
        document = WALK.model_dump(exclude_unset=True) | {"sensors": {"fix": {"model": f"{path}:f"}}}
        store = opened(tmp_path / "state", Config.model_validate(document), incidents := Counter())
        send(store, {"id": "a", "t": count, "x": 1})
        checkpoint(store)
        path.unlink()
        assert (newest(store)["a"]["n"], incidents) == (count, {})


def test_a_reload_of_the_same_config_is_replayed_too(tmp_path):
    store = opened(tmp_path)
    send(store, {"id": [*range(30)], "t": 1, "x": 0})
    send(store, {"id": sorted(newest(store))[-3:], "t": 2, "x": 0})
    store.reconfigure(Pipeline(WALK, refits_inline=False))
    send(store, {"id": [*range(30, 36)], "t": 1, "x": 0})
    assert newest(opened(tmp_path)) == newest(store)


def test_a_damaged_mark_or_client_id_costs_no_observation_and_is_not_overwritten(tmp_path, caplog):
    expected, journal = history(tmp_path, ()), tmp_path / "journal-0000000000"
    flip(journal, 14 / journal.stat().st_size)
    assert newest(opened(tmp_path)) == expected
    (tmp_path / "client-id").write_bytes(bytes(22))
    assert Directory(tmp_path).client_id().startswith("trackerd")
    assert (tmp_path / "set-aside" / "client-id.1").read_bytes() == bytes(22)
    assert "session is lost" in caplog.text


@given(st.binary(max_size=30))
@example(bytes(byte for place in range(28, 36) for byte in (4, place, 0)))
def test_any_edit_of_a_journal_is_read_or_reported(data):
    fuzz.journal(data)


@given(st.binary(max_size=40), st.sampled_from([b"", b'{"x":', b'{"x":1,"std":', b"\x82\xa1x\x01\xa2at", b"["]))
def test_any_message_is_counted(data, start):
    fuzz.messages(start + data)


@pytest.mark.parametrize(
    "payload",
    [b"[" * 10**6, b"\x91" * 10**6, b"\xdd\xff\xff\xff\xff", b'{"x":1,"sensor":"' + b"s" * 300 + b'"}'],
    ids=len,
)
def test_nesting_and_lengths_past_their_limits_are_refused(payload):
    pipeline = Pipeline(WALK, refits_inline=False)
    receive(pipeline, payload, "a", 1.0)
    [refusal] = pipeline.advance(1.0)
    assert len(refusal.reason) < 200


@pytest.mark.parametrize("name", ["ships", "ble"])
def test_a_rival_and_lasting_errors_survive_a_restart(tmp_path, name):
    configured = config(name, targets={"capacity": 2}, learning={"enabled": False})
    steady, restarted = opened(tmp_path / "steady", configured), opened(tmp_path / "restarted", configured)
    for k in range(30):
        values = {"lat": 50 + (k > 20), "lon": 1} if name == "ships" else {"at": [7 * (k % 3), 5], "rssi": -70 - k % 5}
        for store in steady, restarted:
            send(store, {"id": "a", "t": k} | values, k + 1)
        if k == 22:
            checkpoint(restarted)
            restarted = opened(tmp_path / "restarted", configured)
    assert newest(restarted) == newest(steady)
    assert newest(steady)["a"]["n"] == (9 if name == "ships" else 30)


@pytest.mark.parametrize(
    ("before", "after"),
    [({}, {"outliers": {"enabled": False}}), ({"outliers": {"enabled": False}}, {}), ({}, {"filter": {"devices": 2}})],
)
def test_tracks_are_kept_when_the_gate_or_the_seats_change(tmp_path, before, after):
    old, new = (config("ble", targets={"capacity": 2}, **each) for each in (before, after))
    store, rows = opened(tmp_path, old), [{"id": "a", "t": k, "at": [7 * (k % 3), 5], "rssi": -70} for k in range(30)]
    send(store, rows[:20])
    mean = newest(store)["a"]["mean"]
    store.reconfigure(Pipeline(new, refits_inline=False))
    assert newest(store)["a"]["mean"] == pytest.approx(mean)
    send(store, rows[20:], 2)
    assert newest(store)["a"]["n"] == 30
