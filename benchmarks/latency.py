"""From publishing an observation to receiving its posterior, at 1,000 a second, beside a bare relay.

Exits 1 if the daemon adds more than 1 ms to the median or 5 ms to the 99th percentile. The argument is the seconds.
"""

import json
import sys
import time

import numpy as np

from benchmarks.support.launching import OBSERVATIONS
from benchmarks.support.rig import fixes, rig

RATE, TARGETS, SILENT, WARMING = 1000, 100, 10_000, 2
MOST_ADDED = np.array([1.0, 5.0])


def measure(contender, seconds):
    """Milliseconds for each observation, and the numbers of refits and checkpoints meanwhile."""
    stream, sent = [fix for fleet in fixes(TARGETS, (WARMING + seconds) * RATE // TARGETS) for fix in fleet], {}
    silent = [{"id": f"silent-{number}", "t": time.time(), "x": 0, "y": 0} for number in range(SILENT)]
    with rig(contender) as run:

        def journal():
            return max((int(path.name.split("-")[-1]) for path in run.folder.glob("state/journal*")), default=0)

        run.listen()
        run.send(map(json.dumps, silent))
        run.await_posterior(silent[-1])
        time.sleep(2)
        run.heard.clear()
        began = time.perf_counter()
        for number, fix in enumerate(stream):
            if number == WARMING * RATE:
                first = journal()
            payload = json.dumps(fix)
            time.sleep(max(began + number / RATE - time.perf_counter(), 0))
            sent[fix["id"], fix["t"]] = time.perf_counter()
            run.client.publish(OBSERVATIONS, payload, 1)
        # Reading what was heard would hold up the thread that hears the rest.
        time.sleep(1)
        heard, checkpoints = [(moment, json.loads(payload)) for moment, payload in run.heard], journal() - first
    if len(heard) != len(stream):
        raise AssertionError(f"{contender} answered {len(heard)} of {len(stream)}")
    timed = heard[WARMING * RATE :]
    refits = timed[-1][1].get("model", 0) - timed[0][1].get("model", 0)
    return [1e3 * (moment - sent[each["id"], each["t"]]) for moment, each in timed], refits, checkpoints


def main(seconds=20):
    (floor, _, _), (ours, refits, checkpoints) = (measure(each, seconds) for each in ("relay", "trackerd"))
    if not (refits and checkpoints):
        raise AssertionError(f"it saw {refits} refits and {checkpoints} checkpoints, and should see some of each")
    for name, delays in ("relay", floor), (f"trackerd, over {refits} refits and {checkpoints} checkpoints", ours):
        print(
            "{}: median {:.2f} ms, p99 {:.2f} ms, longest {:.1f} ms".format(name, *np.percentile(delays, [50, 99, 100]))
        )
    return bool((np.percentile(ours, [50, 99]) - np.percentile(floor, [50, 99]) > MOST_ADDED).any())


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
