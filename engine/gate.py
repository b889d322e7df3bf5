"""How far from its forecast a reading may lie."""

import numpy as np
import scipy

from engine.jit import inline
from engine.readings import VALUES
from engine.structs import Flags, Struct, Vector

_WIDE = 1e-45
"""The Gaussian chance of some 14 standard deviations: past a manoeuvre, or noise that is a few times underrated."""


class Gate(Struct):
    gated: Flags
    """The values that count."""
    limits: Vector
    """By how many of them a reading has, on its squared distance in standard deviations. Empty for no gate."""

    @staticmethod
    def create(gated: Flags, probability: float | None, dof: float) -> "Gate":
        """One that passes this share of good readings, or at least that many under Student's t; or else a wide one."""
        counts = np.arange(1.0, len(gated) + 1)
        limits = scipy.special.chdtri(counts, _WIDE if probability is None else 1 - probability)
        if probability and dof:
            # Far out, a sum of heavy-tailed squares is that of its largest term.
            limits = np.maximum(
                limits, scipy.special.stdtrit(dof, (1 - probability) / (2 * counts)) ** 2 + 2 * (counts - 1)
            )
        return Gate(gated, np.append(np.inf, limits))


NO_GATE = Gate(np.zeros(0, bool), np.zeros(0))


@inline
def limit_for(gate: Gate, reading: Vector) -> float:
    count = 0
    for index in range(len(gate.gated)):
        count += gate.gated[index] and not np.isnan(reading[VALUES + index])
    return float(gate.limits[count])
