"""What every filter can do. The timeline, the smoothers and the reports are written once, against this."""

from collections.abc import Callable
from typing import Annotated, Any

from engine.block import Block
from engine.structs import ANY_STRUCT, Matrix, Struct, Vector, pointer
from engine.summary import Layout

# (own, states, n). Absorbs each lane's reading, and sets its outcome. Writes its destination only if that is APPLIED.
Step = Annotated[Callable[..., None], pointer(Struct, Matrix, int)]

# (own, states, smoothed, n). Revises each lane's source by the `later` row of `smoothed`, into the destination row of
# `smoothed`. The later state is the next one, dt on, at the time of the lane's reading. A smoothed state has the
# form of a filtered one.
Smooth = Annotated[Callable[..., None], pointer(Struct, Matrix, Matrix, int)]

# (own, states, summaries, column, horizon, n). Writes an estimate of each lane's source, `horizon` seconds on, from
# this column of its destination row.
Summarise = Annotated[Callable[..., None], pointer(Struct, Matrix, Matrix, int, float, int)]

# (own, state, other, share). Makes a state the mixture of itself and another of the same time, which has this share.
Blend = Annotated[Callable[..., None], pointer(Struct, Vector, Vector, float)]

# (own, estimate, lane, parts). Right after `summarise`, writes that lane's level position as the parts of a mixture.
Decompose = Annotated[Callable[..., None], pointer(Struct, Vector, int, Matrix)]


ConvertStates = Callable[[Matrix], Matrix]
"""From one filter's states to another's, both (target, field)."""


class Estimator(Struct):
    """The base of each family of filter, which adds the verbs above as `@entry` methods.

    Only `step` and `summarise` are always needed. `smooth` serves smoothing, `blend` scans, and `decompose` zones.
    """

    block: Block
    state_size: int
    """Floats in a target's state, which to the rest of the engine is an opaque row."""
    layout: Layout
    exact: bool
    """Whether observations of one instant give the same posterior in any order."""
    sequential: bool
    """Whether a lane may read what the lane before it writes, so that a block can be a stretch of one series."""

    @property
    def parts(self) -> tuple[int, int]:
        """The shape of what `decompose` writes: (field, part of the mixture)."""
        return 0, 0

    def converter(self, old: "Estimator") -> ConvertStates | None:
        """For the states of a filter whose components mean the same. None if they cannot be taken over."""
        same = type(old) is type(self) and old.state_size == self.state_size
        return (lambda states: states) if same else None


class Filter(Struct):
    """An estimator of any family, with pointers to its verbs, so that compiled code need not know its class."""

    own: Annotated[Estimator, ANY_STRUCT]
    """The particular filter, which the verbs take first."""
    step: Step
    smooth: Smooth | None
    summarise: Summarise
    blend: Blend | None
    decompose: Decompose | None
    # The estimator's own, where compiled code can reach them.
    block: Block
    state_size: int
    layout: Layout
    exact: bool
    sequential: bool

    @staticmethod
    def of(own: Any, *, smoothing: bool, blending: bool = False, decomposing: bool = False) -> "Filter":
        """A method that is not asked for is not compiled."""
        return Filter(
            own=own,
            step=own.step,
            smooth=own.smooth if smoothing else None,
            summarise=own.summarise,
            blend=own.blend if blending else None,
            decompose=own.decompose if decomposing else None,
            **{name: getattr(own, name) for name in Estimator._layout},
        )
