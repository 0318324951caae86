"""Sends the packets of a LiDAR's packet topic over UDP too, as the real sensor does."""

import socket
import time
from itertools import batched

from aads_ros.errors import AadsError
from aads_ros.messages.profile import Channel
from aads_ros.messages.serialization import Message
from aads_ros.nodes.transport.raw_node import Publisher, RawNode
from aads_ros.sensors.packets import SCAN_TYPES
from aads_ros.sensors.packets.products import UdpDestination
from aads_ros.sensors.rig import Lidar

# Linux's default receive buffer holds about 90 packets, so a sweep is sent in bursts.
BURST_PACKETS, BURST_INTERVAL_S = 24, 0.001


class UdpPublisher(Publisher):
    """Publishes scans like `topic`, and sends each of their packets to `destination`."""

    def __init__(self, topic: Publisher, destination: UdpDestination) -> None:
        super().__init__(topic.publisher)
        self._address = str(destination.host), destination.port
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        if destination.host.is_loopback:
            self._socket.bind(("127.0.0.1", 0))

    @property
    def has_subscribers(self) -> bool:
        """Always true, since a UDP receiver cannot be discovered."""
        return True

    def publish_message(self, message: Message) -> None:
        """Publish the scan `message` if its topic is read, and send its packets."""
        if super().has_subscribers:
            super().publish_message(message)
        try:
            for burst in batched(message.packets, BURST_PACKETS):
                for packet in burst:
                    self._socket.sendto(packet.data[: getattr(packet, "size", None)], self._address)
                time.sleep(BURST_INTERVAL_S)
        except OSError as error:
            host, port = self._address
            raise AadsError(f"cannot send packets to {host}:{port}: {error.strerror}") from error


def create_sensor_publishers(node: RawNode, channels: list[Channel]) -> dict[Channel, Publisher]:
    """Advertise `channels` on `node`. One packet topic per LiDAR with `udp` also sends there."""
    publishers = {channel: node.create_channel_publisher(channel) for channel in channels}
    senders: dict[UdpDestination, str] = {}
    for channel in channels:
        lidar = channel.sensor
        if not (isinstance(lidar, Lidar) and lidar.packets and channel.msgtype in SCAN_TYPES):
            continue
        if (udp := lidar.packets.udp) is None or senders.get(udp) == lidar.name:
            continue
        if udp in senders:
            names = f"{senders[udp]} and {lidar.name}"
            raise AadsError(f"{names} both send to {udp.host}:{udp.port}; give each its own port")
        if not udp.host.is_loopback:
            node.log_warning(f"{lidar.name} sends simulated packets to {udp.host}:{udp.port}")
        senders[udp], publishers[channel] = lidar.name, UdpPublisher(publishers[channel], udp)
    return publishers
