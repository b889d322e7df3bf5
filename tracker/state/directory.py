"""The state directory: its lock, its numbered files, and what is set aside in it."""

import fcntl
import itertools
import logging
import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec
import platformdirs

from tracker.errors import TrackerError

log = logging.getLogger(__name__)

JOURNAL, CHECKPOINT, DRAFT = "journal", "checkpoint", "draft"
SUBSCRIPTIONS, ENTITIES = "subscriptions", "home-assistant"
_FREED_AT_ONCE = 2**22


def usual_directory(name: str) -> Path:
    return platformdirs.user_state_path("trackerd") / name


class Directory:
    """Checkpoint n is the state before journal n. The lock lasts as long as the process."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
            # A record lock, unlike flock's, is not inherited by the process that writes a checkpoint.
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TrackerError(
                f"another trackerd is using the state directory {path}; stop it, or pass --state-dir"
            ) from None
        except OSError as error:
            raise TrackerError(
                f"cannot use {path} as the state directory: {error.strerror}; pass --state-dir"
            ) from None
        for number in self.numbers(DRAFT):
            self.file(DRAFT, number).unlink()

    def file(self, kind: str, number: int) -> Path:
        return self.path / f"{kind}-{number:010}"

    def numbers(self, kind: str) -> list[int]:
        return sorted(int(path.name[-10:]) for path in self.path.glob(f"{kind}-{'[0-9]' * 10}"))

    def scratch(self) -> Path:
        """An empty folder."""
        shutil.rmtree(path := self.path / "scratch", ignore_errors=True)
        path.mkdir()
        return path

    def client_id(self) -> str:
        """The broker keeps the daemon's session under it. It has the 23 letters and digits that any broker takes."""
        path = self.path / "client-id"
        if not (path.exists() and (known := path.read_text(errors="replace").strip()).isalnum()):
            if path.exists() and path.stat().st_size:
                log.error(
                    "%s cannot be read, so the broker's session is lost; set aside as %s", path, self.set_aside(path)
                )
            with path.open("w") as file:
                file.write(known := f"trackerd{secrets.token_hex(7)}")
                file.flush()
                os.fsync(file.fileno())
            self.sync()
        return known

    def topics(self, kind: str) -> list[str]:
        """SUBSCRIPTIONS that the broker's session may hold, or ENTITIES that it may retain, if any were ever noted."""
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((self.path / kind).read_bytes(), type=list[str])
        return []

    def note_topics(self, kind: str, topics: list[str]) -> None:
        """If there is room. One that is forgotten only brings messages that are passed over, or leaves an entity."""
        with suppress(OSError):
            (draft := self.path / f"{kind}.new").write_bytes(msgspec.json.encode(topics))
            draft.replace(self.path / kind)

    def sync(self) -> None:
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def set_aside(self, path: Path, *, keep: bool = False) -> Path:
        """Where nothing overwrites or prunes it. With `keep` it also stays where it is, as a second name."""
        names = (self._aside() / f"{path.name}.{n}" for n in itertools.count(1))
        aside = next(each for each in names if not each.exists() or each.samefile(path))
        if not aside.exists():
            (os.link if keep else os.rename)(path, aside)
        elif not keep:
            path.unlink()
        return aside

    def keep_tail(self, path: Path, offset: int) -> None:
        """If there is room. Such bytes were never acknowledged."""
        with suppress(OSError), path.open("rb") as file, (self._aside() / f"{path.name}.tail").open("xb") as tail:
            file.seek(offset)
            shutil.copyfileobj(file, tail)

    def _aside(self) -> Path:
        (folder := self.path / "set-aside").mkdir(mode=0o700, exist_ok=True)
        return folder

    def prune(self) -> None:
        """The checkpoint before the newest stays, with the journals since, in case the newest cannot be read."""
        oldest = [0, 0, *self.numbers(CHECKPOINT)][-2]
        for kind in CHECKPOINT, JOURNAL:
            for number in self.numbers(kind):
                if number < oldest:
                    _delete_gently(self.file(kind, number).rename(self.file(DRAFT, number)))


def _delete_gently(path: Path) -> None:
    """While a file system frees a large file, every sync on it waits. One that was set aside lives on."""
    whole = path.stat().st_size if path.stat().st_nlink == 1 else 0
    with path.open("r+b") as file:
        for size in range(whole - _FREED_AT_ONCE, 0, -_FREED_AT_ONCE):
            file.truncate(size)
            os.fsync(file.fileno())
    path.unlink()
