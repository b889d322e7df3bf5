"""`trackerd check`, on where a feed takes each value from."""

from collections.abc import Iterator

from tracker.config.feed import Feed
from tracker.ingest.inbox import Inbox
from tracker.pipeline import topics_of
from tracker.tracking import Tracking

_ACCURACIES = {"std": "a standard deviation", "variance": "a variance", "r68": "a 68% radius", "r95": "a 95% radius"}


def explain_feed(tracking: Tracking, inbox: Inbox) -> Iterator[str]:
    mapping, feed, named = inbox.mapping, inbox.mapping.feed, tracking.named
    yield f"Listens to {', '.join(topics_of(named.config).inputs)}."
    if feed.is_foreign and not feed.topics:
        yield "[feed] names no topics, so its fields are read only from files."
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
    if named.lacks_places:
        yield "Refuses readings with no `at` until their sensors' positions are in [feed.places]."


def _adjustments(feed: Feed, name: str) -> str:
    unit, codes = feed.units.get(name.lower()), feed.unknown.get(name.lower())
    parts = [f", in {unit}" if isinstance(unit, str) else f", times {unit}" if unit else ""]
    parts.append(f"; unknown if {' or '.join(map(str, codes))}" if codes else "")
    return "".join(parts)
