"""Which track is which target, by place alone: the assignment that GOSPA takes."""

from collections.abc import Iterator

import numpy as np
import scipy

from tracker.errors import TrackerError
from tracker.scoring.series import Indices, Numbers

_SOLVED_WHOLE, _MOST_CELLS = 10_000, 25_000_000


class CrowdError(TrackerError):
    """Too many are near each other for the assignment to fit in memory."""

    def __init__(self, cutoff: float) -> None:
        super().__init__(f"thousands of targets are linked within the cutoff of {cutoff:g} m; lower --cutoff")


def pair(first: Numbers, first_frames: Indices, second: Numbers, second_frames: Indices, cutoff: float) -> Indices:
    """(2, pair): the points of each frame that are nearer than the cutoff, paired for the least sum of distances,
    where one that is left over costs half the cutoff.
    """
    if not (len(first) and len(second)):
        return np.zeros((2, 0), np.int64)
    # A further axis keeps the frames apart, so that one search serves them all.
    a, b = np.column_stack([first, 2 * cutoff * first_frames]), np.column_stack([second, 2 * cutoff * second_frames])
    near_a, near_b = (_tree(to).query(each, 2, distance_upper_bound=cutoff)[1] for each, to in ((a, b), (b, a)))
    count_a, count_b = (near_a < len(b)).sum(axis=1), np.append((near_b < len(a)).sum(axis=1), 0)
    alone = np.flatnonzero((count_a == 1) & (count_b[near_a[:, 0]] == 1))
    pairs = [np.array([alone, near_a[alone, 0]])]
    count_a[alone] = count_b[near_a[alone, 0]] = 0
    rest_a, rest_b = np.flatnonzero(count_a), np.flatnonzero(count_b)
    for rows, columns in _groups(rest_a, first_frames[rest_a], rest_b, second_frames[rest_b]):
        for i, j in _clusters(first, rows, second, columns, cutoff):
            costs = np.minimum(scipy.spatial.distance.cdist(first[i], second[j]), cutoff)
            chosen = scipy.optimize.linear_sum_assignment(costs)
            pairs.append(np.array([i[chosen[0]], j[chosen[1]]])[:, costs[chosen] < cutoff])
    return np.hstack(pairs)


def _tree(points: Numbers) -> "scipy.spatial.KDTree":
    return scipy.spatial.KDTree(points, balanced_tree=False, compact_nodes=False)


def _clusters(
    a: Numbers, rows: Indices, b: Numbers, columns: Indices, cutoff: float
) -> Iterator[tuple[Indices, Indices]]:
    if len(rows) * len(columns) <= _SOLVED_WHOLE:
        yield rows, columns
        return
    trees, size = (_tree(a[rows]), _tree(b[columns])), len(rows) + len(columns)
    if len(rows) * len(columns) > _MOST_CELLS and trees[0].count_neighbors(trees[1], cutoff) > _MOST_CELLS / 5:
        raise CrowdError(cutoff)
    links = trees[0].sparse_distance_matrix(trees[1], cutoff, output_type="ndarray")
    graph = scipy.sparse.coo_array((np.ones(len(links), bool), (links["i"], links["j"] + len(rows))), (size, size))
    cluster = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    # Small clusters are solved several at a time, since a call costs more than they do.
    batch = (np.bincount(cluster).cumsum() // _SOLVED_WHOLE**0.5).astype(np.int64)[cluster]
    for i, j in _groups(rows, batch[: len(rows)], columns, batch[len(rows) :]):
        if len(i) * len(j) > _MOST_CELLS:
            raise CrowdError(cutoff)
        yield i, j


def _groups(
    rows: Indices, of_rows: Indices, columns: Indices, of_columns: Indices
) -> Iterator[tuple[Indices, Indices]]:
    keys = np.intersect1d(of_rows, of_columns)

    def split(members: Indices, groups: Indices) -> Iterator[Indices]:
        order = np.argsort(groups, kind="stable")
        starts, stops = np.searchsorted(groups[order], keys), np.searchsorted(groups[order], keys, "right")
        return (members[order[start:stop]] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True))

    return zip(split(rows, of_rows), split(columns, of_columns), strict=True)
