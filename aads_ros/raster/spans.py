"""Loops over spans of pixels in the form that LLVM vectorises."""

import numpy as np

from aads_ros.arrays import Float32Array, UInt32Array
from aads_ros.kernels import Integer, inline, is_gpu, prefetch_item

VECTOR_WIDTH = 16  # 32-bit lanes of the widest SIMD register


@inline
def get_lane_count() -> int:
    """Return how many pixels one thread processes at once: `VECTOR_WIDTH`, or 1 on a GPU."""
    return 1 if is_gpu() else VECTOR_WIDTH


@inline
def unsigned_range(first: Integer, end: Integer) -> range:
    """Return the indices from `first` >= 0 to `end` as uint64, which need no wrap-around check."""
    return range(np.uint64(first), np.uint64(max(first, end)))


@inline
def align_span(first: Integer, end: Integer, width: int, alignment: int) -> tuple[Integer, Integer]:
    """Grow the columns `first` to `end` to multiples of `alignment`, within [0, `width`].

    Whole vectors cost less than a scalar remainder loop. `alignment` is a power of two.
    """
    return max(first, 0) & -alignment, min((end + alignment - 1) & -alignment, width)


@inline
def prefetch_span(
    image: Float32Array | UInt32Array, row_start: int, first: Integer, end: Integer
) -> None:
    """Prefetch the columns `first` to `end` of the row of `image` at flat index `row_start`."""
    for column in range(first, end + VECTOR_WIDTH, VECTOR_WIDTH):
        prefetch_item(image, row_start + column)
