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
