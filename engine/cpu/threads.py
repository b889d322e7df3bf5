"""How many cores the engine may use, and sharing Python's work among them."""

import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from contextvars import copy_context
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TypeVar

from threadpoolctl import ThreadpoolController

log = logging.getLogger(__name__)

Given = TypeVar("Given")
Made = TypeVar("Made")

LIMIT = "TRACKERD_CORES"


def cores() -> int:
    """Those that the process may run on and has the time for, or as few as the environment asks for."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, _limit(os.environ.get(LIMIT, "")) or allowed, *_quotas())


@cache
def _quotas(groups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> list[int]:
    """In cores, of the process's control group and those above it. Threads beyond would spend it on waiting."""
    found = []
    with suppress(OSError):
        group = Path(own.read_text().partition("0::/")[2].strip())
        for folder in group, *group.parents:
            # There is no limit where the file is absent, or says "max".
            with suppress(OSError, ValueError):
                quota, period = map(int, (groups / folder / "cpu.max").read_text().split())
                found.append(math.ceil(quota / period))
    return found


@cache
def _limit(text: str) -> int | None:
    if text.isdecimal() and int(text):
        return int(text)
    if text:
        log.warning("ignoring %s: expected a whole number from 1 up, got %r", LIMIT, text)
    return None


def side_by_side(function: Callable[[Given], Made], items: Iterable[Given], *, worthwhile: bool) -> Iterator[Made]:
    """`map`, on all the cores if that is `worthwhile`: only time that is spent in unlocked entries is shared."""
    if not worthwhile or cores() == 1:
        yield from map(function, items)
        return
    pool, context = ThreadPoolExecutor(cores(), "trackerd"), copy_context()
    try:
        # BLAS has one limit for all threads, so the first to finish must not lift it.
        with one_thread():
            yield from pool.map(lambda item: context.copy().run(function, item), items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def reentrant(make: Callable[[], Callable[[Given], Made]]) -> Callable[[Given], Made]:
    """Of functions that have scratch of their own, as many are made as are ever called at once."""
    idle = [make()]

    def call(given: Given) -> Made:
        try:
            function = idle.pop()
        except IndexError:
            function = make()
        made = function(given)
        idle.append(function)
        return made

    return call


def one_thread() -> AbstractContextManager[object]:
    """On a busy machine, BLAS's threads wait for each other a thousand times longer than our small matrices take."""
    limiter: AbstractContextManager[object] = _controller().limit(limits=1, user_api="blas")
    return limiter


@cache
def _controller() -> ThreadpoolController:
    # It knows only the libraries that are loaded, and scipy has a BLAS of its own.
    import_module("scipy.linalg")
    return ThreadpoolController()
