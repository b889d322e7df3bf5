"""Standard errors from the observed information, and what the data leave undetermined."""

import numpy as np

from engine.learning.coordinates import ON_BOUND, Mask
from engine.learning.objectives import Objective, Point
from engine.parameter import Numbers

_NEGLIGIBLE = 0.05
"""Information in one coordinate below which it is as good as on a boundary."""
_INVOLVED = 0.03
_STEP = 1e-6
_ABSENT = 1e-7
_LEEWAY = 2.5
"""The factor by which faint information may be off when it is checked."""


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
    own_root, lost = _invert(information[informed][:, informed], objective, point, chosen)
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


def _invert(information: Numbers, objective: Objective, point: Point, chosen: Mask) -> tuple[Numbers, Mask]:
    """A root of the covariance within the ties, and which coordinates have a part in a direction of no information."""
    scales = np.diag(information) ** -0.5
    ties = objective.space.ties(point.x)[:, chosen] * scales
    ties = ties[ties.any(axis=1)]
    basis = np.linalg.svd(ties)[2][len(ties) :].T if len(ties) else np.eye(len(scales))
    amounts, directions = np.linalg.eigh(basis.T @ (scales[:, None] * information * scales) @ basis)
    directions, known = basis @ directions, amounts > max(objective.least_share, _ABSENT)
    for faint in np.flatnonzero(~known & (abs(amounts) > _ABSENT)) if objective.least_share else ():
        step = np.zeros(len(chosen))
        step[chosen] = scales * directions[:, faint]
        amounts[faint] = _borne_out(objective, point, step, abs(amounts[faint]))
        known[faint] = amounts[faint] > 0
    # Where a direction is dropped for being faint rather than absent, a coordinate must owe much to it.
    involved = np.linalg.norm(directions[:, ~known], axis=1) > max(_INVOLVED, np.sqrt(objective.least_share))
    return scales[:, None] * directions[:, known] / np.sqrt(amounts[known]), involved


def _borne_out(objective: Objective, point: Point, step: Numbers, amount: float) -> float:
    """The information along a step, if the likelihood falls on both sides as that says; otherwise 0.

    An approximate filter's scores show a little information where there is none. But there is also little, and
    enough, about the slope and the intercept of a line that is seen far from its origin. A fall that is too steep is
    tried again nearer by, where one that came from leaving a curved ridge vanishes.
    """
    for _ in range(2):
        lower, upper = (point.x + sign * objective.probe * step / np.sqrt(amount) for sign in (-1, 1))
        if not all(np.allclose(objective.space.project(x), x) for x in (lower, upper)):
            break
        ratio = objective.fall(point, lower, upper) / (objective.probe**2 / 2)
        if not 1 / _LEEWAY < ratio < np.inf:
            break
        if ratio < _LEEWAY:
            return amount
        amount *= ratio
    return 0.0
