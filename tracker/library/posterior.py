"""Posteriors as the library returns them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from engine import summary
from engine.readings import Outcome
from engine.reporting import SNAPSHOT_STATE, smooth_slot, summarise_snapshot
from engine.structs import Matrix, Vector
from engine.zones.chances import measure
from tracker.learning.forecasts import factors_at, rescale
from tracker.publish.columns import Columns, rows, values_of
from tracker.tracking import Edition, Tracking
from tracker.zones import chances_by_name


@dataclass(frozen=True)
class Estimate:
    """A prediction, which has `dt`, or a smoothed state, which has `t`. Fields that do not apply are None."""

    dt: float | None = None
    t: float | None = None
    mean: dict[str, float] | None = None
    cov: Matrix | None = None
    r95: float | None = None
    probs: dict[str, float] | None = None
    ess: float | None = None
    mc_error: dict[str, float] | None = None
    observation: dict[str, dict[str, float]] | None = None
    zones: dict[str, float] | None = None

    def __getitem__(self, field: str) -> Any:
        """So that code written for the message's maps reads this too."""
        return vars(self)[field]


def _estimate(columns: Columns) -> Estimate:
    [fields] = rows(columns)
    if "cov" in fields:
        fields["cov"] = np.array(fields["cov"])
    return Estimate(**fields)


def smooth_back(tracking: Tracking, slot: int) -> Estimate | None:
    """The state `output.lag` observations ago. It cannot wait to be read: later updates overwrite the history."""
    estimates = np.zeros((1, tracking.filter.layout.width))
    smooth_slot(tracking.bank, tracking.filter, tracking.fixed_lag, slot, estimates)
    return None if math.isnan(estimates[0, summary.TIME]) else _estimate(tracking.describer.smoothed(estimates))


def _of_the_present(name: str) -> Any:
    return property(lambda posterior: getattr(posterior._present, name))


class Posterior(msgspec.Struct, dict=True, weakref=True, eq=False):
    """A target's state at one moment, with the fields of the message. Each is computed when first read."""

    _tracking: Tracking
    _edition: Edition
    id: str
    _stored: bytes
    outcome: Outcome | None
    """From `update`, what became of the observation."""
    status: str = "tracking"
    existence: float | None = None
    smoothed: Estimate | None = None

    state = zone = inside = None
    """The steady labels need every posterior of a target, and are the daemon's and `replay`'s."""
    zones, probs, ess, mc_error = map(_of_the_present, ("zones", "probs", "ess", "mc_error"))

    @property
    def model(self) -> int:
        return self._edition.parameters.version

    @property
    def t(self) -> float:
        return float(self._snapshot[summary.HEADER + summary.TIME])

    @property
    def n(self) -> int:
        return int(self._snapshot[summary.COUNT])

    @property
    def loglik(self) -> float:
        return float(self._snapshot[summary.LOGLIK])

    @property
    def mean(self) -> dict[str, float]:
        read = self._edition.read_mean
        return read(self._stored) or self._summarised_mean()

    @property
    def cov(self) -> Matrix:
        return self._field("cov")  # type: ignore[no-any-return]

    @property
    def r95(self) -> float:
        return None if (radius := self._field("r95")) is None else float(radius)  # type: ignore[return-value]

    @cached_property
    def predictions(self) -> list[Estimate]:
        return [self.predict(dt) for dt in self._tracking.horizons[1:].tolist()]

    def predict(self, dt: float) -> Estimate:
        """The forecast for any number of seconds after `t`."""
        if not 0 <= dt < 1e15:
            raise ValueError(f"dt must be a number of seconds from 0 up, got {dt}")
        estimates = self._summarise(float(dt))
        zones = self._chances(estimates, dt)
        if self._edition.parameters.calibration:
            rescale(self._edition.parameters.calibration, dt, self._edition.filter.layout, estimates)
        return _estimate(self._edition.describer.forecast(dt, estimates) | zones)

    def __repr__(self) -> str:
        parts = {name: getattr(self, name) for name in ("id", "t", "n", "mean", "r95", "probs", "existence")}
        return f"Posterior({', '.join(f'{name}={value!r}' for name, value in parts.items() if value is not None)})"

    @cached_property
    def _snapshot(self) -> Vector:
        return np.frombuffer(self._stored).copy()

    @cached_property
    def _arrays(self) -> dict[str, Matrix]:
        return self._edition.describer.arrays(self._summarise(0.0))

    def _field(self, name: str) -> Any:
        return self._arrays[name][0] if name in self._arrays else None

    def _summarised_mean(self) -> Any:
        named = self._tracking.named
        if named.geodetic or not named.states:
            return self._present.mean
        return dict(zip(named.states, self._field("mean").tolist(), strict=True))

    @cached_property
    def _present(self) -> Estimate:
        estimates = self._summarise(0.0)
        return _estimate(self._chances(estimates, 0.0) | self._edition.describer.present(estimates))

    def _chances(self, estimates: Matrix, dt: float) -> Columns:
        """Right after they were summarised."""
        zones, width = self._tracking.zones, estimates.shape[1]
        if not zones.listed:
            return {}
        row, stretch = (
            np.pad(estimates, ((0, 0), (0, zones.listed))),
            factors_at(self._edition.parameters.calibration, dt, self._edition.filter.layout),
        )
        measure(zones, self._edition.filter, row, 0, width, stretch, 1)
        return {"zones": values_of(chances_by_name(self._tracking.zone_names, row[:, width:]), 1)}

    def _summarise(self, horizon: float) -> Matrix:
        estimates = np.empty((1, self._edition.filter.layout.width))
        summarise_snapshot(
            self._edition.filter, self._snapshot, self._snapshot[None, SNAPSHOT_STATE:], horizon, estimates
        )
        return estimates
