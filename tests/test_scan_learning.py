"""What is learned from scans: noise, the chance of detection, clutter, and where it persists."""

import numpy as np
import pytest

from tests.scans import errors, lanes, scanner, see
from tests.support import config
from tracker import Tracker

LEARNING = {"learning": {"enabled": True}}
STD, DETECTION, CLUTTER = (f"sensors.radar.{key}" for key in ("std", "detection", "clutter"))


@pytest.mark.parametrize("noise", [1 / 5, 5])
@pytest.mark.parametrize("clutter", [1 / 5, 5])
def test_from_five_times_off_it_finds_the_parameters_and_the_targets(noise, clutter):
    trk, late = scanner({"std": 2 * noise, "clutter": 2e-5 * clutter, "detection": 0.6}, **LEARNING), []
    for t, points, truth in lanes(180, std=2, detection=0.85, clutter=20, density=0.005):
        tracks = see(trk, t, points)
        late += [*errors(tracks, truth)] * (t >= 20)
    assert np.mean(np.less(late, 8)) > 0.97
    assert len(tracks) == 4
    for key, truth in (STD, 2), (DETECTION, 0.85), (CLUTTER, 2e-5):
        assert trk.model.params[key] == pytest.approx(truth, rel=0.15)
        assert abs(trk.model.params[key] - truth) < 4 * trk.model.stderr[key] < truth / 2


def test_one_echo_from_far_away_does_not_thin_the_learned_clutter():
    trk = scanner(**LEARNING)
    for t, points, _ in lanes(60, clutter=20):
        tracks = see(trk, t, np.vstack([points, [[1e5, 1e5]]]) if t == 2 else points)
    assert (len(tracks), trk.model.params[CLUTTER]) == (4, pytest.approx(2e-5, rel=0.3))


def test_a_change_in_noise_and_clutter_is_followed_soon():
    trk = scanner(**LEARNING)
    calm, rough = lanes(400, targets=8, density=1e-4), lanes(400, targets=8, std=4, clutter=30, density=1e-4)
    for (t, before, _), (_, after, truth) in zip(calm, rough, strict=True):
        tracks = see(trk, t, before if t < 320 else after)
        error = np.median(errors(tracks, truth))
    assert trk.model.params[STD] == pytest.approx(4, rel=0.2)
    assert trk.model.params[CLUTTER] > 8e-6
    assert error < 5


def test_what_is_fixed_stays_and_particles_learn_too():
    trk = scanner({"std": 3.0}, learning={"enabled": True, "fixed": ["*.detection"]}, filter={"kind": "particle"})
    for t, points, _ in lanes(50):
        see(trk, t, points)
    assert (trk.model.params[DETECTION], trk.model.params[STD]) == (0.9, pytest.approx(1, rel=0.2))


def test_a_large_scene_is_learned_from_a_part_of_it():
    trk, rng = scanner({"std": 3.0, "detection": 0.7}, **LEARNING), np.random.default_rng(0)
    start, velocity = rng.uniform(0, 3000, (900, 2)), rng.normal(0, 2, (900, 2))
    for t in range(32):
        points = (start + t * velocity + rng.normal(size=(900, 2)))[rng.uniform(size=900) < 0.9]
        tracks = see(trk, t, np.vstack([points, rng.uniform(0, 3000, (90, 2))]))
    assert trk.model.fit["observations"] < 3000
    assert len(tracks) == pytest.approx(900, abs=10)
    assert trk.model.params[STD] == pytest.approx(1, rel=0.1)
    assert trk.model.params[DETECTION] == pytest.approx(0.9, abs=0.03)
    assert trk.model.params[CLUTTER] == pytest.approx(1e-5, rel=0.3)


def test_the_offset_between_two_sensors_is_learned():
    trk, rng = scanner(**LEARNING), np.random.default_rng(0)
    for t, _, truth in lanes(100):
        see(trk, t, truth + rng.normal(size=truth.shape), sensor="port")
        tracks = see(trk, t, truth + rng.normal(size=truth.shape) + np.array([2, 0]), sensor="starboard")
    port, starboard = (
        np.array(trk.model.params[f"sensors.radar.devices.{each}.bias"]) for each in ("port", "starboard")
    )
    np.testing.assert_allclose(starboard - port, [2, 0], atol=0.3)
    assert len(tracks) == 4


def along_a_shore(trk, seed):
    """Echoes at random on 600 m of coast, a buoy, and a boat that passes 40 m off. Returns how many false reports."""
    rng, false, found = np.random.default_rng(seed), 0, 0
    for t in range(150):
        boat = np.array([4.0 * t, 40])
        shore = np.column_stack([rng.uniform(0, 600, 15), np.zeros(15)])
        tracks = see(trk, 2 * t, np.vstack([shore, [300, 300], boat]) + rng.normal(0, 2, (17, 2)), at=[t, 500])
        near = np.linalg.norm(tracks.mean[:, :2] - boat, axis=1) < 10
        false, found = false + (~near).sum() * (t >= 20), found + near.sum()
    assert found > 130
    return false


def test_a_shore_is_learned_and_hardly_any_of_it_is_reported():
    """The median, since about one scene in twenty has a chain of echoes that passes for a boat for minutes."""
    learned, unlearned = (
        [along_a_shore(Tracker(each), seed) for seed in range(5)]
        for each in (config("harbour"), config("harbour").without_learning())
    )
    print(f"false reports in 130 scans: {learned}, and without learning {unlearned}")
    assert np.median(learned) < min(13, np.median(unlearned) / 4)


def test_a_boat_that_moors_is_reported_for_a_while_and_anew_when_it_leaves():
    trk, rng, reported = Tracker(config("harbour")), np.random.default_rng(0), {}
    for t in range(0, 700, 2):
        x = 2.0 * (min(t, 100) + max(t - 600, 0))
        reported[t] = see(trk, t, rng.normal([x, 0], 1.5)).ids
    assert len(reported[50]) == len(reported[630]) == 1
    assert reported[50] == reported[180] != reported[630] == reported[698]
    assert not any(reported[t] for t in range(300, 600, 2))


def test_by_default_a_target_that_never_moves_is_reported():
    trk, rng = scanner(**LEARNING), np.random.default_rng(0)
    counts = [len(see(trk, t, rng.normal(size=2))) for t in range(300)]
    assert counts[8:] == [1] * 292
