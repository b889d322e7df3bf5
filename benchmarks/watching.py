"""A `plane` daemon's throughput through Mosquitto with a browser on its page and 100 zones, against neither.

Exits 1 if it keeps less than 80%. Arguments are the seconds of each run, and the number of rounds.
"""

import asyncio
import itertools
import os
import sys
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import msgpack
import numpy as np
import psutil
from playwright.async_api import async_playwright, expect

from tests.browser import FLAGS, find_chromium
from tests.conftest import Mosquitto
from tests.service import daemon, fetch, logged, variant
from tests.support import free_port
from tracker.bus.clients import connect

FLEET, BATCH, SIDE, TARGET = 5000, 1000, 10_000.0, 0.8
WARMING_SECONDS = 8
AHEAD = 8 * FLEET
"""Observations that wait at the broker, so that the daemon is never idle."""


def zones():
    """Circles and hexagons in turn, which cover about a quarter of the fleet's square."""
    angles, tables = np.radians(np.arange(0, 360, 60)), []
    for number, (x, y) in enumerate(itertools.product(SIDE * (np.arange(10) + 0.5) / 10, repeat=2)):
        corners = np.column_stack([x + 300 * np.cos(angles), y + 300 * np.sin(angles)]).tolist()
        tables += [f"[zones.z{number}]", f"polygon = {corners}" if number % 2 else f"x = {x}\ny = {y}\nradius = 300"]
    return "\n" + "\n".join(tables)


def rounds():
    """For each second, the messages with a fix of every target. Each circles, and so stays among the zones."""
    rng = np.random.default_rng(0)
    centres, phases, start = rng.uniform(0, SIDE, (2, FLEET)), rng.uniform(0, 2 * np.pi, FLEET), time.time()
    for t in itertools.count():
        x, y = rng.normal(centres + 200 * np.array([np.cos(phases + t / 100), np.sin(phases + t / 100)]))
        parts = (slice(first, first + BATCH) for first in range(0, FLEET, BATCH))
        # A stale fix would raise no zone events.
        yield [
            msgpack.packb({"id": [*range(FLEET)[part]], "t": start + t, "x": x[part].tolist(), "y": y[part].tolist()})
            for part in parts
        ]


async def applied(port):
    lines = (await fetch(port, "metrics"))[1].splitlines()
    return sum(float(line.split()[-1]) for line in lines if 'outcome="applied"' in line)


async def progress(process, port):
    return np.array([await applied(port), time.monotonic(), sum(psutil.Process(process.pid).cpu_times()[:2])])


async def feed(address, port, done):
    """It is told to end, because a cancellation that meets an acknowledgement is lost in Python 3.11."""
    async with connect(address) as sender:
        for number, messages in enumerate(itertools.takewhile(lambda _: not done.is_set(), rounds())):
            for message in messages:
                await sender.publish("tracker/plane/obs", message, 1)
            while not number % 4 and number * FLEET - await applied(port) > AHEAD:
                await asyncio.sleep(0.05)


@asynccontextmanager
async def watched(url, folder):
    """Playwright joins only afterwards, to check the page: it would copy every frame to itself, as no user does."""
    port, unconfined = free_port(), ["--no-sandbox"] * (os.geteuid() == 0)
    options = "--headless", "--no-first-run", "--window-size=1280,800", f"--user-data-dir={folder / 'profile'}"
    command = find_chromium(), *FLAGS, *unconfined, *options, f"--remote-debugging-port={port}", url
    process = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.DEVNULL)
    try:
        yield
        async with async_playwright() as playwright:
            [page] = (await playwright.chromium.connect_over_cdp(f"http://127.0.0.1:{port}")).contexts[0].pages
            await expect(page.locator("#figures dd").first).to_have_text(f"{FLEET:,}")
            listed = page.locator("#targets")
            await expect(listed).not_to_have_text(await listed.text_content(), timeout=15_000)
    finally:
        process.terminate()
        await process.wait()


async def measure(seconds, *, with_zones, with_browser):
    """Observations a second, and for each second of the daemon's processor time, which other load disturbs less."""
    async with AsyncExitStack() as stack:
        folder, port = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))), free_port()
        stack.callback((broker := Mosquitto(folder)).stop)
        config = variant(folder, "plane", "\n[time]\nfuture_seconds = 1e6\n" + zones() * with_zones)
        options = "--broker", broker.start(), "--state-dir", folder / "state", "--http", port
        await logged(process := await stack.enter_async_context(daemon(config, *options)), "online at")
        feeding = asyncio.create_task(feed(broker.address, port, done := asyncio.Event()))
        stack.push_async_callback(asyncio.wait, [feeding])
        stack.callback(done.set)
        if with_browser:
            await stack.enter_async_context(watched(f"http://127.0.0.1:{port}/", folder))
        await asyncio.sleep(WARMING_SECONDS)
        before = await progress(process, port)
        await asyncio.sleep(seconds)
        count, *spent = await progress(process, port) - before
        return count / np.array(spent)


async def main(seconds=15.0, repeats=3):
    setups = {"neither": (False, False), "100 zones": (True, False), "a browser": (False, True), "both": (True, True)}
    rates = {name: [] for name in setups}
    for _, (name, (with_zones, with_browser)) in itertools.product(range(int(repeats)), setups.items()):
        rates[name].append(await measure(seconds, with_zones=with_zones, with_browser=with_browser))
        print(f"{name}: {rates[name][-1][0]:,.0f} a second", file=sys.stderr)
    medians = {name: np.median(each, axis=0) for name, each in rates.items()}
    for name, median in medians.items():
        (rate, own_rate), (share, own_share) = median, median / medians["neither"]
        print(
            f"{name:10}{rate:9,.0f} observations/s {share:5.0%}; a processor second {own_rate:9,.0f} {own_share:5.0%}"
        )
    print(f"The target for both is {TARGET:.0%}.")
    return bool(medians["both"][0] < TARGET * medians["neither"][0])


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*map(float, sys.argv[1:]))))
