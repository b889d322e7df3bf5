"""Notices a feed whose clock is steadily off: a wrong zone, or a GPS receiver whose week number has rolled over."""

import math
from collections import deque

import numpy as np

from engine.screening import LARGEST_TIME
from engine.structs import Vector

_SAMPLES, _FEWEST, _APART = 16, 5, 0.25
_NOTABLE = 60.0


class ClockOffset:
    """Only watches: it is no part of the state, and is not stored."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque(maxlen=_SAMPLES)
        self._reported, self._judged = 0.0, True

    def note(self, now: float, stamps: Vector) -> None:
        if math.isnan(now) or (self._samples and 0 <= now - self._samples[-1][0] < _APART):
            return
        if len(stamps := stamps[(stamps >= 0) & (stamps < LARGEST_TIME)]):
            self._samples.append((now, now - float(np.median(stamps))))
            self._judged = False

    @property
    def seconds(self) -> float:
        """How far the recent stamps are behind their arrival."""
        return float(np.median([offset for _, offset in self._samples])) if self._samples else 0.0

    def take_news(self) -> float | None:
        """An offset that has not been reported. That of a backlog shrinks as it drains, and a stuck clock's grows."""
        if self._judged or len(self._samples) < _FEWEST:
            return None
        self._judged = True
        times, offsets = np.transpose(self._samples)
        low, middle, high = np.percentile(offsets, [25, 50, 75]).tolist()
        if high - low > min(np.ptp(times) / 4, _NOTABLE) or abs(middle - self._reported) < _NOTABLE:
            return None
        self._reported = middle
        return float(middle) if abs(middle) >= _NOTABLE else None


def spoken_duration(seconds: float) -> str:
    units = ("weeks", 604_800), ("days", 86_400), ("h", 3600), ("min", 60), ("s", 1)
    return next(f"{seconds / size:,.4g} {name}" for name, size in units if seconds >= 2 * size or size == 1)
