"""Many targets' states over time, as arrays: tracks, forecasts, fixes or the truth. It needs no engine."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
Indices = NDArray[np.int64]

SAME_INSTANT = 5.01e-4
"""Seconds. A file's stamps are often rounded to the millisecond."""
_USUAL_STEPS = 3


class Between(NamedTuple):
    """For each of some `rows` asked for: the samples on either side of it, and its share of the way."""

    rows: Indices
    before: Indices
    after: Indices
    share: Numbers

    def of(self, samples: Numbers) -> Numbers:
        first, last = samples[self.before], samples[self.after]
        return np.asarray(first + ((last - first).T * self.share).T)


@dataclass(frozen=True)
class Series:
    """Rows in order of target and then of time, with at most one for each of those. NaN is what is not given."""

    ids: list[str]
    target: Indices
    """Each row's place in `ids`."""
    t: Numbers
    values: dict[str, Numbers]
    """The components of the state."""
    labels: list[str] = field(default_factory=list)
    state: Indices | None = None
    """Each row's place in `labels`, or -1."""
    probs: Numbers | None = None
    r95: Numbers | None = None

    def ordered(self) -> "Series":
        """Of rows with the same target and time, the last counts."""
        order = np.lexsort((self.t, self.target))
        is_last = np.append((np.diff(self.target[order]) != 0) | (np.diff(self.t[order]) != 0), True)
        return self[order[is_last[: len(order)]]]

    def __len__(self) -> int:
        return len(self.t)

    def __getitem__(self, rows: NDArray[Any]) -> "Series":
        arrays: Any = {name: getattr(self, name) for name in ("target", "t", "state", "probs", "r95")}
        chosen = {name: each[rows] for name, each in arrays.items() if each is not None}
        return replace(self, values={name: each[rows] for name, each in self.values.items()}, **chosen)

    def having(self, names: Sequence[str]) -> "Series":
        known = np.logical_and.reduce([np.isfinite(self.values[name]) for name in names])
        return self if known.all() else self[known]

    def places(self, axes: Sequence[str]) -> Numbers:
        """(row, axis) in metres. Those on the Earth are from its centre, so that no line or pole is special."""
        columns = [self.values[name] for name in axes]
        if axes[0] == "lat":
            from pyproj import Transformer

            lat, lon, height = [*columns, np.zeros(len(self))][:3]
            columns = list(Transformer.from_crs("EPSG:4979", "EPSG:4978").transform(lat, lon, height))
        return np.column_stack(columns)

    @cached_property
    def steps(self) -> Numbers:
        """Seconds from each row to its target's next; infinite for the last."""
        return np.append(np.where(np.diff(self.target) == 0, np.diff(self.t), np.inf), np.inf)[: len(self)]

    def bridged(self, max_gap: float | None) -> NDArray[np.bool_]:
        """Whether one may interpolate from each row to the next. By default, over three of the target's usual steps."""
        if max_gap is not None:
            return self.steps <= max_gap
        counts = np.bincount(self.target, minlength=len(self.ids))
        medians = (counts.cumsum() - counts + (counts - 2).clip(0) // 2)[self.target]
        usual = self.steps[np.lexsort((self.steps, self.target))][medians]
        return np.asarray(np.isfinite(self.steps) & (self.steps <= _USUAL_STEPS * usual))

    def at(self, target: Indices, t: Numbers, max_gap: float | None) -> Between:
        """Those of the given targets and times that it has, or can interpolate."""
        # Complex numbers sort by their real parts first.
        before = np.searchsorted(self.target + 1j * self.t, target + 1j * (t + SAME_INSTANT), "right") - 1
        rows = np.flatnonzero(before >= 0)
        rows = rows[self.target[before[rows]] == target[rows]]
        before = before[rows]
        since = t[rows] - self.t[before]
        exact = since <= SAME_INSTANT
        share, known = np.where(exact, 0, since / self.steps[before]), exact | self.bridged(max_gap)[before]
        return Between(rows[known], before[known], (before + ~exact)[known], share[known])

    def during(self, times: Numbers, max_gap: float | None) -> tuple[Indices, Between]:
        """Every target that it has at each of these rising times. Returns the targets; the `rows` count the times."""
        first = np.searchsorted(times, self.t - SAME_INSTANT)
        ends = np.where(np.isfinite(self.steps), np.roll(self.t, -1) - SAME_INSTANT, np.inf)
        ends = np.where(self.bridged(max_gap), ends, np.minimum(ends, self.t + SAME_INSTANT))
        counts = (np.searchsorted(times, ends) - first).clip(0)
        rows = np.repeat(first - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
        target = np.repeat(self.target, counts)
        found = self.at(target, times[rows], max_gap)
        return target[found.rows], found._replace(rows=rows[found.rows])


def renumbered(numbers: Indices, names: Sequence[str], others: Sequence[str]) -> Indices:
    """Places in `names` as places in `others`, or -1."""
    places = {name: place for place, name in enumerate(others)}
    return np.array([*(places.get(name, -1) for name in names), -1], np.int64)[numbers]


def axes_of(names: Sequence[str]) -> list[str]:
    """The components that a posterior's `r95` is about; for a state with no position, its first."""
    for axes in ["lat", "lon", "alt"], ["lat", "lon"], ["x", "y", "z"], ["x", "y"], ["x"]:
        # A model's position is the components that lead its state, unless a tool has put the keys in another order.
        if {*axes} <= {*(names[: len(axes)] if "x" in names[:1] else names)}:
            return axes
    return list(names[:1])
