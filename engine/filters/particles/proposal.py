"""From the moved cloud to the next: choosing ancestors, drawing from the proposal, and weighing."""

from engine.cpu.workers import parallel_for
from engine.filters.particles.chunks import span
from engine.filters.particles.cloud import Cloud, discretise, draw_points, keep_all, set_centres, set_kernel
from engine.filters.particles.grouping import group
from engine.filters.particles.importance import add_likelihood, guide, surprise, tally_residuals
from engine.filters.particles.resampling import effective_size, resample
from engine.filters.particles.sampler import Sampler, Workspace
from engine.filters.weights import reweigh
from engine.jit import kernel
from engine.numerics.lanes import copy, fill, pick
from engine.numerics.random import fill_normal, mix
from engine.structs import Vector

_MOST_PEAKS = 4
_MOST_STAGES, _LEAST_POWER, _WIDEST = 16, 1e-18, 0.999
# Shares of the effective size: below the first a reading is taken in stages, and each stage keeps the second.
_COLLAPSED, _BEARABLE = 0.05, 0.2


@kernel
def choose_ancestors(particles: Sampler, source: Vector, stream: int) -> bool:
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
    parallel_for(_equalise, len(cloud.tallies), cloud.workers, cloud.weights)
    return True


@kernel
def _equalise(chunk: int, _: int, weights: Vector) -> None:
    first, n = span(chunk, len(weights))
    fill(weights[first:], 1 / len(weights), n)


@kernel
def gate_distance(particles: Sampler, stream: int) -> float:
    """The reading's squared distance, in standard deviations, from what the moved cloud would read."""
    cloud = particles.cloud
    set_kernel(cloud, 0.0)
    parallel_for(_tally_forecast, len(cloud.tallies), cloud.workers, particles, stream)
    return surprise(particles.importance, cloud.tallies)


@kernel
def _tally_forecast(chunk: int, worker: int, particles: Sampler, stream: int) -> None:
    cloud, workspace, (first, n) = particles.cloud, particles.workspaces[worker], span(chunk, particles.cloud.count)
    _prepare_draws(particles, workspace, 0.0, stream, first, n, None)
    draw_points(workspace.cloud, workspace.cloud.points, n)
    tally_residuals(workspace.importance, workspace.cloud, cloud.weights[first:], n, cloud.tallies[chunk])


@kernel
def forecast(particles: Sampler, stream: int) -> None:
    """Set the cloud's points to the moved particles plus the motion's noise."""
    cloud = particles.cloud
    set_kernel(cloud, 0.0)
    parallel_for(_forecast_chunk, len(cloud.tallies), cloud.workers, particles, stream)


@kernel
def _forecast_chunk(chunk: int, worker: int, particles: Sampler, stream: int) -> None:
    workspace, (first, n) = particles.workspaces[worker], span(chunk, particles.cloud.count)
    _prepare_draws(particles, workspace, 0.0, stream, first, n, None)
    _draw(particles.cloud, workspace.cloud, first, n)


@kernel
def _prepare_draws(
    particles: Sampler, workspace: Workspace, bandwidth: float, stream: int, first: int, n: int, ahead: Vector | None
) -> None:
    set_centres(workspace.cloud, particles.cloud, bandwidth, first, n)
    fill_normal(workspace.cloud.normal, particles.model.size, stream, first, n, ahead)
    for number in range(len(particles.lasting)):
        lasting = particles.lasting[number]
        pick(workspace.importance.offsets[lasting.value], lasting.expected, particles.cloud.ancestors[first:], n)


@kernel
def _draw(cloud: Cloud, part: Cloud, first: int, n: int) -> None:
    draw_points(part, part.points, n)
    for i in range(cloud.model.size):
        copy(cloud.points[i][first:], part.points[i], n)


@kernel
def correct(particles: Sampler, bandwidth: float, stream: int, out: Vector) -> float:
    """Draw the next cloud from the moved one, and weigh it. Returns the reading's log predictive density.

    A reading far sharper than the gaps between particles would leave only a few. With a kernel to renew the cloud,
    it is taken in stages, each a power of its likelihood that the cloud can bear (Musso, Oudjane and Le Gland).
    """
    cloud, count, left, loglik = particles.cloud, particles.cloud.count, 1.0, 0.0
    for stage in range(_MOST_STAGES):
        power, substream = left, mix(stream, stage)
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
def _propose(particles: Sampler, bandwidth: float, power: float, stream: int, out: Vector) -> float:
    """Draw and weigh by this power of the likelihood. Returns the log of the evidence. `out` is only fetched."""
    cloud, logs, shares = particles.cloud, particles.evidence[0], particles.evidence[1]
    set_kernel(cloud, bandwidth)
    parallel_for(
        _propose_chunk, len(logs), cloud.workers, particles, bandwidth, power, stream, out[: particles.fetched]
    )
    if len(logs) == 1:
        return float(logs[0])
    fill(shares, 1.0, len(shares))
    evidence = reweigh(shares, logs)
    parallel_for(_take_share, len(logs), cloud.workers, particles.weights, shares)
    return evidence


@kernel
def _propose_chunk(
    chunk: int, worker: int, particles: Sampler, bandwidth: float, power: float, stream: int, ahead: Vector
) -> None:
    """Its weights sum to 1 among themselves."""
    cloud, workspace, (first, n) = particles.cloud, particles.workspaces[worker], span(chunk, particles.cloud.count)
    importance, weights = workspace.importance, particles.weights[first : first + n]
    runs = len(ahead) // cloud.count
    _prepare_draws(particles, workspace, bandwidth, stream, first, n, ahead[first * runs : (first + n) * runs])
    fill(importance.log_weights, 0.0, n)
    if particles.guided:
        guide(importance, workspace.cloud, power, n)
    _draw(cloud, workspace.cloud, first, n)
    add_likelihood(importance, workspace.cloud.points, power, n)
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
