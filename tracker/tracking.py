"""Arrays in, outcomes and summaries out: the part that the daemon, `replay` and the library share."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from engine.bank import Bank
from engine.batch import Intake, absorb, summarise_slots
from engine.filter import Filter
from engine.filters.kalman.gaussian import Gaussian
from engine.learning.windows import record
from engine.readings import reading_size
from engine.reporting import FixedLag, mean_reader
from engine.screening import Limits
from engine.structs import Codes, Integers, Matrix, Vector
from engine.summary import COUNT, HEADER, TIME
from engine.zones.chances import measure
from engine.zones.geometry import NO_SURVEY, Survey
from tracker.config.build import build_model, revise
from tracker.config.filters import build_filter
from tracker.config.guards import build_guard
from tracker.config.named import NamedModel
from tracker.config.schema import Config
from tracker.config.shapes import build_shapes
from tracker.errors import ConfigError
from tracker.ingest.batches import Batch, BatchReader
from tracker.learning.estimates import Parameters, reported
from tracker.learning.forecasts import factors_at, rescale
from tracker.learning.mixing import coefficients
from tracker.learning.pacing import Pacing
from tracker.learning.refit import refit
from tracker.learning.scenes import SceneJob
from tracker.learning.schedule import Job, Schedule
from tracker.learning.unknowns import check_patterns
from tracker.publish.columns import NameList
from tracker.publish.posteriors import Describer
from tracker.zones import build_zones

NO_SUMMARIES, _NO_SLOTS = np.zeros((0, 0)), np.zeros(0, np.int64)
_USUAL_CAPACITY, USUAL_MEMORY = 10_000, 2**31


class Detail(IntEnum):
    """How much of a summary is written: its header and time, the present too, or also forecasts and the past."""

    HEADER, PRESENT, ALL = range(3)


@dataclass(frozen=True, slots=True)
class Edition:
    """What a refit replaces."""

    parameters: Parameters
    filter: Filter
    describer: Describer
    read_mean: Callable[[bytes], dict[str, float] | None]
    """From a snapshot, where that holds the mean as it is published."""


class Tracking:
    """With `refits_inline` it refits as it goes, reproducibly; without, its owner takes jobs and brings results.

    `like` is a running model whose functions need not be compiled again.
    """

    def __init__(self, config: Config, *, refits_inline: bool, like: NamedModel | None = None) -> None:
        self._config, lag = config, config.output.lag
        self.configured = self.named = named = build_model(config, like)
        check_patterns(named)
        self.filter, self.learns = build_filter(named, smoothing=lag > 0), config.learning.enabled
        self.fixed_lag = FixedLag.create(self.filter, lag)
        self.parameters = Parameters(0, reported(named), fit=coefficients(named))
        self.learned: Parameters | None = None
        """The latest that were adopted. They outlast a spell with learning off."""
        self.describer = Describer(named, self.filter.layout)
        self.edition = self._edition()
        self.shapes = build_shapes(config.zones, geodetic=named.geodetic)
        self.zone_names = NameList([shape.name for shape in self.shapes])
        self.horizons = np.array([0.0, *sorted(set(config.output.horizons))])
        estimates_end = HEADER + (len(self.horizons) + bool(lag)) * self.filter.layout.width
        self.zones = build_zones(self.shapes, named, self.filter, len(self.horizons), estimates_end)
        self.labels_column = estimates_end + len(self.horizons) * self.zones.listed
        self.summary_size = self.labels_column + 1 + self.zones.listed
        self.limits = Limits.of(named.values)
        self.bank = self._create_bank()
        self.reader = BatchReader(named, len(self.bank.tracks))
        guard, survey = build_guard(named, self.filter.state_size), Survey(self.zones, measure if self.shapes else None)
        self.intake = Intake.create(self.bank, self.limits, guard, survey, self.horizons, self.fixed_lag)
        no_lag = replace(self.fixed_lag, lag=0)
        briefer = [replace(self.intake, horizons=self.horizons[:count], fixed_lag=no_lag) for count in (0, 1)]
        self._intakes = dict(zip(Detail, [*briefer, self.intake], strict=True))
        self.schedule = self._create_schedule()
        self._pacing = Pacing(self.schedule) if self.schedule and refits_inline else None

    def absorb(
        self,
        batch: Batch,
        summaries: Matrix = NO_SUMMARIES,
        slots: Integers = _NO_SLOTS,
        latest: float = math.nan,
        detail: Detail = Detail.ALL,
    ) -> list[tuple[int, int, int]]:
        """Set the batch's outcomes, and its rows of `summaries` and `slots`.

        Returns runs of (start, stop, model version).
        """
        schedule, start, count, runs = self.schedule, 0, len(batch.keys), []
        arrays = batch.keys, batch.readings, batch.outcomes
        while True:
            stop = min(count, start + schedule.rows_until_check) if schedule and self._pacing else count
            absorb(self._intakes[detail], self.filter, *arrays, summaries, slots, start, stop, latest)
            if len(summaries) and detail is Detail.ALL:
                self._calibrate(summaries[start:stop])
            runs.append((start, stop, self.parameters.version))
            if schedule:
                record(schedule.windows, self.bank, *arrays, start, stop)
                self.count_towards_refit(stop - start)
            if stop == count:
                return runs
            start = stop

    def count_towards_refit(self, rows: int) -> None:
        """Of rows that were absorbed and logged."""
        if not ((schedule := self.schedule) and (pacing := self._pacing)):
            return
        schedule.rows_until_check -= rows
        if not schedule.rows_until_check:
            job = schedule.take_job(self.parameters, self.reader.sensor_names)
            if job and job.windows and not pacing.wants(self.filter, job.windows):
                job = replace(job, windows=None) if job.sightings is not None else None
            if parameters := job and refit(self.configured, job):
                self.adopt(parameters)
            if job and job.windows:
                pacing.refitted(self.filter, job.windows, adopted=bool(parameters))
            schedule.plan_next_check(pacing.rest)

    def summarise(self, slots: Integers, ahead: Vector | float = 0.0) -> Matrix:
        """Of each target's newest posterior, carried on by so many seconds."""
        summaries = np.zeros((len(slots), self.summary_size))
        summaries[:, HEADER + TIME] = ahead
        summarise_slots(self.intake, self.filter, slots, summaries)
        self._calibrate(summaries)
        return summaries

    def take_job(self) -> Job | SceneJob | None:
        return self.schedule.take_job(self.parameters, self.reader.sensor_names) if self.schedule else None

    def adopt(self, parameters: Parameters) -> None:
        """Swap in a new filter. Targets' states carry over, and the old filter stays valid for whoever holds it."""
        self.named = self.reader.named = revise(self.configured, parameters.arrays())
        self.filter = build_filter(self.named, smoothing=self.fixed_lag.lag > 0)
        self.parameters, self.describer = parameters, Describer(self.named, self.filter.layout)
        self.learned = parameters if parameters.version else None
        for stretch, dt in zip(self.zones.stretch, self.horizons.tolist(), strict=False):
            stretch[:] = factors_at(parameters.calibration, dt, self.filter.layout)
        self.edition = self._edition()
        vars(self).pop("smoother", None)

    @cached_property
    def smoother(self) -> Filter:
        """The current filter, in the form whose states can be smoothed."""
        return build_filter(self.named, smoothing=True)

    def sift(self, readings: Matrix, outcomes: Codes) -> Integers:
        """Set the outcomes that the gate and restarts give one series, in time order. Returns each row's `n`."""
        bank = Bank.create(1, self.named.precedence, self.filter.state_size, 1, 0.0, 0, guarded=True)
        intake = Intake.create(
            bank, self.limits, self.intake.guard, NO_SURVEY, np.zeros(0), FixedLag.create(self.filter, 0)
        )
        keys, headers = np.zeros(len(outcomes), np.int64), np.zeros((len(outcomes), HEADER + 1))
        absorb(intake, self.filter, keys, readings, outcomes, headers, _NO_SLOTS, 0, len(keys), math.inf)
        return headers[:, COUNT].astype(np.int64)

    def warm_up(self) -> None:
        """Load the compiled code now, and not while the first message waits."""
        self.absorb(batch := Batch.blank(len(self.named.values), 0))
        self.reader.read_stds(batch, [])

    def key_of(self, id: str) -> int:
        return self.reader.keys[id]

    def _edition(self) -> Edition:
        leading = self.named.states if isinstance(self.filter.own, Gaussian) and not self.named.geodetic else ()
        return Edition(self.parameters, self.filter, self.describer, mean_reader(leading))

    def _create_schedule(self) -> Schedule | None:
        return Schedule(self.bank, self.named) if self.learns else None

    def _calibrate(self, summaries: Matrix) -> None:
        if self.parameters.calibration:
            layout = self.filter.layout
            for index, dt in enumerate(self.horizons.tolist()[1:], 1):
                rescale(self.parameters.calibration, dt, layout, summaries[:, HEADER + index * layout.width :])

    def _create_bank(self) -> Bank:
        time, lag = self._config.time, self._config.output.lag
        sizes = (reading_size(len(self.named.values)), self.filter.state_size)
        each = 8 * sum(sizes) * (max(time.late_observations, lag) + 1 + self._config.outliers.enabled)
        capacity = self._config.targets.capacity or max(1, min(_USUAL_CAPACITY, USUAL_MEMORY // each))
        try:
            return Bank.create(
                capacity,
                self.named.precedence,
                self.filter.state_size,
                time.late_observations,
                time.late_seconds,
                lag,
                guarded=self._config.outliers.enabled,
            )
        except (MemoryError, ValueError):
            raise ConfigError(
                f"targets.capacity: {capacity:,} targets of {each / 1000:,.0f} kB do not fit in memory; lower it, or"
                " filter.particles, time.late_observations or output.lag"
            ) from None
