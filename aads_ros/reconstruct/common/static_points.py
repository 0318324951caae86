"""The LiDARs' points on the background, as sparse depth in key images."""

from functools import lru_cache

import numpy as np

from aads_ros.arrays import Float32Array, Float64Array, FloatArray, Int64Array
from aads_ros.captures.model import get_midpoint_ns
from aads_ros.geometry import SECOND_NS
from aads_ros.reconstruct.common.views import View, splat_inverse_depth
from aads_ros.reconstruct.runtime.job import Job
from aads_ros.reconstruct.runtime.scratch_layers import POINT_IS_REMOVED

CACHED_SWEEPS_PER_LIDAR = 48
FRONT_SURFACE_RATIO = 0.9  # inverse depths above this fraction of a pixel's largest are averaged


class StaticPoints:
    """The key sweeps of `job` without their removed points, read on demand."""

    def __init__(self, job: Job) -> None:
        self._job, scene = job, job.scene
        self._key_frames = {
            lidar.name: key_frames
            for lidar in scene.rig.lidars
            if len(key_frames := scene.load_key_frames(lidar.name))
        }
        self._path_times_s = (scene.path.stamps_ns - scene.path.stamps_ns[0]) / SECOND_NS
        self._sweep_distances_m = {
            name: self._compute_path_distance_m(get_midpoint_ns(key_frames))
            for name, key_frames in self._key_frames.items()
        }
        cache_size = CACHED_SWEEPS_PER_LIDAR * len(self._key_frames)
        self._get_points = lru_cache(maxsize=cache_size)(self._read_points)

    def _compute_path_distance_m(self, stamp_ns: int | Int64Array) -> Float64Array:
        """How far along the path the ego is at `stamp_ns`."""
        path = self._job.scene.path
        time_s = (stamp_ns - path.stamps_ns[0]) / SECOND_NS
        return np.asarray(np.interp(time_s, self._path_times_s, path.distances_m))

    def _read_points(self, lidar_name: str, index: int) -> FloatArray:
        """The static points [N, 3] of key sweep `index` of `lidar_name`, in its key pose."""
        key_frame = self._key_frames[lidar_name][index]
        is_removed = self._job.arrays.load(POINT_IS_REMOVED.at(lidar_name, key_frame["number"]))
        return self._job.read_sweep(lidar_name, key_frame)[1].compress(~is_removed, axis=0)

    def render_inverse_depth(
        self, view: View, offsets_m: tuple[float, ...] = (0.0,)
    ) -> Float32Array:
        """Sparse inverse depth [H, W] in `view`, from the sweeps `offsets_m` along the path."""
        distances_m = self._compute_path_distance_m(view.stamp_ns) + np.array(offsets_m)
        depth_maps = []
        for name, key_frames in self._key_frames.items():
            indices = np.arange(len(key_frames))
            nearest = np.rint(np.interp(distances_m, self._sweep_distances_m[name], indices))
            for index in map(int, np.unique(nearest)):
                points = self._get_points(name, index)
                depth_maps.append(splat_inverse_depth(points, key_frames["pose"][index], view))
        # The nearest alone would lift the ground, since each pixel spans a stretch of it.
        stack = np.array(depth_maps)
        is_front = stack > FRONT_SURFACE_RATIO * stack.max(axis=0)
        front_count = np.maximum(is_front.sum(axis=0, dtype=np.float32), 1)
        return np.asarray((stack * is_front).sum(axis=0) / front_count)
