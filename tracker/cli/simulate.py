"""`trackerd simulate`."""

import asyncio
import time
from collections.abc import Iterator
from typing import Any, BinaryIO

from tracker.bus.address import Address
from tracker.bus.clients import connect, publish_on_time
from tracker.config.build import build_model
from tracker.config.named import NamedModel
from tracker.config.schema import Config
from tracker.publish.encoding import ENCODERS, json_lines
from tracker.simulation import Scene, simulate
from tracker.simulation.overrides import with_true_noise, with_true_rates
from tracker.simulation.scans import simulate_scans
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
    named = with_true_noise(with_true_rates(build_model(config), detection, clutter), noise, process_noise)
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
    """As `simulate_scans` gives them: each message with the truths that have not come before."""
    last = None
    for observation, truth in simulate(named, scene):
        yield observation, [truth] * (truth is not last)
        last = truth
