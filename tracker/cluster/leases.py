"""Who is alive and who holds what, as keys that NATS lets expire. A lease only spreads work: it guards no data."""

import asyncio
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from nats.js import errors

from tracker.cluster.commons import LEASE_SECONDS, PASSING, Commons, insist
from tracker.errors import TrackerError

_WORKER, _CONFIG = "worker.", "config"


class Standing(msgspec.Struct):
    """What a worker says of itself."""

    name: str
    targets: int
    model: int
    lags: dict[str, int]
    """For each job that it holds, the messages that it has still to read."""
    routing_behind: float = 0.0
    """Seconds, if it holds the routing stage."""


@dataclass
class Lease:
    key: str
    revision: int
    until: float

    @property
    def is_valid(self) -> bool:
        return time.monotonic() < self.until


class Leases:
    def __init__(self, commons: Commons, worker: str, config: bytes) -> None:
        self._commons, self._bucket, self._worker, self._config = commons, commons.leases, worker, config
        self._stream, self._prefix = f"KV_{commons.lease_bucket}", f"$KV.{commons.lease_bucket}."
        self._holder = f"{worker} {secrets.token_hex(4)}".encode()
        self._agreed_at = 0.0

    async def agree(self) -> None:
        """The first worker's config holds for as long as any renews it. Raises TrackerError if it is another."""
        while True:
            try:
                if (await insist(lambda: self._bucket.get(_CONFIG))).value != self._config:
                    raise TrackerError(
                        "the workers that are running have another config; give this one theirs, or stop them all"
                        f" and wait {LEASE_SECONDS:g} s to change it"
                    )
                await self._bucket.put(_CONFIG, self._config)
                self._agreed_at = time.monotonic()
                return
            except errors.KeyNotFoundError:
                with suppress(*PASSING):
                    await self._bucket.update(_CONFIG, self._config, 0)

    async def beat(self, standing: Standing) -> tuple[list[str], set[str]]:
        """Returns the live workers, and all keys."""
        if time.monotonic() > self._agreed_at + LEASE_SECONDS / 3:
            await self.agree()
        await self._bucket.put(_WORKER + self._worker, msgspec.json.encode(standing))
        state = (await self._commons.jetstream.stream_info(self._stream, self._prefix + ">")).state
        keys = {subject.removeprefix(self._prefix) for subject in state.subjects or ()}
        return sorted({self._worker} | {key.removeprefix(_WORKER) for key in keys if key.startswith(_WORKER)}), keys

    async def standings(self, workers: list[str]) -> list[Standing]:
        entries = await asyncio.gather(*(self._bucket.get(_WORKER + each) for each in workers), return_exceptions=True)
        values = (each.value for each in entries if not isinstance(each, BaseException))
        return [msgspec.json.decode(value, type=Standing) for value in values if value]

    async def acquire(self, key: str) -> Lease | None:
        await self.renew(lease := Lease(key, 0, 0.0))
        return lease if lease.is_valid else None

    async def renew(self, lease: Lease) -> None:
        """If it fails, the lease runs out by itself."""
        asked_at = time.monotonic()
        with suppress(*PASSING):
            revision = await self._bucket.update(lease.key, self._holder, lease.revision)
            lease.revision, lease.until = revision, asked_at + LEASE_SECONDS

    async def release(self, lease: Lease) -> None:
        """A deleted key would leave a marker, and look held."""
        if lease.is_valid:
            lease.until = 0.0
            await self._purge(lease.key)

    async def leave(self) -> None:
        await self._purge(_WORKER + self._worker)

    async def _purge(self, key: str) -> None:
        with suppress(*PASSING):
            await self._commons.jetstream.purge_stream(self._stream, subject=self._prefix + key)


def share(jobs: int, workers: list[str], worker: str) -> int:
    """How many of them are this worker's."""
    return jobs // len(workers) + (workers.index(worker) < jobs % len(workers))
