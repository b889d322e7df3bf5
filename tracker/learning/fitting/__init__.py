"""Maximum likelihood on a whole recording."""

from tracker.learning.fitting.pooling import pool_of
from tracker.learning.fitting.result import Fit
from tracker.learning.fitting.search import FitOptions, fit, fit_scans

__all__ = ["Fit", "FitOptions", "fit", "fit_scans", "pool_of"]
