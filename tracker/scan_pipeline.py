"""The pipeline of a tracker that takes scans."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from engine.association.naming import UNPLACED
from engine.batch import taken
from engine.readings import LAST_ABSORBED, TIME, Outcome
from engine.structs import Flags, Matrix
from tracker.config.named import NamedModel
from tracker.config.schema import Config
from tracker.errors import ObservationError
from tracker.ingest.batches import Batch
from tracker.ingest.fields import read_at
from tracker.ingest.inbox import Passed
from tracker.ingest.rows import Rows, Table
from tracker.ingest.scans import RawScan, ScanInbox
from tracker.pipeline import ROWS_AT_ONCE, Pipeline, Refusal
from tracker.publish.backlog import Waiting
from tracker.publish.columns import Columns
from tracker.publish.queue import PosteriorQueue
from tracker.scanning import COASTING, EXISTENCE, Scanning, new_look


class ReadScan(NamedTuple):
    look: Matrix
    batch: Batch
    source: str
    rows: Rows


class _TrackQueue(PosteriorQueue):
    def _describe(self, run: Waiting, now: float) -> Columns:
        return super()._describe(run, now) | {"existence": run.summaries[:, EXISTENCE]}

    def _lost_and_coasting(self, run: Waiting, now: float) -> tuple[Flags, Flags]:
        """In a file, the lines of many scans wait together, and none is of a track that was lost then."""
        lost, coasting = super()._lost_and_coasting(run, now)
        return lost & (not math.isnan(now)), coasting | (run.summaries[:, COASTING] > 0)


class ScanPipeline(Pipeline):
    """A scan counts once, by its outcome; so does each detection that is refused."""

    tracking: Scanning
    inbox: ScanInbox
    _queue_type = _TrackQueue
    _detections = _refused = 0

    @property
    def any_usable(self) -> bool:
        return super().any_usable and not 0 < self._refused == self._detections

    def advance(self, now: float = math.nan, most: int = ROWS_AT_ONCE) -> list[Refusal]:
        refusals, work = list[Refusal](), 0
        for scan in self.read_scans():
            refusals += self.absorb_scan(scan, now, most)
            if (work := work + 1 + len(scan.rows) + len(self.tracking.shown())) >= ROWS_AT_ONCE:
                break
        return self.passed() + refusals

    def read_scans(self) -> Iterator[ReadScan]:
        """Those that cannot be read join the inbox's passed."""
        while raw := self.inbox.take_scan():
            if isinstance(scan := self._read(raw), Passed):
                self.inbox.add(scan)
            else:
                yield scan

    def absorb_scan(self, scan: ReadScan, now: float = math.nan, most: int = ROWS_AT_ONCE) -> list[Refusal]:
        tracking = self.tracking
        outcome, refusals = self.account(scan, partial(tracking.scan, now=now), most)
        if outcome <= LAST_ABSORBED:
            self.clock_offset.note(now, scan.look[TIME])
            self._publish(now)
            tracking.refit_if_due()
            if crowded := int(tracking.names.tally[UNPLACED]):
                reason = f"{crowded:,} tracks find no place, and are not reported; raise targets.capacity"
                self.inbox.pass_over("at_capacity", reason, scan.source)
        return refusals

    def account(
        self, scan: ReadScan, judge: Callable[[Matrix, Batch], Outcome], most: int
    ) -> tuple[Outcome, list[Refusal]]:
        """Count what the judge makes of a scan and of its detections."""
        batch, rows = scan.batch, scan.rows
        try:
            outcome = judge(scan.look, batch)
            reason = self.tracking.reason(scan.look, outcome) if outcome > LAST_ABSORBED else ""
        except ObservationError as error:
            outcome, reason = Outcome.BAD_VALUE, str(error)
        self.tally[outcome] += 1
        if reason:
            return outcome, [Refusal(outcome, reason, scan.source)]
        self._detections += len(batch.outcomes)
        if not (refused := batch.outcomes > LAST_ABSORBED).any():
            return outcome, []
        if isinstance(rows, Table):
            # A row with only a time is how a table says that a scan was empty.
            batch.outcomes[batch.outcomes == Outcome.NO_VALUES] = Outcome.IGNORED
        self.count(batch.outcomes[refused])
        self._refused += int(refused.sum())
        return outcome, self.refused_rows(batch, lambda row: rows.envelope(row).source, most)

    def _read(self, raw: RawScan) -> ReadScan | Passed:
        reader = self.tracking.reader
        try:
            self.tracking.check_size(len(raw.detections))
            head, detections = raw.mapped()
            if head.faults:
                return Passed(*head.faults[0], raw.source)
            given = {name: column[0] for name, column in head.columns.items()}
            sensor, at = reader.read_sensor(given.get("sensor")), read_at(given.get("at"))
        except ValueError as error:
            return Passed("bad_value", str(error), raw.source)
        look = new_look(given["t"], sensor, at, given["heading"])
        return ReadScan(look, reader.read_detections(detections), raw.source, raw.detections)

    def _publish(self, now: float) -> None:
        tracking, roster, shown, lost = self.tracking, self.roster, self.tracking.shown(), self.tracking.lost()
        roster.end(tracking.ended(), "gone")
        if len(shown):
            ids, summaries = tracking.ids[shown], tracking.summarise(shown)
            marked = np.where(tracking.names.reports["new"][shown], taken(shown), shown)
            applied = np.full(len(shown), Outcome.APPLIED, np.uint8)
            slots = self._note(ids, applied, marked, summaries, now)
            self.posteriors.add(Waiting(slots, ids, np.full(len(slots), tracking.parameters.version), summaries), now)
        if len(lost) and len(losing := lost[~roster.lost[lost]]):
            roster.lose(losing)
            # A retained posterior must say that its track is lost. In a file, the track's lines just stop.
            self.posteriors.backlog.refresh(losing[:0] if math.isnan(now) else losing)


def pipeline_of(config: Config, *, refits_inline: bool, like: NamedModel | None = None) -> Pipeline:
    return (ScanPipeline if config.scans else Pipeline)(config, refits_inline=refits_inline, like=like)
