"""Runs each job at its usual size and at ten times that. Exits 1 if a usual size misses its target."""

import os
import sys

# Before numpy and JAX size their thread pools.
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

from benchmarks import kalman, particles

missed = False
for job, usual in (kalman, 10_000), (particles, 100):
    for size in usual, 10 * usual:
        result = job.run(size)
        ratio = result.peer / result.ours
        goal = f" (target {result.target}x)" if size == usual else ""
        missed |= size == usual and ratio < result.target
        print(
            f"{result.job:38}{result.ours:6.1f} ns per {result.unit:9}"
            f"{result.peer_name:>11} {result.peer:6.1f} ns {ratio:5.1f}x{goal}",
            flush=True,
        )
sys.exit(missed)
