"""Decoding PNG and JPEG images."""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from aads_ros.arrays import UInt8Array, UInt16Array
from aads_ros.errors import FileError
from aads_ros.sensors.lens import MAX_SIDE_PX, Lens

Pixels = UInt8Array | UInt16Array
BIT_DEPTHS = (8, 10, 12, 14, 16)  # of the samples that cameras store in 16 bits
BIT_DEPTH_SAMPLE_COUNT = 16  # images
_PNG_16_BIT_HEADER = re.compile(rb"\x89PNG.{20}\x10", re.DOTALL)
_DECODE_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def open_image(source: Path | str, data: bytes | None = None) -> Image.Image:
    """Open the PNG or JPEG file `source`, or its bytes `data`, without decoding the pixels."""
    content = Path(source).read_bytes() if data is None else data
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = Image.open(io.BytesIO(content), formats=("PNG", "JPEG"))
    except Image.DecompressionBombError as error:
        raise FileError(source, f"more than {MAX_SIDE_PX} pixels a side, the limit") from error
    except _DECODE_ERRORS as error:
        raise FileError(source, "not a readable image: neither PNG nor JPEG") from error
    check_size_limit(source, *image.size)
    return image


def check_size_limit(source: Path | str, width: int, height: int) -> None:
    """Raise `FileError` for `source` if `width` or `height` exceeds `MAX_SIDE_PX`."""
    if max(width, height) > MAX_SIDE_PX:
        raise FileError(
            source, f"{width}x{height} is more than {MAX_SIDE_PX} pixels a side, the limit"
        )


def check_image_size(source: Path | str, size: tuple[int, int], lens: Lens) -> None:
    """Raise `FileError` for `source` if `size`, its width and height, differs from `lens`."""
    if size != (lens.width, lens.height):
        cause = f"{size[0]}x{size[1]}, not {lens.width}x{lens.height} as the calibration says"
        raise FileError(source, cause)


def decode_image(source: Path | str, lens: Lens, data: bytes | None = None) -> Image.Image:
    """Decode the file `source`, or its bytes `data`, checking its size against `lens`."""
    image = open_image(source, data)
    check_image_size(source, image.size, lens)
    return _load_image(source, image)


def _load_image(source: Path | str, image: Image.Image) -> Image.Image:
    """Decode the pixels of `image`, which was opened from `source`."""
    try:
        image.load()
    except _DECODE_ERRORS as error:
        raise FileError(source, f"not a readable image: {error}") from error
    return image


def read_pixels(source: Path | str, data: bytes | None = None) -> Pixels:
    """Decode the file `source`, or its bytes `data`, to RGB [H, W, 3] of 8 or 16 bits."""
    content = Path(source).read_bytes() if data is None else data
    image = _load_image(source, open_image(source, content))
    if not _PNG_16_BIT_HEADER.match(content):
        return np.array(image.convert("RGB"))
    # Pillow keeps only the high byte of 16-bit color.
    bgr = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if bgr is None:
        raise FileError(source, "not a readable image: a damaged 16-bit PNG")
    return np.ascontiguousarray(bgr[..., ::-1])


def estimate_bit_depth(read_frame: Callable[[int], Pixels], keys: Sequence[int]) -> int:
    """Return how many low bits the 16-bit images `read_frame(key)` of `keys` use; otherwise 16."""
    maximum = 0
    for key in keys[:: len(keys) // BIT_DEPTH_SAMPLE_COUNT + 1]:
        try:
            pixels = read_frame(key)
        except FileError:
            continue  # it is reported when the frame is needed
        if pixels.dtype == np.uint8:
            break
        maximum = max(maximum, int(pixels.max()))
    return next(bits for bits in BIT_DEPTHS if maximum < 1 << bits) if maximum else BIT_DEPTHS[-1]


def describe_bit_depth(bit_depth: int) -> tuple[str, ...]:
    """Return a note if `bit_depth`, from `estimate_bit_depth`, is less than 16."""
    note = f"its 16-bit images hold {bit_depth}-bit samples, which are scaled to the full range"
    return (note,) if bit_depth < BIT_DEPTHS[-1] else ()


def reduce_to_8_bits(pixels: Pixels, bit_depth: int) -> UInt8Array:
    """Convert `pixels` to 8 bits. 16-bit ones have `bit_depth` significant bits, and saturate."""
    if pixels.dtype != np.uint8:
        pixels = np.minimum(pixels >> (bit_depth - 8), np.iinfo(np.uint8).max)
    return pixels.astype(np.uint8, copy=False)


def read_rgb(source: Path, lens: Lens, bit_depth: int = BIT_DEPTHS[-1]) -> UInt8Array:
    """Decode the file `source` to RGB [H, W, 3] of the size of `lens`; see `reduce_to_8_bits`."""
    pixels = read_pixels(source)
    check_image_size(source, (pixels.shape[1], pixels.shape[0]), lens)
    return reduce_to_8_bits(pixels, bit_depth)
