"""Morphological operations on masks, and other image operations that several steps need."""

from functools import reduce

import cv2
import numpy as np
from numpy.typing import NDArray

from aads_ros.arrays import BoolArray, FloatArray, Int32Array
from aads_ros.kernels import compiled

MAX_DILATION_RADIUS_PX = 11  # beyond this, a distance transform is faster than `cv2.dilate`


def _threshold_distance(mask: BoolArray, radius_px: float) -> BoolArray:
    """The pixels whose distance transform from `mask` [H, W] is at most `radius_px`."""
    return np.asarray(cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3) <= radius_px)


def dilate_mask(mask: BoolArray, radius_px: float) -> BoolArray:
    """Dilate `mask` [H, W] by a disc of `radius_px`; a negative radius erodes it."""
    if radius_px < 0:
        return ~dilate_mask(~mask, -radius_px)
    if radius_px > MAX_DILATION_RADIUS_PX:
        return _threshold_distance(mask, radius_px)
    disc = _threshold_distance(np.pad([[True]], int(radius_px) + 1), radius_px)
    return np.asarray(cv2.dilate(mask.view(np.uint8), disc.view(np.uint8)) > 0)


def close_mask(mask: BoolArray, radius_px: float) -> BoolArray:
    """Fill the gaps of `mask` [H, W] that a disc of `radius_px` does not fit into."""
    return dilate_mask(dilate_mask(mask, radius_px), -radius_px)


def apply_majority_filter(mask: BoolArray, side_px: int) -> BoolArray:
    """The median of `mask` [H, W] over squares of `side_px`, which is odd and at most 15."""
    square, border = (side_px, side_px), cv2.BORDER_REPLICATE
    count = cv2.boxFilter(mask.view(np.uint8), -1, square, normalize=False, borderType=border)
    return np.asarray(count > side_px**2 // 2)


@compiled
def _find_row_ends(columns: Int32Array, rows: Int32Array) -> Int32Array:
    """The leftmost and rightmost point [M, 2] in each row, of those at `columns` and `rows` [N]."""
    ends = np.empty((2 * len(rows), 2), np.int32)
    top, end_count = rows.min(), 0
    slots = np.full(rows.max() - top + 1, -1, np.int64)
    for index in range(len(rows)):
        slot = slots[rows[index] - top]
        if slot < 0:
            slot, end_count = end_count, end_count + 2
            slots[rows[index] - top] = slot
            for end in (slot, slot + 1):
                ends[end, 0], ends[end, 1] = columns[index], rows[index]
        ends[slot, 0] = min(ends[slot, 0], columns[index])
        ends[slot + 1, 0] = max(ends[slot + 1, 0], columns[index])
    return ends[:end_count]


def rasterize_convex_hull(
    pixels: FloatArray, shape: tuple[int, ...], fraction_bits: int = 0
) -> BoolArray:
    """A mask of `shape` of the convex hull of `pixels` [N, 2], rounded to `fraction_bits`."""
    mask = np.zeros(shape, np.uint8)
    if len(pixels):
        ends = _find_row_ends(*np.rint(pixels.T * 2**fraction_bits).astype(np.int32, order="C"))
        cv2.fillConvexPoly(mask, cv2.convexHull(ends), 1, shift=fraction_bits)
    return mask.view(bool)


def reduce_channels[Element: np.generic](
    operation: np.ufunc, image: NDArray[Element]
) -> NDArray[Element]:
    """`operation.reduce(image, axis=2)`, which NumPy does ten times slower for so short an axis."""
    return np.asarray(reduce(operation, np.moveaxis(image, 2, 0)))
