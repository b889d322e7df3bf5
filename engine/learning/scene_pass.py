"""The likelihood of a run of scans, whichever detections were whose."""

import itertools
from collections.abc import Sequence

import numpy as np

from engine.association.clutter import Clutter
from engine.association.history import Scan
from engine.association.scan import FAMILIAR, PLACE, associate, conclude
from engine.association.scene import Scanner
from engine.association.views import HEADING, SECTION, Views
from engine.jit import entry
from engine.readings import AT, SENSOR, TIME
from engine.structs import Cube, Integers, Matrix, Struct, Vector

_TERMS = 512
_BULK, _BEYOND = 0.85, 2.0
_NO_MAP = Clutter.create(1.0, fine=False)


class Scans(Struct):
    """End to end."""

    looks: Matrix
    bounds: Integers
    readings: Matrix
    notes: Matrix

    @staticmethod
    def of(scans: Sequence[Scan]) -> "Scans":
        _, looks, readings, notes = zip(*scans, strict=True)
        bounds = np.cumsum([0, *map(len, notes)])
        return Scans(np.array(looks), bounds, np.vstack(readings), np.vstack(notes))

    @property
    def widest(self) -> int:
        return int(np.diff(self.bounds).max())

    def each(self) -> list[Scan]:
        parts = itertools.pairwise(self.bounds.tolist())
        return [
            Scan(float(look[TIME]), look, self.readings[first:stop], self.notes[first:stop])
            for look, (first, stop) in zip(self.looks, parts, strict=True)
        ]


def crop(scans: Sequence[Scan], most: int, centre: Vector | None) -> tuple[list[Scan], Matrix]:
    """To a square that holds so many, round the centre or else the last detection. Also returns its limits."""
    places = np.vstack([scan.notes[:, PLACE:] for scan in scans])
    if len(places) <= 1.5 * most:
        return list(scans), np.tile([-np.inf, np.inf], (3, 1))
    centre = places[-1] if centre is None else centre
    half = np.partition(abs(places - centre).max(axis=1), most)[most]
    inside = [abs(scan.notes[:, PLACE:] - centre).max(axis=1) < half for scan in scans]
    kept = [
        Scan(t, look, readings[own], notes[own]) for (t, look, readings, notes), own in zip(scans, inside, strict=True)
    ]
    return kept, np.column_stack([centre - half, centre + half])


def narrowed(views: Views, limits: Matrix) -> Cube:
    within = views.limits.copy()
    within[:, :3, 0], within[:, :3, 1] = (
        np.maximum(within[:, :3, 0], limits[:, 0]),
        np.minimum(within[:, :3, 1], limits[:, 1]),
    )
    return within


def exposures(scans: Scans, sections: int, axes: int, margin: float) -> Vector:
    """For each sensor's section, the space that its scans covered, summed over them.

    A device is taken to cover the hull of its detections as it saw them, widened by the margin. A few echoes from
    far beyond the rest would make it far too large, and all clutter look like targets.
    """
    from scipy.spatial import ConvexHull

    looks, counts, total = scans.looks, np.diff(scans.bounds), np.zeros(sections)
    seen_from = np.repeat(looks, counts, axis=0)
    offsets = (scans.notes[:, PLACE:] - seen_from[:, AT : AT + 3])[:, :axes]
    if axes > 1:
        turned = (offsets[:, 0] + 1j * offsets[:, 1]) * np.exp(1j * np.radians(seen_from[:, HEADING]))
        offsets[:, 0], offsets[:, 1] = turned.real, turned.imag
    corners = margin * np.array([*itertools.product((-1, 1), repeat=axes)])
    devices, device = np.unique(np.nan_to_num(looks[:, [SECTION, SENSOR]], nan=-1), axis=0, return_inverse=True)
    for number, (section, _) in enumerate(devices):
        if len(own := offsets[np.repeat(device == number, counts)]):
            own = own - np.median(own, axis=0)
            distances = np.linalg.norm(own, axis=1)
            own = own[distances <= _BEYOND * np.quantile(distances, _BULK, method="lower")]
            points = (own[:, None] + corners).reshape(-1, axes)
            space = np.ptp(points) if axes == 1 else ConvexHull(points, qhull_options="QJ").volume
            total[int(section)] += space * (device == number).sum()
    return total


def scene_logliks(scanner: Scanner, scans: Scans, exposure: Vector) -> Vector:
    """Independent terms of the log-likelihood of all scans after the first, whose detections are all new."""
    terms = np.zeros((2, _TERMS))
    scanner.scene.clear()
    _follow(scanner, _NO_MAP, scans, terms)
    return np.asarray(terms[1] - exposure @ scanner.views.clutter * (1 - 1 / len(scans.looks)) / _TERMS)


@entry
def _follow(scanner: Scanner, clutter: Clutter, scans: Scans, terms: Matrix) -> None:
    for number in range(len(scans.looks)):
        first, stop, look, source = scans.bounds[number], scans.bounds[number + 1], scans.looks[number], number & 1
        readings = scans.readings[first:stop]
        associate(scanner, clutter, FAMILIAR, source, look, readings, scans.notes[first:stop])
        conclude(scanner, clutter, FAMILIAR, source, 1 - source, look, readings, terms[min(number, 1)])
