"""trackerd as a process, for the benchmarks that time it from outside."""

import compileall
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import engine
import tracker
from tests.conftest import Mosquitto

TRACKERD = sys.executable, "-m", "tracker"
EXAMPLES = Path(__file__).parent.parent / "examples"


@contextmanager
def scratch():
    """A folder. trackerd's bytecode is compiled first, as `pip install` does and a clone may not."""
    for package in engine, tracker:
        compileall.compile_dir(package.__path__[0], quiet=1)
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@contextmanager
def mosquitto(folder, settings=""):
    server = Mosquitto(folder)
    try:
        yield server.start(f"allow_anonymous true\n{settings}")
    finally:
        server.stop()


def chosen(parts):
    """Those that the command line names, or else all."""
    if unknown := {*sys.argv[1:]} - {*parts}:
        sys.exit(f"expected some of {', '.join(parts)}, got {min(unknown)}")
    return sys.argv[1:] or list(parts)
