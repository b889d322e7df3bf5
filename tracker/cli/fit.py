"""`trackerd fit`."""

import logging
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

from tracker.config.schema import Config
from tracker.learning.fitting import Fit, FitOptions, fit, fit_scans
from tracker.pipeline import Pipeline
from tracker.publish.encoding import json_lines
from tracker.recordings import read_scans, read_whole, report_counts

log = logging.getLogger(__name__)


def run_fit(config: Config, source: Path, files: Sequence[Path], write: Path | None, options: dict[str, Any]) -> None:
    if config.scans:
        scanned, scans = read_scans(config, files)
        pipeline: Pipeline = scanned
        search = partial(fit_scans, scanned.tracking.named, scanned.tracking.configured, scans)
    else:
        pipeline = Pipeline(config, refits_inline=True)
        batch = read_whole(pipeline, files)
        search = partial(fit, pipeline.tracking.configured, batch)
    console = Console(stderr=True)
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("fitting", total=1)

        def show(share: float, loglik: float) -> None:
            bar.update(task, completed=share, description=f"loglik {loglik:.3f}")

        found = Fit(search(pipeline.tracking.reader.sensor_names, FitOptions(**options), show), source)
        bar.update(task, completed=1, description="standard errors")
        output = json_lines([found.as_dict()])
    sys.stdout.buffer.write(output)
    sys.stdout.flush()
    if not config.scans:
        pipeline.count(batch.outcomes)
    report_counts(pipeline)
    if not found.converged:
        log.warning("stopped after %d iterations, short of the maximum, so with no standard errors", found.iterations)
    elif not found.stderr:
        log.warning("%d free parameters are too many for standard errors", found.free_parameters)
    if found.undetermined:
        log.warning("the data do not determine %.300s", ", ".join(found.undetermined))
    if found.outliers and not (options["drop_outliers"] or config.outliers.enabled):
        log.warning("%d of the observations are far out, and may steer the fit; see --drop-outliers", found.outliers)
    if write:
        found.write(write)
