"""How fast a finite chain, and a filter on it, forget where they started.

A transition matrix is (from, to), with rows that sum to 1. The distance of two laws is Σ|p - p'|, at most 2.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from engine.markov.powers import Powers
from engine.markov.state_graph import period, recurrent_classes
from engine.markov.wide import Wide
from engine.parameter import Numbers


class Doeblin(NamedTuple):
    steps: int
    epsilon: float
    """The sum of the least entries of the columns of transition^steps; 0.0 if that is too small for a float."""


def dobrushin(transition: Numbers) -> float:
    """Half the largest distance between two rows. The matrix need not be square."""
    return float(_diameter(transition) / 2)


def doeblin(transition: Numbers) -> Doeblin | None:
    """The strong Doeblin condition, for the least power that meets it; None if none does."""
    members, *other_classes = recurrent_classes(transition)
    if other_classes or period(transition, members) > 1:
        return None

    def meets(power: Wide) -> bool:
        return bool(power.positive.all(axis=0).any())

    # A positive column stays positive in higher powers, so the last power without one is found bit by bit.
    powers, bits = Powers(transition), 0
    while not meets(powers.square(bits)):
        bits += 1
    steps, power = 0, Wide.of(np.eye(len(transition)))
    for bit in reversed(range(bits)):
        if not meets(longer := power @ powers.square(bit)):
            steps, power = steps + 2**bit, longer
    return Doeblin(steps + 1, min(float((power @ powers.square(0)).floats().min(axis=0).sum()), 1.0))


def atar_zeitouni(transition: Numbers) -> float:
    """The largest ε for which some law κ has ε κ ≤ each row ≤ κ / ε; 0 if there is none."""
    least, greatest = transition.min(axis=0), transition.max(axis=0)
    return float(min(np.sqrt(_evenness(transition).min()), least.sum(), 1 / greatest.sum()))


def invariant_laws(transition: Numbers) -> Numbers:
    """(class, state), in the order of `recurrent_classes`. Every invariant law is a mixture of these."""
    classes = recurrent_classes(transition)
    laws = np.zeros((len(classes), len(transition)))
    for law, members in zip(laws, classes, strict=True):
        law[members] = _invariant_law(transition[np.ix_(members, members)])
    return laws


def forgetting_bound(epsilon: float, steps: ArrayLike) -> Numbers:
    """The most that two filters can differ after this many transitions, given the Atar-Zeitouni ε."""
    return np.asarray(2 * (1.0 - epsilon**2) ** np.asarray(steps, float))


def observed_forgetting_bound(transitions: Numbers, likelihoods: Numbers) -> Numbers:
    """(..., step): the most that two filters can differ after each of these observations.

    `likelihoods` is (..., step, state), each row at any scale. `transitions` is (..., step - 1, from, to), the
    one before each observation but the first.

    Each step shrinks the bound by 1 - ζ⁻/ζ⁺, where ζ⁻ K[j] ≤ likelihood[j] transition[i, j] ≤ ζ⁺ K[j] for some
    law K. The best such ratio is the least evenness among the columns that the observation does not rule out.
    """
    ratios = np.where(likelihoods[..., 1:, :] > 0, _evenness(transitions), 1.0).min(axis=-1)
    return np.asarray(2 * np.cumulative_prod(1 - ratios, axis=-1, include_initial=True))


def measured_forgetting(transitions: Numbers, likelihoods: Numbers) -> Numbers:
    """(..., step): the largest distance, after each observation, between filters that start in different states.

    The arguments are those of `observed_forgetting_bound`. A filter drops out once it finds the observations
    impossible, and the distance is 0 when fewer than two are left.
    """
    steps, states = likelihoods.shape[-2:]
    distances = np.zeros((*np.broadcast_shapes(transitions.shape[:-3], likelihoods.shape[:-2]), steps))
    filters = Wide.of(np.eye(states))
    for step in range(steps):
        if step:
            filters = filters @ Wide.of(transitions[..., step - 1, :, :])
        filters = (filters * Wide.of(likelihoods[..., step, None, :])).normalised()
        laws, alive = filters.floats(), filters.positive.any(axis=-1, keepdims=True)
        survivor = np.take_along_axis(laws, alive.argmax(axis=-2, keepdims=True), axis=-2)
        distances[..., step] = _diameter(np.where(alive, laws, survivor))
    return distances


def _diameter(laws: Numbers) -> Numbers:
    """The largest distance between two rows. One row at a time, since all pairs at once would take rows³ floats."""
    largest = np.zeros(laws.shape[:-2])
    for row in range(1, laws.shape[-2]):
        largest = np.maximum(largest, abs(laws[..., :row, :] - laws[..., row, None, :]).sum(axis=-1).max(axis=-1))
    return np.minimum(largest, 2.0)


def _evenness(transition: Numbers) -> Numbers:
    """Each column's least entry over its greatest; 1 for a column of zeros, which constrains nothing."""
    least, greatest = transition.min(axis=-2), transition.max(axis=-2)
    return np.asarray(np.divide(least, greatest, out=np.ones(least.shape), where=greatest > 0))


def _invariant_law(irreducible: Numbers) -> Numbers:
    """Grassmann, Taksar and Heyman's elimination, in logarithms.

    It never subtracts or reads the diagonal, so rare moves keep their digits.
    """
    with np.errstate(divide="ignore"):
        moves = np.log(irreducible)
    for last in range(len(moves) - 1, 0, -1):
        moves[:last, last] -= np.logaddexp.reduce(moves[last, :last])
        moves[:last, :last] = np.logaddexp(moves[:last, :last], moves[:last, last, None] + moves[last, :last])
    law = np.zeros(len(moves))
    for state in range(1, len(moves)):
        law[state] = np.logaddexp.reduce(law[:state] + moves[:state, state])
    return np.asarray(np.exp(law - np.logaddexp.reduce(law)))
