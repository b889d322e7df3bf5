"""A score's figures as text."""

from collections.abc import Iterator
from typing import Any

_ERRORS = {
    "count": "count",
    "rms": "rms",
    "median": "median",
    "p95": "95%",
    "max": "max",
    "r95": "r95",
    "coverage": "held",
}
_STATES = {
    "accuracy": "right",
    "confidence": "expected",
    "steady_accuracy": "steady",
    "coverage": "in 95% set",
    "brier": "Brier",
}
_SHARES = "coverage", "accuracy", "confidence", "steady_accuracy"
_AGAINST = {"truth": "", "fixes": ", against later fixes", "track": ", against the later track"}


def describe(figures: dict[str, Any]) -> str:
    rows = {"tracks": figures.get("error"), "raw fixes": figures.get("fixes")}
    rows |= {f"{each['dt']:g} s ahead{_AGAINST[each['against']]}": each for each in figures.get("forecasts", ())}
    given = {name: row for name, row in rows.items() if row}
    lines = [f"{figures['posteriors']:,} posteriors of {figures['tracks']:,} track{'s' * (figures['tracks'] != 1)}"]
    if axes := figures.get("axes"):
        lines += _table(error_label(axes), _ERRORS, given)
    if states := {name: {"count": row["count"]} | row["states"] for name, row in given.items() if "states" in row}:
        lines += _table("state", {"count": "count"} | _STATES, states)
    if components := figures.get("components"):
        lines += [
            "",
            "rms by component: " + ", ".join(f"{printable(name)} {_figure(rms)}" for name, rms in components.items()),
        ]
    if gospa := figures.get("gospa"):
        parts = " + ".join(f"{name} {_figure(gospa[name])}" for name in ("localisation", "missed", "false"))
        counts = (
            f"cutoff {gospa['cutoff']:g}, mean of {gospa['times']:,} times; identity switches: {gospa['switches']:,}"
        )
        lines += ["", f"GOSPA {_figure(gospa['mean'])} = {parts} ({counts})"]
    return "\n".join(lines)


def error_label(axes: list[str]) -> str:
    return "error, m" if len(axes) > 1 else f"error of {printable(axes[0])}"


def printable(name: str) -> str:
    return name if name.isprintable() else ascii(name)


def _table(title: str, headings: dict[str, str], rows: dict[str, dict[str, Any]]) -> Iterator[str]:
    keys = [key for key in headings if any(key in row for row in rows.values())]
    cells = [[title, *(headings[key] for key in keys)]]
    cells += [[name, *(_cell(key, row.get(key)) for key in keys)] for name, row in rows.items()]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    yield ""
    for name, *rest in cells:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()


def _cell(key: str, number: float | None) -> str:
    if number is None:
        return ""
    return f"{number:,}" if key == "count" else f"{number:.1%}" if key in _SHARES else _figure(number)


def _figure(number: float) -> str:
    return f"{number:,.0f}" if 99.95 <= number < 1e9 else f"{number:#.3g}"
