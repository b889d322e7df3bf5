"""What must hold of the two readers for any bytes. `python -m tests.fuzz messages|journal` runs it under atheris."""

import json
import sys
import tempfile
from functools import cache
from pathlib import Path

import msgpack


@cache
def _pipeline(name):
    from tests.support import config
    from tracker.scan_pipeline import pipeline_of

    return pipeline_of(config(name, targets={"capacity": 8}).without_learning(), refits_inline=False)


def messages(data):
    """Each input is counted, and what goes out is strict JSON."""
    from tests.pipelines import receive, take_posteriors

    for pipeline in map(_pipeline, ("plane", "harbour")):
        before = pipeline.tally.sum()
        receive(pipeline, data, "topic-id", 1.0)
        while pipeline.unabsorbed:
            pipeline.advance(1e9)
        pipeline.roster.events.clear()
        assert pipeline.tally.sum() > before
        json.dumps(take_posteriors(pipeline, 10**6, 1e9), allow_nan=False)


def journal(data):
    """`data` is a list of edits to a journal. What is then read was written, and what is not read is reported."""
    from tracker.state.frames import Damage, FrameWriter, UnreadableError, read_frames

    payloads = [b"first", b"", data, bytes(range(40)), b"last"]
    with tempfile.TemporaryDirectory() as folder:
        writer = FrameWriter(path := Path(folder, "journal"))
        for payload in payloads:
            writer.write(payload)
        writer.close()
        content = bytearray(path.read_bytes())
        for kind, place, value in zip(data[::3], data[1::3], data[2::3], strict=False):
            at = place % max(len(content), 1)
            content[at : at + kind % 3] = bytes([value]) * (kind // 3 % 3)
        path.write_bytes(content)
        try:
            found = list(read_frames(path))
        except UnreadableError:
            return
    whole, left = [each for each in found if not isinstance(each, Damage)], iter(payloads)
    assert all(payload in left for payload in whole)
    assert len(content) <= 20 or len(content) == 20 + sum(
        each.length if isinstance(each, Damage) else 16 + len(each) for each in found
    )


if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(
        include=["tracker.ingest", "tracker.pipeline", "tracker.scan_pipeline", "tracker.state.frames"]
    ):
        import tracker.scan_pipeline
        import tracker.state.frames  # noqa: F401

    reader, *options = sys.argv[1:]
    with tempfile.TemporaryDirectory() as corpus:
        row = {
            "id": ["a", 7],
            "t": [1, "2026-01-01T00:00:00Z"],
            "x": 1.5,
            "y": [2, None],
            "std": {"x": 1},
            "at": [1, 2],
            "sensor": "s",
        }
        scan = b'{"t": 2, "at": [1, 2], "heading": 3, "sensor": "s", "std": 2, "detections": [{"x": 1, "y": 2}]}'
        for number, seed in enumerate([json.dumps(row).encode(), msgpack.packb(row), b'[{"x": 1, "std": 2}]', scan]):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], *options, corpus], {"messages": messages, "journal": journal}[reader])
        atheris.Fuzz()
