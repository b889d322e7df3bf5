import pytest

from tests.support import ROOT, example
from tracker import ConfigError, Tracker
from tracker.bus.address import Address
from tracker.config.load import load_config


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.toml")), ids=lambda path: path.stem)
def test_each_example_has_the_name_of_its_file(path):
    assert load_config(path).name == path.stem


@pytest.mark.parametrize(
    ("name", "old", "new", "complaint"),
    [
        (
            "plane",
            "noise = 0.05",
            "noize = 0.05",
            "motion.noise: this key is required; motion.noize: unknown key; expected one of model,",
        ),
        ("plane", "std = 1.0", "sdt = 1\nstd = 1.0", "sensors.fix.sdt: unknown key; expected one of model, std, at"),
        ("plane", "[output]", "[outputs]", "outputs: unknown key; expected one of name, motion"),
        ("plane", "std = 1.0", "std = -1", "sensors.fix.std: expected greater than 0, got -1"),
        ("plane", "std = 1.0", "std = [1, 0]", "sensors.fix.std: expected greater than 0, got 0"),
        ("plane", "std = 1.0", "std = nan", "sensors.fix.std: expected a finite number, got nan"),
        ("plane", "std = 1.0", "std = 1e-200", "sensors.fix.std: expected at least 1e-100"),
        ("plane", "std = 1.0", 'std = "1"', "sensors.fix.std: expected a valid number or a valid list, got '1'"),
        ("plane", '"plane"', '"a/#"', "name: expected only letters, digits, - and _"),
        ("plane", '"constant_velocity"', '"cv"', "motion.model: expected one of random_walk, constant_velocity"),
        ("plane", "horizons = [10]", 'format = "xml"', "output.format: expected 'json' or 'msgpack', got 'xml'"),
        ("plane", "[motion]", "[motion", "not valid TOML: .*line 4"),
        (
            "plane",
            "[output]",
            '[sensors.more]\nmodel = "position"\nstd = 2\n[output]',
            "sensors.more: .* already reports x",
        ),
        ("walk", "position = [0.0]", "position = [0, 0]", "start.position: expected a list of 1"),
        ("walk", "position = [0.0]", "", "start: expected both"),
        ("radar", "[5.0, 0.5]", "5", "sensors.radar.std: expected a list of 2, for range and bearing"),
        ("radar", '"particle"', '"kalman"', 'filter.kind: expected "particle"'),
        ("radar", "[targets]", "[learning]\nenabled = true\n[targets]", "learning.enabled: expected false"),
        ("radar", "capacity = 2000", "capacity = 100_000_000", "targets.capacity: .* do not fit in memory"),
        ("ships", '"constant_velocity"', '"random_walk"', "motion.model: expected one with a velocity"),
        ("ships", "[motion]", "[motion]\ndimensions = 3", "motion.dimensions: expected 2 for sensors.fix"),
    ],
)
def test_a_mistake_names_the_key_and_what_was_expected(tmp_path, name, old, new, complaint):
    path = tmp_path / "wrong.toml"
    path.write_text(example(name).read_text().replace(old, new))
    with pytest.raises(ConfigError, match=complaint):
        Tracker.from_config(path)


def test_a_config_saved_on_windows_or_typed_in_capitals_reads_the_same(tmp_path):
    path = tmp_path / "plane.toml"
    path.write_text(example("plane").read_text().replace("position", "POSITION"), encoding="utf-8-sig", newline="\r\n")
    assert load_config(path) == load_config(example("plane"))


def test_a_password_is_read_but_never_shown():
    address = Address.parse("mqtt://me:s%40cret@[::1]")
    assert (address.password, str(address)) == ("s@cret", "mqtt://[::1]:1883")
    with pytest.raises(ConfigError) as raised:
        Address.parse("http://me:s%40cret@host")
    assert "cret" not in repr(address) + str(raised.value)
