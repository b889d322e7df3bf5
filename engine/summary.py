"""A posterior as one row of floats: a header, then estimates for the present, each horizon, and the smoothed past."""

from engine.structs import Struct

COUNT, LOGLIK, HEADER = range(3)
TIME, RADIUS, EFFECTIVE_SIZE, ORIGIN, MEAN = 0, 1, 2, 3, 5
COVERAGE = 0.95

WEIGHT, EAST, NORTH, XX, XY, YY = range(6)
"""The rows of a level position's parts: the offsets from its mean, and for Gaussians their covariances."""


class Layout(Struct):
    """Where the parts of an estimate begin, after its fixed fields and its mean. A part may be empty."""

    cov: int
    probs: int
    errors: int
    """Monte Carlo errors of the mean."""
    width: int

    @staticmethod
    def create(size: int, labels: int = 0, errors: int = 0) -> "Layout":
        # With no continuous state, the time is the only fixed field.
        cov = MEAN + size if size else TIME + 1
        probs = cov + size * size
        return Layout(cov, probs, probs + labels, probs + labels + errors)
