"""How targets move. The state lists the position on each axis, then the velocity on each axis."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from numba import types

from engine.jit import entry
from engine.lanes import copy, fill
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


@entry
def random_walk(dt: Vector, F: Cube, Q: Cube, n: int) -> None:
    for x in range(len(F)):
        fill(F[x, x], 1.0, n)
        copy(Q[x, x], dt, n)


@entry
def constant_velocity(dt: Vector, F: Cube, Q: Cube, n: int) -> None:
    """White acceleration, integrated exactly over the step."""
    axes = len(F) // 2
    for x in range(axes):
        v = x + axes
        fill(F[x, x], 1.0, n)
        fill(F[v, v], 1.0, n)
        copy(F[x, v], dt, n)
        copy(Q[v, v], dt, n)
        for lane in range(n):
            Q[x, v, lane] = dt[lane] ** 2 * (1 / 2)
            Q[x, x, lane] = dt[lane] ** 3 * (1 / 3)
        copy(Q[v, x], Q[x, v], n)


MOTIONS = {
    "random_walk": MotionModel(random_walk, ("",)),
    "constant_velocity": MotionModel(constant_velocity, ("", "v")),
}
