"""A likelihood as a search sees it: a height, a score and a curvature at each point of a space."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache, cached_property

import numpy as np

from engine.cpu.threads import side_by_side
from engine.learning.coordinates import Mask
from engine.learning.space import Space
from engine.parameter import Numbers, Slope, Values

EStep = Callable[[Values], tuple[float, dict[str, Slope]]]
Predict = Callable[[Values], Numbers]
"""Gives each observation's log predictive density."""
Sample = Callable[[Values, Sequence[Values], int], tuple[Numbers, Numbers]]
"""Gives those from a seed, and (observation, variant) how much each is higher at some nearby values."""

_STEEPEST = 25.0
"""Of one reading inside a gate."""
_MOST_PASSES = 500
"""Over the data, for the observed information."""


class Point:
    """Its slope is computed when first read. The curvature is a matrix, or a diagonal's entries."""

    def __init__(
        self, objective: "Objective", x: Numbers, loglik: float, slope: Callable[[], tuple[Numbers, Numbers]]
    ) -> None:
        self.x, self.loglik, self.plain_slope = x, loglik if np.isfinite(loglik) else -np.inf, slope
        weight = objective.prior_weight
        density, pull, bend = objective.space.prior(x) if weight else (0.0, x, x)
        self.objective, self._prior = self.loglik + weight * density, (weight * pull, weight * bend)

    @cached_property
    def _slope(self) -> tuple[Numbers, Numbers]:
        (score, curvature), (pull, bend) = self.plain_slope(), self._prior
        return score + pull, curvature + (bend if curvature.ndim == 1 else np.diag(bend))

    @property
    def score(self) -> Numbers:
        return self._slope[0]

    @property
    def curvature(self) -> Numbers:
        return self._slope[1]

    @property
    def diagonal(self) -> Numbers:
        return self.curvature if self.curvature.ndim == 1 else np.diag(self.curvature)


class Objective(ABC):
    """The log-likelihood, plus `prior_weight` imagined observations of each parameter at the space's start."""

    sampled = False
    resolution = 0.0
    """Differences in height below this mean nothing."""
    least_share = 0.0
    """A combination of parameters with less than this share of their information may have none."""
    probe = 2.0
    """How many standard errors out the likelihood is then asked."""

    def __init__(self, space: Space, prior_weight: float) -> None:
        self.space, self.prior_weight = space, prior_weight

    @abstractmethod
    def at(self, x: Numbers) -> Point: ...

    @abstractmethod
    def information(self, point: Point, chosen: Mask) -> Numbers | None:
        """Of the likelihood alone, in the chosen coordinates; None if that would take too long."""

    def fall(self, point: Point, lower: Numbers, upper: Numbers) -> float:
        """Of the likelihood, on average, from a point to these on either side of it."""
        return point.loglik - (self.at(lower).loglik + self.at(upper).loglik) / 2

    def _observed_information(self, point: Point, chosen: Mask, step: float, *, threaded: bool = False) -> Numbers:
        centre, lengths = point.plain_slope()[0], step / np.fmax(1.0, np.sqrt(point.diagonal) / 10)

        def row(index: int) -> Numbers:
            x = point.x.copy()
            x[index] += lengths[index]
            near = self.at(x)
            return np.asarray(
                (centre - near.plain_slope()[0] if np.isfinite(near.loglik) else 0 * x)[chosen] / lengths[index]
            )

        rows = np.array(list(side_by_side(row, np.flatnonzero(chosen).tolist(), worthwhile=threaded)))
        return np.asarray((rows + rows.T) / 2)


class Expected(Objective):
    """For an exact E-step. If `threaded`, several may run at once."""

    def __init__(self, space: Space, prior_weight: float, expect: EStep, *, threaded: bool = False) -> None:
        super().__init__(space, prior_weight)
        self._expect, self._threaded = expect, threaded

    def at(self, x: Numbers) -> Point:
        loglik, slopes = self._expect(self.space.values(x))
        return Point(self, x, loglik, lambda: self.space.pull(x, slopes))

    def information(self, point: Point, chosen: Mask) -> Numbers | None:
        if chosen.sum() > _MOST_PASSES:
            return None
        return self._observed_information(point, chosen, 1e-5, threaded=self._threaded)


def given_heads(whole: EStep, heads: EStep) -> EStep:
    """The E-step of the rest of each series, given its first observations."""

    def expect(values: Values) -> tuple[float, dict[str, Slope]]:
        (loglik, slopes), (known, less) = whole(values), heads(values)
        if not np.isfinite(loglik):
            return -np.inf, {}
        return loglik - known, {name: Slope(g - less[name].gradient, weight) for name, (g, weight) in slopes.items()}

    return expect


class Differenced(Objective):
    """For a filter that has no exact smoother: the score comes from differences of its own likelihood."""

    resolution = 1e-6

    def __init__(
        self, space: Space, prior_weight: float, predict: Predict, *, exact: bool, threaded: bool = False
    ) -> None:
        super().__init__(space, prior_weight)
        self._predict, self._exact, self._threaded = predict, exact, threaded
        self._steps = np.full(len(space.start), 1e-6)
        self._latest: tuple[Numbers, Numbers] | None = None
        """A point, and its scores."""
        self.least_share = 0.0 if exact else 1e-2

    def at(self, x: Numbers) -> Point:
        logliks = self._predict(self.space.values(x))
        return Point(self, x, float(logliks.sum()), cache(lambda: _slope(self.space, self._scores(x, logliks))))

    def information(self, point: Point, chosen: Mask) -> Numbers:
        if self._exact and chosen.sum() * len(chosen) <= _MOST_PASSES:
            return self._observed_information(point, chosen, 1e-3)
        if self._latest is None or self._latest[0] is not point.x:
            self._scores(point.x, self._predict(self.space.values(point.x)))
        assert self._latest
        scores = self._latest[1][:, chosen]
        return np.asarray(scores.T @ scores)

    def _scores(self, x: Numbers, logliks: Numbers) -> Numbers:
        nearby = [self.space.values(x + step) for step in np.diag(self._steps)]
        rises = [each - logliks for each in side_by_side(self._predict, nearby, worthwhile=self._threaded)]
        scores = self._slopes_among(np.nan_to_num(np.transpose(rises) / self._steps, posinf=0, neginf=0))
        # The next steps stay far inside a standard error.
        self._steps = np.clip(1e-3 / np.maximum(np.linalg.norm(scores, axis=0), 1), 1e-11, 1e-6)
        self._latest = x, scores
        return scores

    def _slopes_among(self, quotients: Numbers) -> Numbers:
        return quotients


class Gated(Differenced):
    """For terms of one kind, each of which takes a small step where something enters a gate."""

    def _slopes_among(self, quotients: Numbers) -> Numbers:
        usual = np.median(quotients, axis=0)
        off = abs(quotients - usual)
        return np.where(off > _STEEPEST + 15 * np.median(off, axis=0), usual, quotients)


class Sampled(Objective):
    """For an E-step by particles. Each point has a seed of its own."""

    sampled = True
    least_share, probe = 3e-2, 5.0
    _STEP, _MOST_RUNS = 1e-5, 5

    def __init__(self, space: Space, prior_weight: float, sample: Sample) -> None:
        super().__init__(space, prior_weight)
        self._sample, self._seed = sample, 0
        self._recent: deque[tuple[Numbers, float, Numbers]] = deque(maxlen=self._MOST_RUNS)

    def at(self, x: Numbers) -> Point:
        self._seed += 1
        variants = [self.space.values(x + step) for step in self._STEP * np.eye(len(x))]
        logliks, rises = self._sample(self.space.values(x), variants, self._seed)
        scores = np.nan_to_num(rises / self._STEP, posinf=0, neginf=0)
        self._recent.append((x, float(logliks.sum()), scores))
        # Several times the Monte Carlo error of a cloud that follows its target well.
        self.resolution = float(np.sqrt(len(logliks)))
        return Point(self, x, float(logliks.sum()), lambda: _slope(self.space, scores))

    def information(self, point: Point, chosen: Mask) -> Numbers:
        """From the scores of two runs: in the product of one run's with itself, its noise would pass for data."""
        first, second = self._two_runs(point.x)
        product = first[:, chosen].T @ second[:, chosen]
        return np.asarray((product + product.T) / 2)

    def fall(self, point: Point, lower: Numbers, upper: Numbers) -> float:
        """From the scores, since the heights are too rough."""
        below, above = (np.add(*self._two_runs(x)).sum(axis=0) / 2 for x in (lower, upper))
        return float((below - above) @ (upper - lower) / 8)

    def _two_runs(self, x: Numbers) -> tuple[Numbers, Numbers]:
        """Their scores. A run far below another has lost its target, and is replaced."""
        while True:
            runs = sorted((run[1:] for run in self._recent if np.array_equal(run[0], x)), key=lambda run: -run[0])
            if len(runs) == self._MOST_RUNS or (len(runs) > 1 and not runs[0][0] - runs[1][0] > self.resolution):
                return runs[0][1], runs[1][1]
            self.at(x)


def _slope(space: Space, scores: Numbers) -> tuple[Numbers, Numbers]:
    """The sum of the observations' scores, and their outer product, which is the curvature only near the optimum.

    Where the noise is too low, scores grow with the surprise and the curvature does not: they are scaled back.
    """
    excess = np.maximum(scores[:, space.noise].sum(axis=1, keepdims=True) / 3, 1.0)
    tamed = scores / np.where(space.noise, excess, np.sqrt(excess))
    return scores.sum(axis=0), tamed.T @ tamed
