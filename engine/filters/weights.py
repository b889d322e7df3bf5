"""Weighted samples: Bayes' rule and resampling."""

import math

import numpy as np

from engine.elementary import exp
from engine.jit import kernel
from engine.lanes import total
from engine.structs import Integers, Vector


@kernel
def reweigh(weights: Vector, log_likelihood: Vector) -> float:
    """Multiply positive weights by the likelihood and normalise. Returns the log of the evidence."""
    n, best = len(weights), -np.inf
    for i in range(n):
        best = max(best, log_likelihood[i])
    for i in range(n):
        weights[i] *= exp(log_likelihood[i] - best)
    evidence = total(weights, n)
    scale = 1 / evidence
    for i in range(n):
        weights[i] *= scale
    return best + math.log(evidence)


@kernel
def resample_systematic(weights: Vector, draw: float, ancestors: Integers) -> None:
    """Choose n ancestors at the points (draw + k) / n of the cumulative weight. `ancestors` has n + 1 places.

    Each particle marks the first point that is its own, and a running maximum fills the rest: no branch
    depends on the weights.
    """
    n, cumulative = len(weights), 0.0
    for i in range(n):
        ancestors[i] = 0
    for i in range(n):
        first = min(int(np.ceil(cumulative * n - draw)), n)
        ancestors[np.uint64(first if weights[i] > 0 else n)] = i
        cumulative += weights[i]
    newest = 0
    for i in range(n):
        newest = max(newest, ancestors[i])
        ancestors[i] = newest
