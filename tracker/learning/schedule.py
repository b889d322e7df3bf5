"""When to refit, and on what."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from engine.bank import NO_SLOT, Bank
from engine.learning.pool import Pool
from engine.learning.windows import Windows
from engine.readings import SENSOR, TIME
from engine.reporting import SNAPSHOT_SINCE, SNAPSHOT_STATE, take_snapshot
from engine.structs import Matrix, Vector
from engine.summary import COUNT
from tracker.config.named import NamedModel
from tracker.learning.estimates import Parameters
from tracker.learning.likelihoods import Likelihood

FIRST_REFIT = 32
_SIGHTINGS = 1024
_PARTICLE_STEPS = 2_000_000
"""In one pass of a refit, unless a single window has more."""


@dataclass(frozen=True)
class Job:
    running: Parameters
    windows: Pool | None
    sightings: Matrix | None
    sensor_names: dict[float, str]


class Schedule:
    """A refit is due when the sampled stream has grown by a quarter, or half of the windows' content is new.

    It is asked at row counts that depend on the stream alone, so that results do not depend on batching.
    """

    def __init__(self, bank: Bank, named: NamedModel) -> None:
        section, likelihood = named.config.learning, Likelihood(named)
        self.windows = Windows.create(bank, section.targets, section.window, 0 if named.models else _SIGHTINGS)
        self.rows_until_check = self._due_at = self._sightings_due_at = FIRST_REFIT
        self._bank, self._starts_anywhere = bank, likelihood.starts_anywhere
        self._refitted_at = 0
        self._origins: dict[int, list[Vector]] = {}
        # A refit without an exact E-step costs tens of passes, and waits at first for the stream to double.
        self.costly = bool(named.models) and not likelihood.needs_no_burn_in
        self._most_rows = _PARTICLE_STEPS // named.config.filter.particles if likelihood.sampled else np.inf

    @property
    def due(self) -> list[int]:
        """What a checkpoint keeps, beside the windows."""
        return [self._due_at, self._sightings_due_at, self._refitted_at]

    @due.setter
    def due(self, stored: list[int]) -> None:
        self._due_at, self._sightings_due_at, self._refitted_at = stored

    def wait_to_match(self, restored: Parameters) -> None:
        """When the windows could not be kept, a first few observations must not overrule many."""
        self._due_at = max(self._due_at, int(restored.fit.get("observations", 0)) // 2)
        self._sightings_due_at = max(self._sightings_due_at, int(restored.fit.get("sightings", 0)) // 2)

    def plan_next_check(self, rest: int) -> None:
        # Each sampled target gives one row in a round of all targets; checking more often finds nothing new.
        windows = self.windows
        rows = min(self._due_at - windows.logged, windows.length // 2)
        if len(windows.sightings):
            rows = min(rows, self._sightings_due_at - windows.started)
        # A window that needs a state to begin from must span a check.
        self.rows_until_check = max(rows, rest * self._starts_anywhere, min(windows.started, 4096), FIRST_REFIT // 4)

    def take_job(self, running: Parameters, sensor_names: Mapping[float, str]) -> Job | None:
        windows, pool, sightings = self.windows, None, None
        # When most targets have left, the rest do not wait for as many observations as they all gave.
        if windows.logged >= self._due_at or windows.filled_since > self._refitted_at:
            series, self._refitted_at = windows.series(), windows.logged
            content = sum(each.shape[1] for each in series.values())
            self._due_at = windows.logged + max(
                FIRST_REFIT, int(min(windows.logged * (1 if self.costly else 1 / 4), content / 2))
            )
            pool = self._pool(series)
        if len(windows.sightings) and windows.started >= self._sightings_due_at:
            self._sightings_due_at = windows.started + max(FIRST_REFIT, min(windows.started // 4, _SIGHTINGS // 2))
            sightings = windows.first_sightings()
        if pool is None and sightings is None:
            return None
        numbers = np.unique(pool.readings[SENSOR]).tolist() if pool and sensor_names else []
        return Job(running, pool, sightings, {each: sensor_names[each] for each in numbers if each in sensor_names})

    def _pool(self, series: dict[int, Matrix]) -> Pool | None:
        begun = (
            [(each, np.full(1, np.nan)) for each in series.values()] if self._starts_anywhere else self._begin(series)
        )
        fitting = np.cumsum([window.shape[1] for window, _ in reversed(begun)]) <= self._most_rows
        windows, origins = zip(*begun[-max(fitting.sum(), 1) :], strict=True) if begun else ((), ())
        return Pool.of(windows, np.array(origins)) if windows else None

    def _begin(self, series: dict[int, Matrix]) -> list[tuple[Matrix, Vector]]:
        """A start law that suits a new track may be far from an old one. So each job notes the sampled targets'
        states, and a later window begins from the oldest that it spans.
        """
        begun, noted = [], {}
        for key, window in series.items():
            snapshot = np.empty(SNAPSHOT_STATE + self._bank.states.shape[1])
            if take_snapshot(self._bank, key, snapshot) == NO_SLOT:
                continue
            origins = [each for each in self._origins.get(key, []) if window[TIME, 0] <= each[0] < window[TIME, -1]]
            if snapshot[COUNT] <= window.shape[1] + 1:
                begun.append((window, np.full(len(snapshot) - SNAPSHOT_STATE + 1, np.nan)))
            elif origins:
                begun.append((window[:, window[TIME] > origins[0][0]], origins[0]))
            noted[key] = [*origins[:3], snapshot[SNAPSHOT_SINCE:]]
        self._origins = noted
        return begun
