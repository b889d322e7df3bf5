"""Seconds from starting `trackerd run`, with its embedded broker, to its being online."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"


def seconds_to_online(config, cache):
    start, command = time.perf_counter(), [sys.executable, "-m", "tracker", "run", config]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, env=os.environ | {"XDG_CACHE_HOME": cache, "XDG_STATE_HOME": cache}
    ) as process:
        if not any(b"online" in line for line in process.stderr):
            raise AssertionError("the daemon ended before it was online")
        taken = time.perf_counter() - start
        process.terminate()
    return taken


def run(name):
    """The first start, with nothing compiled, and the median of five later ones."""
    with tempfile.TemporaryDirectory() as directory:
        config = Path(directory) / "config.toml"
        config.write_text((EXAMPLES / f"{name}.toml").read_text() + "[service]\nembedded_port = 0\n")
        first, *later = (seconds_to_online(config, directory) for _ in range(6))
    return first, statistics.median(later)


if __name__ == "__main__":
    for example in "plane", "radar", "regimes", "vehicle":
        print(
            "start of {}: {:.1f} s the first time (target 60), then {:.2f} s (target 3)".format(example, *run(example))
        )
