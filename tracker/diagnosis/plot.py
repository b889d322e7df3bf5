"""The findings as a picture."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from engine.structs import Vector
from tracker.diagnosis.memory import Memory
from tracker.diagnosis.residuals import LAGS, Agreement

_MOST_POINTS, _MOST_VALUES = 2000, 8


def draw(path: Path, name: str, memory: Memory, agreement: Agreement | None, scores: Mapping[str, Vector]) -> None:
    # A value's name is the user's text, and no formula.
    with rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(11, 7) if scores else (7, 4.5), layout="constrained")
        figure.suptitle(name)
        panels = figure.subplots(*[2 if scores else 1] * 2, squeeze=False).ravel()
        _forgetting(panels[-1], memory)
        if agreement and scores:
            _innovations(*panels[:3], agreement=agreement, scores=dict(list(scores.items())[:_MOST_VALUES]))
        figure.savefig(path, dpi=120)


def _forgetting(panel: Axes, memory: Memory) -> None:
    shown = max(20, 4 * memory.lag) if memory.lag is not None else len(memory.measured)
    curves = {"measured": memory.measured, "bound": memory.bound, "bound from the observations": memory.observed_bound}
    for (label, curve), style in zip(curves.items(), ("-", "--", ":"), strict=True):
        if curve:
            panel.plot(1 + np.arange(len(curve[:shown])), curve[:shown], style, label=label)
    if memory.lag is not None:
        panel.axvline(memory.lag + 1, color="grey", linewidth=0.8, label="forgotten")
    panel.set(title="Forgetting", xlabel="observations", ylabel="difference between two filters", ylim=(0, None))
    if memory.measured:
        panel.legend(frameon=False)


def _innovations(order: Axes, spread: Axes, lags: Axes, *, agreement: Agreement, scores: Mapping[str, Vector]) -> None:
    for name, own in scores.items():
        places = np.arange(0, len(own), math.ceil(len(own) / _MOST_POINTS))
        order.plot(places, own[places], ".", markersize=2)
        spread.hist(own, 48, range=(-8.01, 8.01), density=True, histtype="step")
        lags.plot(1 + np.arange(LAGS), agreement.values[name].autocorrelation, "o-", markersize=3, label=name)
    grid, luck = np.linspace(-8, 8, 200), 2 / math.sqrt(min(map(len, scores.values())))
    order.axhspan(-1.96, 1.96, color="grey", alpha=0.15)
    order.set(title="Normalised innovations; 95% belong in the band", xlabel="observation, target by target")
    spread.plot(grid, np.exp(-(grid**2) / 2) / math.sqrt(2 * math.pi), "k--", linewidth=1)
    spread.set(title="Their spread, against the model's")
    lags.axhspan(-luck, luck, color="grey", alpha=0.15)
    lags.set(title="Their autocorrelation; white ones stay in the band", xlabel="lag")
    lags.legend(frameon=False)
