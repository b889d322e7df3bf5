"""The demo's terminal view: raw against tracked error, and the noise as it is learned."""

import math
import statistics
from collections import defaultdict, deque
from typing import Any, NamedTuple

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from tracker.simulation import Sighting

_RECENT = 50
_BAR_METRES = 0.6
_LEVELS = "▁▂▃▄▅▆▇█"
_LABELS = {"sensors.fix.std": "sensor, m", "motion.noise": "motion, m²/s³"}


class _Score(NamedTuple):
    raw: float
    tracked: float
    r95: float


class DemoView:
    def __init__(self, true_noise: dict[str, float], source: str) -> None:
        self._true_noise, self._source = true_noise, source
        self._sightings: dict[tuple[str, float], Sighting] = {}
        self._scores: dict[str, deque[_Score]] = defaultdict(lambda: deque(maxlen=_RECENT))
        self._newest: dict[str, dict[str, Any]] = {}
        self._configured: dict[str, float] = {}
        self._models: deque[dict[str, Any]] = deque(maxlen=20)

    def expect(self, sighting: Sighting) -> None:
        self._sightings[sighting.truth["id"], sighting.truth["t"]] = sighting

    def take_posterior(self, posterior: dict[str, Any]) -> None:
        # Anyone may publish to the demo's broker, and only simulated targets have a truth.
        if sighting := self._sightings.pop((posterior["id"], posterior["t"]), None):
            raw, tracked = (_distance(each, sighting.truth) for each in (sighting.observation, posterior["mean"]))
            self._scores[posterior["id"]].append(_Score(raw, tracked, posterior["r95"]))
            self._newest[posterior["id"]] = posterior

    def take_model(self, model: dict[str, Any]) -> None:
        self._configured = self._configured or model["params"]
        self._models.append(model)

    def __rich__(self) -> Group:
        heading = Text.assemble(("trackerd demo", "bold"), (f"  {self._source}  Ctrl-C ends it\n", "dim"))
        if not (self._scores and self._models):
            return Group(heading)
        return Group(heading, self._targets(), self._totals(), self._noise())

    def _targets(self) -> Table:
        numbers = (Column(name, justify="right") for name in ("fixes", "x", "y", "r95", "raw", "tracked"))
        table = Table("target", *numbers, "error, m", box=None, header_style="bold")
        for id, posterior in sorted(self._newest.items()):
            raw, tracked = _root_mean_squares(list(self._scores[id]))
            inner, outer = (min(round(error / _BAR_METRES), 22) for error in (tracked, raw))
            bar = Text.assemble(("█" * inner, "green"), ("░" * (outer - inner), "red"))
            figures = *(posterior["mean"][axis] for axis in "xy"), posterior["r95"], raw, tracked
            table.add_row(id, str(posterior["n"]), *(f"{figure:.1f}" for figure in figures), bar)
        return table

    def _totals(self) -> Text:
        scores = [score for recent in self._scores.values() for score in recent]
        raw, tracked = _root_mean_squares(scores)
        held = statistics.fmean(score.tracked <= score.r95 for score in scores)
        return Text.assemble(
            "\n ",
            (f"raw error {raw:.1f} m", "red"),
            ", ",
            (f"tracked error {tracked:.1f} m", "bold green"),
            f"; r95 holds the truth {held:.0%} of the time\n",
        )

    def _noise(self) -> Table:
        model = self._models[-1]
        table = Table(
            "noise", "configured", "learned", "true", f"{model['version']} refits", box=None, header_style="bold"
        )
        for key, label in _LABELS.items():
            history = [each["params"][key] for each in self._models]
            levels = "".join(_LEVELS[round(value / max(history) * (len(_LEVELS) - 1))] for value in history)
            error = model["stderr"].get(key)
            learned = f"{history[-1]:.2f}" + (f" ± {error:.2f}" if error else " (unsure)")
            table.add_row(
                label, f"{self._configured[key]:g}", learned, f"{self._true_noise[key]:g}", Text(levels, "cyan")
            )
        return table


def _distance(a: dict[str, Any], b: dict[str, Any]) -> float:
    return math.hypot(a["x"] - b["x"], a["y"] - b["y"])


def _root_mean_squares(scores: list[_Score]) -> tuple[float, float]:
    raw, tracked, _ = (math.hypot(*column) / math.sqrt(len(scores)) for column in zip(*scores, strict=True))
    return raw, tracked
