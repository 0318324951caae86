"""Sampling and search over the points of a lane network, for spawning."""

import numpy as np
from scipy.sparse import csr_matrix

from aads_ros.arrays import Float64Array, Int64Array
from aads_ros.maps.polyline import make_forward_vectors
from aads_ros.traffic.lanes.network import LaneNetwork

# an entry's chance falls with this power of the load beyond it
CATCHMENT_M = 250.0
HEADING_WEIGHT_M = 4.0
GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2


def sample_low_discrepancy(
    point_indices: Int64Array, count: int, generator: np.random.Generator
) -> Int64Array:
    """Return `count` of `point_indices`, by a golden-ratio sequence that `generator` offsets."""
    fractions = (generator.random() + GOLDEN_RATIO_CONJUGATE * np.arange(count)) % 1
    return np.asarray(point_indices[(fractions * len(point_indices)).astype(int)])


def embed_poses(
    xy: Float64Array, yaw_rad: Float64Array, weight_m: float = HEADING_WEIGHT_M
) -> Float64Array:
    """Return points [N, 4] whose distances combine `xy` and `yaw_rad`, weighted by `weight_m`."""
    return np.hstack([xy, weight_m * make_forward_vectors(yaw_rad)])


def build_catchment_matrix(network: LaneNetwork, entry_points: Int64Array) -> csr_matrix:
    """Return the matrix of the `network` lanes within `CATCHMENT_M` after each of
    `entry_points`.
    """
    links = [
        (lane, reached)
        for lane in np.unique(network.lane_indices[entry_points]).tolist()
        for reached in {lane, *network.graph.find_reachable(lane, CATCHMENT_M)}
    ]
    ends = tuple(np.array(links, int).reshape(-1, 2).T)
    return csr_matrix((np.ones(len(links)), ends), (len(network.lanes),) * 2)
