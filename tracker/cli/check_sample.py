"""`trackerd check`, on how a sample is read."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from engine.readings import TIME, VALUES, Outcome
from engine.screening import check
from tracker.config.schema import Config
from tracker.ingest.inbox import Inbox
from tracker.pipeline import ROWS_AT_ONCE, format_counts
from tracker.publish.encoding import ENCODERS
from tracker.scan_pipeline import ScanPipeline
from tracker.sources import Sources
from tracker.tracking import Tracking

_SHOWN_OF_A_FAULT = 3


def explain_sample(tracking: Tracking, inbox: Inbox, path: Path, most: int) -> Iterator[str]:
    """The first rows, and then the first few of each fault. Nothing is tracked, so nothing is late or an outlier."""
    sources, counts, targets = Sources(inbox, [path], bar=False), Counter[str](), set[str]()

    def refuse(outcome: str, reason: str, source: str) -> Iterator[str]:
        counts[outcome] += 1
        return _fault(sources, outcome, reason, source, anyway=counts.total() <= most)

    for _ in sources.fill(ROWS_AT_ONCE):
        mapped, rows = inbox.take(ROWS_AT_ONCE)
        batch = tracking.reader.read_mapped(mapped)
        check(tracking.limits, batch.readings, batch.outcomes)
        for row, code in enumerate(batch.outcomes.tolist()):
            if code == Outcome.APPLIED:
                targets.add(batch.ids[row])
                counts["usable"] += 1
                if counts.total() <= most:
                    yield f"{rows.envelope(row).source}: {ENCODERS['json'](mapped.observation(row)).decode()}"
            else:
                yield from refuse(
                    Outcome(code).name.lower(), tracking.reader.reason(batch, row), rows.envelope(row).source
                )
        for passed in inbox.take_passed():
            yield from refuse(*passed)
    if not targets:
        raise sources.nothing_usable(format_counts(counts))
    yield f"{format_counts(counts)} targets={len(targets)}"


def explain_scans(config: Config, path: Path, most: int) -> Iterator[str]:
    """The first scans, and the first few of each fault. Nothing is tracked, so nothing is late."""
    pipeline = ScanPipeline(config, refits_inline=False)
    sources, tracking, detections = Sources(pipeline.inbox, [path], bar=False), pipeline.tracking, 0
    for _ in sources.fill(ROWS_AT_ONCE):
        refusals = []
        for scan in pipeline.read_scans():
            before = pipeline.tally[Outcome.APPLIED]
            refusals += pipeline.account(scan, tracking.prepare, _SHOWN_OF_A_FAULT)[1]
            if pipeline.tally[Outcome.APPLIED] > before:
                usable = scan.batch.readings[VALUES:, scan.batch.outcomes == Outcome.APPLIED]
                detections += usable.shape[1]
                first = zip(tracking.named.values, usable[:, :1].ravel().tolist(), strict=False)
                values = " ".join(f"{value.name}={number:g}" for value, number in first if number == number)
                if before < most:
                    head = f"{scan.source}: t={scan.look[TIME, 0]:.15g}, {usable.shape[1]} detections"
                    yield head + f", the first {values}" * bool(values)
        for outcome, reason, source, _id in refusals + pipeline.passed():
            yield from _fault(sources, outcome.name.lower(), reason, source)
    counts = {"usable" if name == "applied" else name: count for name, count in pipeline.counts().items()}
    if "usable" not in counts:
        raise sources.nothing_usable(format_counts(counts))
    yield f"{format_counts(counts)} detections={detections}"


def _fault(sources: Sources, outcome: str, reason: str, source: str, *, anyway: bool = False) -> Iterator[str]:
    if sources.note(outcome, reason, source) <= _SHOWN_OF_A_FAULT or anyway:
        yield f"{source}: {outcome}: {reason}"
