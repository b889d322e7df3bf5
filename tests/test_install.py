"""The wheel, built from the sdist and installed with no extras in an empty venv, far from the repository.

Under root, an ordinary user runs it, to whom the install is read-only.
"""

import os
import pwd
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from http.client import HTTPConnection
from pathlib import Path

import pytest
from uv import find_uv_bin

from engine.code_cache import cache_folder
from tests.conftest import skip_outside_ci
from tests.support import ROOT, strict_json

NOBODY = pwd.getpwnam("nobody")
AS_USER = {"user": NOBODY.pw_uid, "group": NOBODY.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True)


def usable_python():
    """Root's own may lie in root's home."""
    for python in Path(sys.executable).resolve(), "/usr/bin/python3":
        probe = ["env", python, "-c", "import sys; sys.exit(sys.version_info < (3, 11))"]
        if not subprocess.run(probe, cwd="/", capture_output=True, **AS_USER).returncode:
            return python
    return skip_outside_ci("needs a Python that an ordinary user can run")


def files_under(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder).as_posix(): path for path in paths if not path.name.startswith(".")}


class Installed:
    def __init__(self, top):
        self.venv, self.home, python = top / "venv", top / "home", usable_python()
        uv("build", ROOT, "--python", sys.executable, "--out-dir", top)
        [self.wheel] = top.glob("*.whl")
        uv("venv", "--python", python, self.venv)
        uv("pip", "install", "--python", self.venv, "--constraints", ROOT / "requirements" / "base.txt", self.wheel)
        # Bytecode for the larger imports, which the user could not write. pip would compile everything, for longer.
        modules = (
            "tracker.cli.demo, tracker.service.daemon, tracker.web.server, tracker.bus.embedded, tracker.recordings"
        )
        subprocess.run([self.venv / "bin" / "python", "-Ic", f"import {modules}"], check=True)
        # What other tests have compiled is found again, since the source is the same. The rest compiles now.
        cache = self.home / ".cache" / "trackerd" / cache_folder().name
        shutil.copytree(cache_folder(), cache, ignore=shutil.ignore_patterns("*.tmp.*"))
        # It lies where every command runs, and must not be taken for the package of that name.
        (self.home / "engine.py").write_text("raise SystemExit('a file of the user was imported')")
        if AS_USER:
            for path in self.home, *self.home.rglob("*"):
                os.chown(path, NOBODY.pw_uid, NOBODY.pw_gid)

    def start(self, line, program="trackerd", home=None):
        return subprocess.Popen(
            [self.venv / "bin" / program, *shlex.split(line)],
            cwd=self.home,
            env={"HOME": str(home or self.home)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **AS_USER,
        )

    def run(self, line, code=0, **how):
        process = self.start(line, **how)
        out, log = process.communicate()
        assert process.returncode == code, log
        return out, log


@pytest.fixture(scope="module")
def installed():
    # Only their owner can enter pytest's folders.
    with tempfile.TemporaryDirectory(prefix="trackerd-install-") as top:
        Path(top).chmod(0o755)
        installed = Installed(Path(top))
        installed.run("examples")
        yield installed


def test_the_wheel_holds_every_file_of_the_packages_and_the_examples_and_no_other(installed):
    folders = {"engine": "engine", "tracker": "tracker", "tracker/examples": "examples"}
    expected = {f"{packed}/{name}" for packed, source in folders.items() for name in files_under(ROOT / source)}
    with zipfile.ZipFile(installed.wheel) as wheel:
        assert {name for name in wheel.namelist() if not re.search(r"\.dist-info/|/\.", name)} == expected


def test_the_demo_runs_and_serves_the_whole_page(installed):
    def fetch(path):
        connection = HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("GET", path)
        with connection.getresponse() as response:
            content = response.read()
        connection.close()
        assert response.status == 200, path
        return content

    static = files_under(ROOT / "tracker" / "web" / "static")
    with installed.start("demo") as demo:
        try:
            port = int(re.search(r"127\.0\.0\.1:(\d+)", demo.stdout.readline() or demo.stderr.read())[1])
            assert fetch("/") == static["index.html"].read_bytes()
            assert [name for name, path in static.items() if fetch(f"/static/{name}") != path.read_bytes()] == []
            assert b"trackerd_" in fetch("/metrics")
            assert strict_json(fetch("/tracks.geojson"))["type"] == "FeatureCollection"
        finally:
            demo.terminate()
        assert demo.wait(60) == 0
    out, log = installed.run("demo --seconds 2")
    assert "tracked error" in out
    assert log == ""


def test_init_proposes_a_preset_that_tracks_an_example_file(installed):
    installed.run("init examples/ferries.csv --date-order day-first -o mine.toml")
    assert tomllib.loads((installed.home / "mine.toml").read_text())["preset"] == "ships"
    out, _ = installed.run("replay mine.toml examples/ferries.csv --no-learning")
    assert "lat" in strict_json(out.splitlines()[-1])["mean"]


def test_every_example_builds_its_model(installed):
    program = (
        "import pathlib; from tracker.config.build import build_model; from tracker.config.load import load_config\n"
        "for path in pathlib.Path('examples').glob('*.toml'): print(build_model(load_config(path)).config.name)"
    )
    out, _ = installed.run(f"-Ic {shlex.quote(program)}", program="python")
    assert sorted(out.split()) == sorted(path.stem for path in (ROOT / "examples").glob("*.toml"))


def test_a_users_own_engine_py_is_never_run(installed):
    assert installed.run("-m tracker check examples/walk.toml", program="python")[0]
    _, log = installed.run("-c 'from tracker import Tracker'", program="python", code=1)
    assert "home/engine.py hides trackerd's own package" in log


def test_it_works_with_no_home_to_write_to(installed):
    out, log = installed.run("simulate examples/walk.toml --targets 1 --seconds 3", home="/dev/null")
    assert len(out.splitlines()) == 3
    assert "set XDG_CACHE_HOME" in log


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("check elsewhere/examples/plane.toml", "`trackerd examples elsewhere/examples`"),
        ("diagnose examples/plane.toml --plot plot.png", "/venv/bin/python -m pip install 'matplotlib>="),
        ("run examples/plane.toml --broker nats://127.0.0.1:1", "/venv/bin/python -m pip install 'nats-py>="),
    ],
)
def test_what_is_missing_is_named_with_the_command_that_gets_it(installed, line, advice):
    [complaint] = installed.run(line, code=2 if "check" in line else 1)[1].splitlines()
    assert advice in complaint
