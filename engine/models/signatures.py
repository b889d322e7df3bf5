"""The compiled functions that make up a model, and how a function of one point becomes one.

The last axis of each array is the lane, `p` holds the model's parameters, and `n` is the number of lanes.
"""

from collections.abc import Callable
from typing import Annotated

from engine.jit import entry, shared
from engine.structs import Cube, Matrix, Vector, pointer

# (points, context, p, out, n). The context is the sensor's position, or for a motion the time step.
LaneMap = Annotated[Callable[[Matrix, Matrix, Vector, Matrix, int], None], pointer(Matrix, Matrix, Vector, Matrix, int)]

# (dt, p, F, Q, n). Writes the entries that are not always zero of the transition matrix, and of the
# process covariance at unit noise.
Discretise = Annotated[Callable[[Vector, Vector, Cube, Cube, int], None], pointer(Vector, Vector, Cube, Cube, int)]

# (values, variance, own variance, n). Rewrites a reading in place, into the terms of the sensor's function.
Convert = Annotated[Callable[[Matrix, Matrix, Matrix, int], None], pointer(Matrix, Matrix, Matrix, int)]

# (values, their stated stds, at, p, scratch, out, n). Adds each state's log density to its row of `out`; `p` has a
# row a state.
Emit = Annotated[
    Callable[[Matrix, Matrix, Matrix, Matrix, Cube, Matrix, int], None],
    pointer(Matrix, Matrix, Matrix, Matrix, Cube, Matrix, int),
]

LIFTED_PARAMETERS = 6
Parameters = tuple[float, ...]
Triple = tuple[float, float, float]


def lifted(point: Callable[[Triple, Triple, Parameters], tuple[float, ...]]) -> LaneMap:
    """Turn a sensor's `point(x, at, p)` into a loop over lanes. `x` is the first three rows, the last repeated if
    there are fewer. `p` must have LIFTED_PARAMETERS entries."""
    shared(point)

    def loop(points: Matrix, at: Matrix, p: Vector, out: Matrix, n: int) -> None:
        # In registers the parameters cannot change under the loop, which lets it vectorise.
        parameters = p[0], p[1], p[2], p[3], p[4], p[5]
        x, y, z = points[0], points[min(1, len(points) - 1)], points[min(2, len(points) - 1)]
        for lane in range(n):
            result = point((x[lane], y[lane], z[lane]), (at[0, lane], at[1, lane], at[2, lane]), parameters)
            for component in range(len(result)):
                out[component, lane] = result[component]

    # numba names cache files and symbols after the function, so each loop takes its model's name.
    loop.__name__ = loop.__qualname__ = f"{point.__name__}_lanes"
    return entry(loop)
