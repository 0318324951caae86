"""Float32 arithmetic on scalars and 3-vectors, for kernels."""

import math

import numpy as np

from aads_ros.arrays import Float32Array
from aads_ros.kernels import inline

F32 = np.float32
Float3 = tuple[F32, F32, F32]
ZERO, HALF, ONE = F32(0), F32(0.5), F32(1)


@inline
def clamp_value(value: F32, low: F32, high: F32) -> F32:
    """Limit `value` to [`low`, `high`]. NaN becomes `low`."""
    return min(high, max(low, value))


@inline
def clamp_unit(value: F32) -> F32:
    """Limit `value` to [0, 1]."""
    return clamp_value(value, ZERO, ONE)


@inline
def dot_product(a: Float3, b: Float3) -> F32:
    """Return the dot product of `a` and `b`."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross_product(a: Float3, b: Float3) -> Float3:
    """Return the cross product of `a` and `b`."""
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def normalize_vector(x: F32, y: F32, z: F32) -> Float3:
    """Scale the vector (`x`, `y`, `z`) to length 1. The zero vector stays zero."""
    scale = ONE / math.sqrt(x * x + y * y + z * z + F32(1e-20))
    return x * scale, y * scale, z * scale


@inline
def rotate_vector(pose: Float32Array, x: F32, y: F32, z: F32) -> Float3:
    """Apply the linear part of `pose`, [3, 3] or [3, 4], to the vector (`x`, `y`, `z`)."""
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z,
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z,
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z,
    )


@inline
def transform_point(pose: Float32Array, x: F32, y: F32, z: F32) -> Float3:
    """Apply `pose` [3, 4] to the point (`x`, `y`, `z`)."""
    a, b, c = rotate_vector(pose, x, y, z)
    return a + pose[0, 3], b + pose[1, 3], c + pose[2, 3]
