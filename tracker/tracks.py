"""The tracks after a scan, as the library returns them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine import summary
from engine.bank import NO_SLOT
from engine.readings import Outcome
from engine.reporting import summarise_states
from engine.structs import Codes, Cube, Matrix, Vector
from tracker.posterior import Posterior
from tracker.scanning import Scanning


class Tracks(Sequence[Posterior]):
    """Posteriors, and their main fields as arrays with a row for each. All is computed when first read."""

    def __init__(self, scanning: Scanning, outcome: Outcome, outcomes: Codes) -> None:
        self.outcome, self.outcomes = outcome, outcomes
        """Of the scan, and of each detection."""
        slots, bank = scanning.shown_slots(), scanning.bank
        self.ids: list[str] = scanning.ids[slots].tolist()
        self.t: float = scanning.history.newest(scanning.scanner)
        self._scanning, self._edition = scanning, scanning.edition
        self._states = bank.states.take(slots, axis=0)
        self._tracks, self._reports = bank.tracks.take(slots), scanning.names.reports.take(slots)

    @property
    def existence(self) -> Vector:
        return np.asarray(self._reports["existence"])

    @property
    def mean(self) -> Matrix:
        return self._moments[:, summary.MEAN : self._edition[1].layout.cov]

    @property
    def cov(self) -> Cube:
        return self._edition[2].arrays(self._moments)["cov"]

    @cached_property
    def r95(self) -> Vector:
        return self._summarise(brief=False)[:, summary.RADIUS]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[each] for each in range(len(self))[row]]
        track = self._tracks[row]
        snapshot = np.concatenate([[track["absorbed"], track["loglik"], self.t, self.t], self._states[row]])
        posterior = Posterior(self._scanning, self.ids[row], NO_SLOT, snapshot, self.outcome, self._edition)
        return with_report(posterior, self._reports[row])

    def __repr__(self) -> str:
        return f"Tracks(t={self.t!r}, outcome={self.outcome.name}, ids={self.ids!r:.200})"

    @cached_property
    def _moments(self) -> Matrix:
        return self._summarise(brief=True)

    def _summarise(self, *, brief: bool) -> NDArray[np.float64]:
        filter = self._edition[1]
        estimates = np.empty((len(self), filter.layout.width))
        summarise_states(filter, self._states, 0.0, estimates, brief)
        return estimates


def with_report(posterior: Posterior, report: Any) -> Posterior:
    posterior.existence = float(report["existence"])
    posterior.status = "lost" if report["lost"] else "coasting" if report["coasting"] else "tracking"
    return posterior
