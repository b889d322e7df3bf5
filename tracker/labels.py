"""Each target's steady zones and state under their names, and the events of their changes."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.bank import USED
from engine.structs import Codes, Flags, Integers, Matrix
from engine.summary import HEADER, TIME
from engine.zones.chances import unpack
from engine.zones.changes import CHANGE, ENTERS, INFERRED, LAST, OF_STATE, Labels, judge, show
from tracker.config.schema import Config
from tracker.publish.columns import Columns, Listed, Named, NameList
from tracker.tracking import Tracking
from tracker.zones import filled

_GNSS_SLACK = 5.0
"""Metres by which a receiver may be off for minutes."""
_CHANGES_AT_ONCE = 4096


class Labeller:
    def __init__(self, config: Config, tracking: Tracking) -> None:
        section, zones, named, capacity = config.events, tracking.zones, tracking.named, len(tracking.bank.tracks)
        self._bank, self._zones = tracking.bank, [shape.name for shape in tracking.shapes]
        self._states = named.shown_labels if section.states else ()
        self._state_names, self._zone_names = NameList(self._states), tracking.zone_names
        self.active = bool(self._zones or self._states)
        self.columns = slice(tracking.labels_column, tracking.labels_column + 1 + zones.listed)
        self._labels = Labels(
            zones=zones,
            layout=tracking.filter.layout,
            shares=named.shares if self._states else np.zeros((0, 0)),
            resting=tracking.describer.resting,
            column=self.columns.start,
            enter=section.enter,
            exit=section.exit,
            settle_seconds=section.settle_seconds,
            slack=_GNSS_SLACK * named.geodetic if section.slack is None else section.slack,
            state_seconds=section.state_seconds,
            longest_step=config.targets.lost_seconds,
            last=np.zeros(capacity * self.active, LAST),
            inside=np.zeros((capacity, zones.listed)),
            doubted=np.zeros((capacity, zones.listed)),
            changes=np.zeros(_CHANGES_AT_ONCE + 2 * len(self._zones), CHANGE),
            probs=np.zeros(len(self._states)),
        )
        if self.active:
            # Compiles both now, and not at the first observation.
            show(self._labels, none := np.zeros(0, np.int64), np.zeros((0, 0)))
            judge(self._labels, np.zeros((0, 0)), none, np.zeros(0, np.uint8), 0, 0.0)

    def judge(
        self, summaries: Matrix, slots: Integers, outcomes: Codes, stale_before: float
    ) -> dict[int, list[dict[str, Any]]]:
        """Write each row's labels into its summary. Returns the events by row, in time order and without their ids."""
        events, row = defaultdict[int, list[dict[str, Any]]](list), 0
        while self.active and row < len(slots):
            row, count = judge(self._labels, summaries, slots, outcomes, row, stale_before)
            for changed, kind, index, t, chance in self._labels.changes[:count].tolist():
                events[changed].append(
                    {"event": "enter" if kind & ENTERS else "exit", "t": t}
                    | ({"state": self._states[index]} if kind & OF_STATE else {"zone": self._zones[index]})
                    | ({"inferred": True} if kind & INFERRED else {"probability": round(chance, 4)})
                )
        if self._zones:
            self._show_unjudged(summaries, summaries[:, HEADER + TIME] < stale_before)
        for own in events.values():
            own.sort(key=lambda event: event["t"])
        return events

    def show(self, slots: Integers, summaries: Matrix) -> None:
        if self.active:
            show(self._labels, slots, summaries)
        if self._zones:
            self._show_unjudged(summaries, np.isnan(self._labels.last["t"][slots]))

    def _show_unjudged(self, summaries: Matrix, rows: Flags) -> None:
        """A stale posterior raises no event, and so leaves the labels. Yet it must not deny its own chances."""
        if not rows.any():
            return
        labels, shown = self._labels, slice(self.columns.start + 1, self.columns.stop)
        zones, chances = unpack(summaries[rows, labels.zones.column : labels.zones.column + labels.zones.listed])
        held = (zones[:, :, None] + 1 == summaries[rows, shown][:, None, :]).any(axis=2)
        inside = np.where((chances >= labels.enter) | (held & (chances > labels.exit)), zones + 1, np.inf)
        summaries[rows, shown] = np.nan_to_num(np.sort(inside, axis=1), posinf=0)

    def at_rest(self, summaries: Matrix) -> Flags | bool:
        resting = self._labels.resting
        if not (self._states and resting.any()):
            return False
        return np.isin(summaries[:, self.columns.start], np.flatnonzero(resting) + 1)

    def describe(self, summaries: Matrix) -> Columns:
        columns, numbers = dict[str, Any](), summaries[:, self.columns]
        if self._states:
            columns["state"] = Named(self._state_names, numbers[:, 0].astype(np.int64))
        if self._zones:
            columns["inside"] = Listed(self._zone_names, filled(numbers[:, 1:]).astype(np.int64))
            columns["zone"] = Named(self._zone_names, numbers[:, 1].astype(np.int64))
        return columns

    def arrays(self) -> Iterator[NDArray[Any]]:
        """For a checkpoint."""
        return (
            each[: self._bank.tally[USED]] for each in (self._labels.last, self._labels.inside, self._labels.doubted)
        )

    def take_over(self, old: "Labeller", kept: Integers, moved: Integers) -> None:
        """A target stays inside each zone that still has its name, until a posterior says otherwise."""
        before, after = old._labels, self._labels
        if not self.active:
            return
        if old.active:
            after.last[moved] = before.last[kept]
        if self._states != old._states:
            after.last["state"][moved] = after.last["rival"][moved] = 0
        if not old._zones:
            after.last["t"][moved] = math.nan
            return
        numbers = {name: number for number, name in enumerate(self._zones, 1)}
        renamed = np.array([np.inf, *(numbers.get(name, np.inf) for name in old._zones)])[
            before.inside[kept].astype(int)
        ]
        order = np.argsort(renamed, axis=1)[:, : after.zones.listed]
        after.inside[moved, : order.shape[1]] = np.nan_to_num(np.take_along_axis(renamed, order, 1), posinf=0)
        after.doubted[moved, : order.shape[1]] = np.take_along_axis(before.doubted[kept], order, 1)
