"""Rows a second of `trackerd replay` on a CSV file, from the start of the process, and its peak memory.

Exits 1 if a million miss the target.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

CONFIG = Path(__file__).parent.parent / "examples" / "plane.toml"
USUAL, GOAL = 1_000_000, 100_000
SIZES = (USUAL // 10, 1000), (USUAL, 1000), (10 * USUAL, 1000), (USUAL, 1), (USUAL, 10), (USUAL, 50_000)


def write_csv(path, rows, targets):
    """Targets that report about once a second, and move as `plane` expects."""
    rng = np.random.default_rng(0)
    position, velocity = rng.uniform(0, 2000, (targets, 2)), rng.normal(0, 3, (targets, 2))
    with path.open("w") as file:
        file.write("id,t,x,y\n")
        for step in range(rows // targets):
            kick = rng.normal(0, 0.05**0.5, (targets, 2))
            position, velocity = position + velocity + kick / 2, velocity + kick
            seen = (position + rng.normal(size=(targets, 2))).tolist()
            t = 1767225600 + step
            file.writelines(f"target-{id},{t + id / targets:.3f},{x:.2f},{y:.2f}\n" for id, (x, y) in enumerate(seen))


def replay(path):
    """Seconds by the clock and of the processor, and megabytes. The posteriors go through a pipe."""
    start, command = time.perf_counter(), [sys.executable, "-m", "tracker", "replay", CONFIG, path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        while process.stdout.read(2**20):
            pass
        _, status, usage = os.wait4(process.pid, 0)
    assert not status
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


if __name__ == "__main__":
    missed = False
    with tempfile.TemporaryDirectory() as directory:
        # The first run compiles, and is not timed.
        write_csv(path := Path(directory) / "fixes.csv", *SIZES[0])
        replay(path)
        for rows, targets in SIZES:
            write_csv(path, rows, targets)
            seconds, processor, megabytes = replay(path)
            missed |= rows == USUAL and rows / seconds < GOAL
            print(
                f"replay of {rows:10,} rows of {targets:6,} targets: {seconds:5.1f} s ({processor:.1f} s of processor),"
                f" {rows / seconds:7,.0f} a second{f' (target {GOAL:,})' * (rows == USUAL)}, {megabytes:.0f} MB",
                flush=True,
            )
    sys.exit(missed)
