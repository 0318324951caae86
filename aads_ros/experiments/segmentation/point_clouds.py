"""Real and simulated sweeps, preprocessed identically for the segmentation network."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import KDTree

from aads_ros.arrays import BoolArray, Float32Array, FloatArray, IntArray, RecordArray
from aads_ros.captures.model import Capture
from aads_ros.datasets.episodes import Sample
from aads_ros.experiments.drives import get_first_lidar
from aads_ros.experiments.scoring import IGNORED, get_group_indices
from aads_ros.geometry import SECOND_NS, invert_pose, is_inside_box, transform_points
from aads_ros.sensors.rig import Camera, Lidar
from aads_ros.tracks.table import compute_agent_poses

MAX_RANGE_M = 50.0
GROUND_CELL_M, GROUND_WINDOW_CELLS = 0.75, 5
MIN_HEIGHT_M, MAX_HEIGHT_M = 0.25, 3.0  # above the ground
VOXEL_M = 0.2
VOXEL_KEY_WEIGHTS = (1 << 40, 1 << 20, 1)  # pack three voxel indices into one integer
LEVEL_SPACINGS_M, LEVEL_RADII_M = (0.45, 1.1, 2.5), (0.6, 1.5, 3.5)
NEIGHBOR_COUNT = 12
BOX_MARGIN_M = 0.15
MIN_OBJECT_POINTS = 10  # an object with fewer is ignored
NO_OBJECT = -1


class Level(NamedTuple):
    """One PointNet++ level: M centers sampled from the N points of the finer level."""

    center_indices: IntArray  # [M], into the finer level
    fine_neighbors: IntArray  # [M, NEIGHBOR_COUNT], into the finer level
    neighbors: IntArray  # [M, NEIGHBOR_COUNT], into this level
    parents: IntArray  # [N], the nearest center


@dataclass(frozen=True, eq=False)
class LabeledCloud:
    """The N points above the ground, their T objects, and their precomputed neighborhoods."""

    xyz: Float32Array  # [N, 3]: x and y in `base_link`, and the height above the ground
    intensity: FloatArray  # [N]
    object_indices: IntArray  # [N], or `NO_OBJECT`
    groups: IntArray  # [T]
    is_parked: BoolArray  # [T]: part of a scene's background
    levels: tuple[Level, ...]

    def ignore_parked(self) -> "LabeledCloud":
        """Return this cloud with the parked vehicles marked as `IGNORED`."""
        return replace(self, groups=np.where(self.is_parked, IGNORED, self.groups))


def _downsample_points(xyz: FloatArray, voxel_m: float) -> IntArray:
    """Return the index of the first of `xyz` [N, 3] in each voxel of side `voxel_m`."""
    keys = np.floor(xyz / voxel_m).astype(np.int64) @ VOXEL_KEY_WEIGHTS
    return np.unique(keys, return_index=True)[1]


def _query_ball(tree: KDTree, centers: FloatArray, radius_m: float) -> IntArray:
    """Return the points [M, NEIGHBOR_COUNT] of `tree` within `radius_m` of `centers` [M, 3].

    Missing neighbors repeat the nearest, which does not change a maximum.
    """
    indices = tree.query(centers, NEIGHBOR_COUNT, distance_upper_bound=radius_m)[1]
    return np.where(indices < tree.n, indices, indices[:, :1]).astype(np.int32)


def _build_levels(xyz: FloatArray) -> Iterator[Level]:
    """Yield the sampling hierarchy of `xyz` [N, 3], from fine to coarse."""
    fine_tree = KDTree(xyz)
    for spacing_m, radius_m in zip(LEVEL_SPACINGS_M, LEVEL_RADII_M, strict=True):
        center_indices = _downsample_points(xyz, spacing_m)
        centers = xyz[center_indices]
        tree = KDTree(centers)
        yield Level(
            center_indices=center_indices.astype(np.int32),
            fine_neighbors=_query_ball(fine_tree, centers, radius_m),
            neighbors=_query_ball(tree, centers, 2 * radius_m),
            parents=tree.query(xyz)[1].astype(np.int32),
        )
        xyz, fine_tree = centers, tree


def _estimate_ground_m(xyz: Float32Array) -> Float32Array:
    """Return the ground height under `xyz` [N, 3]: the lower quartile of nearby cells' minima.

    The minimum itself would follow mirror reflections, which lie below the road.
    """
    side, window = int(2 * MAX_RANGE_M / GROUND_CELL_M) + 1, GROUND_WINDOW_CELLS
    cells = ((xyz[:, :2] + MAX_RANGE_M) / GROUND_CELL_M).astype(np.intp) @ (side, 1)
    heights_m = np.full(side * side, np.inf, np.float32)
    np.minimum.at(heights_m, cells, xyz[:, 2])
    padded = np.pad(heights_m.reshape(side, side), window // 2, constant_values=np.inf)
    occupied = np.flatnonzero(np.isfinite(heights_m))
    windows = sliding_window_view(padded, (window, window))[np.divmod(occupied, side)]
    windows = np.sort(windows.reshape(len(occupied), window**2))
    heights_m[occupied] = windows[np.arange(len(occupied)), np.isfinite(windows).sum(axis=1) // 4]
    return np.asarray(heights_m[cells])


def _filter_points(xyz: FloatArray, camera: Camera | None) -> tuple[IntArray, Float32Array]:
    """Crop `xyz` [N, 3] in `base_link` to the view of `camera`, remove the ground and downsample.

    Returns the remaining indices, and those points with z as the height above the ground.
    """
    indices = np.flatnonzero(xyz[:, 0] ** 2 + xyz[:, 1] ** 2 < MAX_RANGE_M**2)
    if camera:
        in_camera = transform_points(invert_pose(camera.base_from_sensor), xyz[indices])
        columns = camera.lens.project_points(in_camera)[:, 0]
        indices = indices[(columns >= 0) & (columns < camera.lens.width)]
    points = xyz[indices].astype(np.float32)
    points[:, 2] -= _estimate_ground_m(points)
    elevated = np.flatnonzero((points[:, 2] > MIN_HEIGHT_M) & (points[:, 2] < MAX_HEIGHT_M))
    elevated = elevated[_downsample_points(points[elevated], VOXEL_M)]
    return indices[elevated], points[elevated]


def _make_cloud(
    xyz: Float32Array, intensity: FloatArray, object_indices: IntArray, agents: RecordArray
) -> LabeledCloud:
    """Return the cloud of `xyz` and `intensity`, whose `object_indices` [N] index `agents`."""
    counts = np.bincount(object_indices[object_indices != NO_OBJECT], minlength=len(agents))
    groups = np.where(counts >= MIN_OBJECT_POINTS, get_group_indices(agents), IGNORED)
    is_parked, levels = agents["background"].copy(), tuple(_build_levels(xyz))
    return LabeledCloud(xyz, intensity, object_indices, groups, is_parked, levels)


def read_real_clouds(capture: Capture, camera: Camera | None) -> Iterator[LabeledCloud]:
    """Yield the first LiDAR's sweeps of `capture` in the view of `camera`, labelled by boxes."""
    assert capture.path
    lidar = get_first_lidar(capture)
    stream, path = capture.sweeps[lidar.name], capture.path.compose_with(lidar.base_from_sensor)
    for frame_id, stamp_ns, end_ns, _ in stream.present.tolist():
        sweep, center_ns = stream.read(frame_id), (stamp_ns + end_ns) // 2
        points = sweep.deskew_points(path, stamp_ns)
        indices, xyz = _filter_points(transform_points(lidar.base_from_sensor, points), camera)
        in_map = transform_points(path.interpolate_pose(stamp_ns), points[indices])
        delays_s = sweep.time_s[indices, None] - (center_ns - stamp_ns) / SECOND_NS
        agents = capture.tracks.interpolate_agents(center_ns)
        object_indices, poses = np.full(len(indices), NO_OBJECT), compute_agent_poses(agents)
        for index, agent in enumerate(agents):
            compensated = in_map - delays_s * agent["velocity"]
            is_inside = is_inside_box(compensated, poses[index], agent["size"], BOX_MARGIN_M)
            object_indices[is_inside] = index
        if len(indices):
            yield _make_cloud(xyz, sweep.intensity[indices], object_indices, agents)


def make_simulated_cloud(lidar: Lidar, camera: Camera | None, sample: Sample) -> LabeledCloud:
    """Return the sweep of `lidar` in `sample`, in the view of `camera`, with its exact labels."""
    sweep, agents = sample.lidars[lidar.name], sample.current_step.agents
    indices, xyz = _filter_points(transform_points(lidar.base_from_sensor, sweep.xyz), camera)
    index_by_id = np.full(agents["id"].max(initial=0) + 1, NO_OBJECT)
    index_by_id[agents["id"]] = np.arange(len(agents))
    return _make_cloud(xyz, sweep.intensity[indices], index_by_id[sweep.instance[indices]], agents)
