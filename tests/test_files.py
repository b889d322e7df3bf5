"""Files in and out."""

import csv
import gzip
import io
import json
import os
import pty
import subprocess
import tracemalloc

import click
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import TRACKERD, example, strict_json
from tracker import TrackerError
from tracker.ingest import text as text_module
from tracker.ingest.captures import Capture, read_capture, write_capture
from tracker.ingest.files import Recording
from tracker.publish import files as output_files
from tracker.publish.columns import Same, Sometimes, rows
from tracker.publish.encoding import encode_each

T = 1767225600
ROWS = [{"id": "ab"[i % 2], "t": T + i, "x": 1200.25 + 3 * i, "y": -40.5 + i * i % 5} for i in range(8)]


def table(header="id,t,x,y", row="{id},{t},{x},{y}"):
    return "\n".join([header, *(row.format(**each, s=each["t"] - T) for each in ROWS)]) + "\n"


CLEAN, LINES = table(), "".join(json.dumps(row) + "\n" for row in ROWS)
FORMS = {
    "json lines": LINES,
    "an indented array": json.dumps(ROWS, indent=2),
    "an array, a message a line": "[\n" + ",\n".join(LINES.splitlines()) + "\n]",
    "indented messages": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "captures": b"".join(write_capture(Capture("tracker/x/obs", json.dumps(row).encode(), 1.0)) for row in ROWS),
    "printed": table("", '{t}.0 tracker/plane/obs/{id} {{"x": {x}, "y": {y}}}'),
    "gzip": gzip.compress(CLEAN.encode()),
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": table("id;t;x;y", "{id};{t};{x:_};{y}").replace(".", ",").replace("_", "."),
    "quoted commas": table(row='{id},{t},"{x:,}",{y}'),
    "a title": "Fixes,,,\nExported,2026-01-02,1.2,\n,,,\n" + CLEAN + ",,,\n\n",
    "other names": table(" Y ,Note,X,T,ID,", '{y},"one, and\n""two""",{x},{t}, {id} ,'),
    "latin-1": table("id,t,x,y,°C", "{id},{t},{x},{y},é").encode("latin-1"),
    "dates": table(row="{id},1 Jan 2026 00:00:0{s},{x},{y}"),
    "dotted dates": table(row="{id},01.01.2026 00:00:0{s},{x},{y}"),
}


@pytest.fixture
def replay(command, tmp_path):
    def run(content, *options, config="plane", verb="replay"):
        (path := tmp_path / "fixes.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
        return command(verb, example(config), path, *options)

    return run


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_posteriors(replay, form, monkeypatch):
    expected = replay(CLEAN)
    assert (len(expected.lines), expected.log) == (8, "started=2 applied=6")
    assert replay(FORMS[form]) == expected
    # Past the head, which tells the format, it must not matter where a block ends.
    blocks = text_module.Stream.blocks
    monkeypatch.setattr(text_module.Stream, "blocks", lambda stream: _in_crumbs(blocks(stream)))
    assert replay(FORMS[form]) == expected


def _in_crumbs(blocks):
    whole = "".join(blocks)
    head = whole.index("\n", len(whole) // 2) + 1
    return iter([whole[:head], *(whole[first : first + 7] for first in range(head, len(whole), 7))])


@pytest.mark.parametrize("verb", ["replay", "smooth", "fit", "diagnose"])
def test_each_command_reads_gzipped_csv_on_stdin(command, replay, verb):
    assert command(verb, example("plane"), "-", stdin=FORMS["gzip"]).out == replay(LINES, verb=verb).out != ""


@pytest.mark.parametrize(
    ("row", "outcome", "cause"),
    [
        ("c,1767225603,abc,1", "bad_value", "x must be a finite number, got 'abc'"),
        ("c,1767225603,inf,1", "bad_value", "x must be a finite number"),
        ("c,1767225603,,n/a", "no_values", "none of the values"),
        ("c,noon,1,1", "bad_time", "t must be a number or a whole date"),
        ("c,,1,1", "bad_time", "t is missing"),
        ("c,03/02/2026 10:00,1,1", "bad_time", "03/02/2026 may be read in two ways"),
        (",1767225603,1,1", "bad_id", "id is missing"),
        ("2.35E+08,1767225603,1,1", "bad_id", "2.35E+08 was rounded by a spreadsheet"),
        ("c\udce9,1767225603,1,1", "bad_id", "'c\\udce9' is not UTF-8"),
        ("c,1767225603,1,5,2,5", "unreadable", "not valid CSV: the row has 6 cells, and the header 4"),
        ("c,1767225603,1", "unreadable", "not valid CSV: the row has 3 cells"),
        ('"c,1767225603,1,1', "unreadable", "not valid CSV"),
        ("c" * (2**24 + 1), "unreadable", "the line is longer than 16 MiB"),
    ],
    ids=lambda value: value[:20].encode(errors="replace").decode(),
)
def test_a_bad_row_is_counted_with_its_line_and_costs_no_other(replay, row, outcome, cause):
    lines = CLEAN.splitlines()
    found = replay("\n".join([*lines[:6], row, *lines[6:]]).encode(errors="surrogateescape"))
    assert found.out == replay(CLEAN).out
    assert f"fixes.txt:7: {cause}" in found.log
    assert found.counts == {"started": 2, "applied": 6, outcome: 1}


def test_a_broken_message_in_an_array_costs_no_other(replay):
    found = replay(FORMS["an indented array"].replace('"t": 1767225603', '"t": oops'))
    assert "fixes.txt:20: not valid JSON" in found.log
    assert found.counts == {"started": 2, "applied": 5, "unreadable": 1}


def test_a_gzip_that_is_cut_short_gives_its_whole_rows(replay):
    found = replay(gzip.compress(CLEAN.encode(), 0)[:-11])
    assert found.lines == replay(CLEAN).lines[:7]
    assert "fixes.txt:9: the rest cannot be read: gzip" in found.log


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (table("name,when,east,north"), "found name, when, east, north; wanted id, t, x, y"),
        (LINES.replace('"x"', '"u"').replace('"y"', '"v"'), "found id, t, u, v; wanted id, t, x, y"),
        (table("id,t,X,x ").replace("x ", "X"), "columns 3 and 4 are both named x"),
        ("id\tt\tx\na\t1\t1,234\n", "set feed.decimal"),
        ("id,t,x,y\n", r"no input\); found id, t, x, y"),
        (CLEAN.encode("utf-16"), "not UTF-8 text"),
        (gzip.compress(b"a" * 2**26), "unpacks to more than 500 times its size"),
        ("[\n" * 100_000, "no usable observation"),
        ('{\n"a":' * 100_000, "no usable observation"),
        ('<!DOCTYPE gpx [<!ENTITY a "b">]><gpx/>', "it declares entities"),
        ("<gpx>" + "<a>" * 1000, "nested more than 200 deep"),
        ("<kml/>", "expected <gpx>, got <kml>"),
    ],
    ids=range(12),
)
def test_a_file_with_nothing_usable_is_an_error_that_says_why(replay, content, cause):
    with pytest.raises(TrackerError, match=cause):
        replay(content, config="ships" if content[:1] == "<" else "plane")


def test_a_file_that_cannot_be_read_does_not_stop_the_next(replay, tmp_path):
    (good := tmp_path / "good.csv").write_text(CLEAN)
    assert replay(b"PK" + bytes(40), good).counts == {"started": 2, "applied": 6, "unreadable": 1}


@pytest.mark.parametrize("content", [table("t,x,y", "{t},{x},{y}"), table("", '{{"t": {t}, "x": {x}, "y": {y}}}')])
def test_a_file_with_no_ids_is_one_target(replay, content):
    found = replay(content)
    assert (found.lines[-1]["id"], found.lines[-1]["n"]) == ("fixes", 8)
    assert "has no ids, so it is one target" in found.log


def gpx(*tracks):
    point = '<trkpt lat="{}" lon="{}"><ele>3</ele><name>no</name><time>2026-01-01T00:00:{:02}Z</time></trkpt>\n'

    def points(places):
        return "".join(point.format(*place, 10 * step) for step, place in enumerate(places))

    body = "".join(f"<trk>{name}<trkseg>\n{points(places)}</trkseg></trk>" for name, places in tracks)
    return f'<?xml version="1.0"?><gpx xmlns="http://www.topografix.com/GPX/1/1"><wpt lat="1" lon="1"/>{body}</gpx>'


def test_gpx_tracks_are_targets_whatever_the_feed_says(replay):
    content = gpx(("<name>Run &amp; ride</name>", [(50, 1), ("north", 1), (50.001, 1)]), ("", [(51, 2)]))
    found = replay(content, config="ferries")
    assert [(each["id"], each["t"]) for each in found.lines] == [
        ("Run & ride", T),
        ("Run & ride", T + 20),
        ("fixes", T),
    ]
    assert found.counts == {"started": 2, "applied": 1, "bad_value": 1, "ignored": 1}
    assert "fixes.txt:3: lat must be" in found.log
    assert replay(content.encode("utf-16"), config="ferries") == found
    assert replay(content[:-9], config="ferries").lines == found.lines


@given(st.builds(Capture, st.text(), st.binary(), st.floats(0, 1e10), st.booleans()))
def test_a_capture_comes_back_whole(capture):
    assert read_capture(write_capture(capture).decode()) == capture


def test_a_retained_capture_with_no_time_is_never_taken_as_now(replay):
    lines = [write_capture(Capture("tracker/walk/obs/a", b"\x81\xa1x\x01", T, retained)) for retained in (False, True)]
    found = replay(b"".join([*lines, lines[0].replace(b":1,", b":2,", 1)]), config="walk")
    assert (found.lines[0]["t"], found.counts) == (T, {"started": 1, "bad_time": 1, "unreadable": 1})
    assert "not a captured message of version 1" in found.log


@pytest.mark.parametrize("form", ["a title", "json lines", "an indented array"])
def test_reading_takes_no_more_memory_for_a_longer_file(tmp_path, form):
    def peak(times):
        content = json.dumps(ROWS * times, indent=2) if "array" in form else FORMS[form] * times
        (path := tmp_path / "long").write_text(content)
        tracemalloc.start()
        assert sum(1 for _ in Recording(path, ["id", "t", "x", "y"].__contains__))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(6000) < 1.2 * peak(1500)


def test_a_terminal_shows_progress(tmp_path):
    (path := tmp_path / "fixes.csv").write_text(CLEAN)
    screen, terminal = pty.openpty()
    arguments = [*TRACKERD, "replay", example("plane"), path]
    result = subprocess.run(arguments, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    shown = os.read(screen, 2**16).decode()
    assert ("100%" in shown, "started=2" in shown, len(result.stdout.splitlines())) == (True, True, 8)


@given(st.lists(st.tuples(st.text(), st.floats(), st.sampled_from([0.0, -0.0, 1.5]), st.booleans()), min_size=1))
def test_columns_are_encoded_as_their_rows_would_be(entries):
    ids, wild, tame, present = zip(*entries, strict=True)
    wild, tame = np.array(wild), np.array(tame)
    columns = {
        "id": list(ids),
        "n": np.arange(len(ids)),
        "ahead": ({"dt": Same(1.0), '%"': tame}, {"cov": np.array([[wild, tame], [tame, wild]]).transpose(2, 0, 1)}),
        "late": Sometimes(np.array(present), {"t": wild}),
    }
    expected = json.loads(json.dumps(rows(columns)), parse_constant=lambda _: None)
    assert list(map(strict_json, encode_each(columns, "json"))) == expected


@pytest.mark.parametrize("verb", ["replay", "smooth"])
def test_csv_holds_the_same_numbers_and_no_formula(replay, tmp_path, verb):
    content = CLEAN.replace("a,", "=1+1,").replace("b,", '"b, ""the"" second",')
    expected = replay(content, verb=verb).lines
    replay(content, "-o", tmp_path / "out.CSV", verb=verb)
    found = list(csv.DictReader(io.StringIO((tmp_path / "out.CSV").read_text())))
    assert {row["id"] for row in found} == {"'=1+1", 'b, "the" second'}
    assert [(float(row["y"]), float(row["cov[0][2]"])) for row in found] == [
        (each["mean"]["y"], each["cov"][0][2]) for each in expected
    ]


@pytest.mark.parametrize("verb", ["replay", "smooth"])
def test_geojson_has_the_longitude_first_and_is_cut_at_the_antimeridian(replay, verb):
    content = gpx(("<name>east</name>", [(10, 179.999), (10, 179.9996), (10, -179.9998)]), ("", [(51, 2)]))
    line, point = strict_json(replay(content, "--format", "geojson", config="ships", verb=verb).out)["features"]
    assert point["geometry"] == {"type": "Point", "coordinates": pytest.approx([2, 51])}
    before, after = line["geometry"]["coordinates"]
    assert (line["geometry"]["type"], len(before), len(after)) == ("MultiLineString", 3, 2)
    assert (before[-1], after[0]) == (pytest.approx([180, 10]), pytest.approx([-180, 10]))
    assert T + 10 < line["properties"]["t"][1][0] < T + 20


def test_geojson_breaks_a_track_that_restarts_and_continues_a_long_one(monkeypatch):
    monkeypatch.setattr(output_files, "_MOST_POINTS", 2)
    writer = output_files.GeoJson(out := io.BytesIO())
    for t, n in enumerate([1, 2, 3, 4, 1, 2]):
        writer.write({"id": ["a"], "t": np.array([t]), "n": np.array([n]), "mean": {"lat": [0.0], "lon": [t]}})
    writer.finish()
    assert [each["properties"]["t"] for each in strict_json(out.getvalue())["features"]] == [[0, 1, 2], [2, 3], [4, 5]]


def test_output_that_cannot_be_given_is_refused(replay, tmp_path):
    with pytest.raises(TrackerError, match="GeoJSON holds only WGS 84"):
        replay(CLEAN, "--format", "geojson")
    with pytest.raises(TrackerError, match="is also an input"):
        replay(CLEAN, "-o", tmp_path / "fixes.txt")
    with pytest.raises(click.UsageError, match="--speed goes with --broker"):
        replay(CLEAN, "--speed", 2)
