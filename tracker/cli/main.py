"""The process's entry, and the one place where an error becomes a line on stderr."""

import atexit
import gc
import io
import logging
import os
import sys

import click

from tracker.cli.commands import trackerd
from tracker.errors import TrackerError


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
