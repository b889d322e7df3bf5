"""One observation from Python, in one call: there, each call costs more than the filter's step."""

from collections.abc import Callable
from typing import Annotated

import numpy as np

from engine.bank import NO_SLOT, Bank
from engine.batch import Intake, absorb
from engine.filter import Filter
from engine.jit import entry
from engine.learning.windows import Windows, record
from engine.readings import Outcome
from engine.reporting import take_snapshot
from engine.structs import Codes, Integers, Matrix, Struct, Vector, compiled_for, pointer, present

NO_TRACK = -1

_Absorb = Annotated[
    Callable[..., None], pointer(Intake, Filter, Integers, Matrix, Codes, Matrix, Integers, int, int, float)
]
_Record = Annotated[Callable[..., None], pointer(Windows, Bank, Integers, Matrix, Codes, int, int)]


class Single(Struct):
    """A batch of one row, and room for its target's snapshot. It points to the code that serves any batch."""

    intake: Intake
    filter: Filter
    windows: Windows
    absorb: _Absorb
    record: _Record | None
    keys: Integers
    readings: Matrix
    outcomes: Codes
    snapshot: Vector
    no_summaries: Matrix


def absorber(
    intake: Intake, filter: Filter, windows: Windows | None, row: tuple[Integers, Matrix, Codes], snapshot: Vector
) -> tuple[Callable[[Single, int, int], int], Single]:
    """A function and its first argument. The others are the row's key and its outcome so far, and it returns the
    outcome, or NO_TRACK if there is no snapshot.
    """
    log = windows or Windows.create(intake.bank, 0, 0, 0)
    single = Single(intake, filter, log, absorb, record if windows else None, *row, snapshot, np.zeros((0, 0)))
    return compiled_for(_absorb_single, Single, int, int), single


@entry
def _absorb_single(single: Single, key: int, outcome: int) -> int:
    intake, keys, readings, outcomes = single.intake, single.keys, single.readings, single.outcomes
    keys[0], outcomes[0] = key, outcome
    single.absorb(intake, single.filter, keys, readings, outcomes, single.no_summaries, keys[:0], 0, 1, np.nan)
    if single.record is not None:
        present(single.record)(single.windows, intake.bank, keys, readings, outcomes, 0, 1)
    if outcomes[0] > Outcome.IMPOSSIBLE or take_snapshot(intake.bank, key, single.snapshot) == NO_SLOT:
        return NO_TRACK
    return int(outcomes[0])
