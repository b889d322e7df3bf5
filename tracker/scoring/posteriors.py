"""Posteriors, gathered as tracks and forecasts, and read from JSON."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from tracker.errors import ObservationError, TrackerError
from tracker.gathering import Growing, Numbering, Part
from tracker.ingest.files import Letter, Recording
from tracker.ingest.rows import Table
from tracker.scoring.series import Series
from tracker.sources import REFUSALS_SHOWN

log = logging.getLogger(__name__)

_AT_ONCE, NORMAL_95 = 4096, 1.959964


class _Estimate(msgspec.Struct, gc=False):
    """Only what is scored, since the models of `tracker.messages` are slower to build."""

    mean: dict[str, float | None] = {}
    cov: msgspec.Raw = msgspec.Raw()
    r95: float | None = None
    probs: dict[str, float] = {}
    dt: float = 0.0

    def radius(self) -> float | None:
        """A state with no position has none of its own, and is judged by its first component."""
        if self.r95 is not None or not self.cov or "x" in self.mean:
            return self.r95
        try:
            return NORMAL_95 * math.sqrt(msgspec.json.decode(self.cov)[0][0])
        except (LookupError, TypeError, ValueError):
            return None


class _Posterior(_Estimate, kw_only=True, gc=False):
    id: str | int
    t: float
    event: str = ""
    status: str = ""
    state: str | None = None
    existence: float | None = None
    predictions: list[_Estimate] = []


_DECODER = msgspec.json.Decoder(_Posterior)


@dataclass(frozen=True)
class Tracks:
    present: Series
    forecasts: dict[float, Series]
    """By horizon. Each row's time is the one that it forecasts."""
    from_scans: bool


class Gatherer:
    def __init__(self) -> None:
        self.ids, self._labels, self._names = Numbering(), Numbering(), dict[str, None]()
        self._parts = defaultdict[float, Growing](Growing)
        self.from_scans = False

    def add(self, dt: float, part: Part, states: Sequence[str | None] | None = None) -> None:
        """Estimates for `dt` after their `t`: `target`, `r95`, ("mean", name) and ("probs", label)."""
        keys = [key for key in part if isinstance(key, tuple)]
        self._names |= dict.fromkeys(name for kind, name in keys if kind == "mean")
        self._labels.of([name for kind, name in keys if kind == "probs"])
        self._parts[dt].add(part | ({"state": self._labels.of(states)} if states else {}))

    def read_files(self, paths: Sequence[Path]) -> None:
        faults, waiting = 0, list[_Posterior]()
        for recording in (Recording(path, lambda _: False) for path in paths):
            try:
                for item in recording:
                    if isinstance(item, Table):
                        raise ObservationError("expected posteriors as JSON Lines, or a CONFIG before observations")
                    if isinstance(read := _read(item) if isinstance(item, Letter) else item.reason, _Posterior):
                        waiting.append(read)
                    elif (faults := faults + 1) <= REFUSALS_SHOWN:
                        source = item.envelope.source if isinstance(item, Letter) else f"{recording.name}:{item.line}"
                        log.warning("%s: %s", source, read)
                    if len(waiting) == _AT_ONCE:
                        self._add_read(waiting)
                        waiting = []
            except ObservationError as error:
                raise TrackerError(f"{recording.name}: {error}") from None
        self._add_read(waiting)
        if faults:
            log.warning("lines that are no posteriors: %d", faults)

    def tracks(self) -> Tracks | None:
        if not self._parts:
            return None
        present = self._joined(0.0)
        ahead = {dt: self._joined(dt) for dt in sorted(self._parts)}
        return Tracks(present, {dt: replace(each, t=each.t + dt) for dt, each in ahead.items()}, self.from_scans)

    def _add_read(self, read: list[_Posterior]) -> None:
        # A lost track's posterior repeats an earlier one.
        if not (posteriors := [each for each in read if (each.mean or each.probs) and each.status != "lost"]):
            return
        self.from_scans |= posteriors[0].existence is not None
        head: Part = {
            "target": self.ids.of([str(each.id) for each in posteriors]),
            "t": np.array([each.t for each in posteriors]),
        }
        self.add(0.0, head | self._columns(posteriors), [each.state for each in posteriors])
        rows = np.repeat(np.arange(len(posteriors)), [len(each.predictions) for each in posteriors])
        if forecasts := [forecast for each in posteriors for forecast in each.predictions]:
            columns = {key: each[rows] for key, each in head.items()} | self._columns(forecasts)
            horizons = np.array([each.dt for each in forecasts])
            for dt in np.unique(horizons[horizons > 0]).tolist():
                self.add(dt, {key: each[horizons == dt] for key, each in columns.items()})

    def _columns(self, estimates: Sequence[_Estimate]) -> Part:
        names, labels = {**self._names, **estimates[0].mean}, {**self._labels, **estimates[0].probs}
        return {
            "r95": _numbers(each.radius() for each in estimates),
            **{("mean", name): _numbers(each.mean.get(name) for each in estimates) for name in names},
            **{("probs", name): _numbers(each.probs.get(name) for each in estimates) for name in labels},
        }

    def _joined(self, dt: float) -> Series:
        column = self._parts.pop(dt).take
        values = {name: column(("mean", name)) for name in self._names}
        probs = np.column_stack([column(("probs", name)) for name in self._labels]) if self._labels else None
        state, r95 = None if dt or not self._labels else column("state"), column("r95")
        return Series([*self.ids], column("target"), column("t"), values, [*self._labels], state, probs, r95).ordered()


def _read(letter: Letter) -> _Posterior | str:
    """Or else why not."""
    try:
        read = _DECODER.decode(letter.payload)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        return f"not a posterior: {error}"
    return read if read.mean or read.probs or read.event else "not a posterior: it has neither mean nor probs"


def _numbers(given: Iterable[float | None]) -> NDArray[np.float64]:
    return np.array(list(given), float)
