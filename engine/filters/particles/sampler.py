"""What the parts of the particle filter share: its settings, its scratch, and the form of a state.

A state begins with runs of one float a particle: a run for each component, and then WEIGHTS, FAMILIES and, for
smoothing, ANCESTORS. The sensors' lasting errors follow, and last come TAIL floats.
"""

from engine.filter import Estimator
from engine.filters.particles.cloud import Cloud
from engine.filters.particles.importance import Importance
from engine.filters.particles.lasting import Lasting
from engine.model import Model
from engine.structs import Matrix, Struct, Vector

WEIGHTS, FAMILIES, ANCESTORS = range(3)
AGE, FRAME, TAIL = 0, 1, 3
"""In the tail: resamplings since the families were renamed, and the latitude and longitude of the frame's origin."""
LABELS = 2.0**26
"""A particle's family is two labels below this in one float: its forebears at the last two renamings."""


class Workspace(Struct):
    """Where one worker draws and weighs a chunk."""

    cloud: Cloud
    importance: Importance


class Sampler(Estimator):
    """The fields of `Particles`, apart from its verbs, which import the kernels that take these."""

    model: Model
    seed: int
    scheme: int
    resample_below: float
    guided: bool
    regularised: bool
    renewed: bool
    """Whether each resampling is regularised. With lasting errors, which must follow a kernel, only some are."""
    bandwidth: float
    """Of the kernel, in standard deviations of the cloud."""
    keeps_ancestors: bool
    fetched: int
    """How much of a state is fetched ahead: none, if the cache could not keep it."""
    cloud: Cloud
    importance: Importance
    lasting: tuple[Lasting, ...]
    workspaces: tuple[Workspace, ...]
    weights: Vector
    """Of the cloud that a step is drawing."""
    evidence: Matrix
    """Each chunk's logarithm of it, and its share."""
    before: Vector
    """A copy of a state that a step overwrites."""
    origins: Matrix
    """(4, 1): on the Earth, the latitude and longitude of a cloud's frame, and of the one that it is carried to."""
