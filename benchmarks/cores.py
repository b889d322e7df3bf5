"""Large clouds and `fit` on two cores against one, in turns. Both must give the same numbers, to the last bit."""

import os
import sys
import tomllib
from contextlib import contextmanager

import numpy as np

from benchmarks.timing import EXAMPLES, Result, race, tracker_of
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


def cloud(particles, *, textbook):
    """One target of `radar`, or with the default filter and gate. A round is ten readings and a posterior."""
    sections = tomllib.loads((EXAMPLES / "radar.toml").read_text())
    sections["filter"] = (sections["filter"] if textbook else {"kind": "particle"}) | {"particles": particles}
    sections |= {"outliers": {"enabled": not textbook}, "targets": {"capacity": 1}}
    rng, t = np.random.default_rng(7), np.arange(100.0).reshape(10, 10)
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


def _fit(example, ids, t, **values):
    """With the default restarts, and standard errors."""
    tracker = Tracker.from_config(EXAMPLES / f"{example}.toml")

    def work(_):
        fit = tracker.fit(ids, t, **values)
        return fit.params, fit.stderr, fit.trace

    return _compare(f"fit, {len(t):,} steps of {example}", "step", len(t), lambda: work, 3)


def fit_plane(steps, targets=1):
    rng, shape = np.random.default_rng(8), (2, targets, steps // targets)
    x, y = (rng.normal(0, 0.5, shape).cumsum(axis=2).cumsum(axis=2) + rng.normal(0, 5, shape)).reshape(2, -1)
    ids, t = np.divmod(np.arange(len(x)), shape[2])
    return _fit("plane", ids, t.astype(float), x=x, y=y)


def fit_regimes(steps):
    rng = np.random.default_rng(9)
    states = np.cumsum(rng.choice(4, steps, p=[0.85, 0.05, 0.05, 0.05])) % 4
    return _fit("regimes", 0, np.arange(float(steps)), y=2.0 * states + rng.normal(size=steps))


def run():
    """The process must be allowed two cores: do not import `benchmarks.one_core` first."""
    if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) < 2:
        raise RuntimeError("this comparison needs two cores")
    return [cloud(100_000, textbook=True), cloud(100_000, textbook=False), fit_plane(200_000), fit_regimes(100_000)]


if __name__ == "__main__":
    results = run()
    for each in results:
        print(
            f"{each.job:38}{each.ours:8.1f} ns per {each.unit:9}{each.peer_name:>11} {each.peer:8.1f} ns"
            f" {each.peer / each.ours:5.2f}x (target {each.target}x)"
        )
    sys.exit(any(each.ratio < each.target for each in results))
