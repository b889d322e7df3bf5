"""Where the sensor stands, for a reading that does not say. It needs no engine."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Places:
    known: Mapping[str, Any] | None
    located: Collection[str]
    """The values that would be taken at the origin by mistake, if they had no place."""
    at: Sequence[str] = ("at",)
    sensor: Sequence[str] = ("sensor",)
    """The fields that a refusal names."""

    def __bool__(self) -> bool:
        return self.known is not None or bool(self.located)

    def of(self, sensor: Any, needed: bool) -> Any:
        """None if it has none and needs none. Raises ValueError with the cause."""
        if sensor is not None and self.known is not None:
            if (place := self.known.get(str(sensor))) is not None:
                return place
            # Where no value is marked as needing one, the model may still look at it.
            if needed or not self.located:
                raise ValueError(f"sensor {sensor!r:.40} is not among feed.places")
        if not needed:
            return None
        cause = f"it has no position for its sensor in {', '.join(self.at) or 'at'}"
        if self.known is not None:
            cause += f", and no sensor of feed.places, which is looked for in {', '.join(self.sensor)}"
        raise ValueError(cause)
