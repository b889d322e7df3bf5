"""Some of a pipeline's targets as a checkpoint of their own, and back."""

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


def cut(pipeline: Pipeline, slots: Integers) -> Pipeline:
    part = pipeline_of(_holding(pipeline.config, len(slots)), refits_inline=False)
    _transfer(pipeline, part, slots)
    return part


def write(path: Path, part: Pipeline) -> None:
    write_checkpoint(path, part, Deliveries(0))


def read(path: Path, config: Config) -> tuple[Pipeline, list[str]]:
    """Under this config, and what that could not keep. A scene is a whole pipeline."""
    part = read_checkpoint(path, lambda settings: rebuild(settings, Settings.of(config)), Deliveries(0))
    # They were out before it was saved. Any from here on are of targets that the config ends.
    part.roster.events.clear()
    wanted = config if config.scans else _holding(config, len(part.roster.ids))
    if Settings.of(part.config) == Settings.of(wanted):
        return part, []
    return (new := pipeline_of(wanted, refits_inline=False)), migrate(part, new)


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
    document = config.model_dump(exclude={"service"}, exclude_unset=True)
    changes = {"targets": {"capacity": max(targets, 1)}, "learning": {"enabled": False}}
    return Config.model_validate(document | {key: document.get(key, {}) | each for key, each in changes.items()})
