"""Global nearest neighbour: the one best set of links, in place of the chance of each."""

import numpy as np

from engine.association.marginals import Links

MOST_ASSIGNED = 300
"""Tracks in a cluster. The time of an assignment grows with their cube, so a larger one keeps its marginals."""


def assign(links: Links, tracks: int) -> None:
    """After the marginals. A chosen link keeps the chance that it would have alone, so clutter still counts."""
    from scipy.optimize import linear_sum_assignment

    count = links.first[tracks]
    track, detection, weight = links.track[:count], links.detection[:count], links.weight[:count]
    cluster = links.cluster[track]
    sizes = np.bincount(links.cluster[:tracks], minlength=tracks)[cluster]
    chosen = np.bincount(cluster)[cluster] == 1
    contested = np.flatnonzero(~chosen & (sizes <= MOST_ASSIGNED))
    contested = contested[np.argsort(cluster[contested], kind="stable")]
    gains = np.log1p(weight)
    for own in np.split(contested, np.flatnonzero(np.diff(cluster[contested])) + 1) if len(contested) else ():
        rows, columns = _numbered(track[own].tolist()), _numbered(detection[own].tolist())
        table, link_at = np.zeros((2, max(rows) + 1, max(columns) + 1))
        table[rows, columns], link_at[rows, columns] = gains[own], own + 1
        best = link_at[linear_sum_assignment(table, maximize=True)].astype(np.int64)
        chosen[best[best > 0] - 1] = True
    links.chance[contested], links.missed[track[contested]], links.free[detection[contested]] = 0.0, 1.0, 1.0
    links.chance[:count][chosen] = (weight / (1 + weight))[chosen]
    links.missed[track[chosen]] = links.free[detection[chosen]] = 1 / (1 + weight[chosen])


def _numbered(labels: list[int]) -> list[int]:
    numbers: dict[int, int] = {}
    return [numbers.setdefault(label, len(numbers)) for label in labels]
