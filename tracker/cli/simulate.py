"""`trackerd simulate`."""

import asyncio
import math
import time
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from tracker.bus.address import Address
from tracker.bus.clients import connect, publish_on_time
from tracker.config.build import build_model, revise
from tracker.config.named import NamedModel
from tracker.config.schema import Config
from tracker.errors import TrackerError
from tracker.publish.encoding import ENCODERS, json_lines
from tracker.scan_simulation import simulate_scans
from tracker.simulation import Scene, simulate, with_true_noise
from tracker.topics import Topics


def run_simulation(
    config: Config,
    broker: str | None,
    output: BinaryIO | None,
    truth: BinaryIO | None,
    noise: tuple[str, ...],
    process_noise: float | None,
    detection: float | None,
    clutter: float | None,
    start: float | None,
    **scene: Any,
) -> None:
    named = _with_true_noise(_with_true_rates(build_model(config), detection, clutter), noise, process_noise)
    if start is None:
        start = 0.0 if broker is None else time.time()

    def observations() -> Iterator[dict[str, Any]]:
        draw = simulate_scans if config.scans else _with_new_truths
        for observation, truths in draw(named, Scene(start=start, **scene)):
            if truth and truths:
                truth.write(json_lines(truths))
            if output:
                output.write(json_lines([observation]))
            yield observation

    async def publish(address: Address) -> None:
        async with connect(address) as client:
            await publish_on_time(
                client, Topics(config.name).observations, observations(), ENCODERS[config.output.format]
            )

    if broker is None:
        for _ in observations():
            pass
    else:
        asyncio.run(publish(Address.parse(broker, config.service)))
    if output:
        output.flush()


def _with_new_truths(named: NamedModel, scene: Scene) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
    last = None
    for observation, truth in simulate(named, scene):
        yield observation, [truth] * (truth is not last)
        last = truth


def _with_true_rates(named: NamedModel, detection: float | None, clutter: float | None) -> NamedModel:
    given = {key: value for key, value in (("detection", detection), ("clutter", clutter)) if value is not None}
    if given and not named.config.scans:
        raise TrackerError("--detection and --clutter need a config with [scans]")
    values = {f"sensors.{name}.{key}": np.array(value) for name in named.config.sensors for key, value in given.items()}
    return revise(named, values) if values else named


def _with_true_noise(named: NamedModel, settings: tuple[str, ...], process_noise: float | None) -> NamedModel:
    """A setting is STD for the first value, or VALUE=STD."""
    if not settings and process_noise is None:
        return named
    if not named.models or (process_noise is not None and len(named.models) > 1):
        raise TrackerError("--noise needs a model with a motion, and --process-noise one with no modes")
    stds = {}
    for setting in settings:
        name, _, number = setting.rpartition("=")
        name = name or named.value_names[0]
        try:
            stds[name] = float(number)
        except ValueError:
            stds[name] = math.nan
        if name not in named.value_names or not 0 <= stds[name] < 1e15:
            names = ", ".join(named.value_names)
            raise TrackerError(f"--noise: expected STD or VALUE=STD with VALUE one of {names}, got {setting!r}")
        if name == "course":
            raise TrackerError("--noise: the course's noise follows from that of the velocity; set speed=STD")
    return with_true_noise(named, stds, process_noise)
