"""Tracks from files of posteriors, as `replay` and `watch` print them."""

import itertools
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np

from tracker.errors import ObservationError, TrackerError
from tracker.gathering import Part
from tracker.ingest.files import Letter, Recording
from tracker.ingest.rows import Table
from tracker.scoring.series import Numbers
from tracker.scoring.tracks import NORMAL_95, Tracks, TracksBuilder
from tracker.sources import REFUSALS_SHOWN

log = logging.getLogger(__name__)

_AT_ONCE = 4096


class _Estimate(msgspec.Struct, gc=False):
    """Only what is scored, since the models of `tracker.messages` are slower to build."""

    mean: dict[str, float | None] = {}
    cov: msgspec.Raw = msgspec.Raw()
    r95: float | None = None
    probs: dict[str, float] = {}
    dt: float = 0.0

    def radius(self) -> float | None:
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


def read_tracks(paths: Sequence[Path]) -> Tracks | None:
    builder = TracksBuilder()
    # A lost track's posterior repeats an earlier one.
    scored = (each for each in _read_files(paths) if (each.mean or each.probs) and each.status != "lost")
    while posteriors := list(itertools.islice(scored, _AT_ONCE)):
        _add(builder, posteriors)
    return builder.build()


def _read_files(paths: Sequence[Path]) -> Iterator[_Posterior]:
    faults = 0
    for recording in (Recording(path, lambda _: False) for path in paths):
        try:
            for item in recording:
                if isinstance(item, Table):
                    raise ObservationError("expected posteriors as JSON Lines, or a CONFIG before observations")
                if isinstance(read := _read(item) if isinstance(item, Letter) else item.reason, _Posterior):
                    yield read
                elif (faults := faults + 1) <= REFUSALS_SHOWN:
                    source = item.envelope.source if isinstance(item, Letter) else f"{recording.name}:{item.line}"
                    log.warning("%s: %s", source, read)
        except ObservationError as error:
            raise TrackerError(f"{recording.name}: {error}") from None
    if faults:
        log.warning("lines that are no posteriors: %d", faults)


def _read(letter: Letter) -> _Posterior | str:
    """Or else why not."""
    try:
        read = _DECODER.decode(letter.payload)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        return f"not a posterior: {error}"
    return read if read.mean or read.probs or read.event else "not a posterior: it has neither mean nor probs"


def _add(builder: TracksBuilder, posteriors: list[_Posterior]) -> None:
    builder.from_scans |= posteriors[0].existence is not None
    head: Part = {
        "target": builder.ids.of([str(each.id) for each in posteriors]),
        "t": np.array([each.t for each in posteriors]),
    }
    builder.add(0.0, head | _columns(builder, posteriors), [each.state for each in posteriors])
    rows = np.repeat(np.arange(len(posteriors)), [len(each.predictions) for each in posteriors])
    if forecasts := [forecast for each in posteriors for forecast in each.predictions]:
        columns = {key: each[rows] for key, each in head.items()} | _columns(builder, forecasts)
        horizons = np.array([each.dt for each in forecasts])
        for dt in np.unique(horizons[horizons > 0]).tolist():
            builder.add(dt, {key: each[horizons == dt] for key, each in columns.items()})


def _columns(builder: TracksBuilder, estimates: Sequence[_Estimate]) -> Part:
    names, labels = {**builder.components, **estimates[0].mean}, {**builder.labels, **estimates[0].probs}
    return {
        "r95": _numbers(each.radius() for each in estimates),
        **{("mean", name): _numbers(each.mean.get(name) for each in estimates) for name in names},
        **{("probs", name): _numbers(each.probs.get(name) for each in estimates) for name in labels},
    }


def _numbers(given: Iterable[float | None]) -> Numbers:
    return np.array(list(given), float)
