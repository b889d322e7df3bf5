"""Restarting a track that is locked on the wrong place or the wrong clock, for every filter.

What a track refuses starts a rival: a second track of the same target. It gains support by each reading that it
accepts and the track refuses, and loses by each that it refuses. With enough, it takes the track's place.
"""

import numpy as np

from engine.bank import Bank, reading_time, ring_row, state_time, was_absorbed
from engine.block import NO_SOURCE
from engine.filter import Filter
from engine.gate import NO_GATE, Gate, limit_for
from engine.jit import inline, kernel
from engine.numerics.lanes import copy, fill
from engine.readings import TIME, VALUES, Outcome, digest, rank
from engine.structs import Matrix, Struct, Vector
from engine.timeline import begin_anew, remember

_LATE_IN_A_ROW = 8
_FADING = 0.25
"""The support that a rival loses by a reading that both accept, so that it ends where they agree."""
_SILENCE = 4.0
"""Times the step before it."""


class Guard(Struct):
    gate: Gate
    restart_after: int
    """The support with which a rival made of outliers wins."""
    dissent: float
    """What it loses by a reading that it refuses."""
    lost_seconds: float
    """A track that has had no fix for this long gives way at once."""
    future_seconds: float
    latitude: int
    """As in the model."""
    scratch: Matrix
    """One state."""


NO_GUARD = Guard(NO_GATE, 0, 0.0, 0.0, 0.0, -1, np.zeros((0, 0)))


@inline
def review(guard: Guard, bank: Bank, filter: Filter, slot: int, reading: Vector, outcome: int, latest: float) -> bool:
    """After the timeline has given a reading this outcome. Returns whether the track restarts with it."""
    watch, t, late = bank.watches[slot], reading[TIME], outcome in (Outcome.TOO_LATE.value, Outcome.DUPLICATE.value)
    if outcome == Outcome.STARTED:
        _set_clock(bank, slot, t, t)
    # Receivers say (0, 0) for as long as they have no fix.
    nowhere = guard.latitude >= 0 and reading[VALUES + guard.latitude] == reading[VALUES + guard.latitude + 1] == 0
    if nowhere or not bank.tracks[slot]["absorbed"]:
        return False
    if late:
        wins = _contest_clock(guard, bank, filter, slot, reading, outcome, latest - guard.future_seconds)
    else:
        remember(bank, slot, rank(reading, bank.precedence))
        silence, refused = _note_stamp(bank, slot, t), outcome > Outcome.REPLAYED
        wins = (refused or watch["support"] > 0) and _contest_place(
            guard, bank, filter, slot, reading, refused, silence
        )
    if wins:
        begin_anew(bank, slot, reading, bank.rivals[slot], watch["absorbed"], watch["loglik"])
        watch["support"] = 0
        if late:
            _set_clock(bank, slot, watch["began"], t)
    return wins


@kernel
def _contest_place(
    guard: Guard, bank: Bank, filter: Filter, slot: int, reading: Vector, refused: bool, silence: float
) -> bool:
    watch, track, t = bank.watches[slot], bank.tracks[slot], reading[TIME]
    if watch["late"]:
        watch["support"] = 0
    # A velocity that fits is no sign of the right place.
    if not refused and not (watch["support"] and _places(bank, reading)):
        return False
    if watch["support"] and t < watch["since"]:
        return False
    accepted = watch["support"] > 0 and _continue_rival(guard, bank, filter, slot, reading)
    if watch["support"]:
        change = (1.0 if refused else -_FADING) if accepted else -guard.dissent
        watch["support"] = max(watch["support"] + change, 0.0)
    if not refused:
        return False
    again = track["count"] - 2 >= track["oldest"] and not was_absorbed(bank, ring_row(bank, slot, track["count"] - 2))
    blind = t - state_time(bank, ring_row(bank, slot, track["count"] - 1))
    lost = max(silence, blind * again) > guard.lost_seconds
    if not accepted and (lost or not watch["support"]):
        accepted = _start_rival(bank, filter, slot, reading, False)
    return accepted and (lost or watch["support"] >= guard.restart_after)


@kernel
def _contest_clock(
    guard: Guard, bank: Bank, filter: Filter, slot: int, reading: Vector, outcome: int, now: float
) -> bool:
    watch, track, t = bank.watches[slot], bank.tracks[slot], reading[TIME]
    follows = watch["support"] > 0 and watch["late"] and t >= watch["since"] - bank.lateness
    if follows and (t < watch["since"] or digest(reading) == watch["digest"]):
        return False
    # A recording that loops sends repeats too, but from its very beginning.
    from_the_start = (watch["began"] if follows else t) <= watch["first"]
    if outcome == Outcome.DUPLICATE and (not from_the_start or t >= reading_time(bank, slot, track["oldest"])):
        return False
    if not from_the_start and t >= track["newest"] - bank.lateness:
        return False
    silences, step = watch["silences"], t - watch["since"]
    # A silence that ends in the future was only a wrong stamp.
    in_silence = (silences[0, 0] < t < silences[0, 1] or silences[1, 0] < t < silences[1, 1]) and not (
        track["newest"] > now + bank.lateness
    )
    if follows and _continue_rival(guard, bank, filter, slot, reading):
        watch["support"] += 1
        # Without a clock, true stamps after a wrong one look like a backlog, until they leave the track behind.
        return bool(
            watch["support"] >= _LATE_IN_A_ROW and not (in_silence and _fits(guard, bank, filter, slot, reading, step))
        )
    # With another clock the target is still where it was just now. Old readings are elsewhere.
    step, unconfirmed = (
        t - silences[0, 0] if silences[0, 0] < t < silences[0, 1] else watch["step"],
        watch["unconfirmed"],
    )
    watch["unconfirmed"] = False
    if from_the_start or ((unconfirmed or not in_silence) and _fits(guard, bank, filter, slot, reading, step)):
        _start_rival(bank, filter, slot, reading, True)
    elif watch["late"]:
        watch["support"] = 0
    return False


@kernel
def _set_clock(bank: Bank, slot: int, first: float, newest: float) -> None:
    watch = bank.watches[slot]
    watch["first"], watch["newest"], watch["step"], watch["support"], watch["unconfirmed"] = (
        first,
        newest,
        0.0,
        0,
        False,
    )
    bank.tracks[slot]["seen"] = 0
    for silence in range(2):
        fill(watch["silences"][silence], 0.0, 2)


@inline
def _note_stamp(bank: Bank, slot: int, t: float) -> float:
    """Returns the length of the silence that it ends, or 0."""
    watch = bank.watches[slot]
    before, usual, silences = watch["newest"], watch["step"], watch["silences"]
    watch["first"] = min(watch["first"], t)
    if t <= before:
        return 0.0
    watch["newest"], watch["step"] = t, t - before
    watch["unconfirmed"] = t - before > max(bank.lateness, _SILENCE * usual)
    if not watch["unconfirmed"]:
        return 0.0
    silences[0, 0], silences[0, 1] = before, t
    if t - before > silences[1, 1] - silences[1, 0]:
        copy(silences[1], silences[0], 2)
    return float(t - before)


@kernel
def _places(bank: Bank, reading: Vector) -> bool:
    """Whether it says where the target is, if any reading can."""
    most = own = 0
    for index in range(len(bank.precedence)):
        most = max(most, bank.precedence[index])
        own = max(own, 0 if np.isnan(reading[VALUES + index]) else bank.precedence[index])
    return own > 0 or not most


@kernel
def _fits(guard: Guard, bank: Bank, filter: Filter, slot: int, reading: Vector, dt: float) -> bool:
    """Whether the track would accept the reading, were it stamped dt after the track's state."""
    copy(guard.scratch[0], bank.states[ring_row(bank, slot, bank.tracks[slot]["count"] - 1)], filter.state_size)
    return _step(bank, filter, slot, reading, guard.scratch, 0, 0, dt, limit_for(guard.gate, reading))


@kernel
def _start_rival(bank: Bank, filter: Filter, slot: int, reading: Vector, late: bool) -> bool:
    watch = bank.watches[slot]
    started = _step(bank, filter, slot, reading, bank.rivals, NO_SOURCE, slot, 0.0, np.inf)
    if started:
        watch["support"], watch["absorbed"], watch["began"], watch["late"] = 1, 0, reading[TIME], late
        _note_absorbed(bank, filter, slot, reading)
    return started


@kernel
def _continue_rival(guard: Guard, bank: Bank, filter: Filter, slot: int, reading: Vector) -> bool:
    dt, limit = reading[TIME] - bank.watches[slot]["since"], limit_for(guard.gate, reading)
    accepted = _step(bank, filter, slot, reading, bank.rivals, slot, slot, dt, limit)
    if accepted:
        _note_absorbed(bank, filter, slot, reading)
    return accepted


@kernel
def _note_absorbed(bank: Bank, filter: Filter, slot: int, reading: Vector) -> None:
    watch = bank.watches[slot]
    watch["since"], watch["digest"], watch["loglik"] = reading[TIME], digest(reading), filter.block.loglik[0]
    watch["absorbed"] += 1


@kernel
def _step(
    bank: Bank,
    filter: Filter,
    slot: int,
    reading: Vector,
    states: Matrix,
    source: int,
    row: int,
    dt: float,
    limit: float,
) -> bool:
    block = filter.block
    copy(block.reading[:, 0], reading, len(reading))
    block.key[0], block.source[0], block.destination[0] = bank.tracks[slot]["key"], source, row
    block.dt[0], block.gate[0] = dt, limit
    filter.step(filter.own, states, 1)
    return bool(block.outcome[0] == Outcome.APPLIED)
