"""Per-point labels of key sweeps: instance, category, removal and free-space evidence."""

import numpy as np

from aads_ros.arrays import FloatArray, Int64Array, Record, RecordArray
from aads_ros.captures.model import get_midpoint_ns
from aads_ros.geometry import SECOND_NS, invert_pose, transform_points
from aads_ros.labels import Category
from aads_ros.reconstruct.road_users.box_fitting import BOX_MARGIN_M
from aads_ros.reconstruct.road_users.free_space import compute_cell_evidence, compute_free_polygon
from aads_ros.reconstruct.road_users.posed_sweep import (
    MAX_GROUND_HEIGHT_M,
    PosedSweep,
    is_road_user,
)
from aads_ros.reconstruct.runtime.job import Job
from aads_ros.reconstruct.runtime.scratch_layers import (
    AGENT_POINTS,
    OCCUPANCY_EVIDENCE,
    OPEN_GROUND,
    POINT_CATEGORY,
    POINT_INSTANCE,
    POINT_IS_OFF_ROAD,
    POINT_IS_REMOVED,
)
from aads_ros.scene.layer_types import FrameLayer
from aads_ros.tracks.table import Tracks, compute_agent_poses, extrapolate_agents

# `xyz` is in the frame of the agent `id`.
OBJECT_POINT = np.dtype([("id", "<i4"), ("xyz", "<f4", 3), ("intensity", "<f4")])
MIN_OBJECT_HEIGHT_M = 0.06  # points lower than this are the ground under the box
SWEEP_SPANS_PER_S = 5  # widens the search by the travel in 0.2 s


def transform_to_agent_frame(
    agent: RecordArray, points: FloatArray, stamps_ns: Int64Array
) -> FloatArray:
    """Transform `points` [N, 3] in `map`, measured at `stamps_ns`, to the frame of `agent` [1].

    The agent's motion during the sweep is compensated.
    """
    if not len(points):
        return points
    agent = extrapolate_agents(agent, int(stamps_ns[len(stamps_ns) // 2]))
    drift = (stamps_ns - agent["stamp_ns"])[:, None] / SECOND_NS * agent["velocity"]
    return transform_points(invert_pose(compute_agent_poses(agent)[0]), points - drift)


def assign_points_to_agents(
    agents: RecordArray, points: FloatArray, stamps_ns: Int64Array, height_m: FloatArray
) -> Int64Array:
    """Return for each of `points` [N, 3] the index in `agents` of the box it is deepest in, or -1.

    Boxes are padded by `BOX_MARGIN_M`. Points with `height_m` at ground level are never assigned.
    """
    owner, depth = np.full(len(points), -1), np.full(len(points), -BOX_MARGIN_M)
    raised = np.flatnonzero(height_m > MIN_OBJECT_HEIGHT_M)
    raised = raised[np.argsort(points[raised, 0])]
    x, y = points[raised, 0], points[raised, 1]
    for index, agent in enumerate(agents):
        size = agent["size"]
        radius_m = (
            np.hypot(size[0], size[1]) / 2
            + 2 * BOX_MARGIN_M
            + np.abs(agent["velocity"]).max() / SWEEP_SPANS_PER_S
        )
        first, last = np.searchsorted(x, agent["position"][0] + np.array([-radius_m, radius_m]))
        candidates = raised[first:last][np.abs(y[first:last] - agent["position"][1]) < radius_m]
        local = transform_to_agent_frame(
            agents[index : index + 1], points[candidates], stamps_ns[candidates]
        )
        inside = np.minimum(
            (size[:2] / 2 - np.abs(local[:, :2])).min(axis=1), size[2] - local[:, 2]
        )
        deeper = inside > depth[candidates]
        owner[candidates[deeper]], depth[candidates[deeper]] = index, inside[deeper]
    return owner


def _collect_object_points(
    posed_sweep: PosedSweep, agents: RecordArray, owner: Int64Array
) -> RecordArray:
    """Return the points with `owner` >= 0 as `OBJECT_POINT` records, each in its agent's frame."""
    indices = np.flatnonzero(owner >= 0)
    records = np.zeros(len(indices), OBJECT_POINT)
    records["id"] = agents["id"][owner[indices]]
    records["intensity"] = posed_sweep.sweep.intensity[indices]
    for index in np.unique(owner[indices]):
        of_agent = owner[indices] == index
        points = posed_sweep.points[indices[of_agent]]
        stamps_ns = posed_sweep.stamps_ns[indices[of_agent]]
        records["xyz"][of_agent] = transform_to_agent_frame(
            agents[index : index + 1], points, stamps_ns
        )
    return records


def label_points(job: Job, tracks: Tracks) -> None:
    """Write the point labels and free-space evidence of the key sweeps of `job`, given `tracks`."""

    def label_sweep(item: tuple[str, Record]) -> None:
        """Label the key sweep `item` (LiDAR name, key frame record)."""
        lidar, key = item
        posed_sweep = PosedSweep(job, lidar, int(key["number"]), int(key["stamp_ns"]))
        agents = tracks.interpolate_agents(get_midpoint_ns(key))
        owner = assign_points_to_agents(
            agents, posed_sweep.points, posed_sweep.stamps_ns, posed_sweep.height_m
        )
        supplied = posed_sweep.supplied_categories
        by_height = np.where(
            posed_sweep.height_m < MAX_GROUND_HEIGHT_M, Category.GROUND, Category.STRUCTURE
        )
        category = np.where(supplied, supplied, by_height).astype(np.uint8)
        removed = np.append(~agents["background"], False)[owner]
        if posed_sweep.sweep.category is not None:
            owner[(supplied != Category.UNKNOWN) & ~is_road_user(supplied)] = -1
            removed = np.where(owner >= 0, removed, is_road_user(supplied))
        else:  # image labels bleed onto points behind a silhouette
            category = np.where(is_road_user(category), by_height, category).astype(np.uint8)
        category[owner >= 0] = agents["category"][owner[owner >= 0]]
        ego = posed_sweep.ego_mask & (owner < 0)
        category[ego], removed[ego] = Category.EGO, True
        points = posed_sweep.points.T.compress(~removed, axis=1).T
        kept = (points, posed_sweep.height_m[~removed], key["pose"][:3, 3])
        layers: dict[FrameLayer, np.ndarray] = {
            POINT_INSTANCE: np.append(agents["id"], np.int32(0))[owner],
            POINT_CATEGORY: category,
            POINT_IS_REMOVED: removed,
            POINT_IS_OFF_ROAD: supplied == Category.GROUND,
            AGENT_POINTS: _collect_object_points(posed_sweep, agents, owner),
            OCCUPANCY_EVIDENCE: compute_cell_evidence(*kept),
            OPEN_GROUND: compute_free_polygon(*kept),
        }
        for layer, array in layers.items():
            job.arrays.save(layer.at(lidar, key["number"]), array)

    job.map_distributed("Labelling points", label_sweep, job.list_key_frames("lidars"))
