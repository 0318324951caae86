"""A recorded LiDAR sweep with its points in `map` and their heights above the ground."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aads_ros.arrays import BoolArray, FloatArray, Int64Array, UInt8Array
from aads_ros.captures.model import Sweep
from aads_ros.geometry import SECOND_NS, Trajectory, invert_pose, transform_points
from aads_ros.labels import Category
from aads_ros.lidar.ego_occlusion import is_on_ego
from aads_ros.reconstruct.runtime.job import Job
from aads_ros.scene.ground import Ground

MAX_GROUND_HEIGHT_M = 0.25  # points below this may be the ground, a kerb or grass
EGO_MARGIN_M = 0.55  # beams that graze the ego come back from this far beside it
CLASS_IMAGE_TOLERANCE_NS = SECOND_NS // 10
PLANE_FIT_STRIDE = 16
PLANE_INLIER_BANDS_M = (0.5, 0.2, 0.08)  # one for each iteration
PLANE_REGULARIZATION = (1e3, 1e3, 10)  # ridge weights of the two slopes and the offset


def is_road_user(category: UInt8Array) -> BoolArray:
    """Mask the values of `category` that are road-user classes."""
    return np.asarray(category >= Category.CAR)


@dataclass(frozen=True)
class PosedSweep:
    """Sweep `frame_id` of `lidar`, loaded lazily. It need not be a key frame."""

    job: Job
    lidar: str
    frame_id: int
    stamp_ns: int

    @cached_property
    def path(self) -> Trajectory:
        """`map_from_sensor` over the duration of the sweep."""
        path = self.job.scene.path.slice_between(self.stamp_ns, self.stamp_ns + SECOND_NS // 2)
        return path.compose_with(self.job.scene.rig[self.lidar].base_from_sensor)

    @cached_property
    def sweep(self) -> Sweep:
        """The sweep as recorded."""
        return self.job.capture.sweeps[self.lidar].read(self.frame_id)

    @cached_property
    def sensor_points(self) -> FloatArray:
        """Deskewed points [N, 3] in the sensor frame at `stamp_ns`."""
        return self.sweep.deskew_points(self.path, self.stamp_ns)

    @cached_property
    def points(self) -> FloatArray:
        """Points [N, 3] in `map`."""
        pose = self.path.poses[0]
        return np.asarray(
            pose[:3, :3] @ self.sensor_points.T + pose[:3, 3:]
        ).T  # each column is contiguous

    @cached_property
    def stamps_ns(self) -> Int64Array:
        """The measurement time [N] of each point."""
        return np.asarray(self.stamp_ns + (self.sweep.time_s * SECOND_NS).astype(np.int64))

    @cached_property
    def height_m(self) -> FloatArray:
        """Heights [N] above the scene's ground, minus a plane fitted to the sweep's residual."""
        height = self.points[:, 2] - Ground(self.job.scene).height_at(self.points)
        x, y = (self.points[:, axis] - self.path.poses[0, axis, 3] for axis in range(2))
        terms = np.insert(np.c_[x[::PLANE_FIT_STRIDE], y[::PLANE_FIT_STRIDE]], 2, 1, axis=1)
        plane = np.zeros(3)
        for band_m in PLANE_INLIER_BANDS_M:
            inliers = np.abs(height[::PLANE_FIT_STRIDE] - terms @ plane) < band_m
            normal_matrix = terms[inliers].T @ terms[inliers] + np.diag(PLANE_REGULARIZATION)
            plane = np.linalg.solve(
                normal_matrix, terms[inliers].T @ height[::PLANE_FIT_STRIDE][inliers]
            )
        return np.asarray(height - (plane[0] * x + plane[1] * y + plane[2]))

    @cached_property
    def ego_mask(self) -> BoolArray:
        """Mask [N] of the returns from the recording vehicle."""
        lidar = next(
            candidate for candidate in self.job.scene.rig.lidars if candidate.name == self.lidar
        )
        return np.asarray(
            is_on_ego(self.sweep.xyz, lidar, EGO_MARGIN_M) & (self.height_m > MAX_GROUND_HEIGHT_M)
        )

    @cached_property
    def supplied_categories(self) -> UInt8Array:
        """Each point's class [N], from supplied point labels or class images; else `UNKNOWN`."""
        if self.sweep.category is not None:
            return self.sweep.category
        category, scene = np.zeros(len(self.points), np.uint8), self.job.scene
        for name, stream in self.job.capture.class_images.items():
            if not len(frames := stream.present) or not len(category):
                continue
            offset_ns = np.abs(frames["stamp_ns"] - int(np.median(self.stamps_ns)))
            if offset_ns.min() > CLASS_IMAGE_TOLERANCE_NS:
                continue
            frame = frames[offset_ns.argmin()]
            camera = next(c for c in scene.rig.cameras if c.name == name)
            pose = scene.path.interpolate_pose(frame["stamp_ns"]) @ camera.base_from_sensor
            classes = stream.read(int(frame["number"]))
            pixels = np.rint(
                camera.lens.project_points(transform_points(invert_pose(pose), self.points))
            )
            in_image = ((pixels >= 0) & (pixels < classes.shape[::-1])).all(axis=1)
            column, row = pixels[in_image].astype(int).T
            category[in_image] = classes[row, column]
        category[np.isin(category, (Category.SKY, Category.EGO))] = Category.UNKNOWN
        return category
