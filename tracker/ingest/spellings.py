"""Numbers and names as people and spreadsheets write them. Each reader raises ValueError with the cause."""

import math
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import cast

_NO_VALUE = {"", "-", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "\\n"}
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,'\s]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.'\s]\d{3})+(,\d*)?"),
}
_WITH_MARK = re.compile(r"[-+]?[\d.,'\s]*([.,])\d+([eE][-+]?\d+)?")
_PLAIN = {mark: re.compile(rf"-?\d{{1,99}}([{mark}]\d*)?") for mark in ".,"}
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_PART = r"(\d+(?:[.,]\d+)?)\s*"
_DEGREES = re.compile(
    rf"""([-NSEW]?)\s*{_PART}(?:°\s*(?:{_PART}['\u2032]\s*(?:{_PART}(?:"|\u2033|'')\s*)?)?)?([NSEW]?)"""
)
_NOT_UTF_8, _ROUNDED, _WHOLE = map(
    re.compile, (r"[\udc80-\udcff]", r"\d[.,]\d+E\+\d+", r"(\d+)[.,]0|[1-9]\d{0,2}(?:[,\xa0\u202f]\d{3}){2,}")
)
_HEMISPHERES = {"lat": "NS", "lon": "EW"}
_LONGEST_NUMBER = 400


def folded(name: str) -> str:
    """The same for a column's name in any letter case, with any spaces and punctuation."""
    return "".join(filter(str.isalnum, name.casefold())) or name.strip()


def is_blank(text: str) -> bool:
    return text.strip().lower() in _NO_VALUE


def decimal_mark(cells: Iterable[str]) -> str | None:
    """What the first cell that can be read in only one way says. 1,234 may be a thousand or one."""
    for cell in cells:
        if len(text := _plain(cell)) < _LONGEST_NUMBER and (found := _WITH_MARK.fullmatch(text)):
            mark, other = found[1], ",."[found[1] == ","]
            if text.count(mark) == 1 and not _EITHER_WAY.fullmatch(text):
                return mark
            if text.count(mark) > 1 and _GROUPED[other].fullmatch(text):
                return other
    return None


def read_spelled(name: str, text: str, decimal: str | None) -> float:
    """NaN for a cell that says there is no value. With no `decimal` mark, one that depends on it is refused."""
    if _PLAIN[decimal or "."].fullmatch(text):
        return float(text.replace(",", "."))
    if is_blank(text):
        return math.nan
    plain = _plain(text)
    if not decimal and "," in plain and _EITHER_WAY.fullmatch(plain):
        raise ValueError(
            f'{name} is {plain}, whose comma may mark decimals or thousands; set feed.decimal to "," or "."'
        )
    mark = decimal or decimal_mark([plain]) or "."
    if len(plain) < _LONGEST_NUMBER:
        grouped = _GROUPED[mark].fullmatch(plain)
        try:
            number = float((re.sub(rf"[^-\d{mark}]", "", plain) if grouped else plain).replace(",", "."))
        except ValueError:
            number = _read_degrees(name, plain)
        if math.isfinite(number):
            return number
    raise ValueError(f"{name} must be a finite number, got {text!r:.40}")


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().replace("\N{MINUS SIGN}", "-")


def _read_degrees(name: str, text: str) -> float:
    """Such as 1.09 W and 50°46'22.8"N."""
    if name not in _HEMISPHERES or not (found := _DEGREES.fullmatch(text.upper())):
        return math.nan
    before, *parts, after = found.groups(default="0")
    degrees, minutes, seconds = (float(part.replace(",", ".")) for part in parts)
    if (side := before + after) not in ("", "-", *_HEMISPHERES[name]) or max(minutes, seconds) >= 60:
        return math.nan
    return (degrees + minutes / 60 + seconds / 3600) * (-1 if side in ("-", "S", "W") else 1)


def are_plain_labels(cells: list[str | None]) -> bool:
    """Whether `read_label` would leave them all as they are."""
    if not all(cells):
        return False
    text = "".join(cast(list[str], cells))
    return text.isascii() and not any(mark in text for mark in " \t.,")


@lru_cache(maxsize=4096)
def read_label(text: str | None) -> str | None:
    """An id or a sensor's name in a cell. An integer that was formatted as an amount is that integer."""
    if not (text := text and text.strip()):
        return None
    if _NOT_UTF_8.search(text):
        raise ValueError(f"{text!r:.40} is not UTF-8; save the file as UTF-8")
    if _ROUNDED.fullmatch(text):
        raise ValueError(f"{text:.40} was rounded by a spreadsheet, and may stand for several; save the column as text")
    if whole := _WHOLE.fullmatch(text):
        return whole[1] or re.sub(r"\D", "", text)
    return unicodedata.normalize("NFC", text)
