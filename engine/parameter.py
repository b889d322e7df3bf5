"""A model's numbers as learning sees them."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
Values = Mapping[str, Numbers]
"""By the parameters' names."""


class Kind(Enum):
    DENSITY = auto()
    STD = auto()
    RATE = auto()
    """Any other number that is not negative. A zero in these three stays zero."""
    REAL = auto()
    CHANCE = auto()
    """Strictly between 0 and 1."""
    PROBABILITIES = auto()
    """The last axis sums to 1, and a zero stays zero."""
    COVARIANCE = auto()

    @property
    def power(self) -> int:
        """A noise to this power is a variance."""
        return 2 if self is Kind.STD else 1

    @property
    def is_noise(self) -> bool:
        return self in (Kind.DENSITY, Kind.STD, Kind.COVARIANCE)


@dataclass(frozen=True)
class Parameter:
    kind: Kind
    value: Numbers
    usual: bool = True
    """Whether it is learned unless the user says otherwise."""
    unit: Numbers | float = 1.0
    """For a real number, a change that matters."""
    limits: tuple[float, float] = (-1e15, 1e15)


class Slope(NamedTuple):
    """What an E-step says of one parameter. By Fisher's identity the gradient is that of the log-likelihood."""

    gradient: Numbers
    weight: Numbers
    """The complete data's curvature: in a real number, or in the logarithm of a rate or of a variance."""
