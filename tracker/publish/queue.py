"""Posteriors on their way out: let through by the policy, kept in the backlog, and described when they are taken."""

import math

import numpy as np

from engine import summary
from engine.structs import Flags, Integers
from tracker.config.schema import Config
from tracker.labels import Labeller
from tracker.publish.backlog import Backlog, Waiting
from tracker.publish.columns import Columns, Same, Sometimes
from tracker.publish.policy import Policy
from tracker.roster import Roster
from tracker.tracking import Detail, Tracking
from tracker.zones import chances_by_name

_NOT_ANY = np.zeros(1, bool)


class PosteriorQueue:
    """Where `now` is NaN, as in `replay`, there is no clock and so no policy: every posterior goes out."""

    def __init__(self, config: Config, tracking: Tracking, roster: Roster, labeller: Labeller) -> None:
        self._config, self._tracking, self._roster, self._labeller = config, tracking, roster, labeller
        self.backlog = Backlog(len(roster.ids))
        steady = slice(labeller.columns.start, tracking.summary_size - bool(config.scans))
        self._policy = Policy(config.output, tracking, roster, steady) if Policy.is_wanted(config.output) else None
        self._thinning = self._policy if self._policy and self._policy.thins else None

    def detail(self, now: float) -> Detail:
        """What `add` needs. Where only each target's newest posterior will go out, it is summarised then."""
        if not self.backlog.merging and (not self._thinning or math.isnan(now)):
            return Detail.ALL
        return Detail.PRESENT if self._labeller.active or self._config.output.dead_band else Detail.HEADER

    def add(self, run: Waiting, now: float) -> None:
        if self._thinning and not math.isnan(now):
            self.backlog.refresh(self._thinning.admit(run, now))
        else:
            self.backlog.add(run)

    def release(self, now: float) -> None:
        """A few times a second: queue what the policy has due."""
        if self._policy:
            self.backlog.refresh(self._policy.due(now))

    def take(self, most: int, now: float = math.nan) -> Columns:
        """The next posteriors; empty if there are none.

        With a clock, those of targets that have ended are passed over: they would stay on the broker for good.
        """
        roster, runs = self._roster, self.backlog.take(most)
        if runs and not math.isnan(now):
            run = Waiting.join(runs)
            runs = [run.part(run.ids == np.array([roster.ids[slot] for slot in run.slots.tolist()], object))]
            self.backlog.merged += len(run.slots) - len(runs[0].slots)
        taken = sum(len(run.slots) for run in runs)
        if len(slots := roster.begun(self.backlog.take_refreshed(most - taken))):
            runs.append(self._summarise(slots))
        elif not taken:
            return {}
        run = Waiting.join(runs)
        if self._policy and not math.isnan(now):
            self._policy.note_sent(run, now)
        return self._describe(run, now)

    def newest(self, slots: Integers, now: float) -> Columns:
        """The posteriors of these tracks, of which there must be some, as they would go out now."""
        return self._describe(self._summarise(slots), now)

    def _summarise(self, slots: Integers) -> Waiting:
        summaries = self._tracking.summarise(slots, self._policy.ahead(slots) if self._policy else 0.0)
        self._labeller.show(slots, summaries)
        ids = [self._roster.ids[slot] for slot in slots.tolist()]
        return Waiting.of(slots, ids, self._tracking.parameters.version, summaries)

    def _describe(self, run: Waiting, now: float) -> Columns:
        tracking, zones, labeller = self._tracking, self._tracking.zones, self._labeller
        columns = tracking.describer.posteriors(
            run.ids.tolist(),
            run.versions,
            tracking.horizons,
            run.summaries[:, : zones.column],
            labeller.at_rest(run.summaries),
        )
        for index, estimate in enumerate((columns, *columns.get("predictions", ())) if zones.listed else ()):
            packed = run.summaries[:, zones.column + index * zones.listed :][:, : zones.listed]
            estimate["zones"] = chances_by_name(tracking.zone_names, packed)
        if labeller.active:
            columns |= labeller.describe(run.summaries)
        lost, coasting = self._lost_and_coasting(run, now)
        if lost.any() or coasting.any():
            columns["status"] = np.where(lost, "lost", np.where(coasting, "coasting", "tracking")).tolist()
        if (stale := columns["t"] < now - self._config.time.stale_seconds).any():
            columns["stale"] = Sometimes(stale, Same(True))
        return columns

    def _lost_and_coasting(self, run: Waiting, now: float) -> tuple[Flags, Flags]:
        lost = self._roster.lost[run.slots]
        if not (self._policy and self._config.output.coast_seconds):
            return lost, _NOT_ANY
        carried = run.summaries[:, summary.HEADER + summary.TIME] > self._roster.t[run.slots]
        return lost, carried & (self._policy.ahead(run.slots) > 0)
