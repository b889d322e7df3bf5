"""`trackerd demo`: simulated targets go through a real broker and the daemon, and come back to a page and a table."""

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
from tracker.web.site import Site

if TYPE_CHECKING:
    from tracker.service.daemon import Daemon


def run_demo(seconds: float | None, http: str | None) -> None:
    logging.getLogger("tracker").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="trackerd-demo-") as state:
        config = load_config(Path(__file__).with_name("demo.toml")).serving(state_dir=state, http=http or "0")
        serve(config, lambda: config, partial(_show, seconds))


async def _show(seconds: float | None, daemon: "Daemon", address: Address, site: Site | None) -> None:
    from rich.live import Live

    from tracker.bus.clients import connect, publish_on_time
    from tracker.cli.demo_scene import MOTION_NOISE, SENSOR_STD, sail
    from tracker.cli.demo_view import DemoView
    from tracker.publish.encoding import ENCODERS

    await daemon.link.online.wait()
    topics = daemon.pipeline.topics
    assert site
    print(f"The live page is at {site.url}", flush=True)
    view = DemoView(
        {"motion.noise": MOTION_NOISE, "sensors.fix.std": SENSOR_STD}, f"{address}  {topics.all_posteriors}"
    )

    def observations() -> Iterator[dict[str, Any]]:
        for sighting in sail(time.time()):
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
