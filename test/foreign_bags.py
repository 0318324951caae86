"""Writes a capture as somebody else's bag, with their names, frames and point layouts."""

from dataclasses import replace

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from aads_ros.captures import open_capture
from aads_ros.captures.bags.message_types import DEFINITIONS, FFMPEG_PACKET, LIVOX_CLOUD
from aads_ros.evaluation.hold_out import (
    WITHHELD_CAMERA,
    remove_held_out_frames,
    score_held_out_frames,
)
from aads_ros.geometry import get_rotation, invert_pose, make_pose_from_rpy
from aads_ros.reconstruct.pipeline import build_scene

TF = "tf2_msgs/msg/TFMessage"
DRIVER_DEFINITIONS = {
    **DEFINITIONS,
    FFMPEG_PACKET: "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\n"
    "uint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data",
    "livox_ros_driver2/msg/CustomPoint": "uint32 offset_time\nfloat32 x\nfloat32 y\nfloat32 z\n"
    "uint8 reflectivity\nuint8 tag\nuint8 line",
    LIVOX_CLOUD: "std_msgs/Header header\nuint64 timebase\nuint32 point_num\nuint8 lidar_id\n"
    "uint8[3] rsvd\nCustomPoint[] points",
    "rslidar_msg/msg/RslidarPacket": "std_msgs/Header header\nuint8[] data",
}
FAR_MAP = make_pose_from_rpy((61_000.0, -52_000.0, 40.0), (0, 0, 2.1))  # their map from ours
FOREIGN_BASE = make_pose_from_rpy((1.3, 0.2, 0.9), (0, 0, 0))  # in our base_link
_DATATYPES = {"u1": 2, "u2": 4, "u4": 6, "f4": 7, "f8": 8}
# Fields after x, y and z as (name, type, offset), and the size of a point.
LAYOUTS = {
    "velodyne": ([("intensity", "f4", 12), ("ring", "u2", 16), ("time", "f4", 18)], 22),
    "ouster": (
        [("intensity", "f4", 16), ("t", "u4", 20), ("reflectivity", "u2", 24), ("ring", "u2", 26)],
        48,
    ),
    "hesai": ([("intensity", "f4", 12), ("ring", "u2", 16), ("timestamp", "f8", 18)], 26),
    "autoware": ([("intensity", "u1", 12), ("channel", "u2", 14), ("time_stamp", "u4", 28)], 32),
    "bare": ([("intensity", "f4", 12)], 16),
}


def make_header(stamp_ns, frame):
    sec, nanosec = divmod(int(stamp_ns), 10**9)
    return {"stamp": {"sec": sec, "nanosec": nanosec}, "frame_id": frame}


def _make_pose_fields(pose, position="position", rotation="orientation"):
    return {
        position: dict(zip("xyz", pose[:3, 3], strict=True)),
        rotation: dict(zip("xyzw", get_rotation(pose).as_quat(), strict=True)),
    }


def make_tf_message(stamp_ns, parent, children, topic="/tf"):
    transforms = [
        {
            "header": make_header(stamp_ns, parent),
            "child_frame_id": child,
            "transform": _make_pose_fields(pose, "translation", "rotation"),
        }
        for child, pose in children.items()
    ]
    return int(stamp_ns), topic, TF, {"transforms": transforms}


def make_cloud_message(sweep, start_ns, end_ns, frame, layout="velodyne"):
    """Velodyne stamps the end of a sweep; Ouster and Hesai count beams from the top."""
    extra, step = LAYOUTS[layout]
    fields = [("x", "f4", 0), ("y", "f4", 4), ("z", "f4", 8), *extra]
    names, formats, offsets = zip(*fields, strict=True)
    points = np.zeros(
        len(sweep.xyz) + 2,
        {"names": names, "formats": formats, "offsets": offsets, "itemsize": step},
    )
    points["x"][-1] = np.nan  # and one of zeros before it
    ring = np.zeros(len(sweep.xyz), int) if sweep.ring is None else sweep.ring
    time_s, level = sweep.time_s.astype(float), np.rint(255 * sweep.intensity)
    values = {
        **dict(zip("xyz", sweep.xyz.T, strict=True)),
        "intensity": {"ouster": 9 * level[::-1], "bare": sweep.intensity}.get(layout, level),
        "reflectivity": level,
        "ring": ring if layout == "velodyne" else ring.max() - ring,
        "channel": ring,
        "time": time_s - (end_ns - start_ns) / 1e9,
        "t": time_s * 1e9,
        "time_stamp": time_s * 1e9,
        "timestamp": start_ns / 1e9 + time_s,
    }
    for name in names:
        points[name][:-2] = values[name]
    return {
        "header": make_header(end_ns if layout == "velodyne" else start_ns, frame),
        "height": 1,
        "width": len(points),
        "fields": [
            {"name": n, "offset": o, "datatype": _DATATYPES[f], "count": 1} for n, f, o in fields
        ],
        "point_step": step,
        "row_step": points.nbytes,
        "data": np.frombuffer(points.tobytes(), np.uint8),
    }


def make_image_message(rgb, stamp_ns, frame, encoding, bit_depth=16):
    """The topic's ending, the type and the message. Raw rows are padded."""
    values = {"header": make_header(stamp_ns, frame)}
    if encoding in ("jpeg", "png"):
        data = cv2.imencode(
            f".{encoding}",
            rgb[..., ::-1].copy(),
            [cv2.IMWRITE_JPEG_QUALITY, 95] * (encoding == "jpeg"),
        )[1]
        values |= {"format": f"bgr8; {encoding} compressed bgr8", "data": data.ravel()}
        return "/compressed", "sensor_msgs/msg/CompressedImage", values
    if encoding.startswith("bayer"):
        pixels = np.empty(rgb.shape[:2], np.uint8)
        for index, colour in enumerate(encoding[6:10]):
            cell = np.s_[index // 2 :: 2, index % 2 :: 2]
            pixels[cell] = rgb[(*cell, "rgb".index(colour))]
    else:
        order = ["rgb".find(colour) for colour in encoding.rstrip("168")]
        pixels = rgb[..., order]
    if encoding.endswith("16"):
        pixels = pixels.astype("<u2") << (bit_depth - 8)
    rows = np.pad(
        np.ascontiguousarray(pixels).reshape(len(rgb), -1).view(np.uint8), ((0, 0), (0, 4))
    )
    size = {"height": rgb.shape[0], "width": rgb.shape[1], "step": rows.shape[1]}
    return "", "sensor_msgs/msg/Image", values | size | {"encoding": encoding, "data": rows.ravel()}


def make_camera_info(lens, stamp_ns, frame):
    return {
        "header": make_header(stamp_ns, frame),
        "width": lens.width,
        "height": lens.height,
        "distortion_model": lens.model,
        "d": lens.distortion_coefficients,
        "k": lens.camera_matrix.ravel(),
        "r": np.eye(3).ravel(),
        "p": np.pad(lens.camera_matrix, ((0, 0), (0, 1))).ravel(),
    }


def make_messages(
    capture, layout="velodyne", encoding="jpeg", poses="tf", base=FOREIGN_BASE, world=FAR_MAP
):
    """Arrival time, topic, type and values of every message. Sensor N is on `/rig/unit_N/`."""
    start_ns, end_ns = capture.span_ns
    mounts = {
        f"link_{i}": invert_pose(base) @ s.base_from_sensor
        for i, s in enumerate(capture.rig.sensors)
    }
    bag_messages = [make_tf_message(start_ns, "base_link", mounts, "/tf_static")]
    for index, sensor in enumerate(capture.rig.sensors):
        directory, frame, stream = (
            f"/rig/unit_{index}",
            f"link_{index}",
            capture.streams.get(sensor.name),
        )
        if sensor in capture.rig.cameras:
            info = make_camera_info(sensor.lens, start_ns, frame)
            bag_messages.append(
                (start_ns, f"{directory}/camera_info", "sensor_msgs/msg/CameraInfo", info)
            )
        for number, stamp_ns, last_ns, _ in stream.present.tolist() if stream else ():
            if sensor in capture.rig.cameras:
                ending, kind, values = make_image_message(
                    stream.read(number), stamp_ns, frame, encoding
                )
                bag_messages.append(
                    (stamp_ns + 30_000_000, f"{directory}/image_raw{ending}", kind, values)
                )
            else:
                values = make_cloud_message(stream.read(number), stamp_ns, last_ns, frame, layout)
                bag_messages.append(
                    (
                        last_ns + 5_000_000,
                        f"{directory}/points",
                        "sensor_msgs/msg/PointCloud2",
                        values,
                    )
                )
    path = capture.path
    near = (path.stamps_ns > start_ns - 200_000_000) & (path.stamps_ns < end_ns + 200_000_000)
    odom = make_pose_from_rpy((3, 4, 0), (0, 0, 0.5))  # in their map
    for stamp_ns, base_pose in zip(path.stamps_ns[near].tolist(), path.poses[near], strict=True):
        pose, values = world @ base_pose @ base, {"header": make_header(stamp_ns, "map")}
        if poses == "tf":
            bag_messages.append(make_tf_message(stamp_ns, "map", {"odom": world @ odom}))
            bag_messages.append(
                make_tf_message(stamp_ns, "odom", {"base_link": invert_pose(world @ odom) @ pose})
            )
        elif poses == "odometry":
            values |= {"child_frame_id": "base_link", "pose": {"pose": _make_pose_fields(pose)}}
            bag_messages.append((stamp_ns, "/where/am_i", "nav_msgs/msg/Odometry", values))
        elif poses == "pose":
            bag_messages.append(
                (
                    stamp_ns,
                    "/where/pose",
                    "geometry_msgs/msg/PoseStamped",
                    values | {"pose": _make_pose_fields(pose)},
                )
            )
        if capture.georeference:
            geodetic = capture.georeference.to_geodetic(base_pose[:3, 3])
            values = dict(zip(("latitude", "longitude", "altitude"), geodetic, strict=True))
            bag_messages.append(
                (
                    stamp_ns,
                    "/sat/fix",
                    "sensor_msgs/msg/NavSatFix",
                    values | {"header": make_header(stamp_ns, "gps")},
                )
            )
    return bag_messages


def _build_message(store, kind, values):
    """A message from nested dictionaries, with zeros for what they leave out."""
    fields = {}
    for name, (node, detail) in store.fielddefs[kind][1]:
        value = values.get(name.lower())
        if node == Nodetype.NAME:
            value = _build_message(store, detail, value or {})
        elif node == Nodetype.BASE:
            value = value or ("" if detail[0] == "string" else 0)
        elif detail[0][0] == Nodetype.NAME:
            value = [_build_message(store, detail[0][1], item) for item in value]
        elif value is None:
            value = np.zeros(detail[1])
        fields[name] = value
    return store.types[kind](**fields)


def write_bag(path, bag_messages, storage="mcap", compression=None):
    """`storage` is mcap, sqlite3 or ros1; `compression` is a rosbag2 mode, or bz2 or lz4."""
    ros1 = storage == "ros1"
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)
    for message_type, text in DRIVER_DEFINITIONS.items():
        store.register(get_types_from_msg(text, message_type))
    if ros1:
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF))
        writer = rosbag1.Writer(path := path.with_suffix(".bag"))
        if compression:
            writer.set_compression(writer.CompressionFormat[compression.upper()])
    else:
        writer = rosbag2.Writer(
            path, version=8, storage_plugin=rosbag2.StoragePlugin[storage.upper()]
        )
        if compression:
            writer.set_compression(
                rosbag2.CompressionMode[compression.upper()], rosbag2.CompressionFormat.ZSTD
            )
    serialise, connections = store.serialize_ros1 if ros1 else store.serialize_cdr, {}
    with writer:
        for log_ns, topic, kind, values in sorted(bag_messages, key=lambda message: message[0]):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=store)
            writer.write(
                connections[topic], log_ns, serialise(_build_message(store, kind, values), kind)
            )
    return path


def hold_out_scores(drive, directory, poses):
    """Scores against a KITTI drive's own frames, of a build from its bag or from itself."""
    if poses == "native":
        return score_held_out_frames(
            drive, build_scene(remove_held_out_frames(drive), directory / "scene")
        )
    one_camera = drive.filter_frames(lambda name, _: np.array(name != WITHHELD_CAMERA))
    bag = write_bag(directory / "bag", make_messages(one_camera, poses=poses))
    scene = build_scene(remove_held_out_frames(open_capture(bag)), directory / "scene")
    bag_names = {sensor.name: f"unit_{index}" for index, sensor in enumerate(drive.rig.sensors)}
    images, sweeps = (
        {bag_names[n]: s for n, s in streams.items()} for streams in (drive.images, drive.sweeps)
    )
    scores = score_held_out_frames(replace(drive, images=images, sweeps=sweeps), scene)
    return {name: scores[their_name] for name, their_name in bag_names.items()}
