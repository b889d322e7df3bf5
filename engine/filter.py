"""What every filter can do. The timeline, the smoothers and the reports are written once, against this."""

from collections.abc import Callable
from typing import Annotated, Any

from engine.block import Block
from engine.structs import Matrix, Struct, Vector, pointer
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


class Filter(Struct):
    """To the rest of the engine a target's state is an opaque row of floats."""

    own: Struct
    """The particular filter, which its methods take first."""
    step: Step
    smooth: Smooth | None
    summarise: Summarise
    blend: Blend | None
    decompose: Decompose | None
    block: Block
    state_size: int
    layout: Layout
    exact: bool
    """Whether observations of one instant give the same posterior in any order."""
    chains: bool
    """Whether a lane may read what the lane before it writes."""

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
            **{name: getattr(own, name) for name in ("block", "state_size", "layout", "exact", "chains")},
        )
