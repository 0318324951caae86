"""A reference's samples in the photometry of the frame that is rendered."""

from typing import Any

import numpy as np

from aads_ros.arrays import Scalar, Vector3
from aads_ros.camera.photometry import (
    TARGET_RADIUS_SCALE,
    apply_exposure_gain,
    compute_vignetting_gain,
    convert_color,
)
from aads_ros.camera.reference_selection import ReferenceViews, multiply_matrix
from aads_ros.camera.sampling import unpack_channel
from aads_ros.kernels import inline

f32 = np.float32
_TINY = f32(1e-9)


@inline
def compute_sample_gains(
    references: ReferenceViews, k: int, ray: Vector3, inverse_range: Scalar
) -> tuple[Any, Any, Any]:
    """The RGB gains of reference `k`, with vignetting, at `inverse_range` on the target's `ray`."""
    x, y, z = ray
    u, v, w = multiply_matrix(references.warp, k, x, y, z, inverse_range)
    width, height, conversion = (
        references.size[k, 0],
        references.size[k, 1],
        references.conversion[k],
    )
    across, down = f32(2) * u - width * w, f32(2) * v - height * w
    source = (across * across + down * down) / ((width * width + height * height) * w * w + _TINY)
    target = conversion[TARGET_RADIUS_SCALE] * (x * x + y * y) / (z * z + _TINY)
    gain = compute_vignetting_gain(conversion, min(source, f32(1)), min(target, f32(1)))
    return references.gain[k, 0] * gain, references.gain[k, 1] * gain, references.gain[k, 2] * gain


@inline
def convert_sample(
    references: ReferenceViews, k: int, rgba: int, gains: Vector3, has_other_response: bool
) -> tuple[Any, Any, Any]:
    """Apply `gains` to the packed `rgba` of reference `k`, and its conversion if it has one."""
    red, green, blue = unpack_channel(rgba, 0), unpack_channel(rgba, 1), unpack_channel(rgba, 2)
    if has_other_response:
        return convert_color(references.conversion[k], (red, green, blue), gains)
    return (
        apply_exposure_gain(red, gains[0]),
        apply_exposure_gain(green, gains[1]),
        apply_exposure_gain(blue, gains[2]),
    )
