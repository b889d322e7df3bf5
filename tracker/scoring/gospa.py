"""GOSPA of order 1, with alpha 2: a target costs its track's error, and a miss or a false track half the cutoff."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tracker.scoring.pairing import pair
from tracker.scoring.series import Indices, Numbers, Series


@dataclass(frozen=True)
class Gospa:
    cutoff: float
    times: Numbers
    parts: dict[str, Numbers]
    """In metres at each time: for localisation, for the missed and for the false."""
    switches: int
    targets: Indices
    """For each row of the tracks, the target that it was paired with at the nearest of the times, or -1."""

    def figures(self) -> dict[str, Any]:
        means = {name: float(each.mean()) for name, each in self.parts.items()}
        counts = {"switches": self.switches, "cutoff": self.cutoff, "times": len(self.times)}
        return {"mean": sum(means.values()), **means, **counts}


def measure_gospa(
    tracks: Series, truth: Series, axes: list[str], cutoff: float, max_gap: float | None, *, from_scans: bool
) -> Gospa | None:
    """None if they share no time. Scans' tracks are taken only as they were reported, and others are interpolated."""
    times = _scan_times(tracks, truth) if from_scans else _thinned(np.unique(truth.t), _usual(truth.steps))
    if not len(times):
        return None
    target, true = truth.during(times, max_gap)
    track, held = tracks.during(times, 0.0 if from_scans else max_gap)
    places, estimates = true.of(truth.places(axes)), held.of(tracks.places(axes))
    i, j = pair(places, true.rows, estimates, held.rows, cutoff)

    def by_time(rows: Indices, weights: Numbers | None = None) -> Numbers:
        return np.bincount(rows, weights, len(times)).astype(float)

    parts = {
        "localisation": by_time(true.rows[i], np.linalg.norm(places[i] - estimates[j], axis=1)),
        "missed": cutoff / 2 * by_time(np.delete(true.rows, i)),
        "false": cutoff / 2 * by_time(np.delete(held.rows, j)),
    }
    # Rows are in order of target and time.
    order = np.argsort(i)
    switches = np.count_nonzero((np.diff(target[i[order]]) == 0) & (np.diff(track[j[order]]) != 0))
    paired = np.full(len(track) + 1, -1)
    paired[j] = target[i]
    keys = np.append(track * len(times) + held.rows, np.iinfo(np.int64).max)
    wanted = tracks.target * len(times) + np.searchsorted((times[1:] + times[:-1]) / 2, tracks.t)
    found = np.searchsorted(keys, wanted)
    return Gospa(cutoff, times, parts, int(switches), np.where(keys[found] == wanted, paired[found], -1))


def _scan_times(tracks: Series, truth: Series) -> Numbers:
    """Within the truth's span. A scan with no track leaves no posterior, so there the truth's times stand in."""
    reported, true = np.unique(tracks.t), np.unique(truth.t)
    step = _usual(np.diff(reported)) or _usual(np.diff(true))
    around = np.concatenate([[-np.inf], reported, [np.inf]])
    after = np.searchsorted(around, true)
    silent = true[np.minimum(true - around[after - 1], around[after] - true) > 0.75 * step]
    return np.union1d(reported[(reported >= true[0]) & (reported <= true[-1])], _thinned(silent, step))


def _thinned(times: Numbers, step: float) -> Numbers:
    """About one a step, since targets that report at moments of their own would each add a time."""
    return times[np.unique(np.round((times - times[:1]) / step), return_index=True)[1]] if step else times


def _usual(steps: Numbers) -> float:
    return float(np.median(steps)) if len(steps := steps[np.isfinite(steps)]) else 0.0
