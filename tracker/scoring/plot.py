"""A score as a picture: the tracks, their errors over time, and how those are spread."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from tracker.scoring.comparison import Comparison, shared_axes
from tracker.scoring.gospa import Gospa
from tracker.scoring.score import Score
from tracker.scoring.series import Numbers, Series
from tracker.scoring.text import error_label, printable

_MOST_POINTS, _MOST_TARGETS, _BINS = 20_000, 200, 100


def draw(figure: Figure, score: Score) -> None:
    named = {f"{dt:g} s ahead, against {to}": each for (dt, to), each in score.forecasts.items()}
    given = {"tracks": score.tracked, "raw fixes": score.raw} | named
    compared = {name: each for name, each in given.items() if each and len(each.estimates)}
    axes, start = shared_axes(score.tracks, score.truth or score.tracks), float(score.tracks.t.min())
    figure.set_size_inches(13, 7.5)
    right = ["errors", "spread", "gospa"] if score.gospa else ["errors", "spread"]
    panels = figure.subplot_mosaic([["tracks", name] for name in right] if axes else [["tracks"], ["errors"]])
    if axes:
        _tracks(panels["tracks"], score, axes, start)
        _errors(panels["errors"], panels["spread"], compared, error_label(axes), start)
    else:
        _states(panels["tracks"], panels["errors"], score, compared, start)
    if score.gospa:
        _gospa(panels["gospa"], score.gospa, start)
    for panel in panels.values():
        if panel.get_legend_handles_labels()[0]:
            panel.legend(fontsize="small", loc="best")


def _tracks(panel: Axes, score: Score, axes: list[str], start: float) -> None:
    shown, geodetic = score.tracks.ids[:_MOST_TARGETS], axes[0] == "lat"
    crowded = len(shown) < len(score.tracks.ids)
    middle = float(score.tracks.values["lon"][0]) if geodetic else 0.0

    def lines(series: Series) -> list[Numbers]:
        """One (2, point) for each target."""
        if crowded:
            series = series[np.isin(series.target, np.flatnonzero(np.isin(series.ids, shown)))]
        series = series[np.arange(0, len(series), math.ceil(len(series) / _MOST_POINTS) or 1)]
        columns = [series.t - start, *(series.values[name] for name in axes[:2])][-2:]
        if geodetic:
            # Round one of the tracks, so that none jumps at the antimeridian.
            columns = [(columns[1] - middle + 180) % 360 + middle - 180, columns[0]]
        return np.split(np.array(columns), np.flatnonzero(np.diff(series.target)) + 1, axis=1)

    if score.fixes:
        panel.plot(*np.hstack(lines(score.fixes)), ".", color="0.75", markersize=2, label="fixes")
    for number, line in enumerate(lines(score.tracks)):
        panel.plot(*line, linewidth=1.4, label=None if number else "tracks")
    if score.truth:
        breaks = np.full((2, 1), np.nan)
        panel.plot(
            *np.hstack([part for line in lines(score.truth) for part in (line, breaks)]),
            "k--",
            linewidth=0.7,
            label="truth",
        )
    names = ["longitude", "latitude"] if geodetic else ["seconds", *map(printable, axes[:2])][-2:]
    panel.set(title=f"The first {len(shown)} tracks" if crowded else "Tracks", xlabel=names[0], ylabel=names[1])
    if len(axes) > 1:
        latitude = min(abs(float(np.nanmedian(score.tracks.values["lat"]))), 89) if geodetic else 0
        panel.set_aspect(1 / math.cos(math.radians(latitude)), adjustable="datalim")
        panel.ticklabel_format(useOffset=False)
        panel.locator_params(nbins=6)


def _errors(over_time: Axes, spread: Axes, compared: dict[str, Comparison], label: str, start: float) -> None:
    shares = np.linspace(1, 100, 199)
    for name, each in compared.items():
        if each.errors is not None:
            times = each.estimates.t - start
            [line] = over_time.plot(*_binned(times, each.errors, 95, 50))
            spread.plot(np.percentile(each.errors, shares), shares, label=name)
            if each.estimates.r95 is not None:
                over_time.plot(*_binned(times, each.estimates.r95, 50, 50), ":", color=line.get_color())
    over_time.set(
        title="The 95th percentile of the error, and r95 (dotted)", xlabel="seconds", ylabel=label, yscale="log"
    )
    spread.set(title="How the errors are spread", xlabel=label, ylabel="% below", xscale="log")
    for axis in over_time.yaxis, spread.xaxis:
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(LogFormatter())


def _states(first: Axes, over_time: Axes, score: Score, compared: dict[str, Comparison], start: float) -> None:
    own = score.tracks[np.flatnonzero(score.tracks.target == 0)[:500]]
    assert own.probs is not None
    first.pcolormesh(
        own.t - start, np.arange(len(own.labels)), own.probs.T, cmap="Blues", shading="nearest", rasterized=True
    )
    first.set_yticks(range(len(own.labels)), list(map(printable, own.labels)))
    first.set(title=f"Probabilities of the states of {printable(own.ids[0]):.60}", xlabel="seconds")
    for name, each in compared.items():
        rows, true = each.true_states()
        assert each.estimates.probs is not None
        times, right = each.estimates.t[rows] - start, each.estimates.probs[rows].argmax(axis=1) == true
        over_time.plot(*_binned(times, 100.0 * right, None, 50), label=name)
        if each is score.tracked:
            shown = (each.estimates.target[rows] == 0) & (times <= own.t[-1] - start) & (true >= 0)
            first.plot(times[shown], true[shown], ".", color="tab:orange", markersize=4, label="truth")
    over_time.set(title="How often the likeliest state is right", xlabel="seconds", ylabel="%", ylim=(0, 102))


def _gospa(panel: Axes, gospa: Gospa, start: float) -> None:
    curves = [_binned(gospa.times - start, each, None, 1) for each in gospa.parts.values()]
    panel.stackplot(curves[0][0], *(each[1] for each in curves), labels=list(gospa.parts))
    panel.set(title="GOSPA", xlabel="seconds")


def _binned(times: Numbers, numbers: Numbers, percentile: float | None, least: int) -> tuple[list[float], list[float]]:
    """Over runs of equal length in time order: that percentile, or the mean."""
    runs = np.array_split(np.argsort(times), min(_BINS, math.ceil(len(times) / least)) or 1)
    runs = [run for run in runs if len(run)]
    summed = (numbers[run].mean() if percentile is None else np.percentile(numbers[run], percentile) for run in runs)
    return [float(times[run].mean()) for run in runs], list(map(float, summed))
