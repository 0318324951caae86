"""Intrinsics from `sensor_msgs/CameraInfo`, with binning and a region of interest as in REP 104."""

import re
from pathlib import Path

import numpy as np

from aads_ros.arrays import Float64Array
from aads_ros.captures.bags.index import BagIndex
from aads_ros.captures.bags.message_types import Message
from aads_ros.captures.image_files import check_image_size
from aads_ros.files import validate_settings
from aads_ros.geometry import make_pose
from aads_ros.sensors.lens import Lens

Size = tuple[int, int]  # width and height in pixels
MIN_SIDE_PX = 16
MAX_CENTER_OFFSET = 0.15  # of a plausible principal point, as a fraction of the image's sides
ROTATION_TOLERANCE = 1e-3  # of the determinant of R


def get_frame_id(info: Message) -> str:
    """Return the frame id of the `CameraInfo` message `info`."""
    return str(info.header.frame_id).lstrip("/")


def _get_array(info: Message, name: str) -> Float64Array:
    """Return the field `name` of `info` as a flat array. ROS 1 spells these in capitals."""
    return np.array(getattr(info, name if hasattr(info, name) else name.upper()), float)


def _has_aspect_ratio(size: Size, reference: Size) -> bool:
    """Whether `size` is `reference` scaled uniformly, to within one pixel."""
    return abs(size[1] - size[0] * reference[1] / reference[0]) <= 1 and min(size) >= MIN_SIDE_PX


def scale_lens(lens: Lens, size: Size, source: Path | str) -> Lens:
    """Scale `lens` uniformly to images of `size`, or raise `FileError` for `source`."""
    if size == (lens.width, lens.height):
        return lens
    if not _has_aspect_ratio(size, (lens.width, lens.height)):
        check_image_size(source, size, lens)
    return lens.resize_to(*size)


def _is_centered(lens: Lens, size: Size) -> bool:
    """Whether the principal point of `lens` is near the center of an image of `size`."""
    return bool(np.abs(np.divide((lens.cx, lens.cy), size) - 0.5).max() < MAX_CENTER_OFFSET)


def _replace_size(lens: Lens, size: Size, offset: Size = (0, 0)) -> Lens:
    """Return `lens` for the window of `size` whose first pixel is at `offset`."""
    window = {"width": size[0], "height": size[1]}
    return lens.model_copy(update=window | {"cx": lens.cx - offset[0], "cy": lens.cy - offset[1]})


def _fit_to_images(lens: Lens, info: Message, size: Size | None, source: Path) -> tuple[Lens, str]:
    """Apply the region of interest and binning of `info` to `lens`, for images of `size`.

    Also returns a note if the intrinsics are evidently not for the size that `info` states.
    """
    roi, binning = info.roi, np.maximum((info.binning_x, info.binning_y), 1)
    stated = (lens.width, lens.height)
    window = (roi.width or lens.width, roi.height or lens.height)
    binned = (int(window[0] // binning[0]), int(window[1] // binning[1]))
    size = size or binned
    if not _is_centered(lens, stated):  # drivers scale K or the size, and not the other
        unbinned = (int(stated[0] * binning[0]), int(stated[1] * binning[1]))
        for actual in (size, unbinned) if window == stated else (size,):
            if _is_centered(lens, actual) and min(size) >= MIN_SIDE_PX:
                note = (
                    f"by its principal point the calibration is for {actual[0]}x{actual[1]}, "
                    f"not for {stated[0]}x{stated[1]} as CameraInfo states"
                )
                return _replace_size(lens, actual).resize_to(*size), note
    offset = (roi.x_offset, roi.y_offset)
    if size == binned and min(size) >= MIN_SIDE_PX:
        covered = (int(size[0] * binning[0]), int(size[1] * binning[1]))
        lens = _replace_size(lens, covered, offset)
        return lens if covered == size else lens.resize_to(*size), ""
    if size != stated and _has_aspect_ratio(size, window):
        lens = _replace_size(lens, window, offset)
    return scale_lens(lens, size, source), ""


def is_rectified_topic(name: str) -> bool:
    """Whether the topic `name` follows `image_proc`'s convention for rectified images."""
    return bool(re.search(r"(?<![a-z])rect", name.lower()))


def read_calibration(
    index: BagIndex, name: str, size: Size | None, rectified: bool
) -> tuple[Lens, Float64Array]:
    """Read the lens and `frame_from_optical` [4, 4] from the `CameraInfo` topic `name` of `index`.

    `size` is that of the images, if there are any. `rectified` selects P over K and D.
    """
    info, source = index.camera_infos[name], Path(f"{index.path}: {name}")
    intrinsics = _get_array(info, "k").reshape(3, 3)
    projection = _get_array(info, "p").reshape(3, 4)
    rectification = _get_array(info, "r").reshape(3, 3)
    if abs(np.linalg.det(rectification) - 1) > ROTATION_TOLERANCE:
        rectification = np.eye(3)
    rectified = projection[0, 0] > 0 and (intrinsics[0, 0] <= 0 or rectified)
    matrix = projection if rectified else intrinsics
    values = {"width": info.width, "height": info.height}
    values |= {"fx": matrix[0, 0], "fy": matrix[1, 1], "cx": matrix[0, 2], "cy": matrix[1, 2]}
    if not rectified:
        model = info.distortion_model
        model = {"fisheye": "equidistant", "": "plumb_bob"}.get(model, model)
        distortion = _get_array(info, "d").tolist()
        if any(distortion) or model == "equidistant":
            values |= {"model": model, "distortion": distortion}
    lens, note = _fit_to_images(validate_settings(Lens, values, source), info, size, source)
    index.notes += [f"{name}: {note}"] if note else []
    frame_from_optical = make_pose(rectification.T if rectified else np.eye(3), np.zeros(3))
    # The second camera of a stereo pair shares the first's frame, and has its baseline in P.
    frames = [get_frame_id(other) for other in index.camera_infos.values()]
    if frames.count(get_frame_id(info)) > 1 and projection[0, 0] > 0 and projection[:, 3].any():
        shift = make_pose(np.eye(3), -np.linalg.solve(projection[:, :3], projection[:, 3]))
        rotation = np.eye(3) if rectified else rectification
        frame_from_optical = shift @ make_pose(rotation, np.zeros(3))
    return validate_settings(Lens, lens.model_dump(), source), frame_from_optical
