"""Pins this process and its children to one core. Import it before numpy and JAX size their thread pools."""

import os

if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
