"""The true states that tracks are held against, read as observations are."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tracker.config.feed import Feed
from tracker.gathering import Growing, Numbering, Part
from tracker.ingest.ids import id_text
from tracker.ingest.inbox import Inbox
from tracker.ingest.mapping import Mapped
from tracker.scoring.series import Series
from tracker.sources import Sources
from tracker.topics import Topics

log = logging.getLogger(__name__)

_STATE = "state"
_AT_ONCE = 4096
_LIMITS, _LARGEST = {"lat": 90.0, "lon": 360.0, "t": 1e11}, 1e15


def read_truth(path: Path, feed: Feed | None, tracks: Series) -> Series:
    """Those of the tracks' components that the file has, and their state."""
    names = [*tracks.values, _STATE] if tracks.labels else [*tracks.values]
    inbox = Inbox(Topics("", feed.topics if feed else ()), feed, names, {_STATE})
    sources, ids, labels, refused = Sources(inbox, [path]), Numbering(), Numbering(), Counter[str]()
    whole = Growing()
    for _ in sources.fill(_AT_ONCE):
        mapped, rows = inbox.take(_AT_ONCE)
        columns = _columns(mapped, names, ids, labels)
        for passed in inbox.take_passed():
            refused[passed.outcome] += 1
            sources.show(*passed)
        sources.show_faults(mapped, rows)
        refused.update(outcome for outcome, _ in mapped.faults.values())
        whole.add({name: np.delete(column, list(mapped.faults)) for name, column in columns.items()})
    target, t, state = whole.take("id"), whole.take("t"), whole.take(_STATE)
    values = {name: each for name in names if name != _STATE and not np.isnan(each := whole.take(name)).all()}
    if not (len(t) and (values or labels)):
        raise sources.nothing_usable(" ".join(f"{key}={count}" for key, count in refused.items()) or "no values")
    if count := refused.total() - refused["ignored"]:
        log.warning("rows of the truth that are left out: %d", count)
    return Series([*ids], target, t, values, [*labels], state if labels else None).ordered()


def _columns(mapped: Mapped, names: Sequence[str], ids: Numbering, labels: Numbering) -> Part:
    given, absent = mapped.columns, np.full(mapped.count, np.nan)
    columns = {name: given.get(name, absent) for name in ("t", *names) if name != _STATE}
    for name, column in columns.items():
        for row in np.flatnonzero(abs(column) > (limit := _LIMITS.get(name, _LARGEST))).tolist():
            hint = "; is it in milliseconds?" * (name == "t")
            mapped.faults.setdefault(row, ("bad_value", f"{name} is beyond {limit:g}, at {column[row]:g}{hint}"))
    states = [None if each is None else str(each) for each in given.get(_STATE) or [None] * mapped.count]
    return columns | {"id": ids.of(mapped.each(id_text, given["id"], "bad_id")), _STATE: labels.of(states)}
