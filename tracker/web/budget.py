"""Holds work for readers to a share of the loop's time, however many they are."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_STRETCH_SECONDS = 0.01
"""Of work before tracking has its turn, which under load can take a second."""


class CpuBudget:
    def __init__(self, share: float) -> None:
        self._share, self._free_at, self._queue = share, 0.0, asyncio.Lock()
        self._stretch = 0.0

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Begins once earlier work is paid for. Nothing in it may wait for a reader."""
        async with self._queue:
            await asyncio.sleep(self._free_at - time.monotonic())
            self._free_at, self._stretch = time.monotonic(), 0.0
            yield

    async def step(
        self, work: Callable[_Arguments, _Result], *arguments: _Arguments.args, **named: _Arguments.kwargs
    ) -> _Result:
        """A few milliseconds of a turn. Tracking may go on before each, so slots may have changed hands."""
        if self._stretch > _STRETCH_SECONDS:
            self._stretch = 0.0
            await asyncio.sleep(0)
        began = time.thread_time()
        try:
            return work(*arguments, **named)
        finally:
            spent = time.thread_time() - began
            self._free_at, self._stretch = self._free_at + spent / self._share, self._stretch + spent
