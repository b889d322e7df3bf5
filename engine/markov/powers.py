"""Powers of a transition matrix by repeated squaring. An entry is zero only where no path leads."""

from collections.abc import Iterator

import numpy as np

from engine.markov.wide import Integers, Wide
from engine.parameter import Numbers


class Powers:
    def __init__(self, transition: Numbers) -> None:
        self._squares = [Wide.of(transition)]

    def square(self, bit: int) -> Wide:
        """The transition over 2^bit steps."""
        while len(self._squares) <= bit:
            # An error in a row's sum would double with each squaring.
            self._squares.append((self._squares[-1] @ self._squares[-1]).normalised())
        return self._squares[bit]

    def factors(self, steps: int) -> Iterator[Wide]:
        """Matrices whose product is the transition over this many steps."""
        return (self.square(bit) for bit in range(steps.bit_length()) if steps >> bit & 1)

    def pull_back(self, columns: Numbers, steps: Integers) -> Wide:
        """Column m is transition^steps[m] · columns[:, m]."""
        pulled = Wide.of(columns)
        for bit in range(int(steps.max()).bit_length()):
            chosen = np.s_[:, np.flatnonzero(steps >> bit & 1)]
            moved = self.square(bit) @ pulled[chosen]
            pulled.mantissa[chosen], pulled.exponent[chosen] = moved.mantissa, moved.exponent
        return pulled
