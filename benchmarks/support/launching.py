"""trackerd as a process, for the benchmarks that time it from outside."""

import compileall
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

import msgpack
import psutil

import engine
import tracker
from tests.conftest import Mosquitto
from tests.support import TRACKERD, free_port
from tracker.bus.clients import connect

OBSERVATIONS = "tracker/plane/obs"


@contextmanager
def scratch():
    """A folder. trackerd's bytecode is compiled first, as `pip install` does and a clone may not."""
    for package in engine, tracker:
        compileall.compile_dir(package.__path__[0], quiet=1)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        yield Path(name)


@contextmanager
def mosquitto(folder, settings=""):
    server = Mosquitto(folder)
    try:
        yield server.start(f"allow_anonymous true\n{settings}")
    finally:
        server.stop()


@contextmanager
def started(command, *texts, **environment):
    """A process that has printed each of the `texts` in turn, and the seconds that it took to. It is killed after."""
    began = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=os.environ | environment
    ) as process:
        try:
            for text in texts:
                assert any(text in line for line in process.stdout), f"{command} ended before it printed {text}"
            yield process, time.perf_counter() - began
        finally:
            process.kill()


def run_command(config, address, folder):
    return [*TRACKERD, "run", config, "--broker", address, "--state-dir", folder / "state"]


class Daemon(NamedTuple):
    process: subprocess.Popen
    port: int
    seconds_to_start: float

    def counted(self, outcome=r"\w+"):
        with urlopen(f"http://127.0.0.1:{self.port}/metrics") as page:
            return sum(
                map(float, re.findall(rf'observations_total{{outcome="{outcome}"\S* (\S+)', page.read().decode()))
            )

    def wait_for_count(self, count):
        while self.counted() < count:
            time.sleep(0.05)

    def megabytes(self):
        return psutil.Process(self.process.pid).memory_info().rss / 1e6


@contextmanager
def serving(command, *texts):
    """A daemon that has logged the `texts`, is online, and serves HTTP."""
    port = free_port()
    with started([*command, "--http", port], *texts, b"online at") as (process, seconds):
        yield Daemon(process, port, seconds)


def processor_seconds(process):
    """With those of its children that have ended."""
    return sum(psutil.Process(process.pid).cpu_times()[:4])


def packed_fixes(ids, t, x, y):
    return msgpack.packb({"id": [*ids], "t": t, "x": x.tolist(), "y": y.tolist()})


async def publish(address, payloads, topic=OBSERVATIONS, retain=False):
    async with connect(address) as client:
        for payload in payloads:
            await client.publish(topic, payload, 1, retain)


def chosen(parts):
    """Those that the command line names, or else all."""
    if unknown := {*sys.argv[1:]} - {*parts}:
        sys.exit(f"expected some of {', '.join(parts)}, got {min(unknown)}")
    return sys.argv[1:] or list(parts)
