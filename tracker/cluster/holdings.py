"""A worker's one pipeline, and which of its targets are which partition's."""

import asyncio
import itertools
import logging
import time
from collections import Counter
from collections.abc import Sequence

import numpy as np

from engine.structs import Integers
from tracker.cluster import bundles, slices
from tracker.cluster.outlet import Outlet
from tracker.cluster.plan import Plan, partition_of
from tracker.pipeline import Pipeline, Refusal
from tracker.publish.outbox import MOST_EVENTS
from tracker.state.migration import carry_counts

log = logging.getLogger(__name__)

_NONE = -1


class Holdings:
    def __init__(self, plan: Plan, outlet: Outlet, incidents: Counter[str]) -> None:
        self._plan, self._outlet, self._incidents = plan, outlet, incidents
        self._partitions = np.full(len(self.pipeline.roster.ids), _NONE, np.int16)
        """By slot."""
        self.events: dict[int, int] = {}
        """For each partition that is held, how many its targets have raised."""
        self.absorbed = asyncio.Event()

    @property
    def pipeline(self) -> Pipeline:
        return self._outlet.outbox.pipeline

    def rehearse(self) -> None:
        """Moving targets takes compiled code, which must not be made while leases run."""
        if not self.pipeline.config.scans:
            slices.join(self.pipeline, self.cut(0))
        self.pipeline.roster.forget(none := self._slots(0))
        self.pipeline.tracking.summarise(none)

    def take_on(self, partition: int, part: Pipeline | None, events: int) -> None:
        """Only the newest posteriors go out, until what the last owner had not saved is absorbed again."""
        pipeline, raised = self.pipeline, self.pipeline.roster.raised
        ended = [*part.roster.events] if part else []
        if part and pipeline.config.scans:
            self._replace(part)
        elif part:
            self._partitions[slices.join(pipeline, part)] = partition
        for event in ended:
            self.pipeline.roster.announce_end(event["id"], event["t"], event["reason"])
        self.events[partition] = events
        self.pipeline.posteriors.backlog.merge(self._slots(partition))
        self._number_events(raised)

    def give_up(self, partition: int) -> None:
        if self.events.pop(partition, None) is None:
            return
        if self.pipeline.config.scans:
            self._replace(slices.blank(self.pipeline, 0))
        else:
            self.pipeline.roster.forget(self._slots(partition))
        self._partitions[self._partitions == partition] = _NONE

    def cut(self, partition: int) -> Pipeline:
        return self.pipeline if self.pipeline.config.scans else slices.cut(self.pipeline, self._slots(partition))

    def bundle(self, largest: int, source: str, arrivals: Sequence[bundles.Arrival]) -> dict[int, list[bytes]]:
        try:
            bundled, refusals = bundles.bundle(self.pipeline, source, arrivals, self._plan.partitions, largest)
        except Exception:
            self._note_fault(len(arrivals))
            return {}
        self._reject(refusals)
        return bundled

    def absorb(self, partition: int, payloads: list[bytes], marks: dict[str, int]) -> None:
        raised = self.pipeline.roster.raised
        try:
            slots, refusals = bundles.absorb(self.pipeline, payloads, marks)
        except Exception:
            self._note_fault(len(payloads))
        else:
            self._partitions[slots[slots >= 0]] = partition
            self._reject(refusals)
        self._number_events(raised)
        self.absorbed.set()
        self._outlet.flush()

    def expire(self) -> None:
        raised = self.pipeline.roster.raised
        self.pipeline.expire()
        self._number_events(raised)

    async def confirmed(self, raised: int) -> None:
        while self.pipeline.roster.confirmed < raised:
            await asyncio.sleep(0.02)

    async def room_for_events(self) -> None:
        await self.confirmed(self.pipeline.roster.raised - MOST_EVENTS)

    def _slots(self, partition: int) -> Integers:
        held = self.pipeline.roster.occupied()
        return held if self.pipeline.config.scans else held[self._partitions[held] == partition]

    def _replace(self, new: Pipeline) -> None:
        """A scene moves whole. The worker's own counts, its unsent events and the fleet's model stay."""
        old = self.pipeline
        carry_counts(old, new)
        if new.tracking.parameters.version < old.tracking.parameters.version:
            new.tracking.adopt(old.tracking.parameters)
        self._outlet.outbox.pipeline = new

    def _number_events(self, raised_before: int) -> None:
        """Within their partitions, so that a new owner repeats one under the same number."""
        roster = self.pipeline.roster
        for event in reversed([*itertools.islice(reversed(roster.events), roster.raised - raised_before)]):
            partition = partition_of(event["id"], self._plan.partitions)
            self.events[partition] = self._outlet.outbox.renumbered[event["seq"]] = self.events[partition] + 1

    def _reject(self, refusals: list[Refusal]) -> None:
        for refusal in refusals:
            self._outlet.outbox.reject(refusal, time.time())

    def _note_fault(self, messages: int) -> None:
        # They are stored, and would end each worker that took them in turn.
        log.exception("an internal fault cost up to %d messages", messages)
        self._incidents["fault"] += 1
        self.pipeline.inbox.clear()
