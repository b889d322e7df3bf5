import dataclasses
import itertools
import json
import math
import subprocess
import sys

import numpy as np
import pytest
from numpy.linalg import matrix_power
from numpy.testing import assert_allclose
from scipy.optimize import linprog, minimize
from scipy.special import logsumexp

from engine.markov.start_law import most_likely_mixture
from tests.support import ROOT, TRACKERD, strict_json, trackerd
from tracker import ConfigError, ObservationError, TrackerError, initial_state
from tracker.learning.initial_state import initial_state_from_file

CHAIN = [[0.5, 0.2, 0.3], [0.2, 0.2, 0.6], [0.2, 0.8, 0.0]]
REDUCIBLE = np.array([[0.5, 0.25, 0.25, 0], [0, 1, 0, 0], [0, 0, 0.4, 0.6], [0, 0, 0.7, 0.3]])
EMISSION = np.array([[0.5, 0.5, 0], [0.9, 0, 0.1], [0.2, 0.8, 0], [0.6, 0.4, 0]])


def document(pairs=((1, 1), (3, 2)), **changes):
    observations = [{"step": step, "value": value} for step, value in pairs]
    return json.dumps({"transition": CHAIN, "sampling": "independent", "observations": observations} | changes)


def random_problem(seed, count):
    rng = np.random.default_rng(seed)
    transition, emission = rng.dirichlet(np.full(3, 0.4), 3), rng.dirichlet(np.full(4, 0.6), 3)
    pairs = rng.integers(4, size=(count, 2))
    return transition, emission, pairs, np.array([matrix_power(transition, k) @ emission[:, y] for k, y in pairs])


@pytest.mark.parametrize(
    ("pairs", "initial", "likelihood"),
    [
        ([(1, 1), (3, 2)], [0, 0.208333, 0.791667], "0.164025"),
        ([(1, 1), (2, 1), (3, 2), (4, 1)], [0, 0.740669, 0.259331], "0.0246397"),
    ],
)
def test_worked_examples_by_command_and_library(pairs, initial, likelihood, tmp_path):
    (tmp_path / "in.json").write_text(document(pairs, sampling="Independent"), encoding="utf-8-sig")
    printed = strict_json(trackerd("initial-state", tmp_path / "in.json").stdout)
    assert printed == dataclasses.asdict(initial_state(CHAIN, pairs, sampling="independent"))
    assert [round(mass, 6) for mass in printed["initial"]] == initial
    assert f"{printed['likelihood']:.6g}" == likelihood
    assert printed["initial"][0] == 0
    assert printed["residual"] < 1e-10


def test_stdin_is_read_and_an_error_is_one_line():
    done = subprocess.run([*TRACKERD, "initial-state", "-"], input=document([(1, 3)]), capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "trackerd: error: <stdin>: observations[0].value: expected a state from 0 to 2, got 3\n"


def test_numba_is_not_loaded():
    code = "import sys, engine.markov.ergodicity; from tracker import initial_state; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


@pytest.mark.parametrize("seed", range(4))
def test_one_observation_is_the_linear_program(seed):
    transition, emission, pairs, rows = random_problem(seed, 1)
    oracle = linprog(-rows[0], A_eq=np.ones((1, 3)), b_eq=[1])
    result = initial_state(transition, pairs, emission=emission)
    assert_allclose([*result.initial, result.likelihood], [*oracle.x, -oracle.fun], atol=1e-12)


def test_states_that_tie_but_for_rounding_share_the_mass():
    assert initial_state([[0.3, 0.7, 0], [0.1 + 0.2, 0, 0.7], [0, 0, 1]], [(1, 0)]).initial == [0.5, 0.5, 0]


@pytest.mark.parametrize("seed", range(6))
def test_no_law_on_a_grid_beats_that_for_independent_chains(seed):
    transition, emission, pairs, rows = random_problem(seed, 30)
    grid = np.array([(a, b, 200 - a - b) for a in range(201) for b in range(201 - a)]) / 200
    result = initial_state(transition, pairs, emission=emission, sampling="independent")
    assert result.loglik == pytest.approx(np.log(rows @ result.initial).sum(), abs=1e-11)
    assert result.loglik >= np.log(grid @ rows.T).sum(axis=1).max() - 1e-11


@pytest.mark.parametrize("seed", range(6))
def test_one_path_with_unsorted_and_repeated_steps_matches_enumeration(seed):
    transition, emission, pairs, _ = random_problem(seed, 6)
    by_start = np.zeros(3)
    for path in map(np.array, itertools.product(range(3), repeat=4)):
        by_start[path[0]] += transition[path[:-1], path[1:]].prod() * emission[path[pairs[:, 0]], pairs[:, 1]].prod()
    result = initial_state(transition, pairs, emission=emission, sampling="one-path")
    assert result.initial == np.eye(3)[by_start.argmax()].tolist()
    assert result.likelihood == pytest.approx(by_start.max(), rel=1e-12, abs=0)


def test_a_long_path_keeps_a_state_that_falls_far_behind():
    pairs = [(0, 2)] + [(step, 0) for step in range(1, 3000)]
    result = initial_state(np.eye(2), pairs, emission=[[0.9, 0.1, 0], [0.1, 0.4, 0.5]], sampling="one-path")
    assert (result.initial, result.likelihood) == ([0, 1], 0)
    assert result.loglik == pytest.approx(math.log(0.5) + 2999 * math.log(0.1), rel=1e-13)


def test_huge_steps_keep_the_period_and_the_limit():
    assert initial_state(np.roll(np.eye(3), 1, axis=1), [(1e12, 0)]).initial == [0, 0, 1]
    result = initial_state([[0.9, 0.1], [0.3, 0.7]], [(10**15, 1), (10**12, 0)], sampling="one-path")
    assert result.initial == [0.5, 0.5]
    assert result.likelihood == pytest.approx(0.75 * 0.25, rel=1e-12)


def test_a_huge_stay_among_transient_states_keeps_the_odds_between_them():
    # Staying is twice as likely from state 0 as from state 1, so the likelihood is (1 + p)(1 - p)^(1/3) up to scale.
    transition = [[0.25, 0.5, 0.25], [0.125, 0.25, 0.625], [0, 0, 1]]
    result = initial_state(transition, [(10**12, 0)] * 3 + [(0, 1)], sampling="independent")
    assert_allclose(result.initial, [0.5, 0.5, 0], atol=1e-10)
    assert result.loglik == pytest.approx(3e12 * math.log(0.5), rel=1e-11)


def test_only_states_that_reach_what_was_seen_get_mass():
    result = initial_state(REDUCIBLE, [(1, 0), (4, 3)], sampling="one-path")
    assert (result.transient, result.classes, result.two_stage) == ([0], [[1], [2, 3]], None)
    assert (result.candidates, result.initial) == ([0], [1, 0, 0, 0])
    result = initial_state(REDUCIBLE, [(1, 1), (1, 3), (1, 3)], sampling="independent")
    assert_allclose(result.initial, [0, 1 / 3, 2 / 3, 0], rtol=1e-10)


def test_two_stage_with_one_symbol_can_miss_the_optimum():
    emission = [[0.1, 0.9], [0.6, 0.4], [0.8, 0.2], [0.8, 0.2], [0, 1]]
    transition = [[0, 0, 0.5, 0, 0.5], [0, 1, 0, 0, 0], [0, 0, 0.25, 0, 0.75], [0, 0, 0, 0.6, 0.4], [0, 0, 0, 0, 1]]
    result = initial_state(transition, [(1, 0)], emission=emission)
    assert (result.two_stage.state, result.two_stage.guarantee, result.two_stage.initial) == (2, 0.8, [1, 0, 0, 0, 0])
    assert (result.two_stage.likelihood, result.likelihood) == pytest.approx((0.4, 0.6))


def test_two_stage_scores_several_symbols_from_the_first_step():
    guess = initial_state(REDUCIBLE, [(5, 0), (2, 1), (3, 0)], emission=EMISSION, sampling="one-path").two_stage
    scores = EMISSION[:, 1] * (REDUCIBLE @ EMISSION)[:, 0] * (matrix_power(REDUCIBLE, 3) @ EMISSION)[:, 0]
    assert (guess.state, guess.guarantee) == (0, pytest.approx(scores[0] / scores.sum()))
    assert guess.initial == [1, 0, 0, 0]


def test_two_stage_says_when_it_has_no_answer():
    assert initial_state(np.eye(2), [(1, 0), (2, 1)], emission=np.eye(2), sampling="independent").two_stage is None
    guess = initial_state([[0, 1, 0], [0, 1, 0], [0, 0, 1]], [(1, 0)], emission=[[1, 0], [0, 1], [0.5, 0.5]]).two_stage
    assert dataclasses.astuple(guess) == (0, 1, None, 0, None)


BAD_FILES = [
    (document([]), "observations: expected a list of at least 1, got 0"),
    (document(sampling=None), "sampling: this key is required with several"),
    (document(sampling="both"), "sampling: expected 'independent' or 'one-path', got 'both'"),
    (document(transition=[[0.5, 0.6], [0, 1]]), "transition: .* sum to 1, got 1.1 in row 0"),
    (document(transition=[[0.5, 0.5, 0], [0, 1, 0]]), "transition: expected 2 numbers in row 0, .*square"),
    (document(transition=[[1, 0], [-0.5, 1.5]]), r"transition\[1\]\[0\]: expected greater than or equal to 0"),
    (document(transition=[[math.nan]]), r"transition\[0\]\[0\]: expected a finite number"),
    (document(transition=[[1]] * 513), "transition: expected a list of at most 512, got 513$"),
    (document(emission=[[1]]), "emission: expected 3 rows"),
    (document(emission=[[1], [1], [1, 0]]), "emission: .* in row 2, as in row 0"),
    (document(emission=[[1, 0]] * 3), r"observations\[1\].value: expected a symbol from 0 to 1, got 2"),
    (document([(0, 0), (-1, 0)]), r"observations\[1\].step: expected greater than or equal to 0"),
    (document([(1.5, 0)]), r"observations\[0\].step: expected a valid integer"),
    (document([(1, True)]), r"observations\[0\].value: expected a valid integer"),
    (document([(10**400, 0)]), r"observations\[0\].step: expected less than or equal to"),
    (document(emissions=[]), "emissions: unknown key; expected one of transition, emission, sampling, observations"),
    (document(observations=[{"step": 1, "state": 1}]), r"\[0\].state: unknown key; expected one of step, value"),
    (document([(0, 0), (2, 1), (1, 1)], transition=[[1, 0], [1, 0]]), r"\[1\]: no start state .* 1 at step 2$"),
    (document([(5, 0), (2, 2), (1, 2)], sampling="one-path"), r"\[1\]: no start state .* 2 at step 2 on one path"),
    (document([(1, 0), (1, 1)], sampling="one-path"), r"\[1\]: no start state"),
    ('{"sampling": "one-path", "sampling": "independent"}', "the key 'sampling' is repeated"),
    ("[1, 2]", "json: expected an object"),
    ("step,value", "not valid JSON: .*line 1"),
    ("[" * 100_000, "not valid JSON"),
]


@pytest.mark.parametrize(("text", "complaint"), BAD_FILES, ids=[complaint for _, complaint in BAD_FILES])
def test_a_bad_file_is_refused_with_its_cause(text, complaint, tmp_path):
    (tmp_path / "in.json").write_text(text)
    with (tmp_path / "in.json").open("rb") as file, pytest.raises(TrackerError, match=complaint):
        initial_state_from_file(file)


def test_too_much_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="at most 250000, got 250001"):
        initial_state(CHAIN, [(1, 1)] * 250_001, sampling="one-path")
    with pytest.raises(ConfigError, match="at most 10000 different ones for 500 states"):
        initial_state(np.eye(500), [(step, 0) for step in range(10_001)], sampling="independent")
    with (tmp_path / "in.json").open("w+b") as file:
        file.truncate(65 * 10**6)
        with pytest.raises(ConfigError, match="at most 64 MB"):
            initial_state_from_file(file)


def test_the_library_tells_impossible_observations_from_malformed_ones():
    with pytest.raises(ObservationError, match=r"^observations\[0\]"):
        initial_state([[1, 0], [1, 0]], [{"step": np.int64(1), "value": 1}])


@pytest.mark.parametrize("seed", range(5))
def test_mixture_matches_slsqp_whatever_the_scale_of_its_rows(seed):
    rng = np.random.default_rng(seed)
    rows, weights = rng.random((12, 8)) ** 2, rng.random(12)
    oracle = minimize(
        lambda law: -weights @ np.log(rows @ law),
        np.full(8, 1 / 8),
        method="SLSQP",
        bounds=[(0, 1)] * 8,
        constraints={"type": "eq", "fun": lambda law: law.sum() - 1},
        tol=1e-14,
    )
    law, residual = most_likely_mixture(rows * np.logspace(-300, 300, 12)[:, None], weights)
    assert_allclose(law, oracle.x, atol=1e-5)
    assert ((law == 0) == (oracle.x < 1e-9)).all()
    assert residual < 1e-10


@pytest.mark.parametrize(
    ("rows", "weights", "expected"),
    [
        ([[1, 0, 1, 0.2], [0, 1, 0, 0.2]], [3, 1], [0.375, 0.25, 0.375, 0]),
        ([[1, 0], [0, 1], [0, 0]], [1, 1e-18, 0], [1, 1e-18]),
        ([[2, 1], [2, 3]], [1, 1], [1, 0]),
    ],
    ids=["equal columns", "tiny and zero weights", "no slope at the bound"],
)
def test_mixture_in_closed_form(rows, weights, expected):
    assert_allclose(most_likely_mixture(np.array(rows, float), np.array(weights, float)).law, expected, rtol=1e-10)


@pytest.mark.parametrize("prior", [0, 1e-6])
def test_mixture_of_many_overlapping_states_is_optimal(prior):
    logs = -0.5 * (np.random.default_rng(0).normal(128, 30, (1024, 1)) - np.arange(256)) ** 2 / 25
    law, residual = most_likely_mixture(np.vstack([np.exp(logs), np.eye(256)]), np.repeat([1, prior], [1024, 256]))
    slopes = np.exp(logs - logsumexp(logs, b=law, axis=1, keepdims=True)).sum(axis=0) + (prior and prior / law)
    assert max(residual, slopes.max() / (1024 + 256 * prior) - 1) < 1e-10
    assert law.all() == bool(prior)


@pytest.mark.parametrize("row", [[0, 0], [1, math.nan], [1, -1]])
def test_mixture_refuses_rows_that_are_no_likelihoods(row):
    with pytest.raises(ValueError, match="must be"):
        most_likely_mixture(np.array([[1.0, 2.0], row]))
