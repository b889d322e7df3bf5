"""`trackerd score`."""

import logging
from collections.abc import Sequence
from pathlib import Path

import click
import msgspec

from tracker.config.feed import Feed
from tracker.config.load import load_config
from tracker.config.schema import Config, Output
from tracker.errors import ConfigError, TrackerError
from tracker.ingest.files import STDIN
from tracker.scoring.comparison import shared_axes
from tracker.scoring.posteriors import Gatherer, Tracks
from tracker.scoring.reference import STATE, read_series
from tracker.scoring.score import against_later, against_truth
from tracker.scoring.series import Series
from tracker.scoring.words import describe

log = logging.getLogger(__name__)

_USUAL_HORIZON = 10.0


def run_score(
    config: Config | None,
    files: Sequence[Path],
    truth: Path | None,
    truth_feed: Path | None,
    horizons: Sequence[float],
    anonymous: bool,
    cutoff: float,
    max_gap: float | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    if truth == STDIN and STDIN in files:
        raise TrackerError("only one of the files can be stdin")
    feed = _feed_of(truth_feed) if truth_feed else None
    if config:
        ahead = horizons or config.output.horizons or ([] if truth else [_USUAL_HORIZON])
        # The config's own output may thin the posteriors out, or smooth them, which is no part of the score.
        config = config.model_copy(update={"output": Output.model_construct(horizons=sorted({*ahead}))})
    tracks, fixes = _gather(config, files)
    if truth:
        score = against_truth(tracks, _truth(truth, feed, tracks.present), fixes, cutoff, max_gap, anonymous=anonymous)
    else:
        score = against_later(tracks, fixes, max_gap)
    click.echo(msgspec.json.encode(score.figures()) if as_json else describe(score.figures()))
    if plot:
        from tracker.scoring.plot import draw

        draw(plot, config.name if config else files[0].name, score)


def _feed_of(path: Path) -> Feed | None:
    try:
        return load_config(path).feed
    except ConfigError as error:
        # As a ConfigError it would be put down to the other config.
        raise TrackerError(f"--truth-feed: {error}") from None


def _gather(config: Config | None, files: Sequence[Path]) -> tuple[Tracks, Series | None]:
    """With the observations, if they are positions."""
    gatherer, fixes = Gatherer(), None
    if config:
        from tracker.recordings import report_tracking, track
        from tracker.scan_pipeline import pipeline_of
        from tracker.scoring.live import FixKeeper, gather

        gives_positions = {"position", "lat_lon"} & {section.model for section in config.sensors.values()}
        pipeline = (FixKeeper if gives_positions and not config.scans else pipeline_of)(config, refits_inline=True)
        for posteriors in track(pipeline, files):
            gather(gatherer, posteriors)
        report_tracking(pipeline)
        fixes = pipeline.fixes() if isinstance(pipeline, FixKeeper) else None
    else:
        gatherer.read_files(files)
    if not (tracks := gatherer.tracks()):
        hint = "" if config else "; for observations, give their CONFIG first"
        raise TrackerError(f"there are no posteriors to score{hint}")
    return tracks, fixes if fixes and shared_axes(tracks.present, fixes) else None


def _truth(path: Path, feed: Feed | None, tracks: Series) -> Series:
    try:
        truth, refused = read_series([path], feed, [*tracks.values, *[STATE] * bool(tracks.labels)])
    except TrackerError as error:
        raise TrackerError(f"--truth: {error}" + ", for --truth-feed" * str(error).endswith("[feed]")) from None
    if count := refused.total() - refused["ignored"]:
        log.warning("rows of the truth that are left out: %d", count)
    return truth
