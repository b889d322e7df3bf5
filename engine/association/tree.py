"""A k-d tree that kernels can build and search. Calling scipy's would cost more than all the rest of a small scan."""

import numpy as np

from engine.jit import inline, kernel
from engine.numerics.lanes import copy
from engine.numerics.random import mix
from engine.structs import Indices, Integers, Matrix, Struct, Vector

NEAREST = 16
"""The most that a search finds."""
_LEAF, _DEEPEST = 8, 64
_LABEL = 3


class Tree(Struct):
    """A node is a run of points, split at its middle one."""

    points: Matrix
    """Three coordinates and a label."""
    split: Integers
    """At each middle point, the axis."""
    stack: Indices
    bounds: Vector
    found: Integers
    """The labels that the last search found, nearest first."""
    distances: Vector
    """Theirs, squared."""

    @staticmethod
    def create(room: int) -> "Tree":
        stack, found = np.zeros((_DEEPEST, 2), np.int64), np.zeros(NEAREST, np.int64)
        return Tree(np.zeros((room, 4)), np.zeros(room, np.int64), stack, np.zeros(_DEEPEST), found, np.zeros(NEAREST))


@inline
def put(tree: Tree, index: int, point: Vector, label: int) -> None:
    copy(tree.points[index], point, 3)
    tree.points[index, _LABEL] = label


@inline
def squared_distance(a: Vector, b: Vector) -> float:
    return float((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2)


@kernel
def build(tree: Tree, count: int) -> None:
    """From the first `count` points that were put."""
    depth = _push(tree, 0, 0, count, 0.0)
    while depth:
        depth -= 1
        first, stop = tree.stack[depth, 0], tree.stack[depth, 1]
        if stop - first > _LEAF:
            middle = (first + stop) >> 1
            axis = tree.split[middle] = _widest_axis(tree.points[first:stop])
            _select(tree.points, axis, first, stop - 1, middle)
            depth = _push(tree, _push(tree, depth, first, middle, 0.0), middle + 1, stop, 0.0)


@kernel
def search(tree: Tree, count: int, point: Vector, limit: float) -> int:
    """Find the points whose squared distance is below the limit, or the nearest of them. Returns how many."""
    found, depth = 0, _push(tree, 0, 0, count, 0.0)
    while depth:
        depth -= 1
        first, stop = tree.stack[depth, 0], tree.stack[depth, 1]
        if not tree.bounds[depth] < limit:
            continue
        if stop - first > _LEAF:
            middle, bound = (first + stop) >> 1, tree.bounds[depth]
            gap = point[tree.split[middle]] - tree.points[middle, tree.split[middle]]
            near, far = ((first, middle), (middle + 1, stop)) if gap < 0 else ((middle + 1, stop), (first, middle))
            depth = _push(tree, _push(tree, depth, far[0], far[1], max(bound, gap * gap)), near[0], near[1], bound)
            first, stop = middle, middle + 1
        for index in range(first, stop):
            distance = squared_distance(tree.points[index], point)
            if distance < limit:
                found = min(found + 1, NEAREST)
                _rank(tree, found - 1, int(tree.points[index, _LABEL]), distance)
                limit = tree.distances[-1] if found == NEAREST else limit
    return found


@inline
def _push(tree: Tree, depth: int, first: int, stop: int, bound: float) -> int:
    tree.stack[depth, 0], tree.stack[depth, 1], tree.bounds[depth] = first, stop, bound
    return depth + 1


@inline
def _rank(tree: Tree, place: int, label: int, distance: float) -> None:
    while place and tree.distances[place - 1] > distance:
        tree.found[place], tree.distances[place] = tree.found[place - 1], tree.distances[place - 1]
        place -= 1
    tree.found[place], tree.distances[place] = label, distance


@kernel
def _widest_axis(points: Matrix) -> int:
    widest, chosen = 0.0, 0
    for axis in range(3):
        lowest = highest = points[0, axis]
        for index in range(len(points)):
            lowest, highest = min(lowest, points[index, axis]), max(highest, points[index, axis])
        if highest - lowest > widest:
            widest, chosen = highest - lowest, axis
    return chosen


@kernel
def _select(points: Matrix, axis: int, first: int, last: int, wanted: int) -> None:
    """Hoare's selection. Its pivots are at random, so that no order of the points makes it slow."""
    while first < last:
        pivot = points[first + (mix(first, last) & 0x7FFFFFFF) % (last - first + 1), axis]
        low, high = first, last
        while low <= high:
            while points[low, axis] < pivot:
                low += 1
            while points[high, axis] > pivot:
                high -= 1
            if low <= high:
                for field in range(4):
                    points[low, field], points[high, field] = points[high, field], points[low, field]
                low, high = low + 1, high - 1
        first, last = low if high < wanted else first, high if wanted < low else last
