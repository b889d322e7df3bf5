import json

import pytest
from jsonschema import Draft202012Validator

from tests.pipelines import receive
from tests.support import config, strict_json
from tracker import messages
from tracker.publish.outbox import Outbox
from tracker.scan_pipeline import pipeline_of
from tracker.simulation import Scene, simulate
from tracker.simulation.scans import simulate_scans

VALIDATORS = {name: Draft202012Validator(schema) for name, schema in messages.json_schemas().items()}
MODELS = {
    "posterior": messages.Posterior,
    "event": messages.Event,
    "model": messages.Model,
    "rejected": messages.Rejected,
}


def undeclared(message):
    parts = [*getattr(message, "predictions", ()), *filter(None, [getattr(message, "smoothed", None)])]
    return {*message.model_extra}.union(*map(undeclared, parts))


def test_the_command_prints_valid_schemas(command):
    printed = strict_json(command("schema").out)
    assert [*printed] == ["observation", "scan", "posterior", "event", "model", "rejected"]
    for schema in printed.values():
        Draft202012Validator.check_schema(schema)
    assert strict_json(command("schema", "event").out) == printed["event"]


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("plane", {"output": {"lag": 2}, "zones": {"all": {"x": 0.0, "y": 0.0, "radius": 1e5}}}),
        *((name, {}) for name in ("level", "radar", "regimes", "counts", "rooms", "ships", "aircraft", "harbour")),
    ],
)
def test_all_that_each_kind_of_model_takes_and_sends_is_valid_and_declared(name, changes):
    pipeline = pipeline_of(config(name, **changes), refits_inline=True)
    outbox, scans, sent = Outbox(pipeline), pipeline.config.scans, []

    def publish():
        outbox.announce_model()
        while len(outbox):
            sent.extend(taken := outbox.take(256, 256, 310))
            outbox.confirm(sum(each.qos for each in taken))

    inputs = [each for each, _ in (simulate_scans if scans else simulate)(pipeline.tracking.named, Scene(3, 1, 25))]
    for each in [*inputs, "junk"]:
        assert VALIDATORS["scan" if scans else "observation"].is_valid(each) == (each != "junk")
        receive(pipeline, json.dumps(each).encode())
    while pipeline.unabsorbed:
        for refusal in pipeline.advance(25):
            outbox.reject(refusal, 0)
    for _ in range(2):
        publish()
        pipeline.roster.clock += 1e12
        pipeline.expire()
    publish()
    kinds = [(message.topic.split("/")[2], strict_json(message.payload)) for message in sent if message.payload]
    assert {kind for kind, _ in kinds} == MODELS.keys()
    assert {"started", "lost", "ended"} <= {message.get("event") for _, message in kinds}
    if "zones" in changes:
        assert any(message.get("zone") == "all" and "zones" in message for _, message in kinds)
    for kind, message in kinds:
        VALIDATORS[kind].validate(message)
        assert not undeclared(MODELS[kind].model_validate(message))


@pytest.mark.parametrize(
    ("kind", "message", "valid"),
    [
        ("observation", {"id": 7, "t": "2026-01-01T00:00:00Z", "x": None, "at": [1, 2], "std": {"x": 2}}, True),
        ("observation", [{"id": "a", "x": 1}, {"id": "b", "x": 2, "std": 3}], True),
        ("observation", {"id": ["a", "b"], "t": 5, "x": [1, None], "at": [[0, 0], None], "std": {"x": [1, 2]}}, True),
        ("observation", {"id": 1.5, "x": 1}, False),
        ("observation", {"id": "a", "at": [1, 2, 3, 4]}, False),
        ("scan", {"t": 1, "detections": {"x": [1, 2], "y": [3, 4], "std": 2}}, True),
        ("scan", [{"t": 1, "heading": 90, "detections": []}], True),
        ("scan", {"t": 1}, False),
        (
            "event",
            {"event": "exit", "id": "a", "t": 1, "seq": 2, "zone": "z", "probability": 0, "inferred": True},
            True,
        ),
        ("event", {"event": "left", "id": "a", "t": 1, "seq": 2}, False),
        ("posterior", {"id": 7, "t": 1, "n": 1, "status": "tracking", "model": 0}, False),
    ],
)
def test_the_schemas_tell_good_from_bad(kind, message, valid):
    assert VALIDATORS[kind].is_valid(message) == valid
