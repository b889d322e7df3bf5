"""Real NATS servers, and workers in processes of their own. ROUNDS=n goes through the faults so many times."""

import asyncio
import itertools
import json
import os
import re
import signal
import ssl
import time
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import reduce
from unittest.mock import AsyncMock, Mock, patch

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nats.js.errors import KeyWrongLastSequenceError

from tests.clusters import cluster, eventually
from tests.service import fetch, until, variant
from tests.support import ROOT, tracker
from tests.support import config as example_config
from tracker.cluster.bundles import Arrival, absorb, bundle
from tracker.cluster.commons import LEASE_SECONDS, Commons
from tracker.cluster.holdings import Holdings
from tracker.cluster.outlet import Outlet
from tracker.cluster.partition import Head, Partition
from tracker.cluster.plan import Plan
from tracker.cluster.routing import Router
from tracker.cluster.servers import Servers
from tracker.cluster.sweeper import Sweeper
from tracker.config.service import Service
from tracker.errors import ConfigError
from tracker.pipeline import Pipeline
from tracker.publish.outbox import Outbox

ROUNDS, TARGETS = int(os.environ.get("ROUNDS", 1)), 18
SERVICE = "\n[service]\npartitions = 5\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "run").mkdir()
    return tmp_path / "run"


class Fleet:
    """A third each on `obs/<id>`, in batches on `obs`, and with the id inside on a topic that names another."""

    def __init__(self, noise=lambda t: 1.0):
        self.single, self.t, self._rng, self._noise = tracker("plane"), 0, np.random.default_rng(0), noise
        self.ids, self.stopped = [f"unit-{number}" for number in range(TARGETS)], False

    def step(self):
        self.t += 1
        fixes = [
            {"id": id, "t": self.t, "x": self.t + x, "y": y}
            for id, (x, y) in zip(
                self.ids, self._rng.normal(0, self._noise(self.t), (TARGETS, 2)).tolist(), strict=True
            )
        ]
        for fix in fixes:
            self.single.update(**fix)
        own = [(f"tracker/plane/obs/{fix.pop('id')}", fix) for fix in fixes[::3]]
        return [*own, ("tracker/plane/obs", fixes[1::3]), ("tracker/plane/obs/gateway", fixes[2::3])]

    async def feed(self, running):
        def messages():
            while not self.stopped:
                yield from self.step()

        await running.send(messages(), pause=0.01)

    def differences(self, retained):
        found = {each["id"]: each for each in map(json.loads, retained.values())}
        return [
            (id, found.get(id, {}).get("n"), expected.n)
            for id, expected in zip(self.ids, map(self.single.posterior, self.ids), strict=True)
            if not (
                found.get(id, {}).get("n") == expected.n
                and found[id]["mean"] == pytest.approx(expected.mean, abs=1e-9)
                and np.allclose(found[id]["cov"], expected.cov, atol=1e-9)
            )
        ]


async def seconds_until_all_go_on(fleet, heard):
    """Until every target has a posterior for a fix that was sent after now."""
    began, first, t = time.monotonic(), len(heard), fleet.t
    await until(
        lambda: len({topic for _, topic, each in heard[first:] if json.loads(each.payload)["t"] > t}) == TARGETS
    )
    return time.monotonic() - began


async def test_through_every_fault_the_posteriors_are_those_of_one_process(tmp_path, folder):
    async with cluster(folder, variant(tmp_path, "plane", SERVICE)) as running:
        workers, fleet, takeovers = [running.worker("--no-learning") for _ in range(3)], Fleet(), []
        await running.settled(workers, 180)
        async with running.hearing("posterior/+") as heard, running.hearing("event/+", 1) as events:
            feeding = asyncio.create_task(fleet.feed(running))
            await seconds_until_all_go_on(fleet, heard)
            for _ in range(ROUNDS):
                await asyncio.sleep(2)
                workers.pop(0).signal(signal.SIGKILL)
                takeovers.append(await seconds_until_all_go_on(fleet, heard))
                workers.append(running.worker("--no-learning"))
                await running.settled(workers)
                workers[0].signal(signal.SIGSTOP)
                takeovers.append(await seconds_until_all_go_on(fleet, heard))
                await asyncio.sleep(1)
                given_up = workers[0].log.count("gave up")
                workers[0].signal(signal.SIGCONT)
                await until(lambda: "has run out" in (log := workers[0].log) or log.count("gave up") > given_up)  # noqa: B023
                await running.settled(workers)
            started = {(topic, json.loads(each.payload)["seq"], each.qos) for _, topic, each in events}
        running.servers[-1].kill()
        # The last observations meet the election, and no later ones mend what it costs.
        await asyncio.sleep(1)
        fleet.stopped = True
        await feeding
        await eventually(running, "posterior/+", fleet.differences, 90)
    print(f"{fleet.t * TARGETS} observations; takeovers took {np.round(takeovers, 1)} s")
    assert sorted((topic, qos) for topic, _, qos in started) == sorted((f"event/{id}", 1) for id in fleet.ids)
    # With the rest of the suite on the same cores, only `make test-cluster` can hold it to its limit.
    assert max(takeovers) < (5 if ROUNDS > 1 else 15)


async def test_workers_learn_one_model_and_hand_all_over_when_they_stop(tmp_path, folder):
    async with cluster(folder, variant(tmp_path, "plane", SERVICE), servers=1) as running:
        # Under a steady noise, a later refit need not beat an earlier one, and so might not be adopted.
        workers, fleet = [running.worker() for _ in range(2)], Fleet(noise=lambda t: 1 + t / 15)
        await running.settled(workers, 180)
        for _ in range(12):
            await running.send(itertools.chain.from_iterable(fleet.step() for _ in range(10)))
            await asyncio.sleep(0.2)

        async def versions():
            return {(await each.figures())["model_version"][""] for each in workers}

        async with asyncio.timeout(60):
            while (model := json.loads((await running.retained("model"))["model"]))["version"] not in await versions():
                pass
            while await versions() != {model["version"]} or model["fit"].get("observations", 0) < 0.6 * 120 * TARGETS:
                model = json.loads((await running.retained("model"))["model"])
        print(model["version"], model["fit"]["observations"], model["params"])
        assert 2.5 < model["params"]["sensors.fix.std"] < 6.5
        await workers[0].shows("cluster_workers", 2)
        figures = await workers[0].figures()
        assert {*re.findall(r"trackerd_(cluster\w+)", (ROOT / "deploy/alerts.yaml").read_text())} < figures.keys()
        assert await fetch(workers[0].port, "healthz") == (200, "ok\n")

        stranger = running.worker("--no-learning")
        await stranger.said("the workers that are running have another config")

        for worker, status in zip(workers, (b"online", b"offline"), strict=True):
            worker.signal(signal.SIGTERM)
            await until(lambda worker=worker: worker.process.poll() is not None)
            assert worker.process.returncode == 0
            await eventually(running, "status", lambda found, status=status: found != {"status": status})
        await running.send(fleet.step())
        successor = running.worker()
        await eventually(
            running, "posterior/+", lambda found: [each for each in map(json.loads, found.values()) if each["n"] != 121]
        )
        assert (await successor.figures())["model_version"][""] >= model["version"]
        successor.signal(signal.SIGKILL)
        await eventually(running, "status/#", lambda found: {*found.values()} - {b"offline"})


async def test_workers_that_stop_together_leave_the_tracker_offline(tmp_path, folder):
    async with cluster(folder, variant(tmp_path, "walk", SERVICE), servers=1) as running:
        await running.settled(workers := [running.worker("--no-learning") for _ in range(2)], 180)
        for worker in workers:
            worker.signal(signal.SIGTERM)
        assert [await asyncio.to_thread(each.process.wait) for each in workers] == [0, 0]
        assert await running.retained("status") == {"status": b"offline"}


async def test_a_scene_moves_whole(tmp_path, folder):
    scans = [{"t": t, "detections": [{"x": 100 + 3.0 * t, "y": 50.0}, {"x": -200.0, "y": 4.0 * t}]} for t in range(40)]
    single, config = tracker("harbour"), variant(tmp_path, "harbour", SERVICE)
    for scan in scans:
        expected = single.scan(scan["t"], **{name: [each[name] for each in scan["detections"]] for name in "xy"})
    async with cluster(folder, config, servers=1) as running:
        for part, ending in (scans[:20], signal.SIGTERM), (scans[20:30], signal.SIGKILL), (scans[30:], None):
            await running.settled([worker := running.worker("--no-learning")], 180)
            await running.send(("tracker/harbour/obs", scan) for scan in part)
            retained = await eventually(
                running,
                "posterior/+",
                lambda found, t=part[-1]["t"]: [json.loads(each)["t"] for each in found.values()] != [t, t],
            )
            if ending:
                worker.signal(ending)
                await until(lambda worker=worker: worker.process.poll() is not None)
    found = sorted(map(json.loads, retained.values()), key=lambda each: each["id"])
    assert [(each["id"], each["n"], pytest.approx(each["mean"])) for each in found] == [
        (each.id, each.n, each.mean) for each in sorted(expected, key=lambda each: each.id)
    ]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda needs: "", "has no JetStream"),
        (lambda needs: needs.partition("mappings")[0], "lacks the mapping"),
        (lambda needs: needs.replace("partition(5", "partition(4"), "lacks the mapping"),
        (lambda needs: needs + "authorization { user: a, password: b }\n", "did not let the worker in"),
    ],
    ids=["jetstream", "mapping", "partitions", "login"],
)
async def test_a_server_that_will_not_do_is_refused(tmp_path, folder, change, complaint):
    async with cluster(folder, variant(tmp_path, "walk", SERVICE), 1, change) as running:
        await (worker := running.worker()).said(complaint)
        assert await asyncio.to_thread(worker.process.wait) == 1
    assert "Traceback" not in worker.log


@asynccontextmanager
async def commons_of(running):
    commons = Commons(running.plan, Counter())
    await commons.connect(Servers.parse(f"nats://127.0.0.1:{running.servers[0].port}", Service()))
    try:
        async with running.client():
            await commons.open_buckets()
        await commons.open_streams()
        yield commons
    finally:
        await commons.client.close()


async def test_a_log_that_fills_raises_an_alert_and_loses_nothing(tmp_path, folder):
    feed = '\n[feed]\ntopics = ["fleet/+/fix"]\nid = "topic[1]"\neach = "fixes"\n'
    config = variant(tmp_path, "plane", f"{feed}\n[service]\npartitions = 1\nlog_bytes = {2**22}\n")
    parts = ([{"t": t, "x": t, "y": 0} for t in range(first, first + 10_000)] for first in range(0, 150_000, 10_000))
    async with cluster(folder, config, servers=1) as running, commons_of(running) as commons:

        async def hold_the_partition():
            # It is told to end, because a cancellation that meets an answer is lost in Python 3.11.
            while not released.is_set():
                await commons.leases.put("0", b"an owner that reads nothing")
                await asyncio.sleep(0.2)

        released = asyncio.Event()
        holding, worker = asyncio.create_task(hold_the_partition()), running.worker("--no-learning")
        await running.send(("fleet/bus7/fix", {"fixes": part}) for part in parts)
        await worker.said("% full")
        await worker.shows("cluster_unowned", 1)
        assert (await worker.figures())["incidents_total"]["nearly_full"] == 1
        released.set()
        await holding
        await eventually(
            running, "posterior/bus7", lambda found: [json.loads(each)["n"] for each in found.values()] != [150_000]
        )


async def test_a_feed_counts_once_under_overlapping_topics_and_waits_through_a_change_of_them(tmp_path, folder):
    feed = '\n[feed]\ntopics = ["fleet/+/fix", "fleet/a/#"]\nid = "topic[1]"\n'
    async with cluster(folder, variant(tmp_path, "plane", feed + SERVICE), servers=1) as running:

        async def counted(n):
            await eventually(
                running, "posterior/a", lambda found: [json.loads(each)["n"] for each in found.values()] != [n]
            )

        await running.settled([worker := running.worker("--no-learning")], 180)
        # The routers subscribe as they begin, and QoS 0 that comes sooner is lost.
        await running.send([("fleet/early/fix", {"x": 0, "y": 0})])
        await eventually(running, "posterior/early", lambda found: [])
        await running.send((("fleet/a/fix", {"x": x, "y": 0}) for x in range(5)), qos=0, pause=0.05)
        await counted(5)
        worker.signal(signal.SIGTERM)
        await asyncio.to_thread(worker.process.wait)
        await running.send(("fleet/a/fix", {"x": x, "y": 0}) for x in range(5))
        running.config.write_text(running.config.read_text().replace('"fleet/+/fix", "fleet/a/#"', '"fleet/#"'))
        await asyncio.sleep(LEASE_SECONDS)
        running.worker("--no-learning")
        await counted(10)


async def test_a_sweep_leaves_only_what_a_head_names(tmp_path, folder):
    async with cluster(folder, variant(tmp_path, "walk", SERVICE), 1) as running, commons_of(running) as commons:
        for name in "kept", "deleted", "windows-alive", "windows-dead":
            await commons.objects.put(name, name.encode())
        await commons.objects.delete("deleted")
        await commons.heads.put("partition.3", msgspec.msgpack.encode(Head("kept")))
        sweeper = Sweeper(commons, lambda: ["alive"])
        await sweeper.sweep()
        await commons.objects.put("under way", b"")
        await sweeper.sweep()
        assert {each.name for each in await commons.objects.list()} == {"kept", "windows-alive", "under way"}
        assert (await commons.objects.get("kept")).data == b"kept"


async def test_an_earlier_owner_cannot_replace_its_successors_state(tmp_path, folder):
    async with cluster(folder, variant(tmp_path, "walk", SERVICE), 1) as running, commons_of(running) as commons:
        owners = []
        for _ in range(2):
            outlet = Outlet(Outbox(Pipeline(example_config("walk"), refits_inline=False)), "", bool, Counter())
            holdings = Holdings(running.plan, outlet, Counter())
            partition = Partition(commons, 0, holdings, tmp_path)
            owners.append((partition, asyncio.create_task(partition.run())))
            await until(lambda holdings=holdings: holdings.events)
        (woken, waking), (successor, succeeding) = owners
        successor.leaving.set()
        await succeeding
        saved = await commons.read("partition.0")
        woken.leaving.set()
        with pytest.raises(ExceptionGroup) as raised:
            await waking
        assert raised.group_contains(KeyWrongLastSequenceError)
        assert await commons.read("partition.0") == saved


async def test_the_example_cluster_has_tls_and_keeps_each_user_to_its_part(tmp_path, folder, certificates, monkeypatch):
    monkeypatch.setenv("TRACKERD_PASSWORD", "w")
    config = variant(tmp_path, "plane", f'\n[service]\nca_file = "{tmp_path}/broker.pem"\n')
    async with cluster(folder, config, change=None) as running:
        example = (ROOT / "deploy/nats.conf").read_text()
        assert running.plan.mapping in example
        for server in running.servers:
            places = {
                "include node.conf": f'server_name: {server.name}\nWORKER: "w", DEVICE: "d", VIEWER: "v"',
                **{f"0.0.0.0:{port}": f"127.0.0.1:{own}" for port, own in ((4222, server.port), (8883, server.mqtt))},
                "0.0.0.0:6222": f"127.0.0.1:{server.route}",
                **{f"nats-{n}:6222": f"127.0.0.1:{each.route}" for n, each in enumerate(running.servers, 1)},
                "/etc/nats/ca": f"{tmp_path}/broker",
                "/etc/nats/server": f"{tmp_path}/broker",
                "/var/lib/nats": str(server.folder),
                "30GB": "5GB",
            }
            server.run(reduce(lambda text, pair: text.replace(*pair), places.items(), example))
        await running.settled([running.worker("--no-learning", login="trackerd@")], 180)
        tls = ssl.create_default_context(cafile=tmp_path / "broker.pem")
        for user, topics in ("viewer", ["obs/a"]), ("device", ["posterior/forged", "obs/b", "obs"]):
            running.address = replace(running.address, username=user, password=user[0], tls=tls)
            await running.send((running.root + topic, {"id": topic, "x": 1, "y": 2}) for topic in topics)
        running.address = replace(running.address, username="viewer", password="v")
        await eventually(running, "posterior/+", lambda found: {*found} ^ {"posterior/obs%2Fb", "posterior/obs"})


def test_posteriors_are_retained_again_at_an_election_and_once_more_when_stalled_ones_have_landed(monkeypatch):
    pipeline, clock = Pipeline(example_config("walk"), refits_inline=False), [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    outlet = Outlet(Outbox(pipeline), "", bool, Counter())
    pipeline.deliver("tracker/walk/obs/a", b'{"x": 1}', 1.0)
    pipeline.advance()
    pipeline.posteriors.take(9)
    sent = []
    for clock[0] in range(60):
        outlet.note_retainer("successor" if clock[0] >= 5 else None)
        outlet.tick()
        sent += [clock[0]] * bool(pipeline.posteriors.take(9))
    assert sent == [5, 26]


def test_a_worker_that_is_behind_sends_few_posteriors_the_newest_and_owes_the_rest():
    pipeline, ids = Pipeline(example_config("walk"), refits_inline=False), [*map(str, range(1000))]
    outlet = Outlet(outbox := Outbox(pipeline), "", lambda: True, Counter())
    for t in 1, 2:
        pipeline.deliver("tracker/walk/obs", json.dumps({"id": ids, "x": [1] * len(ids)}).encode(), t)
        pipeline.advance()

    def posteriors_in_a_tick(behind):
        outlet.tick(behind=behind)
        sent = []
        while messages := outlet._take(256, 256):
            outbox.confirm(sum(each.qos for each in messages))
            sent += [json.loads(each.payload) for each in messages if "/posterior/" in each.topic]
        return sent

    ticks = [*map(posteriors_in_a_tick, (True, True, False))]
    assert [*map(len, ticks)] == [256, 256, 744]
    assert {(each["id"], each["n"]) for each in ticks[1] + ticks[2]} == {(id, 2) for id in ids}
    assert not pipeline.roster.events


@pytest.mark.parametrize(("partitions", "unread", "rests"), [(1, 0, []), (4, 0, [0.02]), (240, 0, [0.05]), (4, 1, [])])
async def test_a_router_lets_rows_gather_only_after_a_wide_round_with_nothing_waiting(partitions, unread, rests):
    commons = Mock(plan=Plan(example_config("walk")), jetstream=AsyncMock())
    router = Router(commons, "inlet", Mock(), lambda *_: dict.fromkeys(range(partitions), (b"rows",)))
    router.reader.unread = unread
    with patch("tracker.cluster.routing.time", monotonic=lambda: 0.0), patch("asyncio.sleep") as sleep:
        await router._forward("source", [Arrival(0, "topic", b"", 0.0)])
    assert ([each.args[0] for each in sleep.await_args_list], commons.jetstream.publish.await_count) == (
        rests,
        partitions,
    )


@given(st.lists(st.integers(0, 12), min_size=3, max_size=3), st.sampled_from([700, 10**6]))
def test_what_two_routers_forward_in_any_groups_counts_once(cuts, largest):
    """With no stamps and no values alike, nothing else would tell a repeat."""
    router, owner = (Pipeline(example_config("walk"), refits_inline=False) for _ in range(2))
    arrivals = [
        Arrival(
            3 * k,
            "tracker/walk/obs",
            json.dumps({"id": [*"abcdefgh"] * (k % 4), "x": [*range(8 * (k % 4))]}).encode(),
            k,
        )
        for k in range(12)
    ]
    (resumed, split, reached), marks = sorted(cuts), {}
    for first, stop in (0, split), (split, reached), (resumed, 12):
        for each in bundle(router, "inlet", arrivals[first:stop], 1, largest)[0].get(0, []):
            assert len(each) <= largest
            absorb(owner, [each], marks)
    assert owner.counts() == {"started": 8, "applied": 8 * 18 - 8}


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"feed": {"topics": ["#"]}}, "may not begin with a wildcard"),
        ({"home_assistant": {"targets": ["a"]}}, "one daemon"),
    ],
)
def test_what_a_cluster_cannot_do_is_refused(changes, complaint):
    with pytest.raises(ConfigError, match=complaint):
        Plan(example_config("ships", **changes))


@pytest.mark.parametrize(
    ("subject", "topic"),
    [("tracker.walk.in.3.a", "tracker/walk/obs/a"), ("/.hfp./.v2./", "/hfp//v2/"), ("a.1//5", "a/1.5")],
)
def test_a_subject_gives_its_topic_back(subject, topic):
    assert Plan(example_config("walk")).topic_of(subject) == topic
