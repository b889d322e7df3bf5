"""A config that is being guessed: its keys, each with the reason for it."""

from dataclasses import dataclass, field
from typing import Any

import tomlkit

from tracker.config.feed import Feed

_ORDER = list(Feed.model_fields)


@dataclass
class Proposal:
    model: str = ""
    feed: dict[str, Any] = field(default_factory=dict)
    """By dotted key."""
    reasons: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What the user may have to see to."""
    unplaced: list[str] = field(default_factory=list)
    """Sensors whose positions are needed."""

    def set(self, key: str, value: Any, reason: str = "") -> None:
        self.feed[key] = value[0] if isinstance(value, list) and len(value) == 1 else value
        self.reasons[key] = reason

    def choose(self, model: str, reason: str, *, anew: bool = False) -> None:
        """Unless the user has, whose choice has no reason. `anew` overrules an earlier guess."""
        if not self.model or (anew and self.reasons["model"]):
            self.model, self.reasons["model"] = model, reason

    def table(self) -> dict[str, Any]:
        table: dict[str, Any] = {}
        for key, value in self.feed.items():
            above, dot, name = key.partition(".")
            (table.setdefault(above, {}) if dot else table)[name or key] = value
        return table

    def guesses(self) -> list[str]:
        lines = [_line("preset", self.model, self.reasons["model"], ": ")]
        lines += [_line(f"feed.{key}", self.feed[key], self.reasons[key], ": ") for key in self._keys()]
        return lines + list(map(_printable, self.notes))

    def text(self, name: str, source: str, broker: str | None) -> str:
        lines = [f"# Proposed for {_printable(source)}. `trackerd check` shows how a sample is read."]
        lines += [_line("name", name), _line("preset", self.model, self.reasons["model"])]
        if self.feed or self.notes:
            lines += ["", "[feed]"] * bool(self.feed) + [
                _line(key, self.feed[key], self.reasons[key]) for key in self._keys()
            ]
            lines += [f"# {_printable(note)}" for note in self.notes]
        if self.unplaced:
            lines += ["", "[feed.places]"] + [
                f"# {_printable(tomlkit.key(each).as_string())} = [0.0, 0.0, 0.0]" for each in self.unplaced
            ]
        if broker:
            lines += ["", "[service]", _line("broker", broker)]
        return "\n".join(lines) + "\n"

    def _keys(self) -> list[str]:
        return sorted(self.feed, key=lambda key: _ORDER.index(key.partition(".")[0]))


def _line(key: str, value: Any, reason: str = "", between: str = "  # ") -> str:
    above, dot, name = key.rpartition(".") if not key.startswith(("only.", "feed.only.")) else key.partition("only.")
    spelled = above + dot + tomlkit.key(name).as_string()
    return f"{spelled} = {tomlkit.item(value).as_string()}" + (between + _printable(reason)) * bool(reason)


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else "?" for each in text)
