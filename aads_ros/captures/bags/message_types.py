"""The message types that a build reads. A bag's own definitions would be compiled to code."""

import re
from functools import cache
from typing import Any

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from aads_ros.sensors.packets import MESSAGE_DEFINITIONS, SCAN_TYPES

Message = Any  # an instance of a class that `rosbags` generates

IMAGE, COMPRESSED = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
FOXGLOVE_VIDEO = "foxglove_msgs/msg/CompressedVideo"
FFMPEG_PACKET = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
CLOUD, CAMERA_INFO = "sensor_msgs/msg/PointCloud2", "sensor_msgs/msg/CameraInfo"
LIVOX_CLOUD, OUSTER_PACKET = "livox_ros_driver2/msg/CustomMsg", "ouster_sensor_msgs/msg/PacketMsg"
TF, STRING = "tf2_msgs/msg/TFMessage", "std_msgs/msg/String"
NAV_SAT_FIX, IMU = "sensor_msgs/msg/NavSatFix", "sensor_msgs/msg/Imu"
POSES = (
    "nav_msgs/msg/Odometry",
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
)
CAMERA_TYPES = (IMAGE, COMPRESSED, FOXGLOVE_VIDEO, FFMPEG_PACKET)
LIDAR_TYPES = (CLOUD, LIVOX_CLOUD, OUSTER_PACKET, *SCAN_TYPES)

# The same serialized layouts in other packages.
_EQUIVALENT_TYPES = {
    "tf/msg/tfMessage": TF,
    "livox_ros_driver/msg/CustomMsg": LIVOX_CLOUD,
    "livox_interfaces/msg/CustomMsg": LIVOX_CLOUD,
    "ouster_ros/msg/PacketMsg": OUSTER_PACKET,
    "ouster_msgs/msg/PacketMsg": OUSTER_PACKET,
}
DEFINITIONS = {
    **MESSAGE_DEFINITIONS,
    OUSTER_PACKET: "uint8[] buf",
    FOXGLOVE_VIDEO: "builtin_interfaces/Time timestamp\nstring frame_id\n"
    "uint8[] data\nstring format",
}
_ROS1_DEFINITIONS = {
    TF: "geometry_msgs/TransformStamped[] transforms",
    FFMPEG_PACKET: "std_msgs/Header header\nint32 img_width\nint32 img_height\nstring encoding\n"
    "uint64 pts\nuint8 flags\nuint8[] data",
}
_ROS2_DEFINITIONS = {
    FFMPEG_PACKET: "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\n"
    "uint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data",
}


def normalize_type_name(name: str) -> str:
    """Return the name that this module has for the ROS 1 or ROS 2 message type `name`."""
    name = re.sub(r"^(\w+)/(\w+)$", r"\1/msg/\2", name)
    return _EQUIVALENT_TYPES.get(name, name)


@cache
def load_type_store(ros1: bool) -> Typestore:
    """Load the standard `ros1` or ROS 2 types, and the drivers' types that are defined here."""
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    definitions = DEFINITIONS | (_ROS1_DEFINITIONS if ros1 else _ROS2_DEFINITIONS)
    for name, text in definitions.items():
        store.register(get_types_from_msg(text, name))
    return store


def deserialize_message(data: bytes, message_type: str, ros1: bool) -> Message:
    """Deserialize `data` as `message_type`, from `ros1` or CDR encoding."""
    store = load_type_store(ros1)
    return (store.deserialize_ros1 if ros1 else store.deserialize_cdr)(data, message_type)
