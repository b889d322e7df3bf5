"""Which candidates are reported, and under which names. They are copied to a bank, where all else finds them.

Names stand outside the tables' history: a late scan may change the past, but not what subscribers were told.
"""

import math
from typing import Annotated, Any

import numba
import numpy as np
from numpy.typing import NDArray

from engine.association.scene import Life, Scanner, existence, is_moving
from engine.association.tree import Tree, build, put, search, squared_distance
from engine.bank import NO_SLOT, Bank, admit, establish, slot_of, vacate
from engine.jit import entry, inline, kernel
from engine.numerics.lanes import copy
from engine.readings import TIME
from engine.structs import Integers, Matrix, Struct, Vector
from engine.timeline import begin_anew

REPORT = np.dtype(
    [
        ("key", np.int64),  # the candidate's
        ("named", np.float64),  # the time at which it was
        ("existence", np.float64),
        ("position", np.float64, 3),
        ("spread", np.float64),
        ("new", np.bool_),  # with the last scan
        ("coasting", np.bool_),
        ("lost", np.bool_),
        ("claimed", np.bool_),
    ],
    align=True,
)

NAMED, SHOWN, LOST, ENDED, NEW, UNPLACED = range(6)
"""How many names were ever given; and after the last scan, how many tracks are reported, are lost, have ended, are
new, and have found no room."""

COPIED = "absorbed", "loglik", "existence", "coasting"

_LOST_BELOW, _ENDED_BELOW = 0.5, 1e-3
_FEWEST = 3
"""Detections that confirm a track. Two lie on a line whatever they are, and test nothing that the config says."""
_SHADOWED = 5
"""Scans in a row for which a reported track may be on the same target as an older one."""
_SAME = 4.0
"""Standard deviations within which two tracks may be one; for velocities, variances."""


class Names(Struct):
    """A name is a number from 1 up, which is the track's key in the bank."""

    bank: Bank
    tally: Integers
    reports: Annotated[NDArray[Any], numba.from_dtype(REPORT)[::1]]
    """By slot."""
    reading: Vector
    shown: Integers
    """Slots, as are the other two lists."""
    lost: Integers
    ended: Integers

    @staticmethod
    def create(bank: Bank) -> "Names":
        capacity, reading = len(bank.tracks), np.full(len(bank.given), np.nan)
        lists = np.zeros((3, capacity), np.int64)
        return Names(bank, np.zeros(UNPLACED + 1, np.int64), np.zeros(capacity, REPORT), reading, *lists)


@entry
def report(names: Names, scanner: Scanner, table: int) -> None:
    """Bring the bank up to this table."""
    scene, life, tally, t = scanner.scene, scanner.life, names.tally, scanner.scene.times[table]
    first = table * scene.room
    candidates, states = scene.candidates[first : first + scene.counts[table]], scene.states[first:]
    _claim_names(names, life, candidates, t)
    _pass_on_or_end(names, scanner, candidates, t)
    seniors = 0
    for row in range(len(candidates) if life.size else 0):
        if candidates[row]["name"] and not _is_lost(life, candidates[row], t):
            put(scene.tree, seniors, candidates[row]["position"], row)
            seniors += 1
    build(scene.tree, seniors)

    tally[SHOWN] = tally[LOST] = tally[NEW] = tally[UNPLACED] = 0
    names.reading[TIME] = t
    for row in range(len(candidates)):
        candidate = candidates[row]
        confirmed = existence(candidate) >= life.confirm and candidate["absorbed"] >= _FEWEST
        new = not candidate["name"] and confirmed and _may_be_named(life, candidate, t)
        if not (new or candidate["name"]):
            continue
        shadowed = seniors > 0 and _has_senior(scene.tree, seniors, life, candidates, row)
        candidate["shadowed"] = candidate["shadowed"] + 1 if shadowed and not new else 0
        if new and (shadowed or _is_lost(life, candidate, t) or _has_new_twin(names, life, candidate)):
            continue
        slot = _name(names, candidate, t) if new else slot_of(names.bank, candidate["name"])
        if slot != NO_SLOT:
            begin_anew(names.bank, slot, names.reading, states[row], candidate["absorbed"], candidate["loglik"])
            _note(names, slot, candidate, _is_lost(life, candidate, t), new)


@entry
def copy_shown(names: Names, rows: Matrix) -> None:
    """Each reported track's state, followed by its COPIED fields."""
    bank, size = names.bank, names.bank.states.shape[1]
    for row in range(len(rows)):
        slot, fields = names.shown[row], rows[row][size:]
        copy(rows[row], bank.states[slot], size)
        fields[0], fields[1] = bank.tracks[slot]["absorbed"], bank.tracks[slot]["loglik"]
        fields[2], fields[3] = names.reports[slot]["existence"], names.reports[slot]["coasting"]


@kernel
def _claim_names(names: Names, life: Life, candidates: NDArray[Any], t: float) -> None:
    """A candidate keeps its name while it deserves it, and while the bank, which has timers of its own, knows it."""
    for candidate in candidates:
        slot = slot_of(names.bank, candidate["name"]) if candidate["name"] else NO_SLOT
        if slot == NO_SLOT or names.reports[slot]["claimed"] or not _may_be_named(life, candidate, t):
            candidate["name"] = 0
        else:
            names.reports[slot]["claimed"] = True


@kernel
def _pass_on_or_end(names: Names, scanner: Scanner, candidates: NDArray[Any], t: float) -> None:
    """A name that no candidate has claimed goes to the same one, as a late scan has rewritten it, or to one that has
    taken the target over.
    """
    bank, tally, tree, life, heirs = names.bank, names.tally, scanner.scene.tree, scanner.life, -1
    tally[ENDED] = 0
    for index in range(tally[SHOWN] + tally[LOST]):
        slot = names.shown[index] if index < tally[SHOWN] else names.lost[index - tally[SHOWN]]
        told, name = names.reports[slot], bank.tracks[slot]["key"]
        if told["claimed"] or slot_of(bank, name) != slot:
            continue
        if heirs < 0:
            heirs = _index_unnamed(tree, life, candidates, t)
        heir = -1
        for found in range(search(tree, heirs, told["position"], np.inf)):
            candidate = candidates[tree.found[found]]
            reach = life.size + _SAME * math.sqrt(max(told["spread"], candidate["spread"]))
            likely = heir < 0 and not told["lost"] and existence(candidate) > _LOST_BELOW
            if not candidate["name"] and (
                (likely and tree.distances[found] < reach**2) or candidate["key"] == told["key"]
            ):
                heir = tree.found[found]
        if heir >= 0:
            candidates[heir]["name"] = name
        else:
            vacate(bank, slot)
            names.ended[tally[ENDED]] = slot
            tally[ENDED] += 1


@kernel
def _index_unnamed(tree: Tree, life: Life, candidates: NDArray[Any], t: float) -> int:
    count = 0
    for row in range(len(candidates)):
        if not candidates[row]["name"] and _may_be_named(life, candidates[row], t):
            put(tree, count, candidates[row]["position"], row)
            count += 1
    build(tree, count)
    return count


@kernel
def _has_senior(tree: Tree, seniors: int, life: Life, candidates: NDArray[Any], row: int) -> bool:
    """Whether a reported track is within one target's size of it; if it has a name, an older one that goes its way."""
    candidate = candidates[row]
    for found in range(search(tree, seniors, candidate["position"], life.size**2)):
        other = candidates[tree.found[found]]
        alike = squared_distance(candidate["velocity"], other["velocity"]) <= _SAME * (
            candidate["velocity_spread"] + other["velocity_spread"]
        )
        if not candidate["name"] or (alike and other["name"] < candidate["name"]):
            return True
    return False


@kernel
def _has_new_twin(names: Names, life: Life, candidate: Any) -> bool:
    """Among the last few to be reported, since detections that began together stand together."""
    for index in range(max(names.tally[SHOWN] - 64, 0), names.tally[SHOWN] if life.size else 0):
        told = names.reports[names.shown[index]]
        if told["new"] and squared_distance(told["position"], candidate["position"]) < life.size**2:
            return True
    return False


@inline
def _may_be_named(life: Life, candidate: Any, t: float) -> bool:
    sure_enough = existence(candidate) >= _ENDED_BELOW and candidate["absorbed"] > 1
    return bool(sure_enough and candidate["shadowed"] < _SHADOWED and is_moving(life, candidate, t))


@inline
def _is_lost(life: Life, candidate: Any, t: float) -> bool:
    return bool(existence(candidate) < _LOST_BELOW or t - candidate["detected"] > life.lost_seconds)


@kernel
def _name(names: Names, candidate: Any, t: float) -> int:
    slot = admit(names.bank, names.tally[NAMED] + 1)
    if slot == NO_SLOT:
        names.tally[UNPLACED] += 1
    else:
        establish(names.bank, slot)
        names.tally[NAMED] = candidate["name"] = names.tally[NAMED] + 1
        names.tally[NEW] += 1
        names.reports[slot]["named"] = t
    return slot


@kernel
def _note(names: Names, slot: int, candidate: Any, lost: bool, new: bool) -> None:
    told, tally = names.reports[slot], names.tally
    told["key"], told["existence"], told["spread"] = candidate["key"], existence(candidate), candidate["spread"]
    told["new"], told["coasting"], told["lost"], told["claimed"] = new, candidate["missed"], lost, False
    copy(told["position"], candidate["position"], 3)
    if lost:
        names.lost[tally[LOST]] = slot
    else:
        names.shown[tally[SHOWN]] = slot
    tally[LOST if lost else SHOWN] += 1
