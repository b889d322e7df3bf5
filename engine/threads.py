"""How many cores the engine may use, and sharing Python's work among them."""

import logging
import os
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module

from threadpoolctl import ThreadpoolController

log = logging.getLogger(__name__)

LIMIT = "TRACKERD_CORES"


def cores() -> int:
    """Those that the process may run on, or as few as the environment asks for."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, _limit(os.environ.get(LIMIT, "")) or allowed)


@cache
def _limit(text: str) -> int | None:
    if text.isdecimal() and int(text):
        return int(text)
    if text:
        log.warning("ignoring %s: expected a whole number from 1 up, got %r", LIMIT, text)
    return None


def one_thread() -> AbstractContextManager[object]:
    """On a busy machine, BLAS's threads wait for each other a thousand times longer than our small matrices take."""
    limiter: AbstractContextManager[object] = _controller().limit(limits=1, user_api="blas")
    return limiter


@cache
def _controller() -> ThreadpoolController:
    # It knows only the libraries that are loaded, and scipy has a BLAS of its own.
    import_module("scipy.linalg")
    return ThreadpoolController()
