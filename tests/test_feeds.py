"""The mapping, on messages as each feed sends them."""

import json
import subprocess
import sys
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.pipelines import take_posteriors
from tests.support import config
from tracker import ConfigError, ObservationError, Outcome, Tracker
from tracker.config.feed import Feed
from tracker.config.load import load_config
from tracker.config.presets import preset_names
from tracker.config.schema import Config
from tracker.config.write import write_config
from tracker.ingest.inbox import Inbox
from tracker.ingest.rows import Envelope
from tracker.pipeline import Pipeline
from tracker.scan_pipeline import pipeline_of
from tracker.state.records import Settings, decode, encode
from tracker.topics import Topics

T, KNOT = 1767225600, 1852 / 3600
VALUES = ["lat", "lon", "alt", "speed", "course", "climb", "range", "rssi"]
PLACE = {"lat": 60.1, "lon": 24.9}
VP = {"VP": {"veh": 7, "tst": "2026-01-01T00:00:00.5Z", "lat": 60.1, "long": 24.9, "spd": 8.5, "hdg": 0, "acc": 0.7}}
SAMPLES = {
    "owntracks": (
        "owntracks/jo/phone",
        {"_type": "location", "tst": T, "t": "u", "tid": "jp", "vel": 36, "cog": -1, "acc": 15.096, "alt": 9} | PLACE,
        {"id": "jo/phone", "t": T, "alt": 9, "speed": 10, "std": {"lat": 10, "lon": 10}} | PLACE,
    ),
    "traccar": (
        "positions",
        {
            "position": {"id": 1, "deviceId": 4, "fixTime": "2026-01-01T01:00:00.000+01:00", "valid": True}
            | {"latitude": 60.1, "longitude": 24.9, "speed": 10.0, "course": 90.0, "accuracy": 0.0},
            "device": {"id": 4, "name": "van"},
        },
        {"id": 4, "t": T, "speed": 10 * KNOT, "course": 90} | PLACE,
    ),
    "ais-catcher": (
        "ais/data",
        {"type": 18, "mmsi": 230, "accuracy": True, "speed": 4.0, "course": 360.0, "heading": 511} | PLACE,
        {"id": 230, "t": T + 9, "speed": 4 * KNOT} | PLACE,
    ),
    "digitraffic": (
        "vessels-v2/230/location",
        {"time": T, "sog": 102.3, "cog": 12.5, "posAcc": True} | PLACE,
        {"id": "230", "t": T, "course": 12.5} | PLACE,
    ),
    "hsl": (
        "/hfp/v2/journey/ongoing/vp/bus/0018/00007/1057/1/Itä keskus/07:32",
        VP,
        {"id": "0018/00007", "t": T + 0.5, "speed": 8.5, "course": 0} | PLACE,
    ),
    "hsl-v1": (
        "/hfp/v1/deadrun/ongoing/bus/0018/00007",
        VP,
        {"id": "0018/00007", "t": T + 0.5, "speed": 8.5, "course": 0} | PLACE,
    ),
    "readsb": (
        "adsb",
        {
            "now": T + 0.3,
            "aircraft": [
                {"hex": "4b", "t": "A320", "seen_pos": 0.3, "gs": 200, "track": 5, "alt_geom": 1000, "alt_baro": 900}
                | {"baro_rate": 600}
                | PLACE
            ],
        },
        {"id": "4b", "t": T, "speed": 200 * KNOT, "course": 5, "alt": 304.8, "climb": 3.048} | PLACE,
    ),
    "espresense": (
        "espresense/devices/irk:ab12/hall",
        b'{"id": "irk:ab12", "rssi": -70.5, "distance": 3.2, "var":nan, "speed": 0.4}',
        {"id": "irk:ab12", "t": T + 9, "range": 3.2, "rssi": -70.5, "sensor": "hall"},
    ),
}


def packed(message):
    return message if isinstance(message, bytes) else json.dumps(message).encode()


def read(feed, *messages, topic=None, values=VALUES):
    """Each row as an observation, or the outcome and reason of its fault."""
    feed = Feed.model_validate(feed)
    inbox = Inbox(Topics("test", feed.topics), feed, values)
    for message in messages:
        inbox.add_message(packed(message), Envelope("here", None, T + 9, topic))
    mapped, _ = inbox.take(100)
    found = [mapped.faults.get(row) or mapped.observation(row) for row in range(mapped.count)]
    return found + [passed[:2] for passed in inbox.take_passed()]


def run(name, feed, *deliveries, now=T):
    pipeline, refusals = Pipeline(config(name, feed=feed, targets={"capacity": 64}), refits_inline=False), []
    for topic, message in deliveries:
        pipeline.deliver(topic or pipeline.topics.observations, packed(message), now)
    while pipeline.unabsorbed:
        refusals += pipeline.advance(now)
    return pipeline, refusals


@pytest.mark.parametrize("preset", preset_names("feeds"))
def test_each_preset_reads_its_feed(preset):
    topic, message, expected = SAMPLES[preset]
    [found] = read({"preset": preset}, message, topic=topic)
    assert found.pop("std", {}) == pytest.approx(expected.get("std", {}), rel=1e-4)
    assert found == pytest.approx({key: value for key, value in expected.items() if key != "std"}, abs=1e-6)


@pytest.mark.parametrize("preset", preset_names("feeds"))
def test_a_feed_comes_back_from_the_journal_as_it_was(preset):
    original = config("ships", feed={"preset": preset})
    stored = Config.model_validate(decode(encode(Settings.of(original))).config)
    assert stored.feed == original.feed.model_copy(update={"preset": None})


def test_what_is_filtered_out_is_counted_and_not_refused():
    topic, fix, _ = SAMPLES["owntracks"]
    others = [(topic, {"_type": "lwt", "tst": 5}), (topic, b""), (topic, b"{")]
    pipeline, [refusal] = run("ships", {"preset": "owntracks"}, (topic, fix), *others)
    assert pipeline.counts() == {"started": 1, "unreadable": 1, "ignored": 2}
    assert (refusal.outcome.name, refusal.source) == ("UNREADABLE", topic)
    assert read({"preset": "traccar"}, {"position": {"valid": False}})[0][0] == "ignored"


def test_snapshots_of_many_targets():
    plane = {"hex": "a", "alt_baro": "ground"} | PLACE
    snapshots = [
        {"now": T + age + 0.1, "lat": 1, "aircraft": [plane | {"seen_pos": age}, {"hex": "b"}]} for age in (0.2, 1.3)
    ]
    messages = [("adsb", each) for each in (*snapshots, {"now": T, "aircraft": []}, {"now": T})]
    pipeline, refusals = run("ships", {"preset": "readsb", "topics": "adsb"}, *messages)
    assert pipeline.counts() == {"started": 1, "duplicate": 1, "unreadable": 1, "ignored": 3}
    assert "lacks aircraft" in refusals[0].reason


def test_own_messages_keep_their_meaning_and_order_beside_a_feed():
    fix = {"type": 1, "mmsi": 7, "speed": 10, "course": 0} | PLACE
    own = {"id": "own", "t": T, "speed": 10, "course": 0} | PLACE
    pipeline, refusals = run(
        "ships", {"preset": "ais-catcher"}, ("ais/data", fix), (None, own), ("ais/data", fix | {"mmsi": 8})
    )
    found = take_posteriors(pipeline, 9)
    assert not refusals
    assert [each["id"] for each in found] == ["7", "own", "8"]
    assert [each["mean"]["speed"] for each in found] == pytest.approx([10 * KNOT, 10, 10 * KNOT], rel=0.05)


@pytest.mark.parametrize("foreign", [False, True], ids=["own messages", "a feed"])
def test_the_codes_of_ais_for_unknown(foreign):
    unknown = {"unknown": {"lat": 91, "lon": 181, "speed": 102.3, "course": 360}}
    feed, topic = ({"preset": "ais-catcher"}, "ais/data") if foreign else (unknown, None)

    def posteriors(*changes):
        fixes = [{"type": 1, "mmsi": 1, "id": 1} | PLACE | change for change in changes]
        return take_posteriors(run("ships", feed, *((topic, fix) for fix in fixes))[0], 9)

    assert posteriors({"speed": 102.3, "course": 360, "heading": 511}) == posteriors({}) != []
    assert posteriors({"lat": 91, "lon": 181, "speed": 5, "course": 9}) == []
    [north] = posteriors({"speed": 10, "course": 0})
    assert north["mean"]["speed"] > 4
    assert abs((north["mean"]["course"] + 180) % 360 - 180) < 1e-6


def test_an_accuracy_of_0_or_minus_1_or_none_is_the_configured_one():
    def variance(**accuracy):
        message = {"name": "a", "x": 1, "y": 2} | accuracy
        feed = {"topics": "in", "id": "name", "accuracy": "acc", "accuracy_is": "r95"}
        return take_posteriors(run("plane", feed, ("in", message))[0], 1)[0]["cov"][0][0]

    assert variance(acc=0) == variance(acc=-1) == variance(acc=None) == variance() == pytest.approx(1)
    assert variance(acc=24.477) == pytest.approx(100, rel=1e-4)


def test_milliseconds_are_refused_with_the_key_that_mends_them():
    message = (None, {"id": "a", "t": T * 1000 + 250, "x": 1})
    _, [refusal] = run("walk", {}, message)
    assert 'milliseconds? Then set feed.units.t = "ms"' in refusal.reason
    assert take_posteriors(run("walk", {"units": {"t": "ms"}}, message)[0], 1)[0]["t"] == T + 0.25


@pytest.mark.parametrize("early", [4 * 3600, 1024 * 7 * 86400])
def test_a_steady_offset_is_tracked_reported_once_and_corrected(early):
    def live(feed, stamp):
        pipeline, news = run("walk", feed)[0], []
        for step in range(40):
            pipeline.deliver("tracker/walk/obs/a", packed({"t": stamp(step), "x": 1}), T + step)
            pipeline.advance(T + step + 0.1 * (step % 3))
            news.append(pipeline.clock_offset.take_news())
        return take_posteriors(pipeline, 99, T + 40), list(filter(None, news))

    found, news = live({}, lambda step: T + step - early)
    assert (found[-1]["n"], found[-1]["stale"], news) == (40, True, [pytest.approx(early, abs=1)])
    found, news = live({"time_offset_seconds": early}, lambda step: T + step - early)
    assert (found[-1]["t"], "stale" in found[-1], news) == (T + 39, False, [])
    assert live({}, lambda step: T + 100 * step - early)[1] == [], "a backlog that drains is no offset"


@pytest.mark.parametrize(
    ("feed", "message", "expected"),
    [
        ({"t": ["d", "h"], "time_zone": "Europe/Helsinki"}, {"d": "2026-07-01", "h": "03:00"}, {"t": T + 181 * 86400}),
        ({"t": "w", "time_format": "%Y%m%d%H%M%S"}, {"w": 20260101000001}, {"t": T + 1}),
        ({"t": "w", "date_order": "month-first"}, {"w": "1/2/26 12:00:01 AM"}, {"t": T + 86401}),
        ({"t": "w"}, {"w": "Thu, 1 Jan 2026 02:00:00 GMT+0200"}, {"t": T}),
        ({"t": "w"}, {"w": "1 Jan 2026 5:31:07,25 +05:30"}, {"t": T + 67.25}),
        ({"t": "w"}, {"w": "Jan 1 2026 12:59 pm"}, {"t": T + 46740}),
        ({"t": "w"}, {"w": "1 Jan 2026 00:10.5"}, {"t": T + 630}),
        ({"t": "w"}, {"w": "1 Jan 2026 10:61:00"}, "a whole date, or else fit feed.time_format, got '1 Jan 2026 10:61"),
        ({"t": "w", "units": {"t": "ns"}}, {"w": f"{T}500000000"}, {"t": T + 0.5}),
        ({"t": "w"}, {"w": "01/02/2026 10:00"}, "set feed.date_order"),
        ({"t": "w", "date_order": "day-first"}, {"w": "01/13/2026 10:00"}, "no date in the order day-first"),
        ({"t": "w"}, {"w": "1 Jan 2026 10:00 IST"}, "names the zone IST"),
        ({"t": "w"}, {"w": "Jan 5 10:00"}, "a whole date"),
        ({"id": ["a", "b.c"]}, {"a": "x", "b": {"c": 2}}, {"id": "x/2"}),
        ({"id": ["a", "b.c"]}, {"a": "x", "b": 2}, "looked for in a, b.c"),
        ({"values": {"lat": "g.c[1]", "lon": "g.c[0]"}}, {"g": {"c": ["24.9", 60.1]}}, PLACE),
        ({"values": {"Lat": "e7"}, "units": {"lat": 1e-7}}, {"e7": 601000000}, {"lat": 60.1}),
        ({"values": {"lat": "a"}}, {"a": "33°30'36\"S"}, {"lat": -33.51}),
        ({"values": {"lat": "a"}}, {"a": "33.5 E"}, "lat must be a finite number"),
        ({"values": {"lat": "a"}}, {"a": True}, "lat must be a number"),
        ({"sensor": "n", "places": {}}, {"n": 8}, "sensor 8 is not among feed.places"),
        ({"sensor": "n", "places": {"7": [1, 2]}}, {"n": 7}, {"at": [1, 2]}),
        ({"sensor": "n", "places": {"7": [1, 2]}}, {"n": 8}, "sensor 8 is not among feed.places"),
        ({"at": ["p", "q"], "units": {"at": "cm"}}, {"p": 100, "q": 200}, {"at": [1, 2]}),
        ({"std": {"alt": "v"}, "units": {"alt": "ft"}}, {"alt": 1, "v": 10}, {"std": {"alt": 3.048}}),
        ({"accuracy": "v", "accuracy_is": "variance"}, {"range": 1, "v": 4}, {"std": {"range": 2}}),
    ],
)
def test_each_key(feed, message, expected):
    [found] = read(feed, {"id": "a"} | message)
    if isinstance(expected, str):
        assert expected in found[1]
    else:
        assert all(found[key] == pytest.approx(value, abs=1e-6) for key, value in expected.items())


def test_the_sensors_places_serve_the_trackers_own_messages_too():
    feed = {"sensor": "anchor", "values": {"range": "mm"}, "units": {"range": "mm"}, "places": {"A": [20, 5]}}
    readings = [{"id": "a", "range": 3, "sensor": "A"} | more for more in ({}, {"at": [1, 2]}, {"sensor": "B"})]
    placed, moved, stranger = read(feed, *readings, topic="tracker/test/obs")
    assert (placed["range"], placed["at"], moved["at"]) == (3, [20, 5], [1, 2])
    assert stranger == ("bad_value", "sensor 'B' is not among feed.places")


def test_sensors_that_nothing_places_are_refused_and_not_put_at_the_origin():
    reading = {"id": "a", "t": T, "anchor": "A", "range": 3}
    feed = {"topics": "in", "sensor": "anchor"}
    pipeline, [refusal] = run("uwb", feed, ("in", reading), ("in", reading | {"at": [1, 2]}))
    assert (refusal.reason, pipeline.counts()["started"]) == ("sensor 'A' is not among feed.places", 1)


@pytest.mark.parametrize(("topic", "field"), [("in", "beacon"), (None, "sensor")], ids=["a feed", "own messages"])
def test_a_range_that_names_none_of_the_listed_places_is_refused(topic, field):
    reading = {"id": "a", "t": T, "anchor": "A", "range": 3}
    feed = {"topics": "in", "sensor": "beacon", "places": {"A": [20, 5]}}
    pipeline, [refusal] = run("uwb", feed, (topic, reading), (topic, reading | {field: "A"}))
    assert refusal.reason.endswith(f"which is looked for in {field}")
    assert pipeline.counts() == {"bad_value": 1, "started": 1}


def test_a_range_whose_position_fields_are_blank_is_refused():
    reading, feed = {"id": "a", "t": T, "range": 3}, {"topics": "in", "at": ["ax", "ay"]}
    pipeline, [refusal] = run("uwb", feed, ("in", reading), ("in", reading | {"ax": 1, "ay": 2}))
    assert (refusal.reason, pipeline.counts()["started"]) == ("it has no position for its sensor in ax, ay", 1)


def test_the_library_finds_a_named_sensor_among_the_places():
    listed, told = (Tracker(config("uwb", feed=feed)) for feed in ({"places": {"A": [20, 5]}}, {}))
    assert listed.update("a", 1, range=3, sensor="A").mean == told.update("a", 1, range=3, sensor="A", at=[20, 5]).mean
    outcomes = listed.update_many("a", [2, 3], range=3, sensor=["Z", "A"])
    assert list(outcomes) == [Outcome.BAD_VALUE, Outcome.APPLIED]
    assert listed.posterior("a").mean == told.update("a", 3, range=3, sensor="A", at=[20, 5]).mean
    with pytest.raises(ObservationError, match=r"sensor 'Z' is not among feed\.places"):
        listed.update("a", 4, range=3, sensor="Z")


@pytest.mark.parametrize("feed", [{"places": {"A": [20, 5]}}, {"sensor": "anchor"}, {"at": ["ax", "ay"]}], ids=str)
def test_the_library_puts_no_range_at_the_origin_where_sensors_have_places(feed):
    trk = Tracker(config("uwb", feed=feed))
    assert trk.update("a", 1.0, range=3.0, at=[20, 5]).n == 1
    with pytest.raises(ObservationError, match="it has no position for its sensor"):
        trk.update("a", 2.0, range=3.0)
    assert list(trk.update_many("a", [3, 4], range=[3, None])) == [Outcome.BAD_VALUE, Outcome.NO_VALUES]
    at = np.ma.array([[0, 0], [20, 5]], mask=[[1, 1], [0, 0]])
    assert list(trk.update_many("a", [5, 6], range=3, at=at)) == [Outcome.BAD_VALUE, Outcome.APPLIED]
    assert list(trk.smooth([1, 2], range=3, at=at).outcomes) == [Outcome.BAD_VALUE, Outcome.APPLIED]
    assert run("uwb", feed, (None, {"id": "a", "t": T, "range": 3}))[0].counts() == {"bad_value": 1}


def test_a_sensor_that_needs_no_place_may_be_named_and_not_listed():
    sensors = {"gps": {"model": "position", "std": 3}, "anchor": {"model": "range", "std": 1}}
    both = config("plane").model_dump(exclude_unset=True) | {"sensors": sensors, "feed": {"places": {"A": [20, 5]}}}
    trk, pipeline = Tracker(both := Config.model_validate(both)), Pipeline(both, refits_inline=True)
    fix = {"id": "a", "t": T, "x": 1.0, "y": 2.0, "sensor": "gps"}
    pipeline.deliver("tracker/plane/obs", json.dumps(fix).encode(), T)
    assert (trk.update(**fix).n, pipeline.advance(), pipeline.counts()) == (1, [], {"started": 1})


def test_scans_are_placed_alike_by_the_library_and_the_daemon():
    sections = {"name": "coast", "scans": {}, "motion": {"model": "constant_velocity", "noise": 0.1}}
    sections |= {"sensors": {"radar": {"model": "range_bearing", "std": [3, 0.5]}}, "learning": {"enabled": False}}
    coast = Config.model_validate(sections | {"feed": {"places": {"A": [5000, 7000]}}})
    trk, pipeline = Tracker(coast), pipeline_of(coast, refits_inline=True)

    def refusals(t, **scan):
        scan |= {"t": t, "detections": [{"range": 100 + 3 * t, "bearing": 90}]}
        pipeline.deliver("tracker/coast/obs", json.dumps(scan).encode(), T)
        return [each.reason for each in pipeline.advance()]

    for t in range(12):
        tracks = trk.scan(t, sensor="A", range=[100 + 3 * t], bearing=[90])
        assert not refusals(t, sensor="A")
    for mean in tracks[0].mean, take_posteriors(pipeline, 99, np.nan)[-1]["mean"]:
        assert (mean["x"], mean["y"]) == pytest.approx((5133, 7000), abs=1)
    for sensor in "Z", None:
        with pytest.raises(ObservationError, match=r"feed\.places") as raised:
            trk.scan(12, sensor=sensor, range=[136], bearing=[90])
        assert refusals(12, sensor=sensor) == [str(raised.value)]


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
def test_the_hour_that_comes_twice_is_told_apart(order):
    times = [1792886400 + 600 * step for step in range(-3, 15)][::order]
    stamps = [f"{datetime.fromtimestamp(t, ZoneInfo('Europe/Berlin')):%d.%m.%Y %H:%M:%S}" for t in times]
    assert len({*stamps}) == len(stamps) - 6
    feed = Feed(time_zone="Europe/Berlin", date_order="day-first")

    def taken(*arrivals):
        inbox = Inbox(Topics("test"), feed, ["x"])
        for stamp, arrival in arrivals:
            inbox.add_message(packed({"id": "a", "t": stamp, "x": 1}), Envelope("test", None, arrival))
        return inbox.take(99)[0].columns["t"].tolist()

    assert taken(*((stamp, None) for stamp in stamps)) == times
    assert [taken((stamp, t + 5))[0] for stamp, t in zip(stamps, times, strict=True)] == times


def test_places_that_no_field_could_name_are_refused():
    with pytest.raises(ValueError, match="places needs sensor"):
        Feed(values={"range": "mm"}, places={"A": [20, 5]})


def test_no_feed_can_take_in_a_trackers_results():
    topics = Topics("a", ["#", "tracker/a/#", "tracker/b/posterior/+", "x/+"])
    assert topics.inputs == ["#"]
    assert all(map(topics.is_input, ["x", "tracker/a/obs/1", "tracker/b/posterior/1"]))
    assert not any(map(topics.is_input, ["tracker/a/posterior/1", "tracker/a/rejected", "tracker/b/rejected"]))
    assert topics.holds_observations("tracker/a/obs")
    assert not Topics("a", ["tracker/a/obs/raw"]).holds_observations("tracker/a/obs/raw")
    assert Topics("a", ["x/+", "x/#", "+/y"]).inputs == ["tracker/a/obs/#", "x/#", "+/y"]


FIELDS = st.sampled_from(["now", "aircraft", "hex", "seen_pos", "lat", "lon", "gs", "alt_geom", "n", "acc", "p"])
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text("0123456789.,:/- eTa°", max_size=12),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(FIELDS, inner, max_size=3),
    max_leaves=4,
)


@given(st.dictionaries(FIELDS, ANYTHING, max_size=2), st.dictionaries(FIELDS, ANYTHING, max_size=4))
def test_no_message_raises_or_goes_uncounted(outer, inner):
    feed = {"preset": "readsb", "topics": "in", "sensor": "n", "at": "p", "accuracy": "acc", "units": {"at": "ft"}}
    message = {"now": T, "aircraft": [{"hex": "a", "seen_pos": 1} | PLACE | inner]} | outer
    assert run("ships", feed, ("in", message))[0].tally.sum() >= 1


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('preset = "gpsd"', "feed: expected a preset among ais-catcher"),
        ('topics = "a/#/b"', r"feed.topics: expected a topic with \+"),
        ('units.x = "knots"', "feed.units: for x, expected m, mm"),
        ('time_zone = "CEST"', "feed.time_zone: expected a name such as"),
        ('values.lat = "a"', "feed.values: expected at least one of the model's, x, y"),
    ],
)
def test_a_mistake_in_a_feed_names_its_key(tmp_path, line, complaint):
    (path := tmp_path / "wrong.toml").write_text(f'name = "a"\npreset = "flat"\n[feed]\n{line}')
    with pytest.raises(ConfigError, match=complaint):
        Pipeline(load_config(path), refits_inline=False)


def test_keys_and_tables_in_any_letter_case(tmp_path):
    text = 'Name = "a"\nPRESET = "Flat"\n[Motion]\nNoise = 2.0\n'
    text += '[Sensors.Own]\nModel = "velocity"\nSTD = 1.0\n[Feed]\nID = "Plate"\n'
    (path := tmp_path / "a.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    loaded = load_config(path)
    assert (loaded.motion.noise, loaded.feed.id, "Own" in loaded.sensors) == (2, ["Plate"], True)
    write_config(loaded, path, {"motion.noise": 3.0, "sensors.Own.std": 4.0}, path)
    assert (load_config(path).motion.noise, load_config(path).sensors["Own"].std) == (3, 4)
    path.write_text(text + 'id = "other"')
    with pytest.raises(ConfigError, match=r"feed\.ID: unknown key"):
        load_config(path)
    path.write_text(text, encoding="utf-16")
    with pytest.raises(ConfigError, match="save it as UTF-8"):
        load_config(path)


def test_the_mapping_does_not_load_the_engine():
    check = "import sys, tracker.ingest.inbox; sys.exit('engine' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
