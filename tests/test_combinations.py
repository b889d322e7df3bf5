"""Every family of filters with every feature: it works, or it is refused at start with the reason."""

import asyncio
import json
import tomllib
from contextlib import asynccontextmanager

import numpy as np
import pytest
import tomlkit

from tests.clusters import cluster, eventually
from tests.service import until
from tests.support import ROOT, example
from tests.test_store import checkpoint, newest, opened, send
from tracker import TrackerError
from tracker.cluster.servers import Servers
from tracker.cluster.worker import Worker
from tracker.config.build import build_model
from tracker.config.load import load_config
from tracker.config.presets import overlay
from tracker.service.learner import Learner
from tracker.simulation import Scene, simulate
from tracker.simulation.scans import simulate_scans
from tracker.state.directory import Directory

_CLOUD = {"kind": "particle", "particles": 200, "proposal": "guided", "resample_below": 0.5, "regularise": True}
_SCENE = {"scans": {"most_detections": 200}, "sensors": {"fix": {"clutter": 1e-6}}, "output": {"horizons": []}}
FAMILIES = {
    "kalman": ("plane", {}),
    "ekf": ("radar", {"filter": {"kind": "ekf"}}),
    "ukf": ("radar", {"filter": {"kind": "ukf"}}),
    "imm": ("ships", {}),
    "particles": ("radar", {"filter": _CLOUD}),
    "hmm": ("regimes", {}),
    "own": ("pendulum", {}),
    "scans": ("plane", _SCENE),
}
"""An example, and what is changed in it. Its `[filter]` is replaced whole."""
REFUSED = {
    ("hmm", "zones"): "expected a model with a position",
    ("own", "zones"): "expected a model with a position",
    ("scans", "smooth"): "needs observations with ids",
    ("scans", "lag"): "output.lag does not apply",
}
TARGETS, STEPS, LONG = 2, 24, 120


class Trial:
    """One family's configs and messages, in a folder."""

    def __init__(self, family, folder, command):
        name, changes = FAMILIES[family]
        text = example(name).read_text().replace("pendulum.py:", f"{ROOT}/examples/pendulum.py:")
        usual = {"learning": {"enabled": False}, "targets": {"capacity": 50}, "service": {"partitions": 3}}
        own = {key: table for key, table in tomllib.loads(text).items() if key not in changes.keys() & {"filter"}}
        self._document = overlay(overlay(own, usual), changes) | {"outliers": {}}
        self.family, self.folder, self._command = family, folder, command
        self.named = build_model(load_config(self.config()))

    def config(self, **changes):
        (path := self.folder / "config.toml").write_text(tomlkit.dumps(overlay(self._document, changes)))
        return path

    def messages(self, steps=STEPS):
        draw = simulate_scans if self.named.config.scans else simulate
        return [message for message, _ in draw(self.named, Scene(TARGETS, duration=steps, extent=600, seed=1))]

    def late_messages(self):
        """Past the first few, with which a track is confirmed, each run of four comes backwards."""
        messages = self.messages()
        runs = (messages[first : first + 4] for first in range(8, len(messages), 4))
        return messages[:8] + [message for run in runs for message in reversed(run)]

    def run(self, name, messages, *options, **changes):
        (path := self.folder / "messages.jsonl").write_text("".join(json.dumps(each) + "\n" for each in messages))
        return self._command(name, self.config(**changes), path, *options)

    def final(self, messages, **changes):
        return {each["id"]: each for each in self.run("replay", messages, **changes).lines}

    def zones(self):
        """One that holds the whole scene, and one far off."""
        centres = [(-30, 45), (30, 45)] if self.named.geodetic else [(0, 0), (1e6, 0)]
        return {name: {"x": x, "y": y, "radius": 2e4} for name, (x, y) in zip(("here", "far"), centres, strict=True)}

    def wrong_noise(self):
        name = next(iter(self.named.config.sensors))
        return {"sensors": {name: {"std": (5 * self.named.parameters[f"sensors.{name}.std"].value).squeeze().tolist()}}}

    def with_zones(self):
        return {} if (self.family, "zones") in REFUSED else {"zones": self.zones()}


def estimates(posteriors, keys=("t", "n", "mean", "cov", "probs", "inside")):
    """What two runs must agree on, as one flat map."""

    def flatten(value, path):
        if not isinstance(value, dict | list):
            return {f"{path}={value}": 1} if isinstance(value, str) else {path: value}
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return {name: leaf for key, part in parts for name, leaf in flatten(part, f"{path}.{key}").items()}

    return flatten({id: {key: each[key] for key in keys if key in each} for id, each in posteriors.items()}, "")


def same_as(posteriors):
    assert len(posteriors) == TARGETS
    return pytest.approx(estimates(posteriors), rel=1e-9, abs=1e-9)


async def late(trial):
    assert trial.run("replay", trial.late_messages()).counts["replayed"] >= STEPS // 4
    assert estimates(trial.final(trial.late_messages())) == same_as(trial.final(trial.messages()))


async def learning(trial):
    """From a sensor noise that is far too high, the data become likelier."""
    kept, learned = (
        trial.run("replay", trial.messages(LONG), learning={"enabled": on}, **trial.wrong_noise()).lines[-LONG // 2 :]
        for on in (False, True)
    )
    assert learned[-1]["model"] > 0 == kept[-1]["model"]
    assert np.median([each["loglik"] for each in learned]) > np.median([each["loglik"] for each in kept]) + 0.3


async def zones(trial):
    events = trial.folder / "events.jsonl"
    lines = trial.run("replay", trial.late_messages(), "--events", events, zones=trial.zones()).lines
    crossings = [each for each in map(json.loads, events.read_text().splitlines()) if "zone" in each]
    assert [(each["event"], each["zone"]) for each in crossings] == [("enter", "here")] * TARGETS
    assert (lines[-1]["zones"], lines[-1]["inside"]) == (pytest.approx({"here": 1}, abs=0.01), ["here"])


async def restart(trial):
    """From a checkpoint and the journal after it, with late data on both sides of each."""
    config, messages = load_config(trial.config(**trial.with_zones())), trial.late_messages()
    unbroken, store = (opened(trial.folder / name, config) for name in ("unbroken", "state"))
    for number, message in enumerate(messages):
        send(unbroken, message)
        send(store, message)
        if number == 13:
            checkpoint(store)
        if number == 17:
            store = opened(trial.folder / "state", config)
    assert estimates(newest(store)) == same_as(newest(unbroken))
    assert store.state.pipeline.roster.events == unbroken.state.pipeline.roster.events


async def smooth(trial):
    """It ends where the filter does, and before that is surer."""
    smoothed, filtered = trial.run("smooth", trial.late_messages()).lines, trial.run("replay", trial.messages()).lines
    assert {(each["id"], each["t"]) for each in smoothed} == {(each["id"], each["t"]) for each in filtered}
    assert _doubt(smoothed) < _doubt(filtered)
    last, expected = ({each["id"]: each for each in lines} for lines in (smoothed, filtered))
    # A cloud that can be smoothed draws other random numbers.
    close = {"abs": 8.0} if trial.family == "particles" else {"rel": 1e-6, "abs": 1e-6}
    assert estimates(last, ("mean", "probs")) == pytest.approx(estimates(expected, ("mean", "probs")), **close)


async def lag(trial):
    lines = trial.run("replay", trial.messages(), output={"lag": 3}).lines
    past = [each["smoothed"] for each in lines if "smoothed" in each]
    times = {each["t"] for each in past}
    assert len(past) >= len(lines) - 3 * TARGETS
    assert _doubt(past) < _doubt([each for each in lines if each["t"] in times])


def _doubt(lines):
    return np.median([each["cov"][0][0] if "cov" in each else 1 - max(each["probs"].values()) for each in lines])


@asynccontextmanager
async def working(running):
    """A worker in this process, which has the compiled code at hand."""
    config, stop = load_config(running.config), asyncio.Event()
    learner = Learner(config) if config.learning.enabled else None
    worker = Worker(config, learner, Directory(running.folder / "worker"))
    servers = Servers.parse(f"nats://127.0.0.1:{running.servers[0].port}", config.service)
    serving = asyncio.create_task(worker.run(servers, stop, asyncio.Queue()))
    try:
        await until(lambda: len(worker.gauges()["cluster_lag"][1]) > running.plan.partitions or serving.done(), 180)
        yield
    finally:
        stop.set()
        await serving
    assert not worker.incidents.keys() & {"fault"}


async def handover(trial):
    """The second worker goes on from the first one's checkpoints, amid late data."""
    messages = trial.late_messages()
    expected = same_as(trial.final(messages, **trial.with_zones()))
    (folder := trial.folder / "cluster").mkdir()
    # Stamps from 1970 would be stale, and change no label.
    config = trial.config(time={"stale_seconds": 1e12}, **trial.with_zones())
    async with cluster(folder, config, servers=1) as running:

        async def send_all(part):
            await running.send((running.root + "obs", each) for each in part)

        def differs(found):
            return estimates({each["id"]: each for each in map(json.loads, found.values())}) != expected

        async with working(running):
            await send_all(messages[:14])
            await eventually(running, "posterior/+", lambda found: len(found) < TARGETS)
        await send_all(messages[14:])
        async with working(running):
            await eventually(running, "posterior/+", differs)


async def cluster_learning(trial):
    (folder := trial.folder / "cluster").mkdir()
    config = trial.config(learning={"enabled": True}, **trial.wrong_noise())
    async with cluster(folder, config, servers=1) as running, working(running):
        await running.send((running.root + "obs", each) for each in trial.messages(LONG))
        await eventually(running, "model", lambda found: not json.loads(found.get("model", "{}")).get("version"))


@pytest.mark.parametrize("feature", [late, learning, zones, restart, smooth, lag, handover, cluster_learning])
@pytest.mark.parametrize("family", FAMILIES)
async def test_it_works_or_is_refused_at_start(family, feature, tmp_path, command):
    trial = Trial(family, tmp_path, command)
    if reason := REFUSED.get((family, feature.__name__)):
        with pytest.raises(TrackerError, match=reason):
            await feature(trial)
    else:
        await feature(trial)
