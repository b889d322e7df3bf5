"""All that is to be learned, as one vector of coordinates."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from engine.learning.coordinates import Reals, Unknown, coordinates_of
from engine.parameter import Numbers, Slope

Gauge = Sequence[tuple[str, int]]
"""Entries of real parameters, by name and flat index, whose common shift no data can tell from something else."""


class Space:
    def __init__(self, unknowns: Mapping[str, Unknown], gauges: Sequence[Gauge] = ()) -> None:
        self.parts: dict[str, tuple[Reals, slice]] = {}
        size = 0
        for name, unknown in unknowns.items():
            if len((part := coordinates_of(unknown)).start):
                self.parts[name] = part, slice(size, size := size + len(part.start))
        self.start = self._join(lambda part, _: part.start)
        self.lowest = self._join(lambda part, _: part.lowest)
        self.highest = self._join(lambda part, _: part.highest)
        self.logarithmic = self._join(lambda part, _: part.logarithmic.astype(float)) > 0
        self.noise = self.logarithmic & (
            self._join(lambda part, _: np.full(len(part.start), part.parameter.kind.is_noise)) > 0
        )
        shifts = [shift for gauge in gauges if (shift := self._shift(gauge)) is not None]
        self.shifts = np.reshape(shifts, (len(shifts), size))
        """Rows along which no step goes."""

    @property
    def freedom(self) -> int:
        return len(self.start) - len(self.ties(self.start))

    @property
    def gauged(self) -> bool:
        return bool(len(self.shifts))

    def values(self, x: Numbers) -> dict[str, Numbers]:
        return {name: part.values(x[place]) for name, (part, place) in self.parts.items()}

    def project(self, x: Numbers) -> Numbers:
        for shift in self.shifts:
            x = x - shift * (shift @ (x - self.start))
        return self._join(lambda part, place: part.project(x[place]))

    def restrict(self, x: Numbers, score: Numbers) -> Numbers:
        for shift in self.shifts:
            score = score - shift * (shift @ score)
        return self._join(lambda part, place: part.restrict(x[place], score[place]))

    def pull(self, x: Numbers, slopes: Mapping[str, Slope]) -> tuple[Numbers, Numbers]:
        scores, curvatures = zip(
            *(part.pull(x[place], slopes[name]) for name, (part, place) in self.parts.items()), strict=True
        )
        return np.concatenate(scores), np.concatenate(curvatures)

    def prior(self, x: Numbers) -> tuple[float, Numbers, Numbers]:
        densities, scores, curvatures = zip(*(part.prior(x[place]) for part, place in self.parts.values()), strict=True)
        return sum(densities), np.concatenate(scores), np.concatenate(curvatures)

    def ties(self, x: Numbers) -> Numbers:
        rows = [self.shifts]
        for part, place in self.parts.values():
            own = part.ties(x[place])
            rows.append(np.zeros((len(own), len(x))))
            rows[-1][:, place] = own
        return np.vstack(rows)

    def _join(self, each: Callable[[Reals, slice], Numbers]) -> Numbers:
        return np.concatenate([np.zeros(0), *(each(part, place) for part, place in self.parts.values())])

    def _shift(self, gauge: Gauge) -> Numbers | None:
        """The unit vector that moves all the entries alike; None if one is fixed, and so holds the others."""
        shift = np.zeros(len(self.start))
        for name, index in gauge:
            if name not in self.parts or not self.parts[name][0].free.flat[index]:
                return None
            part, place = self.parts[name]
            unit = np.broadcast_to(part.parameter.unit, part.free.shape).flat[index]
            shift[place.start + np.count_nonzero(part.free.flat[:index])] = 1 / unit
        return np.asarray(shift / np.linalg.norm(shift))
