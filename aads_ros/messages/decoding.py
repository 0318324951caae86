"""Reads the simulator's images and point clouds, from rclpy's or rosbags' messages, as arrays."""

import cv2
import numpy as np
from numpy.typing import NDArray

from aads_ros.arrays import RecordArray
from aads_ros.captures.bags.cloud_sources import decode_point_cloud
from aads_ros.errors import AadsError
from aads_ros.messages.serialization import Message

_CONVERSIONS_TO_RGB = {
    "bgr8": cv2.COLOR_BGR2RGB,
    "rgba8": cv2.COLOR_RGBA2RGB,
    "bgra8": cv2.COLOR_BGRA2RGB,
}
# The dtype and the channel axis of each encoding.
_PIXEL_FORMATS = {"mono8": ("u1", ()), "32FC1": ("<f4", ()), "32SC1": ("<i4", ())} | {
    encoding: ("u1", (len(encoding) - 1,)) for encoding in ("rgb8", *_CONVERSIONS_TO_RGB)
}


def read_image(message: Message) -> NDArray[np.generic]:
    """Return the `Image` or `CompressedImage` `message` as RGB [H, W, 3], or one channel [H, W]."""
    data = np.frombuffer(message.data, np.uint8)
    if hasattr(message, "format"):
        pixels = cv2.imdecode(data, cv2.IMREAD_ANYCOLOR) if data.size else None
        if pixels is None:
            raise AadsError(f"the image of format '{message.format}' cannot be decoded")
        return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    if message.encoding not in _PIXEL_FORMATS:
        raise AadsError(f"encoding '{message.encoding}' is not one of {', '.join(_PIXEL_FORMATS)}")
    dtype, channel_axis = _PIXEL_FORMATS[message.encoding]
    try:
        pixels = data.view(dtype).reshape(message.height, message.width, *channel_axis)
    except ValueError as error:
        size = f"{message.width}x{message.height} {message.encoding}"
        raise AadsError(f"a {size} image cannot have {data.size} bytes") from error
    conversion = _CONVERSIONS_TO_RGB.get(message.encoding)
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def read_points(message: Message) -> RecordArray:
    """Return the `PointCloud2` `message` as records [N], with a column for each of its fields."""
    return decode_point_cloud(f"the cloud in '{message.header.frame_id}'", message)
