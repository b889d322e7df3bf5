"""Headless Chromium, and a page in it that notes its errors and requests."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

from tests.conftest import skip_outside_ci

FLAGS = [f"--disable-{flag}" for flag in ("gpu", "quic", "background-networking", "component-update", "sync")]


def find_chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser") or skip_outside_ci("needs Chromium")


@asynccontextmanager
async def chromium():
    program = find_chromium()
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=FLAGS)
        try:
            yield browser
        finally:
            await browser.close()


async def open_page(browser, url, width=1280, height=800, **options):
    """The page has `errors`, and `requests` with the URL of each, sockets included."""
    page = await browser.new_page(viewport={"width": width, "height": height}, **options)
    page.errors, page.requests = [], []
    page.on("console", lambda message: message.type in ("error", "warning") and page.errors.append(message.text))
    page.on("pageerror", lambda error: page.errors.append(error.stack))
    page.on("request", lambda request: page.requests.append(request.url))
    page.on("websocket", lambda socket: page.requests.append(socket.url))
    await page.goto(url)
    return page
