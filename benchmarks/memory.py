"""Resident bytes for each of a million `plane` targets with string ids and full histories. Exits 1 above 2,000.

The pipeline is all of the daemon's state: it has each target's id and timers too.
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil

from benchmarks.support.launching import packed_fixes
from tests.pipelines import receive
from tests.support import config
from tracker import Tracker
from tracker.pipeline import Pipeline

TARGETS, BATCH, ROUNDS, MOST = 1_000_000, 10_000, 10, 2000


def library(settings):
    tracker = Tracker(settings)
    return lambda ids, t, x: (tracker.update_many(ids, t, x=x, y=x) <= 1).sum()


def pipeline(settings):
    pipeline = Pipeline(settings, refits_inline=False)

    def absorb(ids, t, x):
        before = pipeline.tally[:2].sum()
        receive(pipeline, packed_fixes(ids, t, x, x))
        while pipeline.unabsorbed:
            pipeline.advance(time.time())
        pipeline.roster.confirm(pipeline.roster.raised)
        return pipeline.tally[:2].sum() - before

    return absorb


def measure(interface):
    """Against the same process with a small fleet, which has loaded all the code."""
    rng, process, plane = np.random.default_rng(0), psutil.Process(), config("plane")
    for capacity in BATCH, TARGETS:
        before = process.memory_info().rss
        targets = plane.targets.model_copy(update={"capacity": capacity})
        absorb = interface(plane.model_copy(update={"targets": targets}))
        for t in range(ROUNDS):
            for first in range(0, capacity, BATCH):
                ids = [f"target-{number}" for number in range(first, first + BATCH)]
                if absorb(ids, t, rng.normal(size=BATCH)) != BATCH:
                    raise AssertionError("not all observations were absorbed")
        grown = process.memory_info().rss - before
        del absorb
    return grown / TARGETS


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        sizes = {each.__name__: pool.submit(measure, each).result() for each in (library, pipeline)}
    for name, size in sizes.items():
        print(f"{name}: {size:,.0f} bytes for each of {TARGETS:,} targets (at most {MOST:,})")
    sys.exit(max(sizes.values()) > MOST)
