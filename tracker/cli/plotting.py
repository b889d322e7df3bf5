"""The figure behind `--plot`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure


@contextmanager
def figure_saved_to(path: Path, title: str) -> Iterator[Figure]:
    # A name is the user's text, and no formula.
    with rc_context(
        {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "legend.edgecolor": "none"}
    ):
        figure = Figure(layout="constrained")
        figure.suptitle(title)
        yield figure
        figure.savefig(path, dpi=120)
