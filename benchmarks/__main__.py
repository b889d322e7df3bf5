"""Runs each job against its peer, and then at ten times the size. Exits 1 if a usual size misses its target.

It prints the table of docs/performance.md. Arguments choose jobs by a word of their keys; without any it also draws
docs/speed.svg.
"""

import sys
from functools import partial

import benchmarks.support.one_core  # noqa: F401
from benchmarks.comparisons import chart, daemon, fitting, hmm, imm, kalman, nonlinear, particles, single
from tests.support import ROOT

JOBS = {
    "many": (kalman.run, 10_000),
    "single uneven": (partial(single.run, False), 2000),
    "single even": (partial(single.run, True), 2000),
    "ekf": (partial(nonlinear.run, "ekf"), 10_000),
    "ukf": (partial(nonlinear.run, "ukf"), 10_000),
    "imm": (imm.run, 10_000),
    "particles": (particles.run, 100),
    **{
        f"smooth {states} {peer}": (partial(hmm.run, states, peer), 100_000)
        for states in (4, 16, 64)
        for peer in ("hmmlearn", "dynamax")
    },
    "fit hmmlearn": (partial(fitting.hmm, "hmmlearn"), 100_000),
    "fit dynamax": (partial(fitting.hmm, "dynamax"), 100_000),
    "fit level": (fitting.local_level, 10_000),
    "fit plane": (fitting.constant_velocity_model, 10_000),
    **{f"daemon {shape}": (partial(daemon.run, shape), None) for shape in ("one", "columns", "maps")},
    "daemon both": (partial(daemon.run, "maps", "maps"), None),
}
TOO_LONG_TO_SCALE = "smooth 16", "smooth 64", "daemon"


def duration(nanoseconds):
    return f"{nanoseconds:,.0f} ns" if nanoseconds < 1000 else f"{nanoseconds / 1000:,.3g} µs"


results = []
print("| job | trackerd | peer | ratio | target | at ten times the size |\n|---|---|---|---|---|---|")
for key, (job, size) in JOBS.items():
    if not sys.argv[1:] or {*key.split()} & {*sys.argv[1:]}:
        results.append(result := job(size) if size else job())
        larger = "" if key.startswith(TOO_LONG_TO_SCALE) else f"{job(10 * size).ratio:,.1f}"
        print(
            f"| {result.job}, per {result.unit} | {duration(result.ours)} | {result.peer_name}, {duration(result.peer)}"
            f" | {result.ratio:,.2f} | {result.target} | {larger} |",
            flush=True,
        )
if not sys.argv[1:]:
    chart.draw(results, ROOT / "docs" / "speed.svg")
sys.exit(not results or any(each.ratio < each.target for each in results))
