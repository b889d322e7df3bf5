"""The types that each field of an observation may have. Each reader raises ValueError with the cause."""

import math
import numbers
from datetime import UTC, datetime
from typing import Any

import numpy as np

from engine.models.declarations import Value
from tracker.config.noise import sensor_number
from tracker.ingest.ids import LONGEST_ID


def read_number(name: str, given: Any) -> float:
    """NaN for an absent value, which is how the engine marks it."""
    if given is None:
        return math.nan
    if isinstance(given, bool) or not isinstance(given, numbers.Real):
        raise ValueError(f"{name} must be a number, got {given!r:.40}")
    try:
        number = float(given)
    except OverflowError:
        number = math.inf
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, got {number}")
    return number


def read_time(given: Any) -> float:
    """Epoch seconds or ISO 8601, which without a zone is UTC."""
    if given is None:
        raise ValueError("t is missing, and the time of this observation cannot be taken from its arrival")
    if isinstance(given, str):
        try:
            given = datetime.fromisoformat(given)
        except ValueError:
            raise ValueError(f"t must be epoch seconds as a number, or ISO 8601, got {given!r:.40}") from None
    if isinstance(given, np.datetime64):
        return float(epoch_seconds(given))
    if isinstance(given, datetime):
        return given.replace(tzinfo=given.tzinfo or UTC).timestamp()
    return read_number("t", given)


def epoch_seconds(dates: Any) -> Any:
    return (np.asarray(dates, "datetime64[us]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def read_sensor(given: Any) -> float:
    """A number that tells this device's readings from another's."""
    if given is None:
        return math.nan
    if isinstance(given, bool) or not isinstance(given, str | numbers.Integral):
        raise ValueError(f"sensor must be a string or an integer, got {given!r:.40}")
    if isinstance(given, str) and len(given) > LONGEST_ID:
        raise ValueError(f"sensor is longer than {LONGEST_ID} characters")
    return sensor_number(str(given))


def read_at(given: Any) -> list[float]:
    if given is None:
        return [math.nan] * 3
    if not isinstance(given, list | tuple | np.ndarray) or not 1 <= len(given) <= 3 or any(x is None for x in given):
        raise ValueError(f"at must be a list of up to three numbers, got {given!r:.40}")
    return [read_number("at", x) for x in given] + [0.0] * (3 - len(given))


def read_value(value: Value, given: Any) -> float:
    """A category's symbol becomes its index."""
    if given is None or not value.symbols:
        return read_number(value.name, given)
    text = str(given).lower() if isinstance(given, bool) else str(int(given) if _is_whole(given) else given)
    if text not in value.symbols:
        raise ValueError(f"{value.name} must be one of {', '.join(value.symbols):.200}, got {given!r:.40}")
    return value.symbols.index(text)


def _is_whole(given: Any) -> bool:
    return isinstance(given, float) and given.is_integer()
