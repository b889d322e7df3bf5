"""A sensor's slow error as further components of a Gaussian's state, after those that are published."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from engine.jit import kernel
from engine.model import DRIFT, DRIFT_SECONDS, Model
from engine.structs import Cube, Vector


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
