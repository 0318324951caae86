"""The rays that the ego's own body stops.

An occlusion is an array [R, C] of ranges: infinite where the ray is free, and 0 where it is stopped
without a return.
"""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from aads_ros.arrays import BoolArray, Float32Array, FloatArray
from aads_ros.geometry import transform_points
from aads_ros.lidar.cones import assign_rings
from aads_ros.lidar.estimation.beam_geometry import get_model_cones
from aads_ros.lidar.range_image import RangeImage
from aads_ros.scene.layers import EGO_SHADOW
from aads_ros.scene.store import Scene
from aads_ros.sensors.lidar_model import SweepRays
from aads_ros.sensors.rig import Lidar

# Boxes as their lowest and highest corner in `base_link`.
EGO_BOUNDS_M = ((-1.1, -1.0, 0.3), (3.7, 1.0, 2.6))
CAR_BOXES_M = (((-1.0, -0.9, 0.25), (3.7, 0.9, 0.9)), ((-0.6, -0.65, 0.9), (1.7, 0.65, 1.45)))
ROOF_HEIGHT_M, ROOF_AHEAD_M = 1.4, 0.8  # a higher LiDAR is on the roof, this far before the axle
MIN_SENSOR_HEIGHT_M = 0.1
CERTAIN_RETURN_M = 12.0  # a ray that reaches the ground this near always returns
# The fractions of sweeps above which a cell is stopped, and returns from the body.
STOPPED_FRACTION, BODY_FRACTION = 0.6, 0.4
SAME_MOUNT_TOLERANCE = 0.03  # metres, or radians
MIN_OCCLUDED_FRACTION = 0.005  # of the rays, which shows that there was a body
MATCHING_RANGE_M, MAX_MATCHING_ERROR_RAD = 5, 0.02  # between a ray and a recorded beam
BLIND_MARGIN_CELLS = (3, 9)  # rows and columns


def is_on_ego(xyz: FloatArray, lidar: Lidar, side_margin_m: float = 0.0) -> BoolArray:
    """Return which points `xyz` [..., 3] of `lidar` are within `side_margin_m` beside the ego."""
    points = transform_points(lidar.base_from_sensor.astype(np.float32), xyz)
    low, high = np.array(EGO_BOUNDS_M) + np.outer((-1, 1), (0, side_margin_m, 0))
    x, y, z = lidar.mount.xyz
    if z > ROOF_HEIGHT_M:  # `base_link` may be anywhere on the car, but the roof is its middle
        shift = (x - ROOF_AHEAD_M, y, 0)
        low, high = np.minimum(low, low + shift), np.maximum(high, high + shift)
    in_x, in_y, in_z = ((points[..., n] > low[n]) & (points[..., n] < high[n]) for n in range(3))
    return np.asarray(in_x & in_y & in_z)


def compute_level_ground_rho(image: RangeImage, lidar: Lidar) -> Float32Array:
    """Return the rho at which each ray of `image` meets level ground, or `lidar`'s range ends."""
    up = lidar.base_from_sensor[2]
    descent = -(up[0] * np.cos(image.azimuth) + up[1] * np.sin(image.azimuth) + up[2] * image.slope)
    height_m = np.maximum(up[3] + up[2] * image.height, MIN_SENSOR_HEIGHT_M)
    rho = np.minimum(height_m / np.maximum(descent, 1e-6), lidar.model.max_range_m)
    return rho.astype(np.float32)


def measure_occlusion(images: Iterable[RangeImage], lidar: Lidar) -> Float32Array:
    """Return the occlusion of `lidar` that its `images` from all along a drive show."""
    model, image_count = lidar.model, 0
    empty_counts, body_counts, body_range_sums = np.zeros(
        (3, len(model.elevation_deg), model.columns)
    )
    for image in images:
        is_body = is_on_ego(image.compute_points(image.rho), lidar)
        image_count += 1
        empty_counts += image.point_index < 0
        body_counts += is_body
        body_range_sums += np.where(is_body, image.rho * np.hypot(1, image.slope), 0)
    must_return = compute_level_ground_rho(image, lidar) < CERTAIN_RETURN_M
    must_return &= model.is_in_view(image.azimuth)
    is_stopped = must_return & (empty_counts + body_counts > STOPPED_FRACTION * image_count)
    return np.where(
        body_counts > BODY_FRACTION * image_count,
        body_range_sums / np.maximum(body_counts, 1),
        np.where(is_stopped, 0, np.inf),
    ).astype(np.float32)


def find_blind_cells(occlusion: Float32Array) -> BoolArray:
    """Return the cells in and around `occlusion`, where the ego may have caused a lost return."""
    return np.asarray(ndimage.maximum_filter(np.isfinite(occlusion), BLIND_MARGIN_CELLS))


def predict_occlusion(scene: Scene, lidar: Lidar, rays: SweepRays) -> Float32Array:
    """Return the occlusion of `rays`: that of `scene` at the mount of `lidar`, or a car's."""
    setting, has_body, shape = lidar.model.ego_shadow, False, rays.origins.shape[:2]
    for recorded in scene.rig.lidars if setting == "auto" else ():
        if EGO_SHADOW.at(recorded.name) not in scene.arrays:
            continue
        occlusion = scene.arrays.load(EGO_SHADOW.at(recorded.name))
        has_body |= bool(np.isfinite(occlusion).mean() > MIN_OCCLUDED_FRACTION)
        if np.abs(recorded.base_from_sensor - lidar.base_from_sensor).max() < SAME_MOUNT_TOLERANCE:
            points = (rays.origins + MATCHING_RANGE_M * rays.directions).reshape(-1, 3)
            ring, error_rad = assign_rings(points, get_model_cones(recorded.model))
            fraction = recorded.model.compute_sweep_fraction(np.arctan2(points[:, 1], points[:, 0]))
            column = (fraction * occlusion.shape[1]).astype(int) % occlusion.shape[1]
            measured = occlusion[ring, column].reshape(shape)
            is_unmatched = (error_rad.reshape(shape) > MAX_MATCHING_ERROR_RAD) & has_body
            if is_unmatched.any():
                return np.where(is_unmatched, _compute_car_occlusion(lidar, rays), measured)
            return measured
    if setting == "car" or has_body:
        return _compute_car_occlusion(lidar, rays)
    return np.full(shape, np.inf, np.float32)


def _compute_car_occlusion(lidar: Lidar, rays: SweepRays) -> Float32Array:
    """Return the occlusion of `rays` by `CAR_BOXES_M`; none if `lidar` is inside them."""
    pose = lidar.base_from_sensor
    origins, directions = transform_points(pose, rays.origins), rays.directions @ pose[:3, :3].T
    occlusion = np.full(origins.shape[:2], np.inf, np.float32)
    for box in np.array(CAR_BOXES_M):
        with np.errstate(divide="ignore", invalid="ignore"):
            plane_ranges_m = (box[:, None, None] - origins) / directions
        entry_m = plane_ranges_m.min(axis=0).max(axis=-1)
        exit_m = plane_ranges_m.max(axis=0).min(axis=-1)
        if ((entry_m < 0) & (exit_m > 0)).any():
            return np.full_like(occlusion, np.inf)
        occlusion[(entry_m > 0) & (entry_m < exit_m)] = 0
    return occlusion
