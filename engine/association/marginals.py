"""JPDA: the chance that each detection is each track's, when each has at most one of the other.

A joint event weighs the product of its links' weights, so a track left without a detection, and a detection left
without a track, weigh 1.
"""

import math

import numpy as np

from engine.jit import entry, inline, kernel
from engine.structs import Flags, Integers, Matrix, Struct, Vector

MOST_TRACKS, MOST_EVENTS = 12, 20_000
"""Of a cluster that is enumerated. Six tracks and six detections have 13,327 events at most."""
HEAVIEST = 1e20
"""Of a link, so that no event overflows."""
_TREE_ROUNDS, _LOOP_ROUNDS, _SETTLED = 200, 25, 1e-12
"""On a loop, further rounds only approach an answer that is not the true one."""
_NONE = -1


class Links(Struct):
    first: Integers
    """For each track, its first link; they stand together."""
    track: Integers
    detection: Integers
    weight: Vector
    chance: Vector
    missed: Vector
    """For each track, the chance that no detection is its own."""
    free: Vector
    """For each detection, the chance that it is no track's."""
    cluster: Integers
    """For each track, the first one of its cluster."""
    evidence: Vector
    """At that first track, the logarithm of the sum of the cluster's events."""
    following: Integers
    owner: Integers
    taken: Flags
    tracks: Integers
    members: Integers
    messages: Matrix
    path: Matrix
    cursor: Integers

    @staticmethod
    def create(tracks: int, detections: int, links: int) -> "Links":
        first, cluster, following, listed = np.zeros((4, tracks + 1), np.int64)
        track, detection, members = np.zeros((3, links), np.int64)
        weight, chance = np.zeros((2, links))
        missed, evidence = np.zeros((2, tracks))
        return Links(
            first=first,
            track=track,
            detection=detection,
            weight=weight,
            chance=chance,
            missed=missed,
            free=np.zeros(detections),
            cluster=cluster,
            evidence=evidence,
            following=following,
            owner=np.zeros(detections, np.int64),
            taken=np.zeros(detections, bool),
            tracks=listed,
            members=members,
            messages=np.zeros((3, links)),
            path=np.zeros((2, MOST_TRACKS + 1)),
            cursor=np.zeros(MOST_TRACKS + 1, np.int64),
        )


@entry
def find_marginals(links: Links, tracks: int, detections: int) -> None:
    _find_clusters(links, tracks, detections)
    for root in range(tracks):
        links.evidence[root] = 0.0
        if links.cluster[root] != root:
            continue
        count = members = distinct = 0
        track, events = root, 1.0
        while track != _NONE:
            links.tracks[count], count = track, count + 1
            events *= 1 + links.first[track + 1] - links.first[track]
            for link in range(links.first[track], links.first[track + 1]):
                links.members[members], members = link, members + 1
                distinct += links.owner[links.detection[link]] == track
            track = links.following[track]
        if count <= MOST_TRACKS and min(events, _complete_events(count, distinct)) <= MOST_EVENTS:
            links.evidence[root] = _enumerate(links, links.tracks[:count], links.members[:members])
        else:
            rounds = _TREE_ROUNDS if members < count + distinct else _LOOP_ROUNDS
            links.evidence[root] = propagate(links, links.tracks[:count], links.members[:members], rounds)


@kernel
def _find_clusters(links: Links, tracks: int, detections: int) -> None:
    """Tracks that share a detection are joined, and each cluster is strung together by `following`."""
    cluster = links.cluster
    for detection in range(detections):
        links.owner[detection], links.free[detection] = _NONE, 1.0
    for track in range(tracks):
        cluster[track], links.following[track] = track, _NONE
        for link in range(links.first[track], links.first[track + 1]):
            detection = links.detection[link]
            if links.owner[detection] == _NONE:
                links.owner[detection] = track
            own, other = _root(cluster, track), _root(cluster, links.owner[detection])
            cluster[max(own, other)] = min(own, other)
    for track in range(tracks):
        root = cluster[track] = cluster[cluster[track]]
        if root != track:
            links.following[track], links.following[root] = links.following[root], track


@inline
def _root(cluster: Integers, track: int) -> int:
    while cluster[track] != track:
        cluster[track] = cluster[cluster[track]]
        track = cluster[track]
    return track


@inline
def _complete_events(tracks: int, detections: int) -> float:
    """Were every track linked to every detection."""
    events = ways = 1.0
    for pairs in range(min(tracks, detections)):
        ways *= (tracks - pairs) * (detections - pairs) / (pairs + 1)
        events += ways
    return events


@kernel
def _enumerate(links: Links, tracks: Integers, members: Integers) -> float:
    """Every event in turn, depth first. A track's choices are each of its links, and last none."""
    before, after, cursor, depth = links.path[0], links.path[1], links.cursor, 0
    for link in members:
        links.chance[link] = 0.0
    for track in tracks:
        links.missed[track] = 0.0
    before[0], after[0], cursor[0] = 1.0, 0.0, links.first[tracks[0]]
    while True:
        if depth < len(tracks) and cursor[depth] <= links.first[tracks[depth] + 1]:
            link = cursor[depth]
            linked = link < links.first[tracks[depth] + 1]
            if linked and links.taken[links.detection[link]]:
                cursor[depth] += 1
                continue
            if linked:
                links.taken[links.detection[link]] = True
            before[depth + 1] = before[depth] * (links.weight[link] if linked else 1.0)
            depth += 1
            after[depth] = 0.0 if depth < len(tracks) else before[depth]
            cursor[depth] = links.first[tracks[min(depth, len(tracks) - 1)]]
            continue
        if not depth:
            break
        depth -= 1
        link, events = cursor[depth], after[depth + 1]
        if link < links.first[tracks[depth] + 1]:
            links.chance[link] += events
            links.taken[links.detection[link]] = False
        else:
            links.missed[tracks[depth]] += events
        after[depth] += events
        cursor[depth] += 1
    for track in tracks:
        links.missed[track] /= after[0]
    for link in members:
        links.chance[link] /= after[0]
        links.free[links.detection[link]] = max(links.free[links.detection[link]] - links.chance[link], 0.0)
    return math.log(after[0])


@entry
def propagate(links: Links, tracks: Integers, members: Integers, rounds: int) -> float:
    """Loopy belief propagation (Williams and Lau 2014), which is exact on a tree. Returns Bethe's evidence."""
    offer, vacancy, others = links.messages[0], links.messages[1], links.messages[2]
    for link in members:
        vacancy[link] = 1.0
    for _ in range(rounds):
        for link in members:
            links.chance[link] = links.weight[link] * vacancy[link]
        _sum_others(members, links.track, links.chance, links.missed, others)
        for link in members:
            offer[link] = links.weight[link] / others[link]
        _sum_others(members, links.detection, offer, links.free, others)
        change = 0.0
        for link in members:
            change = max(change, abs(vacancy[link] * others[link] - 1))
            vacancy[link] = 1 / others[link]
        if change < _SETTLED:
            break
    evidence = 0.0
    for link in members:
        links.chance[link] /= 1 + links.missed[links.track[link]]
        evidence -= math.log1p(offer[link] * vacancy[link])
        links.taken[links.detection[link]] = True
    for track in tracks:
        evidence += math.log1p(links.missed[track])
        links.missed[track] = 1 / (1 + links.missed[track])
    for link in members:
        detection = links.detection[link]
        if links.taken[detection]:
            evidence += math.log1p(links.free[detection])
            links.free[detection], links.taken[detection] = 1 / (1 + links.free[detection]), False
    return evidence


@kernel
def _sum_others(members: Integers, owner: Integers, values: Vector, totals: Vector, others: Vector) -> None:
    """For each link, 1 plus the values of its owner's other links. Taking its own from the total would cancel."""
    for link in members:
        others[link] = 1.0
    for direction in 1, -1:
        for link in members:
            totals[owner[link]] = 0.0
        for link in members[::direction]:
            others[link] += totals[owner[link]]
            totals[owner[link]] += values[link]
