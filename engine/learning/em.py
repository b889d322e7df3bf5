"""Expectation-maximisation of variances."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from engine.learning.kalman_pass import COMPONENTS, EXPECTED, SHOWN
from engine.structs import Matrix, Vector

EStep = Callable[[Vector], tuple[float, Matrix]]

_MOST_ITERATIONS = 200
_TOLERANCE = 1e-3
"""The gain in log-likelihood that ends the search: a step of about a twentieth of a standard error."""
_LONGEST_STEP = 100.0
_DIFFERENCE = 1e-4


@dataclass(frozen=True)
class Fit:
    variances: Vector
    stderr: Vector
    """NaN for a variance that the data do not determine."""
    logliks: list[float]
    """The objective at the start and after each iteration."""
    converged: bool


def maximise(expect: EStep, start: Vector, lowest: Vector, highest: Vector, prior_weight: float = 0.0) -> Fit:
    """Raise the likelihood from `start`, to which `prior_weight` imagined disturbances of each kind hold it.

    Plain EM divides by the number of disturbances, most of which the data say little about, and so creeps.
    Dividing by their effective number, tr(NV), has the same fixed points and reaches them in tens of
    iterations. Where that longer step would lower the objective, the plain one, which cannot, is taken.
    """

    def evaluate(variances: Vector) -> tuple[float, Matrix]:
        loglik, sums = expect(variances)
        ratio = start / variances
        sums[SHOWN] += prior_weight * ratio
        sums[[EXPECTED, COMPONENTS]] += prior_weight
        return loglik + prior_weight / 2 * float(np.sum(np.log(ratio) - ratio + 1)), sums

    variances, converged = start, False
    objective, sums = evaluate(variances)
    logliks = [objective]
    while not converged and len(logliks) <= _MOST_ITERATIONS:
        for divisor in (sums[EXPECTED], sums[COMPONENTS]):
            change = np.divide(sums[SHOWN] - sums[EXPECTED], divisor, out=np.zeros(len(start)), where=divisor > 0)
            proposal = np.clip(variances * np.clip(1 + change, 1 / _LONGEST_STEP, _LONGEST_STEP), lowest, highest)
            proposed, proposed_sums = evaluate(proposal)
            if proposed >= objective:
                break
        else:
            # Not even the plain step rises: the optimum is within rounding, unless the numbers broke down.
            converged = bool(np.isfinite(proposed))
            break
        converged = proposed - objective < _TOLERANCE
        variances, objective, sums = proposal, proposed, proposed_sums
        logliks.append(objective)
    return Fit(variances, _standard_errors(expect, variances), logliks, converged)


def _standard_errors(expect: EStep, variances: Vector) -> Vector:
    """From the observed information in the log variances, by differences of the score that the E-step gives."""

    def score(point: Vector) -> Vector:
        sums = expect(point)[1]
        return np.asarray((sums[SHOWN] - sums[EXPECTED]) / 2)

    centre = score(variances)
    information = np.array([centre - score(variances * np.exp(step)) for step in _DIFFERENCE * np.eye(len(variances))])
    information = (information + information.T) / (2 * _DIFFERENCE)
    errors = np.full(len(variances), np.nan)
    # A variance counts as determined if it is known to within a factor of e.
    known = np.diag(information) > 1
    if np.isfinite(information).all() and (np.linalg.eigvalsh(information[known][:, known]) > 0).all():
        errors[known] = np.sqrt(np.diag(np.linalg.inv(information[known][:, known])))
    return np.where(errors < 1, errors * variances, np.nan)
