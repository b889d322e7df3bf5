"""Microseconds an observation for many kinds of model and input, through the library and through the pipeline.

The pipeline is the daemon's and `replay`'s: it decodes a JSON message, absorbs it and encodes every posterior.
Learning is off. Arguments choose the cases whose names hold them.
"""

import itertools
import json
import sys
import time
import tomllib
from dataclasses import dataclass, field

import numpy as np

import benchmarks.support.one_core  # noqa: F401
from benchmarks.support.recordings import zones
from tests.pipelines import receive
from tests.support import config, example
from tracker import Outcome, Tracker
from tracker.config.load import load_config
from tracker.config.schema import Config
from tracker.pipeline import Pipeline
from tracker.publish.encoding import columns_as_json

SECONDS = 0.3
rng = np.random.default_rng(0)


@dataclass
class Case:
    name: str
    config: Config
    values: dict[str, tuple[float, float]]
    """The mean and spread of each, for targets that stand still."""
    targets: int = 1000
    rows: int = 1000
    ids: type = str
    late: float = 0.0
    """The share of observations that come a second and a half late."""
    renamed: dict[str, str] = field(default_factory=dict)

    def batches(self):
        for first in itertools.count(0, self.rows):
            t, ids = np.divmod(np.arange(first, first + self.rows), self.targets)
            t = 10.0 + t - 1.5 * (rng.random(self.rows) < self.late)
            values = {name: rng.normal(*law, self.rows) for name, law in self.values.items()}
            yield ids if self.ids is int else [f"unit-{id}" for id in ids], t, values


def linear(size):
    """Random walks that leak into each other, of which every other is observed."""
    transition, seen = 0.9 * np.eye(size) + 0.1 / size, np.eye(size)[::2]
    names = [f"y{index}" for index in range(len(seen))]
    settings = Config.model_validate(
        {
            "name": "linear",
            "motion": {
                "model": "linear",
                "states": [f"s{index}" for index in range(size)],
                "transition": transition.tolist(),
                "covariance": np.eye(size).tolist(),
            },
            "start": {"mean": [0.0] * size, "variance": [1.0] * size},
            "sensors": {"meter": {"model": "linear", "values": names, "matrix": seen.tolist(), "std": 1.0}},
        }
    )
    return Case(f"dense matrices, {size} states", settings, dict.fromkeys(names, (0, 1)))


def cases():
    plane, xy = config("plane"), {"x": (500, 1), "y": (700, 1)}
    earth = {"lat": (50.8, 3e-5), "lon": (-1.1, 3e-5)}
    for targets, ids in itertools.product((1, 1000, 100_000), (int, str)):
        yield Case(f"plane, {targets:,} {ids.__name__} ids", plane, xy, targets, ids=ids)
    for rows in 1, 10, 100_000:
        yield Case(f"plane, {rows:,} a call", plane, xy, rows=rows)
    yield Case("plane, a fifth late", plane, xy, late=0.2)
    yield Case("plane, lag 5", config("plane", output={"lag": 5}), xy)
    yield Case("plane, 100 zones", config("plane", **tomllib.loads(zones())), xy)
    names = {"id": "unit", "t": "stamp", "x": "east", "y": "north"}
    feed = {"id": "unit", "t": "stamp", "values": {"x": "east", "y": "north"}, "units": {"x": "ft", "y": "ft"}}
    yield Case("plane, a mapped feed", config("plane", feed=feed), xy, renamed=names)
    yield from map(linear, (1, 4, 12))
    yield Case("regimes (HMM)", config("regimes"), {"y": (3, 2)})
    yield Case("pendulum (a user's model)", load_config(example("pendulum")), {"offset": (0, 0.01)})
    yield Case("vehicle (IMM)", config("vehicle"), xy)
    yield Case("ships (geodetic IMM)", config("ships"), earth)
    yield Case("aircraft (geodetic IMM, 3-D)", config("aircraft"), earth | {"alt": (1000, 5)})
    for particles in 100, 10_000, 1_000_000:
        targets = max(1, 10_000 // particles)
        polar = {"range": (1000, 5), "bearing": (45, 0.5)}
        yield Case(
            f"radar, {particles:,} particles",
            config("radar", filter={"particles": particles}, targets={"capacity": targets}),
            polar,
            targets,
            targets,
        )


def through_library(case, settings):
    tracker = Tracker(settings)

    def prepare(ids, t, values):
        return lambda: (tracker.update_many(ids, t, **values) <= Outcome.REPLAYED).sum()

    return prepare


def through_pipeline(case, settings):
    pipeline = Pipeline(settings, refits_inline=False)

    def absorb(payload):
        before = pipeline.tally[: Outcome.REPLAYED + 1].sum()
        receive(pipeline, payload)
        while pipeline.unabsorbed:
            pipeline.advance()
            while posteriors := pipeline.posteriors.take(256):
                columns_as_json(posteriors)
        pipeline.roster.confirm(pipeline.roster.raised)
        return pipeline.tally[: Outcome.REPLAYED + 1].sum() - before

    def prepare(ids, t, values):
        columns = {"id": ids, "t": t} | values
        lists = {case.renamed.get(name, name): np.asarray(each).tolist() for name, each in columns.items()}
        payload = json.dumps([dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]).encode()
        return lambda: absorb(payload)

    return prepare


def measure(case, interface):
    """The median call, once every target has a few observations."""
    settings = case.config.model_copy(update={"learning": case.config.learning.model_copy(update={"enabled": False})})
    prepare, batches, times, absorbed = interface(case, settings), case.batches(), [], 0
    for batch in itertools.islice(batches, max(3 * case.targets // case.rows, 10)):
        prepare(*batch)()
    while len(times) < 3 or (sum(times) < SECONDS and len(times) < 200):
        call, began = prepare(*next(batches)), time.perf_counter()
        absorbed += call()
        times.append(time.perf_counter() - began)
    if absorbed < 0.9 * len(times) * case.rows:
        raise AssertionError(f"{case.name}: only {absorbed} of {len(times) * case.rows} observations were absorbed")
    return 1e6 * np.median(times) / case.rows


if __name__ == "__main__":
    print("| µs an observation | `update_many` | pipeline |\n|---|---|---|")
    for case in cases():
        if any(word in case.name for word in sys.argv[1:] or [""]):
            figures = (f"{measure(case, each):,.2f}" for each in (through_library, through_pipeline))
            print(f"| {' | '.join([case.name, *figures])} |", flush=True)
