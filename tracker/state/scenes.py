"""What a tracker of scans has beside its bank: in a checkpoint, and under a new config."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from engine.association.naming import LOST, NAMED
from engine.association.scan import NOTES
from engine.association.scene import existence
from engine.association.views import LOOK_SIZE
from engine.bank import USED
from engine.filter import ConvertStates
from engine.learning.scene_pass import Scans
from engine.structs import Integers
from tracker.learning.scene_schedule import SceneSchedule
from tracker.scanning import Scanning

_PLAIN = "count", "oldest", "numbers", "late", "silence"


class SceneHead(msgspec.Struct):
    keys: list[int]
    bounds: list[int]
    refits: SceneSchedule
    count: int
    oldest: int
    numbers: dict[int, int]
    late: list[float]
    silence: list[float]


class StoredScene:
    """With a head it is read: fill its `arrays`, and then `restore`."""

    def __init__(self, scanning: Scanning, head: SceneHead | None = None) -> None:
        self._scanning, history, fields = scanning, scanning.history, len(scanning.bank.given)
        if head or not history.scans:
            bounds = np.array(head.bounds if head else [0])
            sizes = (len(bounds) - 1, LOOK_SIZE), (bounds[-1], fields), (bounds[-1], NOTES)
            looks, readings, notes = map(np.zeros, sizes)
            self._scans = Scans(looks, bounds, readings, notes)
        else:
            self._scans = Scans.of(history.scans)
        plain = {name: getattr(history, name) for name in _PLAIN}
        self.head = head or SceneHead(list(history.keys), self._scans.bounds.tolist(), scanning.refits, **plain)
        for name in _PLAIN if head else ():
            setattr(history, name, getattr(head, name))

    def arrays(self) -> Iterator[NDArray[Any]]:
        """After the bank's."""
        scanning, scans = self._scanning, self._scans
        scene, names, used = scanning.scene, scanning.names, scanning.bank.tally[USED]
        yield from (scans.looks, scans.readings, scans.notes, scanning.history.clutter.cells, scene.counts, scene.times)
        yield from (names.tally, names.reports[:used], names.shown[:used], names.lost[:used])
        for table in scanning.history.reachable(scene.times):
            yield from (scene.candidates[scene.rows(table)], scene.states[scene.rows(table)])

    def restore(self) -> None:
        scanning, history = self._scanning, self._scanning.history
        history.keys, scanning.refits = dict.fromkeys(self.head.keys), self.head.refits
        history.hold(self._scans.each())
        scanning.spell_ids(np.arange(scanning.bank.tally[USED]))


def keep_scene(old: Scanning, new: Scanning, kept: Integers, moved: Integers, convert: ConvertStates | None) -> None:
    """After the reported tracks have moved from the `kept` slots. No scan from before can then be late."""
    before, after = old.history, new.history
    new.names.tally[NAMED], after.keys = old.names.tally[NAMED], before.keys
    if _sensing(old) == _sensing(new) and before.clutter.std == after.clutter.std:
        after.clutter.cells[:], after.numbers = before.clutter.cells, before.numbers
    if not (convert and before.count):
        return
    if _sensing(old) == _sensing(new):
        after.hold(before.scans)
        new.refits = old.refits
    rows, table = old.scene.rows(before.table(before.count)), after.table(before.count)
    candidates = old.scene.candidates[rows]
    chosen = np.sort(np.argsort(-existence(candidates), kind="stable")[: new.scene.room])
    after.count = after.oldest = before.count
    new.scene.counts[table], new.scene.times[table] = len(chosen), old.scene.times[before.table(before.count)]
    new.scene.candidates[new.scene.rows(table)] = candidates[chosen]
    if len(chosen):
        new.scene.states[new.scene.rows(table)] = convert(old.scene.states[rows][chosen])
    new.names.reports[moved], new.names.lost[: len(moved)] = old.names.reports[kept], moved
    new.names.tally[LOST] = len(moved)
    new.spell_ids(moved)


def _sensing(scanning: Scanning) -> tuple[object, ...]:
    return scanning.named.values, scanning.named.owners
