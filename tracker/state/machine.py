"""The state that the journal's records act on, alike when they are new and when they are replayed."""

import logging
import time
from collections import Counter

from tracker.pipeline import ROWS_AT_ONCE, Pipeline, Refusal
from tracker.state.deliveries import Deliveries
from tracker.state.migration import migrate
from tracker.state.records import Turn

log = logging.getLogger(__name__)

APART = 1e-6
"""Seconds between the arrivals of one turn's messages: two alike with no stamp are two observations."""


class State:
    def __init__(self, pipeline: Pipeline, deliveries: Deliveries, incidents: Counter[str]) -> None:
        self.pipeline, self.deliveries, self._incidents = pipeline, deliveries, incidents
        self.work = 0.0
        """Seconds that it would take to replay what no checkpoint covers."""

    def apply(self, turn: Turn) -> list[Refusal]:
        pipeline, began, refusals = self.pipeline, time.process_time(), []
        pipeline.roster.clock = turn.clock
        pipeline.roster.confirm(turn.confirmed)
        self.deliveries.add(turn.deliveries)
        try:
            for number, (topic, payload, retained, _) in enumerate(turn.deliveries):
                # A retained message may be of any age, so its arrival says nothing of its time.
                arrival = None if retained else turn.now + number * APART
                pipeline.deliver(topic, payload, arrival)
                # While what was decoded is still in the processor's cache.
                while pipeline.unabsorbed >= ROWS_AT_ONCE:
                    refusals += pipeline.advance(turn.now)
            while pipeline.unabsorbed:
                refusals += pipeline.advance(turn.now)
            if not turn.deliveries:
                pipeline.expire()
        except Exception:
            # It is in the journal, and would end every restart the same way.
            log.exception("an internal fault cost up to %d messages", len(turn.deliveries))
            self._incidents["fault"] += 1
            pipeline.inbox.clear()
        self.work += time.process_time() - began
        return refusals

    def switch(self, new: Pipeline, *, quietly: bool = False) -> None:
        began, losses = time.process_time(), migrate(self.pipeline, new)
        for loss in [] if quietly else losses:
            log.warning("the new config cannot keep %s", loss)
        self.pipeline, self.work = new, self.work + time.process_time() - began
