"""A Mosquitto, a fleet that reports to it, and a contender that answers: the daemon, or a script in its place.

The contender and its children have one core. The broker, the fleet and the listener share another.
"""

import json
import socket
import sys
import threading
import time
from contextlib import ExitStack, contextmanager

import numpy as np
from paho.mqtt import client as mqtt

from benchmarks.support.launching import OBSERVATIONS, mosquitto, run_command, scratch, started
from benchmarks.support.one_core import CORES, on
from tests.service import variant


def fixes(targets, seconds):
    """For each second up to now, a fix of every target. They move as `plane` expects."""
    rng, start = np.random.default_rng(0), time.time() - seconds
    position, velocity = rng.uniform(0, 2000, (targets, 2)), rng.normal(0, 3, (targets, 2))
    for second in range(seconds):
        kick, jerk = rng.normal(0, 0.05**0.5, (2, targets, 2))
        position, velocity = position + velocity + kick / 2 + jerk / 12**0.5, velocity + kick
        seen = (position + rng.normal(size=(targets, 2))).round(2).tolist()
        yield [
            {"id": f"target-{id}", "t": round(start + second + id / targets, 4), "x": x, "y": y}
            for id, (x, y) in enumerate(seen)
        ]


class Rig:
    def __init__(self, process, client, folder):
        self.process, self.client, self.folder, self.heard = process, client, folder, []
        self._news = threading.Condition()
        client.on_message = self._hear

    def listen(self, id="+"):
        self.client.subscribe(f"tracker/plane/posterior/{id}")

    def send(self, payloads):
        """Returns when the broker has them all."""
        for number, payload in enumerate(payloads, 1):
            sent = self.client.publish(OBSERVATIONS, payload, 1)
            if not number % 1000:
                sent.wait_for_publish()
        sent.wait_for_publish()

    def await_posterior(self, fix):
        """When the one for this fix came."""
        read = 0
        while True:
            with self._news:
                if not self._news.wait_for(lambda read=read: len(self.heard) > read, 120):
                    raise TimeoutError(f"no posterior for {fix}")
            for moment, payload in self.heard[read : (read := len(self.heard))]:
                if (posterior := json.loads(payload))["id"] == fix["id"] and posterior["t"] == fix["t"]:
                    return moment

    def _hear(self, _, __, message):
        with self._news:
            self.heard.append((time.perf_counter(), message.payload))
            self._news.notify()


@contextmanager
def rig(contender, more_config=""):
    """`contender` is "trackerd", on the shipped `plane.toml` with these lines added, or one of `scripts.py`."""
    with ExitStack() as stack:
        stack.enter_context(on(CORES[0]))
        folder = stack.enter_context(scratch())
        address = stack.enter_context(mosquitto(folder, "max_queued_messages 1000000\nmax_inflight_messages 65535"))
        command = [sys.executable, "-m", "benchmarks.support.scripts", contender, address.port]
        if contender == "trackerd":
            command = run_command(variant(folder, "plane", more_config), address, folder)
        with on(CORES[-1]):
            process, _ = stack.enter_context(started(command, b"online at"))
        client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        client.on_socket_open = lambda _, __, opened: opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.connect(address.host, address.port)
        client.loop_start()
        stack.callback(client.loop_stop)
        stack.callback(client.disconnect)
        yield Rig(process, client, folder)
