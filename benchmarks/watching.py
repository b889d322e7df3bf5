"""A `plane` daemon's throughput through Mosquitto with a browser on its page and 100 zones, against neither.

Exits 1 if it keeps less than 80%. Arguments are the seconds of each run, and the number of rounds.
"""

import asyncio
import itertools
import os
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager

import numpy as np
import psutil
from playwright.async_api import async_playwright, expect

from benchmarks.support.launching import OBSERVATIONS, mosquitto, packed_fixes, run_command, scratch, serving
from benchmarks.support.recordings import SIDE, zones
from tests.browser import FLAGS, find_chromium
from tests.service import variant
from tests.support import free_port
from tracker.bus.clients import connect

FLEET, BATCH, TARGET = 5000, 1000, 0.8
WARMING_SECONDS = 8
AHEAD = 8 * FLEET
"""Observations that wait at the broker, so that the daemon is never idle."""


def rounds():
    """For each second, the messages with a fix of every target. Each circles, and so stays among the zones."""
    rng = np.random.default_rng(0)
    centres, phases, start = rng.uniform(0, SIDE, (2, FLEET)), rng.uniform(0, 2 * np.pi, FLEET), time.time()
    for t in itertools.count():
        x, y = rng.normal(centres + 200 * np.array([np.cos(phases + t / 100), np.sin(phases + t / 100)]))
        parts = (slice(first, first + BATCH) for first in range(0, FLEET, BATCH))
        # A stale fix would raise no zone events.
        yield [packed_fixes(range(FLEET)[part], start + t, x[part], y[part]) for part in parts]


async def applied(daemon):
    return await asyncio.to_thread(daemon.counted, "applied")


async def progress(daemon):
    return np.array([await applied(daemon), time.monotonic(), sum(psutil.Process(daemon.process.pid).cpu_times()[:2])])


async def feed(address, daemon, done):
    """It is told to end, because a cancellation that meets an acknowledgement is lost in Python 3.11."""
    async with connect(address) as sender:
        for number, messages in enumerate(itertools.takewhile(lambda _: not done.is_set(), rounds())):
            for message in messages:
                await sender.publish(OBSERVATIONS, message, 1)
            while not number % 4 and number * FLEET - await applied(daemon) > AHEAD:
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
        folder = stack.enter_context(scratch())
        address = stack.enter_context(mosquitto(folder))
        config = variant(folder, "plane", "\n[time]\nfuture_seconds = 1e6\n" + zones() * with_zones)
        daemon = stack.enter_context(serving(run_command(config, address, folder)))
        feeding = asyncio.create_task(feed(address, daemon, done := asyncio.Event()))
        stack.push_async_callback(asyncio.wait, [feeding])
        stack.callback(done.set)
        if with_browser:
            await stack.enter_async_context(watched(f"http://127.0.0.1:{daemon.port}/", folder))
        await asyncio.sleep(WARMING_SECONDS)
        before = await progress(daemon)
        await asyncio.sleep(seconds)
        count, *spent = await progress(daemon) - before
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
