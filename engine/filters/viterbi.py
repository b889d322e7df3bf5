"""The most likely sequence of an HMM's states."""

import math

import numpy as np

from engine.chain import climb
from engine.filters.discrete import Discrete
from engine.jit import entry
from engine.numerics.ladder import ticks_before
from engine.numerics.lanes import copy, fill
from engine.structs import Integers, Matrix, Vector


@entry
def most_likely_path(hmm: Discrete, times: Vector, states: Matrix, into: Matrix, path: Integers) -> None:
    """Viterbi's algorithm on a series of filtered states, which it overwrites. `into` is a square of scratch.

    A state's two halves differ by the likelihood, up to a factor that no path depends on.
    """
    count, chain, best, unit, known = hmm.count, hmm.chain, hmm.vectors[0], hmm.vectors[1], -1
    for k in range(0 if hmm.in_logs else len(times)):
        for i in range(2 * count):
            states[k, i] = math.log(states[k, i])
    copy(best, states[0], count)
    for k in range(1, len(times)):
        state, ticks = states[k], int(ticks_before(times[k], times[k] - times[k - 1], chain.tick))
        if ticks != known:
            known = ticks
            for j in range(count):
                fill(unit, 0.0, count)
                unit[j] = 1.0
                climb(chain.backward, ticks, unit, into[j], chain.spare, count)
                for i in range(count):
                    into[j, i] = math.log(into[j, i])
        for j in range(count):
            before = 0
            for i in range(count):
                before = i if best[i] + into[j, i] > best[before] + into[j, before] else before
            fit = state[j] - state[count + j] if state[j] > -np.inf else -np.inf
            state[j], state[count + j] = best[before] + into[j, before] + fit, before
        copy(best, state, count)
    path[-1] = 0
    for i in range(count):
        path[-1] = i if best[i] > best[path[-1]] else path[-1]
    for k in range(len(times) - 1, 0, -1):
        path[k - 1] = int(states[k, count + path[k]])
