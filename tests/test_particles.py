import numpy as np
import pytest

from tests.support import build, tracker, wander
from tracker import Outcome


def polar(rng, points):
    """Readings of the example's radar, with bearings from -180 to 180."""
    x, y = points[..., 0], points[..., 1]
    bearing = np.degrees(np.arctan2(x, y)) + rng.normal(0, 0.5, x.shape)
    return {"range": np.hypot(x, y) + rng.normal(0, 5, x.shape), "bearing": (bearing + 180) % 360 - 180}


@pytest.mark.parametrize("start", [(700, 700), (0, -1000), (0, 1000)], ids=["north-east", "south", "north"])
def test_radar_radius_holds_the_truth(start):
    rng, targets = np.random.default_rng(0), 40
    t, path = wander(rng, targets, 80, start=np.array(start))
    radar, held = tracker("radar"), []
    for times, points in zip(t, path, strict=True):
        radar.update_many(np.arange(targets), times, **polar(rng, points))
        for posterior, point in zip(map(radar.posterior, range(targets)), points, strict=True):
            held.append(np.hypot(posterior.mean["x"] - point[0], posterior.mean["y"] - point[1]) <= posterior.r95)
    print(f"coverage {np.mean(held):.3f}")
    assert 0.88 <= np.mean(held) <= 0.99


@pytest.mark.parametrize("name", ["walk", "plane"])
def test_a_large_cloud_agrees_with_the_exact_filter(name):
    rng = np.random.default_rng(1)
    t, path = wander(rng, 1, 12)
    fixes = (path[:, 0] if name == "plane" else 0) + rng.normal(size=(12, 2))
    shared = {"targets": {"capacity": 1}, "output": {"horizons": [10]}}
    exact, cloud = tracker(name, **shared), tracker(name, filter={"kind": "particle", "particles": 400_000}, **shared)
    for k, (x, y) in enumerate(fixes):
        values = {"x": x} | ({"y": y} if name == "plane" and k != 5 else {})
        expected, found = exact.update("a", t[k, 0], **values), cloud.update("a", t[k, 0], **values)
        assert found.loglik == pytest.approx(expected.loglik, abs=0.05)
    for a, b in (expected, found), (expected.predictions[0], found.predictions[0]):
        scale = np.sqrt(np.diag(a.cov))
        assert np.all(abs(np.subtract([*a.mean.values()], [*b.mean.values()])) < 0.04 * scale)
        assert np.all(abs(a.cov - b.cov) < 0.04 * np.outer(scale, scale))
        assert b.r95 == pytest.approx(a.r95, rel=0.02)


def test_a_bearing_means_the_same_on_either_side_of_the_seam():
    radar = tracker("radar", filter={"particles": 50_000}, targets={"capacity": 3})
    for id, bearing in enumerate([-179.5, 180.5, 540.5]):
        radar.update(id, t=0, range=1000, bearing=179.5)
        posterior = radar.update(id, t=0, range=1000, bearing=bearing)
        assert (posterior.mean["x"], posterior.mean["y"]) == pytest.approx((0, -1000), abs=0.3)


def test_the_sensor_may_move():
    posterior = tracker("radar").update("a", t=0, range=100, bearing=90, at=[50, 20])
    assert (posterior.mean["x"], posterior.mean["y"]) == pytest.approx((150, 20), abs=0.6)


def test_a_cloud_depends_on_its_target_and_seed_but_not_on_its_company():
    alone, crowded, reseeded = tracker("radar"), tracker("radar"), tracker("radar", filter={"seed": 1})
    for t in range(5):
        crowded.update_many(["b", "c", "a"], t, range=500 + t, bearing=10)
        alone.update("a", t, range=500 + t, bearing=10), reseeded.update("a", t, range=500 + t, bearing=10)
    assert alone.posterior("a").mean == crowded.posterior("a").mean
    assert crowded.posterior("b").mean != alone.posterior("a").mean != reseeded.posterior("a").mean


def test_a_range_alone_cannot_start_a_track_but_counts_later():
    radar = tracker("radar")
    outcomes = radar.update_many("a", [0, 1, 2], range=[500, 500, 500], bearing=[np.nan, 0, np.nan])
    assert list(outcomes) == [Outcome.NO_FIX, Outcome.STARTED, Outcome.APPLIED]
    assert radar.posterior("a").cov[1, 1] < 20


def test_a_reading_that_no_particle_can_explain_is_coasted_through():
    radar = tracker("radar")
    before = radar.update("a", t=0, range=500, bearing=0)
    assert radar.update_many("a", 1, range=1e15, bearing=0, std=1e-160)[0] == Outcome.IMPOSSIBLE
    after = radar.posterior("a")
    assert (after.t, after.n) == (1, 1)
    assert after.r95 == pytest.approx(before.predict(1).r95, rel=0.05)


@pytest.mark.parametrize(
    ("noise", "r95"),
    [({"covariance": [[1, 0.95], [0.95, 1]]}, 2.746), ({"std": 1, "dof": 3}, 4.37)],
    ids=["correlated", "heavy"],
)
def test_the_first_cloud_has_the_sensors_own_noise(noise, r95):
    sections = {"motion": {"model": "random_walk", "noise": 1}, "sensors": {"s": {"model": "position"} | noise}}
    cloud = build(**sections, filter={"kind": "particle", "particles": 100_000})
    assert cloud.update("a", 0, x=0, y=0).r95 == pytest.approx(r95, rel=0.02)
