"""Detects static road users by their shape in the accumulated points of all scans."""

from collections.abc import Iterator

import cv2
import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from aads_ros.arrays import BoolArray, FloatArray, IntArray, RecordArray
from aads_ros.labels import AGENT, Category, Source
from aads_ros.reconstruct.common.sampling import downsample_by_voxel, group_indices
from aads_ros.reconstruct.road_users.box_fitting import (
    complete_box,
    fit_box_yaw,
    vote_supplied_category,
)
from aads_ros.reconstruct.road_users.posed_sweep import is_road_user
from aads_ros.reconstruct.road_users.scans import MAX_POINT_HEIGHT_M, SCAN_POINT, ScanStore
from aads_ros.reconstruct.road_users.shape_classification import (
    END_ON_CAR,
    TRUCK,
    ShapeFeatures,
    classify_shape,
)
from aads_ros.reconstruct.road_users.tracklet import rotate_xy
from aads_ros.scene.ground import TILE_M

MAX_RANGE_M = 55.0
BORDER_M = 7.0  # around a tile: half the longest vehicle
CELL_M = 0.16
LAYER_M = 0.2
GRID_CELLS = round((TILE_M + 2 * BORDER_M) / CELL_M) + 1
GAP_LAYERS = 4  # a vertical gap of this many layers separates an object from a canopy
MIN_STRUCTURE_HEIGHT_M = 2.9  # walls, trunks and poles
MIN_CABIN_HEIGHT_M = 1.15
SCAN_SPACING_M = 0.7
VEHICLE_WIDTHS_M = END_ON_CAR.width_m
MIN_CORE_M2 = 0.6  # of a vehicle's footprint, after erosion by the narrowest vehicle's width
ROADSIDE_M = 8.0
MIN_POINTS = 30
VOXEL_M = 0.1
MAX_FIRST_LAYER_M = 2.0  # anything that starts higher is canopy
MAX_CAR_DIAGONAL_M = 6.3
MIN_CABIN_M2 = 1.2
MIN_OBJECT_HEIGHT_M = 0.9
ROOF_HEIGHT_FRACTION = 0.8
MAX_STRUCTURE_FRACTION = 0.3  # of an object's points, next to something tall


def _accumulate_static_points(scans: ScanStore, center: FloatArray) -> tuple[RecordArray, IntArray]:
    """Return the unassigned, unmoved points of `scans` around the tile at `center`, relative to it.

    Also returns the scan index of each.
    """
    parts, sources, last = [np.zeros(0, SCAN_POINT)], [np.zeros(0, int)], np.full(2, np.inf)
    for scan_index in np.flatnonzero(
        np.linalg.norm(scans.origins - center, axis=1) < MAX_RANGE_M + TILE_M
    ).tolist():
        origin = scans.origins[scan_index]
        if np.linalg.norm(origin - last) >= SCAN_SPACING_M:
            near = scans.find_unassigned_near(scan_index, center, TILE_M / 2 + BORDER_M)
            part, last = scans.load_points(scan_index).take(near), origin
            part = part.compress(~part["moved"] & (np.hypot(*part["xyh"][:, :2].T) < MAX_RANGE_M))
            part["xyh"][:, :2] += origin - center
            parts.append(part)
            sources.append(np.full(len(part), scan_index))
    records = np.concatenate(parts)
    kept = downsample_by_voxel(records["xyh"], VOXEL_M)
    return records.take(kept), np.concatenate(sources)[kept]


def _compute_height_map(row: IntArray, column: IntArray, height_m: FloatArray) -> FloatArray:
    """Return the object height in metres [GRID_CELLS, GRID_CELLS] of each cell, without canopy.

    The points are given by their cell (`row`, `column`) and `height_m`.
    """
    layers = np.zeros((round(MAX_POINT_HEIGHT_M / LAYER_M) + 1, GRID_CELLS, GRID_CELLS), np.uint8)
    layers[(height_m / LAYER_M).astype(int), row, column] = 1
    neighborhood_top, cell_top = np.zeros((2, GRID_CELLS, GRID_CELLS), np.int16)
    for level, layer in enumerate(layers):
        joined = level < np.where(
            neighborhood_top > 0, neighborhood_top + GAP_LAYERS, round(MAX_FIRST_LAYER_M / LAYER_M)
        )
        neighborhood_top[joined & (cv2.dilate(layer, np.ones((3, 3), np.uint8)) > 0)] = level + 1
        cell_top[joined & (layer > 0)] = level + 1
    return (
        np.where(
            neighborhood_top * LAYER_M > MIN_STRUCTURE_HEIGHT_M,
            np.where(cell_top > 0, neighborhood_top, 0),
            cell_top,
        )
        * LAYER_M
    )


def _segment_objects(top_m: FloatArray) -> IntArray:
    """Label the separate low objects of the height map `top_m`.

    A watershed splits a row of cars between their cabins.
    """
    low = (top_m > 0) & (top_m <= MIN_STRUCTURE_HEIGHT_M)
    connectivity = np.ones((3, 3))
    labels, count = ndimage.label(ndimage.binary_closing(low, connectivity) | low, connectivity)
    for label, window in enumerate(ndimage.find_objects(labels), 1):
        mask = labels[window] == label
        if np.hypot(*mask.shape) * CELL_M > MAX_CAR_DIAGONAL_M:
            cabins, _ = ndimage.label(
                ndimage.binary_dilation(mask & (top_m[window] > MIN_CABIN_HEIGHT_M), connectivity),
                connectivity,
            )
            cabins[np.bincount(cabins.ravel())[cabins] * CELL_M**2 < MIN_CABIN_M2] = 0
            parts = watershed(
                -ndimage.maximum_filter(top_m[window], 3), cabins * mask, mask=mask, connectivity=2
            )
            labels[window][parts > 0] = count + parts[parts > 0]
            count += parts.max()
    for label, window in enumerate(ndimage.find_objects(labels), 1):
        if window and (bodies := _split_adjacent_vehicles(labels[window] == label)).max() > 1:
            labels[window] = np.where(
                labels[window] == label, (count + bodies) * (bodies > 0), labels[window]
            )
            count += bodies.max()
    return np.asarray(labels)


def _split_adjacent_vehicles(mask: BoolArray) -> IntArray:
    """Label the parts of `mask` as wide as a car, without a person or post that joins them."""
    if min(mask.shape) * CELL_M < 2 * VEHICLE_WIDTHS_M[0]:
        return np.zeros(mask.shape, int)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (round(VEHICLE_WIDTHS_M[0] / CELL_M),) * 2)
    cores, _ = ndimage.label(ndimage.binary_erosion(ndimage.binary_fill_holes(mask), disc))
    cores[np.bincount(cores.ravel())[cores] * CELL_M**2 < MIN_CORE_M2] = 0
    return np.asarray(ndimage.grey_dilation(cores, size=np.add(disc.shape, 2)))


def _group_by_label(labels: IntArray) -> list[IntArray]:
    """Return the indices of each non-zero value of `labels` that has at least `MIN_POINTS`."""
    return [group for group in group_indices(labels, MIN_POINTS) if labels[group[0]]]


def _fit_static_object(records: RecordArray, sensor_xy: FloatArray) -> RecordArray | None:
    """Fit an `AGENT` row [1] to `records`, seen from `sensor_xy` [M, 2], or return None."""
    points = records["xyh"].astype(float)
    labeled = vote_supplied_category(records["category"])
    if not labeled and (
        points[:, 2].max() < MIN_OBJECT_HEIGHT_M or records["category"].astype(bool).mean() > 0.5
    ):
        return None
    yaw = fit_box_yaw(points, 0.0, np.pi / 4)
    spans = np.ptp(rotate_xy(points[:, :2], -yaw), axis=0)
    yaw += np.pi / 2 * (spans[1] > spans[0])
    # The longer side of a car that was only seen end-on is its width.
    along, across = np.abs(rotate_xy(points[:, :2].mean(axis=0) - sensor_xy.mean(axis=0), -yaw))
    end_on = (
        VEHICLE_WIDTHS_M[0] < spans.max() < VEHICLE_WIDTHS_M[1]
        and across > 2 * along
        and points[:, 2].max() > END_ON_CAR.height_m[0]
    )
    yaw += np.pi / 2 * end_on
    points[:, :2] = rotate_xy(points[:, :2], -yaw)
    classification = (
        (labeled, Source.ESTIMATED)
        if labeled
        else classify_shape(ShapeFeatures.from_points(points))
    )
    if classification is None:
        return None
    center, size = complete_box(points, classification[0], rotate_xy(sensor_xy, -yaw))
    if (
        size[2] > TRUCK.height_m[0]
        and not labeled
        and np.linalg.norm(sensor_xy - rotate_xy(center, yaw), axis=1).min() > ROADSIDE_M
    ):
        return None  # far from the road it is more likely the corner of a building
    row = np.zeros(1, AGENT)
    row["position"][0, :2], row["size"] = rotate_xy(center, yaw), size
    top = points[points[:, 2] > ROOF_HEIGHT_FRACTION * size[2], 0]
    # The cabin is towards the rear.
    row["rpy_rad"][0, 2] = yaw + np.pi * (len(top) > 0 and top.mean() > center[0])
    row["category"], row["source"] = classification
    row["background"] = True
    return row


def detect_static_objects(scans: ScanStore, corner: FloatArray) -> Iterator[RecordArray]:
    """Yield an `AGENT` row [1] with id 0 for each static road user in the tile at `corner` [2]."""
    center = corner + TILE_M / 2
    records, source_scans = _accumulate_static_points(scans, center)
    xyh = records["xyh"]
    row, column = np.clip(xyh[:, :2] / CELL_M + GRID_CELLS / 2, 0, GRID_CELLS - 1).astype(int).T
    eligible = (records["category"] == Category.UNKNOWN) | is_road_user(records["category"])
    top_m = _compute_height_map(row[eligible], column[eligible], xyh[eligible, 2])
    labeled = is_road_user(records["category"])
    top_m[row[labeled], column[labeled]] = np.minimum(
        top_m[row[labeled], column[labeled]], MIN_STRUCTURE_HEIGHT_M
    )
    used = eligible & ((xyh[:, 2] <= top_m[row, column]) | labeled)
    near_structure = (
        ndimage.maximum_filter(top_m, 3)[row, column] > MIN_STRUCTURE_HEIGHT_M
    ) & ~labeled
    low = _group_by_label(_segment_objects(top_m)[row, column] * used)
    components = _group_by_label(ndimage.label(top_m > 0, np.ones((3, 3)))[0][row, column] * used)
    # A low object next to a tall one is the base of a wall or a tree.
    low = [members for members in low if near_structure[members].mean() <= MAX_STRUCTURE_FRACTION]
    for members in (
        *low,
        *(
            members
            for members in components
            if near_structure[members].mean() > MAX_STRUCTURE_FRACTION
        ),
    ):
        if np.abs(xyh[members, :2].mean(axis=0)).max() > TILE_M / 2 + 1:
            continue  # the neighbouring tile reports it
        scan_indices = np.unique(source_scans[members])
        detection = _fit_static_object(records[members], scans.origins[scan_indices] - center)
        if detection is not None:
            detection["position"][0, :2] += center
            detection["stamp_ns"] = scans.stamps_ns[scan_indices[len(scan_indices) // 2]]
            yield detection
