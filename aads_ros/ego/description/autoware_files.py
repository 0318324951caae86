"""Reads Autoware's sensor kit calibration and `vehicle_info.param.yaml`."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from xml.etree.ElementTree import Element

from aads_ros.ego.description import model
from aads_ros.ego.description.model import BASE_FRAME, DescribedSensor, Description
from aads_ros.ego.description.urdf import parse_xml
from aads_ros.ego.external import FrameTree
from aads_ros.errors import FileError
from aads_ros.files import read_yaml
from aads_ros.geometry import make_pose_from_rpy

BASE_CALIBRATION_FILE = "sensors_calibration.yaml"
POSE_KEYS = ("x", "y", "z", "roll", "pitch", "yaw")
# A pattern of a LiDAR's type, macro or frame name, its preset, and the height in meters of its
# scan frame above its `_base_link` where Autoware's descriptions are known to have one.
_LIDAR_TYPES = (
    (r"vls.?128|velodyne.?128", "vls128", 0.06611),
    (r"vlp.?16|velodyne.?16", "vlp16", 0.0377),
    (r"vlp.?32", "vlp32c", 0.0),
    (r"xt.?32", "pandar_xt32", 0.0),
    (r"pandar.?64", "pandar64", 0.0),
)
_LENGTH_KEYS = ("rear_overhang", "wheel_base", "front_overhang")
_WIDTH_KEYS = ("left_overhang", "wheel_tread", "right_overhang")

type Calibration = dict[str, dict[str, dict[str, object]]]  # entries by parent and child frame


def _parse_fields(values: Mapping[str, object], keys: tuple[str, ...]) -> list[float]:
    """Return the numbers at `keys` of `values`, or raise `ValueError` with the key."""
    numbers = []
    for key in keys:
        if key not in values:
            raise ValueError(f"{key} is missing")
        try:
            numbers.append(model.parse_finite(values[key]))
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from error
    return numbers


def find_ros_parameters(values: object) -> dict[str, object] | None:
    """Return the first node's parameters, if the parsed YAML `values` is a ROS parameter file."""
    node = next(iter(values.values()), None) if isinstance(values, dict) else None
    parameters = node.get("ros__parameters") if isinstance(node, dict) else None
    return parameters if isinstance(parameters, dict) else None


def parse_vehicle_info(parameters: Mapping[str, object]) -> Description:
    """Convert the `parameters` of `vehicle_info.param.yaml` to the keys of a vehicle file."""
    lengths_m = _parse_fields(parameters, _LENGTH_KEYS)
    height_m, steering_rad = _parse_fields(parameters, ("vehicle_height", "max_steer_angle"))
    body = {
        "rear_overhang_m": lengths_m[0],
        "wheelbase_m": lengths_m[1],
        "length_m": sum(lengths_m),
        "width_m": sum(_parse_fields(parameters, _WIDTH_KEYS)),
        "height_m": height_m,
        "max_steering_deg": math.degrees(steering_rad),
    }
    return Description(body=body)


def is_calibration(values: object) -> bool:
    """Return whether the parsed YAML `values` maps parent frames to child frames to poses."""
    if not isinstance(values, dict) or not all(isinstance(v, dict) for v in values.values()):
        return False
    entries = [entry for children in values.values() for entry in children.values()]
    return all(isinstance(entry, dict) for entry in entries) and any(
        entry.keys() & set(POSE_KEYS) for entry in entries
    )


def _load_calibration(path: Path) -> Calibration:
    """Read the calibration file `path`, with frame names as strings."""
    if not is_calibration(values := read_yaml(path)):
        raise FileError(path, f"expected parent frames with child frames and {POSE_KEYS}")
    return {str(parent): {str(k): v for k, v in each.items()} for parent, each in values.items()}


def _load_kit(path: Path) -> Calibration:
    """Merge the calibration at `path` with the files beside it that hold its other levels."""
    calibration = _load_calibration(path)
    if BASE_FRAME not in calibration:
        if not (base_path := path.with_name(BASE_CALIBRATION_FILE)).is_file():
            parent = next(iter(calibration))
            raise FileError(base_path, f"missing; it gives the pose of '{parent}' in {BASE_FRAME}")
        calibration = _load_calibration(base_path) | calibration
    for child in list(calibration.get(BASE_FRAME, ())):
        unit_path = path.parent / f"{child.removesuffix('_base_link')}_calibration.yaml"
        if child not in calibration and (unit_path.is_file() or "sensor_kit" in child):
            calibration = _load_calibration(unit_path) | calibration
    return calibration


def _index_macros(directory: Path) -> dict[str, Element]:
    """Return the macro calls in the xacro files of `directory`, by their `name` attribute."""
    elements = (
        each for file in sorted(directory.glob("*.xacro")) for each in parse_xml(file).iter()
    )
    return {each.get("name", ""): each for each in elements if "xacro}" in each.tag}


def _describe_sensor(
    child: str, entry: Mapping[str, object], tree: FrameTree, macros: Mapping[str, Element]
) -> DescribedSensor | None:
    """Return the sensor at the frame `child` of `tree`, from its `entry` and its macro, if any."""
    stem = str(entry.get("frame_id") or re.sub(r"(_base)?_link$", "", child))
    macro = macros.get(stem, Element(""))
    type_name = str(entry.get("type") or "")
    if not (kind := model.classify_frame(type_name or child)):
        return None
    pose, settings = model.resolve_mount(tree, child), dict[str, object]()
    if kind == "camera":
        lens_values = [macro.get(key, "$") for key in ("width", "height", "fov")]
        if not any("$" in text for text in lens_values):
            settings = model.make_lens_settings(*lens_values)
        return DescribedSensor(kind, model.get_optical_frame_id(stem), pose, settings)
    if kind != "lidar":
        return DescribedSensor(kind, child, pose)
    is_housing = child.endswith("_base_link")
    for pattern, preset, height_m in _LIDAR_TYPES:
        if re.search(pattern, f"{type_name} {macro.tag} {child}", re.IGNORECASE):
            pose = pose @ make_pose_from_rpy((0, 0, height_m * is_housing), (0, 0, 0))
            settings = {"model": preset}
            break
    return DescribedSensor(kind, stem if is_housing else child, pose, settings)


def read_sensor_kit(path: Path) -> Description:
    """Read the sensor kit that the calibration file `path` belongs to.

    The xacro files in `../urdf` are not expanded, but name LiDAR models and lenses if they exist.
    """
    calibration, tree = _load_kit(path), FrameTree()
    leaves: dict[str, dict[str, object]] = {}
    for parent, children in sorted(calibration.items(), key=lambda item: item[0] == BASE_FRAME):
        for child, entry in children.items():
            try:
                numbers = _parse_fields(entry, POSE_KEYS)
            except ValueError as error:
                raise ValueError(f"{child}: {error}") from error
            tree.set_transform(parent, child, make_pose_from_rpy(numbers[:3], numbers[3:]), True)
            if child not in calibration:
                leaves[child] = entry
    macros = _index_macros(path.absolute().parent.parent / "urdf")
    sensors = (_describe_sensor(child, entry, tree, macros) for child, entry in leaves.items())
    return Description(tuple(filter(None, sensors)))
