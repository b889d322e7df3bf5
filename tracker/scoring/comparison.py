"""Estimates beside what they should have been, and the figures that sum that up."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tracker.scoring.series import Between, Indices, Numbers, Series, axes_of, renumbered

_COVERAGE = 0.95


@dataclass(frozen=True)
class Comparison:
    """Row by row: the `estimates` that could be checked, and where in the `reference` each falls."""

    estimates: Series
    reference: Series
    between: Between
    errors: Numbers | None
    """In metres, or for a state with no position in the unit of its first component."""

    @staticmethod
    def of(estimates: Series, targets: Indices, reference: Series, max_gap: float | None) -> "Comparison":
        """`targets` has each estimate's place in the reference's ids, or -1."""
        if axes := shared_axes(estimates, reference):
            known = np.logical_and.reduce([np.isfinite(estimates.values[name]) for name in axes])
            reference, targets = reference.having(axes), np.where(known, targets, -1)
        between = reference.at(targets, estimates.t, max_gap)
        checked, errors = estimates if len(between.rows) == len(estimates) else estimates[between.rows], None
        if axes:
            errors = np.linalg.norm(checked.places(axes) - between.of(reference.places(axes)), axis=1)
        # A radius in space says nothing of an error on the level.
        whole = axes == axes_of(list(estimates.values))
        return Comparison(checked if whole else replace(checked, r95=None), reference, between, errors)

    def figures(self) -> dict[str, Any]:
        figures: dict[str, Any] = {"count": len(self.estimates)}
        if self.errors is not None and len(self.errors):
            median, high = np.percentile(self.errors, [50, 95]).tolist()
            figures |= {"rms": _rms(self.errors), "median": median, "p95": high, "max": float(self.errors.max())}
            if (r95 := self.estimates.r95) is not None and (stated := np.isfinite(r95)).any():
                held = self.errors[stated] <= r95[stated]
                figures |= {"r95": float(np.median(r95[stated])), "coverage": float(held.mean())}
        return figures | ({"states": states} if (states := self._state_figures()) else {})

    def component_errors(self) -> dict[str, float]:
        """The root mean square of each that both have, but for those in degrees on the Earth."""
        shared = [name for name in self.estimates.values if name in self.reference.values]
        differences = {
            name: self.estimates.values[name] - self.between.of(self.reference.values[name])
            for name in shared
            if not ("lat" in shared and name in ("lat", "lon", "course"))
        }
        return {name: _rms(each[known]) for name, each in differences.items() if (known := np.isfinite(each)).any()}

    def true_states(self) -> tuple[Indices, Indices]:
        """The rows that have one, and its place in the estimates' labels, or -1. A state holds until the next."""
        reference, probs = self.reference, self.estimates.probs
        if probs is None or reference.state is None:
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        states = reference.state[self.between.before]
        rows = np.flatnonzero((states >= 0) & np.isfinite(probs).all(axis=1))
        return rows, renumbered(states[rows], reference.labels, self.estimates.labels)

    def _state_figures(self) -> dict[str, float]:
        rows, true = self.true_states()
        if self.estimates.probs is None or not len(rows):
            return {}
        probs = self.estimates.probs[rows]
        given = np.where(true >= 0, probs[np.arange(len(rows)), true], 0)
        likelier = np.where(probs > given[:, None], probs, 0).sum(axis=1)
        figures = {
            "accuracy": probs.argmax(axis=1) == true,
            "confidence": probs.max(axis=1),
            "coverage": likelier < _COVERAGE,
            "brier": (probs**2).sum(axis=1) - 2 * given + 1,
        }
        if (steady := self.estimates.state) is not None and (steady >= 0).any():
            figures["steady_accuracy"] = (steady[rows] == true) & (true >= 0)
        return {name: float(each.mean()) for name, each in figures.items()}


def shared_axes(estimates: Series, reference: Series) -> list[str]:
    """Those of the position, with the height left out if the reference has none. Empty if it lacks more."""
    axes = axes_of(list(estimates.values))
    return next((each for each in (axes, axes[:2]) if reference.values.keys() >= set(each)), [])


def _rms(errors: Numbers) -> float:
    return float(np.sqrt(np.mean(errors**2)))
