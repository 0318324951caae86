"""Temporal denoising: a key image's fine detail is averaged with that of neighboring frames.

Noise that stayed in would be painted on the street and crawl as the references change. The noise
level is measured, so clean images are left nearly unchanged.
"""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from aads_ros.arrays import Float32Array, FloatArray, Int16Array, Scalar, UInt8Array
from aads_ros.kernels import DisjointKernel2D
from aads_ros.reconstruct.images.false_color import LUMA

f32 = np.float32
DETAIL_SIZE_PX = 7  # of the box filter; anything broader is left unchanged
DETAIL_UNIT = f32(1 / DETAIL_SIZE_PX**2)  # in 8-bit levels
HALF_WEIGHT_SIGMAS = 3.0  # a frame that differs by this many times the noise counts half
SATURATION_LEVEL = 250
_NOISE_SAMPLES = np.s_[::4, ::4]


class WarpedView(NamedTuple):
    """A neighboring frame, warped onto the image that is denoised."""

    image: UInt8Array  # [H, W, 3]
    gain: FloatArray  # [3]: brings it to the image's exposure
    weight: Float32Array  # [H, W]: 0 where it does not see the point, and 1 where as sharply


def _extract_detail(image: UInt8Array) -> Int16Array:
    """`image` [H, W, 3] minus its box-filtered copy, as [H, 3 W] in units of `DETAIL_UNIT`."""
    sums = cv2.boxFilter(image, cv2.CV_16U, (DETAIL_SIZE_PX, DETAIL_SIZE_PX), normalize=False)
    detail = image * np.int16(DETAIL_SIZE_PX**2) - sums.view(np.int16)
    return np.asarray(detail).reshape(len(image), -1)


@DisjointKernel2D
def _subtract_detail(
    y: int,
    x: int,
    detail: Int16Array,
    neighbor_detail: Int16Array,
    gain: Float32Array,
    difference: Float32Array,
    squared_luma: Float32Array,
) -> None:
    """Set `difference` [3, H, W] to `neighbor_detail * gain - detail`, and its `squared_luma`."""
    luma = f32(0)
    for channel in range(3):
        neighbor = f32(neighbor_detail[y, 3 * x + channel]) * gain[channel]
        difference[channel, y, x] = (neighbor - f32(detail[y, 3 * x + channel])) * DETAIL_UNIT
        luma += LUMA[0, channel] * difference[channel, y, x]
    squared_luma[y, x] = luma * luma


@DisjointKernel2D
def _accumulate_difference(
    y: int,
    x: int,
    difference: Float32Array,
    residual: Float32Array,
    weight: Float32Array,
    residual_scale: Scalar,
    sums: Float32Array,
) -> None:
    """Add `difference` and its `weight`, with a Cauchy loss on `residual`, to `sums` [4, H, W]."""
    robust_weight = weight[y, x] / (f32(1) + residual[y, x] * residual_scale)
    for channel in range(3):
        sums[channel, y, x] += robust_weight * difference[channel, y, x]
    sums[3, y, x] += robust_weight


def denoise_image(image: UInt8Array, neighbors: Iterable[WarpedView]) -> UInt8Array:
    """Average the fine detail of `image` [H, W, 3] with that of `neighbors`, the nearest first."""
    detail, shape = _extract_detail(image), image.shape[:2]
    sums, difference = np.zeros((4, *shape), f32), np.empty((3, *shape), f32)
    squared_luma, noise_variance = np.empty(shape, f32), None
    sums[3] = 1
    for neighbor, gain, weight in neighbors:
        neighbor_detail = _extract_detail(neighbor)
        _subtract_detail(shape, detail, neighbor_detail, gain.astype(f32), difference, squared_luma)
        residual = cv2.blur(squared_luma, (3, 3))
        if noise_variance is None:
            is_unsaturated = image[_NOISE_SAMPLES][..., 1] < SATURATION_LEVEL
            is_usable = (weight[_NOISE_SAMPLES] > 0) & is_unsaturated
            if not is_usable.any():
                continue
            noise_variance = float(np.median(residual[_NOISE_SAMPLES][is_usable])) + 1e-3
        residual_scale = f32(1 / (noise_variance * HALF_WEIGHT_SIGMAS**2))
        _accumulate_difference(shape, difference, residual, weight, residual_scale, sums)
    return np.asarray(cv2.add(image, cv2.merge(list(sums[:3] / sums[3])), dtype=cv2.CV_8U))
