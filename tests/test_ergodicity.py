import itertools
from fractions import Fraction

import numpy as np
import pytest
from numpy.linalg import matrix_power
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from engine.markov.ergodicity import (
    atar_zeitouni,
    dobrushin,
    doeblin,
    forgetting_bound,
    invariant_laws,
    measured_forgetting,
    observed_forgetting_bound,
)
from engine.markov.wide import Wide


def ring(states):
    return np.roll(np.eye(states), 1, axis=1)


def random_chain(rng, states, density=1.0):
    weights = rng.random((states, states)) * (rng.random((states, states)) < density)
    weights[np.arange(states), rng.integers(states, size=states)] += 0.1
    return weights / weights.sum(axis=1, keepdims=True)


def test_wide_products_match_exact_fractions():
    def exact(wide):
        return np.vectorize(lambda m, e: Fraction(m) * Fraction(2) ** int(e) if m else 0, "O")(*vars(wide).values())

    rng = np.random.default_rng(0)
    left, right = (
        Wide.of(rng.random(shape) * (rng.random(shape) < 0.6), rng.integers(-1500, 0, shape))
        for shape in [(6, 5, 4), (4, 3)]
    )
    expected = exact(left) @ exact(right)
    assert (abs(exact(left @ right) - expected) * 10**15 <= expected).all()


def test_dobrushin_is_one_less_the_least_overlap_of_two_rows():
    rows = np.random.default_rng(0).dirichlet(np.ones(3), 7)
    assert dobrushin(rows) == pytest.approx(
        1 - min(np.minimum(*pair).sum() for pair in itertools.combinations(rows, 2))
    )
    assert (dobrushin(np.eye(1)), dobrushin(np.eye(256))) == (0, 1)


def test_doeblin_matches_trying_each_power():
    rng, found = np.random.default_rng(1), set()
    for _ in range(150):
        chain = random_chain(rng, rng.integers(1, 7), 0.15)
        sums = ((steps, matrix_power(chain, steps).min(axis=0).sum()) for steps in range(1, 40))
        expected = next((each for each in sums if each[1] > 0), None)
        assert doeblin(chain) == (expected and pytest.approx(expected))
        found.add(expected and expected[0])
    assert found > {None, 1, 2, 3, 4, 5}


def test_doeblin_finds_a_high_power_and_one_that_underflows():
    chain = ring(40)
    assert doeblin(chain) is None
    chain[-1, :2] = 0.5
    steps = doeblin(chain).steps
    assert steps > 1400
    assert matrix_power(chain, steps - 1).min(axis=0).sum() == 0 < matrix_power(chain, steps).min(axis=0).sum()
    assert doeblin(np.eye(4) + 1e-200 * ring(4)) == (3, 0)


@pytest.mark.parametrize("seed", range(6))
def test_atar_zeitouni_is_the_largest_feasible_constant(seed):
    chain = np.random.default_rng(seed).dirichlet(np.full(3, 3.0**seed), 4) @ np.eye(3, 4)

    def feasible(epsilon):
        limits = np.vstack([np.tile(epsilon * np.eye(4), (4, 1)), np.tile(-np.eye(4) / epsilon, (4, 1))])
        return linprog(np.zeros(4), limits, np.r_[chain.ravel(), -chain.ravel()], np.ones((1, 4)), [1]).success

    assert feasible(atar_zeitouni(chain) * 0.9999)
    assert not feasible(atar_zeitouni(chain) * 1.0001)


def test_each_recurrent_class_has_its_law():
    chain = np.array([[0.5, 0.25, 0.25, 0], [0, 0.4, 0, 0.6], [0, 0, 1, 0], [0, 0.2, 0, 0.8]])
    assert_allclose(invariant_laws(chain), [[0, 0.25, 0, 0.75], [0, 0, 1, 0]])
    dense = random_chain(np.random.default_rng(0), 9)
    assert_allclose(invariant_laws(dense), matrix_power(dense, 200)[:1], rtol=1e-12)


def test_the_law_of_a_chain_that_almost_never_moves():
    leaving = np.array([1e-20, 2e-20, 1e-250, 4e-20])
    assert_allclose(invariant_laws(np.eye(4) + leaving[:, None] * ring(4)), [1e-250 / leaving], rtol=1e-12)


def test_an_ergodic_ring_seen_by_parity_never_forgets():
    chain = 0.7 * np.eye(4) + 0.3 * ring(4)
    path = (np.random.default_rng(0).random(50) < 0.3).cumsum()
    seen = np.tile(chain, (49, 1, 1)), 1.0 * (path[:, None] % 2 == np.arange(4) % 2)
    assert dobrushin(matrix_power(chain, 4)) < 1
    assert atar_zeitouni(chain) == 0
    assert_allclose([forgetting_bound(0, range(50)), observed_forgetting_bound(*seen), measured_forgetting(*seen)], 2)


def test_measured_forgetting_matches_enumeration_in_a_batch():
    rng = np.random.default_rng(2)
    chains = np.array([[random_chain(rng, 3, 0.7) for _ in range(3)] for _ in range(12)])
    likelihoods = rng.random((12, 4, 3)) * (rng.random((12, 4, 3)) < 0.8)
    expected = np.zeros((12, 4))
    for series, last in np.ndindex(expected.shape):
        joint = np.zeros((3, 3))
        for path in map(np.array, itertools.product(range(3), repeat=last + 1)):
            moves = chains[series, range(last), path[:-1], path[1:]]
            joint[path[0], path[-1]] += moves.prod() * likelihoods[series, range(last + 1), path].prod()
        laws = [row / row.sum() for row in joint if row.any()]
        expected[series, last] = max((abs(a - b).sum() for a in laws for b in laws), default=0)
    assert_allclose(measured_forgetting(chains, likelihoods), expected, atol=1e-14)
    assert_allclose(measured_forgetting(chains[3], likelihoods)[3], expected[3], atol=1e-14)


def test_a_filter_survives_on_a_state_that_was_all_but_ruled_out():
    chain = np.array([[0.5, 0.5, 0], [0, 1, 0], [0, 0, 1]])
    likelihoods = np.array([[1e-200, 1e-100, 1e-200]] * 50 + [[1, 0, 1]])
    assert measured_forgetting(np.tile(chain, (50, 1, 1)), likelihoods)[-1] == pytest.approx(2)


@pytest.mark.parametrize("seed", range(20))
def test_measured_forgetting_is_within_both_bounds(seed):
    rng = np.random.default_rng(seed)
    chain = random_chain(rng, 2 + seed % 4, 0.9)
    shape = (8, 25, len(chain))
    seen = np.tile(chain, (24, 1, 1)), rng.random(shape) ** 4 * (rng.random(shape) < 0.85)
    observed = observed_forgetting_bound(*seen)
    assert (measured_forgetting(*seen) <= observed + 1e-14).all()
    assert (observed <= forgetting_bound(atar_zeitouni(chain), range(25)) + 1e-14).all()


def test_the_bounds_by_hand():
    chain = np.array([[0.5, 0.5, 0], [0.25, 0.4, 0.35], [0.25, 0.4, 0.35]])
    likelihoods = np.array([[0, 0, 1], [1, 2, 0], [1, 1, 1], [0, 3, 0]])
    assert_allclose(observed_forgetting_bound(np.tile(chain, (3, 1, 1)), likelihoods), [2, 1, 1, 0.2])
    assert_allclose(observed_forgetting_bound(np.zeros((0, 3, 3)), likelihoods[:1]), [2])
    assert forgetting_bound(0.5, 2) == 1.125
