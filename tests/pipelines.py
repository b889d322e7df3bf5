"""Feeding a pipeline and reading it, with no broker."""

import math

from tracker.ingest.rows import Envelope
from tracker.publish.columns import rows


def receive(pipeline, payload, id=None, arrival=None):
    """A message with no topic. `id` and `arrival` stand in for its id and time."""
    pipeline.inbox.add_message(payload, Envelope("test", id, arrival))


def take_posteriors(pipeline, most, now=math.nan):
    return rows(pipeline.posteriors.take(most, now))
