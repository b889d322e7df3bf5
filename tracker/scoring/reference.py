"""What tracks are held against, the truth, through the readers of observations."""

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

STATE = "state"
_AT_ONCE = 4096
LIMITS, LARGEST = {"lat": 90.0, "lon": 360.0, "t": 1e11}, 1e15


def read_series(paths: Sequence[Path], feed: Feed | None, names: Sequence[str]) -> tuple[Series, Counter[str]]:
    """The components of these `names` that the files have, and the rows that were refused, by outcome."""
    inbox = Inbox(Topics("", feed.topics if feed else ()), feed, names, {STATE})
    sources, ids, labels, refused = Sources(inbox, paths), Numbering(), Numbering(), Counter[str]()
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
    target, t, state = whole.take("id"), whole.take("t"), whole.take(STATE)
    values = {name: each for name in names if name != STATE and not np.isnan(each := whole.take(name)).all()}
    if not (len(t) and (values or labels)):
        raise sources.nothing_usable(" ".join(f"{key}={count}" for key, count in refused.items()) or "no values")
    return Series([*ids], target, t, values, [*labels], state if labels else None).ordered(), refused


def _columns(mapped: Mapped, names: Sequence[str], ids: Numbering, labels: Numbering) -> Part:
    given, absent = mapped.columns, np.full(mapped.count, np.nan)
    columns = {name: given.get(name, absent) for name in ("t", *names) if name != STATE}
    for name, column in columns.items():
        for row in np.flatnonzero(abs(column) > (limit := LIMITS.get(name, LARGEST))).tolist():
            hint = "; is it in milliseconds?" * (name == "t")
            mapped.faults.setdefault(row, ("bad_value", f"{name} is beyond {limit:g}, at {column[row]:g}{hint}"))
    states = [None if each is None else str(each) for each in given.get(STATE) or [None] * mapped.count]
    return columns | {"id": ids.of(mapped.each(id_text, given["id"], "bad_id")), STATE: labels.of(states)}
