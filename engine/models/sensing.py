"""What a sensor model declares, and how a function of one point becomes a loop over lanes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from numba import types

from engine.jit import entry, shared
from engine.structs import Matrix, Vector

LARGEST_VALUE = 1e15

_ROWS = types.float64[:, ::1]
# (points, at, out, n): each is (component, lane); `at` is the sensor's position.
LaneMap = Annotated[
    Callable[[Matrix, Matrix, Matrix, int], None], types.FunctionType(types.void(_ROWS, _ROWS, _ROWS, types.int64))
]


@dataclass(frozen=True)
class Value:
    """One number that a sensor reports."""

    name: str
    noise_unit: str
    lowest: float = -LARGEST_VALUE
    highest: float = LARGEST_VALUE
    period: float = 0.0
    """360 for an angle whose residual wraps round."""


@entry
def unchanged(values: Matrix, variance: Matrix, own_variance: Matrix, n: int) -> None:
    pass


@dataclass(frozen=True)
class SensorModel:
    values: tuple[Value, ...]
    observe: LaneMap
    """From states to the noiseless values."""
    linear: bool
    locate: LaneMap | None = None
    """From values to a position, where one full reading fixes it."""
    convert: LaneMap = unchanged
    """Rewrites (values, variance, own variance) in place, where reports are not in `observe`'s terms."""
    report: Callable[[Matrix], Matrix] = lambda values: values
    """The inverse of `convert` on the values, for simulation."""
    needs_velocity: bool = False
    needs_axes: int | None = None


def lifted(point: Callable[[Vector, Vector], tuple[float, ...]]) -> LaneMap:
    """Turn `point(x, at)`, which returns a tuple, into a compiled loop over lanes."""
    shared(point)

    def loop(points: Matrix, at: Matrix, out: Matrix, n: int) -> None:
        for lane in range(n):
            result = point(points[:, lane], at[:, lane])
            for component in range(len(result)):
                out[component, lane] = result[component]

    # numba names cache files and symbols after the function, so each loop takes its model's name.
    loop.__name__ = loop.__qualname__ = f"{point.__name__}_lanes"
    return entry(loop)
