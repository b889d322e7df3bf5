"""The tracker as an object in the user's own program."""

import math
import os
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from engine.bank import NO_SLOT, slot_in
from engine.readings import AT, OUTCOMES, SENSOR, TIME, VALUES, Outcome
from engine.reporting import SNAPSHOT_STATE, take_snapshot
from engine.screening import check
from engine.structs import Codes
from tracker.config.load import load_config, naming
from tracker.config.schema import Config
from tracker.errors import ObservationError
from tracker.ingest.arrays import nan_as_none, read_arrays, read_detection_arrays
from tracker.ingest.batches import Batch
from tracker.ingest.fields import read_at, read_number, read_time, read_value
from tracker.ingest.ids import id_text
from tracker.learning.estimates import Parameters
from tracker.learning.fitting import Fit, FitOptions, fit
from tracker.posterior import Estimate, Posterior
from tracker.scanning import Scanning, new_look, tracking_of
from tracker.smoothing import Smoothed
from tracker.tracks import Tracks, with_report

__all__ = ["Estimate", "Fit", "Outcome", "Posterior", "Smoothed", "Tracker", "Tracks"]

_FIT_OPTIONS = {field.name for field in fields(FitOptions)}
_PENDING = int(Outcome.APPLIED)


class Tracker:
    """Any number of targets under one model. It reads no clock, and refits inside `update` and `update_many`."""

    def __init__(self, config: Config, source: Path | None = None) -> None:
        self._source, self._scans = source, config.scans is not None
        self._tracking = tracking_of(config, refits_inline=True)
        self._reader = self._tracking.reader
        self._names = set(self._tracking.named.value_names)
        self._single = Batch.blank(len(self._reader.values), 1)
        self._reading = self._single.readings[:, 0]

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], *, learning: bool = True) -> "Tracker":
        """`learning=False` keeps the config's parameters, whatever the file says."""
        config = load_config(path, learning=learning)
        with naming(path):
            return cls(config, Path(path).absolute())

    @property
    def model(self) -> Parameters:
        """The current `version`, `params`, `stderr` and `fit`, as the daemon publishes them."""
        return self._tracking.parameters

    def update(
        self, id: str | int, t: Any, *, sensor: Any = None, at: Any = None, std: Any = None, **values: Any
    ) -> Posterior:
        """Absorb one observation, and return its target's newest posterior. None and NaN are unobserved.

        A duplicate or outlier, or one too late or impossible, is not absorbed, and the posterior's `outcome` says so.
        Any other refusal raises ObservationError.
        """
        batch, reading, reader = self._single, self._reading, self._reader
        self._check_names(values)
        reading.fill(math.nan)
        batch.outcomes[0] = _PENDING
        batch.reasons.clear()
        try:
            text = id if type(id) is str else id_text(id)
            key = batch.keys[0] = reader.keys[text]
            reading[TIME] = t if type(t) is float else read_time(t)
            for place, value in enumerate(reader.values, VALUES):
                given = values.get(value.name)
                reading[place] = (
                    given if type(given) is float and not value.symbols else read_value(value, nan_as_none(given))
                )
            if sensor is not None:
                reading[SENSOR] = reader.read_sensor(sensor)
            if at is not None:
                reading[AT:VALUES] = read_at(at)
        except ValueError as error:
            raise ObservationError(str(error)) from None
        reader.route(batch)
        if std is not None:
            reader.read_stds(batch, [nan_as_none(std)])
        self._tracking.absorb(batch)
        outcome = OUTCOMES[batch.outcomes[0]]
        if outcome <= Outcome.IMPOSSIBLE and (posterior := self._posterior(text, key, outcome)):
            return posterior
        raise ObservationError(reader.reason(batch, 0))

    def update_many(
        self, ids: Any, t: Any, *, sensor: Any = None, at: Any = None, std: Any = None, **values: Any
    ) -> Codes:
        """Absorb rows of observations, and return each one's `Outcome`. A scalar holds for every row."""
        self._check_names(values)
        batch = read_arrays(self._reader, ids, t, values, sensor, at, std)
        self._tracking.absorb(batch)
        return batch.outcomes

    def scan(
        self, t: Any, *, sensor: Any = None, at: Any = None, heading: Any = None, std: Any = None, **values: Any
    ) -> Tracks:
        """Absorb one scan, with an array for each of its detections' values, and return the reported tracks.

        A scan that is a duplicate or too late is not absorbed, and the result's `outcome` says so. Any other refusal
        of the whole scan raises ObservationError.
        """
        tracking = self._tracking
        if not isinstance(tracking, Scanning):
            raise ObservationError("the config has no [scans]")
        self._check_names(values, scanning=True)
        try:
            stamp = t if type(t) is float else read_time(t)
            look = new_look(stamp, self._reader.read_sensor(sensor), read_at(at), read_number("heading", heading))
        except ValueError as error:
            raise ObservationError(str(error)) from None
        batch = read_detection_arrays(self._reader, values, std)
        if (outcome := tracking.scan(look, batch)) > Outcome.TOO_LATE:
            raise ObservationError(tracking.reason(look, outcome))
        tracks = Tracks(tracking, outcome, batch.outcomes)
        tracking.refit_if_due()
        return tracks

    def posterior(self, id: str | int) -> Posterior:
        """The target's newest posterior. Raises KeyError if it has none."""
        try:
            text = id_text(id)
        except ValueError:
            raise KeyError(id) from None
        if posterior := self._posterior(text, key := self._tracking.key_of(text), None):
            tracking = self._tracking
            if isinstance(tracking, Scanning):
                return with_report(posterior, tracking.names.reports[slot_in(tracking.bank, key)])
            return posterior
        raise KeyError(id)

    def smooth(self, t: Any, *, sensor: Any = None, at: Any = None, std: Any = None, **values: Any) -> Smoothed:
        """Smooth one whole series under the current model. No target is touched, and nothing is learned."""
        self._check_names(values)
        return Smoothed(self._tracking, read_arrays(self._reader, np.int64(0), t, values, sensor, at, std))

    def fit(self, ids: Any, t: Any, *, sensor: Any = None, at: Any = None, std: Any = None, **values: Any) -> Fit:
        """Maximum likelihood on these rows, from the config's parameters. The tracker itself is not changed.

        Beside the values it takes `restarts`, `seed`, `prior`, `burn_in`, `drop_outliers`, `iterations` and
        `accelerate`. Raises ObservationError for a bad row, and FitError for data that allow no fit.
        """
        options = {name: values.pop(name) for name in (_FIT_OPTIONS & values.keys()) - self._names}
        self._check_names(values)
        batch = read_arrays(self._reader, ids, t, values, sensor, at, std)
        check(self._tracking.limits, batch.readings, batch.outcomes)
        for row in np.flatnonzero((batch.outcomes != _PENDING) & (batch.outcomes != Outcome.NO_VALUES))[:1].tolist():
            raise ObservationError(f"row {row}: {self._reader.reason(batch, row)}")
        return Fit(
            fit(self._tracking.configured, batch, self._reader.sensor_names, FitOptions(**options)), self._source
        )

    def _posterior(self, text: str, key: int, outcome: Outcome | None) -> Posterior | None:
        snapshot = np.empty(SNAPSHOT_STATE + self._tracking.filter.state_size)
        slot = take_snapshot(self._tracking.bank, key, snapshot)
        return None if slot == NO_SLOT else Posterior(self._tracking, text, slot, snapshot, outcome)

    def _check_names(self, values: dict[str, Any], *, scanning: bool = False) -> None:
        if self._scans and not scanning:
            raise ObservationError("the config has [scans], so the tracker takes only `scan`")
        if not values.keys() <= self._names:
            unknown, known = sorted(values.keys() - self._names), self._tracking.named.value_names
            raise ObservationError(f"unknown value {', '.join(unknown)}; this model's values are {', '.join(known)}")
