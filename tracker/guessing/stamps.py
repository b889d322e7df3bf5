"""Which fields hold the time, and how it is written."""

import re
from contextlib import suppress
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from tracker.config.feed import Feed
from tracker.config.units import TIME_UNITS
from tracker.errors import TrackerError
from tracker.guessing.proposal import Proposal
from tracker.guessing.sample import Sample
from tracker.guessing.vocabulary import is_second_hand, likeness, unit_in
from tracker.ingest.mapping import FeedMapping, Numbers
from tracker.ingest.times import CLOCK, DAY_AND_MONTH, Times, date_order_of

_TRIED = 50
_EARLIEST, _LATEST = 3e8, 5e9
"""Epoch seconds, from 1979 to 2128."""
_SPREADSHEET_EPOCH = -25_569 * 86_400
_COMPACT = re.compile(r"(19|20)\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d[0-5]\d")
_ZONED = re.compile(r":\d\d([.,]\d+)?\s*(Z|UTC|GMT|[-+]\d\d)", re.IGNORECASE)
_ORDERS = "day-first", "month-first"


class _Stamp(IntEnum):
    """Best first."""

    MOMENT = 0
    COUNT = 1
    CLOCK = 2
    DATE = 3
    UNNAMED = 4


class _Candidate(NamedTuple):
    kind: _Stamp
    second_hand: bool
    likeness: tuple[int, int]
    fields: list[str]


def guess_time(sample: Sample, proposal: Proposal, told: list[str] | None) -> Numbers:
    """Returns each row's time."""
    fields = _find(sample) if told is None else told
    if not fields and not sample.has_arrivals:
        raise TrackerError(f"no field looks like a time among {', '.join(sample.names):.400}; pass --field t=FIELD")
    cells = [" ".join(map(str, row)) for row in zip(*map(sample.cells, fields), strict=True) if None not in row]
    reason = "" if fields else "the messages have no time, so that of their arrival"
    if cells and sum(map(bool, map(_COMPACT.fullmatch, cells))) > len(cells) / 2:
        proposal.set("time_format", "%Y%m%d%H%M%S")
    elif len(fields) == 1 and sample.is_numeric(fields[0]) and not DAY_AND_MONTH.match(cells[-1]):
        reason = _settle_unit(sample, proposal, fields[0])
    elif fields:
        _settle_order(sample, proposal, fields, cells)
        if "time_zone" not in proposal.feed and not any(map(_ZONED.search, cells[:_TRIED])):
            reason = "it names no zone, so UTC is assumed; otherwise pass --time-zone"
    proposal.set("t", fields or "", reason)
    return _read(sample, proposal.table())


def _read(sample: Sample, table: dict[str, Any]) -> Numbers:
    keys = {key: table[key] for key in ("t", "time_format", "date_order", "time_zone") if key in table}
    units = {name: unit for name, unit in table.get("units", {}).items() if name == "t"}
    t: Numbers = FeedMapping(Feed.model_validate(keys | {"id": [], "units": units}), []).apply(sample.rows).columns["t"]
    return t


def _find(sample: Sample) -> list[str]:
    found = [
        _Candidate(kind, is_second_hand(name), likeness(name, "t") or (2, 0), [name])
        for name in sample.names
        if not name.startswith("topic") and (kind := _kind_of(sample, name)) is not None
    ]
    dates, clocks = (sorted(each for each in found if each.kind == kind) for kind in (_Stamp.DATE, _Stamp.CLOCK))
    if dates and clocks:
        found.append(clocks[0]._replace(kind=_Stamp.MOMENT, fields=dates[0].fields + clocks[0].fields))
    # A message's arrival says more than a date, or a count from who knows when.
    found = [each for each in found if each.kind == _Stamp.MOMENT or each.fields == ["t"] or not sample.has_arrivals]
    return min(found, key=lambda each: each[:3]).fields if found else []


def _kind_of(sample: Sample, name: str) -> _Stamp | None:
    cells = [str(cell).strip() for cell in sample.cells(name) if cell is not None]
    if len(cells) < len(sample.rows) / 10 or not (tried := cells[:: -(-len(cells) // _TRIED)]):
        return None
    if _most(_is_date(cell) for cell in tried):
        with_clock = _Stamp.MOMENT if _most(":" in cell or "T" in cell[8:9] for cell in tried) else _Stamp.DATE
        kind = _Stamp.CLOCK if _most(bool(CLOCK.fullmatch(cell)) for cell in tried) else with_clock
        # One that hardly changes is that of a trip or an export.
        return kind if kind == _Stamp.DATE or likeness(name, "t") or len({*tried}) > len(tried) / 4 else None
    if likeness(name, "t") and sample.is_numeric(name):
        return _Stamp.MOMENT if _epoch_unit(sample.numbers(name)) or _COMPACT.fullmatch(tried[-1]) else _Stamp.COUNT
    return (
        _Stamp.UNNAMED
        if name.startswith("column ") and sample.is_numeric(name) and _epoch_unit(sample.numbers(name))
        else None
    )


def _most(flags: Any) -> bool:
    return bool(np.mean(list(flags)) > 0.6)


def _is_date(cell: str) -> bool:
    if not re.search(r"\d\d:\d\d|\d:\d\d:|\d+([-/.])\d+\1\d|\d{8}T|\d[- ][A-Za-z]{3}|[a-z]{2} \d\d?,", cell):
        return False
    for order in _ORDERS:
        with suppress(ValueError):
            return Times(Feed.model_validate({"date_order": order}), spelled=True).read(cell) > _EARLIEST or ":" in cell
    return bool(re.search(r"\d{4}.*\d:\d\d|\d:\d\d.*\d{4}", cell))


def _epoch_unit(numbers: Numbers) -> str | None:
    middle = np.nanmedian(numbers)
    return next((unit for unit in ("s", "ms", "us", "ns") if _EARLIEST < middle * TIME_UNITS[unit] < _LATEST), None)


def _settle_unit(sample: Sample, proposal: Proposal, name: str) -> str:
    if "units.t" in proposal.feed:
        return ""
    epoch, steps = _epoch_unit(numbers := sample.numbers(name)), np.diff(np.unique(numbers[np.isfinite(numbers)]))
    # As seconds, such steps would be more than 200 fixes a second.
    if not unit_in(name, "t") and len(steps) and 30_000 < np.nanmedian(numbers) < 70_000 and np.median(steps) < 0.005:
        proposal.set("units.t", "d", "a spreadsheet's days; otherwise pass --unit t=s")
        proposal.set("time_offset_seconds", _SPREADSHEET_EPOCH, "which count from 30 December 1899")
        return "it names no zone, so UTC is assumed"
    if (unit := epoch or unit_in(name, "t") or "s") != "s":
        proposal.set("units.t", unit, "by the size of the stamps" if epoch else "as its name says")
    if epoch or unit_in(name, "t"):
        return "epoch seconds" * (epoch == "s")
    return "a count, taken as seconds; otherwise pass --unit t=ms"


def _settle_order(sample: Sample, proposal: Proposal, fields: list[str], cells: list[str]) -> None:
    dates = {found[0]: found for found in map(DAY_AND_MONTH.search, cells) if found}
    if not dates or "date_order" in proposal.feed:
        return
    shown = {order: date for date, found in dates.items() if (order := date_order_of(found))}
    if len(shown) == 1:
        [(order, date)] = shown.items()
        proposal.set("date_order", order, f"as {date} shows")
        return
    if not shown and len(dates) > 1:
        # Across midnight, the wrong order leaps by a month.
        gaps = {order: np.diff(np.sort(_read(sample, {"t": fields, "date_order": order}))) for order in _ORDERS}
        if len(unbroken := [order for order in _ORDERS if np.nanmax(gaps[order], initial=0) < 86400 / 2]) == 1:
            proposal.set("date_order", unbroken[0], "the other order would break the recording at midnight")
            return
    raise TrackerError(
        f"the data do not settle whether {' or '.join(shown.values()) or next(iter(dates))} has the day or the month"
        " first; pass --date-order day-first or --date-order month-first"
    )
