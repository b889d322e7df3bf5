"""The findings as a picture."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from engine.structs import Vector
from tracker.diagnosis.forgetting import Forgetting
from tracker.diagnosis.innovations import LAGS, GoodnessOfFit

_MOST_POINTS, _MOST_VALUES = 2000, 8


def draw(figure: Figure, forgetting: Forgetting, fit: GoodnessOfFit | None, scores: Mapping[str, Vector]) -> None:
    if fit and scores:
        figure.set_size_inches(11, 7)
        *others, last = figure.subplots(2, 2).ravel()
        _innovations(*others, fit=fit, scores=dict(list(scores.items())[:_MOST_VALUES]))
    else:
        figure.set_size_inches(7, 4.5)
        last = figure.subplots()
    _forgetting(last, forgetting)


def _forgetting(panel: Axes, forgetting: Forgetting) -> None:
    shown = max(20, 4 * forgetting.lag) if forgetting.lag is not None else len(forgetting.measured)
    curves = {
        "measured": forgetting.measured,
        "bound": forgetting.bound,
        "bound from the observations": forgetting.observed_bound,
    }
    for (label, curve), style in zip(curves.items(), ("-", "--", ":"), strict=True):
        if curve:
            panel.plot(1 + np.arange(len(curve[:shown])), curve[:shown], style, label=label)
    if forgetting.lag is not None:
        panel.axvline(forgetting.lag + 1, color="grey", linewidth=0.8, label="forgotten")
    panel.set(title="Forgetting", xlabel="observations", ylabel="difference between two filters", ylim=(0, None))
    if forgetting.measured:
        panel.legend(frameon=False)


def _innovations(order: Axes, spread: Axes, lags: Axes, *, fit: GoodnessOfFit, scores: Mapping[str, Vector]) -> None:
    for name, own in scores.items():
        places = np.arange(0, len(own), math.ceil(len(own) / _MOST_POINTS))
        order.plot(places, own[places], ".", markersize=2)
        spread.hist(own, 48, range=(-8.01, 8.01), density=True, histtype="step")
        lags.plot(1 + np.arange(LAGS), fit.values[name].autocorrelation, "o-", markersize=3, label=name)
    grid, luck = np.linspace(-8, 8, 200), 2 / math.sqrt(min(map(len, scores.values())))
    order.axhspan(-1.96, 1.96, color="grey", alpha=0.15)
    order.set(title="Normalised innovations; 95% belong in the band", xlabel="observation, target by target")
    spread.plot(grid, np.exp(-(grid**2) / 2) / math.sqrt(2 * math.pi), "k--", linewidth=1)
    spread.set(title="Their spread, against the model's")
    lags.axhspan(-luck, luck, color="grey", alpha=0.15)
    lags.set(title="Their autocorrelation; white ones stay in the band", xlabel="lag")
    lags.legend(frameon=False)
