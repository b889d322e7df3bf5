"""Sequential importance sampling with resampling (SISR), with a particle in each lane."""

import math
from dataclasses import dataclass

import numpy as np

from engine.block import NO_SOURCE, Block, interpret, round_steps
from engine.cpu.workers import spread
from engine.filters.particles.backward import simulate_backward
from engine.filters.particles.chunks import span, workers_for
from engine.filters.particles.cloud import (
    Cloud,
    copy_rows,
    discretise,
    keep_all,
    move,
    pick,
    recentre,
    scatter,
    set_centres,
    set_kernel,
    take_moments,
    take_root,
    whiten,
)
from engine.filters.particles.grouping import group
from engine.filters.particles.importance import Importance, add_likelihood, guide, surprise, tally_residuals
from engine.filters.particles.lasting import Lasting, commit, expect, follow_kernel, lasting_errors
from engine.filters.particles.starting import draw_start
from engine.filters.radius import cloud_radius
from engine.filters.weights import Resampling, effective_size, outcome_of, resample, reweigh
from engine.jit import entry, kernel
from engine.model import Model
from engine.numerics.lanes import add_product, add_scaled, copy, dot, fill, set_scaled
from engine.numerics.random import fill_normal, mix, mix_number, uniform
from engine.readings import TIME, Outcome, digest
from engine.structs import Matrix, Struct, Vector
from engine.summary import EAST, EFFECTIVE_SIZE, MEAN, NORTH, ORIGIN, RADIUS, WEIGHT, Layout

# After the components, a state has a run of floats for each of these, the sensors' lasting errors, and its tail.
_WEIGHTS, _FAMILIES, _ANCESTORS = range(3)
_AGE, _ORIGIN, _TAIL = 0, 1, 3

# A particle's family is two labels in one float: its forebears at the last two renamings.
_LABELS = 2.0**26
_RENAME_EVERY = 10
_MOST_PEAKS = 4
_CACHED_FLOATS = 2**15
_MOST_STAGES, _LEAST_POWER, _WIDEST = 16, 1e-18, 0.999
# Shares of the effective size: below the first a reading is taken in stages, and each stage keeps the second.
_COLLAPSED, _BEARABLE = 0.05, 0.2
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


class Desk(Struct):
    """Where one worker draws and weighs a chunk."""

    cloud: Cloud
    importance: Importance


class Particles(Struct):
    """A state is the weighted cloud. It is resampled as the next step begins, which spares the summaries."""

    model: Model
    block: Block
    state_size: int
    layout: Layout
    seed: int
    scheme: int
    resample_below: float
    guided: bool
    regularised: bool
    renewed: bool
    """Whether each resampling is regularised. With lasting errors, which must follow a kernel, only some are."""
    bandwidth: float
    keeps_ancestors: bool
    fetched: int
    """How much of a state is fetched ahead: none, if the cache could not keep it."""
    cloud: Cloud
    importance: Importance
    lasting: tuple[Lasting, ...]
    desks: tuple[Desk, ...]
    weights: Vector
    evidence: Matrix
    """Each chunk's logarithm of it, and its share."""
    before: Vector
    """A copy of a state that a step overwrites."""
    origins: Matrix

    exact, chains = False, False

    @staticmethod
    def create(model: Model, sampling: Sampling, *, smoothing: bool) -> "Particles":
        size, count = model.size, sampling.count
        cloud, importance = Cloud.create(model, count, workers_for(count)), Importance.create(model, count)
        runs = (size + _ANCESTORS + smoothing) * count
        lasting = lasting_errors(model, runs, sampling.devices, count)
        state_size = (lasting[-1].stop if lasting else runs) + _TAIL
        return Particles(
            model=model,
            block=importance.block,
            state_size=state_size,
            layout=Layout.create(size, errors=size),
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
            desks=tuple(Desk(cloud.part(), importance.part(sampling.guided)) for _ in range(cloud.workers)),
            weights=np.zeros(count),
            evidence=np.zeros((2, len(cloud.tallies))),
            before=np.zeros(state_size),
            origins=np.zeros((4, 1)),
        )

    @property
    def parts(self) -> tuple[int, int]:
        return NORTH + 1, self.cloud.count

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
            resampled = _choose_ancestors(self, source, mix(stream, _RESAMPLING))
            move(cloud, source, block.dt[0])
            copy(origin[:, 0], source[self.state_size - _TAIL + _ORIGIN :], 2)
        if model.latitude >= 0:
            recentre(cloud, origin, block.value[model.latitude :])
        for number in range(len(self.lasting)):
            expect(self.lasting[number], self.importance, cloud, source, starting)
        if starting and not draw_start(self.importance, cloud, mix(stream, _START)):
            block.outcome[0] = Outcome.NO_FIX
            return

        if block.gate[0] < np.inf and _surprise(self, mix(stream, _GATE)) > block.gate[0]:
            block.outcome[0] = Outcome.OUTLIER
            return
        out = states[block.destination[0]]
        block.loglik[0] = _correct(self, self.bandwidth if resampled and self.renewed else 0.0, stream, out)
        block.outcome[0] = outcome_of(block.loglik[0])
        if block.outcome[0] == Outcome.APPLIED:
            if block.source[0] == block.destination[0]:
                kept = (model.size + _FAMILIES) * cloud.count
                copy_rows(cloud, self.before[kept:], source[kept:], self.state_size - kept)
                source = self.before
            _store(self, source, out, starting, resampled)
            if len(self.lasting) and self.regularised and resampled and not out[self.state_size - _TAIL + _AGE]:
                _renew_with_errors(self, out, mix(stream, _RENEWAL))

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
        simulate_backward(cloud, later, later[(size + _ANCESTORS) * count :], stream, self.weights)
        copy(out, source, self.state_size)
        copy(out[size * count :], self.weights, count)

    @entry
    def summarise(self, states: Matrix, summaries: Matrix, column: int, horizon: float, n: int) -> None:
        cloud, size, count, chunks = self.cloud, self.model.size, self.cloud.count, len(self.cloud.tallies)
        source, estimate = states[self.block.source[0]], summaries[self.block.destination[0]][column:]
        keep_all(cloud, source)
        if horizon:
            move(cloud, source, horizon)
            set_kernel(cloud, 0.0)
            spread(_forecast, chunks, cloud.workers, self, mix_number(mix_number(self.seed, horizon), source[0]))
        else:
            for i in range(size):
                copy_rows(cloud, cloud.points[i], source[i * count :], count)
        take_moments(cloud, cloud.points, cloud.weights)
        for i in range(size):
            estimate[MEAN + i] = cloud.mean[i]
            copy(estimate[self.layout.cov + i * size :], cloud.covariance[i], size)
        if self.block.brief[0]:
            return
        spread(_take_distances, chunks, cloud.workers, cloud)
        estimate[RADIUS] = cloud_radius(cloud.spare[0][:count], cloud.spare[1][:count])
        estimate[EFFECTIVE_SIZE] = effective_size(cloud.weights)
        copy(estimate[ORIGIN:], source[self.state_size - _TAIL + _ORIGIN :], 2)
        if not horizon:
            _estimate_errors(cloud, source[(size + _FAMILIES) * count :], estimate[self.layout.errors :])

    @entry
    def blend(self, state: Vector, other: Vector, share: float) -> None:
        """Of each two particles in the same place of the clouds, one is drawn by its weight, and takes both."""
        size, count, stream = self.model.size, self.cloud.count, mix_number(mix_number(self.seed, share), other[0])
        weights = state[(size + _WEIGHTS) * count :]
        for i in range(count):
            added = share * other[(size + _WEIGHTS) * count + i]
            both = (1 - share) * weights[i] + added
            for run in range(size + _ANCESTORS if uniform(mix(stream, i)) * both < added else 0):
                state[run * count + i] = other[run * count + i]
            weights[i] = both

    @entry
    def decompose(self, estimate: Vector, lane: int, parts: Matrix) -> None:
        cloud = self.cloud
        copy(parts[WEIGHT], cloud.weights, cloud.count)
        for axis in range(2):
            for i in range(cloud.count):
                parts[EAST + axis, i] = cloud.points[axis, i] - estimate[MEAN + axis]


def resized(old: Particles, new: Particles, states: Matrix) -> Matrix:
    """The same clouds as states of another filter, resampled if it has another number of particles."""
    if (old.cloud.count, old.keeps_ancestors, _parts(old)) == (new.cloud.count, new.keeps_ancestors, _parts(new)):
        return states
    size, count, own = new.model.size, new.cloud.count, np.arange(new.cloud.count)
    runs = states[:, : (size + _ANCESTORS) * old.cloud.count].reshape(len(states), -1, old.cloud.count)
    if count != old.cloud.count:
        chosen = [np.searchsorted(weights.cumsum(), (own + 0.5) / count) for weights in runs[:, size + _WEIGHTS]]
        runs = np.take_along_axis(runs, np.minimum(chosen, old.cloud.count - 1)[:, None], axis=2)
        runs[:, size + _WEIGHTS], runs[:, size + _FAMILIES] = 1 / count, own * (_LABELS + 1)
    ancestors = np.tile(own, (len(states), int(new.keeps_ancestors)))
    forgotten = np.zeros((len(states), sum(each.stop - each.first for each in new.lasting)))
    return np.hstack([runs.reshape(len(states), -1), ancestors, forgotten, states[:, -_TAIL:]])


def _parts(particles: Particles) -> list[tuple[int, int]]:
    return [(each.value, each.stop) for each in particles.lasting]


@kernel
def carry_to(particles: Particles, source: Vector, later: Vector) -> None:
    """On the Earth, take the particles that were moved from one state into the frame of another."""
    if particles.model.latitude >= 0:
        origins, tail = particles.origins, particles.state_size - _TAIL
        copy(origins[:2, 0], source[tail + _ORIGIN :], 2)
        copy(origins[2:, 0], later[tail + _ORIGIN :], 2)
        recentre(particles.cloud, origins[:2], origins[2:])


@kernel
def _choose_ancestors(particles: Particles, source: Vector, stream: int) -> bool:
    """Returns whether it resampled."""
    cloud, count = particles.cloud, particles.cloud.count
    weights = source[particles.model.size * count :][:count]
    if particles.resample_below < 1 and effective_size(weights) >= particles.resample_below * count:
        keep_all(cloud, source)
        return False
    resample(
        particles.scheme,
        weights,
        stream,
        cloud.ancestors,
        cloud.spare,
        cloud.workers,
        source[: particles.fetched],
    )
    spread(_level, len(cloud.tallies), cloud.workers, cloud.weights)
    return True


@kernel
def _level(chunk: int, _: int, weights: Vector) -> None:
    first, n = span(chunk, len(weights))
    fill(weights[first:], 1 / len(weights), n)


@kernel
def _surprise(particles: Particles, stream: int) -> float:
    cloud = particles.cloud
    set_kernel(cloud, 0.0)
    spread(_tally_forecast, len(cloud.tallies), cloud.workers, particles, stream)
    return surprise(particles.importance, cloud.tallies)


@kernel
def _tally_forecast(chunk: int, worker: int, particles: Particles, stream: int) -> None:
    cloud, desk, (first, n) = particles.cloud, particles.desks[worker], span(chunk, particles.cloud.count)
    _prepare_draws(particles, desk, 0.0, stream, first, n, None)
    scatter(desk.cloud, desk.cloud.points, n)
    tally_residuals(desk.importance, desk.cloud, cloud.weights[first:], n, cloud.tallies[chunk])


@kernel
def _forecast(chunk: int, worker: int, particles: Particles, stream: int) -> None:
    desk, (first, n) = particles.desks[worker], span(chunk, particles.cloud.count)
    _prepare_draws(particles, desk, 0.0, stream, first, n, None)
    _draw(particles.cloud, desk.cloud, first, n)


@kernel
def _prepare_draws(
    particles: Particles, desk: Desk, bandwidth: float, stream: int, first: int, n: int, ahead: Vector | None
) -> None:
    set_centres(desk.cloud, particles.cloud, bandwidth, first, n)
    fill_normal(desk.cloud.normal, particles.model.size, stream, first, n, ahead)
    for number in range(len(particles.lasting)):
        lasting = particles.lasting[number]
        pick(desk.importance.offsets[lasting.value], lasting.expected, particles.cloud.ancestors[first:], n)


@kernel
def _draw(cloud: Cloud, part: Cloud, first: int, n: int) -> None:
    scatter(part, part.points, n)
    for i in range(cloud.model.size):
        copy(cloud.points[i][first:], part.points[i], n)


@kernel
def _correct(particles: Particles, bandwidth: float, stream: int, out: Vector) -> float:
    """Draw the next cloud from the moved one, and weigh it. Returns the reading's log predictive density.

    A reading far sharper than the gaps between particles would leave only a few. With a kernel to renew the cloud,
    it is taken in stages, each a power of its likelihood that the cloud can bear (Musso, Oudjane and Le Gland).
    """
    cloud, count, left, loglik = particles.cloud, particles.cloud.count, 1.0, 0.0
    for stage in range(_MOST_STAGES):
        power, substream = left, mix(mix(stream, _NOISE), stage)
        before = effective_size(cloud.weights) if particles.regularised else 0.0
        last = stage == _MOST_STAGES - 1
        if bandwidth:
            group(cloud)
            # On a thin curve any kernel costs some parts more than others, and the cloud would creep to one side.
            if not stage and cloud.groups[0] > _MOST_PEAKS:
                bandwidth = 0.0
        # What many stages have not reached is far outside the cloud, and only a kernel as wide as that can follow.
        gained = _propose(particles, _WIDEST if last else bandwidth, power, substream, out)
        if particles.regularised and not last and effective_size(particles.weights) < _COLLAPSED * before:
            while effective_size(particles.weights) < _BEARABLE * before and power > _LEAST_POWER:
                power /= 4
                gained = _propose(particles, bandwidth, power, substream, out)
        loglik, left = loglik + gained, left - power
        if left <= 0:
            break
        lineage = particles.importance.log_weights
        for i in range(count):
            lineage[i] = cloud.ancestors[i]
        resample(particles.scheme, particles.weights, mix(substream, -1), cloud.ancestors, cloud.spare, cloud.workers)
        for i in range(particles.model.size):
            pick(cloud.moved[i], cloud.points[i], cloud.ancestors, count)
        for i in range(count):
            cloud.ancestors[i] = int(lineage[cloud.ancestors[i]])
        fill(cloud.weights, 1 / count, count)
        discretise(cloud, 0.0)
        bandwidth = particles.bandwidth
    return loglik


@kernel
def _propose(particles: Particles, bandwidth: float, power: float, stream: int, out: Vector) -> float:
    """Draw and weigh by this power of the likelihood. Returns the log of the evidence. `out` is only fetched."""
    cloud, logs, shares = particles.cloud, particles.evidence[0], particles.evidence[1]
    set_kernel(cloud, bandwidth)
    spread(_propose_chunk, len(logs), cloud.workers, particles, bandwidth, power, stream, out[: particles.fetched])
    if len(logs) == 1:
        return float(logs[0])
    fill(shares, 1.0, len(shares))
    evidence = reweigh(shares, logs)
    spread(_take_share, len(logs), cloud.workers, particles.weights, shares)
    return evidence


@kernel
def _propose_chunk(
    chunk: int, worker: int, particles: Particles, bandwidth: float, power: float, stream: int, ahead: Vector
) -> None:
    """Its weights sum to 1 among themselves."""
    cloud, desk, (first, n) = particles.cloud, particles.desks[worker], span(chunk, particles.cloud.count)
    importance, weights = desk.importance, particles.weights[first : first + n]
    runs = len(ahead) // cloud.count
    _prepare_draws(particles, desk, bandwidth, stream, first, n, ahead[first * runs : (first + n) * runs])
    fill(importance.log_weights, 0.0, n)
    if particles.guided:
        guide(importance, desk.cloud, power, n)
    _draw(cloud, desk.cloud, first, n)
    add_likelihood(importance, desk.cloud.points, power, n)
    for number in range(len(particles.lasting)):
        value = particles.lasting[number].value
        copy(particles.importance.residuals[value][first:], importance.residuals[value], n)
    copy(weights, cloud.weights[first:], n)
    particles.evidence[0, chunk] = reweigh(weights, importance.log_weights)


@kernel
def _take_share(chunk: int, _: int, weights: Vector, shares: Vector) -> None:
    first, n = span(chunk, len(weights))
    own, share = weights[first:], shares[chunk]
    for lane in range(n):
        # A chunk that cannot explain the reading has no weights to scale.
        own[lane] = own[lane] * share if share else 0.0


@kernel
def _store(particles: Particles, source: Vector, out: Vector, starting: bool, resampled: bool) -> None:
    cloud, tail = particles.cloud, particles.state_size - _TAIL
    for number in range(len(particles.lasting)):
        commit(particles.lasting[number], particles.importance, cloud, particles.weights, source, out)
    age = 0.0 if starting else source[tail + _AGE] + resampled
    spread(_store_chunk, len(cloud.tallies), cloud.workers, particles, source, out, starting, age == _RENAME_EVERY)
    out[tail + _AGE] = age % _RENAME_EVERY
    copy(out[tail + _ORIGIN :], particles.origins[:, 0], 2)


@kernel
def _store_chunk(
    chunk: int, _: int, particles: Particles, source: Vector, out: Vector, starting: bool, renaming: bool
) -> None:
    cloud, size, count = particles.cloud, particles.model.size, particles.cloud.count
    first, n = span(chunk, count)
    families, ancestors = out[(size + _FAMILIES) * count + first :], cloud.ancestors[first:]
    for i in range(size):
        copy(out[i * count + first :], cloud.points[i][first:], n)
    copy(out[(size + _WEIGHTS) * count + first :], particles.weights[first:], n)
    if starting:
        for i in range(n):
            families[i] = (first + i) * (_LABELS + 1)
    else:
        pick(families, source[(size + _FAMILIES) * count :], ancestors, n)
    for i in range(n if renaming else 0):
        families[i] = (families[i] - _LABELS * np.floor(families[i] / _LABELS)) * _LABELS + (first + i)
    for i in range(n if particles.keeps_ancestors else 0):
        out[(size + _ANCESTORS) * count + first + i] = ancestors[i]


@kernel
def _renew_with_errors(particles: Particles, state: Vector, stream: int) -> None:
    """A bias never moves, so resampling alone would leave one value of it in the end, and a wrong one.

    Only a cloud of one peak is renewed, by Liu and West's kernel.
    """
    cloud, size, count, bandwidth = particles.cloud, particles.model.size, particles.cloud.count, particles.bandwidth
    discretise(cloud, 0.0)
    for i in range(size):
        copy(cloud.moved[i], cloud.points[i], count)
    group(cloud)
    if cloud.groups[0] > 1:
        return
    take_moments(cloud, cloud.points, particles.weights)
    for i in range(size):
        copy(cloud.noise[i, :, 0], cloud.covariance[i], size)
        copy(cloud.moved[i], cloud.centres[i], count)
        fill(cloud.centres[i], cloud.mean[i], count)
    take_root(cloud.noise, cloud.roots[0], size)
    for i in range(size):
        if not cloud.roots[0, i, i] > 1e-9 * abs(cloud.mean[i]):
            return
    whiten(cloud, cloud.moved)
    fill_normal(cloud.normal, size, stream, 0, count)
    for i in range(size):
        set_scaled(cloud.normal[i], bandwidth, cloud.normal[i], count)
        add_scaled(cloud.normal[i], math.sqrt(1 - bandwidth**2), cloud.moved[i], count)
    for number in range(len(particles.lasting)):
        follow_kernel(particles.lasting[number], cloud, particles.weights, state, bandwidth)
    scatter(cloud, cloud.points, count)
    for i in range(size):
        copy(state[i * count :], cloud.points[i], count)


@kernel
def _take_distances(chunk: int, _: int, cloud: Cloud) -> None:
    """The spare rows get the positions' squared offsets, and a copy of the weights."""
    first, n = span(chunk, cloud.count)
    fill(cloud.spare[0][first:], 0.0, n)
    for i in range(cloud.model.axes):
        add_product(cloud.spare[0][first:], cloud.centres[i][first:], cloud.centres[i][first:], n)
    copy(cloud.spare[1][first:], cloud.weights[first:], n)


@kernel
def _estimate_errors(cloud: Cloud, families: Vector, errors: Vector) -> None:
    """The standard error of each mean, from the spread between families (Olsson and Douc 2019).

    Particles with one forebear 10 to 20 resamplings ago err together; taking them as independent would
    understate the error several times over.
    """
    size, squares = cloud.model.size, cloud.tallies[0, 0]
    spread(_square_family_sums, size + 1, cloud.workers, cloud, families, squares)
    independent = 1 - squares[size]
    for component in range(size):
        # One family has no spread to show, and is worth about one draw.
        variance = cloud.covariance[component, component]
        errors[component] = math.sqrt(
            min(squares[component] / independent, variance) if independent > 0.05 else variance
        )


@kernel
def _square_family_sums(component: int, _: int, cloud: Cloud, families: Vector, squares: Vector) -> None:
    """Of a component's weighted offsets; or after the last, of the weights."""
    sums, plain = cloud.normal[component], component == cloud.model.size
    offsets = cloud.weights if plain else cloud.centres[component]
    fill(sums, 0.0, cloud.count)
    for i in range(cloud.count):
        sums[np.uint64(int(families[i] / _LABELS))] += cloud.weights[i] * (1.0 if plain else offsets[i])
    squares[component] = dot(sums, sums, cloud.count)
