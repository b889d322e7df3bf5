import numpy as np
import pytest
from pyproj import Geod

from tests.support import tracker
from tracker import Outcome

WGS84 = Geod(ellps="WGS84")


def miss(mean, lon, lat):
    return WGS84.inv(mean["lon"], mean["lat"], lon, lat)[2]


@pytest.mark.parametrize(
    ("lon", "lat", "course", "step"),
    [(179.99, 0, 90, 10), (10, 89.99, 0, 10), (0, -89.99, 170, 10), (20, -0.01, 5, 10), (-60, 40, 50, 1500)],
    ids=["antimeridian", "north pole", "past the south pole", "equator", "3,000 km"],
)
@pytest.mark.parametrize("with_velocity", [False, True])
def test_a_ship_on_a_geodesic_is_tracked_and_predicted(lon, lat, course, step, with_velocity):
    ships = tracker("geodetic")
    for t in range(0, 200 * step, step):
        *place, heading = WGS84.fwd(lon, lat, course, 10 * t, return_back_azimuth=False)
        velocity = {"speed": 10, "course": heading % 360} if with_velocity else {}
        posterior = ships.update("a", t, lon=place[0], lat=place[1], **velocity)
        if t > 30 * step:
            assert miss(posterior.mean, *place) < 0.01
            assert miss(posterior.predictions[0].mean, *WGS84.fwd(lon, lat, course, 10 * (t + 60))[:2]) < 0.05
            assert posterior.mean["speed"] == pytest.approx(10, abs=1e-3)
            assert (posterior.mean["course"] - heading + 180) % 360 == pytest.approx(180, abs=0.01)


def test_close_to_its_origin_it_is_the_plane_filter():
    rng = np.random.default_rng(0)
    t, (east, north) = rng.exponential(5, 20).cumsum(), rng.normal(0, 10, (2, 20))
    lon, lat, _ = WGS84.fwd(
        np.full(20, -1.1), np.full(20, 50.8), np.degrees(np.arctan2(east, north)), np.hypot(east, north)
    )
    ships = tracker("geodetic")
    plane = tracker(
        "plane",
        motion={"noise": 0.01},
        start={"velocity_variance": 25},
        sensors={"fix": {"model": "position", "std": 10}},
    )
    ships.update_many("a", t, lat=lat, lon=lon), plane.update_many("a", t, x=east, y=north)
    curved, flat = ships.posterior("a"), plane.posterior("a")
    x, y, *velocity = flat.mean.values()
    assert miss(curved.mean, *WGS84.fwd(-1.1, 50.8, np.degrees(np.arctan2(x, y)), np.hypot(x, y))[:2]) < 1e-3
    assert (curved.mean["speed"], curved.loglik) == pytest.approx((np.hypot(*velocity), flat.loglik), abs=1e-4)
    np.testing.assert_allclose(curved.cov, flat.cov, atol=1e-6)


def test_parts_of_a_report_count_on_their_own():
    ships = tracker("geodetic")
    assert ships.update_many("a", 0, speed=5, course=0)[0] == Outcome.NO_FIX
    assert ships.update("a", 1, lat=50, lon=0).cov[2, 2] == pytest.approx(25)
    north = ships.update("a", 2, speed=5, course=0)
    assert (north.mean["speed"], north.mean["course"]) == pytest.approx((5, 0), abs=0.02)
    assert north.mean["lat"] > 50
    assert ships.update("moored", 1, lat=50, lon=0, speed=0).cov[2, 2] < 0.05
    assert 5 < ships.update("under way", 1, lat=50, lon=0, speed=5).cov[2, 2] < 25


def test_a_stated_accuracy_in_metres_is_not_taken_for_the_speed():
    cov = tracker("geodetic").update("a", 0, lat=50, lon=0, speed=5, course=0, std=30).cov
    assert np.diag(cov) == pytest.approx([900, 900, 0.04, 0.04], rel=0.01)


@pytest.mark.parametrize("name", ["ships", "land", "aircraft"])
def test_ten_seconds_across_the_antimeridian_are_111_metres_east(name):
    trk = tracker(name)
    trk.update("a", 0, lat=0, lon=179.9995, std=0.01)
    posterior = trk.update("a", 10, lat=0, lon=-179.9995, std=0.01)
    assert posterior.outcome == Outcome.APPLIED
    assert miss(posterior.mean, -179.9995, 0) < 0.05
    assert (posterior.mean["speed"], posterior.mean["course"]) == pytest.approx((11.132, 90), rel=0.1)


@pytest.mark.parametrize(("lon", "lat", "course"), [(170, 60, 70), (10, 80, 0), (-40, -75, 178), (30, 10, 200)])
def test_an_aircraft_climbs_along_3000_km_of_a_geodesic(lon, lat, course):
    aircraft = tracker("aircraft")
    for t in range(0, 12_000, 20):
        *place, heading = WGS84.fwd(lon, lat, course, 250 * t, return_back_azimuth=False)
        values = {"lon": place[0], "lat": place[1], "alt": 500 + t, "speed": 250, "course": heading % 360, "climb": 1}
        posterior = aircraft.update("a", t, **values)
        assert posterior.n == t // 20 + 1
        if t > 200:
            ahead = posterior.predictions[0].mean
            assert miss(posterior.mean, *place) < 0.1
            assert (posterior.mean["alt"], posterior.mean["climb"], ahead["alt"]) == pytest.approx(
                (500 + t, 1, 530 + t), abs=0.1
            )
            assert miss(ahead, *WGS84.fwd(lon, lat, course, 250 * (t + 30))[:2]) < 0.1 * posterior.predictions[0].r95


def test_a_height_does_not_change_what_is_known_of_the_level_track():
    sensors = {"height": {"model": "altitude", "std": 3}}
    level, high = tracker("geodetic"), tracker("geodetic", motion={"dimensions": 3, "climb_noise": 4}, sensors=sensors)
    rng = np.random.default_rng(0)
    for t in range(30):
        fix = {"lat": 89.9 + rng.normal(0, 1e-4), "lon": 0.2 * t}
        flat, full = level.update("a", 4 * t, **fix), high.update("a", 4 * t, **fix, alt=rng.normal(100, 3))
    np.testing.assert_allclose(full.cov[np.ix_([0, 1, 3, 4], [0, 1, 3, 4])], flat.cov, atol=1e-8)
    assert {name: full.mean[name] for name in flat.mean} == pytest.approx(flat.mean)
    assert full.cov[5, 5] > 20 * full.cov[4, 4]


def test_until_a_height_comes_the_radius_is_level():
    aircraft = tracker("aircraft")
    for t in range(5):
        assert aircraft.update("a", t, lat=50, lon=1 + t * 1e-3).r95 < 200
    posterior = aircraft.update("a", 5, lat=50, lon=1.005, alt=9000)
    assert posterior.mean["alt"] == pytest.approx(9000)
    assert posterior.r95 < 50
