"""The exact filter of a finite hidden Markov model. Emissions are computed over lanes, and the chain over states."""

import math
from collections.abc import Callable

import numpy as np

from engine.block import NO_SOURCE, Block
from engine.chain import Chain, climb, climb_in_logs
from engine.cpu.prefetch import prefetch
from engine.filter import ConvertStates, Estimator
from engine.filters.weights import outcome_of, reweigh
from engine.jit import entry, inline, kernel
from engine.model import place_sensor
from engine.models.signatures import Emit
from engine.numerics.elementary import exp, log
from engine.numerics.ladder import ticks_at, ticks_before
from engine.numerics.lanes import copy, fill, set_product, set_scaled, total
from engine.readings import AT, TIME, VALUES, Outcome
from engine.structs import LOCAL_SIZE, Cube, Matrix, Struct, Vector, local_vector
from engine.summary import Layout

_TINY, _LARGEST_SCALE = 1e-200, 1e20
_AHEAD = 24
"""In lanes: how early a state is fetched."""
_LANES = 272
"""More than a Gaussian filter takes, since a lane is so much smaller. The rows of a power of two would compete for
the same lines of the cache."""


class Emission(Struct):
    """Owns the model's values from `first` up to `stop`."""

    first: int
    stop: int
    at: Vector
    """Empty for an emission that does not look at it."""
    p: Matrix
    emit: Emit
    moments: Cube
    """Each state's mean and variance of each value, for the gate. Empty where the values are not numbers on a scale."""
    takes_stated: bool


class Discrete(Estimator):
    """A state is the probabilities after its observation, then those before it.

    A chain that mixes forgets a probability too small for a float at its next tick. One with zeros may have to
    bring such a state back, and so keeps logarithms, at several times the cost.
    """

    chain: Chain
    emissions: tuple[Emission, ...]
    count: int
    in_logs: bool
    log_likelihood: Matrix
    """(state, lane), as is the likelihood, which is scaled to a largest of 1."""
    likelihood: Matrix
    peak: Vector
    """The logarithm of that scale."""
    ticks: Vector
    """Of the chain, in each lane's step."""
    at: Matrix
    scratch: Cube
    vectors: Matrix

    @staticmethod
    def create(chain: Chain, emissions: tuple[Emission, ...], *, in_logs: bool) -> "Discrete":
        count, widest = len(chain.start), max(each.stop - each.first for each in emissions)
        return Discrete(
            chain=chain,
            emissions=emissions,
            count=count,
            in_logs=in_logs,
            block=Block.create(emissions[-1].stop, _LANES),
            state_size=2 * count,
            layout=Layout.create(0, count),
            exact=True,
            sequential=True,
            log_likelihood=np.zeros((count, _LANES)),
            likelihood=np.zeros((count, _LANES)),
            peak=np.zeros(_LANES),
            ticks=np.zeros(_LANES),
            at=np.zeros((3, _LANES)),
            scratch=np.zeros((widest + 1, widest, _LANES)),
            vectors=np.zeros((4, count)),
        )

    def converter(self, old: Estimator) -> ConvertStates | None:
        if isinstance(old, Discrete) and old.in_logs != self.in_logs:
            return np.exp if old.in_logs else lambda states: np.log(states.clip(1e-300))
        return super().converter(old)

    @entry
    def step(self, states: Matrix, n: int) -> None:
        _emit(self, n)
        _count_ticks(self, n)
        block, outliers = self.block, _exclude_outliers(self, n)
        if self.in_logs:
            _forward_in_logs(self, states, n)
        else:
            _scale(self, n)
            _unrolled(_forward, self, states, states, n)
            for lane in range(n):
                block.loglik[lane] = log(block.loglik[lane]) + self.peak[lane]
        for lane in range(n if outliers else 0):
            if _is_outlier(self, lane):
                block.outcome[lane] = Outcome.OUTLIER

    @entry
    def smooth(self, states: Matrix, smoothed: Matrix, n: int) -> None:
        _count_ticks(self, n)
        if self.in_logs:
            _backward_in_logs(self, states, smoothed, n)
        else:
            _unrolled(_backward, self, states, smoothed, n)

    @entry
    def summarise(self, states: Matrix, summaries: Matrix, column: int, horizon: float, n: int) -> None:
        block, chain, first = self.block, self.chain, np.uint64(column + self.layout.probs)
        _unrolled(_copy_out, self, states, summaries[:, first:], n)
        for lane in range(n if horizon or self.in_logs else 0):
            probs, now = summaries[block.destination[lane]][first:], self.vectors[0]
            for i in range(self.count if self.in_logs else 0):
                probs[i] = exp(probs[i])
            if horizon:
                copy(now, probs, self.count)
                climb(chain.forward, int(ticks_at(horizon, chain.tick)), now, probs, chain.spare, self.count)


@inline
def _copy_out(hmm: Discrete, states: Matrix, out: Matrix, n: int, count: int, *_: Vector) -> None:
    for lane in range(n):
        copy(out[np.uint64(hmm.block.destination[lane])], states[np.uint64(hmm.block.source[lane])], count)


@inline
def _unrolled(run: Callable[..., None], hmm: Discrete, states: Matrix, out: Matrix, n: int) -> None:
    """Told a small number of states as a constant, the compiler unrolls their loops and works in registers."""
    local = local_vector(), local_vector(), local_vector()
    if hmm.count == 2:
        run(hmm, states, out, n, 2, *local)
    elif hmm.count == 3:
        run(hmm, states, out, n, 3, *local)
    elif hmm.count == LOCAL_SIZE:
        run(hmm, states, out, n, LOCAL_SIZE, *local)
    else:
        run(hmm, states, out, n, hmm.count, hmm.vectors[0], hmm.vectors[1], hmm.chain.spare)


@kernel
def _exclude_outliers(hmm: Discrete, n: int) -> bool:
    """Give outliers no chance in any state. Returns whether there are any."""
    gated, found = 0, False
    for lane in range(n):
        gated += hmm.block.gate[lane] < np.inf
    for lane in range(n if gated else 0):
        if _is_outlier(hmm, lane):
            fill(hmm.log_likelihood[:, lane], -np.inf, hmm.count)
            found = True
    return found


@kernel
def _is_outlier(hmm: Discrete, lane: int) -> bool:
    """To every state, however unlikely: a change of state is for the chain to judge."""
    for state in range(hmm.count):
        surprise = 0.0
        for number in range(len(hmm.emissions)):
            emission, reading = hmm.emissions[number], hmm.block.reading
            moments, first = emission.moments, emission.first
            for i in range(moments.shape[2]):
                std = reading[VALUES + len(hmm.block.value) + first + i, lane]
                variance = std * std if emission.takes_stated and std > 0 else moments[1, state, i]
                squared = (reading[VALUES + first + i, lane] - moments[0, state, i]) ** 2 / variance
                surprise += 0.0 if np.isnan(squared) else squared
        if surprise <= hmm.block.gate[lane]:
            return False
    return True


@kernel
def _count_ticks(hmm: Discrete, n: int) -> None:
    times, dt, tick = hmm.block.reading[TIME], hmm.block.dt, hmm.chain.tick
    for lane in range(n):
        hmm.ticks[lane] = ticks_before(times[lane], dt[lane], tick)


@inline
def _forward(
    hmm: Discrete, states: Matrix, out: Matrix, n: int, count: int, prior: Vector, weights: Vector, spare: Vector
) -> None:
    """Leaves each lane's scaled evidence where its log-likelihood belongs."""
    block, chain, written, scale = hmm.block, hmm.chain, NO_SOURCE, 1.0
    for lane in range(n):
        source = block.source[lane]
        prefetch(out[np.uint64(block.destination[min(lane + _AHEAD, n - 1)])], 0, 1)
        if source == NO_SOURCE:
            copy(prior, chain.start, count)
            scale = 1.0
        else:
            # In a series the source is still at hand but for its scale, and the product need not wait for that.
            if source != written or scale > _LARGEST_SCALE:
                copy(weights, states[source], count)
                scale = 1.0
            climb(chain.forward, int(hmm.ticks[lane]), weights, prior, spare, count)
        for i in range(count):
            weights[i] = prior[i] * hmm.likelihood[i, lane]
        set_scaled(spare, scale, prior, count)
        mass, outcome, written = total(weights, count), Outcome.APPLIED, NO_SOURCE
        evidence = mass * scale
        if not evidence > _TINY:
            copy(hmm.vectors[2], spare, count)
            mass, evidence, outcome = 1.0, 1.0, _weigh_in_logs(hmm, lane)
            copy(weights, hmm.vectors[2], count)
        block.loglik[lane], block.outcome[lane], scale = evidence, outcome, 1 / mass
        if outcome == Outcome.APPLIED:
            written = block.destination[lane]
            set_scaled(out[np.uint64(written)], scale, weights, count)
            copy(out[np.uint64(written)][count:], spare, count)


@inline
def _backward(
    hmm: Discrete, states: Matrix, smoothed: Matrix, n: int, count: int, ratio: Vector, support: Vector, spare: Vector
) -> None:
    block, chain, written = hmm.block, hmm.chain, NO_SOURCE
    for lane in range(n):
        later, state = block.later[lane], states[np.uint64(block.source[lane])]
        prefetch(states[np.uint64(block.source[min(lane + _AHEAD, n - 1)])], 0, 1)
        if later != written:
            for i in range(count):
                ratio[i] = smoothed[later, i] / max(smoothed[later, count + i], 1e-300)
        climb(chain.backward, int(hmm.ticks[lane]), ratio, support, spare, count)
        written = block.destination[lane]
        for i in range(count):
            # For the next lane of a series; this way round, the division does not wait for the product.
            ratio[i] = state[i] / max(state[count + i], 1e-300) * support[i]
        # The two rows may be one, and a loop from one to the other would not vectorise.
        set_product(spare, state, support, count)
        copy(support, state[count:], count)
        copy(smoothed[np.uint64(written)], spare, count)
        copy(smoothed[np.uint64(written)][count:], support, count)


@kernel
def _forward_in_logs(hmm: Discrete, states: Matrix, n: int) -> None:
    block, chain, count, prior, joint = hmm.block, hmm.chain, hmm.count, hmm.vectors[0], hmm.vectors[3]
    for lane in range(n):
        if block.source[lane] == NO_SOURCE:
            for i in range(count):
                prior[i] = math.log(chain.start[i])
        else:
            climb_in_logs(chain, chain.forward, int(hmm.ticks[lane]), states[block.source[lane]], prior, count)
        for i in range(count):
            joint[i] = prior[i] + hmm.log_likelihood[i, lane]
        fill(hmm.vectors[2], 1.0, count)
        evidence = block.loglik[lane] = reweigh(hmm.vectors[2], joint)
        block.outcome[lane] = outcome_of(evidence)
        if block.outcome[lane] == Outcome.APPLIED:
            state = states[block.destination[lane]]
            for i in range(count):
                state[i], state[count + i] = joint[i] - evidence, prior[i]


@kernel
def _backward_in_logs(hmm: Discrete, states: Matrix, smoothed: Matrix, n: int) -> None:
    block, count, ratio, support = hmm.block, hmm.count, hmm.vectors[0], hmm.vectors[1]
    for lane in range(n):
        later, state, out = smoothed[block.later[lane]], states[block.source[lane]], smoothed[block.destination[lane]]
        for i in range(count):
            ratio[i] = later[i] - later[count + i] if later[i] > -np.inf else -np.inf
        climb_in_logs(hmm.chain, hmm.chain.backward, int(hmm.ticks[lane]), ratio, support, count)
        for i in range(count):
            out[i], out[count + i] = state[i] + support[i], state[count + i]


def log_likelihoods(hmm: Discrete, readings: Matrix) -> Matrix:
    """(state, reading)."""
    parts = []
    for part in np.array_split(readings, readings.shape[1] // _LANES + 1, axis=1):
        hmm.block.reading[:, : part.shape[1]] = part
        _emit(hmm, part.shape[1])
        parts.append(hmm.log_likelihood[:, : part.shape[1]].copy())
    return np.hstack(parts)


@entry
def _emit(hmm: Discrete, n: int) -> None:
    reading = hmm.block.reading
    for state in range(hmm.count):
        fill(hmm.log_likelihood[state], 0.0, n)
    for number in range(len(hmm.emissions)):
        emission = hmm.emissions[number]
        if len(emission.at):
            place_sensor(emission.at, reading[AT:VALUES], hmm.at, n)
        values = reading[VALUES + emission.first : VALUES + emission.stop]
        stated = reading[VALUES + len(hmm.block.value) :][emission.first : emission.stop]
        emission.emit(values, stated, hmm.at, emission.p, hmm.scratch, hmm.log_likelihood, n)


@kernel
def _scale(hmm: Discrete, n: int) -> None:
    peak = hmm.peak
    copy(peak, hmm.log_likelihood[0], n)
    for state in range(1, hmm.count):
        row = hmm.log_likelihood[state]
        for lane in range(n):
            peak[lane] = np.fmax(peak[lane], row[lane])
    for state in range(hmm.count):
        row, scaled = hmm.log_likelihood[state], hmm.likelihood[state]
        for lane in range(n):
            scaled[lane] = exp(row[lane] - peak[lane])


@kernel
def _weigh_in_logs(hmm: Discrete, lane: int) -> Outcome:
    """For an observation that only states of no probability explain well: scale by the best of the others.

    The third scratch vector brings the prior, and takes back the posterior.
    """
    weights, logs = hmm.vectors[2], hmm.vectors[3]
    copy(logs, hmm.log_likelihood[:, lane], hmm.count)
    evidence = hmm.peak[lane] = reweigh(weights, logs)
    return outcome_of(evidence)
