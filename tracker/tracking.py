"""Arrays in, outcomes and summaries out: the part that the daemon, `replay` and the library share."""

import math

import numpy as np

from engine.bank import Bank
from engine.batch import Intake, absorb
from engine.learning.windows import record
from engine.readings import reading_size
from engine.structs import Matrix
from engine.summary import summary_size
from tracker.config.build import build_filter, build_model
from tracker.config.schema import Config
from tracker.errors import ConfigError
from tracker.ingest.batches import Batch, BatchReader
from tracker.learning import Job, Parameters, Schedule, refit

NO_SUMMARIES = np.zeros((0, 0))


class Tracking:
    """With `refits_inline` it refits as it goes, reproducibly; without, its owner takes jobs and brings results."""

    def __init__(self, config: Config, *, refits_inline: bool) -> None:
        self.named = build_model(config)
        self.filter = build_filter(config, self.named.model)
        self.parameters = Parameters(0, self.named.to_parameters(self.named.model.noise))
        self.reader = BatchReader(self.named.values, config.targets.capacity)
        self.summary_size = summary_size(len(self.named.states), len(self.filter.horizons))
        try:
            self.bank = Bank.create(
                config.targets.capacity,
                reading_size(len(self.named.values)),
                self.filter.state_size,
                config.time.late_observations,
                config.time.late_seconds,
            )
        except MemoryError:
            raise ConfigError(
                f"targets.capacity: {config.targets.capacity:,} such targets do not fit in memory"
            ) from None
        self._intake = Intake.create(self.bank)
        self._schedule = Schedule(self.bank, config.learning) if config.learns else None
        self._refits_inline = refits_inline

    def absorb(
        self, batch: Batch, summaries: Matrix = NO_SUMMARIES, latest: float = math.nan
    ) -> list[tuple[int, int, int]]:
        """Set the batch's outcomes, and its rows of `summaries`. Returns runs of (start, stop, model version)."""
        schedule, start, count, runs = self._schedule, 0, len(batch.keys), []
        arrays = batch.keys, batch.readings, batch.outcomes
        while True:
            stop = min(count, start + schedule.rows_until_check) if schedule and self._refits_inline else count
            absorb(self._intake, self.filter, *arrays, summaries, start, stop, latest)
            runs.append((start, stop, self.parameters.version))
            if schedule:
                record(schedule.windows, self.bank, *arrays, start, stop)
                if self._refits_inline:
                    self._count_towards_refit(schedule, stop - start)
            if stop == count:
                return runs
            start = stop

    def take_job(self) -> Job | None:
        return self._schedule.take_job(self.parameters) if self._schedule else None

    def adopt(self, parameters: Parameters) -> None:
        """Swap in a new filter. Targets' states carry over, and the old filter stays valid for whoever holds it."""
        self.filter = self.filter.with_model(self.named.model.with_noise(self.named.to_noise(parameters.params)))
        self.parameters = parameters

    def _count_towards_refit(self, schedule: Schedule, rows: int) -> None:
        schedule.rows_until_check -= rows
        if not schedule.rows_until_check:
            if (job := self.take_job()) and (parameters := refit(self.named, job)):
                self.adopt(parameters)
            schedule.plan_next_check()
