"""The model's parameters over time. A page that opens later still sees how they were learned."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from tracker.learning.estimates import Parameters
from tracker.service.shared import Served

_MOST_VERSIONS, _MOST_ENTRIES, _LOOK_SECONDS = 200, 128, 0.5


class ParameterHistory:
    def __init__(self, daemon: Served) -> None:
        self._daemon, self._versions = daemon, deque[dict[str, Any]](maxlen=_MOST_VERSIONS)
        self._newest: Parameters | None = None
        self.count = 0

    async def follow(self) -> None:
        while True:
            self.note()
            await asyncio.sleep(_LOOK_SECONDS)

    def note(self) -> None:
        if (parameters := self._daemon.pipeline.tracking.parameters) is self._newest:
            return
        learned_first = sorted(parameters.params, key=lambda key: key not in parameters.stderr)
        every = (_entries(key, parameters.params[key], parameters.stderr.get(key)) for key in learned_first)
        entries = list(itertools.islice(itertools.chain.from_iterable(every), _MOST_ENTRIES))
        self._versions.append({"t": time.time(), "version": parameters.version, "entries": entries})
        self._newest, self.count = parameters, self.count + 1

    def since(self, count: int) -> list[dict[str, Any]]:
        return list(self._versions)[count - self.count :] if count < self.count else []


def _entries(key: str, value: Any, error: Any) -> Iterator[tuple[str, float, float | None]]:
    """Each number with its name and its standard error."""
    if not isinstance(value, list):
        yield key, value, error
        return
    for index, (each, its_error) in enumerate(zip(value, error or itertools.repeat(None), strict=False)):
        yield from _entries(f"{key}[{index}]" if len(value) > 1 else key, each, its_error)
