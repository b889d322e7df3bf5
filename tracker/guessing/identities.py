"""Which fields tell targets, and sensors, apart."""

import numpy as np

from tracker.errors import TrackerError
from tracker.guessing.movement import Fixes
from tracker.guessing.sample import Sample
from tracker.guessing.vocabulary import id_rank, is_sensor

_FEW_ROWS = 20
_MUCH_SMOOTHER = 4.0
_IMPOSSIBLE_SPEED = 1000.0


def guess_id(sample: Sample, free: list[str], fixes: Fixes | None) -> list[str]:
    """The best named field that the positions do not speak against. None at all, for one target."""
    candidates = sorted((name for name in free if _can_label(sample, name)), key=id_rank, reverse=True)
    serial = [name for name in candidates if id_rank(name) < 3 and _counts_rows(sample, name)]
    named = [[name] for name in candidates if id_rank(name) and name not in serial]
    if not fixes:
        return [*named, []][0]
    unnamed = [[name] for name in candidates if not id_rank(name) and name not in serial]
    roughness = {tuple(each): fixes.roughness(sample.labels(each)) for each in [*named, [], *unnamed]}

    def is_beaten(own: list[str], rivals: list[list[str]]) -> bool:
        ours, others = roughness[tuple(own)], filter(None, (roughness[tuple(each)] for each in rivals))
        return bool(ours) and any((_MUCH_SMOOTHER * np.array(other) < ours).all() for other in others)

    for fields in [*named, [], *unnamed]:
        # A name is trusted against a field that has none, unless it leaves all rows to one target.
        rivals = named if fields in named and sample.labels(fields).max() else named + unnamed
        if not is_beaten(fields, rivals):
            break
    if fields or not (fixes.geodetic and (alone := roughness[()]) and alone[1] > _IMPOSSIBLE_SPEED):
        return fields
    for name in filter(id_rank, serial):
        return [name]
    raise TrackerError(
        "the positions are of several targets, and no field tells them apart; pass --field id=FIELD, with commas"
        " between several, or --field id= for one target"
    )


def guess_sensor(sample: Sample, free: list[str], at: list[str]) -> list[str]:
    """By its name, or as the identifier that goes with one position, or as the last level of the topic."""
    candidates = [name for name in free if _can_label(sample, name)]
    for name in filter(is_sensor, candidates):
        return [name]
    for name in filter(id_rank, candidates if at else ()):
        if sample.labels([name]).max() == sample.labels([name, *at]).max() and id_rank(name) < 3:
            return [name]
    return [name for name in candidates if name.startswith("topic[")][:1]


def _can_label(sample: Sample, name: str) -> bool:
    cells = [cell for cell in sample.cells(name) if cell is not None]
    if len(cells) < len(sample.rows) / 2 or any(isinstance(cell, bool | float) for cell in cells):
        return False
    return bool(id_rank(name)) or not (sample.is_numeric(name) and (sample.numbers(name) % 1 > 0).any())


def _counts_rows(sample: Sample, name: str) -> bool:
    """Whether it is each row's own, and not a target's."""
    labels = sample.labels([name])
    if labels.max() + 1 <= 0.9 * (labels >= 0).sum():
        return False
    return len(labels) > _FEW_ROWS or (len(labels) > 2 and bool((np.diff(sample.numbers(name)) > 0).all()))
