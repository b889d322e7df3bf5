"""The live page, in headless Chromium."""

import asyncio
import io
import json
import re
import signal
import time

import numpy as np
import pytest
import pytest_asyncio
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from matplotlib.image import imread, imsave
from playwright.async_api import expect

from tests.browser import chromium, open_page
from tests.service import service, until, variant
from tests.support import TRACKERD, example, free_port

pytestmark = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=30_000)

HOSTILE = "<img src=x onerror=alert(1)>=1+1"
FIRST_COLOUR, SECOND_COLOUR = (0x25, 0x63, 0xEB), (0xE8, 0x59, 0x0C)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with chromium() as launched:
        yield launched


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def url(port):
    return f"http://127.0.0.1:{port}/"


async def pixels(page, colour, selector="#stage", tolerance=4):
    """The x and y of each pixel of this colour, once there are some."""
    async with asyncio.timeout(30):
        while True:
            shot = await page.locator(selector).first.screenshot()
            found = np.argwhere((abs(255 * imread(io.BytesIO(shot))[..., :3] - colour) <= tolerance).all(axis=2))
            if len(found):
                return found[:, ::-1]


async def click_on_map(page, place):
    await page.locator("#stage").click(position=dict(zip("xy", map(float, place), strict=True)))


def fact(page, term):
    return page.locator("#facts div", has=page.get_by_text(term, exact=True)).locator("dd")


async def finish(page, *origins):
    assert page.errors == []
    assert [each for each in page.requests if not re.sub("^ws", "http", each).startswith(origins)] == []
    await page.close()


async def test_the_demo_s_targets_appear_move_and_can_be_selected(browser):
    demo = await asyncio.create_subprocess_exec(*TRACKERD, "demo", stdout=asyncio.subprocess.PIPE)
    try:
        url = (await asyncio.wait_for(demo.stdout.readline(), 300)).decode().split()[-1]
        assert url.startswith("http://127.0.0.1:")
        page = await open_page(browser, url)
        await expect(page.locator("#targets .row")).to_have_count(8)
        await expect(page.locator("#legend")).to_contain_text("zone")
        first = np.median(await pixels(page, FIRST_COLOUR), axis=0)
        async with asyncio.timeout(30):
            while np.hypot(*np.median(await pixels(page, FIRST_COLOUR), axis=0) - first) < 15:
                await asyncio.sleep(0.2)
        await page.get_by_role("button", name="Curlew").click()
        await expect(page.locator("#selected")).to_have_text("Curlew")
        await expect(fact(page, "95% in 5 s")).to_contain_text(" m")
        await expect(page.locator("details", has_text="sensors.fix.std")).to_contain_text(re.compile(r"[78]\.\d+ ± 0"))
        await pixels(page, FIRST_COLOUR, "#parameters")
        await expect(page.locator("#figures dd").nth(1)).to_have_text(re.compile(r"^[6-9]\d$"))
        await page.keyboard.press("Escape")
        await expect(page.locator("#details")).to_be_hidden()
        await page.set_viewport_size({"width": 360, "height": 740})
        await pixels(page, FIRST_COLOUR)
        assert await page.evaluate("document.documentElement.scrollWidth") == 360
        await finish(page, url)
    finally:
        demo.terminate()
        await demo.communicate()


async def test_hostile_names_stay_text_and_the_page_outlasts_reloads_and_restarts(
    browser, mosquitto, tmp_path, port, url
):
    address, zone = mosquitto.start(), f"\n[zones.{json.dumps(HOSTILE)}]\nx = 0\ny = 0\nradius = 50\n"
    config, options = variant(tmp_path, "plane", zone), ("--http", port, "--no-learning")
    async with service(address, config, *options) as (process, user):
        page = await open_page(browser, url)
        await expect(page.locator("#notice")).to_contain_text("Waiting")
        await user.send([{"id": HOSTILE, "t": 1, "x": -20, "y": 20}, {"id": "b", "t": 1, "x": 20, "y": -20}])
        await user.send(b"nonsense")
        await expect(page.locator("#outcomes .refused")).to_contain_text("unreadable")
        north_west, south_east = [np.median(await pixels(page, each), axis=0) for each in (FIRST_COLOUR, SECOND_COLOUR)]
        assert (north_west < south_east).all()
        await click_on_map(page, north_west)
        await expect(page.locator("#selected")).to_have_text(HOSTILE)
        await expect(page.locator("#chances .row").first).to_have_text(HOSTILE + "100%")
        await expect(page.locator("#targets")).to_contain_text(HOSTILE)
        assert await page.locator("img").count() == 1
        config.write_text(config.read_text().replace("[10]", "[20]"))
        process.send_signal(signal.SIGHUP)
        await expect(fact(page, "95% in 20 s")).to_be_visible()
        assert page.errors == []
        process.terminate()
        assert await asyncio.wait_for(process.wait(), 10) == 0
    await expect(page.locator("#status")).to_have_text("Reconnecting")
    loads = page.requests.count(url + "static/js/main.js")
    async with service(address, config, *options) as (_, user):
        await user.send({"id": HOSTILE, "t": 2, "x": -20, "y": 20})
        await expect(fact(page, "observations")).to_have_text("2")
        await expect(page.locator("#status")).to_have_text("Live")
        assert page.requests.count(url + "static/js/main.js") == loads
        page.errors = [each for each in page.errors if "ERR_CONNECTION" not in each]
        await finish(page, url)


async def test_a_map_behind_a_token_has_tiles_and_spans_the_antimeridian(browser, mosquitto, tmp_path, port, url):
    referrers, tile = [], io.BytesIO()
    imsave(tile, np.full((256, 256, 3), 0.9), format="png")

    async def send_tile(request):
        referrers.append(request.headers.get("Referer"))
        return web.Response(body=tile.getvalue(), content_type="image/png")

    application = web.Application()
    application.add_routes([web.get("/{z}/{x}/{y}.png", send_tile)])
    (tmp_path / "token").write_text(token := "a token with spaces & signs")
    async with Server(application) as tiles:
        origin = f"http://127.0.0.1:{tiles.port}/"
        more = f'[service]\ntiles = "{origin}{{z}}/{{x}}/{{y}}.png"\ntiles_credit = "{HOSTILE}"\ntoken_file = "token"\n'
        options = "--http", port, "--no-learning"
        async with service(mosquitto.start(), variant(tmp_path, "ships", more), *options) as (_, user):
            for t in range(20):
                fixes = {"lat": [-17, -17.001], "lon": [179.999, -179.999 + 4.7e-5 * t], "speed": [0, 5], "course": 90}
                await user.send({"id": ["moored", "sailing"], "t": t} | fixes)
            page = await open_page(browser, url)
            assert "401" in page.errors.pop()
            await page.get_by_label("token").fill(token)
            await page.keyboard.press("Enter")
            await expect(page.locator("#legend")).to_contain_text("cruising")
            await page.evaluate("document.getElementById('legend').style.visibility = 'hidden'")
            west, east = [np.median(await pixels(page, each), axis=0) for each in (FIRST_COLOUR, SECOND_COLOUR)]
            assert 100 < east[0] - west[0] < 700
            assert (east - west)[1] / (east - west)[0] == pytest.approx(
                0.001 / 0.00289 / np.cos(np.radians(17)), abs=0.05
            )
            await click_on_map(page, west)
            await expect(fact(page, "lon")).to_have_text("179.999000°")
            await expect(page.locator("#chances")).to_contain_text("stopped")
            await expect(page.locator(".leaflet-control-attribution")).to_have_text(HOSTILE)
            await until(lambda: referrers)
            assert set(referrers) == {url}
            assert "token" not in page.url
            await finish(page, url, origin, "data:")


async def test_a_plan_lies_under_the_particle_cloud(browser, mosquitto, tmp_path, port, url):
    imsave(tmp_path / "floor.png", np.tile([1.0, 1.0, 0.0], (10, 10, 1)))
    config = variant(tmp_path, "radar", '[service]\nplan = "floor.png"\nplan_bounds = [[0, 100], [0, 50]]\n')
    async with service(mosquitto.start(), config, "--http", port) as (_, user):
        await user.send({"id": "a", "t": 0, "range": np.hypot(75, 40), "bearing": np.degrees(np.arctan2(75, 40))})
        page = await open_page(browser, url)
        alone, plan = await pixels(page, FIRST_COLOUR), await pixels(page, (255, 255, 0))
        share = (np.median(alone, axis=0) - plan.min(axis=0)) / np.ptp(plan, axis=0)
        assert share == pytest.approx([0.75, 0.2], abs=0.02)
        await click_on_map(page, np.median(alone, axis=0))
        await expect(page.locator("#legend")).to_contain_text("particle")
        cloud = await pixels(page, FIRST_COLOUR, tolerance=40)
        assert len(cloud) > 5 * len(alone)
        await page.get_by_role("button", name="Follow").click()
        await expect(page.locator("#stage img")).not_to_have_css("width", f"{np.ptp(plan[:, 0]) + 1}px")
        await finish(page, url)


async def test_a_camera_s_y_runs_down(browser, mosquitto, tmp_path, port, url):
    config = variant(tmp_path, "camera", "[targets]\nlost_seconds = 600\n")
    async with service(mosquitto.start(), config, "--http", port, "--no-learning") as (_, user):
        page = await open_page(browser, url)
        for frame in range(8):
            await user.send({"t": frame / 25, "detections": [{"left": 100, "top": 50, "width": 400, "height": 200}]})
        await expect(page.locator("#targets .row")).to_have_count(1)
        box = await pixels(page, FIRST_COLOUR, tolerance=40)
        assert (box.max(axis=0) < [400, 330]).all()
        assert np.divide(*np.ptp(box, axis=0)) == pytest.approx(2, abs=0.1)
        await finish(page, url)


@pytest.mark.parametrize(
    ("name", "values", "colours"),
    [
        ("walk", {"x": [0, 0, 0, 0, 6, 6, 6, 6]}, [FIRST_COLOUR]),
        (
            "regimes",
            {"y": [0, 0, 0, 0, 2, 2, 2, 2]},
            [0.75 * np.array(each) + 64 for each in (FIRST_COLOUR, SECOND_COLOUR)],
        ),
    ],
)
async def test_a_model_with_no_map_is_charted_over_time(browser, mosquitto, port, url, name, values, colours):
    async with service(mosquitto.start(), example(name), "--http", port) as (_, user):
        await user.send({"id": HOSTILE, "t": [*range(8)]} | values)
        page = await open_page(browser, url)
        await page.locator(".card").get_by_text(HOSTILE).click()
        await expect(fact(page, "observations")).to_have_text("8")
        early, *late = [await pixels(page, colour, ".card canvas", 20) for colour in colours]
        if late:
            assert early[:, 0].mean() < 400 < late[0][:, 0].mean()
        else:
            assert early[early[:, 0] < 300, 1].min() > early[early[:, 0] > 700, 1].max()
        await finish(page, url)


async def test_a_crowd_stays_fluid_and_what_is_left_out_is_said(browser, mosquitto, port, url):
    async with service(mosquitto.start(), example("plane"), "--http", port, "--no-learning") as (_, user):
        x, y = np.random.default_rng(0).uniform(0, 10_000, (2, 6000)).tolist()
        await user.send({"id": [*range(6000)], "t": time.time(), "x": x, "y": y})
        page = await open_page(browser, url)
        await expect(page.locator("#notice")).to_contain_text("5,000 of the 6,000")
        # The page's own processor time, since the machine may be busy.
        profiler = await page.context.new_cdp_session(page)
        await profiler.send("Performance.enable", {"timeDomain": "threadTicks"})
        await page.mouse.move(400, 400)
        await page.mouse.down()
        for step in range(30):
            await page.mouse.move(400 + 4 * step, 400)
            await page.evaluate("new Promise(requestAnimationFrame)")
        await page.mouse.up()
        metrics = {each["name"]: each["value"] for each in (await profiler.send("Performance.getMetrics"))["metrics"]}
        print(f"{metrics['TaskDuration'] / 30 * 1000:.1f} ms for each frame of a drag")
        assert metrics["TaskDuration"] / 30 < 0.033
        await page.get_by_role("button", name="Zoom in").click()
        await expect(page.locator("#notice")).to_be_hidden()
        await page.get_by_role("searchbox").fill(farthest := str(np.argmax(np.add(x, y))))
        await page.keyboard.press("Enter")
        await expect(fact(page, "x")).to_contain_text(f"{x[int(farthest)]:.1f}")
        await finish(page, url)
