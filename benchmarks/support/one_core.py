"""Pins this process and its children to one core. Import it before numpy and JAX size their thread pools."""

import os

CORES = sorted(os.sched_getaffinity(0))
os.sched_setaffinity(0, CORES[-1:])
