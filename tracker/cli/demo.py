"""`trackerd demo`: simulated targets go through a real broker and the daemon, and come back to a live view."""

import asyncio
import json
import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracker.bus.address import Address
from tracker.cli.serve import serve
from tracker.config.load import load_config

if TYPE_CHECKING:
    from tracker.daemon import Daemon

_TARGETS, _RATE = 8, 10.0
_TRUE_NOISE = {"motion.noise": 2.0, "sensors.fix.std": 8.0}


def run_demo(seconds: float | None, http: str | None) -> None:
    logging.getLogger("tracker").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="trackerd-demo-") as state:
        config = load_config(Path(__file__).with_name("demo.toml")).serving(state_dir=state, http=http)
        serve(config, lambda: config, partial(_show, seconds))


async def _show(seconds: float | None, daemon: "Daemon", address: Address) -> None:
    from rich.live import Live

    from tracker.bus.clients import connect, publish_on_time
    from tracker.cli.demo_view import DemoView
    from tracker.publish.encoding import ENCODERS
    from tracker.simulation import Scene, simulate, with_true_noise

    await daemon.link.online.wait()
    topics = daemon.pipeline.topics
    view = DemoView(_TRUE_NOISE, f"{address}  {topics.all_posteriors}")

    def observations() -> Iterator[dict[str, Any]]:
        scene = Scene(_TARGETS, _RATE, start=time.time(), extent=200)
        true = with_true_noise(
            daemon.pipeline.tracking.named, {"x": _TRUE_NOISE["sensors.fix.std"]}, _TRUE_NOISE["motion.noise"]
        )
        for sighting in simulate(true, scene):
            view.expect(sighting)
            yield sighting.observation

    async def watch(live: Live) -> None:
        drawn = 0.0
        async for message in client.messages:
            take = view.take_model if message.topic.matches(topics.model) else view.take_posterior
            take(json.loads(message.payload))
            if time.monotonic() > drawn + 0.2:
                drawn = time.monotonic()
                live.refresh()

    async with connect(address) as client:
        await client.subscribe([(topics.model, 0), (topics.all_posteriors, 0)])
        with Live(view, auto_refresh=False) as live, suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.gather(
                    watch(live), publish_on_time(client, topics.observations, observations(), ENCODERS["json"])
                )
    if not live.console.is_terminal:
        live.console.line()
