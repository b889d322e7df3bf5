"""How long trackerd takes to start, beside its floor, and what it uses when idle. Exits 1 if a target is missed.

Arguments choose among the parts: light, run, restart, idle and first.
"""

import asyncio
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.request import urlopen

import msgpack
import numpy as np
import psutil

from benchmarks.launching import EXAMPLES, TRACKERD, chosen, mosquitto, scratch
from tests.support import free_port
from tracker.bus.clients import connect

BATCH, IDLE_SECONDS = 5000, 20
POSTERIOR = b'{"id":"a","t":1.0,"n":1,"status":"tracking","model":0,"mean":{"x":3.0,"y":4.0}}'
missed = []


def report(what, value, floor=None, target=None, unit="s"):
    missed.extend([what] * bool(target and value >= target))
    cells = ("" if each is None else f"{each:.2f} {unit}" for each in (value, floor, target))
    print("|", " | ".join([what, *cells]), "|", flush=True)


@contextmanager
def started(command, text, **environment):
    """A process that has printed `text`, and the seconds that it took to. It is killed at the end."""
    began = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=os.environ | environment
    ) as process:
        try:
            assert any(text in line for line in process.stdout), f"{command} ended before it printed {text}"
            yield process, time.perf_counter() - began
        finally:
            process.kill()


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


async def publish(address, topic, payloads, retain=False):
    async with connect(address) as client:
        for payload in payloads:
            await client.publish(f"tracker/plane/{topic}", payload, 1, retain)


@contextmanager
def fed(command, address, targets, rounds):
    """A `plane` daemon that has absorbed so many fixes of each target."""
    port, rng = free_port(), np.random.default_rng(0)

    def absorbed():
        with urlopen(f"http://127.0.0.1:{port}/metrics") as page:
            return sum(map(float, re.findall(rb"observations_total{\S* (\S+)", page.read())))

    def fixes(first, t):
        x, y = 3 * t + rng.normal(size=(2, BATCH))
        return msgpack.packb({"id": [*range(first, first + BATCH)], "t": t, "x": x.tolist(), "y": y.tolist()})

    with started([*command, "--http", port], b"online") as (process, _):
        for t in range(rounds):
            asyncio.run(publish(address, "obs", [fixes(first, t) for first in range(0, targets, BATCH)]))
            while absorbed() < (t + 1) * targets:
                time.sleep(0.05)
        yield process


def light(folder):
    floor = python()
    report("`--help`", warm([*TRACKERD, "--help"], b"watch", 9), floor, 0.3)
    with mosquitto(folder) as address:
        asyncio.run(publish(address, "posterior/a", [POSTERIOR], retain=True))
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
            return sum(sum(each.cpu_times()[:4]) for each in family if each.is_running())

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
