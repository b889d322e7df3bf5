"""The types that each field of an observation may have. Each reader raises ValueError with the cause."""

import math
import numbers
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from engine.models.declarations import Value

NO_TIME = "t is missing, and the time of this observation cannot be taken from its arrival"
_PLAIN_NUMBERS = {float, int, type(None)}


def copy_plain(out: NDArray[np.float64], column: Sequence[Any] | NDArray[np.float64]) -> bool:
    """Copy a column in one call if it holds only finite numbers and nulls, as nearly all do, or is an array."""
    if isinstance(column, np.ndarray):
        out[:] = column
        return True
    if not set(map(type, column)) <= _PLAIN_NUMBERS:
        return False
    try:
        out[:] = np.fromiter(column, float, len(out))
    except OverflowError:
        return False
    finite = int(np.count_nonzero(np.isfinite(out)))
    return finite == len(out) or finite + column.count(None) == len(out)


def read_each(
    read: Callable[[Any], Any], column: Sequence[Any], blank: Any, refuse: Callable[[int, str], object]
) -> list[Any]:
    """A cell that cannot be read gives `blank`, and costs only its row: `refuse` is told which, and why."""
    results = []
    for row, given in enumerate(column):
        try:
            results.append(read(given))
        except ValueError as error:
            refuse(row, str(error))
            results.append(blank)
    return results


def read_number(name: str, given: Any) -> float:
    """NaN for an absent value, which is how the engine marks it."""
    if given is None:
        return math.nan
    if type(given) not in _PLAIN_NUMBERS and (isinstance(given, bool) or not isinstance(given, numbers.Real)):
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
        raise ValueError(NO_TIME)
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


def read_at(given: Any) -> list[float]:
    if given is None:
        return [math.nan] * 3
    if not isinstance(given, list | tuple | np.ndarray) or not 1 <= len(given) <= 3 or any(x is None for x in given):
        raise ValueError(f"at must be a list of up to three numbers, got {given!r:.40}")
    return [read_number("at", x) for x in given] + [0.0] * (3 - len(given))


def read_value(value: "Value", given: Any) -> float:
    """A category's symbol becomes its index."""
    if given is None or not value.symbols:
        return read_number(value.name, given)
    text = str(given).lower() if isinstance(given, bool) else str(int(given) if _is_whole(given) else given)
    if text not in value.symbols:
        raise ValueError(f"{value.name} must be one of {', '.join(value.symbols):.200}, got {given!r:.40}")
    return value.symbols.index(text)


def _is_whole(given: Any) -> bool:
    return isinstance(given, float) and given.is_integer()
