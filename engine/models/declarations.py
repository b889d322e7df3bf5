"""What a motion, a sensor and an emission declare about themselves.

An entry of a catalogue takes the number of axes, and raises ValueError if it cannot have so many. Its other arguments
are keys of the config, each annotated `float`, `Positive` or `Place`. One that also has a `Kind`, as in
`Annotated[Positive, Kind.RATE]`, can be set free for learning.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Annotated, NamedTuple

import numpy as np

from engine.models.signatures import Convert, Discretise, Emit, LaneMap
from engine.parameter import Slope
from engine.structs import Cube, Matrix, Vector

LARGEST_VALUE = 1e15


class Domain(Enum):
    """What a config may give for a key, beyond its type."""

    POSITIVE = auto()
    PLACE = auto()


Positive = Annotated[float, Domain.POSITIVE]
Place = Annotated[list[float], Domain.PLACE]
"""Metres on 1 to 3 axes."""


@dataclass(frozen=True)
class Value:
    """One number that a sensor reports."""

    name: str
    noise_unit: str = ""
    lowest: float = -LARGEST_VALUE
    highest: float = LARGEST_VALUE
    period: float = 0.0
    """360 for an angle whose residual wraps round."""
    whole: bool = False
    symbols: tuple[str, ...] = ()
    """For a category, the names that stand for 0, 1, 2..."""


class Prior(NamedTuple):
    """Of one component at the start of a track."""

    key: str
    """That of its variance in `[start]`."""
    variance: float
    mean: float = 0.0


class Needs(NamedTuple):
    """What a sensor asks of the motion."""

    states: tuple[str, ...] = ()
    """The components with which the state must begin."""
    words: str = ""
    """For a user whose motion lacks them."""

    def met_by(self, states: tuple[str, ...]) -> bool:
        return states[: len(self.states)] == self.states


@dataclass(frozen=True)
class MotionModel:
    states: tuple[str, ...]
    discretise: Discretise
    p: Vector
    noise_of_state: tuple[str, ...]
    """For each component, the name of the density that scales its row of Q."""
    move: LaneMap | None = None
    """For a nonlinear motion, where each point goes; F is then unused."""
    step: float = 0.0
    """For a motion in discrete time, its step in seconds."""
    densities: Mapping[str, float] = field(default_factory=dict)
    """Those that `noise_of_state` names, but for `noise`, which every motion has."""
    priors: tuple[Prior, ...] = ()
    """In the catalogue, one for each component after the position."""
    vectors: bool = False
    """Whether the state is vectors in space, and after them, with 2 or 3 axes, at most one other number. Only such a
    state can be turned to a new north on the Earth, or bounced off the edge of a floor."""


@dataclass(frozen=True)
class SensorModel:
    values: tuple[Value, ...]
    observe: LaneMap
    """From states to the noiseless values."""
    p: Vector = field(default_factory=lambda: np.zeros(1))
    linear: bool = False
    locate: LaneMap | None = None
    """From values to a position that could have given them. `out` arrives full of standard normal draws."""
    fixes_position: bool = False
    """Whether `locate` has only one answer, and so needs no draws."""
    convert: Convert | None = None
    report: Callable[[Matrix], Matrix] = lambda values: values
    """From the values of `observe` to those of a message, for simulation."""
    uses_at: bool = False
    span: int | None = None
    """How many leading components of the state its values depend on, if not all."""
    needs: Needs = field(default_factory=Needs)
    direct: bool = False
    """Whether each value, once converted, is one component of the state."""
    converted: tuple[str, ...] = ()
    """The names of what its values become before a filter sees them, if they change. Its noise is then that of these,
    alike in each, and it has no bias."""
    on_earth: bool = False
    """Whether it can serve a state that is held in metres round the newest latitude and longitude."""
    always_gated: bool = True
    """If not, Student's t noise alone deals with a wild value, which then does not cost the fix that comes with it."""


@dataclass(frozen=True)
class EmissionModel:
    values: tuple[Value, ...]
    emit: Emit
    p: Matrix
    slopes: Callable[[Matrix, Matrix, Matrix, Matrix], dict[str, Slope]]
    """Its part of the E-step, by parameter: from values, their stated stds, the sensor's places, and (state, step)
    probabilities."""
    revised: Callable[..., "EmissionModel"]
    """The same with other values of the parameters that are named."""
    moments: tuple[Matrix, Matrix] | None = None
    """Each state's mean and variance of each value, for forecasts; a category's are in `p`."""
    draw: Callable[[int, np.random.Generator], Vector] | None = None
    """Values from a state, for simulation."""
    cdf: Callable[[Matrix, Matrix], Cube] | None = None
    """From (value, step) values and stated stds, the (state, value, step) chance of no more than each."""
    takes_stated: bool = False
    """Whether a reading's own std stands in for every state's."""


def component_names(axes: int, *prefixes: str) -> tuple[str, ...]:
    """With 2 axes, "" and "v" give x, y, vx and vy."""
    return tuple(prefix + axis for prefix in prefixes for axis in "xyz"[:axes])


def need_a_plane(axes: int) -> None:
    if axes < 2:
        raise ValueError("needs 2 or 3 dimensions")
