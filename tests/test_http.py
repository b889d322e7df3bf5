"""What the daemon serves, without a browser: who may read it, GeoJSON, and the page's frames."""

import asyncio
import json
import logging
import socket
import time
from contextlib import asynccontextmanager
from dataclasses import replace

import aiohttp
import numpy as np
import pytest
from pydantic import ValidationError

from tests.pipelines import receive, take_posteriors
from tests.service import until
from tests.support import config, strict_json
from tracker.config.service import Service
from tracker.errors import TrackerError
from tracker.service.daemon import Daemon
from tracker.state.directory import Directory
from tracker.web import clients, frames, geojson, live
from tracker.web.budget import CpuBudget
from tracker.web.server import serve_http
from tracker.web.site import Site

TOKEN = "0123456789abcdef-secret"
PRIVATE, PUBLIC = ("/", "/tracks.geojson", "/live", "/plan"), ("/healthz", "/metrics", "/static/page.css")
HOSTILE = '"\n<b>=1+1</b>'


class Served:
    """A daemon's HTTP side, with no broker: observations go straight to the pipeline."""

    def __init__(self, daemon, site, session):
        self.daemon, self.port, self.session = daemon, site.port, session

    def absorb(self, message):
        receive(self.daemon.pipeline, json.dumps(message).encode())
        while self.daemon.pipeline.unabsorbed:
            self.daemon.pipeline.advance()

    def absorb_crowd(self, count, t=0):
        """On a grid, 1,000 to a row."""
        ids = np.arange(count)
        self.absorb({"id": ids.tolist(), "t": t, "x": (ids % 1000).tolist(), "y": (ids // 1000).tolist()})

    async def status(self, path, **headers):
        async with self.session.get(path, headers=headers, allow_redirects=False) as response:
            return response.status

    async def features(self):
        async with self.session.get("/tracks.geojson") as response:
            assert response.content_type == "application/geo+json"
            return strict_json(await response.text())["features"]

    async def scene(self, **view):
        async with self.session.ws_connect("/live", max_msg_size=0) as page:
            await ask(page)
            return (await ask(page, **view))["scene"]


async def ask(page, **view):
    await page.send_json(view)
    return strict_json(await page.receive_bytes(timeout=30))


@pytest.fixture
def serving(tmp_path):
    @asynccontextmanager
    async def serve(name="plane", host="127.0.0.1", **changes):
        """Listens on loopback, whatever `host` the site believes it has."""
        chosen = config(name, **changes).without_learning()
        daemon = Daemon(chosen, None, Directory(tmp_path / "state"))
        site = replace(Site.open("0", chosen.service), host=host)
        base, jar = f"http://127.0.0.1:{site.port}", aiohttp.CookieJar(unsafe=True)
        async with serve_http(daemon, site), aiohttp.ClientSession(base, cookie_jar=jar) as session:
            yield Served(daemon, site, session)

    return serve


async def test_on_loopback_foreign_hosts_and_origins_are_refused(serving):
    async with serving() as served:
        own = f"127.0.0.1:{served.port}"
        for host in own, "localhost:8000", "LOCALHOST", "[::1]:1":
            assert await served.status("/tracks.geojson", Host=host, Origin=f"http://{host}") == 200
        for path in *PRIVATE, *PUBLIC:
            for host in "site.example", "localhost.site.example", "127.0.0.1.example", "a@localhost", "192.0.2.1":
                assert await served.status(path, Host=host) == 403
            for origin in "http://site.example", "null", "http://127.0.0.1:1", f"http://{own}.example":
                assert await served.status(path, Origin=origin) == 403
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await served.session.ws_connect("/live", origin="http://site.example")
        async with served.session.post("/tracks.geojson") as response:
            assert response.status == 405


async def test_beyond_loopback_no_token_means_no_positions(serving, caplog):
    async with serving(host="0.0.0.0") as served:
        assert {await served.status(path, Authorization="Bearer ") for path in PRIVATE} == {403}
        assert [await served.status(path, Host="trackerd:9464") for path in PUBLIC] == [503, 200, 200]
    assert "TRACKERD_TOKEN" in caplog.text


@pytest.mark.parametrize("host", ["0.0.0.0", "127.0.0.1"])
async def test_a_token_guards_all_that_has_positions_and_is_never_logged(serving, tmp_path, caplog, host):
    caplog.set_level(logging.DEBUG)
    (tmp_path / "token").write_text(TOKEN + "\n")
    async with serving(host=host, service={"token_file": str(tmp_path / "token")}) as served:
        cookie = f"trackerd-{served.port}"
        for wrong in (
            {},
            {"Authorization": f"Bearer {TOKEN[:-1]}é"},
            {"Cookie": f"{cookie}="},
            {"Cookie": f"{cookie}=é"},
        ):
            assert {await served.status(path, **wrong) for path in (*PRIVATE, "/?token=")} == {401}
        assert [await served.status(path) for path in PUBLIC] == [503, 200, 200]
        assert await served.status("/tracks.geojson", Authorization=f"Bearer {TOKEN}") == 200
        assert await served.status(f"/tracks.geojson?token={TOKEN}") == 200
        async with served.session.get(f"/?token={TOKEN}") as response:
            assert (response.status, response.url.query_string) == (200, "")
            assert TOKEN not in response.history[0].headers["Set-Cookie"]
        assert await served.scene()
        assert await served.status("/tracks.geojson", Origin="http://site.example") == 403
    assert "serving HTTP" in caplog.text
    assert TOKEN not in caplog.text


def test_mistakes_in_the_page_s_settings_are_named(monkeypatch):
    for settings, complaint in [
        ({"tiles": "https://a.example/{z}/{x}.png"}, "expected a URL"),
        ({"tiles": "https://a.example; script-src */{z}/{x}/{y}"}, "expected a URL"),
        ({"tiles": "https://a.example/{z}/{x}/{y}?key={key}"}, "expected a URL"),
        ({"plan": "floor.png"}, "both plan and plan_bounds"),
        ({"plan": "secrets.txt", "plan_bounds": [[0, 1], [0, 1]]}, "expected an image"),
        ({"plan": "floor.png", "plan_bounds": [[0, 0], [21, 18]]}, "lowest and highest"),
    ]:
        with pytest.raises(ValidationError, match=complaint):
            Service(**settings)
    with pytest.raises(TrackerError, match=r"absent\.png: no such file"):
        Site.open("0", Service(plan="absent.png", plan_bounds=[[0, 1], [0, 1]]))
    monkeypatch.setenv("TRACKERD_TOKEN", "short")
    with pytest.raises(TrackerError, match="fewer than 16"):
        Site.open("0", Service())


async def test_geojson_has_the_newest_posteriors_longitude_first(serving):
    async with serving("ships") as served:
        assert await served.features() == []
        for t in range(3):
            served.absorb({"id": ["a", HOSTILE], "t": t, "lat": [60, -33], "lon": [25 + t * 1e-4, 179.9]})
            published = take_posteriors(served.daemon.pipeline, 10, time.time())
            for feature, posterior in zip(await served.features(), published, strict=True):
                mean = posterior["mean"]
                assert feature["geometry"] == {"type": "Point", "coordinates": [mean["lon"], mean["lat"]]}
                assert (feature["id"], feature["properties"]) == (posterior["id"], posterior | mean)
        scene = await served.scene()
        assert scene["targets"]["fix"] == [[25.0002, 60], [179.9, -33]]
        np.testing.assert_allclose(scene["targets"]["place"], scene["targets"]["fix"], atol=1e-4)


async def test_a_hundred_thousand_targets_never_stall_the_loop(serving):
    longest = 0.0

    async def watch_the_loop():
        nonlocal longest
        while True:
            began = time.thread_time()
            await asyncio.sleep(0)
            longest = max(longest, time.thread_time() - began)

    async with serving() as served:
        served.absorb_crowd(100_000)
        watching = asyncio.create_task(watch_the_loop())
        async with served.session.get("/tracks.geojson") as response:
            lines = [line async for line in response.content]
        everything, corner = await served.scene(), await served.scene(bounds=[9.5, 49.5, 19.5, 59.5], selected="0")
        watching.cancel()
    assert longest < 0.1
    assert len(lines) == 100_002
    # Metres are not WGS 84.
    last = strict_json(lines[-2])
    assert (last["geometry"], last["properties"]["x"]) == (None, pytest.approx(999))
    assert (everything["inView"], len(everything["targets"]["id"])) == (100_000, 5000)
    cells = np.histogram2d(*np.transpose(everything["targets"]["place"]), bins=4)[0]
    assert cells.max() < 1.2 * cells.min()
    in_corner = [str(1000 * y + x) for y in range(50, 60) for x in range(10, 20)]
    assert (corner["inView"], corner["targets"]["id"]) == (100, [*in_corner, "0"])


async def test_nothing_is_made_for_a_page_that_does_not_ask(serving, monkeypatch):
    summaries, summarise_targets = [], frames.summarise_targets
    monkeypatch.setattr(
        frames, "summarise_targets", lambda *arguments: summaries.append(1) or summarise_targets(*arguments)
    )
    async with serving() as served, served.session.ws_connect("/live") as page:
        served.absorb_crowd(10)
        assert "setup" in await ask(page)
        assert (await ask(page))["scene"]["targets"]["t"] == [0] * 10
        assert "scene" not in await ask(page)
        for t in range(1, 11):
            served.absorb_crowd(10, t)
            await asyncio.sleep(0.1)
        assert len(summaries) == 1
        assert (await ask(page))["scene"]["targets"]["t"] == [10] * 10


async def test_readers_that_stall_are_dropped(serving, monkeypatch):
    monkeypatch.setattr(clients, "TIMEOUT_SECONDS", 2)
    monkeypatch.setattr(geojson, "_MOST_READERS", 1)
    monkeypatch.setattr(live, "MOST_VIEWERS", 1)
    monkeypatch.setattr(live, "TIMEOUT_SECONDS", 2)

    async def refused_until_dropped(path):
        assert await served.status(path) == 503
        async with asyncio.timeout(20):
            while await served.status(path) == 503:
                await asyncio.sleep(0.1)

    async with serving() as served:
        served.absorb_crowd(30_000)
        with socket.create_connection(("127.0.0.1", served.port)) as reader:
            reader.sendall(b"GET /tracks.geojson HTTP/1.1\r\nHost: localhost\r\n\r\n")
            await asyncio.sleep(0.1)
            await refused_until_dropped("/tracks.geojson")
        async with served.session.ws_connect("/live", autoping=False):
            await refused_until_dropped("/live")


@pytest.mark.parametrize(("name", "values"), [("ships", {"lat": 1, "lon": 2}), ("regimes", {"y": 1})])
async def test_targets_may_end_while_a_frame_is_made(serving, monkeypatch, name, values):
    def end_and_summarise(pipeline, slots, summarise_targets=frames.summarise_targets):
        pipeline.roster.end(slots, "silent")
        return summarise_targets(pipeline, slots)

    monkeypatch.setattr(frames, "summarise_targets", end_and_summarise)
    async with serving(name) as served:
        served.absorb({"id": "a", "t": 0} | values)
        scene = await served.scene(selected="a")
    assert (scene["targets"]["id"], scene["histories"], "selected" in scene) == ([], [], False)


@pytest.mark.parametrize("nonsense", ["{", '{"selected": 5}', '{"bounds": [1]}', " " * 5000 + "{}"], ids=len)
async def test_a_page_that_talks_nonsense_is_dropped(serving, nonsense):
    async with serving() as served, served.session.ws_connect("/live") as page:
        await page.send_str(nonsense)
        assert (await page.receive(timeout=10)).type is not aiohttp.WSMsgType.BINARY
        assert not served.daemon.incidents["fault"]


async def test_all_readers_together_keep_to_their_share():
    budget, steps = CpuBudget(0.1), []

    def work():
        began = time.thread_time()
        while time.thread_time() < began + 0.005:
            pass
        steps.append(time.monotonic())

    async def read():
        while True:
            async with budget.turn():
                await budget.step(work)

    readers = [asyncio.create_task(read()) for _ in range(8)]
    await until(lambda: len(steps) > 10)
    for reader in readers:
        reader.cancel()
    assert steps[10] - steps[0] > 0.4


async def test_a_radar_s_fixes_and_cloud_lie_where_its_target_is(serving):
    async with serving("radar") as served:
        for t in range(5):
            served.absorb({"id": "a", "t": t, "range": 500, "bearing": 90, "at": [10, 20]})
        scene = await served.scene(selected="a")
    np.testing.assert_allclose(scene["histories"][0]["fix"], [[510, 20]] * 5, atol=1e-3)
    posterior, cloud = scene["selected"]["posterior"], np.array(scene["selected"]["cloud"])
    assert cloud.mean(axis=0) == pytest.approx([posterior["mean"]["x"], posterior["mean"]["y"]], abs=0.3)
    assert cloud.var(axis=0) == pytest.approx(np.diag(posterior["cov"])[:2], rel=0.15)
    assert scene["sensors"] == [[10, 20]]


async def test_a_cloud_on_the_earth_is_in_degrees(serving):
    async with serving("geodetic", filter={"kind": "particle"}, targets={"capacity": 1}) as served:
        served.absorb({"id": "a", "t": 0, "lat": 60, "lon": 25})
        scene = await served.scene(selected="a")
    for place in np.mean(scene["selected"]["cloud"], axis=0), scene["targets"]["place"][0]:
        assert place == pytest.approx([25, 60], abs=1e-4)


async def test_a_camera_s_detections_are_centres_and_sizes(serving):
    async with serving("camera") as served:
        assert "detections" not in await served.scene()
        served.absorb({"t": 0, "detections": [{"left": 100, "top": 200, "width": 40, "height": 80}]})
        np.testing.assert_allclose((await served.scene())["detections"], [[120, 240, 40, 80]])
