"""`[feed]`: how a foreign feed's messages or a file's columns become observations. `docs/feeds.md` explains it."""

from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tracker.config.presets import with_preset
from tracker.config.section import AnyCase, Keys, Section, complain
from tracker.config.units import UNITS, unit_named, units_of

_SHAPING = {
    "topics",
    "each",
    "only",
    "needs",
    "id",
    "t",
    "age",
    "time_format",
    "sensor",
    "at",
    "heading",
    "values",
    "accuracy",
    "std",
}


def _known_units(units: dict[str, str | float]) -> dict[str, str | float]:
    for name, unit in units.items():
        if not unit or (isinstance(unit, str) and unit_named(unit) not in units_of(name)):
            raise complain(f"for {name}, expected {', '.join(units_of(name))} or a factor, got {unit!r:.40}")
    return {name: unit_named(unit) or unit if isinstance(unit, str) else unit for name, unit in units.items()}


def _topic_filter(text: str) -> str:
    levels = text.split("/")
    misplaced = any(len(level) > 1 and {"+", "#"} & set(level) for level in levels) or "#" in levels[:-1]
    if not text or misplaced or "\0" in text or len(text.encode()) > 65535 or levels[0] == "$share":
        raise complain(f"expected a topic with + for a whole level and # for the rest, unshared, got {text!r:.60}")
    return text


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise complain(f"expected a name such as UTC or Europe/Helsinki, got {name!r:.60}") from None
    return name


def _lower_keys(table: Any) -> Any:
    return {key.lower(): value for key, value in table.items()} if isinstance(table, dict) else table


def _listed(given: Any) -> Any:
    return given if isinstance(given, list) else [given]


_ByName = BeforeValidator(_lower_keys)
Fields = Annotated[Keys, AfterValidator(lambda fields: [field for field in fields if field])]
"""An empty name takes back a preset's."""
Codes = Annotated[list[bool | int | float | str], BeforeValidator(_listed)]


class Feed(Section):
    preset: str | None = Field(default=None, exclude=True)
    topics: Annotated[list[Annotated[str, AfterValidator(_topic_filter)]], BeforeValidator(_listed)] = []
    each: str = ""
    only: dict[str, Codes] = {}
    needs: Fields = []
    id: Fields | None = None
    t: Fields | None = None
    age: str = ""
    time_format: str = ""
    date_order: Annotated[Literal["day-first", "month-first"], AnyCase] | None = None
    time_zone: Annotated[str, AfterValidator(_zone)] | None = None
    time_offset_seconds: float = 0.0
    sensor: Fields | None = None
    at: Annotated[Fields, Field(max_length=3)] | None = None
    heading: str = ""
    places: dict[str, Annotated[list[float], Field(min_length=1, max_length=3)]] | None = None
    """If given, even with no entry, a sensor that it lacks is refused."""
    values: Annotated[dict[str, Fields], _ByName] = {}
    units: Annotated[dict[str, str | float], _ByName, AfterValidator(_known_units)] = {}
    unknown: Annotated[dict[str, Codes], _ByName] = {}
    hemispheres: Annotated[dict[str, str], _ByName] = {}
    accuracy: str = ""
    accuracy_is: Annotated[Literal["std", "variance", "r68", "r95"], AnyCase] = "std"
    std: Annotated[dict[str, str], _ByName] = {}
    sort: bool = False
    decimal: Literal[".", ","] | None = None

    @model_validator(mode="before")
    @classmethod
    def _over_preset(cls, table: object) -> object:
        return with_preset("feeds", table)

    @model_validator(mode="after")
    def _places_can_be_looked_up(self) -> Self:
        if self.places and self.values and self.sensor is None and self.at is None:
            raise complain("places needs sensor, the field that says which of them took a reading")
        return self

    @property
    def is_foreign(self) -> bool:
        """Whether it describes messages of another shape than the tracker's own, and does not merely adjust those."""
        return any(getattr(self, key) for key in _SHAPING)

    def factor(self, name: str) -> float:
        unit = self.units.get(name.lower(), 1.0)
        return UNITS[unit] if isinstance(unit, str) else unit
