"""Posteriors as the library returns them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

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


def _of_the_present(name: str) -> Any:
    return property(lambda posterior: getattr(posterior._present, name))


class Posterior:
    """A target's state at one moment, with the fields of the message. Each is computed when first read."""

    status = "tracking"
    existence: float | None = None
    state = zone = inside = None
    """The steady labels need every posterior of a target, and are the daemon's and `replay`'s."""
    smoothed: Estimate | None = None
    zones: dict[str, float] = _of_the_present("zones")
    cov: Matrix = _of_the_present("cov")
    r95: float = _of_the_present("r95")
    probs: dict[str, float] = _of_the_present("probs")
    ess: float = _of_the_present("ess")
    mc_error: dict[str, float] = _of_the_present("mc_error")

    def __init__(
        self,
        tracking: Tracking,
        id: str,
        slot: int,
        snapshot: Vector,
        outcome: Outcome | None,
        edition: Edition | None = None,
    ) -> None:
        """`edition` is the model's, if it may have changed since the snapshot."""
        self.id = id
        self._parameters, self._filter, self._describer = edition or tracking.edition
        self.outcome = outcome
        """From `update`, what became of the observation."""
        self._tracking, self._snapshot = tracking, snapshot
        if tracking.fixed_lag.lag:
            # It needs the target's history, which later updates overwrite.
            estimates = np.zeros((1, self._filter.layout.width))
            smooth_slot(tracking.bank, self._filter, tracking.fixed_lag, slot, estimates)
            if not math.isnan(estimates[0, summary.TIME]):
                self.smoothed = _estimate(tracking.describer.smoothed(estimates))

    @property
    def model(self) -> int:
        return self._parameters.version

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
        named = self._tracking.named
        if named.geodetic or not named.states:
            return self._present.mean  # type: ignore[return-value]
        return dict(zip(named.states, self._summarise(0.0)[0, summary.MEAN :].tolist(), strict=False))

    @cached_property
    def predictions(self) -> list[Estimate]:
        return [self.predict(dt) for dt in self._tracking.horizons[1:].tolist()]

    def predict(self, dt: float) -> Estimate:
        """The forecast for any number of seconds after `t`."""
        if not 0 <= dt < 1e15:
            raise ValueError(f"dt must be a number of seconds from 0 up, got {dt}")
        estimates = self._summarise(float(dt))
        zones = self._chances(estimates, dt)
        if self._parameters.calibration:
            rescale(self._parameters.calibration, dt, self._filter.layout, estimates)
        return _estimate(self._describer.forecast(dt, estimates) | zones)

    def __repr__(self) -> str:
        parts = {name: getattr(self, name) for name in ("id", "t", "n", "mean", "r95", "probs", "existence")}
        return f"Posterior({', '.join(f'{name}={value!r}' for name, value in parts.items() if value is not None)})"

    @cached_property
    def _present(self) -> Estimate:
        estimates = self._summarise(0.0)
        return _estimate(self._chances(estimates, 0.0) | self._describer.present(estimates))

    def _chances(self, estimates: Matrix, dt: float) -> Columns:
        """Right after they were summarised."""
        zones, width = self._tracking.zones, estimates.shape[1]
        if not zones.listed:
            return {}
        row, stretch = (
            np.pad(estimates, ((0, 0), (0, zones.listed))),
            factors_at(self._parameters.calibration, dt, self._filter.layout),
        )
        measure(zones, self._filter, row, 0, width, stretch, 1)
        return {"zones": values_of(chances_by_name(self._tracking.zone_names, row[:, width:]), 1)}

    def _summarise(self, horizon: float) -> Matrix:
        estimates = np.empty((1, self._filter.layout.width))
        summarise_snapshot(self._filter, self._snapshot, self._snapshot[None, SNAPSHOT_STATE:], horizon, estimates)
        return estimates
