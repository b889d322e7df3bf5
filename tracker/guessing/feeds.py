"""A whole proposal for a sample: a known feed's preset if one fits, and else a guess."""

import re

import numpy as np

from tracker.config.feed import Feed
from tracker.config.presets import model_suited_by, preset_names
from tracker.errors import TrackerError
from tracker.guessing import vocabulary
from tracker.guessing.columns import FIELD_KEYS, Guesser
from tracker.guessing.proposal import Proposal
from tracker.guessing.sample import Sample
from tracker.ingest.mapping import FeedMapping, Mapped
from tracker.ingest.rows import Table
from tracker.ingest.spellings import folded
from tracker.topics import Topics, covers

_MOST_PLACES, _IDS_SHOWN = 64, 5
_SCAN_MODELS = {"camera": {"left", "top", "width", "height"}, "points": {"x", "y"}}


def propose(sample: Sample, proposal: Proposal, told: dict[str, list[str]], topic: str | None) -> str:
    """`proposal` holds what the user has set. Returns what the proposed config makes of the sample, in words."""
    if not told and _propose_for_scans(sample, proposal):
        return f"the sample has {len(sample.scans):,} scans"
    if topic and _recognise_quiet(sample, proposal, told, topic):
        return "no position arrived, so the config is untried; `trackerd record` and `trackerd check` can try it"
    if topic and not sample.letters:
        raise TrackerError("nothing arrived; check the topic, or pass more --seconds")
    if not len(sample.rows):
        found = f" under {', '.join(sample.names):.400}" if sample.names else ""
        raise TrackerError(f"found no rows or messages{found}" + f"; {sample.complaint}" * bool(sample.complaint))
    for name in (name for fields in told.values() for name in fields if sample.rows.column(name) is None):
        raise TrackerError(f"--field: found no {name!r} among {', '.join(sample.names):.400}")
    if not _recognise(sample, proposal, told, topic):
        Guesser(sample, proposal, told).guess()
        if sample.topics and not all(map(Topics("").holds_observations, sample.topics)):
            proposal.set("topics", _topics(sample, topic))
    feed = Feed.model_validate(proposal.table())
    mapped, usable = _try(sample, feed)
    if not usable:
        reasons = [reason for _, reason in mapped.faults.values()]
        raise TrackerError(f"no row can be read: {[*reasons, sample.complaint][0]}")
    if feed.sensor and not feed.at:
        proposal.unplaced = sorted({str(mapped.columns["sensor"][row]) for row in usable})[:_MOST_PLACES]
        proposal.notes.append("Give each sensor's position, in metres, under [feed.places]; until then it is refused.")
    _drop_what_goes_without_saying(sample, proposal)
    return _summary(sample, mapped, usable)


def _summary(sample: Sample, mapped: Mapped, usable: list[int]) -> str:
    ids = list(dict.fromkeys(str(mapped.columns["id"][row]) for row in usable))
    shown = ", ".join([f"{id!r:.60}" for id in ids[:_IDS_SHOWN]] + ["..."] * (len(ids) > _IDS_SHOWN))
    targets = f"{len(ids):,} target{'s' * (len(ids) != 1)} in all: {shown}"
    text = f"of {mapped.count:,} rows in the sample, {len(usable):,} can be read, with {targets}"
    for row, (outcome, reason) in mapped.faults.items():
        if outcome != "ignored":
            return f"{text}; {sample.rows.envelope(row).source}: {reason}"
    return text


def _propose_for_scans(sample: Sample, proposal: Proposal) -> bool:
    """Whether they are scans whose detections have no ids. Raises if no preset takes them as they are."""
    names = {name for scan in sample.scans for each in scan if isinstance(each, dict) for name in each}
    if len(sample.scans) <= len(sample.letters) / 2 or any(vocabulary.id_rank(str(name)) for name in names):
        return False
    fitting = [model for model, values in _SCAN_MODELS.items() if values <= names]
    if not fitting or (sample.topics and not all(map(Topics("").holds_observations, sample.topics))):
        raise TrackerError(
            "these are scans, and no preset reads them as they are; write the config by docs/choosing-a-model.md"
        )
    proposal.choose(fitting[0], "for scans of detections that have no ids")
    return True


def _try(sample: Sample, feed: Feed) -> tuple[Mapped, list[int]]:
    """The sample as this feed reads it, and the rows that have an id, a time and a first value."""
    mapped = FeedMapping(feed, list(feed.values)).apply(sample.rows if feed.each == sample.each else sample.rows[:0])
    known = np.isfinite(mapped.columns[next(name for name, fields in feed.values.items() if fields)])
    return mapped, [row for row in np.flatnonzero(known).tolist() if row not in mapped.faults]


def _recognise(sample: Sample, proposal: Proposal, told: dict[str, list[str]], topic: str | None) -> bool:
    """On its own topics a preset need only read the messages. Elsewhere they must hold its id and time too."""
    for name in preset_names("feeds") if sample.letters else ():
        feed = Feed(preset=name)
        topics = Topics("", feed.topics)
        at_home = [row for row in range(len(sample.rows)) if topics.is_feed(sample.rows.envelope(row).topic or "")]
        if not (at_home or (feed.t and {*feed.t, *(feed.id or ())} <= {*sample.rows.names()})):
            continue
        mapped, usable = _try(sample, feed)
        meant = {row for row in at_home or range(mapped.count) if mapped.faults.get(row, ("",))[0] != "ignored"}
        if len(meant & {*usable}) <= len(meant) / 4:
            continue
        narrower = topic and not any(covers(topic, each) for each in feed.topics)
        if sample.topics and (narrower or not at_home):
            proposal.set("topics", _topics(sample, topic))
        _adopt(proposal, name, told, "by its topics and fields" if at_home else "by its fields")
        return True
    return False


def _recognise_quiet(sample: Sample, proposal: Proposal, told: dict[str, list[str]], topic: str) -> bool:
    """A known feed's topic, on which no position came: a phone at rest may send none for hours."""
    feeds = {name: Feed(preset=name) for name in preset_names("feeds")}
    # A filter that begins with a wildcard names no feed in particular.
    known = [
        name
        for name, feed in feeds.items()
        if topic[0] not in "+#" and any(covers(topic, each) or covers(each, topic) for each in feed.topics)
    ]
    if len(known) != 1:
        return False
    feed = feeds[known[0]]
    if sample.letters:
        # What came must be the feed's other kinds of message.
        stated = feed.only and all(any(sample.cells(name)) for name in feed.only)
        if not stated or [fault[0] for fault in _try(sample, feed)[0].faults.values()].count("ignored") < len(
            sample.rows
        ):
            return False
    if not any(covers(topic, each) for each in feed.topics):
        proposal.set("topics", topic)
    _adopt(proposal, known[0], told, "by its topic alone")
    return True


def _adopt(proposal: Proposal, preset: str, told: dict[str, list[str]], reason: str) -> None:
    proposal.set("preset", preset, reason)
    for role, fields in told.items():
        proposal.set(role if role in FIELD_KEYS else f"values.{role}", fields or "")
    proposal.choose(model_suited_by(preset), f"suits {preset}")


def _topics(sample: Sample, listened_to: str | None) -> str:
    """The narrowest filter that has them all, unless the user has named one."""
    if listened_to and listened_to != "#":
        return listened_to
    split = [topic.split("/") for topic in sample.topics]
    levels = [each[0] if len({*each}) == 1 else "+" for each in zip(*split, strict=False)]
    common = "/".join(levels + ["#"] * (len({*map(len, split)}) > 1))
    return re.sub(r"(\+/)+#$", "#", common)


def _drop_what_goes_without_saying(sample: Sample, proposal: Proposal) -> None:
    """Data in the tracker's own names and units need no mapping, nor does a format that fixes its own."""
    feed, table = proposal.feed, sample.rows if isinstance(sample.rows, Table) else None
    spell = folded if table else str

    def is_plain(key: str) -> bool:
        if key.startswith("units."):
            return feed[key] in ("m", "m/s")
        own = {"accuracy": "std"}.get(key, key.removeprefix("values."))
        return spell(str(feed[key])) == own or (key, feed[key]) == ("id", "")

    # A field that was left out would be read if nothing were named.
    left_out = {"id", "speed", "course", "std"} & {*map(spell, sample.names)} - {
        spell(str(each)) for each in feed.values()
    }
    shaping = [key for key in feed if key not in ("sort", "time_zone", "date_order") and not key.startswith("unknown.")]
    if table and table.header.standard:
        proposal.notes.clear()
    elif left_out or not all(map(is_plain, shaping)):
        return
    for key in shaping:
        del feed[key]
    proposal.notes.append("The data have the tracker's own names and units, and need no mapping.")
