"""Steady labels and their events, the parked target, and the publishing policy."""

import csv
import json

import numpy as np
import pytest

from tests.pipelines import receive, take_posteriors
from tests.scans import message, scan_config
from tests.service import service, until, variant
from tests.support import build, config, example, vector
from tests.test_store import checkpoint, newest, opened, send
from tracker.publish.columns import rows
from tracker.scan_pipeline import pipeline_of

YARD = {"polygon": [[-200, -200], [0, -200], [0, 200], [-200, 200]]}
GATE = {"polygon": [[40, -10], [60, -10], [60, 10], [40, 10]]}
ROOMS = "kitchen", "lounge", "bedroom", "office"


class Run:
    def __init__(self, configured):
        self.pipeline = pipeline_of(configured, refits_inline=True)

    def feed(self, messages, now=np.nan):
        """Returns the posteriors that go out."""
        receive(self.pipeline, json.dumps(messages).encode(), "a", now)
        posteriors = []
        while self.pipeline.unabsorbed:
            assert not self.pipeline.advance(now)
            posteriors += take_posteriors(self.pipeline, 10**6, now)
        return posteriors

    def wait(self, until):
        """As the daemon does each quarter of a second, with both its clocks alike."""
        posteriors, roster = [], self.pipeline.roster
        while roster.clock < until:
            roster.clock += 0.25
            self.pipeline.expire()
            self.pipeline.posteriors.release(roster.clock)
            posteriors += take_posteriors(self.pipeline, 10**6, roster.clock)
        return posteriors

    @property
    def changes(self):
        return [(each["event"], each.get("zone") or each["state"]) for each in self.events]

    @property
    def events(self):
        return [each for each in self.pipeline.roster.events if each["event"] in ("enter", "exit")]


def fixes(times, x, y=0.0, **more):
    x, y = np.broadcast_to(x, len(times)), np.broadcast_to(y, len(times))
    return [{"t": float(t), "x": float(a), "y": float(b)} | more for t, a, b in zip(times, x, y, strict=True)]


def slow_error(rng, times, std, seconds=60):
    errors = [rng.normal(0, std, 2)]
    for kept in np.exp(-np.diff(times) / seconds):
        errors.append(kept * errors[-1] + rng.normal(0, std * np.sqrt(1 - kept**2), 2))
    return np.array(errors)


def on_the_equator(times, metres, **more):
    lon, lat = (metres / [111_319.5, 110_574.3]).T.tolist()
    return [{"t": float(t), "lat": b, "lon": a} | more for t, a, b in zip(times, lon, lat, strict=True)]


@pytest.mark.parametrize("period", [1, 10])
@pytest.mark.parametrize("seed", range(3))
def test_parked_5_m_inside_with_10_m_of_noise_and_then_leaving_is_one_exit(period, seed):
    run, rng = (
        Run(config("plane", zones={"yard": YARD}, sensors={"fix": {"model": "position", "std": 10}})),
        np.random.default_rng(seed),
    )
    t = np.arange(-60, 3700, period)
    x = -5 + 2.0 * (np.minimum(t, 0) + np.maximum(t - 3600, 0))
    run.feed(fixes(t + 60, rng.normal(x, 10), rng.normal(0, 10, len(t))))
    assert run.changes == [("enter", "yard"), ("exit", "yard")]
    assert 3660 < run.events[1]["t"] <= 3690 + period


def test_the_same_on_the_earth_with_an_error_that_drifts():
    corners = (np.array(YARD["polygon"]) / 111_000).tolist()
    run, t = Run(config("land", zones={"yard": {"polygon": corners}}, events={"states": False})), np.arange(0, 3800, 5)
    path = np.column_stack([-5 + 2.0 * (np.minimum(t - 60, 0) + np.maximum(t - 3660, 0)), 0 * t])
    run.feed(on_the_equator(t, path + slow_error(np.random.default_rng(0), t, 5)))
    assert run.changes == [("enter", "yard"), ("exit", "yard")]
    assert 3660 < run.events[1]["t"] < 3690


@pytest.mark.parametrize(("name", "period"), [("land", 1), ("land", 10), ("ships", 10)])
def test_parked_for_eight_hours_is_stopped_with_no_course_and_an_honest_radius(name, period):
    t = np.arange(0, 8 * 3600, period)
    posteriors = Run(config(name)).feed(on_the_equator(t, slow_error(np.random.default_rng(1), t, 5)))
    stopped = np.mean([each.get("state") == "stopped" for each in posteriors])
    aimless = np.mean(["course" not in each["mean"] for each in posteriors])
    held = np.mean([111_000 * np.hypot(each["mean"]["lat"], each["mean"]["lon"]) < each["r95"] for each in posteriors])
    print(f"{name}, every {period} s: stopped {stopped:.4f}, no course {aimless:.4f}, r95 holds {held:.3f}")
    assert min(stopped, aimless) >= 0.99
    assert held > 0.8


@pytest.mark.parametrize(("speed", "within"), [(1.2, 30), (10, 6)])
def test_a_stop_ends_soon_after_the_target_sets_off(speed, within):
    run, t = Run(config("land")), np.arange(700)
    path = np.column_stack([speed * np.maximum(t - 600, 0), 0 * t])
    posteriors = run.feed(on_the_equator(t, path + slow_error(np.random.default_rng(2), t, 5)))
    assert run.changes[:2] == [("enter", "stopped"), ("exit", "stopped")]
    assert 600 < run.events[1]["t"] <= 600 + within
    assert np.median([each["mean"]["course"] for each in posteriors[-50:]]) == pytest.approx(90, abs=15)


@pytest.mark.parametrize("modes", [{}, {"one": {}, "same": {}}], ids=["kalman", "imm"])
def test_a_drift_is_that_of_the_dense_joint_gaussian(modes):
    t, rng = np.cumsum([0, 1, 7, 0.5, 30, 2]), np.random.default_rng(0)
    trk, x = (
        build(
            motion={"model": "random_walk", "noise": 0.3, "dimensions": 1},
            modes=modes,
            start={"position": [1.0], "position_variance": 50},
            sensors={"fix": {"model": "position", "std": 0.5, "drift": 3, "drift_seconds": 10}},
        ),
        rng.normal(0, 3, 6),
    )
    path = 50 + 0.3 * np.minimum.outer(t, t)
    gain = path @ np.linalg.inv(path + 9 * np.exp(-abs(t - t[:, None]) / 10) + 0.25 * np.eye(6))
    trk.update_many("a", t, x=x)
    assert vector(trk.posterior("a")) == pytest.approx([1 + gain[-1] @ (x - 1)])
    assert trk.posterior("a").cov.item() == pytest.approx((path - gain @ path)[-1, -1])
    np.testing.assert_allclose(trk.smooth(t, x=x).mean[:, 0], 1 + gain @ (x - 1))


def test_a_fix_in_nested_zones_enters_both_and_is_labelled_by_the_smaller():
    zones = {"town": {"x": 0.0, "y": 0.0, "radius": 500.0}, "home": {"x": 100.0, "y": 0.0, "radius": 50.0}}
    run = Run(config("plane", zones=zones))
    [first] = run.feed(fixes([0], 100))
    assert [each["event"] for each in run.pipeline.roster.events] == ["started", "enter", "enter"]
    assert (first["zone"], first["inside"], first["zones"]) == ("home", ["home", "town"], {"home": 1, "town": 1})
    assert first["predictions"][0]["zones"]["home"] == pytest.approx(0.74, abs=0.02)
    later = run.feed(fixes([400, 800], [300, 900]))
    assert [(each.get("zone"), each["inside"]) for each in later] == [("town", ["town"]), (None, [])]
    assert run.changes[2:] == [("exit", "home"), ("exit", "town")]


@pytest.mark.parametrize("zone", [GATE, {"x": 50.0, "y": 0.0, "radius": 10.0}])
def test_a_zone_between_two_precise_fixes_was_crossed(zone):
    run = Run(config("plane", zones={"gate": zone}))
    run.feed(fixes([0, 10], [0, 100], std=0.1))
    assert [(each["event"], each["t"], each["inferred"]) for each in run.events] == [
        ("enter", pytest.approx(4, abs=0.01), True),
        ("exit", pytest.approx(6, abs=0.01), True),
    ]


@pytest.mark.parametrize(
    "path",
    [fixes([0, 10], [0, 100], 9.5, std=0.1), fixes([0, 10], [0, 100], std=20), fixes([0, 4000], [0, 100], std=0.1)],
    ids=["grazing", "vague", "after a silence"],
)
def test_no_crossing_is_inferred_in_doubt(path):
    run = Run(config("plane", zones={"gate": GATE}))
    run.feed(path)
    assert not run.events


def test_a_stay_that_is_unlikely_for_long_ends_though_it_is_never_ruled_out():
    run = Run(config("walk", motion={"dimensions": 2}, start={"position": [-10, 0]}, zones={"yard": YARD}))
    run.feed(fixes(range(300), np.minimum(np.arange(300) - 10, 1.6)))
    assert run.changes == [("enter", "yard"), ("exit", "yard")]
    assert run.events[1]["probability"] > 0.01
    assert run.events[1]["t"] == pytest.approx(133, abs=2)


def test_an_old_fix_and_a_backlog_raise_no_arrival():
    run = Run(config("plane", zones={"yard": YARD}))
    [old] = run.feed(fixes([2800], -100), now=10_000)
    assert (old["stale"], old["zones"], old["inside"]) == (True, {"yard": 1}, ["yard"])
    run.feed(fixes([10_000], 100), now=10_000)
    receive(run.pipeline, json.dumps(fixes(range(9900, 9950), -100)).encode(), "a")
    assert len(run.pipeline.advance(10_001)) == 50
    assert not run.events
    run.feed(fixes([10_100], -100), now=10_100)
    assert run.changes == [("enter", "yard")]


def test_a_stale_posterior_names_its_own_zones_and_the_events_wait_for_a_fresh_one():
    inner = {"x": -100, "y": 0, "radius": 20}
    run = Run(config("plane", zones={"yard": YARD, "inner": inner, "gate": GATE}).without_learning())
    run.feed(fixes([0], 50), now=0)
    [old] = run.feed(fixes([2800], -100), now=10_000)
    [again] = rows(run.pipeline.posteriors.newest(np.zeros(1, np.int64), 10_000))
    assert (old["inside"], old["zone"]) == (again["inside"], again["zone"]) == (["inner", "yard"], "inner")
    assert run.changes == [("enter", "gate")]
    run.feed(fixes([10_000], -100), now=10_000)
    assert {*run.changes[1:]} == {("exit", "gate"), ("enter", "inner"), ("enter", "yard")}


def test_no_crossing_is_inferred_across_stale_fixes_that_went_round():
    run = Run(config("plane", zones={"gate": GATE}, time={"stale_seconds": 5}))
    run.feed(fixes([0], 0, std=0.1), now=0)
    run.feed(fixes([10, 20], [50, 100], [60, 0], std=0.1), now=20)
    assert (run.pipeline.counts(), run.events) == ({"started": 1, "applied": 2}, [])


def test_a_tag_that_was_lost_does_not_come_back_in_its_old_room():
    run = Run(config("rooms"))
    run.feed(strengths(range(20), np.random.default_rng(0), {"kitchen"}))
    back = run.feed([{"t": 4000 + t, "sensor": "bedroom", "rssi": -58} for t in range(3)])
    assert {each.get("state") for each in back} - {None} == {"bedroom"}


def test_a_newcomer_in_an_evicted_targets_place_has_none_of_its_zones():
    run = Run(config("plane", zones={"yard": YARD}, targets={"capacity": 1}))
    run.feed([{"id": id, "t": 0, "x": x, "y": 0} for id, x in (("a", -50), ("b", 50), ("c", -50))])
    assert [each["event"] + each["id"] for each in run.pipeline.roster.events] == [
        *("starteda", "entera", "endeda", "startedb", "endedb", "startedc", "enterc")
    ]


def test_more_changes_than_fit_at_once_all_come():
    run = Run(config("plane", zones={str(k): {"x": 0.0, "y": 0.0, "radius": 50.0 + k} for k in range(5)}))
    run.feed([{"id": k, "t": 0, "x": 0, "y": 0} for k in range(2000)])
    assert len({(each["id"], each["zone"]) for each in run.events}) == len(run.events) == 10_000


def test_tracks_from_scans_enter_and_leave():
    run = Run(scan_config(zones={"gate": GATE}))
    posteriors = run.feed([message(t, [3 * t, 0]) for t in range(30)])
    assert run.changes == [("enter", "gate"), ("exit", "gate")]
    assert [each["t"] for each in posteriors if each["inside"]] == [*range(14, 21)]


@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_restart_or_other_zones_beside_it_bring_no_exit_and_no_enter(tmp_path, checkpointed):
    store = opened(tmp_path, first := config("vehicle", zones={"yard": YARD}, events={"states": False}))
    send(store, fixes([990, 991], -5, id="a"))
    if checkpointed:
        checkpoint(store)
    for t, configured in enumerate([first, config("vehicle", zones={"gate": GATE, "yard": YARD})], 992):
        store = opened(tmp_path, configured)
        assert newest(store)["a"]["inside"] == ["yard"]
        send(store, fixes([t], -5, id="a"))
    assert [each["event"] for each in store.state.pipeline.roster.events if "state" not in each] == ["started", "enter"]
    assert newest(opened(tmp_path, config("vehicle", zones={"gate": GATE})))["a"]["inside"] == []


def strengths(times, rng, near, level=-62):
    return [
        {"t": t + k / 4, "sensor": room, "rssi": rng.normal(level if room in near else -80, 5)}
        for t in times
        for k, room in enumerate(ROOMS)
    ]


@pytest.mark.parametrize("seed", range(3))
def test_midway_between_two_rooms_the_doubt_shows_the_label_holds_and_a_move_shows_soon(seed):
    run, rng = Run(config("rooms")), np.random.default_rng(seed)
    run.feed(strengths(range(60), rng, {"kitchen"}))
    midway = run.feed(strengths(range(60, 1260), rng, {"kitchen", "lounge"}, -71))[80:]
    assert [*midway[0]["probs"]] == [*ROOMS]
    assert (
        np.mean([0.2 < each["probs"]["kitchen"] < 0.8 and 0.2 < each["probs"]["lounge"] < 0.8 for each in midway])
        > 0.95
    )
    assert {each["state"] for each in midway} == {"kitchen"}
    run.feed(strengths(range(1260, 1300), rng, {"lounge"}) + strengths(range(1300, 1330), rng, {"office"}))
    assert run.changes == [
        *(("enter", "kitchen"), ("exit", "kitchen"), ("enter", "lounge"), ("exit", "lounge"), ("enter", "office"))
    ]
    assert 1260 < run.events[2]["t"] < 1270
    assert 1300 < run.events[4]["t"] < 1310


def test_a_state_outlasts_a_passing_doubt_and_gives_way_at_once_when_it_is_ruled_out():
    run = Run(config("regimes"))
    labels = [each["state"] for each in run.feed([{"t": t, "y": y} for t, y in enumerate([-2, 0, 3.4, 0, 0, 7, 6])])]
    assert labels == ["s0"] * 5 + ["s3"] * 2
    silent = Run(config("regimes", events={"states": False}))
    assert ("state" not in silent.feed([{"t": 0, "y": -2}])[0], silent.events) == (True, [])


def test_replay_writes_events_apart_and_a_hostile_zone_stays_text(command, tmp_path):
    path = variant(tmp_path, "plane", '[zones."=1+1"]\nx = 0\ny = 0\nradius = 50')
    (data := tmp_path / "a.jsonl").write_text(json.dumps(fixes([0, 100], [0, 100], id="a")))
    rows = [
        *csv.DictReader(command("replay", path, data, "--format", "csv", "--events", tmp_path / "e").out.splitlines())
    ]
    assert [(row["zone"], row["inside"], row["zones"]) for row in rows] == [
        ("'=1+1", '["=1+1"]', '{"=1+1":1.0}'),
        ("", "[]", "{}"),
    ]
    assert [json.loads(line)["event"] for line in (tmp_path / "e").read_text().splitlines()] == [
        "started",
        "enter",
        "exit",
    ]


def still(run, seconds, x=0.0):
    """Ten fixes a second. Returns what goes out, each with the time at which it does."""
    sent, clock, rng = [], run.pipeline.roster, np.random.default_rng(0)
    for t in clock.clock + np.arange(10 * seconds) / 10:
        sent += [(t, each) for each in run.wait(t) + run.feed(fixes([t], rng.normal(x, 0.2)), now=t)]
    return sent


def test_by_default_a_still_target_at_10_hz_has_every_posterior_and_silence_none():
    run = Run(config("plane").without_learning())
    assert (len(still(run, 10)), run.wait(60)) == (100, [])


def test_the_rate_limit_holds_posteriors_back_and_the_newest_still_goes_out():
    run = Run(config("plane", output={"min_interval_seconds": 2}).without_learning())
    sent = still(run, 9)
    assert len(sent) == 5
    assert np.diff([t for t, _ in sent]) == pytest.approx(2, abs=0.3)
    assert [each["n"] for each in run.wait(20)] == [90]


def test_the_dead_band_passes_a_move_a_new_zone_and_the_heartbeat():
    zones = {"yard": {"polygon": [[-50, -50], [10.5, -50], [10.5, 50], [-50, 50]]}}
    run = Run(config("plane", output={"dead_band": 8, "heartbeat_seconds": 30}, zones=zones).without_learning())
    assert [t for t, _ in still(run, 65)] == pytest.approx([0, 30, 60], abs=0.3)
    [(_, moved)] = still(run, 10, x=7.5)
    assert moved["mean"]["x"] == pytest.approx(8, abs=0.5)
    assert [each["inside"] for _, each in still(run, 10, x=13)] == [[]]


@pytest.mark.parametrize(
    ("name", "readings"),
    [
        ("ships", [{"lat": 60, "lon": 179.9999}, {"lat": 60, "lon": -179.9999}, {"lat": 60, "lon": -179.999}]),
        ("regimes", [{"y": -2}, {"y": -1}, {"y": 6}]),
    ],
)
def test_the_dead_band_is_in_metres_on_the_earth_and_in_probability_for_a_chain(name, readings):
    run = Run(config(name, output={"dead_band": 20 if name == "ships" else 0.1}, events={"states": False}))
    assert [len(run.feed([each | {"t": 20 * k}], now=20 * k)) for k, each in enumerate(readings)] == [1, 0, 1]


def test_a_silent_target_coasts_until_it_is_lost_and_its_track_is_none_the_worse():
    sections = {"targets": {"lost_seconds": 10}, "zones": {"gate": GATE}}
    run, plain = (Run(config("plane", output=output, **sections)) for output in ({"coast_seconds": 2}, {}))
    for each in run, plain:
        each.wait(4)
        last = each.feed(fixes(range(5), 10 + 5 * np.arange(5), std=0.1), now=4)[-1]
    coasted = run.wait(60)
    assert [(each["t"], each["status"]) for each in coasted] == [
        *((t, "coasting") for t in (6, 8, 10, 12, 14)),
        (4, "lost"),
    ]
    assert coasted[-1]["mean"] == last["mean"]
    assert [coasted[-2][key] for key in ("mean", "cov", "n")] == [*map(last["predictions"][0].get, ("mean", "cov")), 5]
    assert (coasted[1]["zones"], coasted[1]["inside"], run.events) == ({"gate": 1}, [], [])
    plain.wait(60)
    assert run.feed(fixes([60], 0), now=60) == plain.feed(fixes([60], 0), now=60)


async def test_the_daemon_publishes_events_and_sends_what_the_policy_has_due(broker, tmp_path):
    text = (
        example("plane").read_text()
        + "min_interval_seconds = 1\ncoast_seconds = 1\n[zones.home]\nx = 0\ny = 0\nradius = 50\n"
    )
    (path := tmp_path / "plane.toml").write_text(text)
    async with service(broker, path) as (_, user):
        await user.send_all([{"id": "a", "x": k / 100, "y": 0} for k in range(40)])
        await until(lambda: user.last("posterior/a")["status"] == "coasting")
    assert [each["event"] for each in user.all("event/a")] == ["started", "enter"]
    assert (len(user.all("posterior/a")) < 10, user.last("posterior/a")["n"]) == (True, 40)
