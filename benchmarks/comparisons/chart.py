"""The ratios as bars."""

from matplotlib import rc_context
from matplotlib.figure import Figure


def draw(results, path):
    figure = Figure(figsize=(9, 0.8 + 0.27 * len(results)), layout="constrained")
    axes, ratios = figure.subplots(), [each.ratio for each in results]
    names = [f"{each.job.replace('`', '')} / {each.peer_name}" for each in results]
    colours = ["#3b7ea1" if each.ratio >= each.target else "#c4820e" for each in results]
    bars = axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours, height=0.7)
    axes.bar_label(bars, [f"{ratio:,.{ratio < 20:d}f}" for ratio in ratios], padding=6)
    axes.plot([each.target for each in results], names, "k|", markersize=12, label="target")
    axes.set(xscale="log", xlim=(1, 2 * max(ratios)), ylim=(len(names) - 0.4, -0.6), xlabel="times as fast as the peer")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "speed"}):
        figure.savefig(path, metadata={"Date": None})
