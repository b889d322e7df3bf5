"""The commands and their options. Each imports its work only when it runs, so that `--help` answers at once."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from tracker.cli import options as shared
from tracker.cli.options import FILE, INPUT, NEW_FILE, PICTURE, POSITIVE, BurnIn, Number
from tracker.cli.outputs import STDOUT, check_outputs, format_of, open_output

if TYPE_CHECKING:
    from tracker.config.schema import Config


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
@shared.seconds
@click.option("--http", metavar="HOST:PORT", help="Serve the live page here.  [default: a free port on loopback]")
def demo(seconds: float | None, http: str | None) -> None:
    """Watch simulated targets being tracked, and their noise being learned."""
    from tracker.cli.demo import run_demo

    run_demo(seconds, http)


@trackerd.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default="examples")
@shared.force
def examples(folder: Path, force: bool) -> None:
    """Copy the example configs to a FOLDER, by default ./examples."""
    from tracker.cli.examples import run_examples

    run_examples(folder, force)


@trackerd.command()
@shared.config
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
@shared.no_learning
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
@shared.config
def server_config(config: Path) -> None:
    """Print what each NATS server's config must hold for this tracker's workers."""
    from tracker.cluster.plan import Plan

    click.echo(Plan(_load(config)).server_config(), nl=False)


@trackerd.command()
@click.argument("file", type=INPUT, required=False)
@click.option("--topic", help="Listen to this topic, with + and # as in MQTT, in place of a file.")
@click.option("--broker", metavar="URL", help="Where to listen.  [default: mqtt://127.0.0.1]")
@click.option("--seconds", type=POSITIVE, default=20.0, help="How long to listen.")
@click.option("--output", "-o", type=NEW_FILE, help="Write the config here, and not to stdout.")
@shared.force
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
    check_outputs([output], [file], force)
    from tracker.cli.init import run_init

    run_init(file, topic, broker, seconds, output, **told)


@trackerd.command()
@shared.config
@click.argument("sample", type=INPUT, required=False)
@click.option("--rows", type=click.IntRange(0), default=20, help="How many of the sample's to show.")
def check(config: Path, sample: Path | None, rows: int) -> None:
    """Explain a config: its model, the memory that it needs, its feed, and how a sample file would be read."""
    loaded = _load(config)
    from tracker.cli.check import run_check

    run_check(loaded, sample, rows)


@trackerd.command()
@shared.config
@shared.files
@shared.no_learning
@shared.output
@shared.format
@click.option("--events", type=NEW_FILE, help="Write the events here as JSON Lines.")
@shared.force
@click.option("--broker", metavar="URL", help="Publish the files' observations to this broker, and track nothing.")
@click.option("--speed", type=Number(min=0), help="Times real time, with --broker; 0 is at once.  [default: 1]")
def replay(
    config: Path,
    files: tuple[Path, ...],
    no_learning: bool,
    output: Path | None,
    format: str | None,
    events: Path | None,
    force: bool,
    broker: str | None,
    speed: float | None,
) -> None:
    """Track the observations in CSV, JSON, GPX or captured files (- is stdin), and print each posterior."""
    if (output or format or events) if broker else speed is not None:
        raise click.UsageError("--speed goes with --broker, and --output, --format and --events without it")
    check_outputs([output, events], [config, *files], force)
    loaded = _load(config, no_learning)
    if broker:
        from tracker.cli.playback import run_playback

        run_playback(loaded, files, broker, 1.0 if speed is None else speed)
    else:
        from tracker import recordings

        noted = open_output(events) if events else None
        recordings.replay(loaded, files, open_output(output), format or format_of(output), noted)


@trackerd.command()
@shared.config
@shared.files
@shared.no_learning
@shared.output
@shared.format
@shared.force
def smooth(
    config: Path, files: tuple[Path, ...], no_learning: bool, output: Path | None, format: str | None, force: bool
) -> None:
    """Print each target's state at each of its times, given all its observations in the files."""
    check_outputs([output], [config, *files], force)
    loaded = _load(config, no_learning)
    from tracker.cli.smooth import run_smooth

    run_smooth(loaded, files, open_output(output), format or format_of(output))


@trackerd.command()
@shared.config
@shared.files
@click.option("--output", "-o", type=NEW_FILE, help="Write the config with the fitted values here, for `run`.")
@shared.force
@click.option("--restarts", type=click.IntRange(0, 10_000), help="For an HMM, further starts at random.  [default: 8]")
@click.option("--seed", type=click.IntRange(0), default=0, help="Of those starts.")
@click.option("--prior", type=Number(min=0), default=0.0, help="Count the config's values as so many observations.")
@click.option(
    "--burn-in", type=BurnIn(0), default=0, help="Leave each target's first N unscored; auto is the forgetting time."
)
@click.option("--drop-outliers", is_flag=True, help="Leave out what a live refit would.")
@click.option("--iterations", type=click.IntRange(0), default=1000, help="At most, from each start.")
@click.option("--plain", is_flag=True, help="Take plain EM steps, from the config alone.")
def fit(config: Path, files: tuple[Path, ...], output: Path | None, force: bool, plain: bool, **options: Any) -> None:
    """Print the parameters of greatest likelihood for the observations in the files."""
    if output == STDOUT:
        raise click.UsageError("--output: expected a file's name, since the figures go to stdout")
    # The config may be updated in place.
    check_outputs([output], files, force)
    loaded = _load(config, no_learning=True)
    from tracker.cli.fit import run_fit

    run_fit(loaded, config, files, output, options | {"accelerate": not plain})


@trackerd.command()
@shared.config
@click.argument("files", type=INPUT, nargs=-1)
@click.option("--plot", type=PICTURE, help="Draw the findings here, as .png, .svg or .pdf.")
@shared.force
@shared.as_json
def diagnose(config: Path, files: tuple[Path, ...], plot: Path | None, force: bool, as_json: bool) -> None:
    """Say how fast a model forgets its start, and whether it fits the observations in the files."""
    check_outputs([plot], [config, *files], force)
    loaded = _load(config, no_learning=True)
    from tracker.cli.diagnose import run_diagnose

    run_diagnose(loaded, files, plot, as_json)


@trackerd.command()
@shared.config
@click.option("--targets", type=click.IntRange(1, 10_000_000), default=10, help="How many targets.")
@click.option("--rate", type=POSITIVE, default=1.0, help="Observations a second from each, or scans a second.")
@click.option("--seconds", "duration", type=POSITIVE, default=60.0, help="How long to simulate.")
@click.option("--noise", multiple=True, metavar="[VALUE=]STD", help="True sensor noise, in place of the config's.")
@click.option("--process-noise", type=Number(min=0), help="True motion.noise, in place of the config's.")
@click.option("--detection", type=Number(0, 1), help="In scans, the true chance of detection.")
@click.option("--clutter", type=Number(min=0), help="In scans, the true density of false detections.")
@click.option("--seed", type=click.IntRange(0), default=0, help="The same seed gives the same targets.")
@click.option("--extent", type=Number(min=0), default=2000.0, help="Side in metres of the square where targets start.")
@click.option(
    "--centre", type=(Number(-90, 90), Number(-180, 180)), default=(45, -30), metavar="LAT LON", help="Its middle."
)
@click.option(
    "--start", type=Number(min=0), help="First stamp; 0 in a file and now on a broker. The past is sent at once."
)
@click.option("--broker", metavar="URL", help="Publish to this broker, in real time.")
@shared.output
@click.option("--truth", type=NEW_FILE, help="Write the true states here as JSON Lines.")
@shared.force
def simulate(
    config: Path, broker: str | None, output: Path | None, truth: Path | None, force: bool, **scene: Any
) -> None:
    """Draw targets, or scans of targets that cross in clutter, from a config's own model."""
    check_outputs([output, truth], [config], force)
    from tracker.cli.simulate import run_simulation

    observations = open_output(output) if output or not broker else None
    run_simulation(_load(config), broker, observations, open_output(truth) if truth else None, **scene)


@trackerd.command()
@click.argument("tracker")
@shared.listen_at
@click.option("--id", "ids", multiple=True, help="Only this target; may be given again.")
@click.option("--only", type=click.Choice(["posteriors", "events"], case_sensitive=False))
@shared.seconds
def watch(tracker: str, **options: Any) -> None:
    """Follow a TRACKER, given by its name or its config: a live table on a terminal, and JSON Lines in a pipe."""
    from tracker.cli.watch import run_watch

    run_watch(tracker, **options)


@trackerd.command()
@click.argument("tracker", required=False)
@click.option("--topic", "topics", multiple=True, help="Record this, with + and # as in MQTT; may be given again.")
@shared.listen_at
@shared.seconds
@click.option("--output", "-o", type=NEW_FILE, help="Write here, gzipped if it ends in .gz, and not to stdout.")
@shared.force
def record(tracker: str | None, topics: tuple[str, ...], output: Path | None, force: bool, **options: Any) -> None:
    """Write what a TRACKER listens to, or any topics, to a file that `replay` reads. TRACKER is a name or a config."""
    if not (tracker or topics):
        raise click.UsageError("expected a tracker's name or config, or --topic")
    output = None if output == STDOUT else output
    check_outputs([output], [Path(tracker) if tracker else None], force)
    from tracker.cli.record import run_record

    # What exists and has passed the check is empty, or a device.
    run_record(tracker, topics, output=output, force=force or bool(output and output.exists()), **options)


@trackerd.command()
@click.argument("inputs", type=INPUT, nargs=-1, required=True, metavar="[CONFIG] FILE...")
@click.option("--truth", type=INPUT, help="The true states, in any format that `replay` reads.")
@click.option("--truth-feed", type=FILE, help="A config whose [feed] describes that file, as `init` writes one.")
@click.option("--horizon", "horizons", type=POSITIVE, multiple=True, help="Seconds, in place of output.horizons.")
@click.option("--anonymous", is_flag=True, help="Pair tracks with targets by place and not by id, as for scans.")
@click.option("--cutoff", type=Number(1e-9, 1e9), default=20.0, help="Of GOSPA, in metres.")
@click.option("--max-gap", type=Number(min=0), help="Interpolate across so many seconds.  [default: 3 usual steps]")
@shared.no_learning
@click.option("--plot", type=PICTURE, help="Draw the tracks and errors here, as .png, .svg or .pdf.")
@shared.force
@shared.as_json
def score(inputs: tuple[Path, ...], no_learning: bool, force: bool, **options: Any) -> None:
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
    check_outputs([options["plot"]], [*inputs, options["truth"]], force)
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

    from tracker.learning.initial_state import initial_state_from_file

    click.echo(msgspec.json.encode(initial_state_from_file(file)))
