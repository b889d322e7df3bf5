"""The exact filter of a finite hidden Markov model. Emissions are computed over lanes, and the chain over states."""

import math

import numpy as np

from engine.block import NO_SOURCE, Block
from engine.chain import Chain, climb
from engine.elementary import exp, log
from engine.filters.weights import reweigh
from engine.jit import entry, kernel
from engine.ladder import ticks_at, ticks_before
from engine.lanes import LANES, copy, fill
from engine.model import place_sensor
from engine.models.signatures import Emit
from engine.readings import AT, TIME, VALUES, Outcome
from engine.structs import Cube, Integers, Matrix, Struct, Vector
from engine.summary import Layout

_TINY = 1e-200


class Emission(Struct):
    """Owns the model's values from `first` up to `stop`."""

    first: int
    stop: int
    at: Vector
    p: Matrix
    emit: Emit


class Discrete(Struct):
    """A state is the probabilities after its observation, then those before it."""

    chain: Chain
    emissions: tuple[Emission, ...]
    count: int
    block: Block
    state_size: int
    layout: Layout
    log_likelihood: Matrix
    """(state, lane), as is the likelihood, which is scaled to a largest of 1."""
    likelihood: Matrix
    peak: Vector
    at: Matrix
    scratch: Cube
    vectors: Matrix

    exact, chains = True, True

    @staticmethod
    def create(chain: Chain, emissions: tuple[Emission, ...]) -> "Discrete":
        count, widest = len(chain.start), max(each.stop - each.first for each in emissions)
        return Discrete(
            chain=chain,
            emissions=emissions,
            count=count,
            block=Block.create(emissions[-1].stop, LANES),
            state_size=2 * count,
            layout=Layout.create(0, count),
            log_likelihood=np.zeros((count, LANES)),
            likelihood=np.zeros((count, LANES)),
            peak=np.zeros(LANES),
            at=np.zeros((3, LANES)),
            scratch=np.zeros((widest + 1, widest, LANES)),
            vectors=np.zeros((3, count)),
        )

    @entry
    def step(self, states: Matrix, n: int) -> None:
        block, chain, count, prior, weights = self.block, self.chain, self.count, self.vectors[0], self.vectors[1]
        _emit(self, n)
        for lane in range(n):
            if block.source[lane] == NO_SOURCE:
                copy(prior, chain.start, count)
            else:
                ticks = ticks_before(block.reading[TIME, lane], block.dt[lane], chain.tick)
                climb(chain.forward, ticks, states[block.source[lane]], prior, chain.spare)
            evidence = 0.0
            for i in range(count):
                weights[i] = prior[i] * self.likelihood[i, lane]
                evidence += weights[i]
            block.outcome[lane] = Outcome.APPLIED if evidence > _TINY else _weigh_with_care(self, lane)
            block.loglik[lane] = evidence = evidence if evidence > _TINY else 1.0
            if block.outcome[lane] == Outcome.APPLIED:
                state, scale = states[block.destination[lane]], 1 / evidence
                for i in range(count):
                    state[i], state[count + i] = weights[i] * scale, prior[i]
        for lane in range(n):
            block.loglik[lane] = log(block.loglik[lane]) + self.peak[lane]

    @entry
    def smooth(self, states: Matrix, smoothed: Matrix, n: int) -> None:
        block, chain, count, ratio, support = self.block, self.chain, self.count, self.vectors[0], self.vectors[1]
        for lane in range(n):
            later, state = smoothed[block.later[lane]], states[block.source[lane]]
            for i in range(count):
                ratio[i] = later[i] / max(later[count + i], 1e-300)
            ticks = ticks_before(block.reading[TIME, lane], block.dt[lane], chain.tick)
            climb(chain.backward, ticks, ratio, support, chain.spare)
            out = smoothed[block.destination[lane]]
            for i in range(count):
                out[i], out[count + i] = state[i] * support[i], state[count + i]

    @entry
    def summarise(self, states: Matrix, summaries: Matrix, column: int, horizon: float, n: int) -> None:
        chain, ticks = self.chain, int(ticks_at(horizon, self.chain.tick))
        for lane in range(n):
            state, probs = (
                states[self.block.source[lane]],
                summaries[self.block.destination[lane]][column + self.layout.probs :],
            )
            if ticks:
                climb(chain.forward, ticks, state, probs, chain.spare)
            else:
                copy(probs, state, self.count)


@kernel
def _emit(hmm: Discrete, n: int) -> None:
    reading, peak = hmm.block.reading, hmm.peak
    for state in range(hmm.count):
        fill(hmm.log_likelihood[state], 0.0, n)
    for number in range(len(hmm.emissions)):
        emission = hmm.emissions[number]
        place_sensor(emission.at, reading[AT:VALUES], hmm.at, n)
        values = reading[VALUES + emission.first : VALUES + emission.stop]
        emission.emit(values, hmm.at, emission.p, hmm.scratch, hmm.log_likelihood, n)
    copy(peak, hmm.log_likelihood[0], n)
    for state in range(1, hmm.count):
        row = hmm.log_likelihood[state]
        for lane in range(n):
            peak[lane] = max(peak[lane], row[lane])
    for state in range(hmm.count):
        row, scaled = hmm.log_likelihood[state], hmm.likelihood[state]
        for lane in range(n):
            scaled[lane] = exp(row[lane] - peak[lane])


@kernel
def _weigh_with_care(hmm: Discrete, lane: int) -> Outcome:
    """For an observation that only states of no probability explain well: scale by the best of the others."""
    prior, weights, logs = hmm.vectors[0], hmm.vectors[1], hmm.vectors[2]
    copy(weights, prior, hmm.count)
    copy(logs, hmm.log_likelihood[:, lane], hmm.count)
    evidence = hmm.peak[lane] = reweigh(weights, logs)
    return Outcome.APPLIED if np.isfinite(evidence) else Outcome.IMPOSSIBLE if evidence < 0 else Outcome.DIVERGED


@entry
def most_likely_path(hmm: Discrete, times: Vector, states: Matrix, into: Matrix, path: Integers) -> None:
    """Viterbi's algorithm on a series of filtered states, which it overwrites. `into` is a square of scratch.

    A state's two halves differ by the likelihood, up to a factor that no path depends on.
    """
    count, chain, best, unit, known = hmm.count, hmm.chain, hmm.vectors[0], hmm.vectors[1], -1
    for i in range(count):
        best[i] = math.log(states[0, i])
    for k in range(1, len(times)):
        state, ticks = states[k], ticks_before(times[k], times[k] - times[k - 1], chain.tick)
        if ticks != known:
            known = ticks
            for j in range(count):
                fill(unit, 0.0, count)
                unit[j] = 1.0
                climb(chain.backward, ticks, unit, into[j], chain.spare)
                for i in range(count):
                    into[j, i] = math.log(into[j, i])
        for j in range(count):
            before = 0
            for i in range(count):
                before = i if best[i] + into[j, i] > best[before] + into[j, before] else before
            fit = math.log(state[j] / state[count + j]) if state[j] > 0 else -np.inf
            state[j], state[count + j] = best[before] + into[j, before] + fit, before
        copy(best, state, count)
    path[-1] = 0
    for i in range(count):
        path[-1] = i if best[i] > best[path[-1]] else path[-1]
    for k in range(len(times) - 1, 0, -1):
        path[k - 1] = int(states[k, count + path[k]])
