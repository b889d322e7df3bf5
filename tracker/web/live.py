"""`/live`: pushes frames to each page, the next only when it has drawn the last. Nothing is ever queued."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from aiohttp import WSCloseCode, WSMsgType, web

from tracker.config.service import Service
from tracker.service.shared import Served
from tracker.web.budget import CpuBudget
from tracker.web.clients import TIMEOUT_SECONDS, hang_up, hanging_up_on_failure, with_timeout
from tracker.web.frames import Frames, View, encode
from tracker.web.parameters import ParameterHistory

MOST_VIEWERS = 32
_SHARE = 0.05
_FRAME_SECONDS, _QUIET_SECONDS, _VIEW_SECONDS = 0.2, 1.0, 0.02
_LONGEST_VIEW = 4096


@dataclass
class _Viewer:
    socket: web.WebSocketResponse
    ready: asyncio.Event = field(default_factory=asyncio.Event)
    view: View = field(default_factory=View)
    frames: Frames | None = None
    """Those whose setup it has."""
    versions: int = 0
    """How many of the parameters' it has."""
    drawn: object = None
    """The mark of its last scene."""


class Live:
    def __init__(self, daemon: Served, service: Service) -> None:
        self._daemon, self._service, self._budget = daemon, service, CpuBudget(_SHARE)
        self.parameters = ParameterHistory(daemon)
        self._requests: list[web.Request] = []
        self._frames: Frames | None = None

    async def serve(self, request: web.Request) -> web.WebSocketResponse:
        if len(self._requests) >= MOST_VIEWERS:
            raise web.HTTPServiceUnavailable(text=f"at most {MOST_VIEWERS} pages can be open at once\n")
        viewer = _Viewer(web.WebSocketResponse(heartbeat=TIMEOUT_SECONDS, compress=False, max_msg_size=_LONGEST_VIEW))
        self._requests.append(request)
        pushing = asyncio.create_task(self._push(viewer, request))
        try:
            await viewer.socket.prepare(request)
            await self._listen(viewer)
        finally:
            pushing.cancel()
            self._requests.remove(request)
            if viewer.socket.prepared:
                hang_up(request)
            if not self._requests:
                self._frames = None
        return viewer.socket

    async def close(self, _: web.Application) -> None:
        for request in self._requests:
            hang_up(request)

    async def _listen(self, viewer: _Viewer) -> None:
        with suppress(msgspec.DecodeError, UnicodeError):
            while (message := await viewer.socket.receive()).type is WSMsgType.TEXT:
                viewer.view = msgspec.json.decode(message.data, type=View)
                viewer.ready.set()
                await asyncio.sleep(_VIEW_SECONDS)
        await viewer.socket.close(code=WSCloseCode.UNSUPPORTED_DATA, drain=False)

    async def _push(self, viewer: _Viewer, request: web.Request) -> None:
        with hanging_up_on_failure(request, self._daemon):
            while True:
                await viewer.ready.wait()
                viewer.ready.clear()
                async with self._budget.turn():
                    message = await self._next_message(viewer)
                await with_timeout(viewer.socket.send_bytes(message))
                await self._wait_for_news(viewer)

    async def _wait_for_news(self, viewer: _Viewer) -> None:
        """Or for a second, so that rates fall and the page knows the daemon to be there."""
        deadline = time.monotonic() + _QUIET_SECONDS
        await asyncio.sleep(_FRAME_SECONDS if viewer.drawn else 0)
        while viewer.drawn == self._mark(viewer) and time.monotonic() < deadline:
            await asyncio.sleep(_FRAME_SECONDS / 4)

    def _mark(self, viewer: _Viewer) -> object:
        """Differs whenever the viewer's scene may."""
        pipeline = self._daemon.pipeline
        return id(pipeline), int(pipeline.tally.sum()), pipeline.roster.raised, self.parameters.count, viewer.view

    async def _next_message(self, viewer: _Viewer) -> bytes:
        daemon = self._daemon
        if not self._frames or self._frames.pipeline is not daemon.pipeline:
            self._frames = Frames(daemon.pipeline, self._service, self._budget)
        if viewer.frames is not (frames := self._frames):
            viewer.frames, viewer.versions, viewer.drawn = frames, 0, None
            return await frames.setup()
        self.parameters.note()
        frame = frames.figures() | {
            "trouble": daemon.trouble,
            "workers": daemon.peers(),
            "parameters": self.parameters.since(viewer.versions),
        }
        viewer.versions = self.parameters.count
        if viewer.drawn != (mark := self._mark(viewer)):
            viewer.drawn, frame["scene"] = mark, await frames.scene(viewer.view)
        return await self._budget.step(encode, frame)
