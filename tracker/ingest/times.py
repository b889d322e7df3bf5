"""A feed's stamps as epoch seconds."""

import math
import re
import unicodedata
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from tracker.config.feed import Feed
from tracker.ingest.fields import read_time
from tracker.ingest.spellings import is_blank, read_spelled

DAY_AND_MONTH = re.compile(r"(?<![\d/.:-])(\d\d?)([/.-])(\d\d?)\2(\d\d|\d{4})(?!\d)")
CLOCK = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?(\s*[ap]m)?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[\d.,'\s]+([eE][-+]?\d+)?")
_WITHIN_HOUR = re.compile(r"(?<![^\sT])(\d\d?):([0-5]\d)(?::([0-5]\d)(?:[.,](\d+))?)?(?![\d:]|[.,]\d)")
_LONGEST_STAMP, _HOURS_REMEMBERED = 80, 20_000
_LEAP = 900, 7200
_Numbers = TypeVar("_Numbers", float, NDArray[np.float64])


class Times:
    """Reads no clock, and knows nothing of the machine's zone. `spelled` takes numbers and dates in any usual form."""

    def __init__(self, feed: Feed, *, spelled: bool) -> None:
        self._feed, self._factor = feed, feed.factor("t")
        self._zone: tzinfo = ZoneInfo(feed.time_zone) if feed.time_zone else UTC
        self._spelled = spelled or bool(feed.date_order)
        self._parse_once = lru_cache(_HOURS_REMEMBERED)(self._parse)
        self.latest = math.nan
        """The time that the feed has reached: that of the last local stamp, or of an arrival."""

    def read(self, given: Any, decimal: str | None = None) -> float:
        """NaN if there is none. Raises ValueError with the cause."""
        if given is None or (self._spelled and isinstance(given, str) and is_blank(given)):
            return math.nan
        if self._feed.time_format:
            return self._seconds(self._formatted(str(given).strip()))
        if not isinstance(given, str):
            return self.scaled(read_time(given))
        text = given.strip()
        if self._spelled and _NUMBER.fullmatch(unicodedata.normalize("NFKC", text)) and not DAY_AND_MONTH.match(text):
            return self.scaled(read_spelled("t", text, decimal))
        try:
            return self._seconds(datetime.fromisoformat(text))
        except ValueError:
            return self._seconds(self._read_date(text)) if self._spelled else read_time(text)

    def scaled(self, numbers: _Numbers) -> _Numbers:
        # A thousandth is not exact as a float, and a thousand is.
        return (
            numbers / round(1 / self._factor)
            if self._feed.units.get("t") in ("ms", "us", "ns")
            else numbers * self._factor
        )

    def _seconds(self, moment: datetime) -> float:
        if moment.tzinfo:
            return moment.timestamp()
        seconds = (local := moment.replace(tzinfo=self._zone)).timestamp()
        # When clocks go back an hour comes twice, and a stamp that would leap back into the first is of the second.
        if _LEAP[0] < self.latest - seconds < _LEAP[1]:
            seconds = max(seconds, local.replace(fold=1).timestamp())
        self.latest = seconds
        return seconds

    def _formatted(self, text: str) -> datetime:
        try:
            return datetime.strptime(text, self._feed.time_format)
        except (ValueError, re.error):
            raise ValueError(f"t must fit feed.time_format, {self._feed.time_format}, got {text!r:.40}") from None

    def _read_date(self, text: str) -> datetime:
        """dateutil takes a tenth of a millisecond, so it is asked for the full hour, which many stamps share."""
        hour, minute, second, fraction = text, "0", "0", "0"
        if len(parts := _WITHIN_HOUR.split(text)) == 6:
            before, full, minute, second, fraction, after = parts
            hour = f"{before}{full}:00{':00' if second else ''}{after}"
        if len(text) < _LONGEST_STAMP and (moment := self._parse_once(hour)):
            return moment + timedelta(0, 60 * int(minute) + int(second or 0), int((fraction or "").ljust(6, "0")[:6]))
        raise ValueError(f"t must be a number or a whole date, or else fit feed.time_format, got {text!r:.40}")

    def _parse(self, text: str) -> datetime | None:
        from dateutil import parser

        def parse(default: datetime) -> datetime:
            return parser.parse(dated, default=default, tzinfos=_offset)

        # A time of day alone is one on the epoch's first day.
        dated = f"1970-01-01 {text}" if CLOCK.fullmatch(text) else DAY_AND_MONTH.sub(self._year_first, text, count=1)
        # dateutil reads GMT+2 as POSIX does, two hours behind.
        dated = re.sub(r"(?:GMT|UTC)(?=[-+]\d)", " ", dated)
        try:
            # What is left out would be taken from the default.
            return moment if (moment := parse(datetime(2000, 1, 1))) == parse(datetime(2004, 3, 2)) else None
        except (ValueError, OverflowError):
            return None
        except LookupError as zone:
            raise ValueError(
                f"t names the zone {zone}, which is ambiguous; set feed.time_format and time_zone"
            ) from None

    def _year_first(self, found: re.Match[str]) -> str:
        first, _, second, year = found.groups()
        if not (order := self._feed.date_order or date_order_of(found)) and int(first) != int(second):
            raise ValueError(f'{found[0]} may be read in two ways; set feed.date_order to "day-first" or "month-first"')
        day, month = (second, first) if order == "month-first" else (first, second)
        if int(month) > 12:
            raise ValueError(f"{found[0]} is no date in the order {order}")
        century = "" if len(year) == 4 else "19" if int(year) > 68 else "20"
        return f"{century}{year}-{month:0>2}-{day:0>2}"


def date_order_of(found: re.Match[str]) -> str | None:
    """What a match of DAY_AND_MONTH shows by itself. Where dates have dots, the day comes first."""
    return "month-first" if int(found[3]) > 12 else "day-first" if int(found[1]) > 12 or found[2] == "." else None


def _offset(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise LookupError(name)
    return offset
