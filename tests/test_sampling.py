"""How far particles are from the exact filter, and what keeps a cloud alive."""

import numpy as np
import pytest

from tests.support import build, tracker, vector, wander

TEXTBOOK = {
    "kind": "particle",
    "proposal": "bootstrap",
    "resampling": "multinomial",
    "resample_below": 1,
    "regularise": False,
}


def squared_errors(steps, runs, **section):
    """Of the mean against the exact filter's, (step, run)."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=steps).cumsum() + rng.normal(size=steps)
    exact, clouds = tracker("walk"), tracker("walk", filter=TEXTBOOK | section, targets={"capacity": runs})
    errors = np.zeros((steps, runs))
    for t in range(steps):
        clouds.update_many(np.arange(runs), t, x=x[t])
        errors[t] = np.subtract(
            [clouds.posterior(run).mean["x"] for run in range(runs)], exact.update(0, t, x=x[t]).mean["x"]
        )
    return errors**2


def test_the_mean_square_error_falls_as_one_over_n():
    counts = [100, 400, 1600, 6400]
    errors = [squared_errors(50, 60, particles=count).mean() for count in counts]
    slope = np.polyfit(np.log(counts), np.log(errors), 1)[0]
    print(f"slope {slope:.2f}, N * MSE {np.multiply(counts, errors).round(2)}")
    assert slope == pytest.approx(-1, abs=0.1)


def test_over_10000_steps_the_error_of_sisr_holds_and_that_of_sis_grows():
    sisr, sis = (squared_errors(10_000, 4, particles=500, resample_below=below) for below in (1, 0))
    early, late = (
        np.median(sisr[:2000].reshape(20, -1).mean(axis=1)),
        np.median(sisr[-2000:].reshape(20, -1).mean(axis=1)),
    )
    print(f"SISR {early:.4f} then {late:.4f}; SIS {sis[:10].mean():.3f} then {sis[-2000:].mean():.0f}")
    assert late < 1.3 * early < 0.01
    assert sis[-2000:].mean() > 100 * sis[:10].mean()


@pytest.mark.parametrize("section", [TEXTBOOK, TEXTBOOK | {"resampling": "systematic"}, {"kind": "particle"}], ids=str)
@pytest.mark.parametrize("name", ["walk", "plane"])
def test_the_reported_monte_carlo_error_is_the_spread_between_runs(name, section):
    rng, runs = np.random.default_rng(1), 150
    clouds, ratios = tracker(name, filter=section, targets={"capacity": runs}), []
    for t in range(60):
        clouds.update_many(
            np.arange(runs), t, **{axis: t / 2 + rng.normal() for axis in ("xy" if name == "plane" else "x")}
        )
        posteriors = [clouds.posterior(run) for run in range(runs if t >= 30 else 0)]
        if posteriors:
            ratios.append(
                np.sqrt(np.mean([p.mc_error["x"] ** 2 for p in posteriors]) / np.var([p.mean["x"] for p in posteriors]))
            )
    assert 0.75 < np.mean(ratios) < 1.3
    assert 1 <= posteriors[0].ess <= 1000


@pytest.mark.parametrize(
    ("std", "density", "gap"), [(0.01, 0.05, 0), (5, 1e-7, 0), (1, 0.05, 3600)], ids=["precise", "slow", "gap"]
)
def test_by_default_a_cloud_survives_where_the_textbook_filter_collapses(std, density, gap):
    rng, targets = np.random.default_rng(2), 50
    t, path = wander(rng, targets, 200, density)
    t[100:] += gap
    fixes = path + std * rng.normal(size=path.shape)

    def coverage(section):
        sections = {
            "motion": {"noise": density},
            "sensors": {"fix": {"model": "position", "std": std}},
            "targets": {"capacity": targets},
        }
        clouds, held = tracker("plane", filter=section, **sections), []
        for k in range(200):
            clouds.update_many(np.arange(targets), t[k], x=fixes[k, :, 0], y=fixes[k, :, 1])
            posteriors = map(clouds.posterior, range(targets if k >= 130 else 0))
            held += [np.linalg.norm(vector(p)[:2] - path[k, int(p.id)]) <= p.r95 for p in posteriors]
        return np.mean(held)

    assert coverage(TEXTBOOK) < 0.6
    assert 0.88 <= coverage({"kind": "particle"}) <= 0.99


def test_one_range_starts_a_ring_that_later_ones_close():
    tag = build(
        motion={"model": "random_walk", "noise": 0.01}, sensors={"s": {"model": "range", "std": 0.1, "height": 1}}
    )
    anchors, truth = np.array([[0, 0, 3], [40, 0, 3], [0, 40, 3]]), np.array([12, 25, 1])
    rng, held = np.random.default_rng(3), []
    for id in range(100):
        ranges = np.linalg.norm(truth - np.tile(anchors, (5, 1)), axis=1) + rng.normal(0, 0.1, 15)
        found = [tag.update(id, k / 10, at=anchors[k % 3], range=ranges[k]) for k in range(15)]
        assert found[0].cov.trace() == pytest.approx(12**2 + 25**2, rel=0.03)
        assert found[-1].r95 < 0.3
        held.append(np.linalg.norm(vector(found[-1]) - truth[:2]) <= found[-1].r95)
    assert np.mean(held) >= 0.9


def test_a_wide_ring_gives_way_to_a_sharp_fix():
    sensors = {"far": {"model": "range", "std": 3, "at": [0, 2000]}, "fix": {"model": "position", "std": 2}}
    tag = build(motion={"model": "constant_velocity", "noise": 0.1}, sensors=sensors, filter={"kind": "particle"})
    for id in range(30):
        tag.update(id, 0, range=2000)
        posterior = tag.update(id, 1, x=0, y=0)
        assert np.linalg.norm(vector(posterior)[:2]) < 2
        assert 3.5 < posterior.r95 < 6.5


@pytest.mark.parametrize("density", [1, 1e-4])
def test_smoothed_particles_come_near_the_exact_smoother(density):
    rng = np.random.default_rng(4)
    t, path = (each[:, 0] for each in wander(rng, 1, 600, density))
    x, y = (path + rng.normal(size=path.shape)).T
    sections = {"motion": {"noise": density}, "targets": {"capacity": 1}}
    exact, cloud = (
        tracker("plane", filter={"kind": kind}, **sections).smooth(t, x=x, y=y) for kind in ("kalman", "particle")
    )
    exact_miss, miss = (np.linalg.norm(each.mean[:, :2] - path, axis=1) for each in (exact, cloud))
    assert miss.mean() < 1.25 * exact_miss.mean()
    assert np.mean(miss <= cloud.r95) > 0.88


def test_one_bearing_or_strength_starts_a_track_too():
    motion = {"model": "random_walk", "noise": 0.01}
    ray = build(motion=motion, sensors={"s": {"model": "bearing", "std": 0.1, "reach": 300}}).update("a", 0, bearing=90)
    ring = build(motion=motion, sensors={"s": {"model": "rssi", "std": 0.1, "power": -40}}).update("a", 0, rssi=-60)
    assert vector(ray) == pytest.approx([200, 0], abs=7)
    assert ring.cov.trace() == pytest.approx(100, rel=0.03)


@pytest.mark.parametrize(("anchors", "steps"), [([[0, 0]], 80), ([[0, 0], [40, 0]], 200)], ids=["ring", "mirror"])
def test_a_cloud_keeps_most_of_a_doubt_that_the_readings_cannot_settle(anchors, steps):
    rng, targets = np.random.default_rng(5), 60
    sections = {"motion": {"model": "constant_velocity", "noise": 0.05}, "start": {"velocity_variance": 1}}
    tags, held = build(**sections, sensors={"s": {"model": "range", "std": 0.1}}), []
    position, velocity = rng.uniform(10, 30, (targets, 2)), rng.normal(size=(targets, 2))
    for k in range(steps):
        kick = rng.normal(0, np.sqrt(0.05 / 4), velocity.shape)
        position, velocity, at = position + (velocity + kick / 2) / 4, velocity + kick, anchors[k % len(anchors)]
        tags.update_many(
            np.arange(targets), k / 4, at=at, range=np.linalg.norm(position - at, axis=1) + rng.normal(0, 0.1, targets)
        )
        if k >= 10 and k % 5 == 0:
            held += [
                np.linalg.norm(vector(p)[:2] - position[int(p.id)]) <= p.r95
                for p in map(tags.posterior, range(targets))
            ]
    print(f"coverage {np.mean(held):.2f}")
    assert np.mean(held) > 0.6
