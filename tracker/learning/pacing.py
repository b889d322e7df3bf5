"""Which refits are worth holding up a stream for, in `replay` and the library."""

import numpy as np

from engine.filter import Filter
from engine.learning.pool import Pool, predict
from tracker.learning.schedule import Schedule

_MOST_ROWS = 200_000
"""Logged between two refits."""
_SETTLED, _LONGEST_REST = 16_000, 4096
_COSTLY_REST = 8
"""Times the windows' content, for which a model with no exact E-step is left alone."""
_CHANCE, _MATTERS = 3.0, 0.05
"""A change in the mean log density must exceed so many standard errors, and so many nats."""
_FARTHEST = 10.0


class Pacing:
    """A refit costs tens of passes over the windows. So once they are full, one pass looks for a change first."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._logged, self._usual = schedule, 0, (np.nan, np.nan)

    @property
    def rest(self) -> int:
        """Rows until it is worth looking again."""
        return min(self._logged // 16, _LONGEST_REST)

    def wants(self, filter: Filter, windows: Pool) -> bool:
        new = self._schedule.windows.logged - self._logged
        growth = 1 if self._schedule.costly or self._logged > _SETTLED else 1 / 8
        if new >= min(self._logged * growth, _MOST_ROWS):
            return True
        if self._schedule.costly and new < min(self._logged / 2, _COSTLY_REST * windows.rows):
            return False
        (mean, error), (usual, usual_error) = _recent_loglik(filter, windows), self._usual
        return not abs(mean - usual) <= max(_CHANCE * np.hypot(error, usual_error), _MATTERS)

    def refitted(self, filter: Filter, windows: Pool, *, adopted: bool) -> None:
        """While a change passes through the windows, each refit finds more of it: those go on until one does not."""
        fit = _recent_loglik(filter, windows)
        moved = adopted and abs(fit[0] - self._usual[0]) > max(_CHANCE * fit[1], _MATTERS)
        self._logged, self._usual = self._schedule.windows.logged * (not moved), fit


def _recent_loglik(filter: Filter, windows: Pool) -> tuple[float, float]:
    """The mean log density of the newer half of each window, and its standard error."""
    filter.block.gate[:] = np.inf
    logliks = predict(filter, windows)[2 * windows.steps >= windows.each_row(windows.lengths)]
    if not len(logliks := logliks[np.isfinite(logliks)]):
        return np.nan, np.nan
    logliks = np.maximum(logliks, np.median(logliks) - _FARTHEST)
    return float(logliks.mean()), float(logliks.std() / np.sqrt(len(logliks)))
