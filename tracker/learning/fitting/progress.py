"""How far a fit's searches have come."""

import math
from collections.abc import Callable
from concurrent.futures import CancelledError

from engine.learning.search import Effort
from tracker.learning.problem import Problem, Solution

Report = Callable[[float, float], None]
"""Is told the share of the work that is done, and a search's log-likelihood."""


class Searches:
    """Reports the progress of them all, on whichever threads they run. Once it is closed, they give up."""

    def __init__(self, report: Report, count: int, effort: Effort) -> None:
        self._report, self._shares, self._effort, self._closed = report, [0.0] * count, effort, False

    def solve(self, numbered: tuple[int, Problem]) -> Solution:
        (number, problem), pace = numbered, _Pace(self._effort.tolerance)

        def progress(height: float) -> None:
            if self._closed:
                raise CancelledError
            self._shares[number] = pace.share_at(height)
            self._report(sum(self._shares) / len(self._shares), height)

        solution = problem.solve(self._effort, progress)
        self._shares[number] = 1.0
        return solution

    def close(self) -> None:
        self._closed = True


class _Pace:
    """A search's gains fall about geometrically, so their logarithm measures how far it has come."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance, self._height, self._first, self._share = tolerance, math.nan, 0.0, 0.0

    def share_at(self, height: float) -> float:
        if (gain := height - self._height) > 0:
            left = math.log(max(gain / self._tolerance, 1.0))
            self._first = max(self._first, left, 1.0)
            self._share = max(self._share, 1 - left / self._first)
        self._height, self._share = height, self._share + (1 - self._share) / 50
        return self._share
