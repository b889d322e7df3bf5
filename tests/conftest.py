import gc
import logging
import os
import re
import shutil
import socket
import subprocess
import time
from typing import NamedTuple

import pytest
from click.testing import CliRunner
from hypothesis import settings

from tests.support import ROOT, free_port, strict_json
from tracker.bus.address import Address
from tracker.bus.embedded import embedded_broker
from tracker.cli.commands import trackerd

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

MOSQUITTO = shutil.which("mosquitto", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/usr/local/sbin"]))


# Each of these compiles a different part of the engine, so two workers on a cold cache seldom repeat each other's
# work, and the daemons of later tests find everything compiled.
FIRST = "particles", "kalman", "imm", "hmm", "e_steps", "scans", "zones", "learning", "combinations"


def pytest_configure():
    # As the command line does: the compiler makes millions of objects, and the collector would look through them all.
    gc.set_threshold(100_000)


def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(FIRST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


def pytest_terminal_summary(terminalreporter):
    if not MOSQUITTO:
        terminalreporter.write_line("Mosquitto is not installed, so the service was tested on the embedded broker.")


def skip_outside_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


class Mosquitto:
    """Mosquitto's defaults on a free loopback port, its queue of 1,000 messages for each client included."""

    def __init__(self, directory):
        self.address, self.directory, self.process = Address("127.0.0.1", free_port()), directory, None

    def start(self, settings="allow_anonymous true"):
        path = self.directory / "mosquitto.conf"
        path.write_text(f"listener {self.address.port} 127.0.0.1\nset_tcp_nodelay true\n{settings}\n")
        self.process = subprocess.Popen([MOSQUITTO, "-c", path], stderr=subprocess.DEVNULL)
        for _ in range(500):
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", self.address.port)):
                    return self.address
            time.sleep(0.01)
        raise TimeoutError("Mosquitto did not start")

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()


@pytest.fixture(autouse=True)
def _own_state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "usual-state"))


@pytest.fixture
def mosquitto(tmp_path):
    """Not yet started."""
    if not MOSQUITTO:
        skip_outside_ci("needs Mosquitto")
    server = Mosquitto(tmp_path)
    yield server
    server.stop()


@pytest.fixture
async def broker(request):
    """The address of a running Mosquitto; outside CI, of the embedded broker if there is none."""
    if MOSQUITTO or os.environ.get("CI"):
        yield request.getfixturevalue("mosquitto").start()
    else:
        async with embedded_broker(0) as address:
            yield address


@pytest.fixture
def certificates(tmp_path):
    """Each is its own authority, for 127.0.0.1."""
    for name in "broker", "daemon":
        command = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -days 2"
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(["openssl", *command.split(), *files], cwd=tmp_path, check=True, capture_output=True)
    return f"cafile {tmp_path}/daemon.pem\ncertfile {tmp_path}/broker.pem\nkeyfile {tmp_path}/broker.key\n"


@pytest.fixture
def recordings():
    path = ROOT.parent / "shared" / "data"
    if not path.is_dir():
        skip_outside_ci(f"needs the recordings in {path}")
    return path


class Ran(NamedTuple):
    out: str
    log: str

    @property
    def lines(self):
        return [strict_json(line) for line in self.out.splitlines()]

    @property
    def counts(self):
        return {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", self.log.splitlines()[-1])}


@pytest.fixture
def command(caplog):
    """Runs `trackerd` in this process, which is quicker. Its errors are raised."""
    caplog.set_level(logging.INFO, "tracker")

    def run(*arguments, stdin=None):
        caplog.clear()
        result = CliRunner().invoke(
            trackerd, list(map(str, arguments)), stdin, catch_exceptions=False, standalone_mode=False
        )
        return Ran(result.stdout, "\n".join(caplog.messages))

    return run
