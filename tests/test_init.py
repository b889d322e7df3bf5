"""`trackerd init` and `trackerd check`."""

import json
import os
import re
import subprocess
import tomllib
from datetime import UTC, datetime

import numpy as np
import pytest

from tests.support import TRACKERD, example, tracker
from tests.test_feeds import SAMPLES, T, packed
from tracker import TrackerError
from tracker.config.presets import preset_names
from tracker.config.units import SPEED_UNITS
from tracker.ingest.captures import Capture, write_capture


@pytest.mark.parametrize(
    ("name", "targets", "model"),
    [
        ("solent_ais", 91, "ships"),
        ("uav", 1, "land"),
        ("liverpool_bus14", 8, "land"),
        ("oystercatcher_2018", 2, "land"),
    ],
)
def test_real_files_run_unedited_from_init_to_replay(command, recordings, tmp_path, name, targets, model):
    path, config = recordings / f"{name}.csv", tmp_path / "config.toml"
    command("init", path, "-o", config)
    assert tomllib.loads(config.read_text())["preset"] == model
    found, rows = command("replay", config, path, "--no-learning"), path.read_text().splitlines()[1:]
    assert len({each["id"] for each in found.lines}) == targets
    assert sum(found.counts.values()) == len(rows)
    assert sum(found.counts.get(each, 0) for each in ("started", "applied", "replayed", "restarted")) >= 0.9 * len(
        set(rows)
    )


def fixes(targets=3, steps=30, start=T + 14 * 86400):
    """Targets a few km apart, each going north-east at its own pace, with a fix every 5 s."""
    noise = np.random.default_rng(0)
    for step in range(steps):
        for target in range(targets):
            speed = 8.0 + 2 * target
            north, east = 5 * step * speed / 2**0.5 + noise.normal(0, 2, 2)
            t = start + 5 * step + target
            yield {
                "row": 1000 + step * targets + target,
                "id": "abc"[target],
                "t": t,
                "when": datetime.fromtimestamp(t, UTC),
                "lat": round(60 + 0.03 * target + north / 111_400, 6),
                "lon": round(25 + east / 55_800, 6),
                "speed": speed,
            }


@pytest.fixture
def init(command, tmp_path):
    """Gives the proposed config, with what was said under `log`."""

    def run(header, row, *options, given=None):
        lines = [header, *(row(fix) if callable(row) else row.format(**fix) for fix in given or fixes())]
        (path := tmp_path / "My fixes.csv").write_text("\n".join(lines))
        result = command("init", path, *options)
        (tmp_path / "config.toml").write_text(result.out)
        return tomllib.loads(result.out) | {"log": result.log}

    return run


@pytest.mark.parametrize("unit", ["m/s", "knots", "km/h", "mph"])
def test_the_distance_covered_settles_the_unit_of_speed(init, unit):
    def row(fix):
        return "{id},{t},{lat},{lon},".format(**fix) + f"{fix['speed'] / SPEED_UNITS[unit]:.1f},45"

    found = init("Unit,Time,Lat,Lng,Speed,Heading", row)
    assert (found["name"], found["feed"]["units"]["speed"], found["feed"]["values"]["course"]) == (
        "My-fixes",
        unit,
        "Heading",
    )
    assert "by the distance covered" in found["log"]


def test_what_the_positions_do_not_bear_out_is_left_out_with_its_flag(init):
    layout = "id,time,lat,lon,speed,heading", "{id},{t},{lat},{lon},0.0,200"
    found = init(*layout)
    assert list(found["feed"]["values"]) == ["lat", "lon"]
    assert "--unit speed=" in found["log"]
    found = init(*layout, "--unit", "speed=kn")
    assert (list(found["feed"]["values"]), found["feed"]["units"]) == (["lat", "lon", "speed"], {"speed": "knots"})
    assert "heading is not the direction of travel" in found["log"]


@pytest.mark.parametrize(
    ("header", "time"),
    [
        ("ts", "{t}000"),
        ("ts", "{t}000000"),
        ("ts", "{t}000000000"),
        ("rx", "{when:%Y-%m-%d %H:%M:%S}"),
        ("Date,Time", "{when:%d/%m/%Y,%H:%M:%S}"),
        ("Logged", "{when:%m/%d/%y %I:%M:%S %p}"),
        ("utc", "{when:%Y%m%d%H%M%S}"),
        ("server_time,fix_time", "1900000000,{t}"),
        ("DateTime", None),
    ],
)
def test_times_are_found_and_read_however_they_are_written(init, command, tmp_path, header, time):
    def row(fix):
        return f"{{id}},{time or fix['t'] / 86400 + 25569},{{lat}},{{lon}}".format(**fix)

    init(f"id,{header},lat,lon", row)
    lines = command("replay", tmp_path / "config.toml", tmp_path / "My fixes.csv", "--no-learning").lines
    assert [each["t"] for each in lines] == pytest.approx([fix["t"] for fix in fixes()], abs=1e-3, rel=0)


def test_day_and_month_are_never_guessed(init):
    layout = "id,time,lat,lon", "{id},{when:%d/%m/%Y %H:%M:%S},{lat},{lon}"
    with pytest.raises(TrackerError, match=r"02/01/2026 .* pass --date-order day-first"):
        init(*layout, given=fixes(start=T + 86400))
    found = init(*layout, "--date-order", "month-first", given=fixes(start=T + 86400))
    assert (found["feed"]["date_order"], "UTC is assumed" in found["log"]) == ("month-first", True)
    assert init(*layout, given=fixes(start=T + 2 * 86400 - 60))["feed"]["date_order"] == "day-first"


@pytest.mark.parametrize(
    ("header", "cells", "targets", "expected"),
    [
        ("id,route_id,bus_no", "{row},14,{id}", 3, "bus_no"),
        ("device_id,Kennzeichen", "gateway,{id}", 3, "Kennzeichen"),
        ("id,colour", "{row},red", 1, ""),
    ],
)
def test_the_id_is_what_tells_the_tracks_apart(init, header, cells, targets, expected):
    assert init(f"{header},time,lat,lon", cells + ",{t},{lat},{lon}", given=fixes(targets))["feed"]["id"] == expected


@pytest.mark.parametrize(
    ("header", "row", "flag"),
    [
        ("time,lat,lon", "{t},{lat},{lon}", "--field id="),
        ("id,lat,lon", "{id},{lat},{lon}", "--field t="),
        ("id,time,a,b", "{id},{t},{lat},{lon}", "among id, time, a, b; wanted lat and lon.*--field lat="),
        ("id,time,lat,lon", "{id},{t},600000000,250000000", "--unit lat=1e-7"),
    ],
)
def test_what_cannot_be_guessed_names_its_flag(init, header, row, flag):
    with pytest.raises(TrackerError, match=flag):
        init(header, row)


def test_models_follow_from_the_columns(init):
    planes = init("icao24,time,lat,lon,altitude_ft", "{id},{t},{lat},{lon},3000")
    assert (planes["preset"], planes["feed"]["units"]) == ("aircraft", {"alt": "ft"})
    own = init("ID,T,X,Y", "{id},{t},{row},{speed}")
    assert (own["preset"], "feed" in own) == ("flat", False)
    tags = init("time,tag,anchor,x,y,dist_mm", "{t},7,{id},{speed},0,{row}")
    assert (tags["preset"], tags["feed"]["sensor"], tags["feed"]["at"]) == ("uwb", "anchor", ["x", "y"])
    beacons = init("time,mac,receiver,rssi", "{t},7,{id},-70")
    assert (beacons["preset"], beacons["feed"]["id"], beacons["feed"]["places"]) == ("ble", "mac", {})
    told = init("", "{t},{id},{lat},{lon}", "--field", "lat=column 3", "--field", "lon=column 4", "--model", "ships")
    assert (told["preset"], told["feed"]["t"], told["feed"]["id"]) == ("ships", "column 1", "column 2")


@pytest.mark.parametrize("place", ['"{lat},{lon}"', "POINT ({lon} {lat})"])
def test_a_position_in_one_cell(init, command, tmp_path, place):
    init("id,time,where", "{id},{t}," + place)
    mean = command("replay", tmp_path / "config.toml", tmp_path / "My fixes.csv", "--no-learning").lines[0]["mean"]
    assert (mean["lat"], mean["lon"]) == pytest.approx((60, 25), abs=1e-3)


def test_a_file_with_the_newest_first_is_replayed_in_time_order(init, command, tmp_path):
    init("id,time,lat,lon", "{id},{t},{lat},{lon}", given=[*fixes()][::-1])
    found = command("replay", tmp_path / "config.toml", tmp_path / "My fixes.csv", "--no-learning")
    assert [each["t"] for each in found.lines] == [fix["t"] for fix in fixes()]


def test_nested_lists_of_targets(command, tmp_path):
    features = [
        {
            "geometry": {"coordinates": [fix["lon"], fix["lat"]]},
            "properties": {"vehicle": {"id": fix["id"]}, "ts": fix["t"]},
        }
        for fix in fixes()
    ]
    (path := tmp_path / "points.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "features": features}, indent=1)
    )
    command("init", path, "-o", tmp_path / "config.toml")
    found = command("replay", tmp_path / "config.toml", path, "--no-learning")
    assert (found.counts, found.lines[0]["mean"]["lat"]) == ({"started": 3, "applied": 87}, pytest.approx(60, abs=1e-3))


@pytest.mark.parametrize("preset", preset_names("feeds"))
def test_known_feeds_are_recognised(command, preset):
    topic, message, _ = SAMPLES[preset]
    found = tomllib.loads(command("init", "-", stdin=write_capture(Capture(topic, packed(message), T))).out)
    models = {"ais-catcher": "ships", "digitraffic": "ships", "readsb": "aircraft", "espresense": "ble"}
    assert (found["feed"]["preset"], found["preset"]) == (preset, models.get(preset, "land"))
    assert found["feed"].get("topics") == ("adsb" if preset == "readsb" else None)


def test_init_overwrites_nothing_unasked(init, tmp_path):
    (path := tmp_path / "mine.toml").write_text("# mine")
    with pytest.raises(TrackerError, match="pass --force"):
        init("id,t,lat,lon", "{id},{t},{lat},{lon}", "-o", path)
    assert path.read_text() == "# mine"
    init("id,t,lat,lon", "{id},{t},{lat},{lon}", "-o", path, "--force")
    assert tomllib.loads(path.read_text()) == {"name": "mine", "preset": "land"}


def test_check_explains_the_feed_and_how_each_row_is_read(command):
    sample = example("ferries").with_suffix(".csv").read_text() + "Alke;13/02/2026;09:00:00;95,0;10,0;1;2\n"
    out = command("check", example("ferries"), "-", "--rows", 1, stdin=sample).out
    assert "speed    from Speed (kn), in knots" in out
    first, bad, counts = out.splitlines()[-3:]
    assert json.loads(first.removeprefix("stdin:4: ")) == pytest.approx(
        {
            "id": "Alke",
            "t": T + 43 * 86400 + 7 * 3600,
            "lat": 59.43,
            "lon": 10.65,
            "speed": 12 * 1852 / 3600,
            "course": 260,
        },
        abs=1e-6,
    )
    assert (bad, counts) == (
        "stdin:24: bad_value: lat must be from -90 to 90, got 95",
        "usable=20 bad_value=1 targets=2",
    )


def test_hemispheres_in_columns_of_their_own_give_the_signs(init, command, tmp_path):
    init("id,time,lat,NS,lon,EW", lambda fix: f"{fix['id']},{fix['t']},{fix['lat']},S,{fix['lon']},E")
    first = command("replay", tmp_path / "config.toml", tmp_path / "My fixes.csv").lines[0]["mean"]
    assert (first["lat"], first["lon"]) == pytest.approx((-60, 25), abs=1e-3)


def test_times_of_day_across_midnight_are_not_sorted(init):
    given = list(fixes(targets=1, start=T + 86400 - 60))
    found = init("time,lat,lon", lambda fix: f"{fix['when']:%H:%M:%S},{fix['lat']},{fix['lon']}", given=given)
    assert "sort" not in found["feed"]
    assert "midnight" in found["log"]


def test_init_names_the_targets_and_why_rows_are_lost(command, tmp_path):
    rows = [f"{fix['id'].replace('a', 'Müller')},{fix['t']},{fix['lat']},{fix['lon']}" for fix in fixes()]
    (path := tmp_path / "My fixes.csv").write_text("\n".join(["id,time,lat,lon", *rows]), encoding="cp1252")
    *_, summary, following = command("init", path, "-o", tmp_path / "fleet.toml").log.splitlines()
    assert re.search(r"60 can be read, with 2 targets in all: 'b', 'c'; .*csv:2: .*save the file as UTF-8", summary)
    assert following.endswith(f" '{path}'")


def test_ranges_are_not_tracked_until_their_anchors_are_placed(init, command, tmp_path):
    init("time,tag,anchor,distance", "{t},7,{id},{speed}")
    with pytest.raises(TrackerError, match=r"sensor 'a' is not among feed\.places"):
        command("check", tmp_path / "config.toml", tmp_path / "My fixes.csv")


def test_check_shows_any_id_in_an_ascii_locale():
    locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    arguments, sample = [*TRACKERD, "check", example("walk"), "-"], "id,t,x\nÅsa,1,2\n".encode()
    result = subprocess.run(arguments, input=sample, capture_output=True, env=os.environ | locale, check=True)
    assert rb'"id":"\xc5sa"' in result.stdout


def test_check_counts_the_memory_that_plain_readings_take_and_the_rest_apart(command):
    out, trk = command("check", example("plane")).out, tracker("plane")
    bank = trk._tracking.bank
    trk.update("a", t=0, x=0, y=0)
    untouched = bank.readings[~bank.given].nbytes
    assert f"If readings state sensor, at, std, up to {untouched / 1e6:.0f} MB more." in out
    assert f"written, up to {(bank.nbytes - untouched) / 1e6:.0f} MB more" in out
