import numpy as np
import pytest
from scipy import integrate, stats

from tests import oracles
from tests.support import build, tracker, vector
from tracker import Outcome
from tracker.simulation import Scene, simulate

GRID = np.linspace(-15, 35, 2501)
WALK = {"model": "random_walk", "dimensions": 1, "noise": 0.5}
PRIOR = {"position": [10], "position_variance": 4}


def on_grid(likelihoods):
    kernel = stats.norm(GRID[:, None], np.sqrt(0.5)).pdf(GRID) * (GRID[1] - GRID[0])
    return oracles.grid_posterior(GRID, stats.norm(10, 2).pdf(GRID), kernel, likelihoods)


@pytest.mark.parametrize(
    ("section", "tolerance"),
    [
        ({"kind": "ekf"}, 0.15),
        ({"kind": "ukf"}, 0.06),
        *[({"kind": "particle", "particles": 100_000, "proposal": each}, 0.03) for each in ("bootstrap", "guided")],
        *[
            ({"kind": "particle", "particles": 100_000, "resampling": each, "resample_below": 1}, 0.03)
            for each in ("stratified", "multinomial", "residual")
        ],
    ],
    ids=str,
)
def test_a_curved_sensor_against_a_fine_grid(section, tolerance):
    rng = np.random.default_rng(0)
    ranges = np.hypot(10 + rng.normal(0, 0.7, 20).cumsum(), 6) + rng.normal(size=20)
    trk = build(motion=WALK, start=PRIOR, sensors={"s": {"model": "range", "std": 1, "at": [0, 6]}}, filter=section)
    filtered, smoothed, loglik = on_grid(stats.norm(np.hypot(GRID, 6)).pdf(ranges[:, None]))
    live, whole = (
        [trk.update("a", t, range=each) for t, each in enumerate(ranges)],
        trk.smooth(np.arange(20), range=ranges),
    )
    found = np.transpose([(p.mean["x"], p.cov[0, 0]) for p in live]), (whole.mean[:, 0], whole.cov[:, 0, 0])
    for (mean, variance), (true_mean, true_variance) in zip(found, (filtered, smoothed), strict=True):
        assert abs((mean - true_mean) / np.sqrt(true_variance)).max() < tolerance
        assert np.sqrt(variance) == pytest.approx(np.sqrt(true_variance), rel=tolerance)
    assert sum(p.loglik for p in live) == pytest.approx(loglik, abs=2 * tolerance)


@pytest.mark.parametrize("section", [{}, {"kind": "particle", "particles": 200_000}], ids=["gaussian", "particles"])
@pytest.mark.parametrize("dof", [1, 4, 100])
@pytest.mark.parametrize("x", [10.5, 16, 2000])
def test_one_heavy_tailed_value_against_a_fine_grid(section, dof, x):
    trk = build(motion=WALK, start=PRIOR, sensors={"s": {"model": "position", "std": 1.5, "dof": dof}}, filter=section)
    (mean, variance), _, loglik = on_grid(stats.t(dof, GRID, 1.5).pdf([[x]]))
    posterior = trk.update("a", 0, x=x)
    assert (posterior.mean["x"], posterior.cov[0, 0]) == pytest.approx((mean[0], variance[0]), rel=0.02)
    assert x > 100 or posterior.loglik == pytest.approx(loglik, abs=0.02)


@pytest.mark.parametrize("kind", ["ekf", "ukf"])
@pytest.mark.parametrize(("predicted", "measured"), [(179, -179), (359, 1), (-1, 361)])
def test_a_residual_across_the_cut_is_two_degrees(kind, predicted, measured):
    def bearing_after(turn):
        angle = np.radians(predicted + turn)
        start = {
            "position": [1000 * np.sin(angle), 1000 * np.cos(angle)],
            "position_variance": (1000 * np.radians(1)) ** 2,
        }
        trk = build(
            motion=WALK | {"dimensions": 2},
            start=start,
            sensors={"s": {"model": "bearing", "std": 1}},
            filter={"kind": kind},
        )
        posterior = trk.update("a", 0, bearing=measured + turn)
        return (np.degrees(np.arctan2(*vector(posterior))) - turn - predicted) % 360, posterior.loglik

    assert bearing_after(0) == pytest.approx((1, stats.norm(0, np.sqrt(2)).logpdf(2)), abs=0.01)
    assert bearing_after(0) == pytest.approx(bearing_after(90), abs=1e-3)


@pytest.mark.parametrize(
    "section", [{"kind": "ukf"}, {"kind": "particle", "particles": 100_000}], ids=["ukf", "particles"]
)
@pytest.mark.parametrize("north", [1000, -1000])
def test_points_on_both_sides_of_the_cut_predict_a_bearing_between_them(section, north):
    start = {"mean": [0, north], "variance": [(1000 * np.radians(1)) ** 2, 0]}
    trk = build(
        motion=WALK | {"dimensions": 2}, start=start, sensors={"s": {"model": "bearing", "std": 0.5}}, filter=section
    )
    posterior = trk.update("a", 0, bearing=360 if north > 0 else -180)
    assert posterior.mean["x"] == pytest.approx(0, abs=0.1)
    assert posterior.loglik == pytest.approx(stats.norm(0, np.hypot(1, 0.5)).logpdf(0), abs=0.01)


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("rate", [0, 1e-7, 6, -100])
@pytest.mark.parametrize("kind", ["ekf", "ukf", "particle"])
def test_a_turn_is_its_differential_equation(axes, rate, kind):
    start = [*[1, 2, 3][:axes], *[10, -4, 1][:axes], rate]

    def slope(_, x):
        return [*x[axes:-1], np.radians(rate) * x[axes + 1], -np.radians(rate) * x[axes], *[0] * (axes - 1)]

    motion = {"model": "coordinated_turn", "dimensions": axes, "noise": 1e-30, "turn_noise": 1e-30}
    sections = {
        "start": {"mean": start, "variance": [0] * len(start)},
        "sensors": {"s": {"model": "position", "std": 1}},
    }
    forecast = build(motion=motion, filter={"kind": kind}, **sections).update("a", 0, x=1).predict(7)
    np.testing.assert_allclose(
        vector(forecast), integrate.solve_ivp(slope, (0, 7), start, rtol=1e-11, atol=1e-11).y[:, -1], atol=1e-7
    )


def distance(point, at):
    return np.linalg.norm(point - np.array(at))


AT, REFERENCE = [5, -3, 2], [-20, 4, 1]
SENSORS = {
    "range": ({}, lambda p: {"range": distance(p, AT)}),
    "bearing": ({}, lambda p: {"bearing": 90 - np.degrees(np.angle(complex(*(p - AT)[:2])))}),
    "range_bearing": (
        {},
        lambda p: (
            SENSORS["range"][1](p)
            | SENSORS["bearing"][1](p)
            | {"elevation": np.degrees(np.arcsin((p - AT)[2] / distance(p, AT)))}
        ),
    ),
    "tdoa": (
        {"reference": REFERENCE, "wave_speed": 343},
        lambda p: {"tdoa": (distance(p, AT) - distance(p, REFERENCE)) / 343},
    ),
    "rssi": ({"power": -40, "exponent": 2.5}, lambda p: {"rssi": -40 - 25 * np.log10(distance(p, AT))}),
}


@pytest.mark.parametrize(
    ("name", "axes"), [(name, axes) for name in SENSORS for axes in (1, 2, 3) if axes > 1 or "bearing" not in name]
)
def test_each_sensor_reads_what_its_definition_says(name, axes):
    (keys, read), point = SENSORS[name], np.array([-7, 11 if axes > 1 else 0, 1.5])
    values = dict([*read(point).items()][:axes])
    section = {"model": name, "std": [1e-3] * len(values)} | keys | ({} if name == "bearing" else {"height": 1.5})
    start = {"mean": point[:axes].tolist(), "variance": [0] * axes}
    fixed, moving = (
        build(motion=WALK | {"dimensions": axes}, start=start, sensors={"s": section | at}) for at in ({"at": AT}, {})
    )
    for posterior in fixed.update("a", 0, **values), moving.update("a", 0, at=AT, **values):
        assert posterior.loglik == pytest.approx(len(values) * stats.norm(0, 1e-3).logpdf(0))


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("kind", ["ekf", "ukf", "particle"])
def test_several_sensors_each_at_its_own_rate_give_an_honest_track(kind, axes):
    sensors = {
        "radar": {"model": "range_bearing", "std": [5, 0.5, 0.5][:axes], "at": [-1500, 0]},
        "beacon": {"model": "range", "std": 3, "at": [0, 2000, 30], "dof": 5},
        "log": {"model": "speed_course", "std": 0.5},
    }
    motion = {"model": "damped_velocity", "dimensions": axes, "noise": 0.3, "time_constant": 30}
    trk, held = build(motion=motion, start={"velocity_variance": 4}, sensors=sensors, filter={"kind": kind}), []
    for observation, truth in simulate(trk._tracking.named, Scene(targets=12, duration=150, extent=500)):
        if int(observation["t"]) % {"radar": 5, "beacon": 1, "log": 3}[observation["sensor"]] == 0:
            posterior = trk.update(**observation)
            held.append(distance(vector(posterior)[:axes], [truth[axis] for axis in "xyz"[:axes]]) <= posterior.r95)
    assert 0.9 <= np.mean(held) <= 0.985


@pytest.mark.parametrize("kind", ["ekf", "ukf"])
def test_a_gaussian_starts_from_a_polar_fix_and_not_from_half_of_one(kind):
    radar = build(
        motion=WALK | {"dimensions": 2},
        sensors={"s": {"model": "range_bearing", "std": [5, 0.5]}},
        filter={"kind": kind},
    )
    assert list(radar.update_many([1, 2], 0, range=1000, bearing=[np.nan, 135])) == [Outcome.NO_FIX, Outcome.STARTED]
    np.testing.assert_allclose(vector(radar.posterior(2)), [707.1068, -707.1068], atol=1e-3)
    np.testing.assert_allclose(
        np.sqrt(np.linalg.eigvalsh(radar.posterior(2).cov)), [5, 1000 * np.radians(0.5)], rtol=1e-5
    )


@pytest.mark.parametrize(
    "sections",
    [
        {"filter": {"kind": "particle"}},
        {"motion": {"model": "coordinated_turn"}},
        {"modes": {"slow": {}, "turning": {"model": "coordinated_turn"}}},
        {},
    ],
    ids=str,
)
def test_each_family_tracks_and_smooths_over_a_pole(sections):
    ships = tracker("geodetic", targets={"capacity": 10}, **sections)
    sightings = list(
        simulate(ships._tracking.named, Scene(targets=1, rate=0.5, duration=600, extent=50, centre=(89.999, 0), seed=1))
    )
    columns = {
        name: np.array([each.observation[name] for each in sightings])
        for name in ("t", "lat", "lon", "speed", "course")
    }
    truth = np.array([[each.truth["lat"], each.truth["lon"]] for each in sightings])

    def misses(means):
        return abs(np.subtract(*((90 - p[:, 0]) * np.exp(1j * np.radians(p[:, 1])) for p in (means, truth)))) * 111_694

    live = misses(np.array([vector(ships.update(**each.observation)) for each in sightings]))
    smoothed = ships.smooth(**columns)
    assert misses(smoothed.mean).mean() < 0.9 * live.mean() < 4
    assert np.mean(misses(smoothed.mean) <= smoothed.r95) > 0.75


def test_the_ukf_is_the_sum_over_all_its_sigma_points():
    """The sensor sees two of four components, and the filter visits only their points."""
    root = np.tril(np.random.default_rng(0).normal(0, 4, (4, 4)))
    mean, cov, noise, seen = np.array([30.0, 20, 1, 2]), root @ root.T, np.diag([1.0, 4.0]), np.array([40.0, 50.0])
    points = mean + 2 * np.vstack([np.zeros(4), root.T, -root.T])
    values = np.column_stack([np.hypot(*points.T[:2]), np.degrees(np.arctan2(*points.T[:2]))])
    weights, expected = np.array([2, *[1 / 8] * 8]), values[1:].mean(axis=0)
    spread = (weights * (values - expected).T) @ (values - expected) + noise
    gain = (weights * (points - mean).T) @ (values - expected) @ np.linalg.inv(spread)
    posterior = build(
        motion={"model": "constant_velocity", "noise": 1.0},
        start={"mean": mean.tolist(), "covariance": cov.tolist()},
        sensors={"radar": {"model": "range_bearing", "std": [1, 2]}},
        filter={"kind": "ukf"},
    ).update("a", t=0, range=seen[0], bearing=seen[1])
    np.testing.assert_allclose(vector(posterior), mean + gain @ (seen - expected), rtol=1e-9)
    np.testing.assert_allclose(posterior.cov, cov - gain @ spread @ gain.T, atol=1e-8)
