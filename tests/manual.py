"""Follows a page of the manual as a reader would, in a scratch folder and with brokers of its own on loopback."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
import tomllib
from contextlib import ExitStack
from pathlib import Path

import pytest
import tomlkit
from jsonschema import Draft202012Validator

from tests.clusters import NATS, Server
from tests.conftest import MOSQUITTO, Mosquitto, skip_outside_ci
from tests.support import ROOT, TRACKERD, free_port
from tracker.cluster.plan import Plan
from tracker.config.load import load_config
from tracker.messages import json_schemas

RUN = {"trackerd", "mosquitto_pub", "mosquitto_sub", "chmod", "date", "mkdir", "openssl", "for", "done"}
ONLY_CHECKED = {
    "make": "builds environments, and runs this very test",
    "pip": "would change the environment of the tests",
    ".": "enters the environment that make builds",
    "sudo": "would change the machine",
    "docker": "needs a container engine",
}
_TAKERS = {"observation": "plane", "scan": "harbour"}
"""The example that takes each kind of input."""
_PATIENCE = 240
"""Seconds, in which a command may have to compile."""
_NUMBER = re.compile(r"-?\d[\d,]*(?:\.\d+)?")


def check_without_running(line):
    """The make targets, extras, files and units that it names exist."""
    words = shlex.split(line)
    if words[0] == "make":
        targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
        assert {word for word in words[1:] if "=" not in word} <= {*targets}, line
    if words[0] == ".":
        assert f"BIN := {Path(words[1]).parent}\n" in (ROOT / "Makefile").read_text(), line
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for word in words:
        if named := re.fullmatch(r"\.\[(.*)]", word):
            assert {*named[1].split(",")} <= extras.keys(), line
        if word.startswith(("deploy/", "examples/", "requirements/")):
            assert (ROOT / word).exists(), line
        if "systemctl" in words and "@" in word:
            assert (ROOT / "deploy" / f"{word.partition('@')[0]}@.service").exists(), line


def programs_in(line):
    """Those that begin the line, a stage of a pipe, a loop's body or a substitution."""
    unquoted = re.sub(r"'[^']*'", "''", line)
    return re.findall(r"(?:^|[|;&`]|\$\()\s*(?:do\s+)?([^\s|;&]+)", unquoted)


def holds(printed, shown):
    """Whether it has all that the page shows, which may leave out fields and round numbers."""
    if isinstance(shown, dict):
        return all(key in printed and holds(printed[key], value) for key, value in shown.items())
    if isinstance(shown, list):
        return len(printed) == len(shown) and all(map(holds, printed, shown))
    return printed == (pytest.approx(shown, rel=2e-3) if isinstance(shown, float) else shown)


def _words_and_numbers(text):
    return [_NUMBER.sub("0", text).split(), [float(each.replace(",", "")) for each in _NUMBER.findall(text)]]


def _wait(condition, process, log):
    deadline = time.monotonic() + _PATIENCE
    while not condition():
        assert process.poll() is None, log.read_text()
        assert time.monotonic() < deadline, f"{process.args} shows no sign of working: {log.read_text()}"
        time.sleep(0.02)


class Reader(ExitStack):
    """Works in the current folder. `command` runs trackerd in this process."""

    def __init__(self, own_folder, command):
        super().__init__()
        self.folder, self.command = own_folder, command
        self.mosquitto, self.has_broker = Mosquitto(own_folder), False
        self.running, self.unused_files, self.printed, self.started = [], set(), "", 0
        shutil.copytree(ROOT / "examples", "examples")
        Path("deploy").mkdir()
        (own_folder / "trackerd").write_text(f'#!/bin/sh\nexec {shlex.join(TRACKERD)} "$@"\n')
        (own_folder / "trackerd").chmod(0o755)
        self.environment = os.environ | {"PATH": f"{own_folder}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}

    def follow(self, page):
        for block in page.blocks:
            print(f"{page.path.name}, line {block.map[0] + 1}")
            self._block(block.info.split(), block.content)
        assert not self.unused_files, f"no command reads {self.unused_files}"
        for process, output, log in reversed(self.running):
            _wait(lambda: output is None or output.read_text(), process, log)  # noqa: B023
            process.terminate()
            assert process.wait(30) == 0 or sys.executable in process.args, log.read_text()

    def _block(self, kind, text):
        name = re.match(r"# ([\w-]+\.(?:py|toml))\n", text)
        match kind:
            case ["sh"]:
                for line in filter(None, re.sub(r"\s+# .*", "", text.replace("\\\n", "")).splitlines()):
                    for part in line.split(" && "):
                        self._shell(part)
            case ["toml"]:
                Path(path := name[1] if name else "snippet.toml").write_text(text)
                self.command("check", path)
            case ["python"] if "subscribe(" in text:
                assert "mqtt://" in text, "a subscriber names its broker, so that it can be pointed at the test's"
                self.running.append(self._start([sys.executable, "-uc", self._localise_urls(text)]))
            case ["python"]:
                if name:
                    Path(name[1]).write_text(text)
                exec(compile(text, name[1] if name else "snippet", "exec"), {})
            case ["json", "output"]:
                assert holds(json.loads(self.printed), json.loads(text)), f"it printed {self.printed}"
            case ["text", "output"]:
                assert holds(_words_and_numbers(self.printed), _words_and_numbers(text)), f"it printed {self.printed}"
            case ["json", message] if message in json_schemas():
                self._message(message, json.loads(text))
            case ["json", file] if file.endswith((".json", ".jsonl")):
                Path(file).write_text(text)
                self.unused_files.add(file)
            case _:
                raise AssertionError(f"no way to test a block marked {' '.join(kind)!r}")

    def _message(self, kind, message):
        schema = json_schemas()[kind]
        Draft202012Validator(schema).validate(message)
        if kind in _TAKERS:
            ran = self.command("replay", f"examples/{_TAKERS[kind]}.toml", "-", stdin=json.dumps(message))
            assert ran.counts.keys() <= {"started", "applied"}, ran.log
        else:
            assert message.keys() <= schema["properties"].keys()

    def _shell(self, line):
        programs, words = programs_in(line), shlex.split(line)
        if len(programs) == 1 and programs[0] in ONLY_CHECKED:
            return check_without_running(line)
        assert {*programs} <= RUN, f"no way to test {line!r}"
        self.unused_files -= {*words}
        if words[:2] == ["trackerd", "run"]:
            return self._daemon(words)
        local = self._localise(line)
        if local == line and programs == ["trackerd"] and not {*"<>$*"} & {*line}:
            ran = self.command(*words[1:])
            self.printed = ran.out
            return None
        if re.match("trackerd watch|mosquitto_sub", line) and not {"--seconds", "-C"} & {*words}:
            return self.running.append(self._start(["bash", "-c", f"exec {local}"]))
        process, output, log = self._start(["bash", "-eo", "pipefail", "-c", local])
        assert process.wait(_PATIENCE) == 0, log.read_text()
        self.printed = output.read_text()
        return None

    def _daemon(self, words):
        """With the addresses of its command line, its config and the defaults all replaced."""
        config = tomlkit.parse(Path(words[2]).read_text())
        service = config.setdefault("service", {})
        options = dict(zip(words[3::2], words[4::2], strict=True))
        if "--http" in options or "http" in service:
            options["--http"] = str(free_port())
        if not (broker := options.get("--broker", service.get("broker"))):
            assert not self.has_broker, "the embedded broker would find its port taken"
            service["embedded_port"], self.has_broker = self.mosquitto.address.port, True
        elif broker.startswith("nats://"):
            server = self._nats(Path(words[2]))
            options["--broker"] = f"nats://127.0.0.1:{server.port}"
            service["listeners"] = [f"127.0.0.1:{server.mqtt}"]
        else:
            options["--broker"] = str(self._broker())
        Path(words[2]).write_text(tomlkit.dumps(config))
        process, _, log = self._start([*words[:3], *(word for pair in options.items() for word in pair)])
        _wait(lambda: "online" in log.read_text(), process, log)
        self.running.append((process, None, log))

    def _localise(self, line):
        assert not re.search(r"trackerd (run|demo)|mosquitto_.ub.* -[pL] ", line), f"cannot redirect {line!r}"
        if "--broker" not in line:
            line = re.sub(r"trackerd (watch|record|init(?=.* --topic))", r"\g<0> --broker mqtt://default", line)
        line = re.sub(r"--broker \S+", "--broker mqtt://given", line)
        if client := re.search(r"mosquitto_[ps]ub", line):
            if not shutil.which(client[0]):
                skip_outside_ci("needs Mosquitto's clients")
            line = re.sub(r" -h \S+", "", line).replace(client[0], f"{client[0]} -h 127.0.0.1 -p {self._broker().port}")
        return self._localise_urls(line)

    def _localise_urls(self, text):
        return re.sub(r"\w+://[\w.:@-]+", lambda _: str(self._broker()), text)

    def _broker(self):
        """The page's one MQTT broker: a daemon's embedded one if that came first, and otherwise Mosquitto."""
        if not self.has_broker:
            if not MOSQUITTO:
                skip_outside_ci("needs Mosquitto")
            self.callback(self.mosquitto.stop)
            self.has_broker = bool(self.mosquitto.start())
        return self.mosquitto.address

    def _nats(self, config):
        if not NATS:
            skip_outside_ci("needs nats-server")
        server = Server(self.folder, "nats")
        server.start(Plan(load_config(config)).server_config(), [server])
        self.callback(server.kill)
        return server

    def _start(self, arguments):
        self.started += 1
        output, log = (self.folder / f"{self.started}.{ending}" for ending in ("out", "log"))
        with output.open("w") as out, log.open("w") as err:
            process = subprocess.Popen(
                arguments, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=self.environment
            )
        self.callback(process.wait)
        self.callback(process.kill)
        return process, output, log
