"""A whole proposal for a sample: a known feed's preset if one fits, and else a guess."""

import re

import numpy as np

from tracker.config.feed import Feed
from tracker.config.presets import preset_names
from tracker.errors import TrackerError
from tracker.guessing import vocabulary
from tracker.guessing.columns import FIELD_KEYS, Guesser, model_for_readings
from tracker.guessing.proposal import Proposal
from tracker.guessing.sample import Sample
from tracker.ingest.mapping import Mapped, Mapping
from tracker.ingest.rows import Table
from tracker.ingest.spellings import folded
from tracker.topics import Topics, covers

_MOST_PLACES = 64
_SCAN_MODELS = {"camera": {"left", "top", "width", "height"}, "points": {"x", "y"}}


def propose(sample: Sample, proposal: Proposal, told: dict[str, list[str]], topic: str | None) -> tuple[int, int, int]:
    """`proposal` holds what the user has set. Returns the sample's rows, how many are usable, and their targets."""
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
        proposal.notes.append("Give each sensor's position, in metres, under [feed.places].")
    _drop_what_goes_without_saying(sample, proposal)
    return mapped.count, len(usable), len({str(mapped.columns["id"][row]) for row in usable})


def propose_for_scans(sample: Sample, proposal: Proposal) -> bool:
    """Whether they are scans whose detections have no ids. Raises if no preset takes them as they are."""
    names = {name for scan in sample.scans for each in scan if isinstance(each, dict) for name in each}
    if len(sample.scans) <= len(sample.letters) / 2 or any(vocabulary.id_rank(str(name)) for name in names):
        return False
    fitting = [model for model, values in _SCAN_MODELS.items() if values <= names]
    if not fitting or (sample.topics and not all(map(Topics("").holds_observations, sample.topics))):
        raise TrackerError(
            "these are scans, and no preset reads them as they are; write the config by docs/choosing-a-model.md"
        )
    if not proposal.model:
        proposal.model, proposal.reasons["model"] = fitting[0], "for scans of detections that have no ids"
    return True


def _try(sample: Sample, feed: Feed) -> tuple[Mapped, list[int]]:
    """The sample as this feed reads it, and the rows that have an id, a time and a first value."""
    mapped = Mapping(feed, list(feed.values)).apply(sample.rows if feed.each == sample.each else sample.rows[:0])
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
        proposal.set("preset", name, "by its topics and fields" if at_home else "by its fields")
        narrower = topic and not any(covers(topic, each) for each in feed.topics)
        if sample.topics and (narrower or not at_home):
            proposal.set("topics", _topics(sample, topic))
        for role, fields in told.items():
            proposal.set(role if role in FIELD_KEYS else f"values.{role}", fields or "")
        if not proposal.model:
            proposal.model, proposal.reasons["model"] = _model_for(feed), f"suits {name}"
        return True
    return False


def _model_for(feed: Feed) -> str:
    kind = vocabulary.kind_of_target([*(feed.id or ()), *(name for fields in feed.values.values() for name in fields)])
    # A distance that comes with a signal strength was worked out from it.
    return kind or "land" if "lat" in feed.values else model_for_readings(None, feed.values.get("rssi"), kind)[0]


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
