"""Scans in time order: repeats, late arrivals and their replay, and a clock that starts again."""

import bisect
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from engine.association.assignment import assign
from engine.association.clutter import Clutter
from engine.association.scan import FAMILIAR, NOTES, associate, conclude
from engine.association.scene import Scanner
from engine.association.views import SECTION
from engine.readings import SENSOR, TIME, Outcome
from engine.structs import Matrix, Vector

FEWEST_LEARNED, MOST_LEARNED = 24, 2048
"""Scans, and detections: learning has the first if there have been so many, and no more scans than hold the second."""

_REMEMBERED = 2**14
_AFTER_A_LEAP, _LATE_IN_A_ROW, _LATE_OF_ANOTHER = 2, 8, 200
"""Too late in a row: scans that undo a lone stamp, or restart the scene if its newest is their sensor's, or not."""
_MOST_DEVICES = 4096


class Scan(NamedTuple):
    t: float
    look: Vector
    readings: Matrix
    """(detection, field), as are the notes."""
    notes: Matrix


class History:
    """The table after the scan of number k, counted from 1 in time order, is k modulo the number of tables."""

    def __init__(self, clutter: Clutter, late_scans: int, lateness: float, window: int) -> None:
        """Without a `window` of scans to keep for it, nothing is learned."""
        self.clutter, self._late_scans, self._lateness, self._window = clutter, late_scans, lateness, window
        self._fewest = max(late_scans + 1, min(window, FEWEST_LEARNED))
        self.scans: list[Scan] = []
        self.count = self.oldest = 0
        """The number of the newest table, and of the oldest that can be gone back to."""
        self.keys: dict[int, None] = {}
        self.numbers: dict[int, int] = {}
        """Scans so far, by device."""
        self.late: list[float] = []
        """The stamps that have been too late since the last scan was absorbed."""
        self.silence = [0.0, 0.0]
        self.loglik = np.zeros(1)
        self._unscored, self._held = np.zeros(1), 0

    def table(self, number: int) -> int:
        return number % (self._late_scans + 2)

    def newest(self, scanner: Scanner) -> float:
        """The time of the last scan; NaN before the first."""
        return scanner.scene.times.item(self.table(self.count))

    def reachable(self, times: Vector) -> Iterator[int]:
        """The tables from which a scan could yet step, newest first. `times` are those of all."""
        for number in range(self.count, max(self.oldest, self.count - self._late_scans) - 1, -1):
            yield self.table(number)
            if times[self.table(number)] < times[self.table(self.count)] - self._lateness:
                return

    def insert(self, scanner: Scanner, key: int, look: Vector, readings: Matrix, now: float) -> Outcome:
        """`loglik` is then that of this scan. `now` is NaN where no clock is read."""
        scans, t = self.scans, look.item(TIME)
        if key in self.keys:
            return Outcome.DUPLICATE
        newest, outcome, behind = self.newest(scanner), Outcome.APPLIED, 0
        if t < newest:
            outcome, behind = Outcome.REPLAYED, len(scans) - bisect.bisect(scans, t, key=attrgetter("t"))
            reachable = list(self.reachable(scanner.scene.times))
            if t < newest - self._lateness or behind >= len(reachable) or t < scanner.scene.times[reachable[behind]]:
                if not self._turn_back(scanner, t, look, now):
                    return Outcome.TOO_LATE
                outcome, behind = Outcome.RESTARTED, 0
        elif t > newest + self._lateness:
            self.silence = [newest, t]
        self.late.clear()
        self._remember(key)
        scan = Scan(t, look, readings, np.zeros((len(readings), NOTES)))
        scans.insert(len(scans) - behind, scan)
        self.count, self._held, self.loglik[0] = self.count + 1, self._held + len(scan.notes), 0.0
        self._step(scanner, self.count - behind, scan, self._number(look), self.loglik)
        if behind:
            self.replay(scanner, behind)
        self._forget()
        return outcome

    def replay(self, scanner: Scanner, count: int) -> None:
        """The last so many scans."""
        for back in range(count, 0, -1):
            self._step(scanner, self.count - back + 1, self.scans[-back], FAMILIAR, self._unscored)

    @property
    def is_whole(self) -> bool:
        """Whether all of it can be replayed."""
        return not self.oldest and self.count <= self._late_scans

    def hold(self, scans: list[Scan]) -> None:
        self.scans[:], self._held = scans, sum(len(scan.notes) for scan in scans)

    def clear(self, scanner: Scanner) -> None:
        scanner.scene.clear()
        self.hold([])
        self.count, self.oldest, self.silence = 0, 0, [0.0, 0.0]

    def _step(self, scanner: Scanner, number: int, scan: Scan, own_number: int, terms: Vector) -> None:
        source, destination = self.table(number - 1), self.table(number)
        associate(scanner, self.clutter, own_number, source, scan.look, scan.readings, scan.notes)
        if scanner.hard:
            assign(scanner.scene.links, scanner.scene.counts[source])
        conclude(scanner, self.clutter, own_number, source, destination, scan.look, scan.readings, terms)

    def _turn_back(self, scanner: Scanner, t: float, look: Vector, now: float) -> bool:
        """After a scan that is too late. Returns whether it is the scene's time that was wrong, and has been mended.

        A backlog from a silence is no sign of that, nor is a sensor that lags behind another.
        """
        (began, ended), scans = self.silence, self.scans
        alone = bool(scans) and ended == scans[-1].t and not ended <= now + self._lateness
        if began < t < ended and not alone:
            return False
        follows = self.late and t >= self.late[-1] - self._lateness
        self.late = [*self.late, t] if follows else [t]
        if began < t < ended and self.count > self.oldest and len(self.late) >= _AFTER_A_LEAP:
            self._held -= len(scans.pop().notes)
            self.count = self.oldest = self.count - 1
            self.silence = [0.0, 0.0]
            return True
        leads = not scans or _device(look) == _device(scans[-1].look)
        if restarts := len(self.late) >= (_LATE_IN_A_ROW if leads else _LATE_OF_ANOTHER):
            self.clear(scanner)
        return restarts

    def _number(self, look: Vector) -> int:
        if not self._window:
            return FAMILIAR
        if len(self.numbers) >= _MOST_DEVICES:
            self.numbers.clear()
        number = self.numbers[_device(look)] = self.numbers.get(_device(look), 0) + 1
        return number

    def _remember(self, key: int) -> None:
        if len(self.keys) >= 2 * _REMEMBERED:
            self.keys = dict.fromkeys(list(self.keys)[_REMEMBERED:])
        self.keys[key] = None

    def _forget(self) -> None:
        scans = self.scans
        while len(scans) > self._fewest and (len(scans) > self._window or self._held > MOST_LEARNED):
            self._held -= len(scans.pop(0).notes)


def _device(look: Vector) -> int:
    sensor = look.item(SENSOR)
    return int(sensor) if sensor >= 0 else -1 - int(look[SECTION])
