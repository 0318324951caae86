"""Bilinear filtering of textures whose channels are packed into one integer."""

import cv2
import numpy as np

from aads_ros.arrays import UInt8Array, UInt32Array, UInt64Array
from aads_ros.kernels import Integer, inline
from aads_ros.raster.vector_math import F32, ZERO, clamp_value

# Four bytes, each in a 16-bit lane of its own, can be weighted and summed in one operation.
LANE_MASK = np.uint64(0x00FF00FF00FF00FF)
EVEN_BYTES = 0x00FF00FF
LANE_UNIT = F32(1 / (255 * 256))  # scales a lane of `sample_texture` to [0, 1]
_BYTE_BITS = np.uint64(8)


@inline
def extract_lane(packed: np.uint64, index: int) -> F32:
    """Return the 16-bit lane `index` of `packed`."""
    return F32(np.int32(packed >> np.uint64(16 * index) & np.uint64(0xFFFF)))


@inline
def extract_byte(packed: np.uint32, index: int) -> F32:
    """Return byte `index` of `packed`."""
    return F32(np.int32(packed >> 8 * index & 255))


@inline
def locate_texel(first_texel: Integer, width: Integer, x: F32, y: F32) -> tuple[Integer, Integer]:
    """Locate (`x`, `y`) in a texture of `width` columns that starts at `first_texel`.

    Returns the flat index of the texel above and left, and the fractions of y and x, a byte each.
    """
    column, row = np.int32(x * F32(256)), np.int32(y * F32(256))
    texel = np.int32(first_texel + (row >> 8) * width + (column >> 8))
    return texel, (row & 255) << 8 | column & 255


@inline
def sample_texture(
    texels: UInt64Array, texel: Integer, width: Integer, fractions: Integer
) -> tuple[np.uint64, np.uint64]:
    """Filter `texels` bilinearly at the `texel` and `fractions` from `locate_texel`.

    Returns the even and the odd bytes, times 256, as four 16-bit lanes each.
    """
    across, down, above = fractions & 255, fractions >> 8 & 255, np.uint64(texel)
    both, below, one = across * down >> 8, above + np.uint64(width), np.uint64(1)
    a, b, c, d = texels[above], texels[above + one], texels[below], texels[below + one]
    wa, wb = np.uint64(256 - across - down + both), np.uint64(across - both)
    wc, wd = np.uint64(down - both), np.uint64(both)
    even = (a & LANE_MASK) * wa + (b & LANE_MASK) * wb + (c & LANE_MASK) * wc + (d & LANE_MASK) * wd
    a, b, c, d = a >> _BYTE_BITS, b >> _BYTE_BITS, c >> _BYTE_BITS, d >> _BYTE_BITS
    odd = (a & LANE_MASK) * wa + (b & LANE_MASK) * wb + (c & LANE_MASK) * wc + (d & LANE_MASK) * wd
    return even, odd


def pack_neighbors(image: UInt8Array) -> UInt32Array:
    """Pack each pixel of `image` [H, W] with its right, lower and lower right neighbours."""
    padded = np.pad(image, (0, 1), "edge")
    corners = (padded[:-1, :-1], padded[:-1, 1:], padded[1:, :-1], padded[1:, 1:])
    return np.asarray(cv2.merge(corners).view(np.uint32)[..., 0])


@inline
def sample_packed_image(image: UInt32Array, x: F32, y: F32) -> F32:
    """Filter an `image` from `pack_neighbors` at (`x`, `y`), clamped to its edge, into [0, 1]."""
    x = clamp_value(x, ZERO, F32(image.shape[1] - 1))
    y = clamp_value(y, ZERO, F32(image.shape[0] - 1))
    cell = image[np.uint32(np.int32(y)), np.uint32(np.int32(x))]
    across, down = x - np.floor(x), y - np.floor(y)
    above = extract_byte(cell, 0) + (extract_byte(cell, 1) - extract_byte(cell, 0)) * across
    below = extract_byte(cell, 2) + (extract_byte(cell, 3) - extract_byte(cell, 2)) * across
    return F32((above + (below - above) * down) * F32(1 / 255))
