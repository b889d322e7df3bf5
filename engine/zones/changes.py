"""Which zones a target counts as inside, and which state as its own: labels that change only on good evidence."""

import math
from typing import Annotated, Any

import numba
import numpy as np
from numpy.typing import NDArray

from engine.bank import NO_SLOT, taken
from engine.jit import entry, inline, kernel
from engine.numerics.lanes import copy, fill, wrap
from engine.readings import Outcome
from engine.structs import Codes, Integers, Matrix, Struct, Vector
from engine.summary import COUNT, HEADER, TIME, Layout
from engine.zones.chances import unpack
from engine.zones.geometry import Frame, Zones, crossing, find_near, frame_of
from engine.zones.mass import gaussian_mass

LAST = np.dtype(
    [
        ("t", np.float64),  # of the last posterior that was judged; NaN before the first, and after a stale one
        ("x", np.float64),  # in the zones' coordinates
        ("y", np.float64),
        ("spread", np.float64),
        ("rest", np.float64, 2),  # where it was last likely to be at rest
        ("since", np.float64),  # when the rival state took the lead
        ("state", np.int32),  # each is its index plus one, or 0
        ("rival", np.int32),
    ]
)
CHANGE = np.dtype(
    [("row", np.int64), ("kind", np.int64), ("index", np.int64), ("t", np.float64), ("chance", np.float64)]
)
ENTERS, OF_STATE, INFERRED = 1, 2, 4
"""The bits of a change's kind."""

_UNLIKELY = 0.05
"""A chance that ends a stay if it lasts."""
_SURE, _SWERVE = 1.645, 0.05
"""A crossing is inferred if the step would cross from so many standard deviations to either side, and from this share
of its length more."""
_AWAY = 3.0
"""Standard deviations from where it stopped at which a target has surely set off."""


class Labels(Struct):
    zones: Zones
    layout: Layout
    shares: Matrix
    """(the filter's state, a published one); empty if there are none to follow."""
    resting: Vector
    """By published state, whether it is a stop that a receiver's slow error must not end."""
    column: int
    """Of a summary: the state, and then the zones that it is inside, each as its index plus one, or 0."""
    enter: float
    exit: float
    settle_seconds: float
    slack: float
    state_seconds: float
    longest_step: float
    last: Annotated[NDArray[Any], numba.from_dtype(LAST)[::1]]
    inside: Matrix
    doubted: Matrix
    """By slot, as is `last`: the zones in rising order, and since when each has been unlikely, or NaN."""
    changes: Annotated[NDArray[Any], numba.from_dtype(CHANGE)[::1]]
    probs: Vector


@entry
def judge(
    labels: Labels, summaries: Matrix, slots: Integers, outcomes: Codes, start: int, stale_before: float
) -> tuple[int, int]:
    """Bring the labels up to each row from `start`, and write them there. A slot that is new is `taken(slot)`.

    Returns the row at which there was no more room for changes, and how many there are.
    """
    made, most = 0, 2 * len(labels.zones.boxes) + 2
    for row in range(start, len(slots)):
        if made + most > len(labels.changes):
            return row, made
        slot, summary = max(slots[row], taken(slots[row])), summaries[row]
        if slots[row] < NO_SLOT:
            labels.last[slot]["t"], labels.last[slot]["state"], labels.last[slot]["rival"] = np.nan, 0, 0
            fill(labels.inside[slot], 0.0, labels.zones.listed)
        if not summary[COUNT]:
            continue
        if summary[HEADER + TIME] < stale_before:
            # The way that it took since it was last judged is no straight step.
            labels.last[slot]["t"] = np.nan
        elif outcomes[row] <= Outcome.REPLAYED:
            first = made
            if labels.zones.listed:
                made = _judge_zones(labels, slot, summary, outcomes[row] != Outcome.RESTARTED, made)
            if len(labels.shares):
                made = _judge_state(labels, labels.last[slot], summary[HEADER:], made)
            labels.last[slot]["t"] = summary[HEADER + TIME]
            for change in range(first, made):
                labels.changes[change]["row"] = row
        _show(labels, slot, summary)
    return len(slots), made


@entry
def show(labels: Labels, slots: Integers, summaries: Matrix) -> None:
    for row in range(len(slots)):
        _show(labels, slots[row], summaries[row])


@inline
def _show(labels: Labels, slot: int, summary: Vector) -> None:
    summary[labels.column] = labels.last[slot]["state"]
    copy(summary[labels.column + 1 :], labels.inside[slot], labels.zones.listed)


@inline
def _note(labels: Labels, made: int, kind: int, index: int, t: float, chance: float) -> int:
    change = labels.changes[made]
    change["kind"], change["index"], change["t"], change["chance"] = kind, index, t, chance
    return made + 1


@kernel
def _judge_state(labels: Labels, last: Any, estimate: Vector, made: int) -> int:
    """A rival takes over when the state is as good as ruled out, or after a spell in which it is far likelier."""
    probs, t, best, own = labels.probs, estimate[TIME], 0, last["state"] - 1
    for label in range(len(probs)):
        probs[label] = 0.0
        for state in range(len(labels.shares)):
            probs[label] += estimate[labels.layout.probs + state] * labels.shares[state, label]
        best = label if probs[label] > probs[best] else best
    if own >= 0 and probs[own] < 0.5 and not t - last["t"] < labels.longest_step:
        # After it was lost, the old state has no claim.
        made, own, last["state"] = _note(labels, made, OF_STATE, own, t, probs[own]), -1, 0
    leads = probs[best] > 0.5 if own < 0 else probs[best] * (1 - labels.enter) >= probs[own] * labels.enter
    if own >= 0 and labels.resting[own] and _stays(labels, last, estimate, probs[own]):
        leads = False
    if not leads:
        last["rival"] = 0
        return made
    if last["rival"] != best + 1 or t < last["since"]:
        last["rival"], last["since"] = best + 1, last["t"] if last["t"] < t else t
    at_once = probs[best] >= labels.enter if own < 0 else probs[own] <= labels.exit
    if at_once or t - last["since"] >= labels.state_seconds:
        made = made if own < 0 else _note(labels, made, OF_STATE, own, t, probs[own])
        made = _note(labels, made, OF_STATE | ENTERS, best, t, probs[best])
        last["state"], last["rival"] = best + 1, 0
        if labels.resting[best]:
            _stays(labels, last, estimate, probs[best])
    return made


@kernel
def _stays(labels: Labels, last: Any, estimate: Vector, chance: float) -> bool:
    """Whether a stop that has this chance goes on: it is not ruled out, and the target is still about there."""
    frame, rest, cov = frame_of(labels.zones, estimate), last["rest"], estimate[labels.layout.cov :]
    if chance > 0.5:
        rest[0], rest[1] = frame[0], frame[1]
    x, y = _back_to(labels.zones, frame, rest[0], rest[1])
    return chance > labels.exit and math.hypot(x, y) < _AWAY * math.sqrt(cov[0] + labels.slack**2)


@inline
def _back_to(zones: Zones, frame: Frame, x: float, y: float) -> tuple[float, float]:
    """Metres from the frame's origin to a place in the zones' coordinates."""
    return wrap(x - frame[0], 360.0 * zones.geodetic) * frame[2], (y - frame[1]) * frame[3]


@kernel
def _judge_zones(labels: Labels, slot: int, summary: Vector, travelled: bool, made: int) -> int:
    zones, last, estimate, inside = labels.zones, labels.last[slot], summary[HEADER:], labels.inside[slot]
    listed, cov, t = summary[zones.column : zones.column + zones.listed], estimate[labels.layout.cov :], estimate[TIME]
    frame, spread, first = frame_of(zones, estimate), max(cov[0], cov[zones.size + 1]), made
    made = _leave(labels, slot, frame, listed, cov, t, made)
    if travelled and 0 < t - last["t"] <= labels.longest_step:
        made = _infer(labels, slot, frame, max(spread, last["spread"]), t, first, made)
    for packed in listed:
        zone, chance = unpack(packed)
        if chance >= labels.enter and not inside[-1] and not _holds(inside, int(zone)):
            place = len(inside) - 1
            while place and not 0 < inside[place - 1] <= zone:
                inside[place], labels.doubted[slot, place] = inside[place - 1], labels.doubted[slot, place - 1]
                place -= 1
            inside[place], labels.doubted[slot, place] = zone + 1, np.nan
            made = _note(labels, made, ENTERS, int(zone), t, chance)
    last["x"], last["y"], last["spread"] = frame[0], frame[1], spread
    return made


@kernel
def _leave(labels: Labels, slot: int, frame: Frame, listed: Vector, cov: Vector, t: float, made: int) -> int:
    """The slack stands for a slow error of the sensor, which the posterior may know nothing of."""
    zones, inside, doubted, kept, slack = labels.zones, labels.inside[slot], labels.doubted[slot], 0, labels.slack**2
    for place in range(len(inside)):
        zone, since, chance = int(inside[place]) - 1, doubted[place], 0.0
        if zone < 0:
            break
        for packed in listed:
            chance = unpack(packed)[1] if unpack(packed)[0] == zone else chance
        doubt = chance
        if chance <= max(_UNLIKELY, labels.exit) and (slack or listed[-1]):
            xx, xy, yy = cov[0] + slack, cov[1], cov[zones.size + 1] + slack
            doubt = max(chance, gaussian_mass(zones, zone, frame, 0.0, 0.0, xx, xy, yy))
        since, inside[place] = np.nan if doubt > _UNLIKELY else since if since <= t else t, 0.0
        if doubt <= labels.exit or t - since >= labels.settle_seconds:
            made = _note(labels, made, 0, zone, t, chance)
        else:
            inside[kept], doubted[kept], kept = zone + 1, since, kept + 1
    return made


@kernel
def _infer(labels: Labels, slot: int, frame: Frame, spread: float, t: float, first: int, made: int) -> int:
    """Zones that it must have passed through since its last posterior. The changes from `first` are its exits."""
    zones, last, exits = labels.zones, labels.last[slot], made
    x, y = _back_to(zones, frame, last["x"], last["y"])
    length, error = math.hypot(x, y), math.sqrt(spread + labels.slack**2)
    aside = _SWERVE + _SURE * error / length
    for zone in zones.near[: find_near(zones, frame, length) if length > 4 * error else 0]:
        begin, end = crossing(zones, zone, frame, x, y, -x, -y)
        sure = begin < end and not _holds(labels.inside[slot], zone)
        for change in range(first, exits):
            sure &= labels.changes[change]["index"] != zone
        for side in aside, -aside:
            if sure:
                one, other = crossing(zones, zone, frame, x - side * y, y + side * x, -x, -y)
                sure = one < other
        if sure:
            made = _note(labels, made, INFERRED | ENTERS, zone, last["t"] + begin * (t - last["t"]), np.nan)
            made = _note(labels, made, INFERRED, zone, last["t"] + end * (t - last["t"]), np.nan)
    return made


@inline
def _holds(inside: Vector, zone: int) -> bool:
    held = False
    for each in inside:
        held |= each == zone + 1
    return held
