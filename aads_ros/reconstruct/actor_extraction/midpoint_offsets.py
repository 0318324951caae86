"""The deviation of a dynamic object from linear motion between consecutive sprites.

Optical flow interpolates linearly, but a rider sways and a car pitches. A cubic spline through the
positions that the images give, which are more precise than the boxes, supplies the rest.
"""

import numpy as np
from scipy.interpolate import CubicSpline

from aads_ros.arrays import Float32Array, FloatArray, Int64Array, RecordArray
from aads_ros.geometry import SECOND_NS
from aads_ros.maps.polyline import find_runs
from aads_ros.raster.sprites import BACKWARD_FLOW, NODE_PX, Sprite
from aads_ros.scene.array_store import ArrayStore
from aads_ros.tracks.table import Tracks, compute_agent_poses

MAX_OFFSET_M = 0.05  # larger offsets are optical flow errors


def _measure_flow_shifts(sprite: Sprite, center: FloatArray) -> FloatArray:
    """Return the median flow of `sprite` to its previous and next sprite, in metres [2, 3].

    The result is in the object frame, at the depth of `center` [3].
    """
    solid = sprite.body[NODE_PX // 2 :: NODE_PX, NODE_PX // 2 :: NODE_PX] > 0
    if not solid.any():
        return np.zeros((2, 3))
    flows = np.median(sprite.nodes[BACKWARD_FLOW:][:, solid], axis=1).reshape(2, 2)
    projection = sprite.record["projection"]
    depth = projection[2, :3] @ center + projection[2, 3]
    return np.asarray(flows @ np.linalg.inv(projection[:, :3]).T[:2] * depth)


def _fit_run_offsets(
    arrays: ArrayStore, records: RecordArray, stamps_ns: Int64Array, track: Tracks
) -> FloatArray:
    """Return the offsets [N - 1, 3] for the consecutive sprites `records` [N] at `stamps_ns`."""
    middles_ns = stamps_ns[:-1] + np.diff(stamps_ns) // 2
    agents = np.concatenate(
        [track.interpolate_agents(int(stamp_ns)) for stamp_ns in (*stamps_ns, *middles_ns)]
    )
    key_poses, midpoint_poses = np.split(compute_agent_poses(agents), [len(records)])
    center = agents["size"][0] * (0, 0, 0.5)
    shifts = np.array(
        [_measure_flow_shifts(Sprite.from_store(arrays, record), center) for record in records]
    )
    corrections = (shifts[:-1, 1] - shifts[1:, 0]) / 2

    def compute_displacements(poses: FloatArray, fraction: float) -> FloatArray:
        """Return each interval's displacement to `poses`, plus `fraction` of its correction."""
        ends = (
            np.einsum("nij,nj->ni", poses[:, :3, :3], center + fraction * corrections)
            + poses[:, :3, 3]
        )
        return np.asarray(ends - key_poses[:-1, :3] @ np.r_[center, 1])

    positions = np.cumsum(np.vstack([np.zeros(3), compute_displacements(key_poses[1:], 1)]), axis=0)
    spline = CubicSpline((stamps_ns - stamps_ns[0]) / SECOND_NS, positions, bc_type="natural")
    offsets = (
        spline((middles_ns - stamps_ns[0]) / SECOND_NS)
        - positions[:-1]
        - compute_displacements(midpoint_poses, 0.5)
    )
    return np.clip(
        np.einsum("ni,nij->nj", offsets, midpoint_poses[:, :3, :3]), -MAX_OFFSET_M, MAX_OFFSET_M
    )


def compute_midpoint_offsets(
    arrays: ArrayStore, records: RecordArray, stamps_ns: Int64Array, track: Tracks
) -> Float32Array:
    """Return the object-frame offset [N, 3] halfway from each sprite of `records` to the next.

    `stamps_ns` [N] are the sprites' times and `track` is the object's track.
    """
    offsets = np.zeros((len(records), 3), np.float32)
    for steps in find_runs(records["continues"]):
        run = slice(steps.start, steps.stop + 1)
        offsets[steps] = _fit_run_offsets(arrays, records[run], stamps_ns[run], track)
    return offsets
