"""Processor time an observation in a cluster's workers, of one and of four, against the single daemon's.

Each has 10,000 known `plane` targets and learning on, and NATS is one server. The learner's time is left out.
As the daemon has one core and its broker another, the workers share one, and NATS and the sender the other.
Exits 1 if workers take over 1.5 times the daemon's, or four over a tenth more than one. Arguments choose loads.
"""

import asyncio
import json
import signal
import sys
import time

from benchmarks.comparisons import daemon
from benchmarks.support.launching import OBSERVATIONS, chosen, processor_seconds, scratch
from benchmarks.support.one_core import CORES, on
from benchmarks.support.rig import fixes, rig
from tests.clusters import cluster
from tests.service import variant
from tracker.bus.clients import publish_when_due
from tracker.topics import Message

LOADS = {
    "singles": ("one", 6, None),
    "batches": ("columns", 200, None),
    "steady": ("one", 1, 1000),
    "steady-batches": ("columns", 100, 100),
}
"""The messages' shape, the fixes of each target, and messages a second; with none, they all wait at the start."""
MOST, MOST_GROWTH = 1.5, 1.1


def timetable(rounds, shape, rate=None):
    payloads, began = [*daemon.messages(rounds, shape)], time.time()
    for number, payload in enumerate(payloads):
        topic = f"{OBSERVATIONS}/{json.loads(payload)['id']}" if shape == "one" else OBSERVATIONS
        yield began + number / rate if rate else 0, Message(topic, payload, 1)


def of_the_daemon(shape, seconds, rate):
    if not rate:
        return daemon.measure("trackerd", shape, seconds).processor / 1000
    rounds = [*fixes(daemon.TARGETS, daemon.KNOWN + seconds)]
    known, timed = rounds[: daemon.KNOWN], rounds[daemon.KNOWN :]
    with rig("trackerd", daemon.settings(shape)) as run:
        run.listen(timed[-1][-1]["id"])
        run.send(daemon.messages(known, shape))
        run.await_posterior(known[-1][-1])
        time.sleep(2)
        before = processor_seconds(run.process)
        for due, message in timetable(timed, shape, rate):
            time.sleep(max(due - time.time(), 0))
            run.client.publish(*message)
        run.await_posterior(timed[-1][-1])
        return 1e6 * (processor_seconds(run.process) - before) / seconds / daemon.TARGETS


async def send(running, messages):
    async with running.client() as client:
        await publish_when_due(client, messages)


async def caught_up(running, workers):
    before = None
    while True:
        await asyncio.sleep(0.7)
        figures = [await each.figures() for each in workers]
        counts, lags = [each["observations_total"] for each in figures], [each["cluster_lag"] for each in figures]
        waiting = sum(sum(each.values()) for each in (*lags, *(each["waiting"] for each in figures)))
        if counts == before and not waiting and sum(map(len, lags)) > running.plan.partitions:
            return
        before = counts


def start_workers(running, count):
    with on(CORES[-1]):
        return [running.worker() for _ in range(count)]


async def of_workers(folder, count, shape, seconds, rate):
    config = variant(folder, "plane", daemon.settings(shape) + "\n[service]\n")
    (folder / "run").mkdir()
    async with cluster(folder / "run", config, servers=1, show=False) as running:
        await running.settled(workers := start_workers(running, count), 180)
        rounds = fixes(daemon.TARGETS, daemon.KNOWN + seconds)
        await send(running, timetable([next(rounds) for _ in range(daemon.KNOWN)], "columns"))
        await caught_up(running, workers)
        if not rate:
            for worker in workers:
                worker.signal(signal.SIGTERM)
            await asyncio.gather(*(asyncio.to_thread(each.process.wait) for each in workers))
            await send(running, timetable(rounds, shape))
            workers = start_workers(running, count)

        async def spent_when_online(worker):
            await worker.said("online at")
            return processor_seconds(worker.process)

        before = sum(await asyncio.gather(*map(spent_when_online, workers)))
        if rate:
            await send(running, timetable(rounds, shape, rate))
        await caught_up(running, workers)
        spent = sum(processor_seconds(each.process) for each in workers) - before
        await asyncio.sleep(2)
        [last] = (await running.retained(f"posterior/target-{daemon.TARGETS - 1}")).values()
        if json.loads(last)["n"] != daemon.KNOWN + seconds:
            raise AssertionError(f"not all was absorbed: {last}")
        return 1e6 * spent / seconds / daemon.TARGETS


def main():
    missed = False
    print("| load | daemon, µs | one worker | four workers |\n|---|---|---|---|")
    for name in chosen(LOADS):
        single, figures = of_the_daemon(*LOADS[name]), []
        for count in 1, 4:
            with scratch() as folder, on(CORES[0]):
                figures.append(asyncio.run(of_workers(folder, count, *LOADS[name])))
        print(f"| {name} | {single:.3g} |", *(f"{each:.4g} ({each / single:.2f}) |" for each in figures), flush=True)
        missed |= max(figures) > MOST * single or figures[1] > MOST_GROWTH * figures[0]
    return missed


if __name__ == "__main__":
    sys.exit(main())
