"""A pipeline that survives a crash. Nothing changes it that is not first in the journal."""

import errno
import logging
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tracker.config.schema import Config
from tracker.learning.estimates import Parameters
from tracker.pipeline import Pipeline, Refusal
from tracker.state.checkpoints import write_in_background
from tracker.state.deliveries import Delivery
from tracker.state.directory import CHECKPOINT, DRAFT, JOURNAL, Directory
from tracker.state.frames import FrameWriter
from tracker.state.records import Adoption, Record, Reload, Settings, Turn, encode
from tracker.state.recovery import recover

log = logging.getLogger(__name__)

# A checkpoint is due when the journal would take this long to replay, or is this large, or this old.
_MOST_WORK, MOST_JOURNAL_BYTES, _MOST_SECONDS = 2.5, 2**26, 600.0
_REST = 1.0
"""Times as long as a checkpoint took, before the next."""
_RETRY_SECONDS = 5.0


class Store:
    """Each method that changes the pipeline raises OSError, and changes nothing, if the journal cannot be written."""

    def __init__(self, directory: Directory, config: Config, incidents: Counter[str]) -> None:
        self._directory, self._incidents = directory, incidents
        self.state = recover(directory, config, incidents)
        self._journal: FrameWriter | None = None
        self._writing: tuple[int, int] | None = None
        """The pid and number of a checkpoint that is under way."""
        self._unsynced, self._confirmed = False, 0
        self.checkpointed_at = self._began_at = self._rest_until = time.monotonic()
        newest, journals = max(directory.numbers(CHECKPOINT), default=0), directory.numbers(JOURNAL)
        self._number = max([newest, *(number + 1 for number in journals)])
        self.journal_bytes = sum(
            directory.file(JOURNAL, number).stat().st_size for number in journals if number >= newest
        )
        """Since the last checkpoint."""
        self._covered = 0.0, 0
        self.records = 0
        self._pruning = ThreadPoolExecutor(1)

    def absorb(self, deliveries: list[Delivery], now: float) -> list[Refusal]:
        """When it returns, the messages may be acknowledged."""
        roster = self.state.pipeline.roster
        turn = Turn(now, roster.clock, roster.confirmed, deliveries)
        self._append(turn, sync=any(each.packet_id for each in deliveries) or not deliveries)
        self._confirmed = turn.confirmed
        return self.state.apply(turn)

    def tick(self, now: float, *, probe: bool = False) -> None:
        """About once a second: the timers, and what was written without a sync. A `probe` writes in any case."""
        roster = self.state.pipeline.roster
        if probe or roster.is_due() or roster.confirmed > self._confirmed:
            self.absorb([], now)
        if self._unsynced and self._journal:
            self._journal.sync()
            self._unsynced = False

    def adopt(self, parameters: Parameters) -> None:
        self._append(Adoption(parameters), sync=True)
        self.state.pipeline.tracking.adopt(parameters)

    def reconfigure(self, new: Pipeline) -> None:
        self._append(Reload(Settings.of(new.config)), sync=True)
        self.state.switch(new)

    def tend_checkpoints(self, *, finally_: bool = False) -> None:
        """Finish one that has been written, and begin one that is due. At the end, wait for a last."""
        self._finish_checkpoint(wait=finally_)
        now = time.monotonic()
        wanted = (
            self.state.work > _MOST_WORK
            or self.journal_bytes > MOST_JOURNAL_BYTES
            or now > self.checkpointed_at + _MOST_SECONDS
        )
        if not self.journal_bytes:
            self.checkpointed_at = now
        elif not self._writing and (finally_ or (wanted and now > self._rest_until)):
            self._begin_checkpoint()
            self._finish_checkpoint(wait=finally_)
        if finally_:
            self._pruning.submit(int).result()

    def _append(self, record: Record, *, sync: bool) -> None:
        if not self._journal:
            path = self._directory.file(JOURNAL, self._number)
            journal = FrameWriter(path)
            try:
                journal.write(encode(Settings.of(self.state.pipeline.config)), sync=True)
                self._directory.sync()
            except OSError:
                journal.close()
                path.unlink()
                raise
            self._journal = journal
        self._journal.write(payload := encode(record), sync=sync)
        self.records += 1
        self.journal_bytes, self._unsynced = self.journal_bytes + len(payload), not sync

    def _begin_checkpoint(self) -> None:
        """A new journal begins at the moment that it shows."""
        self._began_at = time.monotonic()
        try:
            if self._journal:
                self._journal.sync()
                self._journal.close()
                self._journal, self._number = None, self._number + 1
            pid = write_in_background(
                self._directory.file(DRAFT, self._number), self.state.pipeline, self.state.deliveries
            )
        except OSError as error:
            self._checkpoint_failed(error)
            return
        self._writing, self._covered = (pid, self._number), (self.state.work, self.journal_bytes)

    def _finish_checkpoint(self, *, wait: bool) -> None:
        """Only this process gives it its name, so a writer that outlives a crash leaves no more than a draft."""
        if not self._writing or not (ended := os.waitpid(self._writing[0], 0 if wait else os.WNOHANG))[0]:
            return
        (_, number), self._writing = self._writing, None
        draft = self._directory.file(DRAFT, number)
        try:
            if code := os.waitstatus_to_exitcode(ended[1]):
                raise OSError(code, os.strerror(code) if code in errno.errorcode else "its process failed")
            draft.rename(self._directory.file(CHECKPOINT, number))
            self._directory.sync()
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            self._checkpoint_failed(error)
            return
        now = self.checkpointed_at = time.monotonic()
        self.state.work, self.journal_bytes = self.state.work - self._covered[0], self.journal_bytes - self._covered[1]
        self._rest_until = now + _REST * (now - self._began_at)
        # Freeing a large file can take longer than a turn may.
        self._pruning.submit(self._directory.prune)

    def _checkpoint_failed(self, error: OSError) -> None:
        log.error(
            "cannot write a checkpoint in %s: %s; the journal keeps growing", self._directory.path, error.strerror
        )
        self._incidents["checkpoint_failed"] += 1
        self._rest_until = time.monotonic() + _RETRY_SECONDS
