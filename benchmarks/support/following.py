"""How a multi-target tracker is taken through scans, in this process or in the peers'."""

import time
from typing import NamedTuple

import numpy as np

from benchmarks.support.scenes import Points


class Run(NamedTuple):
    """For each scan, the reported tracks and the time taken."""

    reports: list[Points]
    seconds: list[float]


def follow(step, scans):
    """`step(t, detections)` gives the tracks' ids, and rows that begin with x and y. Nothing else is timed."""
    run = Run([], [])
    for t, detections in enumerate(scans):
        start = time.perf_counter()
        ids, rows = step(float(t), detections)
        run.seconds.append(time.perf_counter() - start)
        run.reports.append(Points(list(ids), np.array(rows)[:, :2] if len(ids) else np.empty((0, 2))))
    return run
