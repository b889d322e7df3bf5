"""From the marginals to the next table: each candidate's existence and state, and the new candidates.

This is the joint integrated PDA (Musicki and Evans 2004), with a new candidate for each detection in proportion to
the chance that it is no old one's (Williams 2015).
"""

import math
from typing import Any

import numpy as np

from engine.association.gating import DETECTABLE, HIDDEN, VISIBLE, aim
from engine.association.scene import Scanner, describe, existence, is_moving, read_estimate
from engine.association.tree import squared_distance
from engine.association.views import SECTION
from engine.jit import inline, kernel
from engine.numerics.lanes import copy, fill
from engine.readings import TIME, VALUES, Outcome
from engine.structs import Matrix, Vector, present

_NEGLIGIBLE = 1e-4
"""An existence at which a candidate is dropped, and a share of its state that is left out."""
_TURNOVER = 0.01
"""New targets expected in a scan, for each that is known, and one more."""
_FEWEST_NEW, _MOST_NEW = 1e-3, 0.2
"""As shares of the detections that no candidate explains. The first scan has the most."""
_CLEAR, _SURE = 3.0, 2.0
"""Standard deviations by which a moving target is ahead of its anchor, and by which its speed that way is above 0."""
_EARNED = 3.0
"""Seconds of counting as moving, for each one of moving."""
_STEADY, _SURE_ECHO = 5, 0.99
"""Detections, and an existence, with which a candidate is no clutter."""
_NO_DETECTION = -1


@kernel
def update(scanner: Scanner, source: int, destination: int, look: Vector, readings: Matrix) -> int:
    """Returns how many candidates are in `dropped`."""
    scene = scanner.scene
    for number in range(len(readings)):
        scene.detections[number]["stray"] = scene.links.free[number]
    count, dropped = _carry_on(scanner, source, destination, look, readings)
    scene.counts[destination] = _add_newborn(scanner, source, destination, count, look, len(readings))
    scene.times[destination] = look[TIME]
    _note_places(scanner, destination, count, look[TIME] - scene.times[source])
    return dropped


@kernel
def _carry_on(scanner: Scanner, source: int, destination: int, look: Vector, readings: Matrix) -> tuple[int, int]:
    """Returns how many candidates are left, and how many are in `dropped`."""
    scene, links, life, t = scanner.scene, scanner.scene.links, scanner.life, look[TIME]
    count = lanes = dropped = 0
    for track in range(scene.counts[source]):
        row, expected, best, found = destination * scene.room + count, scene.expected[track], _NO_DETECTION, 0.0
        scene.candidates[row] = scene.candidates[source * scene.room + track]
        candidate, unseen = scene.candidates[row], links.missed[track] / (1 - expected[VISIBLE] * expected[DETECTABLE])
        # A steady echo is explained by its own candidate, and may be a slow boat's.
        fleeting = not is_moving(life, candidate, t) and existence(candidate) < _SURE_ECHO
        for link in range(links.first[track], links.first[track + 1]):
            found += links.chance[link]
            best = link if best == _NO_DETECTION or links.chance[link] > links.chance[best] else best
            scene.detections[links.detection[link]]["stray"] += links.chance[link] * fleeting
        candidate["visible"] = found + unseen * expected[VISIBLE] * (1 - expected[DETECTABLE])
        candidate["hidden"] = unseen * expected[HIDDEN]
        mass = candidate["visible"] + candidate["hidden"]
        detected = found > mass / 2
        if detected:
            candidate["absorbed"] += 1
            candidate["detected"], candidate["loglik"], candidate["missed"] = t, scene.logliks[best], False
        elif expected[DETECTABLE] > scanner.views.detection[int(look[SECTION])] / 2:
            candidate["missed"] = True
        if not mass > _NEGLIGIBLE or t - candidate["detected"] > life.lost_seconds + life.end_seconds:
            scene.dropped[dropped] = source * scene.room + track
            dropped += candidate["absorbed"] < _STEADY
            continue

        scene.blended[count] = 0.0
        assigned = scanner.hard and best != _NO_DETECTION and links.chance[best] == found
        for link in range(links.first[track], links.first[track + 1] + 1):
            linked = link < links.first[track + 1]
            share = (links.chance[link] if linked else mass - found) / mass
            if share > (0.5 - 1e-9 if assigned else _NEGLIGIBLE):
                reading = scanner.filter.block.reading[:, lanes]
                if linked:
                    copy(reading, readings[links.detection[link]], len(reading))
                else:
                    fill(reading, np.nan, len(reading))
                    copy(reading, look, VALUES)
                aim(scanner, lanes, source, track, np.inf)
                scene.into[lanes], scene.shares[lanes], lanes = count, share, lanes + 1
                if lanes == len(scene.into):
                    _blend(scanner, destination, lanes)
                    lanes = 0
        count += 1
    if lanes:
        _blend(scanner, destination, lanes)
    return count, dropped


@kernel
def _blend(scanner: Scanner, destination: int, n: int) -> None:
    """Step the lanes, and add each result to its candidate's state."""
    scene, filter = scanner.scene, scanner.filter
    filter.step(filter.own, scene.states, n)
    for lane in range(n):
        if filter.block.outcome[lane] == Outcome.APPLIED:
            track, share = scene.into[lane], scene.shares[lane]
            state, stepped = scene.states[destination * scene.room + track], scene.states[scene.spare + lane]
            if scene.blended[track]:
                present(filter.blend)(filter.own, state, stepped, share / (scene.blended[track] + share))
            else:
                copy(state, stepped, len(state))
            scene.blended[track] += share


@kernel
def _add_newborn(scanner: Scanner, source: int, destination: int, count: int, look: Vector, detections: int) -> int:
    """Where there is more clutter than usual, a detection is that much less likely to be a new target."""
    scene, usual, known, unexplained = scanner.scene, scanner.views.clutter[int(look[SECTION])], 1.0, 1e-9
    for track in range(count):
        known += existence(scene.candidates[destination * scene.room + track])
    for number in range(detections):
        unexplained += scene.links.free[number] * usual / scene.detections[number]["density"]
    share = min(max(_TURNOVER * known / unexplained, _FEWEST_NEW), _MOST_NEW)
    share = _MOST_NEW if np.isnan(scene.times[source]) else share
    for number in range(detections):
        detection = scene.detections[number]
        chance = scene.links.free[number] * max(share * usual / detection["density"], 3 * _NEGLIGIBLE)
        if chance > _NEGLIGIBLE and count < scene.room and not np.isnan(detection["spread"]):
            row = destination * scene.room + count
            copy(scene.states[row], scene.states[scene.newborn + number], scene.states.shape[1])
            _begin(scene.candidates[row], detection, chance, look[TIME])
            count += 1
    return count


@inline
def _begin(candidate: Any, detection: Any, chance: float, t: float) -> None:
    candidate["key"], candidate["visible"], candidate["hidden"] = detection["key"], chance, 0.0
    candidate["name"], candidate["absorbed"], candidate["shadowed"], candidate["missed"] = 0, 1, 0, False
    candidate["detected"], candidate["loglik"], candidate["moving"], candidate["anchored"] = t, 0.0, -np.inf, t
    candidate["spread"], candidate["velocity_spread"] = detection["spread"], np.inf
    copy(candidate["position"], detection["place"], 3)
    copy(candidate["anchor"], detection["place"], 3)
    fill(candidate["velocity"], 0.0, 3)


@kernel
def _note_places(scanner: Scanner, table: int, count: int, dt: float) -> None:
    scene, life, width = scanner.scene, scanner.life, len(scanner.scene.into)
    for first in range(0, count, width):
        n = min(width, count - first)
        describe(scanner, table * scene.room + first, 0.0, n)
        for lane in range(n):
            candidate = scene.candidates[table * scene.room + first + lane]
            candidate["spread"] = read_estimate(scanner, lane, 0, candidate["position"])
            if scanner.has_velocity:
                candidate["velocity_spread"] = read_estimate(scanner, lane, scanner.model.axes, candidate["velocity"])
            if not (scene.blended[first + lane] and np.isfinite(candidate["spread"])):
                candidate["visible"] = candidate["hidden"] = 0.0
            if life.min_speed:
                _judge_movement(scanner, candidate, scene.times[table], dt)


@inline
def _judge_movement(scanner: Scanner, candidate: Any, t: float, dt: float) -> None:
    """Each time that it gets clear of its anchor, it earns time in proportion to how long that took. So a slow boat
    stays reported, and an echo that jumps once is not taken for a boat at rest.
    """
    life, axes, position, anchor = scanner.life, scanner.model.axes, candidate["position"], candidate["anchor"]
    clear = life.size / 2 + _CLEAR * math.sqrt(candidate["spread"] / axes)
    distance, onward = math.sqrt(squared_distance(position, anchor)), 0.0
    for axis in range(3):
        onward += (position[axis] - anchor[axis]) * candidate["velocity"][axis] / distance
    under_way = scanner.has_velocity and onward > _SURE * math.sqrt(candidate["velocity_spread"] / axes)
    behind = max(distance - life.min_speed * dt, 0.0)
    if behind > (1 if under_way or t <= candidate["moving"] else 2) * clear and not candidate["missed"]:
        earned = _EARNED * (t - candidate["anchored"])
        candidate["moving"] = min(max(candidate["moving"], t) + earned, t + life.still_seconds)
        candidate["anchored"], behind = t, clear / 2
    elif behind < clear / 4:
        candidate["anchored"] = t
    for axis in range(3):
        anchor[axis] = position[axis] + ((anchor[axis] - position[axis]) * behind / distance if behind else 0.0)
