"""Reads the sensors and the dimensions of a vehicle from a URDF file."""

import math
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from aads_ros.arrays import Float64Array
from aads_ros.ego.description import model
from aads_ros.ego.description.model import DescribedSensor, Description, SensorKind, parse_finite
from aads_ros.ego.external import FrameTree
from aads_ros.ego.vehicle import VehicleModel
from aads_ros.errors import FileError
from aads_ros.files import read_text
from aads_ros.geometry import compute_box_corners, make_pose_from_rpy
from aads_ros.sensors.lidar_model import MAX_BEAMS, LidarModel
from aads_ros.sensors.rig import BODY_FROM_OPTICAL

URDF_SUFFIXES = (".urdf", ".xacro", ".xml")
MIN_WHEELBASE_M = 0.1
_GAZEBO_KINDS: dict[str, SensorKind] = {
    **dict.fromkeys(("camera", "depth", "depth_camera", "rgbd_camera"), "camera"),
    **dict.fromkeys(("ray", "gpu_ray", "lidar", "gpu_lidar"), "lidar"),
    **dict.fromkeys(("gps", "navsat"), "gnss"),
    "imu": "imu",
}
# The presets of the sensor names that Velodyne's descriptions give, by suffix and beam count.
_VELODYNE_PRESETS = {("vlp16", 16): "vlp16", ("vlp16", 128): "vls128", ("vls128", 128): "vls128"}


def _parse_vector(element: Element | None, key: str) -> list[float]:
    """Return the three numbers in the attribute `key` of `element`; zeros if either is absent."""
    text = "0 0 0" if element is None else element.get(key, "0 0 0")
    if len(text.split()) != 3:
        raise ValueError(f"{key} is '{text}', not three numbers")
    return [parse_finite(word) for word in text.split()]


def _parse_origin(element: Element) -> Float64Array:
    """Return the pose [4, 4] in the `origin` child of `element`."""
    origin = element.find("origin")
    return make_pose_from_rpy(_parse_vector(origin, "xyz"), _parse_vector(origin, "rpy"))


def _read_joints(robot: Element) -> tuple[FrameTree, dict[str, str]]:
    """Return the links of `robot` as a tree with all joints at zero, and each link's parent."""
    tree, parents = FrameTree(), dict[str, str]()
    for joint in robot.findall("joint"):
        links = [end.get("link") for tag in ("parent", "child") for end in joint.findall(tag)]
        try:
            if len(links) != 2 or not links[0] or not links[1]:
                raise ValueError("it needs one parent link and one child link")
            if links[1] in parents:
                raise ValueError(f"'{links[1]}' already has the parent '{parents[links[1]]}'")
            tree.set_transform(links[0], links[1], _parse_origin(joint), is_static=True)
        except ValueError as error:
            raise ValueError(f"joint '{joint.get('name')}': {error}") from error
        parents[links[1]] = links[0]
    return tree, parents


def _read_lidar_model(sensor: Element) -> dict[str, object]:
    """Return the fields of a `LidarModel` from Gazebo's ray `sensor`."""

    def read_number(path: str, default: float) -> float:
        """Return the number at `path` below the sensor's `ray` or `lidar` element."""
        return parse_finite(sensor.findtext(f"*/{path}") or default)

    beam_count = int(read_number("scan/vertical/samples", 1))
    values: dict[str, object] = {"rate_hz": parse_finite(sensor.findtext("update_rate") or 10)}
    name_suffix = sensor.get("name", "").lower().rpartition("-")[2]
    if preset := _VELODYNE_PRESETS.get((name_suffix, beam_count)):
        return {**values, "base": preset}
    limits = ("min_angle", "max_angle")
    lowest, highest = (math.degrees(read_number(f"scan/vertical/{key}", 0)) for key in limits)
    right, left = (math.degrees(read_number(f"scan/horizontal/{key}", 0)) for key in limits)
    span_deg = min(left - right, 360)
    if span_deg <= 0 or not 0 < beam_count <= MAX_BEAMS:
        raise ValueError(f"sensor '{sensor.get('name')}': its scan has no valid angles or samples")
    return values | {
        "elevation_deg": np.linspace(lowest, highest, beam_count).tolist(),
        "columns": round(read_number("scan/horizontal/samples", 1) * 360 / span_deg),
        "field_of_view_deg": (-180, 180) if round(span_deg) == 360 else (right, left),
        "min_range_m": read_number("range/min", LidarModel().min_range_m),
        "max_range_m": read_number("range/max", LidarModel().max_range_m),
    }


def _read_gazebo_settings(sensor: Element | None, kind: SensorKind) -> dict[str, object]:
    """Return the rig file's keys that Gazebo's `sensor` element gives a sensor of `kind`."""
    if sensor is None or kind not in ("camera", "lidar"):
        return {}
    if kind == "lidar":
        return {"model": _read_lidar_model(sensor)} if sensor.find("*/scan") is not None else {}
    paths = ("image/width", "image/height", "horizontal_fov")
    lens_values = [sensor.findtext(f"camera/{path}") for path in paths]
    settings = model.make_lens_settings(*lens_values) if all(lens_values) else {}
    rate_hz = parse_finite(sensor.findtext("update_rate") or 0)
    return settings | ({"rate_hz": rate_hz} if rate_hz else {})


def _read_sensors(
    robot: Element, tree: FrameTree, parents: dict[str, str]
) -> tuple[DescribedSensor, ...]:
    """Return a sensor for each link in `parents` that is one, and has no such child link."""
    gazebo_sensors = {
        extension.get("reference", ""): sensor
        for extension in robot.findall("gazebo")
        for sensor in extension.findall("sensor")
        if sensor.get("type") in _GAZEBO_KINDS
    }
    kinds = {link: model.classify_frame(link) for link in parents}
    for link, element in gazebo_sensors.items():
        if link in kinds and kinds[link] != "gnss":  # Autoware declares its antenna as an IMU
            kinds[link] = _GAZEBO_KINDS[element.attrib["type"]]
    for link, parent in parents.items():
        if "optical" in model.split_words(link) and kinds.get(parent) == "camera":
            kinds[link] = "camera"
    housings = {(parent, kinds[link]) for link, parent in parents.items()}
    sensors = []
    for link, kind in kinds.items():
        if kind and (link, kind) not in housings:
            pose, frame_id = model.resolve_mount(tree, link), link
            if kind == "camera" and "optical" in model.split_words(link):
                pose = pose @ BODY_FROM_OPTICAL.T
            elif kind == "camera":
                frame_id = model.get_optical_frame_id(link)
            inherits = link not in gazebo_sensors and kinds.get(parents[link]) == kind
            gazebo_sensor = gazebo_sensors.get(parents[link] if inherits else link)
            settings = _read_gazebo_settings(gazebo_sensor, kind)
            sensors.append(DescribedSensor(kind, frame_id, pose, settings))
    return tuple(sensors)


def _read_body(robot: Element, tree: FrameTree) -> dict[str, float]:
    """Return the wheelbase from the wheel links of `robot`, and the size from its body's boxes."""
    axles_m, corners = list[float](), list[Float64Array]()
    for link in robot.findall("link"):
        words = model.split_words(name := link.get("name", ""))
        if "wheel" in words and words.isdisjoint({"steering", "spare"}):
            axles_m.append(model.resolve_mount(tree, name)[0, 3])
        elif name == model.BASE_FRAME or words & {"chassis", "body"}:
            for collision in link.findall("collision"):
                if (box := collision.find("geometry/box")) is not None:
                    size = np.array(_parse_vector(box, "size"))
                    pose = model.resolve_mount(tree, name) @ _parse_origin(collision)
                    floor = make_pose_from_rpy((0, 0, -size[2] / 2), (0, 0, 0))
                    corners.extend(compute_box_corners(pose @ floor, size))
    body = {}
    if axles_m and (wheelbase_m := float(np.ptp(axles_m))) > MIN_WHEELBASE_M:
        overhangs_m = VehicleModel().length_m - VehicleModel().wheelbase_m
        body = {"wheelbase_m": wheelbase_m, "length_m": wheelbase_m + overhangs_m}
    if corners:
        low, high = np.min(corners, axis=0).tolist(), np.max(corners, axis=0).tolist()
        body |= {"length_m": high[0] - low[0], "width_m": high[1] - low[1], "height_m": high[2]}
        body["rear_overhang_m"] = -low[0]
    return body


def parse_xml(path: Path) -> Element:
    """Return the root element of the XML file `path`."""
    try:
        return ElementTree.fromstring(read_text(path).lstrip())
    except ElementTree.ParseError as error:
        raise FileError(path, f"not valid XML: {error}") from error


def read_urdf(path: Path) -> Description:
    """Read the URDF at `path`. Raises `ValueError` for an invalid element."""
    robot = parse_xml(path)
    if robot.tag != "robot":
        raise ValueError(f"not a URDF: the root element is <{robot.tag}>, not <robot>")
    if any("xacro}" in element.tag for element in robot.iter()):
        raise ValueError("it has xacro macros; expand them with `xacro FILE > vehicle.urdf`")
    tree, parents = _read_joints(robot)
    return Description(_read_sensors(robot, tree, parents), _read_body(robot, tree))
