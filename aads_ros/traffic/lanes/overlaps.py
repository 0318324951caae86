"""Detection of the lane intervals on which two agents' bodies could touch."""

from collections.abc import Iterator
from dataclasses import dataclass
from heapq import heappop, heappush

import numpy as np
from scipy.spatial import cKDTree

from aads_ros.arrays import BoolArray, Float64Array, Int64Array

SAME_STREAM_M = 8.0  # lanes that follow within this distance touch only end to end
MAX_OVERLAP_GAP_M = 4.0  # overlaps of the same two lanes that are further apart are two overlaps
MIN_BODY_GAP_M = 0.15
FORK_TOLERANCE_M = 1.5
MIN_EXCESS_M = 1e-9


@dataclass(frozen=True)
class LaneOverlap:
    """Two `lanes`, the arc-length interval of each, and the indices of their `closest` points."""

    lanes: tuple[int, int]
    spans_m: tuple[tuple[float, float], tuple[float, float]]
    closest: tuple[int, int]


class LaneGraph:
    """The directed graph of lanes."""

    def __init__(self, lengths_m: Float64Array, successors: list[list[int]]) -> None:
        """Store `lengths_m` and `successors` by lane index, and derive the predecessors."""
        self.lengths_m, self.successors = lengths_m, successors
        self.predecessors: list[list[int]] = [[] for _ in successors]
        for lane, following in enumerate(successors):
            for successor in following:
                self.predecessors[successor].append(lane)

    def find_reachable(
        self, lane: int, reach_m: float, backwards: bool = False
    ) -> dict[int, float]:
        """Return the lanes that start within `reach_m` of the end of `lane`, with their distances.

        Uses Dijkstra's algorithm, over predecessors if `backwards`.
        """
        links = self.predecessors if backwards else self.successors
        distances_m: dict[int, float] = {}
        frontier = sorted((0.0, other) for other in links[lane])
        while frontier:
            distance_m, other = heappop(frontier)
            if distance_m < distances_m.get(other, reach_m):
                distances_m[other] = distance_m
                for onward in links[other]:
                    heappush(frontier, (distance_m + self.lengths_m[other], onward))
        return distances_m


def _find_touching_points(
    xy: Float64Array,
    clearance_m: Float64Array,
    lane_indices: Int64Array,
    s_m: Float64Array,
    is_footway: BoolArray,
    graph: LaneGraph,
) -> Iterator[tuple[Int64Array, Float64Array]]:
    """Yield the point index pairs [N, 2] and their distances [N] for each overlap of two lanes.

    Points `xy` touch if their `clearance_m` disks do. Consecutive lanes of `graph` are ignored.
    """
    pairs = cKDTree(xy).query_pairs(2 * clearance_m.max() + MIN_BODY_GAP_M, output_type="ndarray")
    lanes = lane_indices[pairs]
    pairs = pairs[(lanes[:, 0] != lanes[:, 1]) & ~is_footway[lanes].all(axis=1)]
    distance_m = np.linalg.norm(xy[pairs[:, 0]] - xy[pairs[:, 1]], axis=1)
    touch = distance_m < clearance_m[pairs].sum(axis=1) + MIN_BODY_GAP_M
    pairs, distance_m = pairs[touch], distance_m[touch]
    order = np.lexsort((pairs[:, 1], pairs[:, 0], *lane_indices[pairs].T[::-1]))
    pairs, distance_m = pairs[order], distance_m[order]
    cuts = np.diff(lane_indices[pairs], axis=0).any(axis=1) | (
        np.diff(s_m[pairs[:, 0]]) > MAX_OVERLAP_GAP_M
    )
    for part in np.split(np.arange(len(pairs)), np.flatnonzero(cuts) + 1) if len(pairs) else ():
        is_conflict = np.ones(len(part), bool)
        for first, second in (pairs[part].T, pairs[part].T[::-1]):
            a, b = lane_indices[first[0]], lane_indices[second[0]]
            between_m = graph.find_reachable(a, SAME_STREAM_M).get(b, np.inf)
            is_conflict &= graph.lengths_m[a] - s_m[first] + between_m + s_m[second] > SAME_STREAM_M
        if is_conflict.any():
            yield pairs[part[is_conflict]], distance_m[part[is_conflict]]


def _remove_forks(overlaps: list[LaneOverlap], graph: LaneGraph) -> list[LaneOverlap]:
    """Return `overlaps` without those of lanes that diverge in `graph`, where
    agents just follow.
    """
    forks: dict[tuple[int, int], float] = {}  # how far along the first lane the fork lasts

    def is_fork(a: int, b: int) -> bool:
        """Return whether every way into lane `a` also leads into lane `b`."""
        return bool(graph.predecessors[a]) and all(
            b in graph.find_reachable(predecessor, SAME_STREAM_M)
            or forks.get((predecessor, b), -np.inf)
            > graph.lengths_m[predecessor] - FORK_TOLERANCE_M
            for predecessor in graph.predecessors[a]
        )

    while True:
        remaining = []
        for overlap in overlaps:
            (a, b), (span_a, span_b) = overlap.lanes, overlap.spans_m
            rejoin = set(graph.successors[a]) & set(graph.successors[b])
            if not rejoin and (
                (span_a[0] < FORK_TOLERANCE_M and is_fork(a, b))
                or (span_b[0] < FORK_TOLERANCE_M and is_fork(b, a))
            ):
                forks[a, b], forks[b, a] = span_a[1], span_b[1]
            else:
                remaining.append(overlap)
        if len(remaining) == len(overlaps):
            return remaining
        overlaps = remaining


def find_overlaps(
    xy: Float64Array,
    clearance_m: Float64Array,
    min_clearance_m: Float64Array,
    lane_indices: Int64Array,
    s_m: Float64Array,
    is_footway: BoolArray,
    graph: LaneGraph,
) -> list[LaneOverlap]:
    """Return the overlaps between the lanes of `graph`.

    `xy` [N, 2], `lane_indices` and arc lengths `s_m` describe the lanes' points; `is_footway` is by
    lane. Lanes that only graze each other have `clearance_m` reduced in place, down to
    `min_clearance_m`.
    """
    overlaps = []
    for pairs, distance_m in list(
        _find_touching_points(xy, clearance_m, lane_indices, s_m, is_footway, graph)
    ):
        spare_m = distance_m - min_clearance_m[pairs].sum(axis=1) - MIN_BODY_GAP_M
        if spare_m.min() >= 0:
            excess_m = (clearance_m - min_clearance_m)[pairs]
            fraction = spare_m / np.maximum(excess_m.sum(axis=1), MIN_EXCESS_M)
            np.minimum.at(clearance_m, pairs, min_clearance_m[pairs] + excess_m * fraction[:, None])
            continue
        a, b = pairs.T
        spans_m = (s_m[a].min(), s_m[a].max()), (s_m[b].min(), s_m[b].max())
        nearest = distance_m.argmin()
        overlaps.append(
            LaneOverlap((lane_indices[a[0]], lane_indices[b[0]]), spans_m, (a[nearest], b[nearest]))
        )
    return _remove_forks(overlaps, graph)
