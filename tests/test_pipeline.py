import json
import math

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.pipelines import receive, take_posteriors
from tests.support import config, strict_json
from tracker.ingest.messages import LARGEST_MESSAGE, as_maps, split
from tracker.pipeline import Pipeline
from tracker.publish.outbox import Outbox
from tracker.topics import Topics, escape

GOOD = {"id": "good", "t": 1, "x": 1, "y": 2}


def feed(*payloads, name="plane", now=math.nan, **context):
    pipeline, refusals = Pipeline(config(name), refits_inline=True), []
    for payload in payloads:
        receive(pipeline, payload if isinstance(payload, bytes) else json.dumps(payload).encode(), **context)
    while pipeline.unabsorbed:
        refusals += pipeline.advance(now)
    return pipeline, refusals


def posteriors(*payloads, **options):
    pipeline, refusals = feed(*payloads, **options)
    assert not refusals
    return take_posteriors(pipeline, 1000)


@pytest.mark.parametrize(
    "encode", [lambda message: json.dumps(message).encode(), msgpack.packb], ids=["json", "msgpack"]
)
def test_singles_lists_and_columns_are_read_alike(encode):
    shared = {"sensor": "s", "at": [1, 2], "bearing": 40}
    rows = [
        {"id": 7, "t": 1.5, "range": 100, "std": {"range": 2, "bearing": 1}} | shared,
        {"id": "7", "t": "1970-01-01T00:00:02Z", "range": None, "std": {"range": 3, "bearing": 1}} | shared,
    ]
    columns = {"id": 7, "t": [1.5, 2], "range": [100, None], "std": {"range": [2, 3], "bearing": 1}} | shared
    expected = posteriors(*rows, name="radar")
    assert [(p["id"], p["n"]) for p in expected] == [("7", 1), ("7", 2)]
    for messages in rows, [rows], [columns], [columns | {"at": [[1, 2], [1, 2]]}]:
        assert posteriors(*map(encode, messages), name="radar") == expected


def test_a_posterior_has_the_contracts_fields():
    [posterior] = posteriors(GOOD)
    assert list(posterior) == ["id", "t", "n", "status", "model", "loglik", "mean", "cov", "r95", "predictions"]
    assert list(posterior["mean"]) == ["x", "y", "vx", "vy"]
    assert [(p["dt"], list(p)) for p in posterior["predictions"]] == [(10, ["dt", "mean", "cov", "r95"])]
    assert "predictions" not in posteriors(GOOD, name="walk")[0]


def test_after_a_late_observation_the_newest_state_goes_out():
    found = posteriors({"id": "a", "t": [1, 3, 2], "x": [1, 3, 2]}, name="walk")
    assert [(p["t"], p["n"]) for p in found] == [(1, 1), (3, 2), (3, 3)]


@pytest.mark.parametrize(
    ("field", "outcome", "cause"),
    [
        (b'"x": NaN', "bad_value", "x must be finite"),
        (b'"x": 1e999', "bad_value", "x must be finite"),
        (b'"x": 1' + b"0" * 400, "bad_value", "x must be finite"),
        (b'"x": 1e200', "bad_value", "x must be from"),
        (b'"x": true', "bad_value", "x must be a number"),
        (b'"x": ""', "bad_value", "x must be a number"),
        (b'"x": [1]', "bad_value", "x must be a number"),
        (b'"x": null', "no_values", "x, y"),
        (b'"std": "wide"', "bad_value", "std must be a number"),
        (b'"std": {"X": 5}', "bad_value", "std names 'X'"),
        (b'"at": "here"', "bad_value", "at must be a list"),
        (b'"sensor": {}', "bad_value", "sensor must be"),
        (b'"id": null', "bad_id", "id is missing"),
        (b'"id": 1.5', "bad_id", "string or an integer"),
        (b'"id": true', "bad_id", "string or an integer"),
        (b'"id": "' + b"a" * 257 + b'"', "bad_id", "longer than 256"),
        (b'"t": null', "bad_time", "t is missing"),
        (b'"t": -1', "bad_time", "from 0"),
        (b'"t": "noon"', "bad_time", "ISO 8601"),
        (b'"t": 1767225600000', "bad_time", "milliseconds"),
    ],
    ids=lambda value: value[:20] if isinstance(value, bytes) else "",
)
def test_a_bad_field_costs_only_its_observation(field, outcome, cause):
    pipeline, [refusal] = feed(b'[{"id": "bad", "t": 1, "x": 1, %s}, %s]' % (field, json.dumps(GOOD).encode()))
    assert cause in refusal.reason
    assert pipeline.counts() == {outcome: 1, "started": 1}
    assert take_posteriors(pipeline, 9) == posteriors(GOOD)


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b"", "empty"),
        (b"[]", "empty"),
        (b"nan", "not valid JSON"),
        (b"\xff\xfe", "not valid JSON"),
        (b'{"id": "\\ud800"}', "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b"\x91" * 100_000, "not valid msgpack"),
        (b"\xdd\xff\xff\xff\xff", "not valid msgpack"),
        (b"\x81\x90\x01", "not valid msgpack"),
        (b"12", "expected a map"),
        (b"[3]", "must be a map"),
        (b'{"id": [1, 2], "x": [1]}', "differ in length"),
        (b"[" + b"0," * 200_000 + b"0]", "more than 200,000"),
        (b" " * (LARGEST_MESSAGE + 1), "larger than 16 MiB"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_an_unreadable_message_costs_only_itself(payload, cause):
    pipeline, [refusal] = feed(payload, GOOD)
    assert cause in refusal.reason
    assert pipeline.counts() == {"unreadable": 1, "started": 1}


FIELDS = st.sampled_from(["id", "t", "lat", "lon", "speed", "course", "std", "at", "sensor"]) | st.just(b"x")
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.floats() | st.floats(0, 90) | st.integers(-(2**63), 2**64 - 1) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(FIELDS, inner, max_size=3),
    max_leaves=5,
)


@given(st.lists(st.dictionaries(FIELDS, ANYTHING, max_size=3), max_size=6), st.binary())
def test_no_input_raises_or_gives_a_posterior_that_is_not_finite(changes, noise):
    fix = {"id": "a", "t": 5, "lat": 1, "lon": 2, "speed": 3, "course": 4}
    pipeline, refusals = feed(noise, *(msgpack.packb(fix | change) for change in changes), name="ships")
    found = take_posteriors(pipeline, 1000)
    strict_json(json.dumps(found))
    assert len(found) + len(refusals) == sum(pipeline.counts().values()) > len(changes)


def test_the_topic_and_the_arrival_stand_in_for_id_and_time():
    found = posteriors({"x": 1}, {"id": "own", "t": 3, "x": 1}, id="topic", arrival=12.5)
    assert [(p["id"], p["t"]) for p in found] == [("topic", 12.5), ("own", 3)]


def test_the_clock_marks_old_fixes_stale_and_refuses_future_ones():
    now = 1767225600
    pipeline, [refusal] = feed({"id": ["old", "ahead", "fresh"], "t": [now - 7200, now + 86400, now], "x": 0}, now=now)
    assert (refusal.id, refusal.outcome.name) == ("ahead", "FUTURE")
    assert [(p["id"], p.get("stale")) for p in take_posteriors(pipeline, 9, now)] == [("old", True), ("fresh", None)]


@given(st.text(min_size=1))
def test_any_id_is_one_topic_level_and_comes_back_whole(id):
    assert escape("Bus_7-a") == "Bus_7-a"
    assert not set(escape(id)) & set("/+#\0 .$")
    assert Topics("t").id_in(f"tracker/t/obs/{escape(id)}") == id


def test_under_load_posteriors_merge_and_each_newest_goes_out():
    pipeline, _ = feed(
        {"id": ["a", "b"] * 25_000, "t": list(range(50_000)), "x": 0}, {"id": "quiet", "t": 1, "x": 0}, name="walk"
    )
    assert len(pipeline.posteriors.backlog) < 23_000
    found = take_posteriors(pipeline, 10**6)
    assert len(found) + pipeline.posteriors.backlog.merged == 50_001
    assert {p["id"]: p["n"] for p in found} == {"a": 25_000, "b": 25_000, "quiet": 1}


def test_a_flood_of_one_refusal_is_limited_and_hides_no_other():
    pipeline, refusals = feed([GOOD] * 1000, GOOD | {"x": "?"})
    outbox = Outbox(pipeline)
    for refusal in refusals:
        outbox.reject(refusal, now=0)
    notices = [strict_json(message.payload) for message in outbox.take(0, 0, 0)]
    assert len(notices) == 51
    assert notices[-1]["counts"] == {"started": 1, "duplicate": 999, "bad_value": 1}
    outbox.reject(refusals[0], now=1)
    assert len(outbox.take(0, 0, 0)) == 1


def test_messages_of_columns_with_different_fields_join_as_their_rows_would(monkeypatch):
    monkeypatch.setattr("tracker.pipeline.ROWS_AT_ONCE", 4)
    monkeypatch.setattr("tracker.ingest.inbox._FEWEST_AS_COLUMNS", 3)
    messages = [
        {"id": [*"abc"], "t": 1, "x": [1, 2, 3], "y": 0},
        {"id": [*"abc"], "t": 2, "x": [2, None, 4], "y": [1, 1, 1], "std": [5, None, 7]},
        {"id": "a", "t": 3, "x": 3},
        {"id": "b", "t": [3, 4, 5, 6, 7, 8], "y": [1, 2, "three", 4, 5, 6]},
        {"id": [*"ca"], "t": 9, "x": 9},
    ]
    rows = [row for message in messages for row in as_maps(split(message, "xy"))]
    (joined, refusals), (apart, expected) = feed(*messages), feed(*rows)
    assert (
        [each.reason for each in refusals] == [each.reason for each in expected] == ["y must be a number, got 'three'"]
    )
    assert take_posteriors(joined, 100) == take_posteriors(apart, 100) != []


@pytest.mark.parametrize("output", [{}, {"min_interval_seconds": 1}, {"dead_band": 0.001}], ids=str)
def test_a_posterior_that_is_summarised_as_it_goes_out_lacks_nothing(output):
    def newest(now):
        pipeline, sent = Pipeline(config("plane", output=output | {"lag": 2}), refits_inline=False), {}
        for t in range(30):
            receive(pipeline, msgpack.packb({"id": [*range(1000)], "t": t, "x": [*range(1000)], "y": t * t}))
            pipeline.advance(now)
            if math.isnan(now):
                sent |= {each["id"]: each for each in take_posteriors(pipeline, 1000)}
        return sent or {each["id"]: each for each in take_posteriors(pipeline, 10**6, now)}

    assert newest(30.0) == newest(math.nan)
