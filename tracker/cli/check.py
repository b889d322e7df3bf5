"""`trackerd check`."""

from pathlib import Path

from tracker.cli.check_feed import explain_feed
from tracker.cli.check_sample import explain_sample, explain_scans
from tracker.config.filters import filter_title
from tracker.config.schema import Config
from tracker.learning.unknowns import find_unknowns
from tracker.pipeline import inbox_of
from tracker.scanning import Scanning, tracking_of
from tracker.state.store import MOST_JOURNAL_BYTES
from tracker.tracking import Tracking

_MEGABYTE = 1e6
_PROGRAM = 230e6
"""Python, numba and the compiled filters, in each of the daemon's processes."""
_ID = 350
"""Bytes for which a target's id, of up to 20 characters, is known to the daemon."""
_QUEUES = 30e6


def run_check(config: Config, sample: Path | None, rows: int) -> None:
    tracking = tracking_of(config, refits_inline=True)
    inbox = inbox_of(tracking.named)
    _describe(config, tracking)
    for line in explain_feed(tracking, inbox):
        print(line)
    if sample:
        for line in (
            explain_scans(config, sample, rows) if config.scans else explain_sample(tracking, inbox, sample, rows)
        ):
            print(line)


def _describe(config: Config, tracking: Tracking) -> None:
    named, bank, filter = tracking.named, tracking.bank, filter_title(tracking.named)
    capacity = len(bank.tracks)
    learned = [key for key, each in find_unknowns(named, named, {}).items() if each.free.any() and tracking.learns]
    unexpected = _unexpected_fields(tracking)
    spare = sum(unexpected.values()) * bank.readings[0].nbytes
    held = bank.nbytes - spare + (tracking.scene.nbytes if isinstance(tracking, Scanning) else 0)
    each = held / capacity + _ID
    parts = {
        f"{capacity:,} targets of {each / 1000:,.1f} kB, as they come": capacity * each,
        "the daemon and its queues": _PROGRAM + _QUEUES,
    }
    if tracking.learns:
        # The log is copied to the learner, whose passes hold several times as much.
        log = tracking.schedule.windows.log() if tracking.schedule else []
        parts["the learner and its windows"] = _PROGRAM + 10 * sum(array.nbytes for array in log)
    print(f"{config.name}: {filter} over {' '.join(named.states or named.labels)}, from {' '.join(named.value_names)}")
    if isinstance(tracking, Scanning):
        method = "assignment" if tracking.scanner.hard else "JPDA"
        print(f"Takes scans of up to {tracking.most_detections:,} detections, and associates them by {method}.")
    print(f"Learns {', '.join(learned) or 'nothing'}.")
    print(f"Needs about {sum(parts.values()) / _MEGABYTE:,.0f} MB of memory when full:")
    for what, size in parts.items():
        print(f"{size / _MEGABYTE:10,.0f} MB  {what}")
    if spare >= _MEGABYTE:
        print(f"If readings state {', '.join(unexpected)}, up to {spare / _MEGABYTE:,.0f} MB more.")
    print(f"While a checkpoint is written, up to {held / _MEGABYTE:,.0f} MB more, for the targets that change.")
    print(f"The state directory needs up to {(3 * held + 3 * MOST_JOURNAL_BYTES) / _MEGABYTE:,.0f} MB of disk.")


def _unexpected_fields(tracking: Tracking) -> dict[str, int]:
    """How many numbers each field has that the config gives no cause to expect. It takes no memory until it comes."""
    named, feed = tracking.named, tracking.named.config.feed
    placed = any(sensor.uses_at for sensor in named.sensors)
    fields = {
        "sensor": 0 if placed or len(named.config.sensors) > 1 or (feed and feed.sensor) else 1,
        "at": 0 if placed else 3,
        "std": 0 if feed and (feed.accuracy or feed.std) else len(named.values),
    }
    return {name: count for name, count in fields.items() if count}
