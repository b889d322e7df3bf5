"""`[rooms]`: short for an HMM with a state and a receiver of signal strength for each room."""

import itertools
from statistics import fmean
from typing import Annotated, Any

from pydantic import Field, ValidationError, ValidationInfo, field_validator
from pydantic_core import PydanticCustomError

from tracker.config.presets import overlay
from tracker.config.section import Name, Positive, Section

_ALL_DOORS = 8
"""Rooms up to which any two have a door by default."""


class Rooms(Section):
    names: list[Name] = Field(min_length=2, max_length=256)
    receivers: dict[Name, Name] | None = None
    """The room of each. By default there is one in each room, of the room's name."""
    doors: list[Annotated[list[Name], Field(min_length=2, max_length=2)]] | None = None
    """The pairs of rooms that a tag can be between."""
    near: float = -62.0
    far: float = -80.0
    std: Positive = 7.0

    @field_validator("receivers")
    @classmethod
    def _in_known_rooms(cls, receivers: dict[str, str] | None, info: ValidationInfo) -> dict[str, str] | None:
        if "names" in info.data and set((receivers or {}).values()) - set(info.data["names"]):
            raise PydanticCustomError("unknown_room", "only rooms among rooms.names")
        return receivers

    @field_validator("doors")
    @classmethod
    def _between_known_rooms(cls, doors: list[list[str]] | None, info: ValidationInfo) -> list[list[str]] | None:
        cls._in_known_rooms({name: name for door in doors or () for name in door}, info)
        return doors


def with_rooms(document: Any) -> Any:
    """The config laid over the `[chain]` and `[sensors]` that its rooms stand for."""
    if not isinstance(document, dict) or document.get("rooms") is None:
        return document
    try:
        rooms = Rooms.model_validate(document["rooms"])
    except ValidationError:
        # The config's own validation names the mistake, and should not miss the sensors too.
        return {"sensors": {"any": {"model": "gaussian"}}} | document
    sensors = {
        receiver: {
            "model": "gaussian",
            "values": ["rssi"],
            "mean": [rooms.near if room == own else rooms.far for room in rooms.names],
            "std": rooms.std,
            "bias": 0.0,
        }
        for receiver, own in (rooms.receivers or {name: name for name in rooms.names}).items()
    }
    # With free means or chain, or a wide noise, one room could stand in for another for good.
    learning = {
        "fixed": ["sensors.*.mean", "chain"],
        "bounds": {"sensors.*.std": [0, 1.25 * rooms.std]},
        "window": 2000,
    }
    whole = overlay({"chain": {"states": rooms.names}, "sensors": sensors, "learning": learning}, document)
    return (
        _with_doors(whole, rooms) if isinstance(whole["chain"], dict) and isinstance(whole["sensors"], dict) else whole
    )


def _with_doors(document: dict[str, Any], rooms: Rooms) -> dict[str, Any]:
    """A state for each, whose numbers are the means of its rooms'. Without it, a tag there would be surely in one
    room, and then surely in the other.
    """
    names, chain = rooms.names, document["chain"]
    usual = itertools.combinations(names, 2) if len(names) <= _ALL_DOORS else ()
    between = {"+".join(door): list(door) for door in (usual if rooms.doors is None else rooms.doors)}
    if any(
        len(chain[key]) == len(names) for key in ("rates", "transition", "start") if isinstance(chain.get(key), list)
    ):
        return document

    def extended(table: Any, *keys: str) -> Any:
        lists = {key: table[key] for key in keys if isinstance(table, dict) and isinstance(table.get(key), list)}
        return (
            table
            | {
                key: [*own, *(fmean(own[names.index(name)] for name in door) for door in between.values())]
                for key, own in lists.items()
                if len(own) == len(names) and all(isinstance(each, int | float) for each in own)
            }
            if lists
            else table
        )

    return document | {
        "chain": extended(chain, "dwell") | {"states": [*names, *between], "between": between},
        "sensors": {name: extended(table, "mean", "std") for name, table in document["sensors"].items()},
    }
