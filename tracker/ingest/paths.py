"""Places within a message or a topic, named as in `position.coordinates[0]`."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

_STEP = re.compile(r"\[(-?\d{1,9})\]|([^.[]+)")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")
_DEEPEST_SHOWN, _LONGEST_SHOWN = 6, 4


def look_up(message: Any, path: str) -> Any:
    """Such as `position.coordinates[0]`. A key that holds the dots itself comes first.

    An index into text, such as `POINT (24.9 60.1)`, counts its numbers.
    """
    if isinstance(message, dict) and path in message:
        return message[path]
    for step in _steps(path):
        if isinstance(step, int):
            message = _NUMBER.findall(message[:200]) if isinstance(message, str) else message
            message = message[step] if isinstance(message, list) and -len(message) <= step < len(message) else None
        else:
            message = message.get(step) if isinstance(message, dict) else None
    return message


@lru_cache(maxsize=1024)
def _steps(path: str) -> tuple[str | int, ...]:
    return tuple(key or int(index) for index, key in _STEP.findall(path))


def topic_level(topic: Any, index: str | None) -> str | None:
    if not isinstance(topic, str):
        return None
    return topic if index is None else look_up(topic.split("/"), f"[{index}]") or None


def paths_in(value: Any, path: str = "", depth: int = 0) -> Iterator[str]:
    """Of the plain values in a message, and in short lists such as coordinates."""
    if isinstance(value, dict) and depth < _DEEPEST_SHOWN:
        for key, each in value.items():
            yield from paths_in(each, f"{path}.{key}" if path else str(key), depth + 1)
    elif not isinstance(value, list):
        yield path
    elif len(value) <= _LONGEST_SHOWN:
        yield from (f"{path}[{index}]" for index, each in enumerate(value) if not isinstance(each, dict | list))
