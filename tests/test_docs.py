import re
import shlex

import pytest

from tests.support import ROOT, trackerd
from tracker import Outcome, Tracker
from tracker.config import schema

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") or page.stem == "diagnosing"], ids=lambda page: page.name
)
def test_snippets_and_file_commands_run(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    for snippet in blocks(page, "python"):
        exec(snippet, {})
    for line in re.findall(
        r"^trackerd ((?:init examples|simulate|replay|smooth|fit|diagnose)\b[^>#\n]*)",
        "".join(blocks(page, "sh")),
        re.MULTILINE,
    ):
        assert trackerd(*shlex.split(line)).returncode == 0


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
