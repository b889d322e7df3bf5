"""A posterior as one row of floats.

A header is followed by one estimate for each horizon, the present first. An estimate is the mean, the
covariance row by row, and the radius that holds 95%.
"""

import numpy as np

from engine.jit import inline, shared
from engine.structs import Cube, Matrix

TIME, COUNT, LOGLIK, ORIGIN, HEADER = 0, 1, 2, 3, 5
COVERAGE = 0.95


@shared
def summary_size(size: int, horizons: int) -> int:
    """Also where the estimate for horizon number `horizons` begins."""
    return HEADER + horizons * (size + size * size + 1)


@inline
def horizons_in(summaries: Matrix, size: int) -> int:
    return (len(summaries[0]) - HEADER) // (summary_size(size, 1) - HEADER)


def split_estimates(summaries: Matrix, size: int) -> tuple[Cube, Cube, Matrix]:
    """Means (row, horizon, state), covariances (row, horizon, state, state) and radii (row, horizon)."""
    estimates = summaries[:, HEADER:].reshape(len(summaries), -1, summary_size(size, 1) - HEADER)
    covariances = np.reshape(estimates[..., size:-1], (*estimates.shape[:2], size, size))
    return estimates[..., :size], covariances, estimates[..., -1]
