"""The mathematics of association, against enumeration and other derivations."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import spatial, stats

from engine.association import tree
from engine.association.assignment import MOST_ASSIGNED, assign
from engine.association.marginals import Links, find_marginals, propagate
from engine.association.views import HEADING, LOOK_SIZE, Views, chance_in_view
from engine.jit import entry
from tests.scans import scanner, see


def linked(weights):
    """From a (track, detection) matrix with zeros where there is no link."""
    track, detection = np.nonzero(weights)
    links = Links.create(*weights.shape, len(track))
    links.track[:], links.detection[:], links.weight[:] = track, detection, weights[track, detection]
    links.first[:] = np.searchsorted(track, np.arange(len(weights) + 1))
    find_marginals(links, *weights.shape)
    return links


def chances(links, shape):
    matrix = np.zeros(shape)
    matrix[links.track, links.detection] = links.chance
    return matrix


def events(weights):
    for choice in itertools.product(*([None, *np.flatnonzero(row)] for row in weights)):
        pairs = [(track, detection) for track, detection in enumerate(choice) if detection is not None]
        if len({detection for _, detection in pairs}) == len(pairs):
            yield pairs


def brute_force(weights):
    sums, total = np.zeros(weights.shape), 0.0
    for pairs in events(weights):
        total += (weight := math.prod(weights[pair] for pair in pairs))
        for pair in pairs:
            sums[pair] += weight
    return sums / total, math.log(total)


def random_weights(rng, tracks, detections, share=0.7):
    return np.exp(rng.normal(1, 4, (tracks, detections))) * (rng.uniform(size=(tracks, detections)) < share)


def assert_exact(links, weights):
    expected, evidence = brute_force(weights)
    np.testing.assert_allclose(chances(links, weights.shape), expected, atol=1e-9)
    np.testing.assert_allclose(links.missed, 1 - expected.sum(axis=1), atol=1e-9)
    np.testing.assert_allclose(links.free, 1 - expected.sum(axis=0), atol=1e-9)
    assert links.evidence.sum() == pytest.approx(evidence, abs=1e-8)


@given(st.integers(0, 5), st.integers(0, 5), st.integers(0, 10**6), st.sampled_from([0.3, 0.7, 1]))
def test_small_clusters_have_the_marginals_of_brute_force(tracks, detections, seed, share):
    weights = random_weights(np.random.default_rng(seed), tracks, detections, share)
    assert_exact(linked(weights), weights)


def test_six_tracks_and_six_detections_in_one_gate_are_still_exact():
    weights = random_weights(np.random.default_rng(1), 6, 6, 1)
    assert_exact(linked(weights), weights)


@pytest.mark.parametrize("seed", range(6))
def test_a_tree_too_large_to_enumerate_is_exact_too(seed):
    rng, weights = np.random.default_rng(seed), np.zeros((13, 5))
    weights[range(4), range(1, 5)] = 1
    weights[range(13), [0, 1, 1, 2, *rng.integers(0, 5, 9)]] = 1
    weights *= np.exp(rng.normal(2, 4, weights.shape))
    links = linked(weights)
    assert not links.cluster[:13].any()
    assert_exact(links, weights)


def test_two_close_targets_get_the_doubt_that_belief_propagation_would_lose():
    weights = np.array([[2e4, 1e4], [1e4, 2e4]])
    links = linked(weights)
    assert links.chance[0] == pytest.approx(0.8, abs=1e-3)
    propagate(links, np.arange(2), np.arange(4), 200)
    assert links.chance[0] > 0.99


def by_permanents(weights):
    """Exact marginals where brute force is too slow, from the sums over each subset of the detections."""

    def total(rows):
        sums, subsets = np.eye(1, 2 ** rows.shape[1])[0], np.arange(2 ** rows.shape[1])
        for row in rows:
            sums = sums + sum(weight * sums[subsets ^ 1 << j] * (subsets >> j & 1) for j, weight in enumerate(row))
        return sums

    subsets = np.arange(2 ** weights.shape[1])
    others = [total(np.delete(weights, track, axis=0)) for track in range(len(weights))]
    left = [[sums[subsets >> j & 1 == 0].sum() for j in range(weights.shape[1])] for sums in others]
    return weights * left / total(weights).sum()


@pytest.mark.parametrize(("spacing", "bound"), [(1, 0.03), (2, 0.08), (3, 0.1)])
def test_large_loops_give_proper_chances_near_the_exact_ones(spacing, bound):
    """Nine targets on a grid, so many standard deviations apart."""
    rng, worst = np.random.default_rng(spacing), []
    small = random_weights(rng, 4, 4)
    np.testing.assert_allclose(by_permanents(small), brute_force(small)[0])
    for _ in range(30):
        tracks = spacing * np.array([*itertools.product(range(3), repeat=2)])
        squared = spatial.distance.cdist(tracks, rng.normal(tracks), "sqeuclidean")
        weights = 1000 * np.exp(-squared / 2) * (squared < 23)
        found = chances(links := linked(weights), weights.shape)
        np.testing.assert_allclose(found.sum(axis=1) + links.missed, 1)
        np.testing.assert_allclose(found.sum(axis=0) + links.free, 1, atol=0.05)  # it stops before it settles
        worst += abs(found - by_permanents(weights)).max(axis=1).tolist()
    print(f"{spacing} apart, a track's largest error: mean {np.mean(worst):.3f}, at most {max(worst):.3f}")
    assert 1e-6 < np.mean(worst) < bound


@pytest.mark.parametrize("seed", range(10))
def test_the_assignment_is_the_best_of_all_events(seed):
    weights = random_weights(np.random.default_rng(seed), 5, 5, 0.4)
    assign(links := linked(weights), 5)
    best = max(events(weights), key=lambda pairs: sum(math.log1p(weights[pair]) for pair in pairs))
    assert list(zip(*np.nonzero(chances(links, weights.shape)), strict=True)) == best


def test_a_cluster_too_large_to_assign_keeps_its_marginals():
    count = MOST_ASSIGNED + 1
    weights = 100 * np.eye(count) + np.eye(count, k=1)
    assign(links := linked(weights), count)
    assert np.array_equal(links.chance, linked(weights).chance)


@entry
def _search_all(index, count, queries, limit, distances):
    tree.build(index, count)
    for row in range(len(queries)):
        for found in range(tree.search(index, count, queries[row], limit)):
            distances[row, found] = tree.squared_distance(queries[index.found[found]], queries[row])


@pytest.mark.parametrize("shape", ["cloud", "line", "lattice", "one place"])
@pytest.mark.parametrize("count", [1, 9, 1000])
def test_the_tree_finds_what_scipys_does(shape, count):
    points = np.random.default_rng(count).uniform(0, 10, (count, 3))
    points = {"cloud": points, "line": points * [0, 1, 0], "lattice": points // 3, "one place": 0 * points}[shape]
    index, distances = tree.Tree.create(count), np.full((count, tree.NEAREST), np.inf)
    index.points[:] = np.column_stack([points, range(count)])
    _search_all(index, count, points, 1.5**2, distances)
    expected = spatial.KDTree(points).query(points, tree.NEAREST, distance_upper_bound=1.5)[0]
    np.testing.assert_allclose(np.sqrt(distances), expected)


@pytest.mark.parametrize("position", [(0, 50), (60, 75), (90, 2), (-40, 45), (0, -50), (0, 99), (71, 30)])
def test_the_chance_of_being_in_view_is_that_of_monte_carlo(position):
    limits = np.array([[[-np.inf, 70], [-np.inf, np.inf], [-np.inf, np.inf], [20, 100], [-60, 70]]])
    look = np.zeros(LOOK_SIZE)
    look[HEADING] = 20
    x, y = (position + np.random.default_rng(0).normal(0, 2, (100_000, 2))).T
    bearing, distance = np.degrees(np.arctan2(x, y)), np.hypot(x, y)
    inside = (x < 70) & (distance > 20) & (distance < 100) & (bearing > -40) & (bearing < 90)
    found = chance_in_view(Views(limits, np.ones(1), np.ones(1)), look, np.array(position, float), 2, 2.0)
    assert found == pytest.approx(inside.mean(), abs=0.01)


@pytest.mark.parametrize("polar", [False, True])
def test_one_track_in_clutter_follows_the_integrated_pda(polar):
    """Its existence and moments, from the textbook's equations on the posterior before."""
    at, std, chance, density, lifetime = np.array([-3000.0, -4000]), 2.0, 0.8, 1e-3, 50
    sensor = {"model": "range_bearing", "std": [std, math.degrees(std / 5000)]} if polar else {"std": std}
    tracker = scanner(sensor=sensor | {"detection": chance, "clutter": density}, scans={"lifetime_seconds": lifetime})

    def scan(t, points):
        east, north = (np.array(points) - at).T
        if polar:
            return tracker.scan(t, at=at, range=np.hypot(east, north), bearing=np.degrees(np.arctan2(east, north)))
        return see(tracker, t, points)

    for t in range(40):
        tracks = scan(t, [[0.1 * (t - 40), 0]])
    [before], points = tracks, np.array([[3.0, 1], [-2, 4]])
    F = np.kron([[1, 1], [0, 1]], np.eye(2))
    mean = F @ [*before.mean.values()]
    cov = F @ before.cov @ F.T + 0.05 * np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2))
    S, prior = cov[:2, :2] + std**2 * np.eye(2), before.existence * math.exp(-1 / lifetime)
    gain, ratios = cov[:, :2] @ np.linalg.inv(S), chance * stats.multivariate_normal(mean[:2], S).pdf(points) / density
    total = 1 - chance + ratios.sum()
    betas, residuals = ratios / total, points - mean[:2]
    combined = betas @ residuals
    spread = (residuals.T * betas) @ residuals - np.outer(combined, combined)
    [after] = scan(40, points)
    assert 1 - after.existence == pytest.approx(1 - prior * total / (1 - prior + prior * total), rel=5e-3)
    np.testing.assert_allclose([*after.mean.values()], mean + gain @ combined, atol=5e-3)
    np.testing.assert_allclose(after.cov, cov + gain @ (spread - betas.sum() * S) @ gain.T, atol=5e-3)
