"""Standard errors from the observed information, and what the data leave undetermined."""

import numpy as np

from engine.learning.coordinates import ON_BOUND, Mask
from engine.learning.objectives import Objective, Point
from engine.parameter import Numbers

_NEGLIGIBLE = 0.05
"""Information in one coordinate below which it is as good as on a boundary."""
_INVOLVED = 0.03
_STEP = 1e-6


def standard_errors(objective: Objective, point: Point) -> dict[str, Numbers] | None:
    """In the shape of each parameter: 0 for a fixed entry, NaN for one that is undetermined or on a bound.

    None if there are too many parameters.
    """
    space, x = objective.space, point.x
    chosen = (x > space.lowest + ON_BOUND) & (x < space.highest - ON_BOUND) & (point.diagonal > _NEGLIGIBLE / 100)
    information = objective.information(point, chosen) if chosen.any() else np.zeros((0, 0))
    if information is None:
        return None
    informed = (np.diag(information) > _NEGLIGIBLE) & np.isfinite(information).all()
    chosen[chosen] = informed
    own_root, lost = _invert(information[informed][:, informed], space.ties(x)[:, chosen], objective)
    root, unknown = np.zeros((len(x), own_root.shape[1])), ~chosen
    root[chosen], unknown[chosen] = own_root, lost

    errors = {}
    for name, (part, place) in space.parts.items():
        value = part.values(x[place])
        jacobian = np.stack([part.values(x[place] + step) - value for step in _STEP * np.eye(len(part.start))], axis=-1)
        error = np.linalg.norm(jacobian @ root[place], axis=-1) / _STEP
        vague = np.asarray((error > part.scale(value)) | (error == 0))[part.free]
        errors[name] = np.where(part.marks(unknown[place] | vague), np.nan, error)
    return errors


def _invert(information: Numbers, ties: Numbers, objective: Objective) -> tuple[Numbers, Mask]:
    """A root of the covariance within the ties, and which coordinates have a part in a direction of no information."""
    scales = np.diag(information) ** -0.5
    ties = ties * scales
    ties = ties[ties.any(axis=1)]
    basis = np.linalg.svd(ties)[2][len(ties) :].T if len(ties) else np.eye(len(scales))
    amounts, directions = np.linalg.eigh(basis.T @ (scales[:, None] * information * scales) @ basis)
    directions, known = basis @ directions, amounts > max(objective.least_share, 1e-7)
    # Where a direction is dropped for being faint rather than absent, a coordinate must owe much to it.
    involved = np.linalg.norm(directions[:, ~known], axis=1) > max(_INVOLVED, np.sqrt(objective.least_share))
    return scales[:, None] * directions[:, known] / np.sqrt(amounts[known]), involved
