"""The tracker as an object in the user's own program."""

import math
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from engine import summary
from engine.batch import summarise_state, take_snapshot
from engine.readings import AT, SENSOR, TIME, VALUES, Outcome
from engine.structs import Codes, Matrix, Vector
from tracker.config.load import load_config
from tracker.config.schema import Config
from tracker.errors import ObservationError
from tracker.ingest.arrays import nan_as_none, read_arrays
from tracker.ingest.batches import Batch
from tracker.ingest.fields import read_at, read_number, read_sensor, read_time, spread_std
from tracker.ingest.ids import id_text
from tracker.learning import Parameters
from tracker.publish.posteriors import describe
from tracker.tracking import Tracking

__all__ = ["Outcome", "Posterior", "Prediction", "Tracker"]

_OUTCOMES = list(Outcome)
_PENDING = int(Outcome.APPLIED)


@dataclass(frozen=True)
class Prediction:
    dt: float
    mean: dict[str, float]
    cov: Matrix
    r95: float


class Posterior:
    """A target's state at one moment, with the fields of the message. Each is computed when first read."""

    status = "tracking"

    def __init__(self, tracking: Tracking, id: str, snapshot: Vector, outcome: Outcome | None) -> None:
        self.id = id
        self.model = tracking.parameters.version
        self.outcome = outcome
        """From `update`, what became of the observation."""
        self._named, self._filter, self._snapshot = tracking.named, tracking.filter, snapshot

    @property
    def t(self) -> float:
        return float(self._snapshot[summary.TIME])

    @property
    def n(self) -> int:
        return int(self._snapshot[summary.COUNT])

    @property
    def loglik(self) -> float:
        return float(self._snapshot[summary.LOGLIK])

    @property
    def mean(self) -> dict[str, float]:
        if self._named.model.geodetic:
            return dict(self._message["mean"])
        return dict(zip(self._named.states, self._summarise(1)[0, summary.HEADER :].tolist(), strict=False))

    @property
    def cov(self) -> Matrix:
        return np.array(self._message["cov"])

    @property
    def r95(self) -> float:
        return float(self._message["r95"])

    @property
    def predictions(self) -> list[Prediction]:
        return [Prediction(**each | {"cov": np.array(each["cov"])}) for each in self._message.get("predictions", ())]

    def __repr__(self) -> str:
        return f"Posterior(id={self.id!r}, t={self.t}, n={self.n}, mean={self.mean}, r95={self.r95})"

    @cached_property
    def _message(self) -> dict[str, Any]:
        horizons = self._filter.horizons
        summaries = self._summarise(len(horizons))
        summaries[0, : summary.ORIGIN] = self._snapshot[: summary.ORIGIN]
        return describe(self._named, horizons, [self.id], [self.model], summaries)[0]

    def _summarise(self, horizons: int) -> Matrix:
        summaries = np.empty((1, summary.summary_size(len(self._named.states), horizons)))
        summarise_state(self._filter, self._snapshot[None, summary.HEADER :], summaries)
        return summaries


class Tracker:
    """Any number of targets under one model. It reads no clock, and refits inside `update` and `update_many`."""

    def __init__(self, config: Config) -> None:
        self._tracking = Tracking(config, refits_inline=True)
        self._reader = self._tracking.reader
        self._places = {value.name: VALUES + index for index, value in enumerate(self._reader.values)}
        self._single = Batch.blank(len(self._places), 1)
        self._reading = self._single.readings[:, 0]

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], *, learning: bool = True) -> "Tracker":
        """`learning=False` keeps the config's noise, whatever the file says."""
        return cls(load_config(path, learning=learning))

    @property
    def model(self) -> Parameters:
        """The current `version`, `params`, `stderr` and `fit`, as the daemon publishes them."""
        return self._tracking.parameters

    def update(
        self, id: str | int, t: Any, *, sensor: Any = None, at: Any = None, std: Any = None, **values: Any
    ) -> Posterior:
        """Absorb one observation, and return its target's newest posterior. None and NaN are unobserved.

        A duplicate or one that is too late changes nothing, and the posterior's `outcome` says so. Any other
        refusal raises ObservationError.
        """
        batch, reading = self._single, self._reading
        self._check_names(values)
        reading.fill(math.nan)
        try:
            text = id if type(id) is str else id_text(id)
            key = batch.keys[0] = self._reader.keys[text]
            reading[TIME] = t if type(t) is float else read_time(t)
            for name, value in values.items():
                reading[self._places[name]] = value if type(value) is float else read_number(name, nan_as_none(value))
            if sensor is not None:
                reading[SENSOR] = read_sensor(sensor)
            if at is not None:
                reading[AT:VALUES] = read_at(at)
            if std is not None:
                stop = VALUES + len(self._places)
                stated = spread_std(std, self._reader.values, (~np.isnan(reading[VALUES:stop])).tolist())
                reading[stop:] = [read_number("std", nan_as_none(each)) for each in stated]
        except ValueError as error:
            raise ObservationError(str(error)) from None
        batch.outcomes[0] = _PENDING
        self._tracking.absorb(batch)
        outcome = _OUTCOMES[batch.outcomes[0]]
        if outcome > Outcome.TOO_LATE:
            raise ObservationError(self._reader.reason(batch, 0))
        return self._posterior(text, key, outcome)

    def update_many(
        self, ids: Any, t: Any, *, sensor: Any = None, at: Any = None, std: Any = None, **values: Any
    ) -> Codes:
        """Absorb rows of observations, and return each one's `Outcome`. A scalar holds for every row."""
        self._check_names(values)
        batch = read_arrays(self._reader, ids, t, values, sensor, at, std)
        self._tracking.absorb(batch)
        return batch.outcomes

    def posterior(self, id: str | int) -> Posterior:
        """The target's newest posterior. Raises KeyError if it has none."""
        try:
            text = id_text(id)
        except ValueError:
            raise KeyError(id) from None
        return self._posterior(text, self._reader.keys[text], None)

    def _posterior(self, text: str, key: int, outcome: Outcome | None) -> Posterior:
        snapshot = np.empty(summary.HEADER + self._tracking.filter.state_size)
        if not take_snapshot(self._tracking.bank, key, snapshot):
            raise KeyError(text)
        return Posterior(self._tracking, text, snapshot, outcome)

    def _check_names(self, values: dict[str, Any]) -> None:
        if not values.keys() <= self._places.keys():
            unknown = ", ".join(sorted(values.keys() - self._places.keys()))
            raise ObservationError(f"unknown value {unknown}; this model's values are {', '.join(self._places)}")
