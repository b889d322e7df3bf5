import subprocess
import sys

import numpy as np
import pytest

from tests.support import ROOT, build, example, vector
from tracker import ConfigError, ObservationError, Outcome, Tracker
from tracker.plugins.fingerprint import fingerprint

MOTION = {"model": "constant_velocity", "noise": 0.05}
START = {"position": [0, -500], "position_variance": 100}
RADAR = """from math import atan2, degrees, hypot
from tracker import sensor

def offset(x, at):
    return x[0] - at[0], x[1] - at[1]

@sensor(measures=("range", "bearing"), angles=("bearing",), std=(5.0, 0.5), parameters={"gain": 1})
def radar(x, at, p):
    east, north = offset(x, at)
    return p.gain * hypot(east, north), degrees(atan2(east, north))
"""


def own(tmp_path, source, kind="ukf", **keys):
    (tmp_path / "mine.py").write_text(source)
    return build(
        motion=MOTION, start=START, sensors={"s": {"model": f"{tmp_path}/mine.py:radar"} | keys}, filter={"kind": kind}
    )


def track(trk):
    trk.update_many("a", np.arange(10), range=500 + np.arange(10), bearing=np.tile([179.8, -179.8], 5), at=[1, 2])
    return vector(trk.posterior("a"))


@pytest.mark.parametrize("kind", ["ekf", "ukf", "particle"])
def test_a_sensor_of_ones_own_is_as_good_as_the_catalogues(tmp_path, kind):
    catalogued = build(
        motion=MOTION, start=START, sensors={"s": {"model": "range_bearing", "std": [5, 0.5]}}, filter={"kind": kind}
    )
    np.testing.assert_allclose(track(own(tmp_path, RADAR, kind)), track(catalogued), atol=1e-5)


SCALED = """import numpy as np
from tracker import sensor
{}

def scale():
    return {}

@sensor(measures="range", std=1.0)
def radar(x, at, p):
    return scale() * x[0] + np.zeros(2).sum()
"""
SCALES = """import sys, numpy as np
from tests.support import model
from tracker.config.build import build_model
for file in sys.argv[1:]:
    walk, sensors = {"model": "random_walk", "noise": 1}, {"s": {"model": file + ":radar"}}
    [sensor] = build_model(model(motion=walk, start={"variance": [1, 1]}, sensors=sensors)).sensors
    sensor.observe(np.ones((2, 1)), np.zeros((3, 1)), sensor.p, out := np.zeros((1, 1)), 1)
    print(out[0, 0], len(sensor.observe.stats.cache_hits))
"""


def test_compiled_functions_are_kept_only_while_all_that_they_read_is_the_same(tmp_path):
    sources = {
        "number": SCALED.format(f"GAIN = float(np.loadtxt('{tmp_path}/gain'))", "GAIN"),
        "array": SCALED.format(f"GAINS = np.full(3, np.loadtxt('{tmp_path}/gain')) + 10", "GAINS[1]"),
        "large": SCALED.format(f"GAINS = np.full(10**6, np.loadtxt('{tmp_path}/gain')) + 20", "GAINS[1]"),
        "module": SCALED.format(f"import csv; csv.GAIN = float(np.loadtxt('{tmp_path}/gain')) + 30", "csv.GAIN"),
    }
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text(source)

    def scales_and_hits(gain):
        (tmp_path / "gain").write_text(str(gain))
        command = [sys.executable, "-W", "error", "-c", SCALES, *(tmp_path / f"{name}.py" for name in sources)]
        return np.loadtxt(subprocess.check_output(command, cwd=ROOT).splitlines()).T.tolist()

    assert scales_and_hits(2)[0] == [2, 12, 22, 32]
    assert scales_and_hits(2) == [[2, 12, 22, 32], [1, 1, 0, 0]]
    assert scales_and_hits(3) == [[3, 13, 23, 33], [0, 0, 0, 0]]


def test_which_of_two_like_helpers_a_name_stands_for_is_part_of_the_fingerprint():
    def fingerprint_using(name):
        source = (
            f"gain = lambda k: lambda v: k * v\na, b = gain(2), gain(3)\nc = {name}\nf = lambda: a(1) + b(1) + c(1)"
        )
        exec(source, scope := {})
        return fingerprint(scope["f"])

    assert fingerprint_using("a") == fingerprint_using("a") != fingerprint_using("b")


def test_an_edit_takes_effect_at_the_next_start(tmp_path):
    edited = (
        track(own(tmp_path, RADAR)),
        track(own(tmp_path, RADAR.replace('"gain": 1', '"gain": 2'))),
        track(own(tmp_path, RADAR.replace("p.gain", "2.0000"))),
    )
    assert edited[0][1] != pytest.approx(edited[1][1], abs=10)
    np.testing.assert_allclose(edited[1], edited[2])
    np.testing.assert_allclose(edited[1], track(own(tmp_path, RADAR, parameters={"gain": 2})))


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("offset(x, at)\n    return p", "offset(x, at\n    return p", r"mine.py:9: '\(' was never closed"),
        ("from math", "from maths", "mine.py:1: ModuleNotFoundError"),
        ("x[1] - at[1]", "x[4] - at[1]", "mine.py:5: IndexError"),
        ("p.gain", "p.gian", "mine.py:10: AttributeError.*the parameters are p.gain"),
        ("p.gain", "p['gain']", "mine.py:10: TypeError.*the parameters are p.gain"),
        ("@sensor(", "@sensor  # ", "mine.py:7: TypeError: expected the names in brackets"),
        ("return x[0] - at[0],", "x[0] -= at[0]; return x[0],", "mine.py:5: .*do not write to the arguments"),
        ("return x[0] - at[0],", "at -= x[:3]; return -at[0],", "mine.py:5: .*do not write to the arguments"),
        ("east, north = ", "east, north, up = ", "mine.py:9: ValueError"),
        ("p.gain *", "len(open(__file__).name) *", "mine.py:10: cannot be compiled: .*open"),
        ("radar(x, at, p)", "radar(x, at)", "mine.py:7: TypeError"),
        (", degrees(atan2(east, north))", "", "mine.py:7: expected it to return 2"),
        ("offset(x, at)\n    return p", "x[:2] - at\n    return p", "mine.py:9: ValueError: operands"),
        ("degrees(atan2(east, north))", "x[:2]", "mine.py:7: expected it to return 2"),
        ('angles=("bearing",)', 'angles="baring"', "mine.py:7: ValueError: angles names baring"),
        ("def radar", "def sonar", "to have a function radar marked with @sensor"),
    ],
)
def test_a_mistake_is_reported_with_its_line(tmp_path, old, new, complaint):
    with pytest.raises(ConfigError, match=f"^sensors.s.model: .*{complaint}"):
        own(tmp_path, RADAR.replace(old, new))


@pytest.mark.parametrize("kind", ["ukf", "particle"])
def test_a_mistake_on_a_rare_branch_costs_one_observation_and_is_reported_with_its_line(tmp_path, kind):
    trk = own(tmp_path, RADAR.replace("x[1] - at[1]", "x[1 if at[2] < 50 else 7] - at[1]"), kind)
    outcomes = trk.update_many([1, 2, 3], 0, range=500, bearing=180, at=[[0, 0, 0], [0, 0, 99], [0, 0, 0]])
    assert list(outcomes) == [Outcome.STARTED, Outcome.DIVERGED, Outcome.STARTED]
    with pytest.raises(ObservationError, match=r"mine.py:5: IndexError"):
        trk.update(1, 1, range=500, bearing=180, at=[0, 0, 99])


def test_a_branch_that_returns_nothing_is_reported(tmp_path):
    trk = own(tmp_path, RADAR.replace("    return p.gain", "    if east < 900: return p.gain"))
    with pytest.raises(ObservationError, match=r"mine.py:7: expected it to return 2 .* got None"):
        trk.update(1, 0, range=500, bearing=180, at=[-5000, 0])


def test_a_value_outside_the_functions_domain_is_reported_with_its_line(tmp_path):
    trk = own(tmp_path, RADAR.replace("p.gain *", "sqrt(-north) *").replace("hypot\n", "hypot, sqrt\n"))
    with pytest.raises(ObservationError, match=r"mine.py:10: ValueError: math domain"):
        trk.update(1, 0, range=500, bearing=180, at=[0, -900])


def test_an_emission_of_ones_own_takes_each_states_parameters(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\nfrom tracker import emission\n"
        "@emission(measures='y', parameters={'centre': 0, 'width': 1})\n"
        "def bell(y, at, p):\n    return -((y[0] - p.centre) / p.width) ** 2 / 2 - np.log(2 * np.pi * p.width**2) / 2\n"
    )
    chain = {"states": ["s0", "s1", "s2", "s3"], "transition": (0.05 + 0.8 * np.eye(4)).tolist()}
    hmm = build(
        chain=chain, sensors={"s": {"model": f"{tmp_path}/mine.py:bell", "parameters": {"centre": [0, 2, 4, 6]}}}
    )
    t, y = np.arange(5), np.array([0.3, 2.2, np.nan, 5, 6])
    found, expected = hmm.smooth(t, y=y), Tracker.from_config(example("regimes")).smooth(t, y=y)
    np.testing.assert_allclose(found.probs, expected.probs)
    assert found.loglik == pytest.approx(expected.loglik)
