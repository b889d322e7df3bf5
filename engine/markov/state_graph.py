"""What follows from which transitions of a finite chain are possible, whatever their chances."""

import numpy as np
import scipy

from engine.markov.wide import Integers
from engine.parameter import Numbers


def recurrent_classes(transition: Numbers) -> list[Integers]:
    """The states of each class that is never left, in order of their lowest. All other states are transient."""
    _, labels = scipy.sparse.csgraph.connected_components(scipy.sparse.csr_array(transition > 0), connection="strong")
    origin, destination = labels[np.argwhere(transition > 0).T]
    left = set(origin[origin != destination])
    return [np.flatnonzero(labels == label) for label in dict.fromkeys(labels) if label not in left]


def states_reaching(transition: Numbers, state: int) -> Integers:
    """Those with a path to this state, itself included."""
    return np.flatnonzero(np.isfinite(_distances(transition.T, state)))


def period(transition: Numbers, members: Integers) -> int:
    """The greatest common divisor of the lengths of the cycles in this recurrent class."""
    within = transition[np.ix_(members, members)]
    origin, destination = _distances(within, 0).astype(int)[np.argwhere(within > 0).T]
    return int(np.gcd.reduce(origin + 1 - destination))


def _distances(transition: Numbers, origin: int) -> Numbers:
    return np.asarray(
        scipy.sparse.csgraph.dijkstra(scipy.sparse.csr_array(transition > 0), indices=origin, unweighted=True)
    )
