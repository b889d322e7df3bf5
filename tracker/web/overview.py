"""Many targets in brief, as arrays with a row for each."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.inspection import estimate, newest_rows
from engine.structs import Integers, Matrix
from engine.summary import MEAN
from tracker.pipeline import Pipeline
from tracker.scanning import Scanning
from tracker.tracking import Tracking
from tracker.web.fixes import locate_fixes
from tracker.web.setup import has_map

MOST_SHOWN = 5000
_SURVEYED_AT_ONCE = 10_000
_TRACKING, _COASTING, _LOST = range(3)

Arrays = dict[str, NDArray[Any]]


def summarise_targets(pipeline: Pipeline, slots: Integers) -> Arrays:
    """Each as its last reading left it."""
    tracking, roster, named = pipeline.tracking, pipeline.roster, pipeline.tracking.named
    slots = roster.begun(slots)
    rows = newest_rows(tracking.bank, slots)
    estimates = estimate(tracking.filter, states := tracking.bank.states[rows])
    present = tracking.describer.arrays(estimates)
    coasts = tracking.names.reports["coasting"] if isinstance(tracking, Scanning) else tracking.bank.tracks["coasts"]
    arrays = {
        "id": np.array([roster.ids[slot] for slot in slots.tolist()], object),
        "t": roster.t[slots],
        "status": np.where(roster.lost[slots], _LOST, np.where(coasts[slots], _COASTING, _TRACKING)),
    }
    if named.labels:
        arrays["label"] = present["probs"].argmax(axis=1)
    if not has_map(named):
        return arrays | {"value": present["mean"][:, 0] if named.models else present["probs"].max(axis=1)}
    arrays |= {"place": places_of(tracking, present), "spread": _spreads(present)}
    if {"vx", "vy"} <= set(named.states):
        arrays["heading"] = _headings(named.states.index("vx"), estimates, present)
    if named.states[-2:] == ("w", "h"):
        arrays["size"] = present["mean"][:, -2:].astype(np.float32)
    if horizon := tracking.horizons.item(-1):
        arrays["ahead"] = places_of(tracking, tracking.describer.arrays(estimate(tracking.filter, states, horizon)))
    if not pipeline.config.scans:
        arrays["fix"] = locate_fixes(named, tracking.bank.held(rows))
    return arrays


def places_of(tracking: Tracking, described: Arrays) -> Matrix:
    """East first, on the Earth too."""
    return described["mean"][:, 1::-1] if tracking.named.geodetic else described["mean"][:, :2]


class PositionIndex:
    """Roughly where every target is, to choose those in view when there are too many to send."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._next = pipeline, 0
        self._places = np.full((len(pipeline.roster.ids), 2), np.nan)

    def due(self, slots: Integers) -> Integers:
        """Those to survey next: any that never were, and others in turn."""
        first = self._next if self._next < len(slots) else 0
        self._next = first + _SURVEYED_AT_ONCE
        due = np.isnan(self._places[slots, 0])
        due[first : self._next] = True
        return np.asarray(slots[due])

    def survey(self, slots: Integers) -> None:
        tracking, slots = self._pipeline.tracking, self._pipeline.roster.begun(slots)
        estimates = estimate(tracking.filter, tracking.bank.states[newest_rows(tracking.bank, slots)])
        # A geodetic state lies near its origin, the latitude and longitude that come just before the mean.
        self._places[slots] = estimates[:, [MEAN - 1, MEAN - 2] if tracking.named.geodetic else [MEAN, MEAN + 1]]

    def choose(self, slots: Integers, bounds: tuple[float, float, float, float] | None) -> tuple[Integers, int]:
        """A sample of those in view, which stays the same from one frame to the next; and how many are in view."""
        if bounds:
            (west, south, east, north), (x, y) = bounds, self._places[slots].T
            eastward = (x - west) % 360 if self._pipeline.tracking.named.geodetic else x - west
            slots = slots[(eastward >= 0) & (eastward <= east - west) & (y >= south) & (y <= north)]
        if len(slots) <= MOST_SHOWN:
            return slots, len(slots)
        # Multiples of the golden ratio spread evenly, whatever the order in which the targets came.
        lots = slots * 2654435769 & 0xFFFFFFFF
        return np.sort(slots[np.argpartition(lots, MOST_SHOWN)[:MOST_SHOWN]]), len(slots)


def _spreads(present: Arrays) -> NDArray[np.float32]:
    """The position's covariance as xx, xy and yy."""
    return present["cov"][:, [0, 0, 1], [0, 1, 1]].clip(-1e30, 1e30).astype(np.float32)


def _headings(velocity: int, estimates: Matrix, present: Arrays) -> NDArray[np.float32]:
    """Radians from +x towards +y; NaN for a target that is not clearly moving."""
    (east, north), cov = estimates[:, MEAN + velocity :][:, :2].T, present["cov"]
    moving = east**2 + north**2 > 2 * (cov[:, velocity, velocity] + cov[:, velocity + 1, velocity + 1])
    return np.where(moving, np.arctan2(north, east), np.nan).astype(np.float32)
