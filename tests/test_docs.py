import asyncio
import re
import shlex
import sys

import pytest

from tests.service import service
from tests.support import ROOT, example, trackerd
from tracker import Outcome, Tracker
from tracker.config import schema

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def needs_a_daemon(snippet):
    return "subscribe(" in snippet


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") or page.stem == "diagnosing"], ids=lambda page: page.name
)
def test_snippets_and_file_commands_run(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    for snippet in blocks(page, "python"):
        if not needs_a_daemon(snippet):
            exec(snippet, {})
    for line in re.findall(
        r"^trackerd ((?:init examples|simulate|replay|smooth|fit|diagnose|score|schema)\b[^>#\n]*)",
        "".join(blocks(page, "sh")),
        re.MULTILINE,
    ):
        assert trackerd(*shlex.split(line)).returncode == 0


async def test_each_subscriber_is_at_most_ten_lines_and_hears_a_daemon(broker):
    subscribers = [snippet for page in PAGES for snippet in blocks(page, "python") if needs_a_daemon(snippet)]
    assert subscribers
    async with service(broker, example("plane"), "--no-learning") as (_, user):
        await user.send({"id": "early", "t": 1, "x": 3.2525, "y": 4})
        for number, snippet in enumerate(subscribers):
            assert len(snippet.splitlines()) <= 10
            program, count = re.subn(r"mqtt://[\w.:]+", str(broker), snippet)
            assert count == 1, "a subscriber names its broker, so that it can be pointed at the test's"
            process = await asyncio.create_subprocess_exec(
                sys.executable, "-uc", program, stdout=asyncio.subprocess.PIPE
            )
            try:
                async with asyncio.timeout(30):
                    assert re.match(rb"early .*'x': 3\.25", await process.stdout.readline())
                    await user.send({"id": f"late{number}", "t": 2, "x": 5, "y": 6})
                    await process.stdout.readuntil(b"late%d started" % number)
            finally:
                process.kill()
                await process.wait()


@pytest.mark.parametrize(
    "text", [text for page in PAGES for text in blocks(page, "toml")], ids=lambda text: text.split('"')[1]
)
def test_each_config_makes_a_tracker(text, tmp_path):
    (tmp_path / "config.toml").write_text(text)
    assert Tracker.from_config(tmp_path / "config.toml").model.params


def test_every_config_key_and_outcome_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    keys = {key for section in (*schema.Section.__subclasses__(), schema.Motion) for key in section.model_fields}
    assert not [key for key in keys if not re.search(rf"[`.[]{key}[`.\] ]", text)]
    text = (ROOT / "docs" / "messages.md").read_text()
    assert not [outcome for outcome in Outcome if f"`{outcome.name.lower()}`" not in text]
