"""LiDAR vendors' UDP packets: their byte layouts, their ROS messages, and their decoders."""

import numpy as np

from aads_ros.arrays import Float64Array, IntArray

# A decoded return, in the frame of the vendor's ROS driver. `time` is in seconds after the stamp
# that the decoder was given, and `intensity` is from 0 to 1.
RETURN = np.dtype(
    [("x", "f4"), ("y", "f4"), ("z", "f4"), ("intensity", "f4"), ("ring", "u2"), ("time", "f4")]
)
MAX_REFLECTIVITY = 255

VELODYNE_SCAN, PANDAR_SCAN = "velodyne_msgs/msg/VelodyneScan", "pandar_msgs/msg/PandarScan"
HESAI_SCAN, NEBULA_SCAN = "hesai_lidar/msg/PandarScan", "nebula_msgs/msg/NebulaPackets"
# For each message type that holds a header and `packets`: the packet's type, and its fields.
SCAN_TYPES = {
    VELODYNE_SCAN: ("velodyne_msgs/msg/VelodynePacket", "uint8[1206] data"),
    PANDAR_SCAN: ("pandar_msgs/msg/PandarPacket", "uint8[1500] data\nuint32 size"),
    HESAI_SCAN: ("hesai_lidar/msg/PandarPacket", "uint8[] data\nuint32 size"),
    NEBULA_SCAN: ("nebula_msgs/msg/NebulaPacket", "uint8[] data"),
}
# The `.msg` text of those types.
MESSAGE_DEFINITIONS = {
    name: text
    for scan, (packet, fields) in SCAN_TYPES.items()
    for name, text in (
        (packet, f"builtin_interfaces/Time stamp\n{fields}"),
        (scan, f"std_msgs/Header header\n{packet.replace('/msg', '')}[] packets"),
    )
}


class PacketError(ValueError):
    """Packets that cannot be decoded, with the reason."""


def compute_packet_times_s(microseconds: IntArray, arrivals_s: Float64Array) -> Float64Array:
    """Convert the sensor's stamps `microseconds` [P], modulo 1 s, to the clock of `arrivals_s` [P].

    The packet with the least latency aligns the clocks, so the sensor need not be synchronized.
    """
    lead_s = microseconds * 1e-6 - arrivals_s
    lead_s = (lead_s - lead_s[0] + 0.5) % 1 - 0.5
    return np.asarray(arrivals_s + lead_s - lead_s.max())
