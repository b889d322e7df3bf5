"""Reading targets from the bank, a few at a time."""

from collections.abc import Iterator

import numpy as np

from engine.bank import USED, Bank
from engine.filters.particles.filter import Particles
from engine.reporting import summarise_states
from engine.structs import Integers, Matrix
from tracker.pipeline import Pipeline
from tracker.tracking import Tracking

_FLOATS_AT_ONCE = 2**18


def tracked_slots(pipeline: Pipeline) -> Integers:
    return np.flatnonzero(~np.isnan(pipeline.roster.t[: pipeline.tracking.bank.tally[USED]]))


def affordable(bank: Bank, most: int) -> int:
    """How many states to read in one step: fewer if they are large, as clouds are."""
    return max(1, min(most, _FLOATS_AT_ONCE // int(bank.states.shape[1])))


def in_parts(bank: Bank, slots: Integers, most: int) -> Iterator[Integers]:
    size = affordable(bank, most)
    return (slots[first : first + size] for first in range(0, len(slots), size))


def newest_rows(bank: Bank, slots: Integers) -> Integers:
    return _rows(bank, slots, bank.tracks["count"][slots] - 1)


def recent_rows(bank: Bank, slot: int, most: int) -> Integers:
    """Of the rings, oldest first."""
    track = bank.tracks[slot]
    rows = _rows(bank, slot, np.arange(max(track["oldest"], track["count"] - most), track["count"]))
    return np.asarray(rows[~np.isnan(bank.since[rows])])


def estimate(tracking: Tracking, states: Matrix, horizon: float = 0.0) -> Matrix:
    """Without `r95`, which is most of a mixture's cost. But a brief summary of a cloud would lack its origin."""
    estimates = np.zeros((len(states), tracking.filter.layout.width))
    brief = not (tracking.named.geodetic and isinstance(tracking.filter.own, Particles))
    summarise_states(tracking.filter, states, horizon, estimates, brief)
    return estimates


def _rows(bank: Bank, slots: Integers | int, numbers: Integers) -> Integers:
    return np.asarray(numbers % bank.depth * len(bank.tracks) + slots)
