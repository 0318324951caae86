"""Decode a camera's topic to RGB images, whether it holds raw pixels, image files or video."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2

from aads_ros.arrays import Int64Array, UInt8Array
from aads_ros.captures import image_files
from aads_ros.captures.bags.message_types import COMPRESSED, IMAGE
from aads_ros.captures.bags.topics import SensorTopic
from aads_ros.captures.bags.video import VideoReader, find_codec, get_format
from aads_ros.captures.image_files import Pixels
from aads_ros.errors import FileError

# Channels and conversion to RGB. OpenCV names a Bayer pattern by its second row.
_ENCODINGS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB_EA),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB_EA),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB_EA),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB_EA),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
}
_ALIASES = {
    "yuv422": "uyvy",
    "yuv422_yuy2": "yuyv",
    "8uc1": "mono8",
    "8uc3": "bgr8",
    "8uc4": "bgra8",
    "16uc3": "bgr16",
}
_FILE_SIGNATURES = (b"\xff\xd8", b"\x89P")  # JPEG and PNG


@dataclass(frozen=True, eq=False)
class ImageSource:
    """The images of one topic."""

    stamps_ns: Int64Array
    read_rgb: Callable[[int], UInt8Array]  # [H, W, 3], by stamp
    notes: tuple[str, ...] = ()


def _parse_encoding(text: str) -> tuple[str, int]:
    """Parse the encoding `text` into a key of `_ENCODINGS` and the bytes per channel."""
    name = _ALIASES.get(text.lower(), text.lower())
    return re.sub("(8|1[0246])$", "", name), 2 if re.search("1[0246]$", name) else 1


def explain_unusable(topic: SensorTopic) -> str | None:
    """Return why `topic` holds no camera images, or None if it does."""
    try:
        message = topic.read(next(iter(topic.messages)))
        if topic.type != IMAGE and (codec := find_codec(message)):
            VideoReader(topic, codec)
            return None
    except FileError as error:
        return str(error.args[1])
    text = get_format(message)
    if topic.type == IMAGE:
        return None if _parse_encoding(text)[0] in _ENCODINGS else f"its encoding is {text}"
    is_depth = "depth" in text.lower() or text.startswith(("16UC1", "32FC1"))
    if topic.type == COMPRESSED and bytes(message.data[:2]) in _FILE_SIGNATURES and not is_depth:
        return None
    return f"its format is {text}, not a JPEG or PNG image, H.264 or H.265"


def _read_pixels(topic: SensorTopic, stamp_ns: int) -> Pixels:
    """Decode the message of `topic` at `stamp_ns` to RGB [H, W, 3] of 8 or 16 bits."""
    message, source = topic.read(stamp_ns), f"{topic.source} at {stamp_ns} ns"
    encoding, channel_bytes = _parse_encoding(get_format(message).partition(";")[0])
    if topic.type == COMPRESSED:
        rgb = image_files.read_pixels(source, message.data.tobytes())
        is_mosaic = encoding.startswith("bayer") and encoding in _ENCODINGS
        if is_mosaic and (rgb[..., 0] == rgb[..., 2]).all():
            return cv2.cvtColor(rgb[..., 0].copy(), _ENCODINGS[encoding][1])
        return rgb
    image_files.check_size_limit(source, message.width, message.height)
    if encoding not in _ENCODINGS:
        raise FileError(source, f"unknown encoding {message.encoding}")
    channel_count, conversion = _ENCODINGS[encoding]
    row_bytes = message.width * channel_count * channel_bytes
    if not 0 < row_bytes <= message.step or not 0 < message.step * message.height <= len(
        message.data
    ):
        size = f"{message.width}x{message.height} with step {message.step}"
        raise FileError(source, f"not a readable image: {len(message.data)} bytes for {size}")
    rows = message.data[: message.step * message.height].reshape(message.height, -1)[:, :row_bytes]
    samples = rows.copy().view(f"{'>' if message.is_bigendian else '<'}u{channel_bytes}")
    pixels = samples.astype(f"u{channel_bytes}").reshape(message.height, -1, channel_count)
    try:
        return pixels if conversion is None else cv2.cvtColor(pixels, conversion)
    except cv2.error as error:
        raise FileError(source, f"{message.encoding} cannot be {message.width} wide") from error


def open_image_source(topic: SensorTopic) -> ImageSource:
    """Open the camera `topic`, for which `explain_unusable` has found no reason."""
    if topic.type != IMAGE and (codec := find_codec(topic.read(next(iter(topic.messages))))):
        video = VideoReader(topic, codec)
        skipped_count = len(topic.messages) - len(video.stamps_ns)
        note = f"{skipped_count} frames before the first key frame cannot be decoded"
        return ImageSource(video.stamps_ns, video.read_rgb, (note,) if skipped_count else ())
    read_pixels = partial(_read_pixels, topic)
    bit_depth = image_files.estimate_bit_depth(read_pixels, topic.stamps_ns.tolist())
    return ImageSource(
        topic.stamps_ns,
        lambda stamp_ns: image_files.reduce_to_8_bits(read_pixels(stamp_ns), bit_depth),
        image_files.describe_bit_depth(bit_depth),
    )
