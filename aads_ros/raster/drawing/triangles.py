"""Scan conversion of triangles into a z-buffer.

A sample is an int32: a depth key from 1 to about `MAX_DEPTH_KEY`, which is linear in inverse depth,
above a 16-bit tag. The greater sample is the nearer, and 0 is empty.
"""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.extending import intrinsic

from aads_ros.arrays import Int32Array
from aads_ros.kernels import Integer, inline, override_for_target, store_max, subroutine
from aads_ros.kernels.primitives import Intrinsic
from aads_ros.raster.spans import VECTOR_WIDTH
from aads_ros.raster.vector_math import F32, ZERO, Float3, clamp_value

MAX_DEPTH_KEY = F32(32_000)
MIN_DOUBLE_AREA = F32(1e-6)  # square samples
# Left, top, right and bottom; the last two are exclusive.
Rectangle = tuple[Integer, Integer, Integer, Integer]


@inline
def _fill_span(
    samples: Int32Array, start: Integer, length: F32, key: F32, key_step: F32, tag: int
) -> None:
    """Depth-test `length` `samples` from `start`, up to `VECTOR_WIDTH`, against a linear `key`."""
    for offset in range(int(np.ceil(clamp_value(length, ZERO, F32(VECTOR_WIDTH))))):
        store_max(samples, start + offset, np.int32(key + F32(offset) * key_step) << 16 | tag)


@intrinsic
def _type_vector_fill(
    _typing_context: object,
    array: types.Array,
    _start: types.Type,
    _length: types.Type,
    _key: types.Type,
    _key_step: types.Type,
    _tag: types.Type,
) -> Intrinsic:
    """Type `_fill_span` on `array` as one vector, since a loop would mispredict its end."""

    def emit_fill(
        context: BaseContext, builder: ir.IRBuilder, _signature: object, args: Sequence[ir.Value]
    ) -> None:
        """Emit a masked vector maximum for the `args` of `_fill_span`."""
        samples, start, length, key, key_step, tag = args
        integers = ir.VectorType(ir.IntType(32), VECTOR_WIDTH)
        floats = ir.VectorType(ir.FloatType(), VECTOR_WIDTH)

        def broadcast_scalar(value: ir.Value, vector_type: ir.VectorType) -> ir.Value:
            """Return a `vector_type` with `value` in every lane."""
            first = builder.insert_element(vector_type(None), value, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, integers(None))

        offsets = floats([float(index) for index in range(VECTOR_WIDTH)])
        first_keys = broadcast_scalar(key, floats)
        keys = builder.fadd(first_keys, builder.fmul(offsets, broadcast_scalar(key_step, floats)))
        new = builder.shl(builder.fptosi(keys, integers), integers([16] * VECTOR_WIDTH))
        new = builder.or_(new, broadcast_scalar(tag, integers))
        item = builder.gep(context.make_array(array)(context, builder, samples).data, [start])
        address = builder.bitcast(item, integers.as_pointer())
        old = builder.load(address, align=4)
        is_in_span = builder.fcmp_ordered("<", offsets, broadcast_scalar(length, floats))
        new = builder.select(is_in_span, new, old)
        nearer = builder.select(builder.icmp_signed(">", new, old), new, old)
        builder.store(nearer, address, align=4)

    return types.void(array, types.int64, *[types.float32] * 3, types.int32), emit_fill


override_for_target(_fill_span, "cpu", _type_vector_fill)


@subroutine
def fill_triangle(
    samples: Int32Array, window: Rectangle, a: Float3, b: Float3, c: Float3, tag: int
) -> None:
    """Depth-test the integer positions inside the triangle `a`, `b`, `c` of (x, y, depth key).

    `samples` holds the rows of `window` in order, and `VECTOR_WIDTH` spare items.
    """
    left, top, right, bottom = window
    if a[1] > b[1]:
        a, b = b, a
    if b[1] > c[1]:
        b, c = c, b
    if a[1] > b[1]:
        a, b = b, a
    bx, by, b_key = b[0] - a[0], b[1] - a[1], b[2] - a[2]
    cx, cy, c_key = c[0] - a[0], c[1] - a[1], c[2] - a[2]
    area = bx * cy - cx * by
    if not abs(area) > MIN_DOUBLE_AREA:
        return
    key_per_x, key_per_y = (b_key * cy - c_key * by) / area, (c_key * bx - b_key * cx) / area
    long_slope, upper_slope, lower_slope = cx / cy, bx / by, (cx - bx) / (c[1] - b[1])
    first_row, end_row = max(F32(top), np.ceil(a[1])), min(F32(bottom), np.ceil(c[1]))
    for row in range(int(first_row), int(end_row)):
        y = F32(row)
        long_x = a[0] + long_slope * (y - a[1])
        short_x = a[0] + upper_slope * (y - a[1]) if y < b[1] else b[0] + lower_slope * (y - b[1])
        x = max(F32(left), np.ceil(min(long_x, short_x)))
        end_x = min(F32(right), max(long_x, short_x))
        key = a[2] + key_per_y * (y - a[1]) + key_per_x * (x - a[0])
        x = min(x, F32(right))
        start, length = (row - top) * (right - left) + int(x) - left, end_x - x
        _fill_span(samples, start, length, key, key_per_x, tag)
        while length > VECTOR_WIDTH:
            start, length = start + VECTOR_WIDTH, length - F32(VECTOR_WIDTH)
            key += F32(VECTOR_WIDTH) * key_per_x
            _fill_span(samples, start, length, key, key_per_x, tag)
