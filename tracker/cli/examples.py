"""`trackerd examples`."""

import logging
from pathlib import Path

from tracker.cli.outputs import check_outputs
from tracker.config.examples import example_files

log = logging.getLogger(__name__)


def run_examples(folder: Path, force: bool) -> None:
    wanted = {folder / source.name: source.read_bytes() for source in example_files()}
    new = [path for path, content in wanted.items() if not (path.is_file() and path.read_bytes() == content)]
    folder.mkdir(parents=True, exist_ok=True)
    check_outputs(new, [], force)
    for path in new:
        path.write_bytes(wanted[path])
    log.info("%s holds the %d example files; next: trackerd check %s", folder, len(wanted), folder / "plane.toml")
