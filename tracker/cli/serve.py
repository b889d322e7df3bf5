"""Starts and stops the daemon as a process: signals, the learner, and a broker if none is given."""

import asyncio
import multiprocessing
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from tracker.bus.address import Address, usable_port

if TYPE_CHECKING:
    from tracker.config.schema import Config
    from tracker.daemon import Daemon

_STOP_SIGNALS = signal.SIGTERM, signal.SIGINT

Companion = Callable[["Daemon", Address], Awaitable[None]]


def exit_on_signal() -> None:
    """Before the daemon runs there is nothing to save, and an exception raised inside the compiler can get lost."""

    def leave(*_: object) -> None:
        for child in multiprocessing.active_children():
            child.kill()
        os._exit(0)

    for number in _STOP_SIGNALS:
        signal.signal(number, leave)


def serve(config: "Config", broker: str | None, state_dir: Path | None, companion: Companion | None = None) -> None:
    """Run until a signal comes, or until `companion`, which runs beside the daemon, returns."""
    from tracker.learner import Learner

    address = None if broker is None else Address.parse(broker)
    if not address:
        # A port in use is reported now, and not after the compilation.
        usable_port(config.service.embedded_port)
    learner = Learner(config) if config.learning.enabled else None

    from tracker.daemon import Daemon

    daemon = Daemon(config, learner, state_dir)
    asyncio.run(_serve(daemon, _broker(address, config.service.embedded_port), companion))


def _broker(address: Address | None, embedded_port: int) -> AbstractAsyncContextManager[Address]:
    if address:
        return nullcontext(address)
    from tracker.bus.embedded import embedded_broker

    return embedded_broker(embedded_port)


async def _serve(daemon: "Daemon", broker: AbstractAsyncContextManager[Address], companion: Companion | None) -> None:
    stop = asyncio.Event()
    for number in _STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with broker as address:
        beside = asyncio.ensure_future(companion(daemon, address) if companion else stop.wait())
        beside.add_done_callback(lambda _: stop.set())
        try:
            await daemon.run(address, stop)
        finally:
            beside.cancel()
            await asyncio.wait([beside])
        if not beside.cancelled():
            beside.result()
