"""The tracker as an object in the user's own program."""

import math
import os
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from engine.bank import NO_SLOT, slot_in
from engine.readings import AT, OUTCOMES, SENSOR, TIME, VALUES, Outcome
from engine.reporting import SNAPSHOT_STATE, take_snapshot
from engine.screening import check
from engine.single import NO_TRACK, absorber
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
from tracker.library.posterior import Estimate, Posterior, smooth_back
from tracker.library.smoothing import Smoothed
from tracker.library.tracks import Tracks, with_report
from tracker.scanning import Scanning, new_look, tracking_of
from tracker.tracking import Edition

__all__ = ["Estimate", "Fit", "Outcome", "Posterior", "Smoothed", "Tracker", "Tracks"]

_FIT_OPTIONS = {field.name for field in fields(FitOptions)}
_PENDING = int(Outcome.APPLIED)


class Tracker:
    """Any number of targets under one model. It reads no clock, and refits inside `update` and `update_many`."""

    def __init__(self, config: Config, source: Path | None = None) -> None:
        self._source, self._scans = source, config.scans is not None
        self._tracking = tracking_of(config, refits_inline=True)
        self._reader, self._keys = self._tracking.reader, self._tracking.reader.keys
        self._lags = config.output.lag > 0
        self._names = set(self._tracking.named.value_names)
        self._single = Batch.blank(len(self._reader.values), 1)
        # Python writes a float to a view, and copies one, several times as fast as to an array.
        self._cells: Any = self._single.readings.ravel().data
        self._blank = self._single.readings.flatten().data
        self._snapshot = np.empty(SNAPSHOT_STATE + self._tracking.filter.state_size).data
        # Keywords are interned, and a lookup that finds the very same string compares no text.
        self._places = {} if self._scans else {sys.intern(name): at for name, at in self._reader.plain_places().items()}
        self._bound: Edition | None = None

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

    def update(self, /, id: str | int, t: Any, **values: Any) -> Posterior:
        """Absorb one observation, and return its target's newest posterior. Beside the values, of which None and NaN
        are unobserved, it takes `sensor`, `at` and `std`.

        A duplicate or outlier, or one too late or impossible, is not absorbed, and the posterior's `outcome` says so.
        Any other refusal raises ObservationError.
        """
        tracking, cells, places = self._tracking, self._cells, self._places
        cells[:] = self._blank
        try:
            text = id if type(id) is str else id_text(id)
            key = self._keys[text]
            cells[TIME] = t if isinstance(t, float) else read_time(t)
        except ValueError as error:
            raise ObservationError(str(error)) from None
        pending = _PENDING if values else self._read_rest(values)
        for name in values:
            if not (isinstance(given := values[name], float) and name in places):
                pending = self._read_rest(values)
                break
            cells[places[name]] = given
        if (edition := tracking.edition) is not self._bound:
            self._bind(edition)
        # Called straight from its attribute, it would first be searched for as a method.
        absorb = self._absorb
        if (code := absorb(self._row, key, pending)) == NO_TRACK:
            try:
                raise ObservationError(self._reader.reason(self._single, 0))
            finally:
                self._single.reasons.clear()
                tracking.count_towards_refit(1)
        posterior = Posterior(tracking, edition, text, self._snapshot.tobytes(), OUTCOMES[code])
        if self._lags:
            posterior.smoothed = smooth_back(tracking, slot_in(tracking.bank, key))
        if tracking.schedule:
            tracking.count_towards_refit(1)
        return posterior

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
            if at is None and (places := self._reader.places):
                at = places.of(sensor, needed=bool(places.located))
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
        tracking, snapshot = self._tracking, np.empty(len(self._snapshot))
        if (slot := take_snapshot(tracking.bank, tracking.key_of(text), snapshot)) == NO_SLOT:
            raise KeyError(id)
        posterior = Posterior(tracking, tracking.edition, text, snapshot.tobytes(), None)
        if self._lags:
            posterior.smoothed = smooth_back(tracking, slot)
        return with_report(posterior, tracking.names.reports[slot]) if isinstance(tracking, Scanning) else posterior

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

    def _read_rest(self, values: dict[str, Any]) -> int:
        """What `update` was given, if that is more than plain floats. Returns the row's outcome so far."""
        batch, reader, cells = self._single, self._reader, self._cells
        sensor, at, std = values.pop("sensor", None), values.pop("at", None), values.pop("std", None)
        self._check_names(values)
        batch.outcomes[0] = _PENDING
        try:
            for place, value in enumerate(reader.values, VALUES):
                plain = isinstance(given := values.get(value.name), float) and not value.symbols
                cells[place] = given if plain else read_value(value, nan_as_none(given))
            if sensor is not None:
                cells[SENSOR] = reader.read_sensor(sensor)
            if at is not None:
                cells[AT], cells[AT + 1], cells[AT + 2] = read_at(at)
        except ValueError as error:
            raise ObservationError(str(error)) from None
        if reader.places and at is None:
            reader.place_sensors(batch, [sensor])
        reader.route(batch)
        if isinstance(std, float) and not math.isinf(std):
            reader.spread_stds(batch, np.array([std]))
        elif std is not None:
            reader.read_stds(batch, [nan_as_none(std)])
        return int(batch.outcomes[0])

    def _bind(self, edition: Edition) -> None:
        tracking, batch = self._tracking, self._single
        windows, row = (
            tracking.schedule.windows if tracking.schedule else None,
            (batch.keys, batch.readings, batch.outcomes),
        )
        self._absorb, self._row = absorber(tracking.intake, edition.filter, windows, row, np.asarray(self._snapshot))
        self._bound = edition

    def _check_names(self, values: dict[str, Any], *, scanning: bool = False) -> None:
        if self._scans and not scanning:
            raise ObservationError("the config has [scans], so the tracker takes only `scan`")
        if not values.keys() <= self._names:
            unknown, known = sorted(values.keys() - self._names), self._tracking.named.value_names
            raise ObservationError(f"unknown value {', '.join(unknown)}; this model's values are {', '.join(known)}")
