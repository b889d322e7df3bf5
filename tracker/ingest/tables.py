"""CSV and its relatives, as spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from tracker.ingest.rows import Header, Table
from tracker.ingest.spellings import decimal_mark
from tracker.ingest.text import Lines, Skipped

_DELIMITERS = "\t;|,"
_LINES_TRIED, _LINES_OF_A_CELL, _MOST_COLUMNS = 200, 100, 10_000
_DATA = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?|\d+[-/.:]\d+[-/.:]\d.*")


@dataclass(frozen=True)
class TableLayout:
    header: Header
    delimiter: str
    first_line: int
    """Of the data."""
    fewest_cells: int


def find_layout(head: list[str], knows: Callable[[str], bool], file: str, id: str) -> TableLayout | None:
    """From a file's first lines. `knows` tells the names of columns that are looked for, and so the header."""
    delimiter = _find_delimiter([line for line in head[:_LINES_TRIED] if line.strip()])
    rows = [[cell.strip() for cell in _cells(line, delimiter)] for line in head[: 5 * _LINES_TRIED]]
    if not (
        tried := [number for number, row in enumerate(rows[:_LINES_TRIED]) if any(row) and len(row) < _MOST_COLUMNS]
    ):
        return None
    usual = Counter(len(rows[number]) for number in tried).most_common(1)[0][0]

    def likeness(number: int) -> tuple[bool, int, int]:
        row = rows[number]
        return len(row) >= usual - 1, sum(map(knows, filter(None, row))), sum(map(bool, row))

    # Notes above the header may look like data, though hardly three in a row.
    looks = "".join("d" if _is_data(rows[number], usual) else "w" for number in tried) + "ddd"
    before_data = tried[: looks.index("d")]
    named = [number for number in tried[: looks.index("ddd")] if likeness(number)[1] > 1]
    place = max(named or before_data, key=likeness, default=None)
    if place is None or (len(rows[place]) < usual - 1 and not named):
        place = next((number for number in tried if _is_data(rows[number], usual)), tried[0]) - 1
        names = [f"column {number}" for number in range(1, usual + 1)]
    else:
        names = [name.encode(errors="surrogateescape").decode(errors="replace") for name in rows[place]]
    while not names[-1]:
        names.pop()
    data = [row for row in rows[place + 1 :] if len(row) >= min(usual, len(names))]
    marks = [decimal_mark(row[index] for row in data if index < len(row)) for index in range(len(names))]
    shared = _shared_mark(marks, delimiter, data)
    header = Header(file, names, [mark or shared for mark in marks], id)
    return TableLayout(header, delimiter, place + 2, min(usual, len(names)))


def _is_data(row: list[str], usual: int) -> bool:
    """A note such as `Exported, 2026-01-01` has one number, and names such as `2019` are few in a header."""
    count = sum(bool(_DATA.fullmatch(cell)) for cell in row if len(cell) < 40)
    return len(row) >= usual and count >= min(2, usual) and (count > 2 or 4 * count >= sum(map(bool, row)))


def _shared_mark(marks: list[str | None], delimiter: str, data: list[list[str]]) -> str | None:
    """For the columns whose own cells do not show it. Where commas mark decimals, spreadsheets put semicolons."""
    if len(shown := set(filter(None, marks))) == 1:
        return shown.pop()
    has_commas = any(re.fullmatch(r"-?\d+,\d+", cell) for row in data for cell in row)
    return "," if not shown and delimiter == ";" and has_commas else None


def _find_delimiter(lines: list[str]) -> str:
    def agreeing(delimiter: str) -> int:
        widths = Counter(len(_cells(line.strip(" "), delimiter)) for line in lines)
        return max((count for width, count in widths.items() if width > 1), default=0)

    best = max(_DELIMITERS, key=agreeing)
    return " " if agreeing(" ") > 2 * agreeing(best) else best


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def read_tables(layout: TableLayout, parts: Iterable[Lines | Skipped]) -> Iterator[Table | Skipped]:
    held = Lines(layout.first_line, [])
    for part in parts:
        if isinstance(part, Skipped):
            yield part
        else:
            lines = Lines(held.first, held.texts + part.texts[max(layout.first_line - part.first, 0) :])
            table, skipped, held = _read_rows(layout, lines, final=False)
            yield table
            yield from skipped
    table, skipped, _ = _read_rows(layout, held, final=True)
    yield table
    yield from skipped


def _read_rows(layout: TableLayout, lines: Lines, *, final: bool) -> tuple[Table, list[Skipped], Lines]:
    """Also returns the lines of a quoted cell that is still open. A stray quote costs only its own line."""
    (first, texts), width = lines, len(layout.header.names)
    table, skipped, done = Table(layout.header, [], []), [], 0
    while done < len(texts):
        start, rest = done, map(texts.__getitem__, range(done, len(texts)))
        reader = csv.reader(rest, delimiter=layout.delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                if any(cells) and (len(cells) == width or _fit(cells, layout)):
                    table.cells.append(cells)
                    table.lines.append(first + done)
                elif any(cells) and "".join(cells).strip():
                    raise ValueError(f"the row has {len(cells)} cells, and the header {width}")
                done = start + reader.line_num
        except (csv.Error, ValueError) as error:
            open_cell = isinstance(error, csv.Error) and start + reader.line_num == len(texts)
            if open_cell and not final and len(texts) - done < _LINES_OF_A_CELL:
                break
            skipped.append(Skipped(first + done, f"not valid CSV: {error}"))
            done += 1
    return table, skipped, Lines(first + done, texts[done:])


def _fit(cells: list[str], layout: TableLayout) -> bool:
    """Pad a row that lacks only the cells that most rows do. With others missing or added, it may have shifted."""
    width = len(layout.header.names)
    if len(cells) < layout.fewest_cells or any(map(str.strip, cells[width:])):
        return False
    cells += [""] * (width - len(cells))
    return True
