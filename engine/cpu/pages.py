"""Large arrays that cost few page faults, which can otherwise take longer than the work that is done in them."""

import numpy as np

from engine.structs import Matrix

_HUGE_PAGE = 2**21 // 8
"""In floats."""


def empty_matrix(rows: int, columns: int) -> Matrix:
    """numpy asks Linux for huge pages from 4 MiB on, and gets only those that lie wholly inside the array."""
    if (size := rows * columns) < _HUGE_PAGE:
        return np.empty((rows, columns))
    room = np.empty(size + 2 * _HUGE_PAGE)
    first = -(room.ctypes.data // 8) % _HUGE_PAGE
    return room[first : first + size].reshape(rows, columns)
