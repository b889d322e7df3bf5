"""Which detections each candidate could have given, and the weight of each such link."""

import math

import numpy as np

from engine.association.marginals import HEAVIEST
from engine.association.scene import Life, Scanner, describe, read_estimate
from engine.association.tree import build, put, search
from engine.association.views import SECTION, chance_in_view
from engine.gate import limit_for
from engine.jit import inline, kernel
from engine.numerics.lanes import copy
from engine.readings import TIME, Outcome
from engine.structs import Matrix, Vector, local_vector

VISIBLE, HIDDEN, DETECTABLE = range(3)


@kernel
def link(scanner: Scanner, source: int, look: Vector, readings: Matrix) -> None:
    """After the detections have their places and densities."""
    scene, points, widest = scanner.scene, 0, 0.0
    for number in range(len(readings)):
        detection = scene.detections[number]
        if not np.isnan(detection["spread"]):
            put(scene.tree, points, detection["place"], number)
            points, widest = points + 1, max(widest, detection["spread"])
    build(scene.tree, points)
    _find_near(scanner, source, look, points, widest)
    _weigh(scanner, source, look, readings)


@kernel
def _find_near(scanner: Scanner, source: int, look: Vector, points: int, widest: float) -> None:
    """In circles that hold the gates. `widest` is the largest spread of a detection."""
    scene, life, axes, tree = scanner.scene, scanner.life, scanner.model.axes, scanner.scene.tree
    links, count, dt, width = scene.links, scene.counts[source], look[TIME] - scene.times[source], len(scene.into)
    position, limit, made = local_vector(), scanner.gate.limits[axes], 0
    alive, settled = _survive(life, dt)
    for first in range(0, count, width):
        describe(scanner, source * scene.room + first, dt, min(width, count - first))
        for track in range(first, min(first + width, count)):
            candidate, expected = scene.candidates[source * scene.room + track], scene.expected[track]
            spread, mass = (
                read_estimate(scanner, track - first, 0, position),
                candidate["visible"] + candidate["hidden"],
            )
            usual = mass * life.hidden_seconds / (life.hidden_seconds + life.lifetime)
            expected[HIDDEN] = alive * (candidate["hidden"] + settled * (usual - candidate["hidden"]))
            expected[VISIBLE] = min(max(alive * mass - expected[HIDDEN], 0.0), 1.0)
            in_view = chance_in_view(scanner.views, look, position, axes, math.sqrt(spread / axes))
            expected[DETECTABLE] = scanner.views.detection[int(look[SECTION])] * in_view
            travel = life.top_speed * (look[TIME] - candidate["detected"]) if life.top_speed < np.inf else np.inf
            links.first[track] = made
            for index in range(search(tree, points, position, _reach(limit, spread, widest, travel))):
                own = scene.detections[tree.found[index]]["spread"]
                if tree.distances[index] < _reach(limit, spread, own, travel):
                    links.track[made], links.detection[made], made = track, tree.found[index], made + 1
    links.first[count] = made


@inline
def _survive(life: Life, dt: float) -> tuple[float, float]:
    """The chance to go on existing, and how far the chance of being hidden settles. Hiding is as rare as ending."""
    hiding = 1 / life.lifetime + 1 / life.hidden_seconds if life.hidden_seconds else 0.0
    return math.exp(-dt / life.lifetime), -math.expm1(-dt * hiding)


@inline
def _reach(limit: float, spread: float, noise: float, travel: float) -> float:
    """Squared."""
    return min(limit * (spread + noise), (travel + math.sqrt(2 * limit * noise)) ** 2)


@kernel
def _weigh(scanner: Scanner, source: int, look: Vector, readings: Matrix) -> None:
    """Step the filter along each link, and keep those that pass the gate."""
    scene, filter, block, links = scanner.scene, scanner.filter, scanner.filter.block, scanner.scene.links
    count, detection_chance, kept = scene.counts[source], scanner.views.detection[int(look[SECTION])], 0
    made = links.first[count]
    for track in range(count + 1):
        links.first[track] = 0
    for first in range(0, made, len(block.dt)):
        n = min(len(block.dt), made - first)
        for lane in range(n):
            copy(block.reading[:, lane], readings[links.detection[first + lane]], len(block.reading))
            aim(scanner, lane, source, links.track[first + lane], limit_for(scanner.gate, block.reading[:, lane]))
        filter.step(filter.own, scene.states, n)
        for lane in range(n):
            if block.outcome[lane] == Outcome.APPLIED:
                track, number = links.track[first + lane], links.detection[first + lane]
                detection, expected = scene.detections[number], scene.expected[track]
                odds = expected[VISIBLE] * detection_chance / (1 - expected[VISIBLE] * expected[DETECTABLE])
                ratio = min(math.exp(block.loglik[lane] - detection["scale"]) / detection["density"], HEAVIEST)
                links.track[kept], links.detection[kept], links.weight[kept] = track, number, odds * ratio
                scene.logliks[kept], kept = block.loglik[lane], kept + 1
                links.first[track + 1] += 1
    for track in range(count):
        links.first[track + 1] += links.first[track]


@inline
def aim(scanner: Scanner, lane: int, source: int, track: int, gate: float) -> None:
    """Set a lane, which has its reading, to step a candidate into the lane's spare state."""
    scene, block, row = scanner.scene, scanner.filter.block, source * scanner.scene.room + track
    block.key[lane], block.source[lane], block.destination[lane] = scene.candidates[row]["key"], row, scene.spare + lane
    block.dt[lane], block.gate[lane] = block.reading[TIME, lane] - scene.times[source], gate
