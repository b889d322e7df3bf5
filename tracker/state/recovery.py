"""From the files in a state directory to the state that they describe, whatever has happened to them."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from tracker.config.named import NamedModel
from tracker.config.schema import Config
from tracker.errors import ConfigError
from tracker.pipeline import Pipeline
from tracker.scan_pipeline import pipeline_of
from tracker.state.checkpoints import read_checkpoint
from tracker.state.deliveries import Deliveries
from tracker.state.directory import CHECKPOINT, JOURNAL, Directory
from tracker.state.frames import Damage, UnreadableError, read_frames
from tracker.state.machine import State
from tracker.state.records import Record, Reload, Settings, Turn, decode

log = logging.getLogger(__name__)

_UNREADABLE = (UnreadableError, ValueError, msgspec.DecodeError)


def recover(directory: Directory, config: Config, incidents: Counter[str]) -> State:
    """The newest checkpoint that can be read, then the journals since, each under the config that it was written
    with; and last, the change to this one.
    """
    recovery = _Recovery(directory, config, incidents)
    first = recovery.load_checkpoint()
    journals = [number for number in directory.numbers(JOURNAL) if number >= first]
    if missing := {*range(first, max(journals, default=first))} - {*journals}:
        log.error("%d journals are missing from %s, and what they held is lost", len(missing), directory.path)
        incidents["state_damaged"] += 1
    for number in journals:
        recovery.replay(directory.file(JOURNAL, number))
    if (state := recovery.state) and state.pipeline.config.name != config.name:
        recovery.disown(state.pipeline.config.name)
    elif state:
        recovery.change_to(Settings.of(config), quietly=False)
        log.info("recovered %d targets from %s", len(state.pipeline.roster.present), directory.path)
        return state
    return State(recovery.build(Settings.of(config)), Deliveries(), incidents)


def rebuild(stored: Settings, present: Settings, like: NamedModel | None = None) -> Pipeline:
    def build(document: dict[str, Any]) -> Pipeline:
        return pipeline_of(Config.model_validate(document), refits_inline=False, like=like)

    try:
        return build(stored.config)
    except ConfigError:
        # The user's own functions may have moved since, and the present config says where to.
        return build(_relocated(stored.config, present.config))


class _Recovery:
    def __init__(self, directory: Directory, config: Config, incidents: Counter[str]) -> None:
        self._directory, self._incidents, self._settings = directory, incidents, Settings.of(config)
        # Built first, so that a mistake in the config leaves the directory as it is.
        self._unused = [pipeline_of(config, refits_inline=False)]
        self.state: State | None = None

    def build(self, settings: Settings) -> Pipeline:
        if settings == self._settings and self._unused:
            return self._unused.pop()
        return rebuild(settings, self._settings)

    def change_to(self, settings: Settings, *, quietly: bool, anew: bool = False) -> State:
        if not self.state:
            self.state = State(self.build(settings), Deliveries(), self._incidents)
        elif anew or settings != Settings.of(self.state.pipeline.config):
            self.state.switch(self.build(settings), quietly=quietly)
        return self.state

    def load_checkpoint(self) -> int:
        """Returns the number of the journal that follows it."""
        for number in reversed(self._directory.numbers(CHECKPOINT)):
            path, deliveries = self._directory.file(CHECKPOINT, number), Deliveries()
            try:
                self.state = State(read_checkpoint(path, self.build, deliveries), deliveries, self._incidents)
                return number
            except _UNREADABLE as error:
                self._damaged(path, f"cannot be read, since {error}", keep=False)
        return 0

    def replay(self, path: Path) -> None:
        try:
            for frame in read_frames(path):
                if isinstance(frame, Damage):
                    self._report(path, frame)
                else:
                    self._apply(decode(frame))
        except _UNREADABLE as error:
            self._damaged(path, f"cannot be read, since {error}", keep=True)

    def disown(self, name: str) -> None:
        directory = self._directory
        files = [directory.file(kind, number) for kind in (CHECKPOINT, JOURNAL) for number in directory.numbers(kind)]
        aside = [directory.set_aside(path) for path in (*files, *directory.path.glob("client-id"))]
        log.warning("%s held the state of the tracker %s; set aside in %s", directory.path, name, aside[0].parent)

    def _apply(self, record: Record) -> None:
        if isinstance(record, Settings | Reload):
            try:
                settings = record.settings if isinstance(record, Reload) else record
                self.change_to(settings, quietly=True, anew=isinstance(record, Reload))
            except ConfigError as error:
                log.warning("replaying a journal under another config, since its own no longer builds: %s", error)
            return
        state = self.state or self.change_to(self._settings, quietly=True)
        if isinstance(record, Turn):
            state.apply(record)
        elif state.pipeline.tracking.learns:
            state.pipeline.tracking.adopt(record.parameters)

    def _report(self, path: Path, damage: Damage) -> None:
        if damage.unfinished:
            log.warning("%s ends in %d bytes of an unfinished write, which are passed over", path, damage.length)
            self._directory.keep_tail(path, damage.offset)
        else:
            self._damaged(path, f"has lost the {damage.length} bytes at {damage.offset}", keep=True)

    def _damaged(self, path: Path, how: str, *, keep: bool) -> None:
        log.error("%s %s; set aside as %s", path, how, self._directory.set_aside(path, keep=keep))
        self._incidents["state_damaged"] += 1


def _relocated(stored: dict[str, Any], present: Any) -> dict[str, Any]:
    def moved(key: str, value: Any) -> Any:
        now = present.get(key) if isinstance(present, dict) else None
        if isinstance(value, dict):
            return _relocated(value, now)
        return now if key == "model" and ":" in str(value) and ":" in str(now) else value

    return {key: moved(key, value) for key, value in stored.items()}
