"""One partition in its owner's hands: loaded from its checkpoint, fed from its log, and saved behind a fence."""

import asyncio
import logging
import secrets
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from tracker.cluster import slices
from tracker.cluster.commons import PASSING, Commons, insist
from tracker.cluster.holdings import Holdings
from tracker.cluster.reader import Reader, Stored
from tracker.pipeline import Pipeline

log = logging.getLogger(__name__)

# A checkpoint is due when so much would be read again after a takeover, or it is this old.
_MOST_MESSAGES, _MOST_WORK, _MOST_SECONDS = 250, 0.3, 60.0
_REST, _LOOK_SECONDS, _BYTES_AT_ONCE = 10, 0.25, 2**17
_SLOWEST_BYTES_A_SECOND = 2**20
LONGEST_SAVE = 600.0


class Head(msgspec.Struct, tag="head-1"):
    """A partition's state, which only a compare-and-set replaces."""

    checkpoint: str = ""
    size: int = 0
    log: str = ""
    """When the stream was made in which `position` counts."""
    position: int = 0
    marks: dict[str, int] = {}
    events: int = 0


async def read_head(commons: Commons, partition: int) -> tuple[Head, int]:
    stored, revision = await commons.read(f"partition.{partition}")
    return msgspec.msgpack.decode(stored, type=Head) if stored else Head(), revision


class Partition:
    """Each owner first rewrites the head. From then on no earlier one can, and so none can acknowledge its log."""

    def __init__(self, commons: Commons, number: int, holdings: Holdings, folder: Path) -> None:
        self._commons, self.number, self._holdings, self._folder = commons, number, holdings, folder
        self._key, self._head, self._revision = f"partition.{number}", Head(), 0
        self.reader: Reader | None = None
        self._position, self._marks = 0, dict[str, int]()
        self._messages, self._bytes, self._work = 0, 0, 0.0
        self.saved_at = time.monotonic()
        self.leaving = asyncio.Event()

    async def run(self) -> None:
        """Until `leaving` is set and all is saved. Raises if it has lost the partition, or cannot tell."""
        commons, holdings = self._commons, self._holdings
        try:
            await self._set_head(*await insist(partial(read_head, commons, self.number)))
            part, head = await self._load(), self._head
            self._position, self._marks = head.position * (head.log == commons.log_created), dict(head.marks)
            self.reader = Reader(commons, commons.plan.log_stream, commons.plan.log(self.number), self._position)
            async with self.reader.opened() as unsaved, asyncio.TaskGroup() as tasks:
                holdings.take_on(self.number, part, head.events)
                self._absorb(unsaved)
                reading = tasks.create_task(self._read(self.reader))
                await self._keep_saving(self.reader)
                reading.cancel()
                await self._save(self.reader)
        finally:
            holdings.give_up(self.number)

    async def _set_head(self, head: Head, revision: int) -> None:
        self._revision = await self._commons.heads.update(self._key, msgspec.msgpack.encode(head), revision)
        self._head = head

    async def _load(self) -> Pipeline | None:
        if not self._head.checkpoint:
            return None
        with TemporaryDirectory(dir=self._folder) as folder:
            with (path := Path(folder, "checkpoint")).open("wb") as file:
                async with asyncio.timeout(2 + self._head.size / _SLOWEST_BYTES_A_SECOND):
                    await self._commons.objects.get(self._head.checkpoint, file)
            # It may have been saved under another model, which must be compiled while the leases are renewed.
            part, losses = await asyncio.to_thread(slices.read, path, self._holdings.pipeline)
        for loss in losses:
            log.warning("in partition %d the new config cannot keep %s", self.number, loss)
        return part

    async def _read(self, reader: Reader) -> None:
        while True:
            run, size = [], 0
            for message in await reader.take():
                run.append(message)
                if (size := size + len(message.payload)) > _BYTES_AT_ONCE or message.seq == reader.position:
                    await self._holdings.room_for_events()
                    self._absorb(run)
                    run, size = [], 0
                    await asyncio.sleep(0)

    def _absorb(self, messages: list[Stored]) -> None:
        began = time.process_time()
        self._holdings.absorb(self.number, [each.payload for each in messages], self._marks)
        self._messages, self._work = self._messages + len(messages), self._work + time.process_time() - began
        self._bytes += sum(len(each.payload) for each in messages)
        self._position = messages[-1].seq if messages else self._position

    async def _keep_saving(self, reader: Reader) -> None:
        # What is unsaved must leave the log room for what is unread.
        rest_until, most_bytes = 0.0, self._commons.plan.log_bytes / 4 / self._commons.plan.partitions
        while not self.leaving.is_set():
            await asyncio.sleep(_LOOK_SECONDS)
            now = time.monotonic()
            # Timers change it too, and each time raise an event.
            if not self._messages and self._holdings.events[self.number] == self._head.events:
                self.saved_at = now
                await reader.acknowledge(self._head.position)
            elif self._bytes > most_bytes or (
                now > rest_until
                and (self._messages > _MOST_MESSAGES or self._work > _MOST_WORK or now > self.saved_at + _MOST_SECONDS)
            ):
                rest_until = now + _REST * await self._save(reader)

    async def _save(self, reader: Reader) -> float:
        """Returns the seconds for which it held the loop."""
        holdings, commons, began = self._holdings, self._commons, time.monotonic()
        name, older = f"{self.number}-{secrets.token_hex(8)}", self._head.checkpoint
        events, raised = holdings.events[self.number], holdings.pipeline.roster.raised
        position, marks = self._position, dict(self._marks)
        self._messages, self._bytes, self._work = 0, 0, 0.0
        with TemporaryDirectory(dir=self._folder) as folder:
            slices.write(path := Path(folder, "checkpoint"), holdings.cut(self.number))
            held, size = time.monotonic() - began, path.stat().st_size

            async def upload() -> None:
                with path.open("rb") as file:
                    await commons.objects.put(name, file)

            await insist(upload)
        # Events are in no checkpoint, so those that it covers must be out.
        await holdings.confirmed(raised)
        if time.monotonic() > began + LONGEST_SAVE:
            raise TimeoutError("its checkpoint took too long")
        await self._set_head(Head(name, size, commons.log_created, position, marks, events), self._revision)
        self.saved_at = began
        await reader.acknowledge(position)
        if older:
            with suppress(*PASSING):
                await commons.objects.delete(older)
        return held
