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
from tracker.config.build import NamedModel

_FIRST_REFIT = 32
_PRIOR_WEIGHT = 0.5
"""Enough to keep a variance that the data say little about from collapsing, and too little to hold it down."""
_LARGEST_FACTOR = 1e8
"""A learned variance stays within this factor of the configured one."""


@dataclass(frozen=True)
class Parameters:
    """One version of the model's parameters, by config key. It is the message on `model`."""

    version: int
    params: dict[str, float]
    stderr: dict[str, float | None] = field(default_factory=dict)
    fit: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    running: Parameters
    windows: list[Matrix]


def refit(named: NamedModel, job: Job) -> Parameters | None:
    """The next version, or None if the windows hold too little that is usable."""
    start, configured = named.to_noise(job.running.params), named.model.noise
    likelihood = WindowLikelihood(named.model.with_noise(start), job.windows)
    if likelihood.observations < _FIRST_REFIT // 2:
        return None
    fit = maximise(likelihood.expect, start, configured / _LARGEST_FACTOR, configured * _LARGEST_FACTOR, _PRIOR_WEIGHT)
    if not np.isfinite(fit.logliks[-1]):
        return None
    errors = named.exponents * fit.variances ** (named.exponents - 1) * fit.stderr
    return Parameters(
        version=job.running.version + 1,
        params=named.to_parameters(fit.variances),
        stderr={name: None if math.isnan(e) else e for name, e in zip(named.parameters, errors.tolist(), strict=True)},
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
