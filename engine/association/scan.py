"""One scan, from one table to the next. Live tracking, the replay after a late scan and learning all take this way."""

import math

import numpy as np

from engine.association.clutter import Clutter, count_stray, excess_at
from engine.association.detections import locate
from engine.association.gating import DETECTABLE, VISIBLE, link
from engine.association.marginals import find_marginals
from engine.association.scene import Scanner
from engine.association.update import update
from engine.association.views import SECTION
from engine.jit import entry, kernel
from engine.numerics.lanes import copy
from engine.numerics.random import mix_number
from engine.readings import SENSOR, TIME
from engine.structs import Matrix, Vector

EXCESS, PLACE, NOTES = 0, 1, 4
"""What is noted of a detection when it first comes: how much more clutter than usual there was, and its place."""

FAMILIAR = -1
"""In place of a scan's number among its device's: the map is neither to be read nor to learn from it."""


@entry
def associate(
    scanner: Scanner, clutter: Clutter, number: int, source: int, look: Vector, readings: Matrix, notes: Matrix
) -> None:
    """Up to the marginals."""
    scene, usual = scanner.scene, scanner.views.clutter[int(look[SECTION])]
    locate(scanner, look, readings)
    for row in range(len(notes)):
        detection = scene.detections[row]
        if number != FAMILIAR and not np.isnan(detection["spread"]):
            notes[row, EXCESS] = excess_at(
                clutter, _device(look), number, detection["place"], scanner.model.axes, usual
            )
            copy(notes[row, PLACE:], detection["place"], 3)
        detection["density"] = usual + notes[row, EXCESS]
    link(scanner, source, look, readings)
    find_marginals(scene.links, scene.counts[source], len(notes))


@entry
def conclude(
    scanner: Scanner,
    clutter: Clutter,
    number: int,
    source: int,
    destination: int,
    look: Vector,
    readings: Matrix,
    terms: Vector,
) -> None:
    """Write the next table, and add the scan's log-likelihood to `terms`, but for the clutter that it lacked."""
    _score(scanner, source, look, len(readings), terms)
    dropped = update(scanner, source, destination, look, readings)
    if number != FAMILIAR:
        _count_strays(scanner, clutter, _device(look), number, len(readings), dropped)


@kernel
def _count_strays(scanner: Scanner, clutter: Clutter, device: int, number: int, detections: int, dropped: int) -> None:
    """Where targets may stand still, the map waits until a candidate has come to nothing, or it would hide a crowd."""
    scene = scanner.scene
    if scanner.life.min_speed:
        for detection in scene.detections[:detections]:
            if detection["stray"] > 0.5 and not np.isnan(detection["spread"]):
                count_stray(clutter, device, number, detection["place"])
    else:
        for row in scene.dropped[:dropped]:
            count_stray(clutter, device, number, scene.candidates[row]["position"])


@kernel
def _device(look: Vector) -> int:
    return mix_number(int(look[SECTION]), -1.0 if np.isnan(look[SENSOR]) else look[SENSOR])


@kernel
def _score(scanner: Scanner, source: int, look: Vector, detections: int, terms: Vector) -> None:
    """Each cluster goes whole to a term at random, so that the terms are independent and show their own variance."""
    scene, links, mask = scanner.scene, scanner.scene.links, len(terms) - 1
    for row in range(detections):
        scene.detections[row]["term"] = scene.detections[row]["key"]
    for track in range(scene.counts[source]):
        key = mix_number(scene.candidates[source * scene.room + links.cluster[track]]["key"], look[TIME])
        expected = scene.expected[track]
        terms[key & mask] += links.evidence[track] + math.log1p(-expected[VISIBLE] * expected[DETECTABLE])
        for each in range(links.first[track], links.first[track + 1]):
            scene.detections[links.detection[each]]["term"] = key
    for row in range(detections):
        detection = scene.detections[row]
        if not np.isnan(detection["spread"]):
            terms[detection["term"] & mask] += math.log(detection["density"]) + detection["scale"]
