"""Weighted samples: Bayes' rule and resampling."""

import math
from enum import IntEnum

import numpy as np

from engine.elementary import exp, log
from engine.jit import kernel
from engine.lanes import dot, fill, total
from engine.random import mix, uniform
from engine.readings import Outcome
from engine.structs import Integers, Matrix, Vector


class Resampling(IntEnum):
    SYSTEMATIC = 0
    STRATIFIED = 1
    MULTINOMIAL = 2
    RESIDUAL = 3


@kernel
def reweigh(weights: Vector, log_likelihood: Vector) -> float:
    """Multiply weights by the likelihood and normalise. Returns the log of the evidence, which may be -inf."""
    n, best = len(weights), -np.inf
    for i in range(n):
        best = max(best, log_likelihood[i] if weights[i] > 0 else -np.inf)
    shift = best if best > -np.inf else 0.0
    for i in range(n):
        excess = log_likelihood[i] - shift
        weights[i] *= exp(0.0 if excess > 0 else excess)
    evidence = total(weights, n)
    for i in range(n):
        weights[i] /= evidence
    return shift + math.log(evidence)


@kernel
def outcome_of(log_evidence: float) -> Outcome:
    if np.isfinite(log_evidence):
        return Outcome.APPLIED
    return Outcome.IMPOSSIBLE if log_evidence < 0 else Outcome.DIVERGED


@kernel
def effective_size(weights: Vector) -> float:
    return 1 / dot(weights, weights, len(weights))


@kernel
def resample(scheme: int, weights: Vector, stream: int, ancestors: Integers, spare: Matrix) -> None:
    """Choose as many ancestors as there are weights, in rising order. `ancestors` and `spare` have one more place."""
    n, draws, shares = len(weights), spare[0], spare[1]
    if scheme == Resampling.SYSTEMATIC:
        fill(draws, uniform(mix(stream, 0)), n + 1)
    else:
        for i in range(n + 1):
            draws[i] = uniform(mix(stream, i))
    if scheme <= Resampling.STRATIFIED:
        resample_strata(weights, draws, ancestors)
        return
    # A particle is sure of the whole part of its share under the residual scheme, and of nothing otherwise.
    sure, left = n if scheme == Resampling.RESIDUAL else 0, n
    for i in range(n):
        shares[i] = n * weights[i] - int(sure * weights[i])
        left -= int(sure * weights[i])
    # Running sums of exponential draws are sorted uniform ones, up to scale.
    running = 0.0
    for k in range(left + 1):
        running = draws[k] = running - log(draws[k])
    scale, cumulative, drawn, placed = total(shares, n) / running, 0.0, 0, 0
    for i in range(n):
        cumulative += shares[i]
        offspring = int(sure * weights[i])
        while drawn < left and draws[drawn] * scale < cumulative:
            drawn, offspring = drawn + 1, offspring + 1
        for _ in range(offspring):
            ancestors[min(placed, n)], placed = i, placed + 1
    for k in range(placed, n):
        ancestors[k] = ancestors[placed - 1]


@kernel
def resample_strata(weights: Vector, draws: Vector, ancestors: Integers) -> None:
    """Choose the ancestors at the points (k + draws[k]) / n of the cumulative weight.

    Each particle marks the first point that is its own, and a running maximum fills the rest: no branch
    depends on the weights.
    """
    n, cumulative = len(weights), 0.0
    for i in range(n):
        ancestors[i] = 0
    for i in range(n):
        stratum = min(int(cumulative * n), n)
        first = min(stratum + (draws[np.uint64(stratum)] < cumulative * n - stratum), n)
        ancestors[np.uint64(first if weights[i] > 0 else n)] = i
        cumulative += weights[i]
    newest = 0
    for i in range(n):
        newest = max(newest, ancestors[i])
        ancestors[i] = newest
