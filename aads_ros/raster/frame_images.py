"""The images that agents are drawn into."""

from typing import NamedTuple

from aads_ros.arrays import Float32Array, Int32Array, UInt8Array


class FrameImages(NamedTuple):
    """Contiguous buffers on the current device. A label image that is not requested is empty."""

    rgb: UInt8Array  # [H, 3 W]
    depth: Float32Array  # [H, W], metres along the optical axis
    semantic: UInt8Array  # [H, W] or [0, 0]
    instance: Int32Array  # [H, W] or [0, 0]
