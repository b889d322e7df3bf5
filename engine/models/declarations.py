"""What a motion, a sensor and an emission declare about themselves."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from engine.models.signatures import Convert, Discretise, Emit, LaneMap
from engine.parameter import Slope
from engine.structs import Cube, Matrix, Vector

LARGEST_VALUE = 1e15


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


@dataclass(frozen=True)
class EmissionModel:
    values: tuple[Value, ...]
    emit: Emit
    p: Matrix
    slopes: Callable[[Matrix, Matrix, Matrix], dict[str, Slope]]
    """Its part of the E-step, by parameter: from values, the sensor's places, and (state, step) probabilities."""
    revised: Callable[..., "EmissionModel"]
    """The same with other values of the parameters that are named."""
    moments: tuple[Matrix, Matrix] | None = None
    """Each state's mean and variance of each value, for forecasts; a category's are in `p`."""
    draw: Callable[[int, np.random.Generator], Vector] | None = None
    """Values from a state, for simulation."""
    cdf: Callable[[Matrix], Cube] | None = None
    """From (value, step), the (state, value, step) chance of no more than each."""


def need_a_plane(axes: int) -> None:
    if axes < 2:
        raise ValueError("needs 2 or 3 dimensions")
