"""Reads ROS, Kalibr and OpenCV calibration files as the fields of a `Lens`."""

import re
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from aads_ros.errors import FileError
from aads_ros.files import parse_yaml, read_text

LensValues = dict[str, object]
CAMERA_SEPARATOR = "#"  # as in camchain.yaml#cam1
FISHEYE_COEFFICIENT_COUNT, PLUMB_BOB_COEFFICIENT_COUNT = 4, 5
# The keys that ROS, OpenCV's samples and Kalibr use for one quantity.
_MATRIX_KEYS = ("camera_matrix", "cameraMatrix", "CameraMat", "K")
_DISTORTION_KEYS = (
    "distortion_coefficients",
    "distortion_coeffs",
    "dist_coeffs",
    "distCoeffs",
    "DistCoeff",
    "D",
)
_SIZE_KEYS = ("resolution", "image_size", "imageSize", "ImageSize", "cameraResolution")
_MODEL_NAMES = {
    **dict.fromkeys(("radtan", "radial-tangential", "none"), "plumb_bob"),
    **dict.fromkeys(("equi", "fisheye"), "equidistant"),
}
_OPENCV_YAML_SYNTAX = re.compile(r"^%YAML[: ].*$|!!opencv-matrix", re.MULTILINE)


def _convert_element(element: ElementTree.Element) -> object:
    """Convert the OpenCV XML `element` to a dictionary, a list of words or one word."""
    if len(element):
        return {child.tag: _convert_element(child) for child in element}
    words = (element.text or "").replace('"', "").split()
    return words[0] if len(words) == 1 else words


def _parse_document(path: Path) -> object:
    """Parse the YAML, JSON or XML file `path`, which may be in OpenCV's dialect."""
    text = read_text(path)
    if not text.lstrip().startswith("<"):
        return parse_yaml(_OPENCV_YAML_SYNTAX.sub("", text), path)
    try:
        return _convert_element(ElementTree.fromstring(text.strip()))
    except ElementTree.ParseError as error:
        raise FileError(path, f"not valid XML: {error}") from error


def _get_list(path: Path, values: Mapping[str, object], keys: tuple[str, ...]) -> list[object]:
    """Return the flattened list or matrix at the first of `keys` in `values`, read from `path`."""
    if (key := next((key for key in keys if key in values), None)) is None:
        raise FileError(path, f"not a camera calibration: '{keys[0]}' is missing")
    entry = values[key]
    items = entry.get("data") if isinstance(entry, dict) else entry
    if not isinstance(items, list):
        raise FileError(path, f"{key} must be a list of numbers")
    items = [item for row in items for item in (row if isinstance(row, list) else [row])]
    if isinstance(entry, dict) and {"rows", "cols"} <= entry.keys():
        shape = [str(entry["rows"]), str(entry["cols"])]
        if not all(map(str.isdecimal, shape)) or int(shape[0]) * int(shape[1]) < len(items):
            raise FileError(path, f"{key} has {len(items)} numbers, not {'x'.join(shape)}")
    return items


def _select_camera(path: Path, values: dict[str, object], name: str) -> dict[str, object]:
    """Return the camera `name` of the Kalibr chain `values`, or else the only camera in it."""
    cameras = {
        str(key): entry
        for key, entry in values.items()
        if isinstance(entry, dict) and "intrinsics" in entry
    }
    if name in cameras or (not name and len(cameras) == 1):
        return cameras[name or next(iter(cameras))]
    if cameras or name:
        choices = ", ".join(f"{path.name}{CAMERA_SEPARATOR}{key}" for key in cameras) or path.name
        raise FileError(path, f"select one camera: {choices}")
    return values


def _get_distortion_model(path: Path, values: dict[str, object], coefficient_count: int) -> str:
    """Return the `Lens.model` that `values` from `path` state or `coefficient_count` implies."""
    if "distortion_model" in values:
        name = str(values["distortion_model"])
        return _MODEL_NAMES.get(name, name)
    if str(values.get("fisheye_model", 0)) != "0":
        return "equidistant"
    if coefficient_count == FISHEYE_COEFFICIENT_COUNT and "fisheye_model" not in values:
        cause = "4 distortion coefficients are ambiguous"
        raise FileError(path, f"{cause}; add distortion_model: equidistant, or plumb_bob")
    return "rational_polynomial" if coefficient_count > PLUMB_BOB_COEFFICIENT_COUNT else "plumb_bob"


def read_lens_values(reference: Path) -> LensValues:
    """Return the `Lens` fields in the file `reference`, which may end in `#` and a camera's key."""
    file_name, _, camera = reference.name.partition(CAMERA_SEPARATOR)
    path, camera = (
        (reference, "") if reference.is_file() else (reference.parent / file_name, camera)
    )
    if not isinstance(document := _parse_document(path), dict):
        raise FileError(path, f"not a camera calibration: '{_MATRIX_KEYS[0]}' is missing")
    values = _select_camera(path, document, camera)
    if "intrinsics" in values:
        if (projection := values.get("camera_model", "pinhole")) != "pinhole":
            raise FileError(path, f"camera_model is {projection!r:.40}; only pinhole is supported")
        if len(intrinsics := _get_list(path, values, ("intrinsics",))) != 4:
            raise FileError(path, "intrinsics must be 4 numbers: fu, fv, pu and pv")
    elif len(matrix := _get_list(path, values, _MATRIX_KEYS)) == 9:
        intrinsics = [matrix[index] for index in (0, 4, 2, 5)]
    else:
        raise FileError(path, "not a camera calibration: no 3x3 camera_matrix")
    if values.keys() & _SIZE_KEYS:
        size = _get_list(path, values, _SIZE_KEYS)
    else:
        size = [values[key] for key in ("image_width", "image_height") if key in values]
    if len(size) != 2:
        raise FileError(path, "no image size: expected image_width and image_height, or resolution")
    is_undistorted = values.get("distortion_model") == "none"
    distortion = [] if is_undistorted else _get_list(path, values, _DISTORTION_KEYS)
    return {
        **dict(zip(("width", "height", "fx", "fy", "cx", "cy"), size + intrinsics, strict=True)),
        "model": _get_distortion_model(path, values, len(distortion)),
        "distortion": distortion,
    }
