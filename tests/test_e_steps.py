"""Each E-step against a likelihood derived another way, and the search against a general optimiser."""

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.linalg import expm

from engine.learning.objectives import Sampled
from engine.learning.pool import Pool, predict
from engine.learning.search import Effort, maximise
from engine.readings import SENSOR, TIME, VALUES, blank_readings
from tests import oracles
from tests.support import config, draw, model, wander
from tracker.config.build import build_model
from tracker.config.noise import sensor_number
from tracker.learning.likelihoods import Likelihood
from tracker.learning.problem import Problem
from tracker.learning.unknowns import find_unknowns


def series(t, values, stated=np.nan, sensor=np.nan):
    readings = blank_readings(len(values), len(t))
    readings[TIME], readings[SENSOR] = t, sensor
    readings[VALUES : VALUES + len(values)], readings[VALUES + len(values) :] = values, stated
    return readings


def problem(configured, many, burn_in=0, prior=0.0):
    named = build_model(configured)
    return Problem(Likelihood(named), named, find_unknowns(named, named, {}), Pool.of(many), burn_in, prior)


def objective_of(posed):
    return posed.likelihood.objective(posed.space, posed.pool, posed.burn_in, posed.prior_weight)


def check_against(posed, oracle, step=1e-5, rel=1e-5):
    space = posed.space
    x = space.project(space.start + np.random.default_rng(0).normal(0, 0.2, len(space.start)))
    with np.errstate(invalid="ignore"):
        point = objective_of(posed).at(x)
    slopes = [(oracle(space.values(x + h)) - oracle(space.values(x - h))) / (2 * step) for h in step * np.eye(len(x))]
    assert point.loglik == pytest.approx(oracle(space.values(x)), rel=1e-8)
    assert point.score == pytest.approx(slopes, rel=rel, abs=rel)


@pytest.fixture(scope="module")
def untidy():
    """Series of unlike lengths with gaps, repeated stamps and stated noise, and their dense likelihood."""
    rng, many = np.random.default_rng(0), []
    for length in rng.integers(8, 30, 70):
        t, path = (each[:, 0] for each in wander(rng, 1, length, density=0.5))
        t[5], path[5] = t[4], path[4]
        stated, named = np.where(rng.random(length) < 0.2, 2.0, np.nan), rng.random(length) < 0.3
        values = path.T + rng.normal(size=(2, length)) * np.nan_to_num(stated, nan=3)
        values[1, 1:][rng.random(length - 1) < 0.2] = np.nan
        many.append((t, values, stated, np.where(named, sensor_number("b"), np.nan)))

    def dense(params):
        usual, total = params["sensors.fix.std"], 0.0
        std, bias = params.get("sensors.fix.devices.b.std", usual), params.get("sensors.fix.devices.b.bias", [0, 0])
        for t, values, stated, sensor in many:
            noise = np.where(np.isnan(stated), np.where(np.isnan(sensor), usual, std), stated) ** 2
            for axis, offset in zip(values, bias, strict=True):
                total += oracles.axis_loglik(t, axis - offset * ~np.isnan(sensor), noise, params["motion.noise"], 9.0)
        return total

    return [series(*each) for each in many], dense


def plane(noise, std, **more):
    return config("plane", motion={"noise": noise}, sensors={"fix": {"model": "position", "std": std} | more})


def test_the_kalman_e_step_gives_the_dense_likelihood_and_its_gradient(untidy):
    check_against(problem(plane(0.2, 4, devices={"b": {"bias": [1, -2]}}), untidy[0]), untidy[1], 1e-3, 1e-4)


@pytest.mark.parametrize("start", [(5e-3, 30), (50, 0.3), (5e-3, 0.3), (50, 30), (1e-9, 1e3)])
def test_the_search_climbs_to_the_dense_optimum_from_far_off(untidy, start):
    many, dense = untidy
    climb = problem(plane(*start), many).solve(Effort()).climb
    assert climb.converged
    assert len(climb.trace) < 40
    assert np.all(np.diff(climb.trace) > 0)
    best = optimize.minimize(
        lambda x: -dense({"motion.noise": np.exp(x[0]), "sensors.fix.std": np.exp(x[1] / 2)}),
        climb.end.x,
        method="COBYQA",
        options={"maxfev": 20},
    )
    assert climb.trace[-1] == pytest.approx(-best.fun, abs=1e-4)


def test_standard_errors_are_those_of_the_dense_curvature(untidy):
    many, dense = untidy
    estimate = problem(plane(1, 1), many).solve(Effort())
    at = np.array([*estimate.values.values()])

    def height(point):
        return dense(dict(zip(estimate.values, point, strict=True)))

    steps = 0.01 * np.diag(at)
    curvature = [
        [height(at + a + b) - height(at + a - b) - height(at - a + b) + height(at - a - b) for a in steps]
        for b in steps
    ]
    information = -np.array(curvature) / (4 * np.outer(np.diag(steps), np.diag(steps)))
    assert [*estimate.errors.values()] == pytest.approx(np.sqrt(np.diag(np.linalg.inv(information))), rel=0.005)


def test_the_geodetic_gradient_is_that_of_its_likelihood_near_a_pole():
    rows, _ = draw(config("geodetic"), steps=100, rate=0.2, centre=(89.998, 0), extent=100)
    values = np.array([rows[name] for name in ("lat", "lon", "speed", "course")])
    values[3, ::3], values[:2, 1::7] = np.nan, np.nan
    posed = problem(config("geodetic"), [series(rows["t"], values)])
    check_against(posed, lambda params: predict(posed.likelihood.filter(params), posed.pool).sum(), 1e-4, 1e-4)


CHAINS = {
    "steps": {"transition": [[0.7, 0.2, 0.1], [0.3, 0.4, 0.3], [0.1, 0.1, 0.8]]},
    "zeros": {"transition": [[0.99, 0.01, 0], [0, 0.98, 0.02], [0.01, 0.02, 0.97]], "start": [0.5, 0.5, 0]},
    "rates": {"rates": [[0, 0.02, 0.01], [0.3, 0, 0.1], [0.01, 0, 0]]},
}
COVARIANCE = [[1.0, 0.6], [0.6, 2.0]]
EMISSIONS = {
    "gaussian": {"values": ["a", "b"], "mean": [[0, 1], [2, 1], [1, 3]], "std": 1.5},
    "correlated": {"values": ["a", "b"], "mean": [[0, 1], [2, 1], [1, 3]], "covariance": [COVARIANCE] * 3},
    "poisson": {"values": ["a", "b"], "rate": [[1, 2], [3, 1], [2, 2]]},
    "categorical": {
        "values": ["a"],
        "symbols": [0, 1, 2],
        "probabilities": [[0.5, 0.5, 0], [0.2, 0.2, 0.6], [0.3, 0.3, 0.4]],
    },
}


def emission_density(params, state, y, stated):
    seen = ~np.isnan(y)
    own = {key.removeprefix("sensors.s."): value[state] for key, value in params.items()}
    if not seen.any():
        return 1.0
    if "rate" in own:
        return stats.poisson.pmf(y, own["rate"])[seen].prod()
    if "probabilities" in own:
        return own["probabilities"][int(y[0])]
    covariance = own["covariance"] if "covariance" in own else np.diag(own["std"] ** 2)
    usual = ~(stated > 0)
    covariance = covariance * np.outer(usual, usual) + np.diag(np.where(usual, 0, stated**2))
    return stats.multivariate_normal(own["mean"][seen], covariance[np.ix_(seen, seen)]).pdf(y[seen])


@pytest.mark.parametrize(
    ("chain", "emission", "burn_in"),
    [*((chain, "poisson", 0) for chain in CHAINS), *(("steps", emission, 2) for emission in EMISSIONS)],
)
def test_the_chain_e_step_gives_the_likelihood_of_all_paths_and_its_gradient(chain, emission, burn_in):
    rng, section = np.random.default_rng(1), {"model": emission.replace("correlated", "gaussian")} | EMISSIONS[emission]
    times = [np.array([0, 1, 1, 4, 39, 40.0]), np.array([7.0]), np.array([3, 5, 300, 301.0])]
    times = [t * (1.37 if chain == "rates" else 1) for t in times]
    values = [rng.integers(0, 3, (len(section["values"]), len(t))).astype(float) for t in times]
    values[0][0, 3] = values[2][-1, 1] = np.nan
    stated = [rng.choice([np.nan, np.nan, 0, 0.7, 3], each.shape) for each in values]

    def by_paths(params, stop=None):
        total = 0.0
        for t, y, own in zip(times, values, stated, strict=True):
            if chain == "rates":
                generator = params["chain.rates"] - np.diag(params["chain.rates"].sum(axis=1))
                moves = [expm(generator * dt) for dt in np.diff(t[:stop])]
            else:
                moves = [np.linalg.matrix_power(params["chain.transition"], int(dt)) for dt in np.diff(t[:stop])]
            steps = [*zip(y.T, own.T, strict=True)][:stop]
            densities = np.array([[emission_density(params, state, *each) for state in range(3)] for each in steps])
            total += oracles.enumerate_paths(params["chain.start"], moves, densities)[1]
        return total

    hmm = model(chain={"states": list("uvw")} | CHAINS[chain], sensors={"s": section})
    posed = problem(hmm, [series(*each) for each in zip(times, values, stated, strict=True)], burn_in)
    check_against(posed, lambda params: by_paths(params) - (by_paths(params, burn_in) if burn_in else 0))


def test_the_particle_e_step_agrees_with_the_exact_score_and_information():
    rows, _ = draw(config("plane"), targets=2, steps=300)
    many = [series(rows["t"][own], [rows["x"][own], rows["y"][own]]) for own in (rows["ids"] == 0, rows["ids"] == 1)]
    exact = plane(0.1, 1.2)
    sampled = config(
        "plane", motion={"noise": 0.1}, sensors={"fix": {"model": "position", "std": 1.2}}, filter={"kind": "particle"}
    )
    ours, theirs = (problem(each, many) for each in (sampled, exact))
    found, expected = (objective_of(each).at(each.space.start) for each in (ours, theirs))
    assert found.score == pytest.approx(expected.score, rel=0.1)
    ours, theirs = ours.solve(Effort()), theirs.solve(Effort())
    for key, value in theirs.values.items():
        assert ours.values[key] == pytest.approx(value, abs=0.5 * theirs.errors[key])
        assert ours.errors[key] == pytest.approx(theirs.errors[key], rel=0.25)


@pytest.mark.parametrize("accelerate", [True, False])
def test_with_a_prior_the_penalised_likelihood_never_falls(accelerate):
    rows, _ = draw(config("regimes"), steps=300)
    start = config(
        "regimes", sensors={"signal": {"model": "gaussian", "values": ["y"], "mean": [2, 3, 4, 5], "std": 3}}
    )
    climb = problem(start, [series(rows["t"], [rows["y"]])], prior=2.0).solve(Effort(accelerate=accelerate)).climb
    assert np.all(np.diff(climb.trace) > 0)
    assert climb.trace[0] < climb.end.objective < climb.end.loglik
    assert climb.converged
    assert len(climb.trace) < 80 if accelerate else len(climb.trace) > 80


def test_a_misleading_sampled_score_leads_neither_far_down_nor_to_convergence():
    space = problem(config("plane"), [series([0.0], [[0.0], [0.0]])]).space

    def sample(values, variants, seed):
        """The score says that more noise is better, and the height falls with it."""
        rises = [np.log(each["motion.noise"] / values["motion.noise"]) for each in variants]
        return np.full(100, -0.05 * np.log(values["motion.noise"])), np.tile(rises, (100, 1))

    objective = Sampled(space, 0.0, sample)
    climb = maximise(objective, space.start, Effort(iterations=30))
    assert climb.end.loglik > climb.trace[0] - objective.resolution
    assert not climb.converged
