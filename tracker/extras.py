"""Says how to install an optional dependency that is missing."""

import shlex
import sys
from importlib.util import find_spec

from tracker.errors import TrackerError


def require_extra(extra: str, module: str, purpose: str) -> None:
    """The command names the extra's own packages and this Python, so it works in any folder and with no clone."""
    if find_spec(module):
        return
    from importlib.metadata import requires

    declared = (each.partition(";") for each in requires("trackerd") or ())
    packages = [package.strip() for package, _, marker in declared if extra in shlex.split(marker)]
    command = shlex.join([sys.executable, "-m", "pip", "install", *packages])
    raise TrackerError(f"{purpose} needs the extra `{extra}`; install it with: {command}")
