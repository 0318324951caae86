"""Detection of the layouts that deadlock: small roundabouts and long single-lane streets."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components

from aads_ros.arrays import BoolArray, Float64Array, Int64Array
from aads_ros.traffic.lanes.overlaps import LaneGraph, LaneOverlap

MAX_ROUNDABOUT_LENGTH_M = 150.0
MAX_SHARED_LENGTH_M = 50.0  # alternating over more than this causes waits of about a minute
MIN_OPPOSED_LENGTH_M = 8.0
MAX_LOST_LENGTH_M = 80.0  # of other lanes that closing one direction may make unusable
LANE_END_MARGIN_M = 1.0


def _find_components(graph: LaneGraph, lane_mask: BoolArray, connection: str) -> list[Int64Array]:
    """Return the connected components of the lanes in `lane_mask`; `connection` is
    weak or strong.
    """
    links = [(a, b) for a in np.flatnonzero(lane_mask) for b in graph.successors[a] if lane_mask[b]]
    ends = tuple(np.array(links, int).reshape(-1, 2).T)
    matrix = csr_matrix((np.ones(len(links)), ends), (len(lane_mask),) * 2)
    labels = connected_components(matrix, connection=connection)[1]
    return [np.flatnonzero(labels == label) for label in np.unique(labels[lane_mask])]


def find_roundabouts(graph: LaneGraph, is_drivable: BoolArray) -> list[Int64Array]:
    """Return the lane indices of each short cycle of `is_drivable` lanes that has an entry."""
    on_short_cycle = np.zeros(len(is_drivable), bool)
    for lane in np.flatnonzero(is_drivable).tolist():
        on_short_cycle[lane] = lane in graph.find_reachable(
            lane, MAX_ROUNDABOUT_LENGTH_M - graph.lengths_m[lane]
        )
    return [
        roundabout
        for roundabout in _find_components(graph, on_short_cycle, "strong")
        if any(
            predecessor not in roundabout
            for lane in roundabout
            for predecessor in graph.predecessors[lane]
        )
    ]


def close_opposed_lanes(
    graph: LaneGraph,
    opposed: list[LaneOverlap],
    class_masks: Int64Array,
    compute_usable_length_m: Callable[[Int64Array], float],
) -> Int64Array:
    """Return `class_masks` with one direction of each long single-lane street closed.

    `opposed` are the overlaps of lanes in opposite directions. A direction stays open if closing it
    would cost too much of `compute_usable_length_m(class_masks)`, the length without dead ends.
    """

    def compute_shared_lengths_m() -> Float64Array:
        """Return the length that each lane shares with opposed lanes open in `class_masks`."""
        lengths_m = np.zeros(len(class_masks))
        for overlap in opposed:
            for lane, (start_m, end_m) in zip(overlap.lanes, overlap.spans_m, strict=True):
                is_long = end_m - start_m > min(
                    MIN_OPPOSED_LENGTH_M, graph.lengths_m[lane] - LANE_END_MARGIN_M
                )
                lengths_m[lane] += (end_m - start_m) * (
                    is_long and class_masks[list(overlap.lanes)].all()
                )
        return lengths_m

    def close_street(street: Int64Array) -> Int64Array:
        """Return `class_masks` with the lanes of `street` cleared."""
        return np.where(np.isin(np.arange(len(class_masks)), street), 0, class_masks)

    lengths_m = compute_shared_lengths_m()
    streets = [
        s
        for s in _find_components(graph, lengths_m > 0, "weak")
        if lengths_m[s].sum() > MAX_SHARED_LENGTH_M
    ]
    for street in sorted(
        streets, key=lambda street: -compute_usable_length_m(close_street(street))
    ):
        lost_m = compute_usable_length_m(class_masks) - compute_usable_length_m(
            close_street(street)
        )
        if (
            lengths_m[street].sum() > MAX_SHARED_LENGTH_M
            and lost_m < lengths_m[street].sum() + MAX_LOST_LENGTH_M
        ):
            class_masks = close_street(street)
            lengths_m = compute_shared_lengths_m()
    return class_masks
