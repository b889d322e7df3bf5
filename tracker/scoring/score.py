"""All that can be said of some tracks, given the truth, the fixes, or neither."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tracker.errors import TrackerError
from tracker.scoring.comparison import Comparison, shared_axes
from tracker.scoring.gospa import Gospa, measure_gospa
from tracker.scoring.pairing import CrowdError
from tracker.scoring.series import Indices, Series, axes_of, renumbered
from tracker.scoring.tracks import Tracks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Score:
    tracks: Series
    truth: Series | None
    fixes: Series | None
    forecasts: dict[tuple[float, str], Comparison]
    """By horizon, and by what they are held against."""
    tracked: Comparison | None = None
    raw: Comparison | None = None
    gospa: Gospa | None = None

    def figures(self) -> dict[str, Any]:
        figures = {
            "posteriors": len(self.tracks),
            "tracks": len(self.tracks.ids),
            "axes": shared_axes(self.tracks, self.truth or self.tracks),
            "error": self.tracked and self.tracked.figures(),
            "components": self.tracked and self.tracked.component_errors(),
            "fixes": self.raw and self.raw.figures(),
            "gospa": self.gospa and self.gospa.figures(),
            "forecasts": [{"dt": dt, "against": to, **each.figures()} for (dt, to), each in self.forecasts.items()],
        }
        return {key: each for key, each in figures.items() if each}


def against_later(tracks: Tracks, fixes: Series | None, max_gap: float | None) -> Score:
    """The fixes are noisy, and the track leans towards its own forecast, so the truth lies between the two."""
    present, forecasts = tracks.present, {}
    later = present if present.probs is None else replace(present, state=present.probs.argmax(axis=1))
    if not tracks.forecasts:
        raise TrackerError("without --truth only forecasts can be scored, and there are none; set output.horizons")
    for dt, ahead in tracks.forecasts.items():
        if fixes:
            forecasts[dt, "fixes"] = Comparison.of(
                ahead, renumbered(ahead.target, ahead.ids, fixes.ids), fixes, max_gap
            )
        forecasts[dt, "track"] = Comparison.of(ahead, ahead.target, later, max_gap)
    if not any(len(each.estimates) for each in forecasts.values()):
        raise TrackerError("no track has a posterior near the time of a forecast; see --horizon and --max-gap")
    return Score(present, None, fixes, forecasts)


def against_truth(
    tracks: Tracks, truth: Series, fixes: Series | None, cutoff: float, max_gap: float | None, *, anonymous: bool
) -> Score:
    present, gospa, anonymous = tracks.present, None, anonymous or tracks.from_scans
    axes, truth = shared_axes(present, truth), _with_labels_of(present, truth)
    if not axes and (anonymous or truth.state is None):
        wanted = " and ".join(axes_of(list(present.values))[:2]) or "state"
        raise TrackerError(f"the truth lacks {wanted}; --truth-feed maps columns of other names")
    if axes:
        present, truth = present.having(axes), truth.having(axes)
    if axes and len(present) and len(truth):
        try:
            gospa = measure_gospa(present, truth, axes, cutoff, max_gap, from_scans=tracks.from_scans)
        except CrowdError as error:
            if anonymous:
                raise
            log.warning("GOSPA is left out: %s", error)
    targets = gospa.targets if gospa and anonymous else _by_id(present, truth)
    tracked = Comparison.of(present, targets, truth, max_gap)
    if not (len(tracked.estimates) or (anonymous and gospa and _overlap(present, truth))):
        raise TrackerError(_why_nothing(present, truth, anonymous or bool((targets >= 0).any())))
    if not anonymous and len(strangers := np.unique(present.target[targets < 0])):
        log.warning("tracks that the truth has no id for: %d, such as %.60r", len(strangers), present.ids[strangers[0]])
    forecasts = {}
    for dt, ahead in tracks.forecasts.items():
        made, of_each = present.at(ahead.target, ahead.t - dt, 0.0), np.full(len(ahead), -1)
        of_each[made.rows] = targets[made.before]
        forecasts[dt, "truth"] = Comparison.of(ahead, of_each, truth, max_gap)
    raw = Comparison.of(fixes, _by_id(fixes, truth), truth, max_gap) if fixes and not anonymous else None
    return Score(present, truth, fixes, forecasts, tracked, raw, gospa)


def _by_id(series: Series, truth: Series) -> Indices:
    """One target needs no id, and a file with none gives it the file's name."""
    return series.target if len(series.ids) == len(truth.ids) == 1 else renumbered(series.target, series.ids, truth.ids)


def _with_labels_of(tracks: Series, truth: Series) -> Series:
    """In the model's letter case. A column of which the model knows no word is about something else."""
    if truth.state is None:
        return truth
    own = {label.casefold(): label for label in tracks.labels}
    labels = [label if label in tracks.labels else own.get(label.casefold(), label) for label in truth.labels]
    if unknown := [label for label in labels if label not in tracks.labels]:
        complaint = f"the truth has the state {unknown[0]!r:.60}, and the model only {', '.join(tracks.labels)!a:.200}"
        if len(unknown) == len(labels) and not tracks.values:
            raise TrackerError(complaint)
        log.warning("%s", complaint)
    return replace(truth, labels=labels, state=truth.state if len(unknown) < len(labels) else None)


def _overlap(tracks: Series, truth: Series) -> bool:
    return bool(tracks.t.min() <= truth.t.max() and truth.t.min() <= tracks.t.max())


def _why_nothing(tracks: Series, truth: Series, share_ids: bool) -> str:
    if not (len(tracks) and len(truth)):
        return f"no row of the {'truth' if len(tracks) else 'tracks'} has a whole position"
    if not share_ids:
        return (
            f"no id is in both the tracks, such as {tracks.ids[0]!r:.60}, and the truth, such as {truth.ids[0]!r:.60};"
            " --anonymous pairs them by place"
        )
    own, true = (f"{each.t.min():.15g} to {each.t.max():.15g}" for each in (tracks, truth))
    hint = "; see --max-gap" * _overlap(tracks, truth)
    return f"no posterior has a truth near its time: they run from {own}, and it from {true}{hint}"
