"""`trackerd simulate`."""

import asyncio
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from tracker.bus.address import Address
from tracker.bus.clients import connect, publish_on_time
from tracker.config.build import PROCESS_NOISE, build_model
from tracker.config.load import load_config
from tracker.publish.encoding import ENCODERS, json_lines
from tracker.simulation import Scene, simulate, true_noise
from tracker.topics import Topics


def run_simulation(
    path: Path,
    broker: str | None,
    output: BinaryIO,
    truth: BinaryIO | None,
    noise: tuple[str, ...],
    process_noise: float | None,
    start: float | None,
    **scene: Any,
) -> None:
    config = load_config(path)
    named = build_model(config)
    parameters = true_noise(named, noise) | ({} if process_noise is None else {PROCESS_NOISE: process_noise})
    if start is None:
        start = 0.0 if broker is None else time.time()

    def observations() -> Iterator[dict[str, Any]]:
        for sighting in simulate(named, Scene(start=start, parameters=parameters, **scene)):
            if truth:
                truth.write(json_lines([sighting.truth]))
            yield sighting.observation

    async def publish(address: Address) -> None:
        async with connect(address) as client:
            await publish_on_time(
                client, Topics(config.name).observations, observations(), ENCODERS[config.output.format]
            )

    if broker is None:
        output.writelines(json_lines([observation]) for observation in observations())
        output.flush()
    else:
        asyncio.run(publish(Address.parse(broker)))
