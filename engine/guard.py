"""Restarting a track that is locked on the wrong place or the wrong clock, for every filter.

What a track refuses is offered to a rival: a second track of the same target, which starts again whenever it
refuses a reading too. So a rival grows only on readings that agree with each other, and once it has enough of
them it takes the track's place.
"""

import numpy as np

from engine.bank import Bank, ring_row
from engine.block import NO_SOURCE
from engine.filter import Filter
from engine.gate import NO_GATE, Gate, limit_for
from engine.jit import kernel
from engine.lanes import copy, fill
from engine.readings import TIME, VALUES, Outcome, digest, rank
from engine.structs import Struct, Vector
from engine.timeline import begin_anew, remember

_LATE_IN_A_ROW = 8
_DISSENT = 2
"""The support that a rival loses to each fix that the track accepts."""
_SILENCE = 4.0
"""Times the step before it."""


class Guard(Struct):
    gate: Gate
    restart_after: int
    """The support with which a rival made of outliers wins."""
    lost_seconds: float
    """After a silence this long, it needs only one."""
    future_seconds: float
    latitude: int
    """As in the model."""


NO_GUARD = Guard(NO_GATE, 0, 0.0, 0.0, -1)


@kernel
def review(guard: Guard, bank: Bank, filter: Filter, slot: int, reading: Vector, outcome: int, latest: float) -> bool:
    """After the timeline has given a reading this outcome. Returns whether the track restarts with it."""
    watch, t, late = bank.watches[slot], reading[TIME], outcome in (Outcome.TOO_LATE.value, Outcome.DUPLICATE.value)
    if outcome == Outcome.STARTED:
        _set_clock(bank, slot, t, t)
    if not bank.tracks[slot]["absorbed"]:
        return False
    needed = _LATE_IN_A_ROW if late else guard.restart_after
    if not late:
        remember(bank, slot, rank(reading, bank.precedence))
        if _note_stamp(bank, slot, t) > guard.lost_seconds:
            watch["support"], needed = 0, 1
    if outcome <= Outcome.REPLAYED:
        watch["support"] = 0 if watch["late"] else max(watch["support"] - _DISSENT * _places(bank, reading), 0)
        return False
    if late and not _suggests_another_clock(bank, slot, t, outcome, latest - guard.future_seconds):
        return False
    # Receivers say (0, 0) for as long as they have no fix.
    if guard.latitude >= 0 and reading[VALUES + guard.latitude] == reading[VALUES + guard.latitude + 1] == 0:
        return False
    if not _offer(guard.gate, bank, filter, slot, reading, late) or watch["support"] < needed:
        return False
    begin_anew(bank, slot, reading, bank.rivals[slot], watch["absorbed"], filter.block.loglik[0])
    watch["support"] = 0
    if late:
        _set_clock(bank, slot, watch["began"], t)
    return True


@kernel
def _set_clock(bank: Bank, slot: int, first: float, newest: float) -> None:
    watch = bank.watches[slot]
    watch["first"], watch["newest"], watch["step"], watch["support"] = first, newest, 0.0, 0
    bank.tracks[slot]["seen"] = 0
    for silence in range(2):
        fill(watch["silences"][silence], 0.0, 2)


@kernel
def _note_stamp(bank: Bank, slot: int, t: float) -> float:
    """Returns the length of the silence that it ends, or 0."""
    watch = bank.watches[slot]
    before, usual, silences = watch["newest"], watch["step"], watch["silences"]
    watch["first"] = min(watch["first"], t)
    if t <= before:
        return 0.0
    watch["newest"], watch["step"] = t, t - before
    if t - before <= max(bank.lateness, _SILENCE * usual):
        return 0.0
    silences[0, 0], silences[0, 1] = before, t
    if t - before > silences[1, 1] - silences[1, 0]:
        copy(silences[1], silences[0], 2)
    return float(t - before)


@kernel
def _places(bank: Bank, reading: Vector) -> bool:
    """Whether it says where the target is, if any reading can. A velocity that fits is no sign of the right place."""
    most = own = 0
    for index in range(len(bank.precedence)):
        most = max(most, bank.precedence[index])
        own = max(own, 0 if np.isnan(reading[VALUES + index]) else bank.precedence[index])
    return own > 0 or not most


@kernel
def _suggests_another_clock(bank: Bank, slot: int, t: float, outcome: int, now: float) -> bool:
    track, watch = bank.tracks[slot], bank.watches[slot]
    # A recording that loops sends repeats too, but from its very beginning.
    if t <= watch["first"] or (watch["support"] and watch["late"] and watch["began"] <= watch["first"]):
        return bool(outcome == Outcome.TOO_LATE or t < bank.readings[ring_row(bank, slot, track["oldest"]), TIME])
    if outcome == Outcome.DUPLICATE or t >= track["newest"] - bank.lateness:
        return False
    silences = watch["silences"]
    backlog = silences[0, 0] < t < silences[0, 1] or silences[1, 0] < t < silences[1, 1]
    # A silence that ends in the future was only a wrong stamp.
    return bool(not backlog or track["newest"] > now + bank.lateness)


@kernel
def _offer(gate: Gate, bank: Bank, filter: Filter, slot: int, reading: Vector, late: bool) -> bool:
    """Returns whether the rival, or a new one, absorbs the reading."""
    watch, block, t, own = bank.watches[slot], filter.block, reading[TIME], digest(reading)
    follows = watch["support"] > 0 and watch["late"] == late and t >= watch["since"] - bank.lateness
    if follows and (t < watch["since"] or own == watch["digest"]):
        return False
    while True:
        copy(block.reading[:, 0], reading, len(reading))
        block.key[0], block.source[0], block.destination[0] = bank.tracks[slot]["key"], NO_SOURCE, slot
        block.dt[0], block.gate[0] = 0.0, np.inf
        if follows:
            block.source[0], block.dt[0], block.gate[0] = slot, t - watch["since"], limit_for(gate, reading)
        filter.step(filter.own, bank.rivals, 1)
        if block.outcome[0] == Outcome.APPLIED:
            break
        if not follows:
            return False
        follows = False
    if not follows:
        watch["support"], watch["absorbed"], watch["began"], watch["late"] = 0, 0, t, late
    watch["support"], watch["absorbed"], watch["since"], watch["digest"] = (
        watch["support"] + 1,
        watch["absorbed"] + 1,
        t,
        own,
    )
    return True
