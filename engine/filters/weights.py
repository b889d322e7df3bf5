"""Bayes' rule on weights: those of an HMM's states, an IMM's modes, or particles."""

import math

import numpy as np

from engine.jit import kernel
from engine.numerics.elementary import exp, from_bits, in_order, to_bits
from engine.numerics.lanes import total
from engine.readings import Outcome
from engine.structs import Vector


@kernel
def reweigh(weights: Vector, log_likelihood: Vector) -> float:
    """Multiply weights by the likelihood and normalise. Returns the log of the evidence, which may be -inf."""
    n, highest = len(weights), in_order(to_bits(-np.inf))
    for i in range(n):
        candidate = log_likelihood[i]
        highest = max(highest, in_order(to_bits(candidate if weights[i] > 0 else -np.inf)))
    best = from_bits(in_order(highest))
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
