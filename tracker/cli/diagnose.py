"""`trackerd diagnose`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from engine.learning.pool import Pool
from tracker.config.schema import Config
from tracker.diagnosis.forgetting import measure_forgetting
from tracker.diagnosis.innovations import measure_fit
from tracker.diagnosis.text import describe
from tracker.errors import TrackerError
from tracker.learning.fitting import pool_of
from tracker.pipeline import Pipeline
from tracker.publish.encoding import json_lines
from tracker.recordings import read_whole, report_counts
from tracker.simulation import Scene, simulate
from tracker.simulation.observations import can_simulate, time_step
from tracker.tracking import Tracking

_SIMULATED_TARGETS, _SIMULATED_STEPS = 16, 500


def run_diagnose(config: Config, files: Sequence[Path], plot: Path | None, as_json: bool) -> None:
    if files and config.scans:
        raise TrackerError("diagnose needs observations with ids, and this config takes scans; use fit")
    pipeline = Pipeline(config, refits_inline=True)
    named = pipeline.tracking.named
    pool = _recorded(pipeline, files) if files else _simulated(pipeline.tracking)
    forgetting = measure_forgetting(named, pool)
    fit, scores = measure_fit(named, pool) if files and pool else (None, {})
    if as_json:
        sys.stdout.buffer.write(json_lines([{"forgetting": forgetting, "fit": fit}]))
    else:
        print(describe(forgetting, fit, is_hmm=not named.models, gated=config.outliers.enabled))
    if plot:
        from tracker.cli.plotting import figure_saved_to
        from tracker.diagnosis.plot import draw

        with figure_saved_to(plot, config.name) as figure:
            draw(figure, forgetting, fit, scores)


def _recorded(pipeline: Pipeline, files: Sequence[Path]) -> Pool:
    batch = read_whole(pipeline, files)
    pool = pool_of(pipeline.tracking.named, batch)[0]
    pipeline.count(batch.outcomes)
    report_counts(pipeline)
    return pool


def _simulated(tracking: Tracking) -> Pool | None:
    """An observation a step, or a second. None for a model that cannot be simulated."""
    named = tracking.named
    if not can_simulate(named):
        return None
    step = time_step(named) or 1.0
    sightings = simulate(named, Scene(_SIMULATED_TARGETS, 1 / step, _SIMULATED_STEPS * step))
    return pool_of(named, tracking.reader.read([sighting.observation for sighting in sightings]))[0]
