"""The pipeline over files."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from engine.readings import Outcome
from tracker.config.schema import Config
from tracker.errors import TrackerError
from tracker.ingest.files import read_messages
from tracker.pipeline import ROWS_AT_ONCE, Pipeline, format_counts
from tracker.publish.encoding import json_lines

log = logging.getLogger(__name__)

_REFUSALS_SHOWN = 5
"""Of each outcome; the counts have the rest."""


def replay(config: Config, paths: Sequence[Path], out: BinaryIO) -> None:
    """Write each posterior as a line of JSON, and log the counts by outcome."""
    pipeline = Pipeline(config, refits_inline=True)
    refused: Counter[Outcome] = Counter()
    wrote = False

    def drain() -> None:
        nonlocal wrote
        for refusal in pipeline.advance():
            refused[refusal.outcome] += 1
            if refused[refusal.outcome] <= _REFUSALS_SHOWN and refusal.outcome != Outcome.DUPLICATE:
                log.warning("%s: %s", refusal.source, refusal.reason)
        # Small parts stay in the processor's cache, and are freed before the garbage collector looks at them.
        while posteriors := pipeline.take_posteriors(64):
            out.write(json_lines(posteriors))
            wrote = True

    for path in paths:
        name = str(path)
        for line, payload in read_messages(path):
            pipeline.receive(f"{name}:{line}", payload)
            while pipeline.unabsorbed >= ROWS_AT_ONCE:
                drain()
    drain()
    out.flush()
    if not wrote:
        values = ", ".join(pipeline.tracking.named.value_names)
        counts = format_counts(pipeline.counts())
        raise TrackerError(f"no usable observation ({counts}); expected JSON Lines with id, t and {values}")
    log.info("%s", format_counts(pipeline.counts()))
