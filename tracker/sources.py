"""Files on their way into an inbox, with a progress bar, and with what is wrong with them said once."""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, cast

from tracker.errors import ObservationError, TrackerError
from tracker.ingest.files import STDIN, Letter, Recording
from tracker.ingest.inbox import Inbox, Passed
from tracker.ingest.mapping import Mapped
from tracker.ingest.messages import decode
from tracker.ingest.paths import paths_in
from tracker.ingest.rows import Rows, Table
from tracker.ingest.scans import ScanInbox
from tracker.ingest.spellings import folded
from tracker.ingest.text import Skipped

log = logging.getLogger(__name__)

REFUSALS_SHOWN = 5
"""Of each outcome; the counts have the rest."""


class Sources:
    """`bar` is off where the results go to the terminal too."""

    def __init__(self, inbox: Inbox, paths: Sequence[Path], *, bar: bool = True) -> None:
        self._inbox, self._paths, self._bar = inbox, paths, bar and sys.stderr.isatty()
        self._wanted = set(map(folded, inbox.mapping.wanted))
        self._found: list[str] = []
        self._first_cause = ""
        self.noted = Counter[str]()
        """The refusals that it has been told of, by outcome."""

    def items(self) -> Iterator[Table | Letter | Passed]:
        """One file that cannot be read does not stop the others."""
        with _progress(self._paths, self._bar) as follow:
            for path in self._paths:
                recording = Recording(path, lambda name: folded(name) in self._wanted, follow(path))
                try:
                    yield from self._items_of(recording)
                except ObservationError as error:
                    if len(self._paths) == 1:
                        raise TrackerError(f"{recording.name}: {error}") from None
                    yield Passed("unreadable", str(error), recording.name)

    def fill(self, rows: int) -> Iterator[None]:
        """Pauses for as long as the inbox holds so many rows, and at the end until it is empty."""
        inbox = self._inbox
        for item in self.items():
            inbox.add(item)
            while len(inbox) >= rows:
                yield
        inbox.finish()
        yield
        while len(inbox):
            yield

    def note(self, outcome: str, reason: str, source: str) -> int:
        """Returns how many there now are of this outcome."""
        self.noted[outcome] += 1
        self._first_cause = self._first_cause or f"; {source}: {reason}"
        return self.noted[outcome]

    def show(self, outcome: str, reason: str, source: str) -> None:
        if self.note(outcome, reason, source) <= REFUSALS_SHOWN and outcome not in ("duplicate", "ignored"):
            log.warning("%s: %s", source, reason)

    def show_faults(self, mapped: Mapped, rows: Rows) -> None:
        for row, fault in mapped.faults.items():
            self.show(*fault, rows.envelope(row).source)

    def nothing_usable(self, counts: str) -> TrackerError:
        contrast = _contrast(self._found, self._inbox.mapping.wanted)
        return TrackerError(f"no usable observation ({counts}){self._first_cause}; {contrast}")

    def _items_of(self, recording: Recording) -> Iterator[Table | Letter | Passed]:
        looked_over = False
        for item in recording:
            if isinstance(item, Skipped):
                yield Passed(item.outcome, item.reason, f"{recording.name}:{item.line}")
                continue
            looked_over = looked_over or self._look_over(recording, item)
            yield item

    def _look_over(self, recording: Recording, item: Table | Letter) -> bool:
        """Whether the item told what the file holds."""
        mapping = self._inbox.mapping
        if isinstance(item, Table):
            mapping, self._found = self._inbox.mapping_for(item), item.names()
            missing = [name for name in mapping.wanted if item[:0].column(name) is None]
            values = [name for fields in mapping.values.values() for name in fields]
            if {*mapping.t, *(mapping.feed.id or ())} & {*missing} or {*values} <= {*missing}:
                raise ObservationError(f"no usable observation; {_contrast(self._found, mapping.wanted)}")
            if absent := [name for name in values if name in missing and mapping.feed.values]:
                log.warning("%s: no column is named %s, so that goes unobserved", recording.name, " or ".join(absent))
            alone = not mapping.id or mapping.id[0] in missing
        elif found := _fields_in(item.payload):
            self._found, alone = found, bool(item.envelope.id) and not mapping.feed.id
        else:
            return False
        if alone and not isinstance(self._inbox, ScanInbox):
            log.info("%s has no ids, so it is one target, %r", recording.name, recording.id)
        return True


def _fields_in(payload: bytes) -> list[str]:
    with suppress(ObservationError):
        message = decode(payload, lenient=True)
        if isinstance(first := message[0] if isinstance(message, list) and message else message, dict):
            return list(dict.fromkeys(paths_in(first))) or list(map(str, first))
    return []


def _contrast(found: list[str], wanted: list[str]) -> str:
    advice = "; `trackerd init` proposes a [feed]" * bool(found and {*map(folded, wanted)} - {*map(folded, found)})
    return f"found {', '.join(found) or 'no columns or fields':.400}; wanted {', '.join(wanted):.400}{advice}"


@contextmanager
def _progress(paths: Sequence[Path], shown: bool) -> Iterator[Callable[[Path], Callable[[int], None]]]:
    """Gives, for each file in turn, what to tell how many of its bytes have been read."""
    if not shown:
        yield lambda path: lambda read: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), DownloadColumn()
    bar = Progress(*columns, TimeRemainingColumn(), console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("", total=None)

    def follow(path: Path) -> Callable[[int], None]:
        bar.reset(task, description=path.name, total=path.stat().st_size if path != STDIN and path.is_file() else None)
        return lambda read: bar.update(task, completed=read)

    handlers = [each for each in logging.getLogger().handlers if getattr(each, "stream", None) is sys.stderr]
    with bar, ExitStack() as stack:
        # rich has put itself in stderr's place, and prints what is logged above the bar.
        for handler in cast("list[logging.StreamHandler[Any]]", handlers):
            stack.callback(handler.setStream, handler.setStream(sys.stderr))
        yield follow
