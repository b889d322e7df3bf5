"""Runs each job at its usual size and at ten times that. Exits 1 if a usual size misses its target.

An argument skips so many jobs.
"""

import sys
from functools import partial

import benchmarks.one_core  # noqa: F401
from benchmarks import fitting, hmm, imm, kalman, nonlinear, particles

JOBS = [
    (kalman.run, 10_000),
    (particles.run, 100),
    (hmm.run, 100_000),
    (partial(nonlinear.run, "ekf"), 10_000),
    (partial(nonlinear.run, "ukf"), 10_000),
    (imm.run, 10_000),
    (partial(fitting.hmm, "hmmlearn"), 100_000),
    (partial(fitting.hmm, "dynamax"), 100_000),
    (fitting.local_level, 10_000),
    (fitting.constant_velocity_model, 10_000),
]

missed = False
for job, usual in JOBS[int(sys.argv[1]) if len(sys.argv) > 1 else 0 :]:
    for size in usual, 10 * usual:
        result = job(size)
        ratio = result.peer / result.ours
        goal = f" (target {result.target}x)" if size == usual else ""
        missed |= size == usual and ratio < result.target
        print(
            f"{result.job:38}{result.ours:8.1f} ns per {result.unit:9}"
            f"{result.peer_name:>11} {result.peer:8.1f} ns {ratio:5.1f}x{goal}",
            flush=True,
        )
sys.exit(missed)
