"""A `plane` daemon on a Mosquitto of its own, at capacity and for long. Exits 1 if a target is missed."""

import asyncio
import sys
import time
from collections import Counter

import numpy as np

from benchmarks.support.launching import OBSERVATIONS, mosquitto, packed_fixes, publish, run_command, scratch, serving
from tests.pipelines import take_posteriors
from tests.support import config, example
from tracker.bus.clients import connect
from tracker.state.deliveries import Delivery
from tracker.state.directory import Directory
from tracker.state.store import Store

FLEET, BATCH = 100_000, 5000
rng, missed = np.random.default_rng(0), []


def report(what, value, most):
    missed.extend([what] * (value > most))
    print(f"{what}: {value:.3g} (at most {most})", flush=True)


def fixes(ids, t):
    return packed_fixes(ids, t, *rng.normal(3 * t, 4, (2, len(ids))))


async def hear(address, id, text):
    async with connect(address) as viewer, asyncio.timeout(60):
        await viewer.subscribe(f"tracker/plane/posterior/{id}")
        async for message in viewer.messages:
            if text in message.payload:
                return


def one_off_ids(address, command):
    sizes, regulars = {}, [f"regular-{k}" for k in range(5)]
    with serving(command) as daemon:
        began = time.monotonic()
        for k in range(600_000 // BATCH):
            asyncio.run(publish(address, [fixes([*regulars, *(f"once-{k}-{i}" for i in range(BATCH))], k)]))
            daemon.wait_for_count((k + 1) * (BATCH + len(regulars)))
            sizes[(k + 1) * BATCH] = daemon.megabytes()
        print(
            f"600,000 one-off ids in {time.monotonic() - began:.0f} s; MB",
            {n: round(sizes[n]) for n in range(FLEET, 600_001, FLEET)},
        )
        report("growth of memory from 200,000 to 600,000 ids, %", 100 * (sizes[600_000] / sizes[200_000] - 1), 5)
        asyncio.run(hear(address, regulars[-1], b'"n":120,'))


def ten_million(address, command):
    sizes = {}
    with serving(command) as daemon:
        began = time.monotonic()
        for t in range(100):
            asyncio.run(publish(address, (fixes(range(first, first + BATCH), t) for first in range(0, FLEET, BATCH))))
            daemon.wait_for_count((t + 1) * FLEET)
            sizes[t + 1] = daemon.megabytes()
        print(f"ten million observations in {time.monotonic() - began:.0f} s; {sizes[10]:.0f} MB at one million")
        report("growth of memory from one million to ten, %", 100 * (sizes[100] / sizes[10] - 1), 5)
    with serving(command, b"recovered %d targets" % FLEET) as daemon:
        report("from a start after kill -9 to online with 100,000 targets, s", daemon.seconds_to_start, 5)
        daemon.wait_for_count(100 * FLEET)


def checkpoint_stall(state):
    """The longest that one message waits while a checkpoint of the full bank begins, is written and ends."""
    store, longest = Store(Directory(state), config("plane"), Counter()), 0.0
    for t in 100, 101, 102:
        store.absorb([Delivery(OBSERVATIONS, fixes(range(FLEET), t), False, 1)], 1e9)
        take_posteriors(store.state.pipeline, 1)
        store.state.work, before = 10.0, store.checkpointed_at
        # A second more covers the deletion of the oldest.
        while store.checkpointed_at == before or time.monotonic() < store.checkpointed_at + 1:
            payload, began = fixes(rng.integers(FLEET, size=20).tolist(), t + rng.random()), time.perf_counter()
            store.tend_checkpoints()
            store.absorb([Delivery(OBSERVATIONS, payload, False, 1)], 1e9)
            longest = max(longest, time.perf_counter() - began)
    report("longest stall during three checkpoints, ms", 1e3 * longest, 50)


if __name__ == "__main__":
    with scratch() as folder:
        for load in one_off_ids, ten_million:
            with mosquitto(folder) as address:
                load(address, run_command(example("plane"), address, folder / load.__name__))
        checkpoint_stall(folder / "ten_million" / "state")
    sys.exit(bool(missed))
