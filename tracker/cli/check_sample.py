"""`trackerd check`, on how input is read."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from engine.readings import TIME, VALUES, Outcome
from engine.screening import check
from tracker.config.feed import Feed
from tracker.config.schema import Config
from tracker.ingest.inbox import Inbox
from tracker.pipeline import ROWS_AT_ONCE, format_counts, topics_of, unplaced
from tracker.publish.encoding import ENCODERS
from tracker.scan_pipeline import ScanPipeline
from tracker.sources import Sources
from tracker.tracking import Tracking

_SHOWN_OF_A_FAULT = 3
_ACCURACIES = {"std": "a standard deviation", "variance": "a variance", "r68": "a 68% radius", "r95": "a 95% radius"}


def explain_feed(tracking: Tracking, inbox: Inbox) -> Iterator[str]:
    mapping, feed, named = inbox.mapping, inbox.mapping.feed, tracking.named
    yield f"Listens to {', '.join(topics_of(named.config).inputs)}."
    if feed.is_foreign and not feed.topics:
        yield "[feed] names no topics, so it serves only files."
    if not named.config.feed:
        return
    if feed.each:
        yield f"Each entry of {feed.each} is one {'detection' if named.views else 'observation'}."
    for name, codes in feed.only.items():
        yield f"Ignores all but those where {name} is {' or '.join(map(str, codes))}."
    if feed.needs:
        yield f"Ignores those without {' and '.join(feed.needs)}."
    time = " and ".join(mapping.t) or "the time of arrival"
    time += f" less {feed.age}" * bool(feed.age) + f", plus {feed.time_offset_seconds:g} s" * bool(
        feed.time_offset_seconds
    )
    read = {"id": "" if named.views else " / ".join(mapping.id) or "the topic, or the file's name", "t": time}
    read |= {name: ", or else ".join(fields) or "nothing" for name, fields in mapping.values.items()}
    read |= {"sensor": " / ".join(feed.sensor or ()), "at": ", ".join(feed.at or ["feed.places"] * bool(feed.places))}
    read["heading"] = feed.heading
    read["accuracy"] = f"{feed.accuracy}, {_ACCURACIES[feed.accuracy_is]}" * bool(feed.accuracy)
    for name, source in read.items():
        if source:
            yield f"  {name:<9}from {source}{_adjustments(feed, name)}"
    if unused := feed.values.keys() - {name.lower() for name in named.value_names}:
        yield f"The model has no {' or '.join(sorted(unused))}, so that is not used."
    if complaint := unplaced(named):
        yield f"{complaint}."


def _adjustments(feed: Feed, name: str) -> str:
    unit, codes = feed.units.get(name.lower()), feed.unknown.get(name.lower())
    parts = [f", in {unit}" if isinstance(unit, str) else f", times {unit}" if unit else ""]
    parts.append(f"; unknown if {' or '.join(map(str, codes))}" if codes else "")
    return "".join(parts)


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
