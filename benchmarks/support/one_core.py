"""Pins this process and its children to one core. Import it before numpy and JAX size their thread pools."""

import os
from contextlib import contextmanager

CORES = sorted(os.sched_getaffinity(0))
os.sched_setaffinity(0, CORES[-1:])


@contextmanager
def on(core):
    """For this thread, and the processes that it starts meanwhile."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [core])
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
