"""Reading a bank's rings and a filter's states from Python, a few targets at a time."""

from collections.abc import Iterator

import numpy as np

from engine.bank import Bank
from engine.filter import Filter
from engine.filters.particles.filter import Particles
from engine.reporting import summarise_states
from engine.structs import Flags, Integers, Matrix, Vector

_FLOATS_AT_ONCE = 2**18


def states_at_once(bank: Bank, most: int) -> int:
    """Fewer if they are large, as clouds are."""
    return max(1, min(most, _FLOATS_AT_ONCE // int(bank.states.shape[1])))


def in_parts(bank: Bank, slots: Integers, most: int) -> Iterator[Integers]:
    size = states_at_once(bank, most)
    return (slots[first : first + size] for first in range(0, len(slots), size))


def newest_rows(bank: Bank, slots: Integers) -> Integers:
    """For `Bank.states` and `Bank.held`."""
    return _rows(bank, slots, bank.tracks["count"][slots] - 1)


def recent_rows(bank: Bank, slot: int, most: int) -> Integers:
    """Likewise, oldest first."""
    track = bank.tracks[slot]
    rows = _rows(bank, slot, np.arange(max(track["oldest"], track["count"] - most), track["count"]))
    return np.asarray(rows[~np.isnan(bank.since[rows])])


def state_times(bank: Bank, rows: Integers) -> Vector:
    return np.abs(bank.since[rows])


def were_refused(bank: Bank, rows: Integers) -> Flags:
    return np.signbit(bank.since[rows])


def estimate(filter: Filter, states: Matrix, horizon: float = 0.0) -> Matrix:
    """Without `r95`, which is most of a mixture's cost."""
    estimates = np.zeros((len(states), filter.layout.width))
    summarise_states(filter, states, horizon, estimates, True)
    return estimates


def sample_cloud(particles: Particles, state: Vector, most: int) -> Matrix:
    """Level positions (point, 2), drawn by weight so that their density is the posterior's."""
    size, count = particles.model.size, particles.cloud.count
    runs, drawn = state[: (size + 1) * count].reshape(size + 1, count), min(count, most)
    chosen = np.searchsorted(runs[size].cumsum(), (np.arange(drawn) + 0.5) / drawn).clip(max=count - 1)
    return np.asarray(runs[:2, chosen].T)


def _rows(bank: Bank, slots: Integers | int, numbers: Integers) -> Integers:
    return np.asarray(numbers % bank.depth * len(bank.tracks) + slots)
