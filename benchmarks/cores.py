"""Large clouds and `fit` on two cores against one, in turns. Both must give the same numbers, to the last bit."""

import os
import subprocess
import sys
import tomllib
from contextlib import contextmanager

import numba
import numpy as np

from benchmarks.support.launching import scratch
from benchmarks.support.recordings import regimes
from benchmarks.support.timing import Result, race, tracker_of
from engine.cpu.threads import side_by_side
from tests.support import TRACKERD, example
from tracker import Tracker

TARGET = 1.6


@contextmanager
def held_to(cores):
    usual = dict(os.environ)
    os.environ["TRACKERD_CORES"] = str(cores)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(usual)


def _compare(job, unit, items, prepare, rounds):
    """`prepare()` gives a contender, which takes the round and returns what it found. Round 0 warms up."""
    found = {1: [], 2: []}

    def contender(cores):
        with held_to(cores):
            work = prepare()

        def timed(number):
            with held_to(cores):
                found[cores].append(work(number))

        timed(0)
        return timed

    two, one = race(contender(2), contender(1), range(1, 1 + rounds), items)
    if found[1] != found[2]:
        raise AssertionError(f"{job}: the results depend on the cores")
    return Result(job, unit, two, "one core", one, TARGET)


@numba.njit(nogil=True)
def _arithmetic(numbers):
    for _ in range(200_000):
        for index, each in enumerate(numbers):
            numbers[index] = (0.1 * each + 0.2) * each + 0.3
    return numbers[0]


def floor():
    """Two tasks that share nothing. On a shared host even they gain less than two."""

    def work(_):
        return [*side_by_side(_arithmetic, np.zeros((2, 2048)), worthwhile=True)]

    return _compare("plain arithmetic", "task", 2, lambda: work, 15)


def cloud(particles, *, textbook):
    """One target of `radar`, or with the default filter and gate. A round is ten readings and a posterior."""
    sections = tomllib.loads(example("radar").read_text())
    sections["filter"] = (sections["filter"] if textbook else {"kind": "particle"}) | {"particles": particles}
    sections |= {"outliers": {"enabled": not textbook}, "targets": {"capacity": 1}}
    rng, t = np.random.default_rng(7), np.arange(500.0).reshape(50, 10)
    x, y = 900 + 2 * t, 700 + t
    ranges, bearings = rng.normal(np.hypot(x, y), 5), rng.normal(np.degrees(np.arctan2(x, y)), 0.5)

    def prepare():
        tracker = tracker_of(**sections)

        def work(k):
            tracker.update_many(0, t[k], range=ranges[k], bearing=bearings[k])
            return tracker.posterior(0).mean

        return work

    name = "radar" if textbook else "default filter"
    return _compare(f"{name}, {particles:,} particles", "particle", 10 * particles, prepare, len(t) - 1)


def fit_in_the_library(name, t, **values):
    """Of one target, with the default restarts, and standard errors."""
    tracker = Tracker.from_config(example(name))

    def work(_):
        fit = tracker.fit(0, t, **values)
        return fit.params, fit.stderr, fit.trace

    return _compare(f"fit, {len(t):,} steps of {name}", "step", len(t), lambda: work, 7)


def fit_by_the_command(name, t, **values):
    """The same from CSV, with the start of the process."""
    with scratch() as folder:
        path, columns = folder / "series.csv", {"t": t} | values
        np.savetxt(path, np.column_stack([*columns.values()]), "%.3f", ",", header=",".join(columns), comments="")

        def work(_):
            return subprocess.run([*TRACKERD, "fit", example(name), path], capture_output=True, check=True).stdout

        return _compare(f"`trackerd fit`, {len(t):,} steps of {name}", "step", len(t), lambda: work, 7)


def run():
    """The process must be allowed two cores: do not import `benchmarks.support.one_core` first."""
    if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) < 2:
        raise RuntimeError("this comparison needs two cores")
    rng, shape = np.random.default_rng(8), (2, 200_000)
    x, y = rng.normal(0, 0.5, shape).cumsum(axis=1).cumsum(axis=1) + rng.normal(0, 5, shape)
    t, signal = regimes(9, 100_000)
    results = [cloud(100_000, textbook=True), cloud(100_000, textbook=False)]
    for fit in fit_in_the_library, fit_by_the_command:
        results += [fit("plane", np.arange(float(len(x))), x=x, y=y), fit("regimes", t, y=signal)]
    return results


if __name__ == "__main__":
    before, results, after = floor(), run(), floor()
    print(f"{before.job} gains {before.ratio:.2f}x before these, and {after.ratio:.2f}x after")
    for each in results:
        print(
            f"{each.job:42}{each.ours:8.1f} ns per {each.unit:9}{each.peer_name:>11} {each.peer:8.1f} ns"
            f" {each.ratio:5.2f}x (target {each.target}x)"
        )
    sys.exit(any(each.ratio < each.target for each in results))
