"""Whole recordings in the order that the timeline would hold them."""

import numpy as np

from engine.readings import TIME, rank_all
from engine.structs import Integers, Matrix


def in_order(keys: Integers, readings: Matrix, precedence: Integers) -> tuple[Integers, Integers]:
    """The rows by target and time, and those of them that repeat the one before."""
    ranks = np.zeros(len(keys), np.int64)
    rank_all(readings, precedence, ranks)
    order = np.lexsort((ranks, readings[TIME], keys))
    same = (np.diff(ranks[order]) == 0) & (np.diff(readings[TIME, order]) == 0) & (np.diff(keys[order]) == 0)
    return order, order[1:][same]
