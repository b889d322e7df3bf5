"""The connection to NATS, and the streams and buckets that a tracker's workers share there."""

import asyncio
import logging
import secrets
import ssl
import zlib
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import nats
from nats.aio.client import Client
from nats.js import api, errors

from tracker.cluster.plan import MQTT_PREFIX, MQTT_STREAM, Plan, partition_of
from tracker.cluster.servers import Servers
from tracker.errors import TrackerError

log = logging.getLogger(__name__)

Result = TypeVar("Result")

PASSING = nats.errors.Error, TimeoutError
"""What a request may meet while servers come and go."""
LEASE_SECONDS, REQUEST_SECONDS = 2.5, 2.0
PROBE = "Trackerd-Probe"

_REMEDY = "`trackerd server-config CONFIG` prints what every server needs"
_NO_JETSTREAM, _NO_JETSTREAM_HERE, _NO_ROOM = 10076, 10039, (10023, 10047)
_NO_PEERS_YET = 10005
_PROBES, _PATIENCE = 64, 15
# Only a worker's own lost requests wait for this; until then they are read by number.
_REDELIVERY_SECONDS = 120


async def insist(request: Callable[[], Awaitable[Result]]) -> Result:
    """Repeat it until the servers answer. They may have acted on an attempt that seemed to fail."""
    attempts = 0
    while True:
        try:
            return await request()
        except errors.NotFoundError:
            raise
        except errors.APIError as error:
            if error.err_code in _NO_ROOM:
                raise TrackerError(f"NATS has no room: {error.description}; see service.log_bytes") from None
            if error.code == 400 and error.err_code != _NO_PEERS_YET:
                raise
            cause = error.description
        except PASSING as error:
            cause = str(error) or "no answer"
        if (attempts := attempts + 1) == _PATIENCE:
            log.warning("waiting for NATS: %s", cause)
        await asyncio.sleep(0.2)


class Commons:
    def __init__(self, plan: Plan, incidents: Counter[str]) -> None:
        self.plan, self.incidents, self.client = plan, incidents, Client()
        self.jetstream = self.client.jetstream(timeout=REQUEST_SECONDS)
        self.lease_bucket, self.object_bucket = f"{plan.prefix}-leases", f"{plan.prefix}-checkpoints"

    async def connect(self, servers: Servers) -> None:
        """Waits for a server. Raises TrackerError for what waiting cannot mend."""
        first, refusal, complaints = servers.addresses[0], asyncio.get_running_loop().create_future(), set[str]()

        async def complain(error: Exception) -> None:
            hopeless = isinstance(error, ssl.SSLCertVerificationError) or "authorization" in str(error).lower()
            if hopeless and not refusal.done():
                refusal.set_result(error)
            elif (text := str(error) or type(error).__name__) not in complaints and len(complaints) < 100:
                complaints.add(text)
                log.warning("NATS at %s: %s", servers, text)

        async def reconnected() -> None:
            self.incidents["reconnect"] += 1
            complaints.clear()

        connecting = asyncio.ensure_future(
            self.client.connect(
                servers.urls,
                error_cb=complain,
                reconnected_cb=reconnected,
                name=self.plan.prefix,
                user=first.username,
                password=first.password,
                tls=first.tls,
                max_reconnect_attempts=-1,
                reconnect_time_wait=0.25,  # type: ignore[arg-type]
                ping_interval=2,
                max_outstanding_pings=3,
            )
        )
        try:
            await asyncio.wait([connecting, refusal], return_when=asyncio.FIRST_COMPLETED)
        finally:
            connecting.cancel()
        if refusal.done():
            raise TrackerError(f"{servers} did not let the worker in: {refusal.result()}")
        connecting.result()
        await self._check_jetstream()
        await self._check_mapping()

    async def open_buckets(self) -> None:
        """After an MQTT client has connected, which makes the server create its stream. Ours get as many replicas."""
        jetstream, prefix = self.jetstream, self.plan.prefix
        mqtt = await insist(partial(jetstream.stream_info, MQTT_STREAM))
        self.replicas = replicas = mqtt.config.num_replicas or 1
        self.mqtt_created = str(mqtt.created)
        self.leases, self.heads, self.objects = await asyncio.gather(
            insist(lambda: jetstream.create_key_value(bucket=self.lease_bucket, ttl=LEASE_SECONDS, replicas=replicas)),
            insist(lambda: jetstream.create_key_value(bucket=f"{prefix}-state", replicas=replicas)),
            insist(lambda: jetstream.create_object_store(self.object_bucket, replicas=replicas)),
        )

    async def open_streams(self) -> None:
        """Once the workers are known to agree. From here on the servers keep observations until they are absorbed."""
        plan, jetstream = self.plan, self.jetstream
        subjects = [plan.log(partition) for partition in range(plan.partitions)]
        wanted = api.StreamConfig(
            plan.log_stream,
            subjects=subjects,
            retention=api.RetentionPolicy.WORK_QUEUE,
            discard=api.DiscardPolicy.NEW,
            max_bytes=plan.log_bytes,
            num_replicas=self.replicas,
        )
        try:
            found = await insist(partial(jetstream.stream_info, plan.log_stream))
        except errors.NotFoundError:
            found = await insist(partial(jetstream.add_stream, wanted))
        if (count := len(found.config.subjects or ())) != plan.partitions:
            raise TrackerError(
                f"the state on NATS has {count} partitions and this config {plan.partitions}; set service.partitions"
                " and the mapping back, or give the tracker another name"
            )
        if found.config.max_bytes != plan.log_bytes:
            await insist(partial(jetstream.update_stream, wanted))
        self.log_created = str(found.created)
        inlets = [MQTT_PREFIX + each for each in (*plan.shared_inlets, *map(plan.inlet, range(plan.partitions)))]
        await asyncio.gather(self._keep_consumers(MQTT_STREAM, inlets), self._keep_consumers(plan.log_stream, subjects))

    def consumer(self, subject: str) -> str:
        return f"{self.plan.prefix}-{zlib.crc32(subject.encode()):08x}"

    async def read(self, key: str) -> tuple[bytes | None, int]:
        """A value of the state bucket and its revision, which is 0 if there is none."""
        try:
            entry = await self.heads.get(key)
        except errors.KeyNotFoundError:
            return None, 0
        return entry.value, entry.revision or 0

    async def fullness(self) -> float:
        """Of the log or of the account's storage, whichever is nearer its limit."""
        stream, account = await self.jetstream.stream_info(self.plan.log_stream), await self.jetstream.account_info()
        pairs = (stream.state.bytes, stream.config.max_bytes or 0), (account.storage, account.limits.max_storage)
        return max((used / most for used, most in pairs if most > 0), default=0.0)

    async def retainer(self) -> str | None:
        """The server that stores retained messages for the others."""
        cluster = (await self.jetstream.stream_info("$MQTT_rmsgs")).cluster
        return cluster.leader if cluster else None

    async def _keep_consumers(self, stream: str, subjects: list[str]) -> None:
        """One for each subject. One that a feed no longer needs would hold its messages for ever."""
        wanted, jetstream = {self.consumer(subject): subject for subject in subjects}, self.jetstream
        listed = await insist(partial(jetstream.consumers_info, stream))
        known = {each.name for each in listed if each.config.description == self.plan.prefix}
        settings = (
            api.ConsumerConfig(
                durable_name=name,
                description=self.plan.prefix,
                filter_subject=wanted[name],
                # In a cluster, NATS 2.9 frees only the last message of a cumulative acknowledgement.
                ack_policy=api.AckPolicy.EXPLICIT,
                ack_wait=_REDELIVERY_SECONDS,
                max_ack_pending=-1,
            )
            for name in wanted.keys() - known
        )
        await asyncio.gather(*(insist(partial(jetstream.add_consumer, stream, each)) for each in settings))
        # Only now, when what they hold has its new consumers.
        for name in known - wanted.keys():
            with suppress(errors.NotFoundError):
                await insist(partial(jetstream.delete_consumer, stream, name))

    async def _check_jetstream(self) -> None:
        """A cluster that is still electing its leader lets the request time out; without JetStream it is refused."""
        try:
            with suppress(TimeoutError):
                await self.jetstream.account_info()
        except errors.APIError as error:
            if error.err_code in (None, _NO_JETSTREAM, _NO_JETSTREAM_HERE):
                raise TrackerError(f"the server has no JetStream for this account; {_REMEDY}") from None

    async def _check_mapping(self) -> None:
        plan, probe = self.plan, secrets.token_hex(8)
        ids = [f"{probe}-{number}" for number in range(_PROBES)]
        expected = {plan.inlet(partition_of(id, plan.partitions))[:-1] + id for id in ids}
        listening = [await self.client.subscribe(subject) for subject in expected]
        for id in ids:
            await self.client.publish(plan.by_id[:-1] + id, headers={PROBE: probe})
        try:
            for each in listening:
                await each.next_msg(REQUEST_SECONDS)
                await each.unsubscribe()
        except TimeoutError:
            raise TrackerError(f"the server lacks the mapping {plan.mapping}; {_REMEDY}") from None
