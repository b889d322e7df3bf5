import copy

import numba
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from engine.chain import multiply_in_logs
from engine.cpu.pages import empty_matrix
from engine.cpu.tiles import multiply
from engine.filters.kalman.mixture_radius import Mixture, mixture_radius, set_part
from engine.filters.particles.chunks import CHUNK, join, tally
from engine.filters.particles.resampling import Resampling, resample
from engine.filters.radius import cloud_radius, gaussian_radius, gaussian_radius_table
from engine.filters.weights import reweigh
from engine.numerics import elementary
from engine.numerics.random import fill_normal
from engine.structs import Matrix, Struct


def callable_from_python(kernel):
    return numba.njit(lambda *arguments: kernel(*arguments))


by_scheme = callable_from_python(resample)
radius = callable_from_python(gaussian_radius)
normal = callable_from_python(fill_normal)


def test_elementary_functions_agree_with_numpy():
    rng = np.random.default_rng(0)
    exp, log, atan2, sin_cos = (
        np.vectorize(callable_from_python(getattr(elementary, name))) for name in ("exp", "log", "atan2", "sin_cos")
    )
    x = np.append(rng.uniform(-700, 700, 5000), [0, -1e300, -np.inf, np.nan])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(exp(x), np.exp(x), rtol=2e-13)
    x = np.append(10 ** rng.uniform(-300, 300, 5000), rng.uniform(0.5, 2, 5000))
    np.testing.assert_allclose(log(x), np.log(x), rtol=1e-14, atol=1e-15)
    y, x = np.hstack([rng.normal(size=(2, 5000)), [[0, 0, 0, 1, -1, 1], [0, 1, -1, 0, 0, 1]]])
    np.testing.assert_allclose(atan2(y, x), np.arctan2(y, x), rtol=0, atol=1e-14)
    x = rng.uniform(-3, 3, 5000)
    np.testing.assert_allclose(sin_cos(x), [np.sin(2 * np.pi * x), np.cos(2 * np.pi * x)], rtol=0, atol=3e-14)


def test_draws_are_independent_standard_normals():
    draws = np.zeros((2, 4, 100_000))
    for stream in range(2):
        normal(draws[stream], 4, stream, 0, draws.shape[2])
    draws = draws.reshape(8, -1)
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    for moment in draws, draws**2:
        np.testing.assert_allclose(np.corrcoef(np.vstack([moment[:, 1:], moment[:, :-1]])), np.eye(16), atol=0.015)


@example([0.1] * 10, 1, 0)
@given(
    st.lists(st.sampled_from([0.0, 1e-12, 0.1, 1.0, 7.0]), min_size=1, max_size=30).filter(any),
    st.sampled_from([1, 300, CHUNK]),
    st.integers(0, 2**62),
)
def test_systematic_resampling_gives_each_particle_its_share(weights, copies, stream):
    weights = np.repeat(weights, copies) / sum(weights) / copies
    ancestors = np.full(len(weights) + 1, -1)
    by_scheme(Resampling.SYSTEMATIC.value, weights, stream, ancestors, np.zeros((2, len(ancestors))), 1)
    offspring = np.bincount(ancestors[:-1], minlength=len(weights))
    assert len(offspring) == len(weights)
    assert not offspring[weights == 0].any()
    assert np.all(abs(offspring - len(weights) * weights) <= 1 + 1e-9)


@pytest.mark.parametrize("scheme", Resampling)
def test_each_scheme_is_unbiased_and_has_its_own_spread(scheme):
    weights = np.array([0, 0.37, 0.05, 0, 0.21, 0.12, 0.25, 0])
    ancestors, offspring = np.zeros(9, np.int64), []
    for stream in range(8000):
        by_scheme(scheme.value, weights, stream, ancestors, np.zeros((2, 9)), 1)
        offspring.append(np.bincount(ancestors[:8], minlength=8))
    shares, rest = 8 * weights, 8 * weights % 1
    overlaps = np.diff(np.clip(np.append(0, shares.cumsum())[:, None] - np.arange(8), 0, 1), axis=0)
    variance = {
        Resampling.MULTINOMIAL: shares * (1 - weights),
        Resampling.RESIDUAL: rest * (1 - rest / rest.sum()),
        Resampling.STRATIFIED: (overlaps * (1 - overlaps)).sum(axis=1),
        Resampling.SYSTEMATIC: rest * (1 - rest),
    }[scheme]
    assert np.mean(offspring, axis=0) == pytest.approx(shares, abs=0.04)
    assert np.var(offspring, axis=0) == pytest.approx(variance, rel=0.15, abs=1e-12)


@pytest.mark.parametrize("scheme", Resampling)
@pytest.mark.parametrize("weights", [[0, 0, 1, 0], [0.1] * 10, np.repeat([0, 1, 0, 1, 0], 2 * CHUNK) / (4 * CHUNK)])
def test_each_scheme_gives_exactly_n_ancestors_of_some_weight(scheme, weights):
    weights, n = np.array(weights, float), len(weights)
    for stream in range(50):
        ancestors = np.full(n + 1, -1)
        by_scheme(scheme.value, weights, stream, ancestors, np.zeros((2, n + 1)), 1)
        assert ancestors[:n].min() >= 0
        assert weights[ancestors[:n]].all()


def test_reweighing_survives_likelihoods_that_underflow():
    weights, log_likelihood = np.full(2, 0.5), stats.norm(0, [1, 2]).logpdf(100)
    evidence = callable_from_python(reweigh)(weights, log_likelihood)
    assert weights == pytest.approx([0, 1])
    assert evidence == pytest.approx(special.logsumexp(log_likelihood, b=0.5))


def mass_within(r, stds):
    if len(stds) == 1:
        return special.erf(r / stds[0] / np.sqrt(2))

    def slab(x):
        return stats.norm.pdf(x, scale=stds[0]) * mass_within(np.sqrt(r * r - x * x), stds[1:])

    return 2 * integrate.quad(slab, 0, min(r, 9 * stds[0]), epsabs=1e-7)[0]


@pytest.mark.parametrize("stds", [[3], [2, 2], [0.01, 5], [1, 3], [4, 4, 4], [0.1, 1, 2], [1, 1, 9]])
def test_gaussian_radius_holds_95_percent(stds):
    axes = len(stds)
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(axes, axes)))[0]
    cov = np.pad(rotation * np.square(stds) @ rotation.T, (0, 2), constant_values=99)
    r95 = radius(gaussian_radius_table(), cov.ravel(), axes + 2, axes)
    assert mass_within(r95, stds) == pytest.approx(0.95, abs=1e-5)


def test_cloud_radius_is_the_weighted_quantile():
    rng = np.random.default_rng(2)
    distances, weights = rng.lognormal(size=999), rng.dirichlet(np.ones(999))
    expected = np.quantile(distances, 0.95, weights=weights, method="inverted_cdf")
    assert callable_from_python(cloud_radius)(distances**2, weights) == pytest.approx(expected, rel=1e-5)


class Scaled(Struct):
    factor: float
    table: Matrix


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_mixture_radius_holds_95_percent(axes):
    rng, mixture = np.random.default_rng(axes), Mixture.create(3, axes)
    normal = stats.norm.ppf(stats.qmc.Sobol(axes, seed=1).random(2**15)).T
    place, find = callable_from_python(set_part), callable_from_python(mixture_radius)
    for _ in range(40):
        shares, offsets = rng.dirichlet([0.5] * 3), rng.normal(size=(3, axes)) * rng.lognormal(-0.5, 1.5)
        units, stds = np.tril(rng.normal(size=(3, axes, axes)), -1), rng.lognormal(0, 1.5, (3, 1, axes))
        factors = units + np.eye(axes) * stds**2
        found = find(
            mixture, sum(shares[k] * place(mixture, k, shares[k], offsets[k], factors[k], axes) for k in range(3))
        )
        distances = np.linalg.norm(offsets[..., None] + (units + np.eye(axes)) * stds @ normal, axis=1)
        assert shares @ (distances <= found).mean(axis=1) == pytest.approx(0.95, abs=0.002)
    assert find(mixture, sum(place(mixture, k, 1 / 3, np.zeros(axes), 0 * factors[k], axes) for k in range(3))) == 0


def test_tallies_join_to_the_moments_of_all_their_points():
    rng, tallies = np.random.default_rng(3), np.zeros((4, 4, 4))
    points, weights = 1e6 + rng.normal(size=(3, 400)).cumsum(axis=1), rng.random(400) * np.repeat([0, 1, 0, 3], 100)
    tally_from = callable_from_python(tally)
    for chunk, out in enumerate(tallies):
        tally_from(points, 100 * chunk, weights[100 * chunk :], 100, np.zeros((4, 100)), out)
    callable_from_python(join)(tallies, 3)
    np.testing.assert_allclose(tallies[0, 3], [*np.average(points, 1, weights), weights.sum()], rtol=1e-13)
    np.testing.assert_allclose(
        tallies[0, :3, :3] / weights.sum(), np.tril(np.cov(points, aweights=weights, bias=True)), rtol=1e-8
    )


def test_products_of_any_width_are_numpys():
    rng, product, in_logs = np.random.default_rng(4), *map(callable_from_python, (multiply, multiply_in_logs))
    for count in *range(1, 72), 119:
        matrix, vector = rng.random((count, count)) * (rng.random((count, count)) < 0.1), rng.random(count)
        out = np.full(count + 1, -1.0)
        product(matrix, vector, out, count)
        np.testing.assert_allclose(out, [*vector @ matrix, -1], rtol=1e-13)
        logs = np.where(vector < 0.1, -np.inf, -3000 * vector)
        in_logs(matrix, logs, out, np.zeros(count))
        with np.errstate(divide="ignore"):
            np.testing.assert_allclose(out[:-1], special.logsumexp(logs[:, None] + np.log(matrix), axis=0), rtol=1e-13)


def test_compiled_code_shares_a_structs_arrays_but_not_those_of_its_copy():
    @numba.njit
    def scale(struct):
        struct.table[1, 2] *= struct.factor

    original = Scaled(2.5, np.ones((2, 3)))
    duplicate = copy.deepcopy(original)
    scale(original), scale(duplicate), scale(duplicate)
    assert (original.table.sum(), duplicate.table[1, 2]) == (7.5, 6.25)


def test_a_struct_refuses_an_array_that_compiled_code_would_misread():
    with pytest.raises(TypeError):
        Scaled(1.0, np.ones((4, 4))[:, ::2])


@pytest.mark.parametrize(("rows", "columns", "alignment"), [(3, 0, 8), (7, 100, 8), (7, 40_001, 2**21)])
def test_a_large_matrix_begins_on_a_huge_page(rows, columns, alignment):
    matrix = empty_matrix(rows, columns)
    assert (matrix.shape, matrix.flags.c_contiguous, matrix.ctypes.data % alignment) == ((rows, columns), True, 0)
