"""The daemon's log: as text or as JSON Lines, and never more than a trickle of any one message."""

import json
import logging
from datetime import UTC, datetime

_BURST, _PERIOD = 10, 60.0


class Trickle(logging.Filter):
    """Of each kind of message, a few a minute. The next that passes says how many did not."""

    def __init__(self) -> None:
        super().__init__()
        self._periods: dict[tuple[str, int], tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        began, count = self._periods.get(kind := (record.pathname, record.lineno), (record.created, 0))
        if not 0 <= record.created - began < _PERIOD:
            if count > _BURST:
                record.msg = f"{record.msg} (and {count - _BURST} more like it)"
            began, count = record.created, 0
        self._periods[kind] = began, count + 1
        return count < _BURST


class JsonLines(logging.Formatter):
    def __init__(self, tracker: str) -> None:
        super().__init__()
        self._tracker = tracker

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "tracker": self._tracker,
            "source": record.name,
            "message": record.getMessage(),
        }
        return json.dumps(fields | ({"traceback": self.formatException(record.exc_info)} if record.exc_info else {}))


def set_up(tracker: str, format: str) -> None:
    for handler in logging.getLogger().handlers:
        handler.addFilter(Trickle())
        if format == "json":
            handler.setFormatter(JsonLines(tracker))
