"""Configs, scenes and commands that many tests use."""

import json
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np

from tracker import Tracker
from tracker.config.build import build_model
from tracker.config.schema import Config
from tracker.simulation import Scene, simulate

ROOT = Path(__file__).parent.parent
TRACKERD = [sys.executable, "-m", "tracker"]


def example(name):
    return ROOT / "examples" / f"{name}.toml"


def source(name):
    """An example, or one of the tests' own configs."""
    own = ROOT / "tests" / f"{name}.toml"
    return own if own.exists() else example(name)


def config(name, **changes):
    """An example, with these keys of its sections replaced."""
    document = tomllib.loads(source(name).read_text())
    return Config.model_validate(document | {key: document.get(key, {}) | part for key, part in changes.items()})


def tracker(name, **changes):
    """One that does not learn, unless told to."""
    return Tracker(config(name, **{"learning": {"enabled": False}} | changes))


def build(**sections):
    """A tracker from whole sections, which neither learns nor gates unless told to."""
    return Tracker(
        Config.model_validate(
            {"name": "test", "learning": {"enabled": False}, "outliers": {"enabled": False}} | sections
        )
    )


def vector(estimate):
    return np.array([*estimate.mean.values()])


def trackerd(*arguments):
    return subprocess.run([*TRACKERD, *map(str, arguments)], capture_output=True, text=True, timeout=300)


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wander(rng, targets, steps, density=0.05, start=0.0):
    """Times (step, target) and positions (step, target, 2), by small steps of white acceleration."""
    dt, parts = rng.uniform(0.2, 2.0, (steps, targets)), 20
    small = np.repeat(dt / parts, parts, axis=0)[..., None]
    kicks = np.sqrt(density * small) * rng.normal(size=(steps * parts, targets, 2))
    velocity = rng.normal(0, 3, (targets, 2)) + kicks.cumsum(axis=0) - kicks / 2
    return dt.cumsum(axis=0), start + (velocity * small).cumsum(axis=0)[parts - 1 :: parts]


def holds(posterior, truth):
    return np.hypot(posterior["mean"]["x"] - truth[0], posterior["mean"]["y"] - truth[1]) <= posterior["r95"]


def model(**sections):
    return Config.model_validate({"name": "test", "outliers": {"enabled": False}} | sections)


def draw(truth, seed=0, targets=1, steps=500, rate=1.0, **scene):
    """Rows from a config's own model, as the arguments of `update_many` and `fit`, and the true states."""
    named = build_model(truth)
    rows, truths = zip(*simulate(named, Scene(targets, rate, steps / rate, seed=seed, **scene)), strict=True)
    columns = {name: np.array([row.get(name, np.nan) for row in rows]) for name in ("t", *named.value_names)}
    if "sensor" in rows[0]:
        columns["sensor"] = [row["sensor"] for row in rows]
    return {"ids": np.array([int(row["id"].removeprefix("target-")) for row in rows])} | columns, truths


def write_rows(path, rows):
    columns = {"id" if name == "ids" else name: np.asarray(column).tolist() for name, column in rows.items()}
    path.write_text(
        "".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in zip(*columns.values(), strict=True))
    )
    return path


def z_scores(found, truth):
    """How many standard errors each learned entry is from its true value."""
    return {
        key: (np.array(found.params[key]) - value) / np.array(found.stderr[key], float).clip(1e-300)
        for key, value in truth.items()
    }
