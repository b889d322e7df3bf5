"""trackerd, or a peer, on one scene."""

import pickle
import subprocess
import tempfile
from pathlib import Path

from benchmarks.support.following import follow
from benchmarks.support.timing import tracker_of
from tests.support import ROOT


def ours(world, scans):
    """On its defaults, learning included, from what `world` says."""
    radar = {"model": "position", "std": world.std, "detection": world.detection, "clutter": world.clutter}
    tracker = tracker_of(
        scans={},
        learning={},
        motion={"model": "constant_velocity", "noise": world.acceleration_density},
        start={"velocity_variance": world.velocity_variance},
        sensors={"radar": radar | {"view": {"x": [0, world.side], "y": [0, world.side]}}},
        targets={"capacity": 20_000},
    )

    def step(t, detections):
        tracks = tracker.scan(t, x=detections[:, 0], y=detections[:, 1])
        return tracks.ids, tracks.mean

    return follow(step, scans)


def peer(name, world, scans, **settings):
    """One of `benchmarks.support.peers`, in a process that inherits this one's core while this one waits."""
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory) / "exchange.pickle"
        file.write_bytes(pickle.dumps((name, world, scans, settings)))
        subprocess.run([ROOT / ".venv-peers/bin/python", "-m", "benchmarks.support.peers", file], cwd=ROOT, check=True)
        return pickle.loads(file.read_bytes())
