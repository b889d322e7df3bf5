"""On a busy machine, BLAS's threads wait for each other a thousand times longer than our small matrices take."""

from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module

from threadpoolctl import ThreadpoolController


def one_thread() -> AbstractContextManager[object]:
    limiter: AbstractContextManager[object] = _controller().limit(limits=1, user_api="blas")
    return limiter


@cache
def _controller() -> ThreadpoolController:
    # It knows only the libraries that are loaded, and scipy has a BLAS of its own.
    import_module("scipy.linalg")
    return ThreadpoolController()
