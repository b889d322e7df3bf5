"""Some of a pipeline's targets as a checkpoint of their own, and back."""

from functools import partial
from pathlib import Path

from engine.structs import Integers
from tracker.config.schema import Config
from tracker.errors import TrackerError
from tracker.pipeline import Pipeline
from tracker.scan_pipeline import pipeline_of
from tracker.state.checkpoints import read_checkpoint, write_checkpoint
from tracker.state.deliveries import Deliveries
from tracker.state.migration import carry_roster, migrate
from tracker.state.records import Settings
from tracker.state.recovery import rebuild


def blank(running: Pipeline, targets: int) -> Pipeline:
    """For a part of so many targets, or for a whole scene. To compile a model anew would outlast a lease."""
    return pipeline_of(_holding(running.config, targets), refits_inline=False, like=running.tracking.configured)


def cut(pipeline: Pipeline, slots: Integers) -> Pipeline:
    part = blank(pipeline, len(slots))
    _transfer(pipeline, part, slots)
    return part


def write(path: Path, part: Pipeline) -> None:
    """Only to be uploaded. To wait for the disk would hold up the renewal of leases."""
    write_checkpoint(path, part, Deliveries(0), sync=False)


def read(path: Path, running: Pipeline) -> tuple[Pipeline, list[str]]:
    """Under the running config, and what that could not keep. A scene is a whole pipeline."""
    config = running.config
    build = partial(rebuild, present=Settings.of(config), like=running.tracking.configured)
    part = read_checkpoint(path, build, Deliveries(0))
    # They were out before it was saved. Any from here on are of targets that the config ends.
    part.roster.events.clear()
    if Settings.of(part.config) == Settings.of(_holding(config, len(part.roster.ids))):
        return part, []
    return (new := blank(running, len(part.roster.ids))), migrate(part, new)


def join(pipeline: Pipeline, part: Pipeline) -> Integers:
    """Returns the targets' slots."""
    if len(slots := part.roster.occupied()) > pipeline.tracking.bank.room:
        raise TrackerError(f"there is no room for its {len(slots):,} targets; raise targets.capacity or add a worker")
    return _transfer(part, pipeline, slots)


def _transfer(old: Pipeline, new: Pipeline, slots: Integers) -> Integers:
    moved = new.tracking.bank.restore(old.tracking.bank.export(slots))
    carry_roster(old, new, slots, moved)
    return moved


def _holding(config: Config, targets: int) -> Config:
    if config.scans:
        return config
    document = config.model_dump(exclude={"service"}, exclude_unset=True)
    changes = {"targets": {"capacity": max(targets, 1)}, "learning": {"enabled": False}}
    return Config.model_validate(document | {key: document.get(key, {}) | each for key, each in changes.items()})
