import json
import re
import subprocess
import sys

import numpy as np
import pytest

from tests.support import ROOT, TRACKERD, example, holds, strict_json, trackerd
from tracker import ConfigError, Tracker, TrackerError


def lines(text):
    return [strict_json(line) for line in text.splitlines()]


def test_replay_of_a_simulation_is_deterministic_and_honest(tmp_path):
    fixes, truth = tmp_path / "fixes.jsonl", tmp_path / "truth.jsonl"
    scene = ["--targets", 20, "--rate", 2, "--seconds", 300, "--noise", 9, "--process-noise", 0.5]
    assert trackerd("simulate", example("plane"), *scene, "-o", fixes, "--truth", truth).returncode == 0
    assert trackerd("simulate", example("plane"), *scene).stdout == fixes.read_text()
    first, second, fixed = (trackerd("replay", example("plane"), fixes, *more) for more in ([], [], ["--no-learning"]))
    assert first.stdout == second.stdout
    assert first.stderr.splitlines()[-1] == "trackerd: started=20 applied=11980"

    def coverage(result):
        pairs = list(zip(lines(result.stdout), lines(truth.read_text()), strict=True))[8000:]
        return np.mean([holds(posterior, (true["x"], true["y"])) for posterior, true in pairs])

    assert 0.92 <= coverage(first) <= 0.98
    assert coverage(fixed) < 0.3


@pytest.mark.parametrize("name", ["walk", "plane", "radar", "ships"])
def test_simulated_targets_follow_the_configs_own_model(command, tmp_path, name):
    fixes, truth = tmp_path / "fixes.jsonl", tmp_path / "truth.jsonl"
    # A ship's drift makes its errors alike for a minute, so it takes more of them.
    size = ("--targets", 400, "--seconds", 25) if name == "ships" else ("--targets", 50, "--seconds", 100)
    command("simulate", example(name), *size, "--seed", 3, "-o", fixes, "--truth", truth)
    posteriors = command("replay", example(name), fixes, "--no-learning").lines
    metres = {"x": 1, "y": 1, "lat": 111_132, "lon": 78_847}
    held = [
        np.linalg.norm([(p["mean"][axis] - true[axis]) * metres[axis] for axis in metres if axis in true]) <= p["r95"]
        for p, true in zip(posteriors, lines(truth.read_text()), strict=True)
    ]
    assert (0.88 if name == "radar" else 0.92) <= np.mean(held) <= 0.98


@pytest.mark.parametrize("name", ["plane", "radar", "vehicle", "pendulum", "regimes", "counts"])
def test_smoothing_a_simulation_comes_nearer_the_truth_than_replaying_it(command, tmp_path, name):
    fixes, truth = tmp_path / "fixes.jsonl", tmp_path / "truth.jsonl"
    command("simulate", example(name), "--targets", 4, "--seconds", 500, "-o", fixes, "--truth", truth)
    truths = {(true["id"], true["t"]): true for true in lines(truth.read_text())}

    def error(verb):
        pairs = [(line, truths[line["id"], line["t"]]) for line in command(verb, example(name), fixes).lines]
        assert len(pairs) == 2000
        if "mean" in pairs[0][0]:
            return np.mean(
                [(line["mean"][key] - true[key]) ** 2 for line, true in pairs for key in [*line["mean"]][:2]]
            )
        assert verb == "replay" or np.mean([line["path"] == true["state"] for line, true in pairs]) > 0.8
        return np.mean([1 - line["probs"][true["state"]] for line, true in pairs])

    assert error("smooth") < 0.85 * error("replay")


def test_smooth_sorts_and_counts_a_repeat_once(tmp_path):
    path = tmp_path / "fixes.jsonl"
    path.write_text(json.dumps({"id": "a", "t": [300, 1, 1, 2], "x": [3, 1, 1, "?"]}))
    result = trackerd("smooth", example("walk"), path)
    assert [line["t"] for line in lines(result.stdout)] == [1, 300]
    assert "applied=2 duplicate=1 bad_value=1" in result.stderr


def test_replay_reads_files_in_order_and_names_the_lines_that_it_refuses(tmp_path):
    one, two = tmp_path / "one.jsonl", tmp_path / "two.jsonl"
    one.write_bytes(b'\xef\xbb\xbf{"id": "a", "t": 1, "x": 1}\r\n\r\ncaf\xe9\r\n{"id": "a", "t": 3, "x": 3}')
    two.write_text(json.dumps({"id": "a", "t": [2, 3], "x": [2, 3]}))
    result = trackerd("replay", example("walk"), one, two)
    assert result.returncode == 0
    assert lines(result.stdout)[-1]["mean"]["x"] == pytest.approx(2.428571)
    assert f"{one}:3: not valid JSON" in result.stderr
    assert "started=1 applied=1 replayed=1 duplicate=1 unreadable=1" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["replay", example("walk"), "absent.jsonl"], "does not exist"),
        (["replay", example("walk"), "/dev/null"], "no usable observation"),
        (["run", __file__], "not valid TOML"),
        (["run", example("walk"), "--broker", "ftp://127.0.0.1"], "expected mqtt://"),
        (["run", example("walk"), "--state-dir", __file__], "as the state directory"),
        (["simulate", example("walk"), "--noise", "z=1"], "VALUE one of x"),
        (["simulate", example("walk"), "--rate", "nan"], "not finite"),
        (["frobnicate"], "No such command"),
    ],
)
def test_an_error_is_one_line(arguments, cause):
    result = trackerd(*arguments)
    [line] = [line for line in result.stderr.splitlines() if "compiling" not in line]
    assert result.returncode != 0
    assert cause in line


@pytest.mark.parametrize(
    "line",
    [
        "init fixes.jsonl -o",
        "replay level.toml fixes.jsonl -o",
        "replay level.toml fixes.jsonl --events",
        "smooth level.toml fixes.jsonl -o",
        "fit level.toml fixes.jsonl -o",
        "simulate level.toml -o",
        "simulate level.toml --truth",
        "diagnose level.toml fixes.jsonl --plot",
        "score level.toml fixes.jsonl --truth fixes.jsonl --plot",
        "record level.toml -o",
    ],
)
def test_no_command_replaces_a_file_unasked_or_an_input_at_all(command, tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    words = line.split()
    files = {"level.toml": example("level").read_text(), "fixes.jsonl": "{}", "earlier.svg": "precious"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "link.svg").symlink_to("fixes.jsonl" if "fixes.jsonl" in words else "level.toml")
    for more, cause in (
        (["earlier.svg"], "exists; pass --force"),
        (["link.svg", "--force"], "is also an input"),
        (["absent/new.svg"], "there is no folder absent"),
    ):
        with pytest.raises(TrackerError, match=cause):
            command(*words, *more)
    assert {name: (tmp_path / name).read_text() for name in files} == files


def test_a_file_is_replaced_if_forced_or_empty_and_a_device_is_just_written(command, tmp_path):
    simulate, path = ("simulate", example("walk"), "--seconds", 3), tmp_path / "fixes.jsonl"
    path.touch()
    command(*simulate, "--seed", 1, "-o", path)
    command(*simulate, "-o", path, "--force")
    assert path.read_text() == command(*simulate, "-o", "-").out != ""
    assert not command(*simulate, "-o", "/dev/null", "--truth", "/dev/null").out
    with pytest.raises(TrackerError, match="named for two outputs"):
        command(*simulate, "-o", path, "--truth", path, "--force")


def test_examples_are_copied_and_an_edited_one_is_kept(command, tmp_path):
    folder = tmp_path / "new" / "examples"
    with pytest.raises(ConfigError, match=f"get it with `trackerd examples {folder}`"):
        Tracker.from_config(folder / "plane.toml")
    for _ in range(2):
        command("examples", folder)
    assert {path.name for path in folder.iterdir()} == {path.name for path in (ROOT / "examples").glob("*.*")}
    (folder / "plane.toml").write_text("mine")
    with pytest.raises(TrackerError, match=r"plane\.toml exists; pass --force"):
        command("examples", folder)
    assert (folder / "plane.toml").read_text() == "mine"
    command("examples", folder, "--force")
    assert (folder / "plane.toml").read_text() == example("plane").read_text()


def test_a_closed_pipe_ends_a_command_quietly():
    command = [*TRACKERD, "simulate", example("walk"), "--seconds", "1e6"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert b"rror" not in process.stderr.read()


def test_help_does_not_load_the_engine():
    check = "import sys, tracker.cli.main; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_a_second_start_neither_compiles_nor_loads_the_compiler():
    start = f"import sys, tracker; tracker.Tracker.from_config({str(example('radar'))!r}); print(*sys.modules)"
    _, second = (subprocess.run([sys.executable, "-c", start], capture_output=True, text=True) for _ in range(2))
    assert (second.returncode, second.stderr) == (0, "")
    assert not {"numba.np.linalg", "scipy.linalg", "scipy.special"} & {*second.stdout.split()}


def test_the_demo_tracks_better_than_its_sensor_and_learns_its_noise():
    result = trackerd("demo", "--seconds", 5)
    assert result.returncode == 0
    assert not [line for line in result.stderr.splitlines() if "compiling" not in line]
    raw, tracked = map(float, re.search(r"raw error (\S+) m, tracked error (\S+) m", result.stdout).groups())
    assert tracked < 0.7 * raw
    assert float(re.search(r"sensor, m +1 +(\S+)", result.stdout)[1]) == pytest.approx(8, rel=0.15)
