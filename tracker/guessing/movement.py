"""What the positions of a sample say about its other columns."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tracker.config.units import SPEED_UNITS
from tracker.ingest.mapping import Numbers

Labels = NDArray[np.int64]

_RADIUS = 6_371_000.0
# Long enough for the way to outweigh a fix's noise, and short enough for it to be nearly straight.
_SHORTEST_LEG, _LONGEST_LEG = 10.0, 400.0
_FEWEST_LEGS = 5
_USUAL_SPEED_UNITS = "m/s", "knots", "km/h", "mph", "cm/s"
_TOLERANCE = 0.09
"""As a logarithm. Knots and miles an hour are 0.14 apart."""


@dataclass(frozen=True)
class Fixes:
    t: Numbers
    east: Numbers
    north: Numbers
    geodetic: bool

    def roughness(self, labels: Labels) -> tuple[float, float] | None:
        """A long step and a high speed among these targets. Both grow where one label stands for several."""
        rows = self._in_order(labels)
        starts, ends = (each[np.diff(labels[rows]) == 0] for each in (rows[:-1], rows[1:]))
        if len(starts) < max(len(rows) / 4, 2):
            return None
        distances, times = np.hypot(*self._offsets(starts, ends)), self.t[ends] - self.t[starts]
        speeds = distances / np.maximum(times, 1.0 if self.geodetic else 0.01)
        return float(np.percentile(distances, 90)), float(np.percentile(speeds, 90))

    def speed_unit(self, labels: Labels, speeds: Numbers) -> str | None:
        """That in which the stated speeds give the distance covered, on legs at a good and steady pace."""
        starts, ends = self._legs(labels)
        stated, change = (speeds[starts] + speeds[ends]) / 2, abs(speeds[starts] - speeds[ends])
        covered = np.hypot(*self._offsets(starts, ends)) / (self.t[ends] - self.t[starts])
        steady = (change < 0.2 * stated) & (covered > 0)
        if steady.sum() < _FEWEST_LEGS:
            return None
        steady &= stated >= np.percentile(stated[steady], 95) / 2
        low, middle, high = np.percentile(np.log(covered[steady] / stated[steady]), [35, 60, 75])
        unit = min(_USUAL_SPEED_UNITS, key=lambda unit: abs(middle - np.log(SPEED_UNITS[unit])))
        settled = steady.sum() >= _FEWEST_LEGS and high - low < 3 * _TOLERANCE
        return unit if settled and abs(middle - np.log(SPEED_UNITS[unit])) < _TOLERANCE else None

    def course_error(self, labels: Labels, degrees: Numbers) -> float | None:
        """The median angle between stated courses and the way that was then taken, on the quickest legs."""
        starts, ends = self._legs(labels)
        east, north = self._offsets(starts, ends)
        speeds = np.hypot(east, north) / (self.t[ends] - self.t[starts])
        if (known := np.isfinite(degrees[starts]) & (speeds > 0.5)).sum() < _FEWEST_LEGS:
            return None
        known &= speeds >= np.percentile(speeds[known], 95) / 2
        return float(np.median(abs((np.degrees(np.arctan2(east, north)) - degrees[starts] + 180)[known] % 360 - 180)))

    def _in_order(self, labels: Labels) -> Labels:
        rows = np.flatnonzero(np.isfinite(self.t + self.east + self.north) & (labels >= 0))
        return rows[np.lexsort((self.t[rows], labels[rows]))]

    def _legs(self, labels: Labels) -> tuple[Labels, Labels]:
        rows = self._in_order(labels)
        starts, ends = [rows[:0]], [rows[:0]]
        for own in np.split(rows, np.flatnonzero(np.diff(labels[rows])) + 1):
            if len(own) > 1:
                t = self.t[own]
                later = np.searchsorted(t, t + min(_SHORTEST_LEG, np.ptp(t) / 3)).clip(max=len(own) - 1)
                usable = (t[later] > t) & (t[later] - t < _LONGEST_LEG)
                starts.append(own[usable])
                ends.append(own[later[usable]])
        return np.concatenate(starts), np.concatenate(ends)

    def _offsets(self, starts: Labels, ends: Labels) -> tuple[Numbers, Numbers]:
        """In metres, to within the few per cent that matter here."""
        east, north = self.east[ends] - self.east[starts], self.north[ends] - self.north[starts]
        if not self.geodetic:
            return east, north
        shrink = np.cos(np.radians((self.north[ends] + self.north[starts]) / 2))
        return np.radians((east + 180) % 360 - 180) * shrink * _RADIUS, np.radians(north) * _RADIUS


def share_out_of_order(t: Numbers, labels: Labels) -> float:
    """Of rows that come after a newer one of their target."""
    rows = np.flatnonzero(np.isfinite(t))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    targets = np.split(t[rows], np.flatnonzero(np.diff(labels[rows])) + 1)
    return sum(int((own < np.maximum.accumulate(own)).sum()) for own in targets) / max(len(rows), 1)
