"""Every fenced block of the manual runs."""

from pathlib import Path

import pytest

from tests.manual import Reader
from tests.pages import PAGES, Page


@pytest.fixture
def reader(tmp_path, monkeypatch, command):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    with Reader(tmp_path, command) as result:
        yield result


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if page.blocks])
def test_a_reader_can_follow(name, reader):
    reader.follow(PAGES[name])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```yaml\na: 1\n```", "no way to test a block"),
        ("```json\n{}\n```", "no way to test a block"),
        ("    trackerd schema", "no way to test a block"),
        ("```sh\nls\n```", "no way to test 'ls'"),
        ("```sh\ntrackerd schema | sort\n```", "no way to test"),
        ("```sh\nmake nothing\n```", "make nothing"),
        ('```sh\npip install ".[nothing]"\n```', "nothing"),
        ("```sh\nmkdir no/such/folder\n```", "no/such/folder"),
        ("```json unread.json\n{}\n```", "no command reads"),
        ('```sh\ntrackerd schema event\n```\n```json output\n{"title": "Other"}\n```', "it printed"),
    ],
)
def test_what_is_unknown_or_wrong_fails(text, complaint, reader):
    with pytest.raises(AssertionError, match=complaint):
        reader.follow(Page(Path("made-up.md"), text))


def test_the_subscriber_in_the_readme_is_at_most_ten_lines():
    (subscriber,) = (block.content for block in PAGES["README"].blocks if "subscribe(" in block.content)
    assert len(subscriber.splitlines()) <= 10
