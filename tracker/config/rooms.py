"""`[rooms]`: short for an HMM with a state and a receiver of signal strength for each room."""

from typing import Any

from pydantic import Field, ValidationError, ValidationInfo, field_validator
from pydantic_core import PydanticCustomError

from tracker.config.presets import overlay
from tracker.config.section import Name, Positive, Section


class Rooms(Section):
    names: list[Name] = Field(min_length=2, max_length=256)
    receivers: dict[Name, Name] | None = None
    """The room of each. By default there is one in each room, of the room's name."""
    near: float = -62.0
    far: float = -80.0
    std: Positive = 7.0

    @field_validator("receivers")
    @classmethod
    def _in_known_rooms(cls, receivers: dict[str, str] | None, info: ValidationInfo) -> dict[str, str] | None:
        if "names" in info.data and set((receivers or {}).values()) - set(info.data["names"]):
            raise PydanticCustomError("unknown_room", "only rooms among rooms.names")
        return receivers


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
    # With free means or a wide noise, one room could stand in for another for good.
    learning = {"fixed": ["sensors.*.mean"], "bounds": {"sensors.*.std": [0, 1.25 * rooms.std]}, "window": 2000}
    return overlay({"chain": {"states": rooms.names}, "sensors": sensors, "learning": learning}, document)
