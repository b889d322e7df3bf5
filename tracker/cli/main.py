"""The command line, and the one place where an error becomes a line on stderr."""

import atexit
import gc
import io
import logging
import math
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from tracker.errors import TrackerError

if TYPE_CHECKING:
    from tracker.config.schema import Config


class _Number(click.FloatRange):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not finite.", param, ctx)
        return number


class _BurnIn(click.IntRange):
    name = "N|auto"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return "auto" if str(value).lower() == "auto" else super().convert(value, param, ctx)


def _in_a_folder(text: str) -> Path:
    """Refused now, and not after the work."""
    if (path := Path(text)).is_dir() or not path.parent.is_dir():
        raise click.BadParameter(f"{text} is a folder" if path.is_dir() else f"there is no folder {path.parent}")
    return path


def _picture(text: str) -> Path:
    if (path := _in_a_folder(text)).suffix.lower() not in _PICTURES:
        raise TrackerError(f"--plot: expected a name that ends in {', '.join(_PICTURES)}, got {path.name!r}")
    if not find_spec("matplotlib"):
        raise TrackerError("--plot needs the extra `plot`: pip install matplotlib")
    return path


_PICTURES = ".png", ".svg", ".pdf"
_PICTURE = click.types.FuncParamType(_picture)
_NEW_FILE = click.types.FuncParamType(_in_a_folder)
_NEW_FILE.name = _PICTURE.name = "file"
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_INPUT = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
_FORMATS = "jsonl", "csv", "geojson"
_POSITIVE = _Number(min=0, min_open=True)
_config = click.argument("config", type=_FILE)
_no_learning = click.option("--no-learning", is_flag=True, help="Keep the config's parameters as they are.")
_files = click.argument("files", type=_INPUT, nargs=-1, required=True)
_output = click.option("--output", "-o", type=_NEW_FILE, help="Write here, and not to stdout.")
_format = click.option(
    "--format", type=click.Choice(_FORMATS, case_sensitive=False), help="[default: as the output's name ends, or jsonl]"
)
_where = click.option("--broker", metavar="URL", help="Where to listen.  [default: the config's, or mqtt://127.0.0.1]")
_seconds = click.option("--seconds", type=_POSITIVE, help="Stop after this long, and not only at Ctrl-C.")


def _spare(output: Path | None, force: bool) -> None:
    if output and output.exists() and not force:
        raise TrackerError(f"{output} exists; pass --force to replace it")


def _open_output(inputs: list[Path], output: Path | None, format: str | None) -> tuple[BinaryIO, str]:
    if not output or str(output) == "-":
        return sys.stdout.buffer, format or "jsonl"
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise TrackerError(f"--output: {output} is also an input")
    ending = output.suffix[1:].lower()
    # Lazily, so that an earlier result outlasts an input that cannot be read.
    file: Any = click.get_current_context().with_resource(click.open_file(output, "wb", lazy=True))
    return file, format or (ending if ending in _FORMATS else "jsonl")


def _load(path: Path, no_learning: bool = False) -> "Config":
    from tracker.config.load import load_config, naming

    config = load_config(path, learning=not no_learning)
    click.get_current_context().with_resource(naming(path))
    return config


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="trackerd")
def trackerd() -> None:
    """A streaming tracker that tunes itself."""


@trackerd.command()
@click.option("--seconds", type=_POSITIVE, help="Stop after tracking for this long.")
@click.option("--http", metavar="HOST:PORT", help="Serve the live page here.  [default: a free port on loopback]")
def demo(seconds: float | None, http: str | None) -> None:
    """Watch simulated targets being tracked, and their noise being learned."""
    from tracker.cli.demo import run_demo

    run_demo(seconds, http)


@trackerd.command()
@_config
@click.option(
    "--broker",
    metavar="URL",
    help="mqtt://HOST:PORT, or mqtts, ws, wss; nats://HOST,HOST to join a cluster. By default, an embedded one.",
)
@click.option(
    "--state-dir", metavar="DIR", help="Keep the journal and checkpoints here.  [default: the user's state folder]"
)
@click.option("--http", metavar="HOST:PORT", help="Serve the live page and /metrics; with only a port, on loopback.")
@click.option("--log-format", type=click.Choice(["text", "json"], case_sensitive=False))
@_no_learning
def run(config: Path, no_learning: bool, **service: str | None) -> None:
    """Track the observations that arrive on MQTT, until SIGTERM or Ctrl-C. SIGHUP reloads the config."""
    from tracker.cli.serve import serve
    from tracker.config.load import load_config, naming

    def load() -> "Config":
        return load_config(config, learning=not no_learning).serving(**service)

    loaded = load()
    with naming(config):
        serve(loaded, load)


@trackerd.command("server-config")
@_config
def server_config(config: Path) -> None:
    """Print what each NATS server's config must hold for this tracker's workers."""
    from tracker.cluster.plan import Plan
    from tracker.config.load import load_config, naming

    loaded = load_config(config)
    with naming(config):
        click.echo(Plan(loaded).server_config(), nl=False)


@trackerd.command()
@click.argument("file", type=_INPUT, required=False)
@click.option("--topic", help="Listen to this topic, with + and # as in MQTT, in place of a file.")
@click.option("--broker", metavar="URL", help="Where to listen.  [default: mqtt://127.0.0.1]")
@click.option("--seconds", type=_POSITIVE, default=20.0, help="How long to listen.")
@click.option("--output", "-o", type=_NEW_FILE, help="Write the config here, and not to stdout.")
@click.option("--force", is_flag=True, help="Replace that file if it exists.")
@click.option("--name", help="The tracker's.  [default: from the file's or the topic's]")
@click.option("--model", metavar="PRESET", help="Such as ships, land, aircraft, flat, uwb, ble or harbour.")
@click.option("--field", "fields", multiple=True, metavar="NAME=FIELD", help="Such as id=plate, t=date,time or speed=.")
@click.option("--unit", "units", multiple=True, metavar="NAME=UNIT", help="Such as speed=knots, alt=ft or t=ms.")
@click.option("--date-order", type=click.Choice(["day-first", "month-first"], case_sensitive=False))
@click.option("--time-zone", metavar="ZONE", help="Of times that name none, such as Europe/Paris.  [default: UTC]")
def init(
    file: Path | None,
    topic: str | None,
    broker: str | None,
    seconds: float,
    output: Path | None,
    force: bool,
    **told: Any,
) -> None:
    """Propose a config for a file or a live topic, and say what was guessed."""
    if bool(file) == bool(topic) or (file and broker):
        raise click.UsageError("expected either a FILE, or --topic with --broker")
    _spare(output, force)
    from tracker.cli.init import run_init

    run_init(file, topic, broker, seconds, output, **told)


@trackerd.command()
@_config
@click.argument("sample", type=_INPUT, required=False)
@click.option("--rows", type=click.IntRange(0), default=20, help="How many of the sample's to show.")
def check(config: Path, sample: Path | None, rows: int) -> None:
    """Explain a config: its model, the memory that it needs, its feed, and how a sample file would be read."""
    loaded = _load(config)
    from tracker.cli.check import run_check

    run_check(loaded, sample, rows)


@trackerd.command()
@_config
@_files
@_no_learning
@_output
@_format
@click.option("--events", type=_NEW_FILE, help="Write the events here as JSON Lines.")
@click.option("--broker", metavar="URL", help="Publish the files' observations to this broker, and track nothing.")
@click.option("--speed", type=_Number(min=0), help="Times real time, with --broker; 0 is at once.  [default: 1]")
def replay(
    config: Path, files: tuple[Path, ...], no_learning: bool, broker: str | None, speed: float | None, **where: Any
) -> None:
    """Track the observations in CSV, JSON, GPX or captured files (- is stdin), and print each posterior."""
    if any(where.values()) if broker else speed is not None:
        raise click.UsageError("--speed goes with --broker, and --output, --format and --events without it")
    loaded = _load(config, no_learning)
    if broker:
        from tracker.cli.playback import run_playback

        run_playback(loaded, files, broker, 1.0 if speed is None else speed)
    else:
        from tracker import recordings

        events = where.pop("events")
        noted = _open_output([config, *files], events, None)[0] if events else None
        recordings.replay(loaded, files, *_open_output([config, *files], **where), noted)


@trackerd.command()
@_config
@_files
@_no_learning
@_output
@_format
def smooth(config: Path, files: tuple[Path, ...], no_learning: bool, **where: Any) -> None:
    """Print each target's state at each of its times, given all its observations in the files."""
    loaded = _load(config, no_learning)
    from tracker.cli.smooth import run_smooth

    run_smooth(loaded, files, *_open_output([config, *files], **where))


@trackerd.command()
@_config
@_files
@click.option("--write", "-o", type=_NEW_FILE, help="Write the config with the fitted values here, for `run`.")
@click.option("--restarts", type=click.IntRange(0, 10_000), help="For an HMM, further starts at random.  [default: 8]")
@click.option("--seed", type=click.IntRange(0), default=0, help="Of those starts.")
@click.option("--prior", type=_Number(min=0), default=0.0, help="Count the config's values as so many observations.")
@click.option(
    "--burn-in", type=_BurnIn(0), default=0, help="Leave each target's first N unscored; auto is the forgetting time."
)
@click.option("--drop-outliers", is_flag=True, help="Leave out what a live refit would.")
@click.option("--iterations", type=click.IntRange(0), default=1000, help="At most, from each start.")
@click.option("--plain", is_flag=True, help="Take plain EM steps, from the config alone.")
def fit(config: Path, files: tuple[Path, ...], write: Path | None, plain: bool, **options: Any) -> None:
    """Print the parameters of greatest likelihood for the observations in the files."""
    loaded = _load(config, True)
    from tracker.cli.fit import run_fit

    run_fit(loaded, config, files, write, options | {"accelerate": not plain})


@trackerd.command()
@_config
@click.argument("files", type=_INPUT, nargs=-1)
@click.option("--plot", type=_PICTURE, help="Draw the findings here, as .png, .svg or .pdf.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as one JSON object.")
def diagnose(config: Path, files: tuple[Path, ...], plot: Path | None, as_json: bool) -> None:
    """Say how fast a model forgets its start, and whether it fits the observations in the files."""
    loaded = _load(config, True)
    from tracker.cli.diagnose import run_diagnose

    run_diagnose(loaded, files, plot, as_json)


@trackerd.command()
@_config
@click.option("--targets", type=click.IntRange(1, 10_000_000), default=10, help="How many targets.")
@click.option("--rate", type=_POSITIVE, default=1.0, help="Observations a second from each, or scans a second.")
@click.option("--duration", type=_POSITIVE, default=60.0, help="Seconds to simulate.")
@click.option("--noise", multiple=True, metavar="[VALUE=]STD", help="True sensor noise, in place of the config's.")
@click.option("--process-noise", type=_Number(min=0), help="True motion.noise, in place of the config's.")
@click.option("--detection", type=_Number(0, 1), help="In scans, the true chance of detection.")
@click.option("--clutter", type=_Number(min=0), help="In scans, the true density of false detections.")
@click.option("--seed", type=click.IntRange(0), default=0, help="The same seed gives the same targets.")
@click.option("--extent", type=_Number(min=0), default=2000.0, help="Side in metres of the square where targets start.")
@click.option(
    "--centre", type=(_Number(-90, 90), _Number(-180, 180)), default=(45, -30), metavar="LAT LON", help="Its middle."
)
@click.option(
    "--start", type=_Number(min=0), help="First stamp; 0 in a file and now on a broker. The past is sent at once."
)
@click.option("--broker", metavar="URL", help="Publish to this broker, in real time.")
@click.option("--output", "-o", type=click.File("wb"), help="Write the observations here, and not to stdout.")
@click.option("--truth", type=click.File("wb"), help="Write the true states here as JSON Lines.")
def simulate(config: Path, broker: str | None, output: BinaryIO | None, truth: BinaryIO | None, **scene: Any) -> None:
    """Draw targets, or scans of targets that cross in clutter, from a config's own model."""
    from tracker.cli.simulate import run_simulation

    run_simulation(_load(config), broker, output or (None if broker else sys.stdout.buffer), truth, **scene)


@trackerd.command()
@click.argument("tracker")
@_where
@click.option("--id", "ids", multiple=True, help="Only this target; may be given again.")
@click.option("--only", type=click.Choice(["posteriors", "events"], case_sensitive=False))
@_seconds
def watch(tracker: str, **options: Any) -> None:
    """Follow a TRACKER, given by its name or its config: a live table on a terminal, and JSON Lines in a pipe."""
    from tracker.cli.watch import run_watch

    run_watch(tracker, **options)


@trackerd.command()
@click.argument("tracker", required=False)
@click.option("--topic", "topics", multiple=True, help="Record this, with + and # as in MQTT; may be given again.")
@_where
@_seconds
@click.option("--output", "-o", type=_NEW_FILE, help="Write here, gzipped if it ends in .gz, and not to stdout.")
@click.option("--force", is_flag=True, help="Replace that file if it exists.")
def record(tracker: str | None, topics: tuple[str, ...], output: Path | None, force: bool, **options: Any) -> None:
    """Write what a TRACKER listens to, or any topics, to a file that `replay` reads. TRACKER is a name or a config."""
    if not (tracker or topics):
        raise click.UsageError("expected a tracker's name or config, or --topic")
    output = None if str(output) == "-" else output
    _spare(output, force)
    from tracker.cli.record import run_record

    run_record(tracker, topics, output=output, force=force, **options)


@trackerd.command()
@click.argument("inputs", type=_INPUT, nargs=-1, required=True, metavar="[CONFIG] FILE...")
@click.option("--truth", type=_INPUT, help="The true states, in any format that `replay` reads.")
@click.option("--truth-feed", type=_FILE, help="A config whose [feed] describes that file, as `init` writes one.")
@click.option("--horizon", "horizons", type=_POSITIVE, multiple=True, help="Seconds, in place of output.horizons.")
@click.option("--anonymous", is_flag=True, help="Pair tracks with targets by place and not by id, as for scans.")
@click.option("--cutoff", type=_Number(1e-9, 1e9), default=20.0, help="Of GOSPA, in metres.")
@click.option("--max-gap", type=_Number(min=0), help="Interpolate across so many seconds.  [default: 3 usual steps]")
@_no_learning
@click.option("--plot", type=_PICTURE, help="Draw the tracks and errors here, as .png, .svg or .pdf.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as one JSON object.")
def score(inputs: tuple[Path, ...], no_learning: bool, **options: Any) -> None:
    """Track the observations in the files, and say how far off the tracks and forecasts are.

    With no CONFIG, whose name ends in .toml, the files hold posteriors, as `replay` and `watch` print them.
    """
    has_config = inputs[0].suffix.lower() == ".toml"
    if not (files := inputs[has_config:]):
        raise click.UsageError("expected a FILE of observations after the config")
    if not has_config and (no_learning or options["horizons"]):
        raise click.UsageError("--horizon and --no-learning go with a CONFIG")
    if not options["truth"] and (options["truth_feed"] or options["anonymous"]):
        raise click.UsageError("--truth-feed and --anonymous go with --truth")
    from tracker.cli.score import run_score

    run_score(_load(inputs[0], no_learning) if has_config else None, files, **options)


@trackerd.command()
@click.argument("message", required=False)
def schema(message: str | None) -> None:
    """Print the JSON Schema of observation, scan, posterior, event, model or rejected; or of all, by name."""
    import json

    from tracker.messages import json_schemas

    schemas = json_schemas()
    if message and message.lower() not in schemas:
        raise click.UsageError(f"expected one of {', '.join(schemas)}, got {message!r}")
    click.echo(json.dumps(schemas[message.lower()] if message else schemas, indent=2))


@trackerd.command("initial-state")
@click.argument("file", type=click.File("rb"))
def initial_state(file: BinaryIO) -> None:
    """Print the most likely start law of a known Markov chain, from a JSON file of observations (- for stdin)."""
    import msgspec

    from tracker.start_state import initial_state_from_file

    click.echo(msgspec.json.encode(initial_state_from_file(file)))


def _tune_process() -> None:
    # Modules stay for good, and rows form no cycles, so the collector would look through both for nothing.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Our matrices are small, and BLAS's threads spin on every core as they start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # pydantic would open every installed package's metadata.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # An id or a name may hold letters that the locale lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def main() -> None:
    _tune_process()
    logging.basicConfig(format="trackerd: %(message)s")
    logging.getLogger("tracker").setLevel(logging.INFO)
    try:
        trackerd(prog_name="trackerd", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except click.Abort:
        sys.exit(130)
    except TrackerError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error))
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        _fail(f"internal fault, {error!r:.300}; set PYTHONDEVMODE=1 to see where")


def _fail(message: str, code: int = 1) -> None:
    click.echo(f"trackerd: error: {' '.join(message.splitlines())}", err=True)
    sys.exit(code)
