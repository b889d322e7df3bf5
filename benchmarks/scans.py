"""Time per scan of anonymous points, against norfair and Stone Soup. Exits 1 if a ratio of means misses its target."""

import statistics
import sys

import benchmarks.support.one_core  # noqa: F401

# isort: split
from scipy.spatial import KDTree

from benchmarks.support.contenders import ours, peer
from benchmarks.support.scenes import crowd, in_view

GOALS = {"norfair": 10, "Stone Soup": 50}
# Targets, and the scans timed for trackerd and for a peer. Ours are many, so that they hold its first refits and
# the routine ones, which come every 10,000 scans.
SIZES = (10, 25_000, 500), (100, 12_000, 100), (1000, 500, 10), (10_000, 200, 0)
WARM_UP, NEAR, LEAST_SHARE = 10, 5.0, 0.9


def share_near(these, those):
    """The share of `these` points, over all scans, that have one of `those` near them."""
    gaps = (KDTree(b).query(a)[0] for a, b in zip(these, those, strict=True))
    return statistics.fmean(gap < NEAR for scan in gaps for gap in scan)


def summarise(name, scene, run):
    """Mean seconds per scan, and a line about the run. It counts only if the contender tracked."""
    timed = slice(WARM_UP, len(run.seconds))
    truths, seconds = [truth.positions for truth in scene.truths[timed]], run.seconds[timed]
    # A track may coast on beyond the view, where the scene no longer follows its target.
    reports = [tracks.positions[in_view(scene.world, tracks.positions)] for tracks in run.reports[timed]]
    found, true = share_near(truths, reports), share_near(reports, truths)
    quality = f"{found:.0%} of targets found, {true:.0%} of tracks in view true"
    if min(found, true) < LEAST_SHARE:
        raise AssertionError(f"{name} does not track: {quality}")
    mean, detections = statistics.fmean(seconds), statistics.fmean(map(len, scene.scans[timed]))
    return mean, (
        f"{len(truths[0]):6,} targets, {name:10}{1e3 * mean:9.3f} ms per scan"
        f" (median {1e3 * statistics.median(seconds):8.3f}),{1e6 * mean / detections:7.1f} µs per detection; {quality}"
    )


if __name__ == "__main__":
    # Long enough to refit, so that nothing is left to compile.
    rehearsal, missed = crowd(100, 1000, seed=1), False
    ours(rehearsal.world, rehearsal.scans)
    for targets, our_scans, peer_scans in SIZES:
        scene = crowd(targets, WARM_UP + our_scans)
        mine, line = summarise("trackerd", scene, ours(scene.world, scene.scans))
        print(line, flush=True)
        for name, goal in GOALS.items() if peer_scans else ():
            other, line = summarise(name, scene, peer(name, scene.world, scene.scans[: WARM_UP + peer_scans]))
            missed |= other / mine < goal
            print(f"{line}; {other / mine:.1f}x (target {goal}x)", flush=True)
    sys.exit(missed)
