"""Subsampling and grouping the rows of an array or the points of a cloud."""

from typing import Protocol, Self

import numpy as np

from aads_ros.arrays import FloatArray, Int64Array, IntArray

_VOXEL_AXIS_BITS = 20


class Sliceable(Protocol):
    """A list or an array."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: slice, /) -> Self: ...


def sample_evenly[Rows: Sliceable](rows: Rows, max_count: int) -> Rows:
    """At most `max_count` of `rows`, at a constant stride."""
    return rows[:: -(-len(rows) // max_count) or 1]


def compute_voxel_keys(points: FloatArray, voxel_m: float) -> Int64Array:
    """An integer [N] that `points` [N, 3] share exactly if they are in one voxel of `voxel_m`."""
    x, y, z = np.floor(points / voxel_m).astype(np.int64).T
    return np.asarray((x << 2 * _VOXEL_AXIS_BITS) + (y << _VOXEL_AXIS_BITS) + z)


def downsample_by_voxel(points: FloatArray, voxel_m: float) -> Int64Array:
    """The ascending indices of the first of `points` [N, 3] in each voxel of `voxel_m`."""
    keys = compute_voxel_keys(points - points[:1], voxel_m)
    return np.sort(np.unique(keys, return_index=True)[1])


def group_indices(labels: IntArray | FloatArray, min_count: int) -> list[Int64Array]:
    """The indices of each value that occurs at least `min_count` times in `labels` [N]."""
    order = np.argsort(labels, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    return [group for group in groups if len(group) >= min_count]
