"""How long trackerd takes to start, beside its floor, and what it uses when idle. Exits 1 if a target is missed.

Arguments choose among the parts: light, run, restart, idle and first.
"""

import asyncio
import shutil
import statistics
import sys
import time
from contextlib import contextmanager

import numpy as np
import psutil

from benchmarks.support.launching import (
    chosen,
    mosquitto,
    packed_fixes,
    processor_seconds,
    publish,
    scratch,
    serving,
    started,
)
from tests.support import ROOT, TRACKERD

EXAMPLES = ROOT / "examples"
BATCH, IDLE_SECONDS = 5000, 20
POSTERIOR = b'{"id":"a","t":1.0,"n":1,"status":"tracking","model":0,"mean":{"x":3.0,"y":4.0}}'
missed = []


def report(what, value, floor=None, target=None, unit="s"):
    missed.extend([what] * bool(target and value >= target))
    cells = ("" if each is None else f"{each:.2f} {unit}" for each in (value, floor, target))
    print("|", " | ".join([what, *cells]), "|", flush=True)


def seconds_until(command, text, **environment):
    with started(command, text, **environment) as (_, seconds):
        return seconds


def warm(command, text, times=3):
    """The median, after a start that is not timed."""
    return statistics.median([seconds_until(command, text) for _ in range(1 + times)][1:])


def python(code=""):
    return warm([sys.executable, "-uc", f"{code}\nprint('ready')"], b"ready", 5)


def daemon(folder, name):
    """The command for an example with its embedded broker, on any free port."""
    shutil.copytree(EXAMPLES, folder / "examples", dirs_exist_ok=True)
    with (config := folder / "examples" / f"{name}.toml").open("a") as file:
        file.write("\n[service]\nembedded_port = 0\n")
    return [*TRACKERD, "run", config, "--state-dir", folder / name]


@contextmanager
def fed(command, address, targets, rounds):
    """The process of a `plane` daemon that has absorbed so many fixes of each target."""
    rng, parts = np.random.default_rng(0), [range(first, first + BATCH) for first in range(0, targets, BATCH)]
    with serving(command) as running:
        for t in range(rounds):
            asyncio.run(publish(address, [packed_fixes(ids, t, *rng.normal(3 * t, 1, (2, BATCH))) for ids in parts]))
            running.wait_for_count((t + 1) * targets)
        yield running.process


def light(folder):
    floor = python()
    report("`--help`", warm([*TRACKERD, "--help"], b"watch", 9), floor, 0.3)
    with mosquitto(folder) as address:
        asyncio.run(publish(address, [POSTERIOR], "tracker/plane/posterior/a", retain=True))
        for what, tracker in ("a name", "plane"), ("a config", EXAMPLES / "plane.toml"):
            command = [*TRACKERD, "watch", tracker, "--broker", address]
            report(f"`watch` of {what}, to its first line", warm(command, b'"id"', 9), floor, 0.3)


def run(folder):
    floor = python("import numpy, numba")
    for config in sorted(EXAMPLES.glob("*.toml")):
        report(f"`run` of `{config.stem}`, to `online`", warm(daemon(folder, config.stem), b"online"), floor, 2)


def restart(folder):
    floor = python("import numpy, numba")
    with mosquitto(folder) as address:
        command = [*daemon(folder, "plane"), "--broker", address]
        with fed(command, address, 100_000, 12):
            pass
        report("`run` with 100,000 targets, after `kill -9` under load", seconds_until(command, b"online"), floor, 5)
        with started(command, b"online") as (process, _):
            process.terminate()
            process.wait()
        report("`run` with 100,000 targets, after a stop", warm(command, b"online"), floor, 2)


def idle(folder):
    with mosquitto(folder) as address, fed([*daemon(folder, "plane"), "--broker", address], address, 10_000, 3) as own:
        family = [parent := psutil.Process(own.pid), *parent.children(recursive=True)]

        def used():
            return sum(processor_seconds(each) for each in family if each.is_running())

        # For the last posteriors and events to go out.
        time.sleep(5)
        before = used()
        time.sleep(IDLE_SECONDS)
        share = (used() - before) / IDLE_SECONDS
    report("Of a core, idle with a learner and 10,000 targets", 100 * share, target=1, unit="%")


def first(folder):
    for name in "plane", "radar", "regimes", "vehicle":
        seconds = seconds_until(daemon(folder, name), b"online", XDG_CACHE_HOME=str(folder / f"cache-{name}"))
        report(f"`run` of `{name}`, with nothing compiled", seconds, target=60)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (light, run, restart, idle, first)}
    names = chosen(parts)
    print("| start | trackerd | floor | target |\n|---|---|---|---|")
    for name in names:
        with scratch() as folder:
            parts[name](folder)
    sys.exit(bool(missed))
