import pytest

from tests.support import ROOT, example, source
from tracker import ConfigError, Tracker, TrackerError
from tracker.bus.address import Address
from tracker.config.load import load_config


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.toml")), ids=lambda path: path.stem)
def test_each_example_has_the_name_of_its_file(path):
    assert load_config(path).name == path.stem


MISTAKES = r"""
plane | noise = 0.05 | noize = 0.05 | motion.noize: unknown key; expected one of model, noise
plane | noise = 0.05 | # | motion.noise: this key is required
plane | std = 1.0 | sdt = 1.0 | sensors.fix.sdt: unknown key; expected one of model, std
plane | [output] | [outputs] | outputs: unknown key; expected one of name, preset
plane | std = 1.0 | std = -1 | sensors.fix.std: expected greater than 0, got -1
plane | std = 1.0 | std = [1, 0] | sensors.fix.std: expected greater than 0, got 0
plane | std = 1.0 | std = [1, 2, 3] | sensors.fix.std: expected a list of 2 numbers
plane | std = 1.0 | std = nan | sensors.fix.std: expected a finite number, got nan
plane | std = 1.0 | std = 1e-200 | sensors.fix.std: expected at least 1e-100
plane | std = 1.0 | std = "1" | sensors.fix.std: expected a valid number or a valid list, got '1'
plane | std = 1.0 | std = 1; at = [1, 2] | sensors.fix.at: does not apply here; expected only model, std, dof
plane | std = 1.0 | covariance = [[1, 2], [2, 1]] | sensors.fix.covariance: expected a positive definite
plane | std = 1.0 | covariance = [[1, 0.5], [0, 1]] | sensors.fix.covariance: expected a symmetric
plane | "plane" | "a/#" | name: expected only letters, digits, - and _
plane | "constant_velocity" | "cv" | motion.model: expected one of random_walk, constant_velocity
plane | "constant_velocity" | "damped_velocity" | motion.time_constant: this key is required
plane | horizons = [10] | format = "xml" | output.format: expected 'json' or 'msgpack', got 'xml'
plane | [motion] | [motion | not valid TOML: .*line 4
plane | [output] | [filter]; particles = 5; [output] | filter.particles: applies only with kind = "particle"
plane | [output] | [filter]; kind = "hmm"; [output] | filter.kind: hmm cannot serve this model, since it has a motion
plane | [output] | [chain]; dwell = 5; [output] | chain: .*there are none
plane | "position" | "tdoa"; reference = [0, 0] | no reading tells it where to start
walk | position = [0.0] | position = [0, 0] | start.position: expected a list of 1
walk | position = [0.0] | # | start.position: this key is required
walk | "random_walk" | "coordinated_turn" | motion.model: coordinated_turn needs 2 or 3 dimensions
radar | [5.0, 0.5] | 5 | sensors.radar.std: expected a list of 2, for range and bearing
radar | "particle" | "kalman" | kalman cannot serve this model, since sensors.radar is not linear; expected ukf or ekf
radar | enabled = false | bounds.motion.noise = [2, 1] | learning.bounds.motion.noise: expected the lowest and then
radar | std = [5.0, 0.5] | std = [5, 1]; devices.a.std = 1 | sensors.radar.devices.a.std: expected a list of 2
geodetic | std = 10.0 | std = 10; bias = 1 | sensors.fix.bias: does not apply here
radar | capacity = 2000 | capacity = 100_000_000 | targets.capacity: .* do not fit in memory
geodetic | "constant_velocity" | "random_walk" | sensors.velocity.model: speed_course needs a motion with a velocity
geodetic | [motion] | [motion]; dimensions = 1 | sensors.fix.model: lat_lon needs 2 or 3 dimensions
geodetic | "speed_course" | "range" | sensors.velocity.model: beside lat_lon
regimes | [0.05, 0.85, 0.05, 0.05] | [0.05, 0.95, 0.05, 0.05] | chain.transition: .*sum to 1, got 1.1 in row 2
regimes | [0.05, 0.85, 0.05, 0.05] | [0.15, 0.85, 0.05, -0.05] | chain.transition: expected no negative
regimes | [0.05, 0.85, 0.05, 0.05] | [0.15, 0.85] | chain.transition: expected 4 lists of 4 numbers
regimes | "s1" | "s0" | chain.states: expected each name once
regimes | [0, 2, 4, 6] | [0, 2, 4] | sensors.signal.mean: expected 4 lists of 1 numbers
regimes | ["y"] | ["t"] | sensors.signal: a value cannot be named t
regimes | "gaussian" | "position" | sensors.signal.model: an HMM expects gaussian
counts | transition = [[0.9, 0.1], [0.1, 0.9]] | rates = [[0, -1], [1, 0]] | chain.rates: expected no negative rate
level | covariance = [[1]] | covariance = [[-1]] | motion.covariance: expected a positive semidefinite
vehicle | "random_walk" | "constant_acceleration" | modes.manoeuvring.model: its state, .* does not fit
ships | preset = "ships" | preset = "boats" | expected a preset among aircraft, ble
ble | [0, 21] | [21, 0] | motion.floor: expected the lowest and then the highest
ble | [motion] | filter.kind = "ukf"; [motion] | ukf cannot serve this model, since it has a floor
uwb | height = 1.0 | drift = [1, 2] | sensors.anchor.drift: expected a list of 1
vehicle | dof = 4 | drift = 2 | sensors.fix.drift_seconds: this key is required
geodetic | noise = 0.01 | noise = 1; floor = [[0, 1]] | motion.floor: is in metres
plane | noise = 0.05 | noise = 1; enter_below = 1 | motion.enter_below: does not apply here
rooms | [chain] | receivers.hall = "hall"; [chain] | rooms.receivers: expected only rooms among
rooms | "lounge" | "kitchen" | chain.states: expected each name once
plane | [output] | [filter]; kind = "kf"; [output] | filter.kind: expected one of hmm, kalman, .* got 'kf'
vehicle | [motion] | [motion]; time_konstant = 1 | motion.time_konstant: unknown key; expected one of .*time_constant
boxes | [motion] | [motion]; floor = [[0, 9], [0, 9]] | motion.floor: does not apply to box
boxes | std = 4.0 | std = 4; [sensors.b]; model = "tdoa"; reference = [0]; std = 1 | no reading tells it where to start
vehicle | [output] | [filter]; kind = "particle"; [output] | particle cannot serve this model, since it has modes
"""


@pytest.mark.parametrize(
    ("name", "old", "new", "complaint"), [row.split(" | ") for row in MISTAKES.strip().splitlines()]
)
def test_a_mistake_names_the_key_and_what_was_expected(tmp_path, name, old, new, complaint):
    path = tmp_path / "wrong.toml"
    path.write_text(source(name).read_text().replace(old, new.replace("; ", "\n")))
    with pytest.raises(ConfigError, match=f"wrong.toml: .*{complaint}"):
        Tracker.from_config(path)


def test_a_config_saved_on_windows_or_typed_in_capitals_reads_the_same(tmp_path):
    path = tmp_path / "plane.toml"
    path.write_text(example("plane").read_text().replace("position", "POSITION"), encoding="utf-8-sig", newline="\r\n")
    assert load_config(path) == load_config(example("plane"))


def test_a_password_is_read_but_never_shown():
    address = Address.parse("mqtt://me:s%40cret@[::1]")
    assert (address.password, str(address)) == ("s@cret", "mqtt://[::1]:1883")
    with pytest.raises(TrackerError) as raised:
        Address.parse("http://me:s%40cret@host")
    assert "cret" not in repr(address) + str(raised.value)
