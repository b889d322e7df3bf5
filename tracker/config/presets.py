"""Parts of a config that ship with the package, as TOML files in `tracker/presets/`."""

import tomllib
from importlib.resources import files
from typing import Any

from tracker.config.section import complain

# Keys that say the same thing in different ways: giving one takes back the preset's others.
_ALTERNATIVES = {"dwell", "rates", "transition"}, {"std", "covariance"}


def preset_names(kind: str) -> list[str]:
    return sorted(each.name.removesuffix(".toml") for each in (files("tracker") / "presets" / kind).iterdir())


def model_suited_by(feed: str) -> str:
    """The model's preset that `init` proposes with this feed's."""
    return str(_read("feeds", feed)["suits"])


def with_preset(kind: str, table: Any) -> Any:
    """The table laid over the preset that it names, if any."""
    if not isinstance(table, dict) or table.get("preset") is None:
        return table
    if (name := str(table["preset"]).lower()) not in (names := preset_names(kind)):
        raise complain(f"expected a preset among {', '.join(names)}, got {table['preset']!r:.60}")
    preset = {key: value for key, value in _read(kind, name).items() if key != "suits"}
    return overlay(with_preset(kind, preset), table | {"preset": name})


def overlay(below: Any, above: Any) -> Any:
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    if "model" in below and str(above.get("model", below["model"])).lower() != below["model"]:
        return above
    withdrawn = {key for keys in _ALTERNATIVES if keys & above.keys() for key in keys}
    kept = {key: value for key, value in below.items() if key not in withdrawn}
    return kept | {key: overlay(kept.get(key), value) for key, value in above.items()}


def _read(kind: str, name: str) -> dict[str, Any]:
    return tomllib.loads((files("tracker") / "presets" / kind / f"{name}.toml").read_text(encoding="utf-8"))
