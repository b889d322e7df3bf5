"""What a motion model declares. The state lists the position on each axis, then the velocity on each axis."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from numba import types

from engine.structs import Cube, Vector

# (dt, F, Q, n): for each lane's step, write the entries that are not always zero of the transition
# matrix F and of the process covariance Q at unit noise density; both are (state, state, lane).
Discretise = Annotated[
    Callable[[Vector, Cube, Cube, int], None],
    types.FunctionType(types.void(types.float64[::1], types.float64[:, :, ::1], types.float64[:, :, ::1], types.int64)),
]


@dataclass(frozen=True)
class MotionModel:
    discretise: Discretise
    prefixes: tuple[str, ...]
    """What stands before an axis's name in each group of state components."""
