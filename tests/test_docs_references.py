"""What the manual's prose names exists, and what exists is in the manual."""

import re
import shlex
import tomllib
from importlib.util import find_spec
from typing import get_args, get_origin

import click
import pytest
from pydantic import BaseModel

from engine.models.motions import MOTIONS
from engine.models.sensors import SENSORS
from tests.manual import ONLY_CHECKED, check_without_running
from tests.pages import PAGES, quoted
from tests.support import ROOT
from tracker import Outcome, messages
from tracker.cli.commands import trackerd
from tracker.config.presets import preset_names
from tracker.config.schema import Config, Mode, Motion, Sensor, Start

each_page = pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)

_FOREIGN_OPTIONS = {"--cpus"}
"""Docker's."""
_MODELS_TABLES = {"motion": Motion, "start": Start, "sensors.<name>": Sensor}
_FOLDERS = "benchmarks", "deploy", "docs", "engine", "examples", "requirements", "tests", "tracker", ".ci"


def options_of(command):
    return [each for each in command.params if isinstance(each, click.Option)]


def flags_of(command):
    return {"--help", *(flag for option in options_of(command) for flag in option.opts)}


def flags_in(text):
    return {*re.findall(r"(?<![\w-])--[a-z][a-z-]*", text)}


def config_keys(model=Config, above=""):
    """Each key's field by its whole name, with `<name>` for a table that the user names."""
    keys = {}
    for name, field in model.model_fields.items():
        tables = list(tables_in(field.annotation, f"{above}{name}."))
        keys |= config_keys(*tables[0]) if tables else {above + name: field}
    return keys


def is_known(key, keys):
    """A motion or a sensor may add keys of its own to a table that the schema leaves open."""
    table = key.rpartition(".")[0]
    return key in keys or (table in _MODELS_TABLES and _MODELS_TABLES[table].model_config["extra"] == "allow")


def tables_in(annotation, path):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation, path
    for part in get_args(annotation):
        yield from tables_in(part, path + "<name>." * (get_origin(annotation) is dict))


def documented_defaults(rows, column):
    """By each name in that column, its default where that is given as code, and otherwise None."""
    defaults = {}
    for row in (row for row in rows if column in row and "default" in row):
        names = [each.split()[0] for each in quoted(row[column])]
        exact = re.fullmatch(r"`[^`]+`(, `[^`]+`)*", row["default"])
        values = [tomllib.loads(f"v = {each}")["v"] for each in quoted(row["default"])] if exact else None
        defaults |= zip(names, values or [None] * len(names), strict=True)
    return defaults


@each_page
def test_links_lead_somewhere(page):
    anchors = {each.path: {section.anchor for section in each.sections} for each in PAGES.values()}
    for link in page.links:
        file, _, anchor = link.partition("#")
        target = (page.path.parent / file).resolve() if file else page.path
        assert target.exists(), link
        assert not anchor or anchor in anchors[target], link


def test_the_readme_lists_every_page():
    assert {f"docs/{name}.md" for name in PAGES.keys() - {"README"}} <= {*PAGES["README"].links}


def test_the_pages_that_other_files_name_exist():
    files = [path for folder in _FOLDERS for path in (ROOT / folder).rglob("*") if path.suffix != ".pyc"]
    for path in filter(lambda each: each.is_file(), files):
        for name in re.findall(rb"docs/([\w-]+)\.md", path.read_bytes()):
            assert name.decode() in PAGES, path


@each_page
def test_paths_in_the_prose_exist(page):
    for text in page.code:
        if re.fullmatch(rf"({'|'.join(_FOLDERS)})/([\w/@-]*(\.\w+|/))?|\.ci/run", text):
            assert (ROOT / text).exists(), text


@each_page
def test_commands_in_the_prose_exist(page):
    any_flag = {flag for command in trackerd.commands.values() for flag in flags_of(command)}
    for text in page.code:
        program, *rest = text.split()
        if program == "trackerd" and rest and rest[0] != "COMMAND":
            assert flags_in(text) <= flags_of(trackerd.commands[rest[0]]), text
        elif program.startswith("--"):
            assert flags_in(text) <= any_flag | _FOREIGN_OPTIONS, text
        elif program in ONLY_CHECKED and rest:
            check_without_running(text)
        elif program == "python" and rest and "…" not in text:
            assert rest[0] == "-m", text
            assert find_spec(rest[1]), text


def test_the_tests_that_the_prose_selects_exist():
    names = " ".join(
        name for path in (ROOT / "tests").glob("test_*.py") for name in re.findall(r"def (test_\w+)", path.read_text())
    )
    selections = [text for page in PAGES.values() for text in page.code if text.startswith("make test ARGS=")]
    assert selections
    for text in selections:
        arguments = shlex.split(shlex.split(text)[2].removeprefix("ARGS="))
        for word in arguments[arguments.index("-k") + 1].split(" or "):
            assert word in names, text


@pytest.mark.parametrize("name", trackerd.commands)
def test_each_option_is_documented_with_its_default(name):
    command, own, shared = trackerd.commands[name], *map(PAGES["commands"].section, (f"`{name}`", "Shared options"))
    named = flags_in(" ".join(own.code + shared.code))
    assert not [option.opts for option in options_of(command) if not named & {*option.opts}]
    defaults = {flag: option.default for option in options_of(command) for flag in option.opts}
    for flag, default in documented_defaults(own.rows, "option").items():
        assert flag in defaults
        assert default in (None, defaults[flag]), flag


def test_the_config_reference_has_every_key_with_its_default():
    documented = {}
    for section in PAGES["config"].sections:
        table = f"{section.title.strip('`[]')}." if section.title.startswith("`[") else ""
        documented |= {table + key: default for key, default in documented_defaults(section.rows, "key").items()}
    # The keys that a motion and its modes share stand under one of the two.
    keys = config_keys()
    for shared in Mode.model_fields:
        del keys[f"modes.<name>.{shared}" if f"motion.{shared}" in documented else f"motion.{shared}"]
    assert not keys.keys() - documented.keys()
    assert not [key for key in documented if not is_known(key, keys)]
    # Where the schema has none, the default depends on the model, and the page gives it in words.
    assert {key: documented[key] for key in keys} == {
        key: None if field.is_required() or field.default in (None, "", [], {}) else field.default
        for key, field in keys.items()
    }


@each_page
def test_config_keys_in_the_prose_exist(page):
    keys = config_keys()
    tables = {key.partition(".")[0] for key in keys if "." in key}
    for text in page.code:
        if (key := re.match(r"(\w+)\.(?!toml|json|py)\w+(?= =|$)", text)) and key[1] in tables:
            assert is_known(key[0], keys), text


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("config", [*MOTIONS, *SENSORS]),
        ("choosing-a-model", preset_names("models")),
        ("feeds", preset_names("feeds")),
        ("messages", [outcome.name.lower() for outcome in Outcome]),
        *(
            ("messages", [*getattr(messages, kind).model_fields])
            for kind in ("Observation", "Scan", "Posterior", "Prediction", "Event", "Model")
        ),
    ],
)
def test_models_presets_outcomes_and_fields_are_documented(page, names):
    assert not {*names} - {*PAGES[page].code}
