"""What a partition's log holds: observations that have been read, or a scene's messages as they came.

Each has a place in its source. Two workers may route the same messages, in other groups, and the owner takes what
lies past the last place that it has had from that source.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from engine.readings import Outcome
from engine.structs import Integers, Matrix
from tracker.cluster.plan import partitioner
from tracker.ingest.batches import Batch
from tracker.ingest.messages import LONGEST_BATCH
from tracker.ingest.rows import Envelope, Table
from tracker.pipeline import ROWS_AT_ONCE, Pipeline, Refusal

_MOST_SOURCES, _OVERHEAD = 4096, 4096


class Arrival(NamedTuple):
    number: int
    topic: str
    payload: bytes
    time: float


class Rows(msgspec.Struct, tag="rows-1"):
    source: str
    now: float
    places: bytes
    ids: list[str]
    fields: dict[str, bytes]
    """Those of a reading that any row has, by name, so that they outlast a change of the config."""
    sensors: list[str]


class Scan(msgspec.Struct, tag="scan-1"):
    source: str
    arrival: Arrival


class _Read(NamedTuple):
    source: str
    now: float
    places: Integers
    ids: NDArray[np.object_]
    readings: Matrix


_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Rows | Scan).decode


def bundle(
    pipeline: Pipeline, source: str, arrivals: Sequence[Arrival], partitions: int, largest: int
) -> tuple[dict[int, list[bytes]], list[Refusal]]:
    """By partition, what to append to its log, none larger than `largest`; and what could not be read."""
    if pipeline.config.scans:
        for each in arrivals:
            if len(each.payload) + _OVERHEAD > largest:
                pipeline.inbox.pass_over("unreadable", "it is too near the server's max_payload", each.topic)
        fitting = (each for each in arrivals if len(each.payload) + _OVERHEAD <= largest)
        return {0: [_encode(Scan(source, each)) for each in fitting]}, pipeline.passed()
    for number, topic, payload, arrival in arrivals:
        if pipeline.topics.is_input(topic):
            pipeline.inbox.add_message(payload, Envelope(topic, None, arrival, topic, number))
    batches, numbers, refusals = list[Batch](), list[int](), list[Refusal]()
    while pipeline.unabsorbed:
        batch, rows = pipeline.read_rows()
        assert not isinstance(rows, Table)
        refusals += pipeline.refusals(batch, [each.source for each in rows.envelopes].__getitem__)
        pipeline.count(batch.outcomes[batch.outcomes != Outcome.APPLIED])
        batches.append(batch)
        numbers += [each.number for each in rows.envelopes]
    if not numbers:
        return {}, refusals
    ids, messages = [*itertools.chain.from_iterable(each.ids for each in batches)], np.array(numbers)
    places = LONGEST_BATCH * messages + np.arange(len(ids)) - messages.searchsorted(messages)
    owners = np.fromiter(map(partitioner(partitions), ids), np.int64, len(ids))
    owners[np.concatenate([each.outcomes for each in batches]) != Outcome.APPLIED] = -1
    read = _Read(
        source, arrivals[-1].time, places, np.array(ids, object), np.hstack([each.readings for each in batches])
    )
    return {
        owner: [
            each for rows in _runs(np.flatnonzero(owners == owner)) for each in _rows(pipeline, read, rows, largest)
        ]
        for owner in np.unique(owners[owners >= 0]).tolist()
    }, refusals


def _runs(rows: Integers) -> Iterator[Integers]:
    """An owner absorbs a bundle without a pause, in which its leases must not run out."""
    return (rows[first : first + ROWS_AT_ONCE] for first in range(0, len(rows), ROWS_AT_ONCE))


def _rows(pipeline: Pipeline, read: _Read, rows: Integers, largest: int) -> Iterator[bytes]:
    named, known = (
        zip(_field_names(pipeline), read.readings[:, rows], strict=True),
        pipeline.tracking.reader.sensor_names,
    )
    fields = {name: each for name, each in named if not np.isnan(each).all()}
    sensors = [*filter(None, map(known.get, {*fields["sensor"].tolist()}))] if "sensor" in fields else []
    columns = {name: each.tobytes() for name, each in fields.items()}
    encoded = _encode(
        Rows(read.source, read.now, read.places[rows].tobytes(), read.ids[rows].tolist(), columns, sensors)
    )
    if len(encoded) <= largest:
        yield encoded
    else:
        for half in np.array_split(rows, 2):
            yield from _rows(pipeline, read, half, largest)


def _field_names(pipeline: Pipeline) -> list[str]:
    named = pipeline.tracking.named
    values = [
        f"{owner * named.shares_names}.{each.name}" for owner, each in zip(named.owners, named.values, strict=True)
    ]
    return ["t", "sensor", "at.x", "at.y", "at.z", *(f"{kind}:{each}" for kind in ("value", "std") for each in values)]


def absorb(pipeline: Pipeline, payloads: Sequence[bytes], marks: dict[str, int]) -> tuple[Integers, list[Refusal]]:
    """`marks` holds the last place from each source. Returns the slots that were reached, and the refusals."""
    slots, refusals, waiting = [np.zeros(0, np.int64)], [], list[tuple[Rows, int]]()
    for number, each in enumerate(map(_decode, payloads), 1):
        places = np.frombuffer(each.places, np.int64) if isinstance(each, Rows) else np.array([each.arrival.number])
        mark = marks.pop(each.source, -1)
        marks[each.source], skipped = max(mark, int(places[-1])), int(places.searchsorted(mark, "right"))
        if isinstance(each, Rows):
            waiting.append((each, skipped))
        elif not skipped:
            pipeline.deliver(*each.arrival[1:])
            while pipeline.unabsorbed:
                refusals += pipeline.advance(each.arrival.time)
        if waiting and (number == len(payloads) or sum(len(each.ids) for each, _ in waiting) >= ROWS_AT_ONCE):
            batch, now = _joined(pipeline, waiting), max(each.now for each, _ in waiting)
            slots.append(pipeline.absorb(batch, now))
            refusals += pipeline.refused_rows(batch, lambda _: pipeline.topics.observations, ROWS_AT_ONCE)
            waiting.clear()
    for source in list(marks)[:-_MOST_SOURCES] if len(marks) > _MOST_SOURCES else ():
        del marks[source]
    return np.concatenate(slots), refusals


def _joined(pipeline: Pipeline, bundles: list[tuple[Rows, int]]) -> Batch:
    """Of each, all but so many first rows."""
    reader, ids, first = pipeline.tracking.reader, [id for each, skipped in bundles for id in each.ids[skipped:]], 0
    batch = Batch.blank(len(reader.values), len(ids))
    reader.read_ids(batch, ids)
    fields = dict(zip(_field_names(pipeline), batch.readings, strict=True))
    for each, skipped in bundles:
        for name in each.fields.keys() & fields.keys():
            fields[name][first : first + len(each.ids) - skipped] = np.frombuffer(each.fields[name])[skipped:]
        for sensor in each.sensors:
            reader.read_sensor(sensor)
        first += len(each.ids) - skipped
    return batch
