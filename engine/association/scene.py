"""All that may be a target, after each of the last few scans, and room to work on the next."""

import mmap
from typing import Annotated, Any

import numba
import numpy as np
from numpy.typing import NDArray

from engine.association.marginals import Links
from engine.association.tree import NEAREST, Tree
from engine.association.views import Views
from engine.filter import Filter
from engine.gate import Gate
from engine.jit import inline, kernel, shared
from engine.model import Model
from engine.reporting import summarise_states
from engine.structs import Cube, Integers, Matrix, Struct, Vector
from engine.summary import MEAN

CANDIDATE = np.dtype(
    [
        ("key", np.int64),  # from the detection that began it
        ("name", np.int64),  # 0 until it is reported
        ("visible", np.float64),  # the chance that it exists and can be detected
        ("hidden", np.float64),  # the chance that it exists and, for a while, cannot
        ("absorbed", np.int64),  # the detections that were probably its own
        ("detected", np.float64),  # the time of the last of them
        ("loglik", np.float64),
        ("position", np.float64, 3),
        ("spread", np.float64),  # the sum of the position's variances
        ("velocity", np.float64, 3),
        ("velocity_spread", np.float64),
        ("anchor", np.float64, 3),  # follows the position, but no faster than the least speed that counts as moving
        ("moving", np.float64),  # the time until which it counts as moving
        ("shadowed", np.int32),  # scans in a row for which an older track has been on the same target
        ("missed", np.bool_),  # whether the last scan that could see it did not
    ],
    align=True,
)

DETECTION = np.dtype(
    [
        ("key", np.int64),
        ("place", np.float64, 3),
        ("spread", np.float64),  # NaN if it could not start a track
        ("scale", np.float64),  # the logarithm that turns a density of places into one of its values
        ("density", np.float64),  # of clutter and new targets there
        ("term", np.int64),  # of the log-likelihood, to which it adds
        ("stray", np.float64),  # the chance that it is of nothing that would be reported
    ],
    align=True,
)


class Life(Struct):
    """As the config's `[scans]` and `[targets]` have it, in seconds and in units of the position."""

    lifetime: float
    hidden_seconds: float
    confirm: float
    top_speed: float
    min_speed: float
    still_seconds: float
    size: float
    lost_seconds: float
    end_seconds: float


class Scene(Struct):
    """A table is `room` rows of `candidates` and of `states`. A scan reads one table and writes another."""

    room: int
    counts: Integers
    times: Vector
    """Of each table; NaN before the first scan."""
    candidates: Annotated[NDArray[Any], numba.from_dtype(CANDIDATE)[::1]]
    states: Matrix
    newborn: int
    """The row of `states` from which each detection has the state that it would start."""
    spare: int
    """And that from which each lane has one."""
    detections: Annotated[NDArray[Any], numba.from_dtype(DETECTION)[::1]]
    expected: Matrix
    """For each candidate, as of the scan at hand: `visible`, `hidden`, and the chance to be detected if visible."""
    links: Links
    logliks: Vector
    """For each link."""
    tree: Tree
    estimates: Matrix
    points: Matrix
    at: Matrix
    steps: Vector
    images: Cube
    """(step along an axis, value, lane)."""
    into: Integers
    shares: Vector
    """For each lane, the row that its state is for, and its share there."""
    blended: Vector
    dropped: Integers
    """The rows of the candidates that the last scan dropped after only a few detections."""

    @staticmethod
    def create(filter: Filter, size: int, tables: int, room: int, detections: int) -> "Scene":
        lanes, rows = len(filter.block.dt), tables * room
        return Scene(
            room=room,
            counts=np.zeros(tables, np.int64),
            times=np.full(tables, np.nan),
            candidates=_reserve(rows, CANDIDATE),
            states=_reserve(rows + detections + lanes, np.dtype((float, (filter.state_size,)))),
            newborn=rows,
            spare=rows + detections,
            detections=np.zeros(detections, DETECTION),
            expected=np.zeros((room, 3)),
            links=Links.create(room, detections, NEAREST * room),
            logliks=np.zeros(NEAREST * room),
            tree=Tree.create(max(room, detections)),
            estimates=np.zeros((lanes, filter.layout.width)),
            points=np.zeros((size, lanes)),
            at=np.zeros((3, lanes)),
            steps=np.zeros(lanes),
            images=np.zeros((4, len(filter.block.value), lanes)),
            into=np.zeros(lanes, np.int64),
            shares=np.zeros(lanes),
            blended=np.zeros(room),
            dropped=np.zeros(room, np.int64),
        )

    @property
    def nbytes(self) -> int:
        """Of the tables, when full."""
        return self.states.nbytes + self.candidates.nbytes

    def rows(self, table: int) -> slice:
        return slice(table * self.room, table * self.room + int(self.counts[table]))

    def clear(self) -> None:
        self.counts[:], self.times[:] = 0, np.nan


def _reserve(rows: int, row: np.dtype[Any]) -> NDArray[Any]:
    """Zeros. numpy would ask for huge pages, and the first few rows of each table would then take 2 MiB."""
    return np.frombuffer(mmap.mmap(-1, rows * row.itemsize, mmap.MAP_PRIVATE), row)


class Scanner(Struct):
    """A scene under one version of the model."""

    scene: Scene
    filter: Filter
    model: Model
    views: Views
    life: Life
    gate: Gate
    has_velocity: bool
    hard: bool
    """Whether detections are assigned, and a track takes its own whole or not at all."""


@kernel
def describe(scanner: Scanner, first_row: int, horizon: float, n: int) -> None:
    """The moments of so many states, this far ahead, as the scene's estimates."""
    scene = scanner.scene
    summarise_states(scanner.filter, scene.states[first_row : first_row + n], horizon, scene.estimates, True)


@inline
def read_estimate(scanner: Scanner, lane: int, first: int, mean: Vector) -> float:
    """Copy the mean of one component for each axis, from the `first`. Returns the sum of their variances."""
    estimate, size, spread = scanner.scene.estimates[lane], scanner.model.size, 0.0
    for axis in range(3):
        mean[axis] = estimate[MEAN + first + axis] if axis < scanner.model.axes else 0.0
    for axis in range(first, first + scanner.model.axes):
        spread += estimate[scanner.filter.layout.cov + axis * (size + 1)]
    return spread


@shared
def existence(candidate: Any) -> Any:
    return np.minimum(candidate["visible"] + candidate["hidden"], 1.0)


@inline
def is_moving(life: Life, candidate: Any, t: float) -> bool:
    """As far as it is asked to be."""
    return bool(not life.min_speed or t <= candidate["moving"])
