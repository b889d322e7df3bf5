import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest

from engine.cpu import threads
from engine.cpu.workers import _DONE, _read, _yield, parallel_for, start_workers
from engine.filters.particles.chunks import CHUNK
from engine.jit import kernel
from engine.learning import kalman_pass
from tests.support import ROOT, config, tracker, vector
from tracker.service.learner import Learner

LARGE = 12 * CHUNK + 37


@pytest.fixture
def allow(monkeypatch):
    """Sets the limit, on a machine that seems to have four cores."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3}, raising=False)
    monkeypatch.setattr(threads, "_quotas", list)
    return lambda cores: monkeypatch.setenv(threads.LIMIT, str(cores))


@pytest.mark.parametrize(("limit", "cores"), [("", 4), (1, 1), (3, 3), (9, 4), (0, 4), ("many", 4)])
def test_the_cores_are_those_of_the_affinity_or_fewer(allow, limit, cores):
    allow(limit)
    assert threads.cores() == cores


@pytest.mark.parametrize(("group", "cores"), [("", 4), ("slice", 3), ("slice/free", 3), ("slice/free/tight", 1)])
def test_a_control_groups_quota_limits_the_cores(request, monkeypatch, tmp_path, group, cores):
    for folder, limit in {"slice": "250000", "slice/free": "max", "slice/free/tight": "50000"}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "cpu.max").write_text(f"{limit} 100000\n")
    (own := tmp_path / "own").write_text(f"10:cpu:/other\n0::/{group}\n")
    quotas = threads._quotas(tmp_path, own)
    request.getfixturevalue("allow")("")
    monkeypatch.setattr(threads, "_quotas", lambda: quotas)
    assert threads.cores() == cores


@kernel
def note(task, worker, turns, workers, patience):
    """The first task waits, within reason, for a second worker."""
    turns[task] += 1
    workers[task] = worker
    for _ in range(0 if task else patience):
        if not _read(_DONE):
            _yield()


@numba.njit(nogil=True)
def note_all(turns, workers, most, patience):
    parallel_for(note, len(turns), most, turns, workers, patience)


def test_each_task_is_done_once_and_helpers_take_part(allow):
    allow(4)
    assert start_workers(9) == 4
    for most in 2, 4:
        turns, workers = np.zeros((2, 1000), np.int64)
        note_all(turns, workers, most, 10**7)
        assert (turns == 1).all()
        assert 0 < workers.max() < most


def test_callers_on_several_threads_do_not_mix_their_tasks(allow):
    allow(4)
    most = start_workers(4)

    def call(tasks):
        turns, workers = np.zeros((2, tasks), np.int64)
        for _ in range(3000):
            note_all(turns, workers, most, 0)
        return set(turns)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(call, [2, 7, 300])) == [{3000}] * 3


def follow(name, **changes):
    """All that is published of one large cloud."""
    clouds = tracker(name, **changes | {"filter": {"particles": LARGE} | changes.get("filter", {})})
    anchors, rng, found = np.array([[0, 0, 2.0], [20, 0, 2], [20, 17, 2]]), np.random.default_rng(0), []
    for k in range(25):
        at = anchors[k % 3]
        distance = np.linalg.norm([8 + 0.1 * k, 5, 1] - at)
        values = {
            "radar": {"range": rng.normal(900, 5), "bearing": rng.normal(0, 0.5) % 360},
            "uwb": {"range": rng.normal(distance, 0.05), "at": at},
            "ble": {"rssi": rng.normal(-59 - 22 * np.log10(distance), 4), "at": at},
        }[name]
        posterior = clouds.update("a", 0.2 * k, **values)
        errors = posterior.mc_error.values()
        found.append([*vector(posterior), *errors, posterior.r95, posterior.loglik, posterior.predict(2).r95])
    return np.array(found), clouds._tracking.filter.own.cloud.workers


ONE_TARGET = {"targets": {"capacity": 1}}


@pytest.mark.parametrize(
    ("name", "section"),
    [
        ("radar", {}),
        ("radar", {"proposal": "guided", "regularise": True, "resampling": "stratified"}),
        ("uwb", {}),
        ("ble", {}),
    ],
)
def test_a_large_cloud_is_the_same_on_any_number_of_cores(allow, name, section):
    allow(1)
    alone, workers = follow(name, filter=section, **ONE_TARGET)
    allow(3)
    together, more = follow(name, filter=section, **ONE_TARGET)
    assert (workers, more) == (1, 3)
    assert np.isfinite(alone).all()
    np.testing.assert_array_equal(together, alone)


def test_a_cloud_that_overwrites_its_only_state_is_the_same(allow):
    allow(3)
    sections = ONE_TARGET | {"outliers": {"enabled": False}}
    np.testing.assert_array_equal(
        follow("uwb", time={"late_observations": 0}, **sections)[0], follow("uwb", **sections)[0]
    )


def test_a_small_cloud_wants_no_helper(allow):
    allow(4)
    assert tracker("uwb")._tracking.filter.own.cloud.workers == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads other threads' clocks")
def test_idle_helpers_sleep(allow):
    allow(3)
    follow("radar", **ONE_TARGET)
    clocks = [
        time.pthread_getcpuclockid(each.ident) for each in threading.enumerate() if each.name == "trackerd-worker"
    ]
    before = sum(map(time.clock_gettime, clocks))
    time.sleep(0.5)
    assert clocks
    assert sum(map(time.clock_gettime, clocks)) - before < 0.05


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_process_goes_on_without_the_helpers(allow):
    allow(3)
    clouds = tracker("radar", filter={"particles": LARGE}, **ONE_TARGET)
    clouds.update("a", 0, range=900, bearing=10)
    read, write = os.pipe()
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            os.write(write, vector(clouds.update("a", 1, range=903, bearing=10)).tobytes())
        finally:
            os._exit(0)
    os.close(write)
    with os.fdopen(read, "rb") as pipe:
        assert pipe.read() == vector(clouds.update("a", 1, range=903, bearing=10)).tobytes()
    os.waitpid(child, 0)


def test_a_model_that_prints_does_not_hang_its_helper(tmp_path):
    (tmp_path / "loud.py").write_text(
        "from tracker import sensor\n@sensor(measures=('d',), std=(1.0,))\n"
        "def loud(x, at, p):\n    if x[0] > 3:\n        print('far')\n    return x[0]\n"
    )
    (tmp_path / "loud.toml").write_text(
        'name = "loud"\n[motion]\nmodel = "random_walk"\ndimensions = 1\nnoise = 0.1\n[start]\nvariance = [1.0]\n'
        '[sensors.s]\nmodel = "loud.py:loud"\n[filter]\nkind = "particle"\nparticles = 100000\n'
    )
    script = "import sys, tracker; tracker.Tracker.from_config(sys.argv[1]).update_many(0, [0, 1, 2], d=0.0)"
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "loud.toml"], capture_output=True, cwd=ROOT, timeout=300, check=True
    )
    assert b"far" in done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_the_learner_hires_no_helper():
    learner = Learner(config("radar", filter={"particles": LARGE}, learning={"enabled": True}))
    small = Learner(config("radar", learning={"enabled": True}))
    try:
        await learner.ready()
        await small.ready()
        assert len({len([*Path(f"/proc/{each._process.pid}/task").iterdir()]) for each in (learner, small)}) == 1
    finally:
        learner.close()
        small.close()


def recording(name, targets, steps):
    rng, (t, ids) = np.random.default_rng(1), np.divmod(np.arange(targets * steps), targets)
    if name == "counts":
        return (ids, t), {"count": rng.poisson(np.repeat(rng.choice([8, 20], len(t) // 10), 10)), "restarts": 3}
    paths = rng.normal(0, 0.5, (2, steps, targets)).cumsum(axis=1).cumsum(axis=1)
    x, y = rng.normal(paths, 3).reshape(2, -1)
    return (ids, t), {"x": x, "y": y} | ({"iterations": 3} if name == "vehicle" else {})


@pytest.mark.parametrize(
    ("name", "targets", "steps"),
    [("plane", 1, 100_000), ("plane", 150, 700), ("counts", 1, 12_000), ("vehicle", 60, 200)],
)
def test_a_fit_is_the_same_on_any_number_of_cores(allow, name, targets, steps):
    (rows, values), found = recording(name, targets, steps), []
    for cores in 1, 3:
        allow(cores)
        found.append(tracker(name).fit(*rows, **values).as_dict())
    assert found[0] == found[1]


def test_a_series_cut_over_several_blocks_fits_as_in_one(monkeypatch):
    rows, values = recording("plane", 1, 100_000)
    several = tracker("plane").fit(*rows, **values)
    monkeypatch.setattr(kalman_pass, "_MOST_BLOCKS", 1)
    one = tracker("plane").fit(*rows, **values)
    assert several.loglik == pytest.approx(one.loglik, abs=1e-4)
    assert several.params == pytest.approx(one.params, rel=1e-5)


def test_work_is_shared_only_if_worthwhile_and_keeps_its_order(allow):
    allow(2)
    meeting = threading.Barrier(2, timeout=60)
    assert list(threads.side_by_side(lambda k: (meeting.wait(), k)[1], range(6), worthwhile=True)) == [*range(6)]
    assert set(threads.side_by_side(lambda _: threading.get_ident(), range(6), worthwhile=False)) == {
        threading.get_ident()
    }
