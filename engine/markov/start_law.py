"""The law over start states under which independent observations are most likely."""

from typing import NamedTuple

import numpy as np

from engine.parameter import Numbers

TIE = 1e-12
"""Likelihoods that differ by less than this fraction are equal but for rounding."""
_GOAL = 1e-12
_NEGLIGIBLE_SHARE = 1e-11
_RIDGE = 1e-14
_MOST_ITERATIONS = 200


class Mixture(NamedTuple):
    law: Numbers
    residual: float
    """How far the Karush-Kuhn-Tucker conditions are from holding.

    With g the gradient of the weighted mean log-likelihood, they are g = 1 where the law has mass and g ≤ 1
    elsewhere. No law has a mean log-likelihood that is higher by more than the residual.
    """


def most_likely_mixture(likelihoods: Numbers, weights: Numbers | None = None) -> Mixture:
    """Maximise Σ weights[m] log(law · likelihoods[m]) over laws; `likelihoods` is (observation, state).

    Each row may have any scale. States with equal columns share their mass equally.
    """
    weights = np.ones(len(likelihoods)) if weights is None else weights
    if not all(np.isfinite(each).all() and (each >= 0).all() for each in (likelihoods, weights)):
        raise ValueError("likelihoods and weights must be finite and not negative")
    rows, weights = likelihoods[weights > 0], weights[weights > 0] / weights.sum()
    if not (len(rows) and rows.any(axis=1).all()):
        raise ValueError("there must be an observation, and each must be possible from some state")
    rows = rows / rows.max(axis=1, keepdims=True)
    rows[rows < 1e-100] = 0  # They change no sum, and their products would be slow subnormal floats.

    best_in_every_row = rows.min(axis=0) >= 1 - TIE
    if best_in_every_row.any():
        law = best_in_every_row / best_in_every_row.sum()
    else:
        distinct, group, size = np.unique(_first_equal_column(rows), return_inverse=True, return_counts=True)
        law = (_follow_central_path(rows[:, distinct], weights) / size)[group]
    return Mixture(law, _residual(rows, weights, law))


def _residual(rows: Numbers, weights: Numbers, law: Numbers) -> float:
    excess = weights / (rows @ law) @ rows - 1
    return float(np.where(law > 0, abs(excess), excess).max())


def _first_equal_column(rows: Numbers) -> list[int]:
    # Only columns with the same arbitrary weighted sum need comparing in full.
    sums = np.sqrt(np.arange(2, len(rows) + 2)) @ rows
    first = list(range(len(sums)))
    for later, earlier in np.argwhere(np.tril(np.isclose(sums[:, None], sums, rtol=TIE, atol=0), -1)).tolist():
        if first[later] == later and np.allclose(rows[:, later], rows[:, earlier], rtol=TIE, atol=0):
            first[later] = first[earlier]
    return first


def _follow_central_path(rows: Numbers, weights: Numbers) -> Numbers:
    """A primal-dual interior-point method, on max Σ w log(rows · x) - Σ x over x ≥ 0, whose solution sums to 1.

    The bounds x ≥ 0 join the rows as identity rows of weight 0. With u = rows · x and multipliers v, Newton's method
    then solves rowsᵀ v = 1 and u v = w + barrier. Rows of small weight are almost bounds too, and treating both alike
    keeps them from slowing it down.
    """
    states = rows.shape[1]
    terms, targets = np.vstack([rows, np.eye(states)]), np.concatenate([weights, np.zeros(states)])
    x, barrier = np.full(states, 1 / states), 1 / len(terms)
    v = (targets + barrier) / (terms @ x)
    best, step = Mixture(x, np.inf), 0.0
    for _ in range(_MOST_ITERATIONS):
        law = _without_negligible_states(rows, x)
        best = min(best, Mixture(law, _residual(rows, weights, law)), key=lambda mixture: mixture.residual)
        if best.residual <= _GOAL:
            break
        # The barrier falls as fast as the last step could follow it.
        barrier = max(barrier * np.clip((1 - step) ** 2, 0.02, 0.5), 1e-100)
        u = terms @ x
        pull = (targets + barrier) / u
        dx = _solve_gram(terms * np.sqrt(v / u)[:, None], pull @ terms - 1)
        growth = terms @ dx / u
        dv = pull - v - v * growth
        step = 0.995 / max(0.995, -growth.min(), -(dv / v).min())
        x, v = x + step * dx, v + step * dv
    return best.law


def _solve_gram(factor: Numbers, right: Numbers) -> Numbers:
    """Solve factorᵀ factor · x = right, even where a flat optimum makes that singular."""
    gram = factor.T @ factor
    scale = np.sqrt(gram.diagonal())
    return np.asarray(
        np.linalg.solve(gram / scale / scale[:, None] + _RIDGE * np.eye(len(gram)), right / scale) / scale
    )


def _without_negligible_states(rows: Numbers, x: Numbers) -> Numbers:
    """Judged by a state's shares of the rows' likelihoods: a tiny mass may be all that explains a row."""
    law = np.where(x * (1 / (rows @ x) @ rows) > _NEGLIGIBLE_SHARE, x, 0)
    return np.asarray(law / law.sum())
