"""Encodes camera frames as images, calibration and detections."""

from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from aads_ros.camera.frame import CameraFrame
from aads_ros.messages.encoder import Encoder, EncodingContext
from aads_ros.messages.primitives import make_header
from aads_ros.messages.serialization import Message, make_message
from aads_ros.sensor_types.camera.detections import encode_boxes_2d, encode_boxes_3d
from aads_ros.sensor_types.camera.rectification import find_stereo_baseline_m, rectify_image
from aads_ros.sensors.rig import Camera

_CONVERSIONS_FROM_RGB = {
    "bgr8": cv2.COLOR_RGB2BGR,
    "rgba8": cv2.COLOR_RGB2RGBA,
    "bgra8": cv2.COLOR_RGB2BGRA,
    "mono8": cv2.COLOR_RGB2GRAY,
}


def _make_image(
    pixels: NDArray[np.number], encoding: str, context: EncodingContext[Camera]
) -> Message:
    """Build a `sensor_msgs/Image` from `pixels` [H, W] or [H, W, C] that are in `encoding`."""
    return make_message(
        "sensor_msgs/Image",
        header=make_header(context.stamp_ns, context.frame_id),
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding=encoding,
        step=pixels[0].nbytes,
        data=np.ascontiguousarray(pixels).reshape(-1).view(np.uint8),
    )


def _get_color_image(frame: CameraFrame, context: EncodingContext[Camera]) -> NDArray[np.uint8]:
    """Return the RGB image [H, W, 3] of `frame`, rectified if `context.options` says so."""
    return rectify_image(frame.rgb, context.sensor.lens) if context.options.rectify else frame.rgb


def encode_image(frame: CameraFrame, context: EncodingContext[Camera]) -> Message:
    """Encode the color image of `frame` as an `Image` in `context.options.encoding`."""
    encoding, pixels = context.options.encoding, _get_color_image(frame, context)
    if encoding != "rgb8":
        pixels = cv2.cvtColor(pixels, _CONVERSIONS_FROM_RGB[encoding])
    return _make_image(pixels, encoding, context)


def encode_layer(
    frame: CameraFrame, context: EncodingContext[Camera], *, layer: str, encoding: str
) -> Message:
    """Encode the ground-truth attribute `layer` of `frame` as an `Image` in `encoding`."""
    return _make_image(getattr(frame, layer), encoding, context)


def encode_compressed_image(frame: CameraFrame, context: EncodingContext[Camera]) -> Message:
    """Encode the color image of `frame` as a JPEG or PNG `CompressedImage`."""
    options = context.options
    encoding = "mono8" if options.encoding == "mono8" else "bgr8"
    is_jpeg = options.compression == "jpeg"
    _, data = cv2.imencode(
        f".{options.compression}",
        cv2.cvtColor(_get_color_image(frame, context), _CONVERSIONS_FROM_RGB[encoding]),
        [cv2.IMWRITE_JPEG_QUALITY, options.jpeg_quality] if is_jpeg else [],
    )
    return make_message(
        "sensor_msgs/CompressedImage",
        header=make_header(context.stamp_ns, context.frame_id),
        format=f"{encoding}; {options.compression} compressed {encoding}",
        data=data.reshape(-1),
    )


def encode_camera_info(_frame: CameraFrame | None, context: EncodingContext[Camera]) -> Message:
    """Encode the intrinsics of `context.sensor` as a `CameraInfo`; P is the rectified image's."""
    lens = context.sensor.lens
    translation = np.array(
        [[-lens.fx * find_stereo_baseline_m(context.sensor, context.rig)], [0], [0]]
    )
    return make_message(
        "sensor_msgs/CameraInfo",
        header=make_header(context.stamp_ns, context.frame_id),
        height=lens.height,
        width=lens.width,
        distortion_model=lens.model,
        d=lens.distortion_coefficients.astype(float),
        k=lens.camera_matrix.ravel(),
        r=np.eye(3).ravel(),
        p=np.hstack([lens.camera_matrix, translation]).ravel(),
    )


_IMAGE = "sensor_msgs/Image"
ENCODERS: dict[str, Encoder[Camera, CameraFrame]] = {
    "image": Encoder(_IMAGE, encode_image),
    "compressed_image": Encoder("sensor_msgs/CompressedImage", encode_compressed_image),
    "camera_info": Encoder("sensor_msgs/CameraInfo", encode_camera_info, needs_frame=False),
    "depth": Encoder(_IMAGE, partial(encode_layer, layer="depth", encoding="32FC1")),
    "semantic": Encoder(
        _IMAGE, partial(encode_layer, layer="semantic", encoding="mono8"), needs_labels=True
    ),
    "instance": Encoder(
        _IMAGE, partial(encode_layer, layer="instance", encoding="32SC1"), needs_labels=True
    ),
    "boxes_2d": Encoder("vision_msgs/Detection2DArray", encode_boxes_2d, needs_labels=True),
    "boxes_3d": Encoder("vision_msgs/Detection3DArray", encode_boxes_3d, needs_labels=True),
}
