"""The types of the command line's values, and the options that several commands share."""

import math
from pathlib import Path
from typing import Any

import click

from tracker.cli.outputs import FORMATS
from tracker.config.examples import advice_if_example
from tracker.errors import TrackerError
from tracker.extras import require_extra


class Number(click.FloatRange):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not finite.", param, ctx)
        return number


class BurnIn(click.IntRange):
    name = "N|auto"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return "auto" if str(value).lower() == "auto" else super().convert(value, param, ctx)


class _Existing(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if advice := advice_if_example(Path(value)):
            self.fail(f"{value} does not exist{advice}", param, ctx)
        return super().convert(value, param, ctx)


class _Picture(click.Path):
    ENDINGS = ".png", ".svg", ".pdf"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if Path(value).suffix.lower() not in self.ENDINGS:
            raise TrackerError(f"--plot: expected a name that ends in {', '.join(self.ENDINGS)}, got {value!r}")
        require_extra("plot", "matplotlib", "--plot")
        return super().convert(value, param, ctx)


POSITIVE = Number(min=0, min_open=True)
FILE = _Existing(exists=True, dir_okay=False, path_type=Path)
INPUT = _Existing(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, readable=False, allow_dash=True, path_type=Path)
PICTURE = _Picture(dir_okay=False, readable=False, path_type=Path)

config = click.argument("config", type=FILE)
files = click.argument("files", type=INPUT, nargs=-1, required=True)
no_learning = click.option("--no-learning", is_flag=True, help="Keep the config's parameters as they are.")
output = click.option("--output", "-o", type=NEW_FILE, help="Write here, and not to stdout.")
force = click.option("--force", is_flag=True, help="Replace files that exist.")
format = click.option(
    "--format", type=click.Choice(FORMATS, case_sensitive=False), help="[default: as the output's name ends, or jsonl]"
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the figures as one JSON object.")
listen_at = click.option(
    "--broker", metavar="URL", help="Where to listen.  [default: the config's, or mqtt://127.0.0.1]"
)
seconds = click.option("--seconds", type=POSITIVE, help="Stop after this long, and not only at Ctrl-C.")
