"""The daemon on `plane`, journal and learning on, against a pipelined aiomqtt and FilterPy script, through Mosquitto.

Each finds the same messages of 10,000 known targets waiting at QoS 1, and is timed until it has answered the last.
"""

import json
import signal
import time
from functools import cache
from typing import NamedTuple

import numpy as np

from benchmarks.support.launching import processor_seconds
from benchmarks.support.rig import fixes, rig
from benchmarks.support.scripts import Filters
from benchmarks.support.timing import Result

TARGETS, KNOWN, BATCH = 10_000, 2, 1000
HEARD = range(0, TARGETS, 500)


def messages(rounds, shape):
    for fleet in rounds:
        if shape == "one":
            yield from map(json.dumps, fleet)
            continue
        for part in (fleet[first : first + BATCH] for first in range(0, TARGETS, BATCH)):
            yield json.dumps(part if shape == "maps" else {name: [fix[name] for fix in part] for name in part[0]})


class Measured(NamedTuple):
    """Nanoseconds an observation."""

    wall: float
    processor: float


def settings(shape):
    """In batches, the daemon publishes at most one posterior a second for each target."""
    return "" if shape == "one" else "min_interval_seconds = 1\n"


def describe(shape):
    return "one observation a message" if shape == "one" else f"{BATCH:,} a message as {shape}"


@cache
def measure(contender, shape, seconds):
    """It checks the posteriors of some targets: all of them, or in batches the last."""
    rounds = fixes(TARGETS, KNOWN + seconds)
    with rig(contender, settings(shape)) as run:
        for id in *(f"target-{number}" for number in HEARD), "ready", "done":
            run.listen(id)

        def send_with_marker(payloads, id):
            # A new target's first posterior is never held back, and follows all that were before it.
            run.send([*payloads, json.dumps(marker := {"id": id, "t": time.time(), "x": 0, "y": 0})])
            return marker

        run.await_posterior(send_with_marker(messages([next(rounds) for _ in range(KNOWN)], shape), "ready"))
        time.sleep(1)
        run.process.send_signal(signal.SIGSTOP)
        marker, began = send_with_marker(messages(rounds, shape), "done"), time.perf_counter()
        before = processor_seconds(run.process)
        run.process.send_signal(signal.SIGCONT)
        taken = run.await_posterior(marker) - began, processor_seconds(run.process) - before
        time.sleep(2)
        heard = {(each["id"], each["n"]): each["mean"] for each in (json.loads(payload) for _, payload in run.heard)}
    filters, exact = Filters(), {}
    for fix in (fleet[number] for fleet in fixes(TARGETS, KNOWN + seconds) for number in HEARD):
        posterior = filters.update(fix)
        exact[fix["id"], posterior["n"]] = posterior["mean"]
    checked = (key for key in exact if shape == "one" or key[1] == KNOWN + seconds)
    gaps = [heard[key][name] - value for key in checked for name, value in exact[key].items()]
    # The noises that the daemon learns are only close to the true ones that FilterPy is given, and at first not very.
    if not (gap := np.sqrt(np.mean(np.square(gaps)))) < 0.3:
        raise AssertionError(f"{contender} is {gap:.2f} from FilterPy, in root mean square")
    return Measured(*(1e9 * each / (seconds * TARGETS) for each in taken))


def run(shape, peer_shape="one"):
    """The script takes one observation a message, unless it too is given batches."""
    peer, mine = measure("filterpy", peer_shape, 3), measure("trackerd", shape, 10 if shape == "one" else 200)
    name, target = ("script", 3 if shape == "one" else 100) if peer_shape == "one" else ("script on the batches", 2)
    return Result(f"daemon, {describe(shape)}", "observation", mine.wall, name, peer.wall, target)
