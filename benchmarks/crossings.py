"""Crossings in clutter: Stone Soup's JPDA, told the truth and tuned in hindsight, against trackerd started wrongly.

Exits 1 if any start of trackerd has a higher GOSPA, or more identity switches, than the JPDA of least GOSPA.
"""

import sys
from dataclasses import replace
from functools import partial
from itertools import product
from statistics import fmean

import benchmarks.support.one_core  # noqa: F401
from benchmarks.support.contenders import ours, peer
from benchmarks.support.scenes import crossings, identity_switches, mean_gospa

# A scene has a switch or two, so a few scenes would tell nothing.
SCENES = [crossings(seed) for seed in range(40)]
# Of ten settings tried, one with the fewest switches and the one of least GOSPA.
JPDA_SETTINGS = (
    {"gate": 0.999, "confirm": 3, "drop_tentative": 1, "drop": 4},
    {"gate": 0.999, "confirm": 3, "drop_tentative": 1, "drop": 3},
)


def score(name, contender):
    """Mean GOSPA, and the identity switches of all scenes together."""
    runs = [(scene.truths, contender(scene.world, scene.scans).reports) for scene in SCENES]
    gospa, switches = fmean(mean_gospa(*run) for run in runs), sum(identity_switches(*run) for run in runs)
    print(f"crossings: GOSPA {gospa:5.2f} m, {switches:3} identity switches: {name}", flush=True)
    return gospa, switches


def misled(std_factor, clutter_factor, world, scans):
    return ours(replace(world, std=std_factor * world.std, clutter=clutter_factor * world.clutter), scans)


if __name__ == "__main__":
    jpda, missed = "Stone Soup's JPDA", False
    peer_gospa, peer_switches = min(score(f"{jpda}, {each}", partial(peer, jpda, **each)) for each in JPDA_SETTINGS)
    for factors in product((0.2, 5), repeat=2):
        gospa, switches = score(
            "trackerd, from {}x the noise and {}x the clutter".format(*factors), partial(misled, *factors)
        )
        missed |= gospa > peer_gospa or switches > peer_switches
    sys.exit(missed)
