"""Each command on a small and a large input, from the start of its process: seconds, rows a second and peak memory.

The second size is a million rows where that takes seconds. Arguments choose among the commands.
Exits 1 if `replay` of a million rows of CSV misses its target.
"""

import re
import signal
import subprocess
import sys
import time
from functools import partial

import paho.mqtt.client as mqtt

from benchmarks.support.launching import chosen, mosquitto, scratch
from benchmarks.support.recordings import WRITERS, fleet
from tests.support import ROOT

SMALL, MILLION, GOAL = 1000, 1_000_000, 100_000
USUAL = "replay plane.toml fleet.csv"
FILES = {
    USUAL: MILLION,
    "replay plane.toml crowd.csv --format csv": MILLION,
    "replay plane.toml lone.jsonl": MILLION,
    "replay plane.toml fleet.capture": MILLION,
    "replay ferries.toml ferries.csv": 50_000,
    "replay land.toml lone.gpx --format geojson --no-learning": 50_000,
    "fit plane.toml fleet.csv": MILLION,
    "smooth plane.toml fleet.csv": MILLION,
    "diagnose plane.toml fleet.csv": MILLION,
    "score plane.toml fleet.csv --truth truth.csv": MILLION,
    "init lone.jsonl": MILLION,
    "init ferries.csv --date-order day-first": 50_000,
    "check plane.toml fleet.csv": MILLION,
    "simulate plane.toml --targets {fleet} --seconds {each}": MILLION,
    "simulate plane.toml --targets 1 --seconds {rows}": 10_000,
    "initial-state chain.json": 250_000,  # The most that it takes.
}
POSTERIOR = (
    '{{"id":"{0}","t":1767225600.5,"n":42,"status":"tracking","model":7,"loglik":-3.2041,"mean":{{"x":3.0123456789012,'
    '"y":4.0123456789012,"vx":0.1123456789012,"vy":0.0123456789012}},"cov":[[0.5123456789,0.0,0.1523456789,0.0],'
    "[0.0,0.5123456789,0.0,0.1523456789],[0.1523456789,0.0,0.1223456789,0.0],[0.0,0.1523456789,0.0,0.1223456789]],"
    '"r95":2.1123456789012}}'
)
STREAMS = {
    "record": ("tracker/plane/obs/{0}", '{{"t":1767225600.5,"x":3.01,"y":{0}}}', 1),
    "watch": ("tracker/plane/posterior/{0}", POSTERIOR, 0),
}
MESSAGES = 50_000


# The system's own account of a child's peak starts at its parent's size, so the child is asked.
MEASURED = """
import atexit, sys
from tracker.cli.main import main
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
main()
"""


def launch(*arguments):
    command = [sys.executable, "-c", MEASURED, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def peak_megabytes(process):
    """Waits for its end."""
    log = process.stderr.read().decode()
    assert not process.wait(), log
    return int(re.search(r"VmHWM:\s*(\d+)", log)[1]) * 1024 / 1e6


def on_files(folder, command, rows):
    """Seconds and megabytes. The output goes through a pipe."""

    def located(word):
        if word not in WRITERS:
            return ROOT / "examples" / word if word.endswith(".toml") else word
        if not (path := folder / f"{rows}-{word}").exists():
            WRITERS[word](path, rows)
        return path

    arguments = [*map(located, command.format(rows=rows, fleet=fleet(rows), each=rows / fleet(rows)).split())]
    began = time.perf_counter()
    with launch(*arguments) as process:
        while process.stdout.read(2**20):
            pass
        return time.perf_counter() - began, peak_megabytes(process)


def on_a_stream(folder, command, rows):
    """The command is stopped while the broker is filled, which is not timed, so that no sender sets its pace."""
    topic, payload, qos = STREAMS[command]
    with mosquitto(folder, "max_queued_messages 0") as address:
        sender = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        sender.connect(address.host, address.port)
        sender.loop_start()
        sender.publish(topic.format(0), payload.format(0), 1, retain=True).wait_for_publish()
        began = time.perf_counter()
        with launch(command, "plane", "--broker", address) as process:
            process.stdout.readline()
            process.send_signal(signal.SIGSTOP)
            starting = time.perf_counter() - began
            for row in range(1, rows):
                sent = sender.publish(topic.format(row), payload.format(row), qos)
                if not row % 1000 or row == rows - 1:
                    sent.wait_for_publish()
            sender.disconnect()
            began, missing = time.perf_counter(), rows - 1
            process.send_signal(signal.SIGCONT)
            while missing > 0:
                block = process.stdout.read1(2**20)
                assert block, f"{command} ended early"
                missing -= block.count(b"\n")
            seconds = starting + time.perf_counter() - began
            process.terminate()
            return seconds, peak_megabytes(process)


if __name__ == "__main__":
    sizes, missed = FILES | dict.fromkeys(STREAMS, MESSAGES), False
    verbs = chosen(dict.fromkeys(command.split()[0] for command in sizes))
    print(f"| command | {SMALL:,} rows | memory | rows | time | a second | memory |\n|---|---|---|---|---|---|---|")
    with scratch() as folder:
        for command, rows in sizes.items():
            if command.split()[0] in verbs:
                measure = partial(on_a_stream if command in STREAMS else on_files, folder, command)
                # The first run may compile.
                _, (small, least), (seconds, most) = measure(SMALL), measure(SMALL), measure(rows)
                missed |= command == USUAL and rows / seconds < GOAL
                print(
                    f"| `{command}` | {small:.2f} s | {least:.0f} MB"
                    f" | {rows:,} | {seconds:.1f} s | {rows / seconds:,.0f} | {most:.0f} MB |",
                    flush=True,
                )
    sys.exit(missed)
