"""The chance of being in a zone, against Monte Carlo; and how zones are read."""

import json

import numpy as np
import pyproj
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from engine.filters.kalman.reckoning import LOG_SIZE
from tests.support import build, config, example, tracker
from tracker import ConfigError, Tracker
from tracker.config.load import load_config
from tracker.config.shapes import build_shapes
from tracker.publish.columns import Listed, Named, NameList, rows
from tracker.publish.encoding import encode_each

EARTH = pyproj.Geod(ellps="WGS84")
BAY = [[0, 0], [60, 0], [60, 50], [45, 50], [45, 10], [15, 10], [15, 50], [0, 50]]
ZONES = {
    "bay": {"polygon": BAY[::-1]},
    "buoy": {"x": 20.0, "y": 5.0, "radius": 8.0},
    "wide": {"x": -3000.0, "y": 0.0, "radius": 3010.0},
    "ring": {"polygons": [[[[-20, -20], [40, -25], [35, 40], [-15, 30]], [[0, 0], [20, 0], [10, 20]]]]},
}
DRAWS = np.random.default_rng(0).normal(size=(200_000, 2))


def shares_inside(x, y, weights=None):
    """By shapely, and for circles by distance."""
    inside = {
        "bay": shapely.contains_xy(shapely.Polygon(BAY), x, y),
        "ring": shapely.contains_xy(shapely.Polygon((rings := ZONES["ring"]["polygons"][0])[0], rings[1:]), x, y),
    } | {name: np.hypot(x - own["x"], y - own["y"]) <= own["radius"] for name, own in ZONES.items() if "x" in own}
    return {name: np.average(own, weights=weights) for name, own in inside.items()}


def assert_agree(found, expected, within=0.005):
    assert {name: found.get(name, 0) for name in expected} == pytest.approx(expected, abs=within)


@given(st.floats(-20, 70), st.floats(-20, 60), st.floats(-2, 2), st.floats(-1.5, 1.5), st.floats(-0.995, 0.995))
def test_a_gaussian_of_any_shape(x, y, size, aspect, correlation):
    east, north = 10.0**size, 10.0 ** (size + aspect)
    cov = np.array([[east**2, correlation * east * north], [correlation * east * north, north**2]])
    trk = build(
        motion={"model": "random_walk", "noise": 1.0},
        sensors={"fix": {"model": "position", "covariance": cov.tolist()}},
        targets={"capacity": 1},
        zones=ZONES,
    )
    points = [x, y] + DRAWS[:50_000] @ np.linalg.cholesky(cov).T
    assert_agree(trk.update("a", 0, x=x, y=y).zones, shares_inside(*points.T), 0.01)


def test_each_forecast_has_its_own():
    trk = tracker("plane", zones=ZONES, output={"horizons": [5, 20]})
    for t in range(10):
        posterior = trk.update("a", t, x=t - 15.0, y=4.0)
    for each in posterior, *posterior.predictions:
        points = [each.mean["x"], each.mean["y"]] + DRAWS @ np.linalg.cholesky(each.cov[:2, :2]).T
        assert_agree(each.zones, shares_inside(*points.T))
    assert "buoy" not in posterior.zones
    assert 0.1 < posterior.predictions[1].zones["buoy"] < 0.9


def test_the_modes_of_a_forecast_count_apart():
    """Half stays where it is and half goes on, so that little is in between, where one Gaussian would have most."""
    trk = build(
        motion={"model": "constant_velocity"},
        modes={"stopped": {"model": "random_walk", "noise": 0.5}, "going": {"noise": 0.003}},
        chain={"transition": [[0.5, 0.5], [0.5, 0.5]]},
        start={"mean": [2, 5, 4, 0], "variance": [4, 4, 0.01, 0.01]},
        sensors={"fix": {"model": "position", "std": 1e6}},
        zones=ZONES,
    )
    state = trk.update("a", 0, x=2, y=5)._snapshot[4:]
    forecast, means = trk.posterior("a").predict(10), np.reshape(state[: -2 - LOG_SIZE], (2, -1))[:, :4]
    # Mixed first, both modes begin from the moments of the whole.
    mixed = trk.posterior("a")
    F, start = np.array([[1, 0, 10, 0], [0, 1, 0, 10]]), means.mean(axis=0)
    laws = (start[:2], mixed.cov[:2, :2] + 5 * np.eye(2)), (F @ start, F @ mixed.cov @ F.T + np.eye(2))
    points = np.vstack([mean + DRAWS @ np.linalg.cholesky(cov).T for mean, cov in laws])
    assert_agree(forecast.zones, shares_inside(*points.T))
    alike = [*forecast.mean.values()][:2] + DRAWS @ np.linalg.cholesky(forecast.cov[:2, :2]).T
    assert abs(shares_inside(*alike.T)["wide"] - forecast.zones["wide"]) > 0.05


def test_a_ring_of_particles_counts_as_it_lies():
    trk = build(
        motion={"model": "random_walk", "noise": 0.1},
        sensors={"anchor": {"model": "range", "std": 0.5, "at": [20, 5]}},
        filter={"particles": 100_000},
        targets={"capacity": 1},
        zones=ZONES,
    )
    angle, distance = np.arctan2(*DRAWS.T), 15 + 0.5 * DRAWS[::-1, 0]
    found = trk.update("a", 0, range=15).zones
    assert_agree(found, shares_inside(20 + distance * np.cos(angle), 5 + distance * np.sin(angle)), 0.01)
    assert "buoy" not in found


@pytest.mark.parametrize(("lat", "lon"), [(0, 180), (60, 25), (-78, -179.9999)])
@pytest.mark.parametrize("horizon", [0, 60])
def test_on_the_earth(lat, lon, horizon):
    east, north = (0.002 * np.array([-1, 1, 1, 0.1]) / np.cos(np.radians(lat)), 0.001 * np.array([-1, -1, 1, 0.3]))
    corners = np.column_stack([(lon + east + 180) % 360 - 180, lat + north])
    far_lon, far_lat, _ = EARTH.fwd(lon, lat, 70, 50_000)
    zones = {"quay": {"polygon": corners.tolist()}, "range": {"lat": far_lat, "lon": far_lon, "radius": 50_030.0}}
    trk = build(
        motion={"model": "constant_velocity", "noise": 0.01},
        sensors={"fix": {"model": "lat_lon", "std": 60.0}, "velocity": {"model": "speed_course", "std": 0.5}},
        zones=zones,
    )
    from_lon, from_lat, back = EARTH.fwd(lon, lat, 250, 100 * horizon + 1)
    found = trk.update("a", 0, lat=from_lat, lon=from_lon, speed=100, course=back).predict(horizon)
    x, y = (DRAWS @ np.linalg.cholesky(found.cov[:2, :2]).T).T
    centre = np.full(len(x), found.mean["lon"]), np.full(len(x), found.mean["lat"])
    lons, lats, _ = EARTH.fwd(*centre, np.degrees(np.arctan2(x, y)), np.hypot(x, y))
    expected = {
        "quay": shapely.contains_xy(
            shapely.Polygon(np.column_stack([east, north])), (lons - lon + 180) % 360 - 180, lats - lat
        ),
        "range": EARTH.inv(lons, lats, 0 * x + far_lon, 0 * x + far_lat)[2] < 50_030,
    }
    assert all(0.2 < each.mean() < 0.9 for each in expected.values())
    assert_agree(found.zones, {name: each.mean() for name, each in expected.items()})


def test_a_zone_across_the_antimeridian():
    zones = {"strait": {"polygon": [[179, -1], [-179, -1], [-179, 1], [179, 1]]}}
    trk = tracker("ships", zones=zones)
    assert [trk.update(str(lon), 0, lat=0, lon=lon).zones for lon in (179.5, -179.5, 0)] == [{"strait": 1}] * 2 + [{}]
    [shape] = build_shapes(config("ships", zones=zones).zones, geodetic=True)
    parts = shapely.geometry.shape(shape.as_geojson()).geoms
    assert sorted(each.bounds for each in parts) == [(-180, -1, -179, 1), (179, -1, 180, 1)]
    assert all(each.exterior.is_ccw for each in parts)


def test_a_wide_posterior_lists_the_likeliest_sixteen():
    zones = {f"z{k}": {"x": 10.0 * k, "y": 0.0, "radius": 4.0} for k in range(40)}
    assert [*tracker("plane", zones=zones).update("a", 0, x=0, y=0, std=100).zones] == [f"z{k}" for k in range(16)]


def with_file(tmp_path, content):
    (tmp_path / "zones.geojson").write_text(content if isinstance(content, str) else json.dumps(content))
    (path := tmp_path / "ships.toml").write_text('zones_file = "zones.geojson"\n' + example("ships").read_text())
    return path


def feature(name, kind, coordinates, **more):
    return {
        "type": "Feature",
        "properties": {"Name": name} | more,
        "geometry": {"type": kind, "coordinates": coordinates},
    }


def square(lon, size=1.0):
    return [[lon, 0, 5], [lon + size, 0, 5], [lon + size, size, 5], [lon, size, 5], [lon, 0, 5]]


def test_zones_from_geojson_stay_as_they_were_read(tmp_path):
    features = [
        feature("<b>port</b>", "MultiPolygon", [[square(0)], [square(0.5)]]),
        feature("<b>port</b>", "Polygon", [square(10)]),
        feature(7, "Point", [0.2, 0.5], radius=1000),
    ]
    path = with_file(tmp_path, "\ufeff" + json.dumps({"type": "FeatureCollection", "features": features}))
    stored = load_config(path).model_dump(exclude_unset=True)
    (tmp_path / "zones.geojson").unlink()
    trk = Tracker(type(config("ships")).model_validate(stored))
    found = [[*trk.update(str(lon), 0, lat=0.5, lon=lon).zones] for lon in (0.2, 0.75, 10.5, 5)]
    assert found == [["7", "<b>port</b>"], ["<b>port</b>"], ["<b>port</b>"], []]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "zones.geojson: EOF"),
        ({"features": []}, "it has no features"),
        ([], "expected a GeoJSON FeatureCollection"),
        (feature(None, "Polygon", [square(0)]), "feature 1 has no name"),
        (feature("road", "LineString", square(0)), "'road': expected a Polygon"),
        (
            feature("bow", "Polygon", [[[0, 0], [1, 1], [1, 0], [0, 1]]]),
            "'bow': not a valid polygon: Self-intersection",
        ),
        (feature("line", "Polygon", [[[0, 0], [1, 1], [0, 0]]]), "'line': a polygon needs three"),
        (feature("empty", "Polygon", []), "'empty': expected either a polygon"),
        (feature("text", "Polygon", [[["a", 0], [1, 1], [1, 0]]]), "geojson: the zone 'text': .* number, got 'a'"),
        (
            feature("swapped", "Polygon", [[[35, 139], [36, 139], [36, 140]]]),
            "'swapped': expected degrees, the longitude",
        ),
        (feature("pole", "Polygon", [[[0, 80], [120, 80], [-120, 80]]]), "'pole': it goes round a pole"),
        ({"features": [feature(k, "Polygon", [square(0, 1 + k)]) for k in range(17)]}, "more than 16 zones overlap"),
    ],
)
def test_a_broken_zone_is_refused_by_name(tmp_path, content, cause):
    with pytest.raises(ConfigError, match=cause):
        Tracker.from_config(with_file(tmp_path, content))


@pytest.mark.parametrize(
    ("name", "zone", "cause"),
    [
        ("plane", {"lat": 1.0, "lon": 2.0, "radius": 5.0}, "'a': a circle has a radius and x and y"),
        ("ships", {"lat": 1.0, "lon": 2.0}, "'a': expected either a polygon, or a centre and a radius"),
        ("regimes", {"x": 1.0, "y": 2.0, "radius": 5.0}, "a position in 2 or 3 dimensions"),
    ],
)
def test_a_zone_that_does_not_fit_the_model_is_refused(name, zone, cause):
    with pytest.raises(ConfigError, match=cause):
        tracker(name, zones={"a": zone})


def test_lists_of_names_are_written_as_json_just_as_they_are_given_as_maps():
    names, numbers = NameList(["a,b", 'c"\n', "ö"]), np.array([[2, 1], [0, 0], [3, 0]])
    columns = {
        "id": ["x", "y", "z"],
        "zones": Listed(names, numbers, np.array([[1, 0.25], [0, 0], [1e-4, 0]])),
        "inside": Listed(names, numbers),
        "none": Listed(names, numbers[:, :0]),
        "zone": Named(names, numbers[:, 0]),
    }
    expected = [
        {"id": "x", "zones": {'c"\n': 1, "a,b": 0.25}, "inside": ['c"\n', "a,b"], "none": [], "zone": 'c"\n'},
        {"id": "y", "zones": {}, "inside": [], "none": []},
        {"id": "z", "zones": {"ö": 1e-4}, "inside": ["ö"], "none": [], "zone": "ö"},
    ]
    assert [*map(json.loads, encode_each(columns, "json"))] == rows(columns) == expected
