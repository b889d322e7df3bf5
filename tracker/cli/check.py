"""`trackerd check`."""

from itertools import chain
from pathlib import Path

from tracker.cli.check_sample import explain_feed, explain_sample
from tracker.config.filters import choose_kind
from tracker.config.schema import Config
from tracker.learning.unknowns import find_unknowns
from tracker.pipeline import inbox_of
from tracker.state.store import MOST_JOURNAL_BYTES
from tracker.tracking import Tracking

_FILTERS = {"kalman": "a Kalman filter", "ekf": "an EKF", "ukf": "a UKF", "hmm": "an HMM"}
_MEGABYTE = 1e6
_PROGRAM = 230e6
"""Python, numba and the compiled filters, in each of the daemon's processes."""
_ID = 350
"""Bytes for which a target's id, of up to 20 characters, is known to the daemon."""
_QUEUES = 30e6


def run_check(config: Config, sample: Path | None, rows: int) -> None:
    tracking = Tracking(config, refits_inline=True)
    inbox = inbox_of(tracking.named)
    _describe(config, tracking)
    for line in chain(explain_feed(tracking, inbox), explain_sample(tracking, inbox, sample, rows) if sample else ()):
        print(line)


def _describe(config: Config, tracking: Tracking) -> None:
    named, bank, kind = tracking.named, tracking.bank, choose_kind(tracking.named)
    capacity = len(bank.tracks)
    filter = _FILTERS.get(kind, f"{config.filter.particles:,} particles") + " in each mode" * bool(config.modes)
    learned = [key for key, each in find_unknowns(named, named, {}).items() if each.free.any() and tracking.schedule]
    each = bank.nbytes / capacity + _ID
    parts = {
        f"{capacity:,} targets of {each / 1000:,.1f} kB, as they come": capacity * each,
        "the daemon and its queues": _PROGRAM + _QUEUES,
    }
    if tracking.schedule:
        # The log is copied to the learner, whose passes hold several times as much.
        parts["the learner and its windows"] = _PROGRAM + 10 * sum(a.nbytes for a in tracking.schedule.windows.log())
    print(f"{config.name}: {filter} over {' '.join(named.states or named.labels)}, from {' '.join(named.value_names)}")
    print(f"Learns {', '.join(learned) or 'nothing'}.")
    print(f"Needs about {sum(parts.values()) / _MEGABYTE:,.0f} MB of memory when full:")
    for what, size in parts.items():
        print(f"{size / _MEGABYTE:10,.0f} MB  {what}")
    print(f"While a checkpoint is written, up to {bank.nbytes / _MEGABYTE:,.0f} MB more, for the targets that change.")
    print(f"The state directory needs up to {(3 * bank.nbytes + 3 * MOST_JOURNAL_BYTES) / _MEGABYTE:,.0f} MB of disk.")
