"""What observations of a known chain, made some steps after its start, say of each start state."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from engine.markov.powers import Powers
from engine.markov.start_law import TIE, Mixture, most_likely_mixture
from engine.markov.state_graph import states_reaching
from engine.markov.wide import Integers, Wide
from engine.parameter import Numbers


class ImpossibleSighting(ValueError):
    def __init__(self, index: int) -> None:
        self.index = index


class Evidence(NamedTuple):
    """The likelihood of a start law is the product of (law · column)^count over the columns."""

    columns: Wide
    """(start state, factor)."""
    counts: Numbers

    def most_likely(self) -> Mixture:
        return most_likely_mixture(self.columns.scaled(0)[0].T, self.counts)

    def loglik(self, law: Numbers) -> float:
        return min(float((Wide.of(law[None]) @ self.columns).log()[0] @ self.counts), 0.0)


class Guess(NamedTuple):
    state: int
    guarantee: float
    law: Numbers | None
    """None if no state that can reach `state` can produce the first observation."""


@dataclass(frozen=True)
class Sightings:
    transition: Numbers
    emission: Numbers
    """(state, symbol); the identity for a visible chain."""
    steps: Integers
    symbols: Integers

    def of_independent_chains(self) -> Evidence:
        """Each sighting is of a different chain, and all have the same start law."""
        evidence, first_seen = self._marginals(self.steps)
        if len(impossible := first_seen[~evidence.columns.positive.any(axis=0)]):
            raise ImpossibleSighting(int(impossible.min()))
        return evidence

    def of_one_path(self) -> Evidence:
        """By the backward recursion. Sightings at one step are separate emissions of one state."""
        future = Wide.of(np.ones((len(self.transition), 1)))
        for index, gap in reversed(self._in_time_order):
            future = future * self._emitting[:, self.symbols[index], None]
            for factor in self._powers.factors(gap):
                future = factor @ future
        if not future.positive.any():
            raise ImpossibleSighting(self._first_off_every_path())
        return Evidence(future, np.ones(1))

    def two_stage_guess(self) -> Guess | None:
        """Lou, Hou and Lou's method: guess the state at the first observed step, then the start from one sighting.

        None if every state scores 0, as when the sightings come from different classes.
        """
        first = int(self.steps.argmin())
        later, _ = self._marginals(self.steps - self.steps[first])
        columns = later.columns
        if not columns.positive.all(axis=1).any():
            return None
        scores = Wide.of(columns.mantissa, columns.exponent - columns.exponent.max(axis=0)).log() @ later.counts
        scores = np.exp(scores - scores.max())
        state = int(np.argmax(scores >= 1 - TIE))
        guarantee = self.emission[state, self.symbols[first]] if len(self.steps) == 1 else scores[state] / scores.sum()

        allowed = np.zeros((len(self.transition), 1))
        allowed[states_reaching(self.transition, state)] = 1
        column = self._powers.pull_back(self.emission[:, self.symbols[[first]]], self.steps[[first]]) * Wide.of(allowed)
        law = Evidence(column, np.ones(1)).most_likely().law if column.positive.any() else None
        return Guess(state, float(guarantee), law)

    @cached_property
    def _powers(self) -> Powers:
        return Powers(self.transition)

    @cached_property
    def _emitting(self) -> Wide:
        return Wide.of(self.emission)

    @cached_property
    def _in_time_order(self) -> list[tuple[int, int]]:
        """Each sighting's index, and the steps since the one before."""
        order = np.argsort(self.steps, kind="stable")
        return list(zip(order.tolist(), np.diff(self.steps[order], prepend=0).tolist(), strict=True))

    def _marginals(self, steps: Integers) -> tuple[Evidence, Integers]:
        """A column for each distinct sighting, and the index at which each first occurs."""
        _, first_seen, counts = np.unique([steps, self.symbols], axis=1, return_index=True, return_counts=True)
        columns = self._powers.pull_back(self.emission[:, self.symbols[first_seen]], steps[first_seen])
        return Evidence(columns, counts.astype(float)), first_seen

    def _first_off_every_path(self) -> int:
        reached = Wide.of(np.ones((1, len(self.transition))))
        for index, gap in self._in_time_order:
            for factor in self._powers.factors(gap):
                reached = reached @ factor
            reached = reached * self._emitting[:, self.symbols[index]]
            if not reached.positive.any():
                break
        return index
