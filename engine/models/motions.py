"""The catalogue of motions."""

from engine.jit import entry
from engine.lanes import copy, fill
from engine.models.moving import MotionModel
from engine.structs import Cube, Vector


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
