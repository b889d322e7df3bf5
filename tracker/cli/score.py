"""`trackerd score`."""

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
from tracker.scoring.from_json import read_tracks
from tracker.scoring.score import against_later, against_truth
from tracker.scoring.series import Series
from tracker.scoring.text import describe, printable
from tracker.scoring.tracks import Tracks
from tracker.scoring.truth import read_truth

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
    tracks, fixes = _track(config, files) if config else (read_tracks(files), None)
    if not tracks:
        hint = "" if config else "; for observations, give their CONFIG first"
        raise TrackerError(f"there are no posteriors to score{hint}")
    fixes = fixes if fixes and shared_axes(tracks.present, fixes) else None
    if truth:
        score = against_truth(tracks, _truth(truth, feed, tracks.present), fixes, cutoff, max_gap, anonymous=anonymous)
    else:
        score = against_later(tracks, fixes, max_gap)
    click.echo(msgspec.json.encode(score.figures()) if as_json else describe(score.figures()))
    if plot:
        from tracker.cli.plotting import figure_saved_to
        from tracker.scoring.plot import draw

        with figure_saved_to(plot, printable(config.name if config else files[0].name)) as figure:
            draw(figure, score)


def _feed_of(path: Path) -> Feed | None:
    try:
        return load_config(path).feed
    except ConfigError as error:
        # As a ConfigError it would be put down to the other config.
        raise TrackerError(f"--truth-feed: {error}") from None


def _track(config: Config, files: Sequence[Path]) -> tuple[Tracks | None, Series | None]:
    """With the observations, if they are positions."""
    from tracker.recordings import report_tracking, track
    from tracker.scan_pipeline import pipeline_of
    from tracker.scoring.from_pipeline import Fixes, gather_tracks

    pipeline, fixes = pipeline_of(config, refits_inline=True), None
    if not config.scans and any(each.direct and each.fixes_position for each in pipeline.tracking.named.sensors):
        fixes = Fixes(pipeline.tracking)
        pipeline.before_absorbing = fixes.add
    tracks = gather_tracks(track(pipeline, files))
    report_tracking(pipeline)
    return tracks, fixes.series() if fixes else None


def _truth(path: Path, feed: Feed | None, tracks: Series) -> Series:
    try:
        return read_truth(path, feed, tracks)
    except TrackerError as error:
        raise TrackerError(f"--truth: {error}" + ", for --truth-feed" * str(error).endswith("[feed]")) from None
