"""`trackerd fit`."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

from tracker.config.schema import Config
from tracker.learning.fitting import Fit, FitOptions, fit
from tracker.publish.encoding import json_lines
from tracker.recordings import read_whole, report_counts
from tracker.scan_pipeline import pipeline_of

log = logging.getLogger(__name__)


def run_fit(config: Config, source: Path, files: Sequence[Path], write: Path | None, options: dict[str, Any]) -> None:
    pipeline, console = pipeline_of(config, refits_inline=True), Console(stderr=True)
    tracking, batch = pipeline.tracking, read_whole(pipeline, files)
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("fitting", total=1)

        def show(share: float, loglik: float) -> None:
            bar.update(task, completed=share, description=f"loglik {loglik:.3f}")

        found = Fit(fit(tracking.configured, batch, tracking.reader.sensor_names, FitOptions(**options), show), source)
        bar.update(task, completed=1, description="standard errors")
        output = json_lines([found.as_dict()])
    sys.stdout.buffer.write(output)
    sys.stdout.flush()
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
