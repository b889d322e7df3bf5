"""A `plane` daemon on a Mosquitto of its own, at capacity and for long. Exits 1 if a target is missed."""

import asyncio
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import msgpack
import numpy as np
import psutil

from tests.conftest import Mosquitto
from tests.service import daemon, fetch, logged
from tests.support import config, example, free_port
from tracker.bus.clients import connect
from tracker.state.deliveries import Delivery
from tracker.state.directory import Directory
from tracker.state.store import Store

FLEET, BATCH = 100_000, 5000
TOPIC, rng, missed = "tracker/plane/obs", np.random.default_rng(0), []


def report(what, value, most):
    missed.extend([what] * (value > most))
    print(f"{what}: {value:.3g} (at most {most})", flush=True)


def fixes(ids, t):
    x, y = 3 * t + rng.normal(0, 4, (2, len(ids)))
    return msgpack.packb({"id": [*ids], "t": t, "x": x.tolist(), "y": y.tolist()})


async def absorbed(port, count):
    while sum(map(float, re.findall(r"observations_total{\S* (\S+)", (await fetch(port, "metrics"))[1]))) < count:
        await asyncio.sleep(0.05)


def megabytes(process):
    return psutil.Process(process.pid).memory_info().rss / 1e6


async def one_off_ids(address, state):
    port, sizes, regulars = free_port(), {}, [f"regular-{k}" for k in range(5)]
    async with daemon(example("plane"), "--broker", address, "--state-dir", state, "--http", port) as process:
        await logged(process, "online at")
        began = time.monotonic()
        async with connect(address) as sender:
            for k in range(600_000 // BATCH):
                await sender.publish(TOPIC, fixes([*regulars, *(f"once-{k}-{i}" for i in range(BATCH))], k), 1)
                await absorbed(port, (k + 1) * (BATCH + 5))
                sizes[(k + 1) * BATCH] = megabytes(process)
        print(
            f"600,000 one-off ids in {time.monotonic() - began:.0f} s; MB",
            {n: round(sizes[n]) for n in range(FLEET, 600_001, FLEET)},
        )
        report("growth of memory from 200,000 to 600,000 ids, %", 100 * (sizes[600_000] / sizes[200_000] - 1), 5)
        async with connect(address) as viewer:
            await viewer.subscribe("tracker/plane/posterior/regular-4")
            async with asyncio.timeout(60):
                async for message in viewer.messages:
                    if b'"n":120,' in message.payload:
                        break


async def ten_million(address, state):
    port, sizes = free_port(), {}
    options = example("plane"), "--broker", address, "--state-dir", state, "--http", port
    async with daemon(*options) as process:
        await logged(process, "online at")
        began = time.monotonic()
        async with connect(address) as sender:
            for t in range(100):
                for first in range(0, FLEET, BATCH):
                    await sender.publish(TOPIC, fixes(range(first, first + BATCH), t), 1)
                await absorbed(port, (t + 1) * FLEET)
                sizes[t + 1] = megabytes(process)
        print(f"ten million observations in {time.monotonic() - began:.0f} s; {sizes[10]:.0f} MB at one million")
        report("growth of memory from one million to ten, %", 100 * (sizes[100] / sizes[10] - 1), 5)
    began = time.monotonic()
    async with daemon(*options) as process:
        await logged(process, "recovered 100000 targets")
        await logged(process, "online at")
        report("from a start after kill -9 to online with 100,000 targets, s", time.monotonic() - began, 5)
        await absorbed(port, 100 * FLEET)


def checkpoint_stall(state):
    """The longest that one message waits while a checkpoint of the full bank begins, is written and ends."""
    store, longest = Store(Directory(state), config("plane"), Counter()), 0.0
    for t in 100, 101, 102:
        store.absorb([Delivery(TOPIC, fixes(range(FLEET), t), False, 1)], 1e9)
        store.state.pipeline.take_posteriors(1)
        store.state.work, before = 10.0, store.checkpointed_at
        # A second more covers the deletion of the oldest.
        while store.checkpointed_at == before or time.monotonic() < store.checkpointed_at + 1:
            payload, began = fixes(rng.integers(FLEET, size=20).tolist(), t + rng.random()), time.perf_counter()
            store.tend_checkpoints()
            store.absorb([Delivery(TOPIC, payload, False, 1)], 1e9)
            longest = max(longest, time.perf_counter() - began)
    report("longest stall during three checkpoints, ms", 1e3 * longest, 50)


async def main(folder):
    for scene in one_off_ids, ten_million:
        broker = Mosquitto(folder)
        try:
            await scene(broker.start(), folder / scene.__name__)
        finally:
            broker.stop()


with tempfile.TemporaryDirectory() as name:
    asyncio.run(main(Path(name)))
    checkpoint_stall(Path(name, "ten_million"))
sys.exit(bool(missed))
