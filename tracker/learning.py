"""When to refit, the refit itself, and its result."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from engine.bank import Bank
from engine.learning.em import maximise
from engine.learning.likelihood import WindowLikelihood
from engine.learning.windows import Windows
from engine.readings import reading_size
from engine.structs import Matrix
from tracker.config import schema
from tracker.config.named import NamedModel

_FIRST_REFIT = 32
_PRIOR_WEIGHT = 0.5
"""Enough to keep a variance that the data say little about from collapsing, and too little to hold it down."""
# Bounds on a learned variance, as factors of the configured one. Targets at rest show no process noise at all,
# and would otherwise leave a model that cannot follow the first to set off.
_LEAST_PROCESS_NOISE, _LEAST_SENSOR_NOISE, _MOST_NOISE = 1e-2, 1e-6, 1e8


@dataclass(frozen=True)
class Parameters:
    """One version of the model's parameters, by config key. It is the message on `model`."""

    version: int
    params: dict[str, Any]
    stderr: dict[str, float | None] = field(default_factory=dict)
    fit: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    running: Parameters
    windows: list[Matrix]


def refit(named: NamedModel, job: Job) -> Parameters | None:
    """The next version, or None if the windows hold too little that is usable."""
    start, configured = named.to_noise(job.running.params), named.model.noise
    # What the config would not call an outlier is none, however quiet the targets have been.
    likelihood = WindowLikelihood(named.model.with_noise(np.maximum(start, configured)), job.windows)
    if likelihood.observations < _FIRST_REFIT // 2:
        return None
    lowest = configured * np.where(named.exponents == 1, _LEAST_PROCESS_NOISE, _LEAST_SENSOR_NOISE)
    fit = maximise(likelihood.expect, start, lowest, configured * _MOST_NOISE, _PRIOR_WEIGHT)
    if not np.isfinite(fit.logliks[-1]):
        return None
    # A variance that the data do not determine may rise, which is safe, but not fall.
    variances = np.where(np.isnan(fit.stderr), np.maximum(fit.variances, start), fit.variances)
    errors = named.exponents * fit.variances ** (named.exponents - 1) * fit.stderr
    return Parameters(
        version=job.running.version + 1,
        params=named.to_parameters(variances),
        stderr={name: None if math.isnan(e) else e for name, e in zip(named.configured, errors.tolist(), strict=True)},
        fit={
            "loglik": fit.logliks[-1],
            "gain": fit.logliks[-1] - fit.logliks[0],
            "iterations": len(fit.logliks) - 1,
            "converged": fit.converged,
            "targets": len(job.windows),
            "observations": likelihood.observations,
            "outliers": likelihood.outliers,
        },
    )


def prepare(named: NamedModel) -> None:
    """Load or compile what `refit` needs."""
    WindowLikelihood(named.model, [np.zeros((2, reading_size(len(named.values))))]).expect(named.model.noise)


class Schedule:
    """A refit is due when the sampled stream has grown by a quarter, or half of the windows' content is new.

    It is asked at row counts that depend on the stream alone, so that results do not depend on batching.
    """

    def __init__(self, bank: Bank, section: schema.Learning) -> None:
        self.windows = Windows.create(bank, section.targets, section.window)
        self.rows_until_check = _FIRST_REFIT
        self._due_at = _FIRST_REFIT

    def wait_to_match(self, restored: Parameters) -> None:
        """After a restart the windows are empty, and a first few observations must not overrule many."""
        self._due_at = max(self._due_at, int(restored.fit.get("observations", 0)) // 2)

    def plan_next_check(self) -> None:
        # Each sampled target gives one row in a round of all targets; checking more often finds nothing new.
        targets = int(self.windows.tally["started"][0])
        self.rows_until_check = max(self._due_at - self.windows.logged, min(targets, 4096), _FIRST_REFIT // 4)

    def take_job(self, running: Parameters) -> Job | None:
        if (logged := self.windows.logged) < self._due_at:
            return None
        windows = self.windows.series()
        self._due_at = logged + max(_FIRST_REFIT, min(logged // 4, sum(map(len, windows)) // 2))
        return Job(running, windows) if windows else None
