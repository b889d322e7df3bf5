"""Sequential importance sampling with resampling (SISR), with a particle in each lane."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from engine.block import NO_SOURCE, interpret, round_steps
from engine.filter import ConvertStates, Estimator
from engine.filters.particles.backward import simulate_backward
from engine.filters.particles.chunks import workers_for
from engine.filters.particles.cloud import (
    Cloud,
    copy_rows,
    keep_all,
    move,
    recentre,
    set_centres,
    set_kernel,
    take_moments,
)
from engine.filters.particles.estimates import monte_carlo_errors, radius_of
from engine.filters.particles.importance import Importance
from engine.filters.particles.lasting import expect, lasting_errors
from engine.filters.particles.proposal import choose_ancestors, correct, forecast, gate_distance
from engine.filters.particles.renewal import renew_with_errors
from engine.filters.particles.resampling import Resampling, effective_size
from engine.filters.particles.sampler import AGE, ANCESTORS, FAMILIES, FRAME, TAIL, WEIGHTS, Sampler, Workspace
from engine.filters.particles.starting import draw_start
from engine.filters.particles.states import carry_to, resized, store
from engine.filters.weights import outcome_of
from engine.jit import entry
from engine.model import Model
from engine.numerics.lanes import copy, fill
from engine.numerics.random import mix, mix_number, uniform
from engine.readings import TIME, Outcome, digest
from engine.structs import Matrix, Vector
from engine.summary import EAST, EFFECTIVE_SIZE, MEAN, NORTH, ORIGIN, RADIUS, WEIGHT, Layout

_CACHED_FLOATS = 2**15
# The substreams of one step's random numbers.
_RESAMPLING, _START, _NOISE, _GATE, _RENEWAL = range(5)


@dataclass(frozen=True)
class Sampling:
    count: int
    seed: int
    scheme: Resampling
    resample_below: float
    """A share of `count`: 1 resamples at every step, and 0 never, which is SIS."""
    guided: bool
    regularised: bool
    devices: int
    """Whose lasting errors a track keeps."""


class Particles(Sampler):
    """A state is the weighted cloud. It is resampled as the next step begins, which spares the summaries."""

    @staticmethod
    def create(model: Model, sampling: Sampling, *, smoothing: bool) -> "Particles":
        size, count = model.size, sampling.count
        cloud, importance = Cloud.create(model, count, workers_for(count)), Importance.create(model, count)
        runs = (size + ANCESTORS + smoothing) * count
        lasting = lasting_errors(model, runs, sampling.devices, count)
        state_size = (lasting[-1].stop if lasting else runs) + TAIL
        return Particles(
            model=model,
            block=importance.block,
            state_size=state_size,
            layout=Layout.create(size, errors=size),
            exact=False,
            sequential=False,
            seed=sampling.seed,
            scheme=int(sampling.scheme),
            resample_below=sampling.resample_below,
            guided=sampling.guided,
            regularised=sampling.regularised,
            renewed=sampling.regularised and not lasting,
            # A quarter above Silverman's rule: with less, the cloud of a target with no process noise slowly dries up.
            bandwidth=min(1.25 * (4 / (count * (size + 2))) ** (1 / (size + 4)), 0.9),
            keeps_ancestors=smoothing,
            fetched=runs if runs <= _CACHED_FLOATS else 0,
            cloud=cloud,
            importance=importance,
            lasting=lasting,
            workspaces=tuple(Workspace(cloud.part(), importance.part(sampling.guided)) for _ in range(cloud.workers)),
            weights=np.zeros(count),
            evidence=np.zeros((2, len(cloud.tallies))),
            before=np.zeros(state_size),
            origins=np.zeros((4, 1)),
        )

    @property
    def parts(self) -> tuple[int, int]:
        return NORTH + 1, self.cloud.count

    def converter(self, old: Estimator) -> ConvertStates | None:
        return partial(resized, old, self) if isinstance(old, Particles) else None

    @entry
    def step(self, states: Matrix, n: int) -> None:
        model, block, cloud, origin = self.model, self.block, self.cloud, self.origins[:2]
        round_steps(model, block, n)
        interpret(model, block, n)
        stream = mix(mix(mix(0, self.seed), block.key[0]), digest(block.reading[:, 0]))
        starting, source, resampled = block.source[0] == NO_SOURCE, states[max(block.source[0], 0)], False
        if starting:
            fill(origin[:, 0], np.nan, 2)
        else:
            resampled = choose_ancestors(self, source, mix(stream, _RESAMPLING))
            move(cloud, source, block.dt[0])
            copy(origin[:, 0], source[self.state_size - TAIL + FRAME :], 2)
        if model.latitude >= 0:
            recentre(cloud, origin, block.value[model.latitude :])
        for number in range(len(self.lasting)):
            expect(self.lasting[number], self.importance, cloud, source, starting)
        if starting and not draw_start(self.importance, cloud, mix(stream, _START)):
            block.outcome[0] = Outcome.NO_FIX
            return

        if block.gate[0] < np.inf and gate_distance(self, mix(stream, _GATE)) > block.gate[0]:
            block.outcome[0] = Outcome.OUTLIER
            return
        out = states[block.destination[0]]
        bandwidth = self.bandwidth if resampled and self.renewed else 0.0
        block.loglik[0] = correct(self, bandwidth, mix(stream, _NOISE), out)
        block.outcome[0] = outcome_of(block.loglik[0])
        if block.outcome[0] == Outcome.APPLIED:
            if block.source[0] == block.destination[0]:
                kept = (model.size + FAMILIES) * cloud.count
                copy_rows(cloud, self.before[kept:], source[kept:], self.state_size - kept)
                source = self.before
            store(self, source, out, starting, resampled)
            if len(self.lasting) and self.regularised and resampled and not out[self.state_size - TAIL + AGE]:
                renew_with_errors(self, out, mix(stream, _RENEWAL))

    @entry
    def smooth(self, states: Matrix, smoothed: Matrix, n: int) -> None:
        block, cloud, size = self.block, self.cloud, self.model.size
        count = self.cloud.count
        source, later, out = states[block.source[0]], smoothed[block.later[0]], smoothed[block.destination[0]]
        round_steps(self.model, block, n)
        keep_all(cloud, source)
        move(cloud, source, block.dt[0])
        carry_to(self, source, later)
        # A cloud that was never regularised is a few families, between which paths can cross only by a kernel.
        bandwidth = 0.0 if self.renewed else self.bandwidth
        set_kernel(cloud, bandwidth)
        set_centres(cloud, cloud, bandwidth, 0, count)
        stream = mix_number(mix_number(self.seed, later[0]), block.reading[TIME, 0])
        simulate_backward(cloud, later, later[(size + ANCESTORS) * count :], stream, self.weights)
        copy(out, source, self.state_size)
        copy(out[size * count :], self.weights, count)

    @entry
    def summarise(self, states: Matrix, summaries: Matrix, column: int, horizon: float, n: int) -> None:
        cloud, size, count = self.cloud, self.model.size, self.cloud.count
        source, estimate = states[self.block.source[0]], summaries[self.block.destination[0]][column:]
        keep_all(cloud, source)
        if horizon:
            move(cloud, source, horizon)
            forecast(self, mix_number(mix_number(self.seed, horizon), source[0]))
        else:
            for i in range(size):
                copy_rows(cloud, cloud.points[i], source[i * count :], count)
        take_moments(cloud, cloud.points, cloud.weights)
        for i in range(size):
            estimate[MEAN + i] = cloud.mean[i]
            copy(estimate[self.layout.cov + i * size :], cloud.covariance[i], size)
        copy(estimate[ORIGIN:], source[self.state_size - TAIL + FRAME :], 2)
        if self.block.brief[0]:
            return
        estimate[RADIUS] = radius_of(cloud)
        estimate[EFFECTIVE_SIZE] = effective_size(cloud.weights)
        if not horizon:
            monte_carlo_errors(cloud, source[(size + FAMILIES) * count :], estimate[self.layout.errors :])

    @entry
    def blend(self, state: Vector, other: Vector, share: float) -> None:
        """Of each two particles in the same place of the clouds, one is drawn by its weight, and takes both."""
        size, count, stream = self.model.size, self.cloud.count, mix_number(mix_number(self.seed, share), other[0])
        weights = state[(size + WEIGHTS) * count :]
        for i in range(count):
            added = share * other[(size + WEIGHTS) * count + i]
            both = (1 - share) * weights[i] + added
            for run in range(size + ANCESTORS if uniform(mix(stream, i)) * both < added else 0):
                state[run * count + i] = other[run * count + i]
            weights[i] = both

    @entry
    def decompose(self, estimate: Vector, lane: int, parts: Matrix) -> None:
        cloud = self.cloud
        copy(parts[WEIGHT], cloud.weights, cloud.count)
        for axis in range(2):
            for i in range(cloud.count):
                parts[EAST + axis, i] = cloud.points[axis, i] - estimate[MEAN + axis]
