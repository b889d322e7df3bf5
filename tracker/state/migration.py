"""All of a pipeline's state that still applies under another config, and what does not."""

from dataclasses import replace

import numpy as np

from engine.migration import converter, move_targets
from engine.structs import Integers
from tracker.config.build import revise
from tracker.learning.estimates import Parameters, reported
from tracker.learning.mixing import coefficients
from tracker.learning.refit import RANGES
from tracker.learning.unknowns import find_unknowns, of_section
from tracker.pipeline import Pipeline
from tracker.scanning import Scanning
from tracker.state.scenes import keep_scene


def migrate(old: Pipeline, new: Pipeline) -> list[str]:
    """Fill a new pipeline from an old one. Returns what could not be kept, in words."""
    carry_counts(old, new)
    new.tracking.intake.stream[:] = old.tracking.intake.stream
    new.tracking.reader.sensor_names = old.tracking.reader.sensor_names
    return [*keep_parameters(old, new), *_keep_windows(old, new), *_keep_targets(old, new)]


def carry_counts(old: Pipeline, new: Pipeline) -> None:
    new.roster.go_on_from(old.roster)
    new.tally[:], new.posteriors.backlog.merged = old.tally, old.posteriors.backlog.merged


def keep_parameters(old: Pipeline, new: Pipeline) -> list[str]:
    """A learned value stays if its table of the config is as it was, and it is still free and within bounds."""
    learned, configured = old.tracking.learned, new.tracking.configured
    if not learned:
        return []

    def table(pipeline: Pipeline, key: str) -> object:
        config, (first, second, *_) = pipeline.config, key.split(".")
        own = {"sensors": config.sensors.get(second), "modes": (config.modes.get(second), config.motion)}
        return own.get(first, config.motion if first == "motion" else config.chain), pipeline.tracking.named.labels

    values = {key: value for key, value in learned.arrays().items() if table(old, key) == table(new, key)}
    unknowns = find_unknowns(revise(configured, values), configured, RANGES)
    for key, value in list(values.items()):
        each, original = unknowns.get(key), configured.parameters.get(key) or configured.parameters.get(of_section(key))
        slack = 1e-6 * abs(value)
        inside = each and ((value >= each.lowest - slack) & (value <= each.highest + slack)).all()
        if not (each and inside and (not original or (each.free | np.isclose(value, original.value)).all())):
            del values[key]
    dropped = [key for key in learned.params if key not in values]
    if values:
        named, stderr = revise(configured, values), {key: each for key, each in learned.stderr.items() if key in values}
        calibration = learned.calibration if not dropped and new.config.learning.calibrate else []
        kept = Parameters(
            learned.version + bool(dropped), reported(named), stderr, learned.fit | coefficients(named), calibration
        )
        new.tracking.learned = kept
        if new.tracking.learns:
            new.tracking.adopt(kept)
    elif new.tracking.learns:
        new.tracking.parameters = replace(new.tracking.parameters, version=learned.version + 1)
    return [f"the learned {', '.join(dropped):.300}"] * bool(dropped)


def _keep_windows(old: Pipeline, new: Pipeline) -> list[str]:
    before, after = old.tracking.schedule, new.tracking.schedule
    if not after:
        return []
    pairs = list(zip(before.windows.log(), after.windows.log(), strict=True)) if before else []
    if not before or _values(old) != _values(new) or any(source.shape != target.shape for source, target in pairs):
        after.wait_to_match(new.tracking.parameters)
        return ["the windows that learning had gathered"] * bool(before and before.windows.logged)
    for source, target in pairs:
        target[...] = source
    after.due = before.due
    return []


def _keep_targets(old: Pipeline, new: Pipeline) -> list[str]:
    before, after, roster = old.tracking, new.tracking, old.roster
    slots = roster.occupied()
    slots = slots[np.lexsort((-roster.heard[slots], before.bank.place[slots] > 0))]
    meanings = [(each.named.states, each.named.labels, each.named.geodetic, type(each)) for each in (before, after)]
    convert = converter(before.filter.own, after.filter.own) if meanings[0] == meanings[1] else None
    kept, leaving = np.split(slots, [after.bank.room if convert else 0])
    moved = kept
    if convert:
        known = {name: index for index, name in enumerate(_values(old))}
        moved = move_targets(before.bank, after.bank, kept, convert, [known.get(name) for name in _values(new)])
        carry_roster(old, new, kept, moved)
    if isinstance(before, Scanning) and isinstance(after, Scanning):
        keep_scene(before, after, kept, moved, convert)
    for slot in roster.begun(leaving).tolist():
        new.roster.announce_end(roster.ids[slot], roster.t[slot], "config")
    why = "there is no room for them" if convert else "the state or the kind of filter has changed"
    return [f"{len(leaving):,} targets, since {why}"] * bool(len(leaving))


def carry_roster(old: Pipeline, new: Pipeline, kept: Integers, moved: Integers) -> None:
    """The ids, timers and labels of targets whose states have gone from the `kept` slots to the `moved`."""
    new.roster.take_over(old.roster, kept, moved)
    new.labeller.take_over(old.labeller, kept, moved)


def _values(pipeline: Pipeline) -> list[tuple[str, object]]:
    named = pipeline.tracking.named
    return [
        (owner if named.shares_names else "", value) for owner, value in zip(named.owners, named.values, strict=True)
    ]
