"""The table that `trackerd watch` keeps on a terminal."""

import asyncio
import heapq
import time
from collections import deque
from collections.abc import Iterator

from rich.console import Console, ConsoleOptions, RenderableType
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from tracker.bus.address import Address
from tracker.bus.listener import Listener
from tracker.messages import Event, Posterior
from tracker.subscription import Results
from tracker.topics import Message

_REFRESH_SECONDS, _EVENTS_SHOWN, _LONGEST_TEXT, _MOST_COMPONENTS = 0.25, 6, 32, 6
_STYLES = {"tracking": "green", "coasting": "yellow", "lost": "red"}
_FORMATS = {"lat": ".5f", "lon": ".5f", "course": ".0f", "alt": ".0f"}


async def show_table(address: Address, results: Results) -> None:
    board = Board(results, address)
    listener = Listener(address, results.filters | {results.topics.status: 0}, board.take, connected=board.forget)
    with Live(board, auto_refresh=False) as live:
        async with listener as running:
            while not (await asyncio.wait([running], timeout=_REFRESH_SECONDS))[0]:
                board.connected = listener.subscribed.is_set()
                live.refresh()


class Board:
    """Keeps each target's newest message, and reads only those that fit on the screen."""

    def __init__(self, results: Results, address: Address) -> None:
        self._results, self._address = results, address
        self._newest: dict[str, Message | Posterior] = {}
        self._events: deque[Event] = deque(maxlen=_EVENTS_SHOWN)
        self._status = b""
        self.connected = False

    def take(self, message: Message) -> None:
        topics = self._results.topics
        if message.topic == topics.status:
            self._status = message.payload
        elif not message.payload:
            self._newest.pop(message.topic, None)
        elif not topics.is_event(message.topic):
            self._newest[message.topic] = message
        elif isinstance(event := self._results.read(message), Event) and event not in self._events:
            self._events.append(event)

    def forget(self) -> None:
        """Targets may have ended since the last connection, and the broker sends the others again."""
        self._newest.clear()
        self._status = b""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        shown = list(self._first(max(console.height - len(self._events) - 5, 1)))
        status = {b"online": "online", b"offline": "offline"}.get(self._status, "not heard of")
        status, count = status if self.connected else "connecting", len(self._newest)
        tally = f"  {count:,} target{'s' * (count != 1)}" + f", the first {len(shown)} shown" * (len(shown) < count)
        yield Text.assemble(
            (self._results.name, "bold"),
            (f" at {self._address}  ", "dim"),
            (status, "green" if status == "online" else "red"),
            tally * any(not self._results.topics.is_event(each) for each in self._results.filters),
            no_wrap=True,
        )
        if shown:
            yield _table(shown, options.max_width)
        if self._events:
            yield Text()
            yield from map(_event_line, self._events)

    def _first(self, most: int) -> Iterator[Posterior]:
        """Shorter ids first, which puts numbers in order."""
        for topic in heapq.nsmallest(most, self._newest, key=lambda topic: (len(topic), topic)):
            newest = self._newest[topic]
            if isinstance(read := self._results.read(newest) if isinstance(newest, Message) else newest, Posterior):
                self._newest[topic] = read
                yield read
            else:
                del self._newest[topic]


def _table(posteriors: list[Posterior], width: int) -> Table:
    now, components = time.time(), list(dict.fromkeys(name for each in posteriors for name in each.mean))
    head = {
        "id": [_plain(each.id) for each in posteriors],
        "status": [Text(_plain(each.status).plain, _STYLES.get(each.status, "")) for each in posteriors],
        "age": [Text(_age(now - each.t)) for each in posteriors],
        "n": [Text(str(each.n)) for each in posteriors],
    }
    means = [
        (name, [_number(each.mean.get(name), _FORMATS.get(name, ".2f")) for each in posteriors])
        for name in components[:_MOST_COMPONENTS]
    ]
    tail = {
        "r95": [_number(each.r95, ".1f") for each in posteriors],
        "exists": [_number(each.existence, ".0%") for each in posteriors],
        "state": [_state(each) for each in posteriors],
        "zone": [_plain(each.zone or "") for each in posteriors],
    }
    while True:
        columns = [(_plain(name), cells) for name, cells in (*head.items(), *means, *tail.items()) if any(cells)]
        # On a narrow screen the last components give way, rather than digits of every number.
        if (
            len(means) <= 2
            or sum(2 + max(each.cell_len for each in (name, *cells)) for name, cells in columns) <= width
        ):
            break
        means.pop()
    words = "id", "status", "state", "zone"
    table = Table(
        *(Column(name, justify="left" if name.plain in words else "right", no_wrap=True) for name, _ in columns),
        box=None,
        pad_edge=False,
        header_style="bold",
    )
    for row in zip(*(cells for _, cells in columns), strict=True):
        table.add_row(*row)
    return table


def _event_line(event: Event) -> Text:
    detail = event.zone or event.state or event.reason or ""
    parts = (f"{_age(time.time() - event.t):>6} ago  ", "dim"), _plain(event.id), "  ", _plain(event.event), " "
    return Text.assemble(*parts, _plain(detail), (" (inferred)" * event.inferred, "dim"), no_wrap=True)


def _state(posterior: Posterior) -> Text:
    """The steady one, or in brackets the likeliest until there is one."""
    if not (probs := posterior.probs):
        return Text()
    name = posterior.state or max(probs, key=probs.__getitem__)
    text = Text.assemble(_plain(name), f" {probs.get(name, 0):.0%}")
    return text if posterior.state else Text.assemble("(", text, ")")


def _plain(text: str) -> Text:
    """Neither markup nor a terminal's control codes."""
    escaped = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text[: _LONGEST_TEXT + 1])
    return Text(escaped if len(escaped) <= _LONGEST_TEXT else escaped[: _LONGEST_TEXT - 1] + "…")


def _number(number: float | None, format: str) -> Text:
    return Text("" if number is None else f"{number:z{format if abs(number) < 1e9 else '.3g'}}")


def _age(seconds: float) -> str:
    size, unit = next(
        (each for each in ((31_557_600, "y"), (86400, "d"), (3600, "h"), (60, "min")) if abs(seconds) >= 2 * each[0]),
        (1, "s"),
    )
    return f"{seconds / size:z.0f} {unit}" if abs(seconds) < 1e12 else "?"
