"""Starts and stops the daemon as a process: signals, the learner, and a broker if none is given."""

import asyncio
import multiprocessing
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tracker.bus.address import Address, usable_port
from tracker.cluster.servers import Servers
from tracker.config.schema import Config
from tracker.extras import require_extra
from tracker.service import logs
from tracker.state.directory import Directory, usual_directory
from tracker.web.site import Site

if TYPE_CHECKING:
    from tracker.cluster.worker import Worker
    from tracker.service.daemon import Daemon
    from tracker.service.shared import Served

_STOP_SIGNALS = signal.SIGTERM, signal.SIGINT

Companion = Callable[["Daemon", Address, Site | None], Awaitable[None]]


def serve(config: Config, load: Callable[[], Config], companion: Companion | None = None) -> None:
    """Run until a signal comes, or until `companion`, which runs beside the daemon, returns. SIGHUP calls `load`."""
    from tracker.service.learner import Learner

    reloads = asyncio.Queue[Callable[[], Config]]()
    _handle_early_signals(lambda: reloads.put_nowait(load))
    service = config.service
    logs.set_up(config.name, service.log_format)
    # What is in use is reported now, and not after the compilation.
    servers = _cluster_servers(config) if Servers.is_meant(service.broker) else None
    address = None if service.broker is None or servers else Address.parse(service.broker, service)
    if not (address or servers):
        usable_port(service.embedded_port, service.embedded_host)
    directory = Directory(Path(service.state_dir) if service.state_dir else usual_directory(config.name))
    site = None if service.http is None else Site.open(service.http, service)
    learner = Learner(config) if config.learning.enabled else None

    from tracker.service.daemon import Daemon

    @asynccontextmanager
    async def running(served: "Served") -> AsyncIterator[asyncio.Event]:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in _STOP_SIGNALS:
            loop.add_signal_handler(number, stop.set)
        loop.add_signal_handler(signal.SIGHUP, reloads.put_nowait, load)
        async with AsyncExitStack() as stack:
            if site:
                from tracker.web.server import serve_http

                await stack.enter_async_context(serve_http(served, site))
            yield stop

    async def work(worker: "Worker", servers: Servers) -> None:
        async with running(worker) as stop:
            await worker.run(servers, stop, reloads)

    async def run(daemon: Daemon) -> None:
        async with running(daemon) as stop, AsyncExitStack() as stack:
            if not (broker := address):
                from tracker.bus.embedded import embedded_broker

                broker = await stack.enter_async_context(embedded_broker(service.embedded_port, service.embedded_host))
            beside = asyncio.ensure_future(companion(daemon, broker, site) if companion else stop.wait())
            beside.add_done_callback(lambda _: stop.set())
            try:
                await daemon.run(broker, stop, reloads)
            finally:
                beside.cancel()
                await asyncio.wait([beside])
            if not beside.cancelled():
                beside.result()
        if daemon.preparing:
            os._exit(0)

    if servers:
        from tracker.cluster.worker import Worker

        asyncio.run(work(Worker(config, learner, directory), servers))
    else:
        asyncio.run(run(Daemon(config, learner, directory)))


def _cluster_servers(config: Config) -> Servers:
    require_extra("cluster", "nats", "a cluster")
    return Servers.parse(config.service.broker or "", config.service)


def _handle_early_signals(reload: Callable[[], None]) -> None:
    """Before the daemon runs there is nothing to save, and an exception raised inside the compiler can get lost."""

    def leave(*_: object) -> None:
        for child in multiprocessing.active_children():
            child.kill()
        os._exit(0)

    for number in _STOP_SIGNALS:
        signal.signal(number, leave)
    signal.signal(signal.SIGHUP, lambda *_: reload())
