"""A sensor's slow error as further components of a Gaussian's state, after those that are published."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from engine.block import Block
from engine.jit import inline, kernel
from engine.model import DRIFT, DRIFT_SECONDS, Model
from engine.readings import VALUES
from engine.structs import Cube, Vector

_MOST_OF_STATED = 0.75
"""The share of a stated variance that may be drift."""


def with_drift(model: Model) -> Model:
    """One for each value that drifts, which starts from its steady law. A model that has them is left as it is."""
    if len(model.drifting) or not (count := len(drifting := np.flatnonzero(model.lasting[:, DRIFT]))):
        return model
    covariance = np.pad(model.start_covariance, (0, count))
    covariance[-count:, -count:] = np.diag(model.lasting[drifting, DRIFT])
    padded: dict[str, Any] = {
        name: np.pad(getattr(model, name), (0, count)) for name in ("start_mean", "diffuse", "noise_of_state")
    }
    size = model.size + count
    return replace(model, size=size, span=size, drifting=drifting, start_covariance=covariance, **padded)


@kernel
def discretise_drift(model: Model, dt: Vector, F: Cube, Q: Cube, n: int) -> None:
    """Each is an Ornstein-Uhlenbeck process. Its Q is the whole, and not that at unit noise."""
    for number in range(len(model.drifting)):
        i, lasting = model.size - len(model.drifting) + number, model.lasting[model.drifting[number]]
        for lane in range(n):
            lost = -math.expm1(-dt[lane] / lasting[DRIFT_SECONDS])
            F[i, i, lane], Q[i, i, lane] = 1 - lost, lasting[DRIFT] * lost * (2 - lost)


@inline
def split_stated(model: Model, block: Block, index: int, lane: int) -> tuple[float, float]:
    """A stated accuracy is the reading's whole error, so a precise reading has less than the usual drift in it.

    Returns the factor on the value's drift, and the share of its variance that is left for independent noise.
    """
    stated, drift = block.reading[VALUES + len(block.value) + index, lane], model.lasting[index, DRIFT]
    if not (stated > 0 and drift):
        return 1.0, 1.0
    share = min(drift / stated**2, _MOST_OF_STATED)
    return stated * math.sqrt(share / drift), 1 - share


@kernel
def fit_drift_to_stated(model: Model, block: Block, H: Cube, R: Cube, n: int) -> None:
    for number in range(len(model.drifting)):
        index, i = model.drifting[number], model.size - len(model.drifting) + number
        for lane in range(n):
            H[index, i, lane], left = split_stated(model, block, index, lane)
            R[index, index, lane] *= left
