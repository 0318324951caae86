"""From one labelled key sweep to the arrays that the scene stores of it."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from aads_ros.arrays import BoolArray, Float64Array, FloatArray, RecordArray, UInt8Array
from aads_ros.captures.model import Sweep
from aads_ros.geometry import Trajectory, transform_points
from aads_ros.lidar import radiometry
from aads_ros.lidar.ego_occlusion import compute_level_ground_rho, is_on_ego
from aads_ros.lidar.estimation.beam_geometry import undo_deskewing
from aads_ros.lidar.range_image import CellState, classify_cells, project_by_beams, project_by_bins
from aads_ros.lidar.reconstruction.meshing import LabelledCells, Quads, mesh_range_image
from aads_ros.lidar.surfaces import (
    LOST_CODE,
    PATCH,
    QUAD_BLOCK,
    QUADS_PER_BLOCK,
    REFLECTANCE_STEP,
    SWEEP_SUMMARY,
)
from aads_ros.scene.ground import Ground
from aads_ros.sensors.lidar_model import LidarModel
from aads_ros.sensors.rig import Lidar

ON_GROUND_M, ON_GROUND_PER_M = 0.15, 0.004
GROUND_SAMPLE_RANGE_M = 15.0
DEFAULT_GROUND_REFLECTANCE = 0.2
SECTOR_COUNT = 24  # quadrilaterals are stored by sector, so that few blocks touch a sweep's seam
RANGE_MARGIN = 1.5  # a surface that gave a return is assumed to give one from this much farther


def build_key_sweep(
    sweep: Sweep,
    labels: Mapping[str, NDArray[np.integer | np.bool_]],
    lidar: Lidar,
    is_blind: BoolArray | None,
    map_from_sensor: Trajectory,
    stamp_ns: int,
    ground: Ground,
) -> tuple[dict[str, RecordArray], RecordArray]:
    """Return the `quads` and `patches` of `sweep`, and its `SWEEP_SUMMARY`.

    `labels` holds `removed`, `category` and `instance` for each point. `is_blind` [R, C] marks the
    cells that the ego may occlude, and is None if `lidar` has no beams.
    """
    model, map_from_key = lidar.model, map_from_sensor.interpolate_pose(stamp_ns)
    if is_blind is None:
        image = project_by_bins(sweep.deskew_points(map_from_sensor, stamp_ns), sweep.intensity)
    else:
        sweep = undo_deskewing(sweep, map_from_sensor, stamp_ns)
        image = project_by_beams(sweep.xyz, sweep.intensity, model)
    is_removed = image.gather_point_values(
        np.logical_or(labels["removed"], is_on_ego(sweep.xyz, lidar))
    )
    free_rho = compute_level_ground_rho(image, lidar)
    state, rho = classify_cells(image, is_removed, is_blind, free_rho)
    is_hit, column_count = state == CellState.HIT, len(image.azimuth)
    nominal_s = np.linspace(0, 1 / model.rate_hz, column_count, dtype=np.float32)
    time_s = np.where(image.point_index >= 0, image.gather_point_values(sweep.time_s), nominal_s)
    time_s *= is_blind is not None  # such an image is deskewed already

    def deskew_points(xyz: FloatArray, point_time_s: FloatArray) -> FloatArray:
        """Return `xyz` [..., 3], seen at `point_time_s`, as [N, 3] in the frame of the stamp."""
        fired = Sweep(xyz.reshape(-1, 3), point_time_s.ravel(), point_time_s.ravel())
        return fired.deskew_points(map_from_sensor, stamp_ns)

    points = transform_points(map_from_key, deskew_points(image.compute_points(rho), time_s))
    height_m = (points[:, 2] - ground.height_at(points)).reshape(rho.shape)
    is_low = np.abs(height_m) < ON_GROUND_M + ON_GROUND_PER_M * rho
    brightness = np.where(is_hit, image.intensity, 0)
    if is_blind is not None:
        steps = radiometry.find_gain_steps(rho * np.hypot(1, image.slope))
        brightness /= np.take_along_axis(radiometry.compute_gain_table(model), steps, axis=1)
    cells = LabelledCells(
        rho=rho,
        state=state,
        brightness=brightness,
        is_ground=np.where(is_hit, is_low, (rho == free_rho) & (rho < model.max_range_m)),
        category=image.gather_point_values(labels["category"].astype(np.uint8)),
        instance=image.gather_point_values(labels["instance"].astype(np.int32)),
    )
    quads = mesh_range_image(image, cells)

    cell, corners = quads.cells[:, 0], deskew_points(quads.corners, time_s.flat[quads.cells])
    patches, reflectance, range_m = _compute_materials(quads, corners, model, map_from_key[:3, :3])
    patches["category"], patches["instance"] = cells.category.flat[cell], cells.instance.flat[cell]
    codes = np.clip(np.rint(reflectance / REFLECTANCE_STEP) + 1, 1, 255).astype(np.uint8)
    codes[~is_hit.flat[cell]] = LOST_CODE
    order = np.argsort(cell % column_count * SECTOR_COUNT // column_count, kind="stable")
    blocks, scale_m = _pack_blocks(corners.reshape(-1, 4, 3)[order], codes[order])
    is_near_ground = (is_hit & cells.is_ground).flat[cell] & (range_m < GROUND_SAMPLE_RANGE_M)
    samples = reflectance[is_near_ground, 0]
    ground_reflectance = np.median(samples) if len(samples) else DEFAULT_GROUND_REFLECTANCE
    summary = np.array((scale_m, ground_reflectance), SWEEP_SUMMARY)
    return {"quads": blocks, "patches": patches[order]}, summary


def _pack_blocks(corners: FloatArray, codes: UInt8Array) -> tuple[RecordArray, FloatArray]:
    """Quantise `corners` [N, 4, 3] and `codes` [N, 4] into `QUAD_BLOCK`s; also return the scale."""
    scale_m = np.array([np.abs(axis).max(initial=1) for axis in corners.T]) / np.iinfo(np.int16).max
    blocks = np.zeros(len(corners) // QUADS_PER_BLOCK + 1, QUAD_BLOCK)

    def split_into_blocks[Item: np.generic](values: NDArray[Item]) -> NDArray[Item]:
        """Pad `values` [N, ...] with zeros, and reshape them to [blocks, quads, ...]."""
        item_shape = values.shape[1:]
        padding = np.zeros((len(blocks) * QUADS_PER_BLOCK - len(values), *item_shape), values.dtype)
        return np.concatenate([values, padding]).reshape(len(blocks), QUADS_PER_BLOCK, *item_shape)

    units = split_into_blocks(np.rint(corners / scale_m).astype(np.int16))
    blocks["corners"] = units.transpose(0, 3, 2, 1).reshape(len(blocks), 3, -1)
    blocks["codes"] = split_into_blocks(codes).transpose(0, 2, 1).reshape(len(blocks), -1)
    return blocks, scale_m


def _compute_materials(
    quads: Quads, corners: FloatArray, model: LidarModel, map_from_key: Float64Array
) -> tuple[RecordArray, FloatArray, FloatArray]:
    """Return unlabelled patches [N], reflectance [N, 4] and range [N] of `quads`.

    `corners` [4 N, 3] are deskewed, and `map_from_key` [3, 3] rotates their normals.
    """
    normals = np.cross(corners[2::4] - corners[::4], corners[3::4] - corners[1::4])
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-12)
    centers = (quads.corners[:, 0] + quads.corners[:, 2]) / 2
    range_m = np.maximum(np.linalg.norm(centers, axis=1), 1e-3)
    cosine = np.abs(np.einsum("ni,ni->n", normals, centers)) / range_m
    reflectance = quads.brightness / radiometry.compute_incidence_factor(cosine, model)[:, None]
    patches = np.zeros(len(normals), PATCH)
    patches["normal"] = np.rint(127 * normals @ map_from_key.T)
    patches["chance"] = radiometry.compute_detection_probability(
        reflectance.min(axis=1), cosine, RANGE_MARGIN * range_m, model.dark_range_m
    )
    return patches, reflectance, range_m
