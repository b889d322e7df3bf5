"""The tracks after a scan, as the library returns them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from engine import summary
from engine.association.naming import COPIED, copy_shown
from engine.readings import Outcome
from engine.reporting import summarise_states
from engine.structs import Codes, Cube, Matrix, Vector
from tracker.library.posterior import Posterior
from tracker.scanning import Scanning


class Tracks(Sequence[Posterior]):
    """Posteriors, and their main fields as arrays with a row for each. All is computed when first read."""

    def __init__(self, scanning: Scanning, outcome: Outcome, outcomes: Codes) -> None:
        self.outcome, self.outcomes = outcome, outcomes
        """Of the scan, and of each detection."""
        self.ids: list[str] = scanning.ids[scanning.shown()].tolist()
        self.t: float = scanning.history.newest(scanning.scanner)
        self._scanning, self._edition = scanning, scanning.edition
        self._rows = np.empty((len(self.ids), scanning.filter.state_size + len(COPIED)))
        self._moments: Matrix | None = None
        copy_shown(scanning.names, self._rows)

    @property
    def existence(self) -> Vector:
        return self._rows[:, COPIED.index("existence") - len(COPIED)]

    @property
    def mean(self) -> Matrix:
        return self._brief()[:, summary.MEAN : self._edition.filter.layout.cov]

    @property
    def cov(self) -> Cube:
        return self._edition.describer.arrays(self._brief())["cov"]

    @cached_property
    def r95(self) -> Vector:
        return self._summarise(brief=False)[:, summary.RADIUS]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[each] for each in range(len(self))[row]]
        state, fields = np.split(self._rows[row], [-len(COPIED)])
        report = dict(zip(COPIED, fields.tolist(), strict=True), lost=False)
        snapshot = np.concatenate([[report["absorbed"], report["loglik"], self.t, self.t], state])
        return with_report(
            Posterior(self._scanning, self._edition, self.ids[row], snapshot.tobytes(), self.outcome), report
        )

    def __repr__(self) -> str:
        return f"Tracks(t={self.t!r}, outcome={self.outcome.name}, ids={self.ids!r:.200})"

    def _brief(self) -> Matrix:
        if self._moments is None:
            self._moments = self._summarise(brief=True)
        return self._moments

    def _summarise(self, *, brief: bool) -> Matrix:
        filter = self._edition.filter
        estimates = np.empty((len(self.ids), filter.layout.width))
        summarise_states(filter, self._rows, 0.0, estimates, brief)
        return estimates


def with_report(posterior: Posterior, report: Any) -> Posterior:
    posterior.existence = float(report["existence"])
    posterior.status = "lost" if report["lost"] else "coasting" if report["coasting"] else "tracking"
    return posterior
