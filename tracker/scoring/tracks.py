"""Posteriors, gathered a batch at a time into tracks and forecasts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tracker.gathering import Growing, Numbering, Part
from tracker.scoring.series import Series

NORMAL_95 = 1.959964
"""A state with no position has no `r95`, and is judged by so many standard deviations of its first component."""


@dataclass(frozen=True)
class Tracks:
    present: Series
    forecasts: dict[float, Series]
    """By horizon. Each row's time is the one that it forecasts."""
    from_scans: bool


class TracksBuilder:
    def __init__(self) -> None:
        self.ids, self.labels, self.components = Numbering(), Numbering(), dict[str, None]()
        self.from_scans = False
        self._by_horizon = defaultdict[float, Growing](Growing)

    def add(self, dt: float, part: Part, states: Sequence[str | None] | None = None) -> None:
        """Estimates for `dt` after their `t`: `target`, `r95`, ("mean", name) and ("probs", label)."""
        keys = [key for key in part if isinstance(key, tuple)]
        self.components |= dict.fromkeys(name for kind, name in keys if kind == "mean")
        self.labels.of([name for kind, name in keys if kind == "probs"])
        self._by_horizon[dt].add(part | ({"state": self.labels.of(states)} if states else {}))

    def build(self) -> Tracks | None:
        """None if nothing was added."""
        if not self._by_horizon:
            return None
        present = self._take(0.0)
        ahead = {dt: self._take(dt) for dt in sorted(self._by_horizon)}
        return Tracks(present, {dt: replace(each, t=each.t + dt) for dt, each in ahead.items()}, self.from_scans)

    def _take(self, dt: float) -> Series:
        column = self._by_horizon.pop(dt).take
        values = {name: column(("mean", name)) for name in self.components}
        probs = np.column_stack([column(("probs", name)) for name in self.labels]) if self.labels else None
        state, r95 = None if dt or not self.labels else column("state"), column("r95")
        return Series([*self.ids], column("target"), column("t"), values, [*self.labels], state, probs, r95).ordered()
