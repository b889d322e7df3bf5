"""Messages and tables in; whole scans out, in the order that they came. It needs no engine."""

from collections import deque
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from tracker.config.feed import Feed
from tracker.errors import ObservationError
from tracker.ingest.inbox import Inbox
from tracker.ingest.mapping import FeedMapping, Mapped
from tracker.ingest.messages import DETECTIONS, as_maps, columns_of_lists, split_foreign
from tracker.ingest.paths import look_up
from tracker.ingest.rows import Envelope, Records, Rows, Table
from tracker.topics import Topics


class RawScan(NamedTuple):
    mapping: FeedMapping
    head: Rows
    """One row, with what holds for all the detections."""
    detections: Rows

    @property
    def source(self) -> str:
        return self.head.envelope(0).source

    def mapped(self) -> tuple[Mapped, Mapped]:
        return self.mapping.apply_to_looks(self.head), self.mapping.apply_to_detections(self.detections)


class ScanInbox(Inbox):
    """In a table, a scan is a run of rows with the same time and sensor."""

    def __init__(self, topics: Topics, feed: Feed | None, values: Sequence[str], located: Collection[str]) -> None:
        super().__init__(topics, feed, values, located=located)
        self._scans: deque[RawScan] = deque()
        self._open: dict[tuple[Any, ...], Table] = {}
        self.mapping.id = self._standard.id = []

    def take_scan(self) -> RawScan | None:
        if not self._scans:
            return None
        self._waiting -= 1 + len(self._scans[0].detections)
        return self._scans.popleft()

    def finish(self) -> None:
        for rows in self._open.values():
            self._queue(RawScan(self.mapping_for(rows), rows[:1], rows))
        self._open.clear()

    def clear(self) -> None:
        super().clear()
        self._scans.clear()
        self._open.clear()

    def scan_as_sent(self, look: Mapped, detections: Mapped) -> dict[str, Any]:
        usable = (row for row in range(detections.count) if row not in detections.faults)
        listed = [self.as_sent(detections.observation(row)) for row in usable]
        return self.as_sent(look.observation(0)) | {DETECTIONS: [each for each in listed if each]}

    def _add_table(self, table: Table) -> None:
        mapping = self.mapping_for(table)
        looks = mapping.apply_to_looks(table)
        sensors = looks.columns.get("sensor") or [None] * len(table)
        for row, (t, sensor) in enumerate(zip(looks.columns["t"].tolist(), sensors, strict=True)):
            if row in looks.faults:
                self.pass_over(*looks.faults[row], table.envelope(row).source)
                continue
            if (key := (table.header.file, t, sensor)) not in self._open:
                if not mapping.feed.sort:
                    self.finish()
                self._open[key] = table[row:row]
            self._open[key].cells.append(table.cells[row])
            self._open[key].lines.append(table.lines[row])

    def _add_decoded(self, mapping: FeedMapping, message: Any, envelope: Envelope) -> None:
        each, first = mapping.feed.each or DETECTIONS, message[0] if isinstance(message, list) and message else None
        if mapping.foreign and isinstance(message, list) and look_up(first, each) is None:
            # A bare list is one scan's detections, as cameras send them.
            return self._add_scan(mapping, first if isinstance(first, dict) else {}, message, envelope)
        if not (scans := split_foreign(message, "", optional=False)):
            raise ObservationError(f'the list is empty; an empty scan is {{"t": ..., "{DETECTIONS}": []}}')
        for scan in scans:
            try:
                if (listed := look_up(scan, each)) is not None:
                    self._add_scan(mapping, scan, listed, envelope)
                elif mapping.feed.only:
                    self.pass_over("ignored", f"it lacks {each}", envelope.source)
                else:
                    raise ObservationError(f"this tracker takes scans, and a scan is a map with a list of {each}")
            except ObservationError as error:
                self.pass_over("unreadable", str(error), envelope.source)
        return None

    def _add_scan(self, mapping: FeedMapping, scan: dict[str, Any], listed: Any, envelope: Envelope) -> None:
        listed = [] if listed == {} else listed
        if isinstance(listed, dict) and any(isinstance(column, list) for column in listed.values()):
            listed = as_maps(columns_of_lists(listed, self._values))
        maps = [each for each in split_foreign(listed, "", optional=False) if isinstance(each, dict)]
        if isinstance(listed, list) and len(maps) < len(listed):
            if not maps:
                raise ObservationError(f"a detection must be a map, such as {{{', '.join(self._values):.100}}}")
            self.pass_over("unreadable", f"{len(listed) - len(maps)} of its detections are no maps", envelope.source)
        if not mapping.foreign:
            maps = [{"std": scan["std"]} | each for each in maps] if "std" in scan else maps
            scan = {"sensor": envelope.id} | scan if envelope.topic and envelope.id else scan
        head, count = Records([scan], [envelope], [scan]), len(maps)
        self._queue(RawScan(mapping, head, Records(maps, [envelope] * count, [scan] * count)))

    def _queue(self, scan: RawScan) -> None:
        self._scans.append(scan)
        self._waiting += 1 + len(scan.detections)
