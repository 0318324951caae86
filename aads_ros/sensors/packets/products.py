"""The LiDAR products whose packets can be simulated, and a rig's settings for them."""

import math
from ipaddress import IPv4Address
from typing import Literal, NamedTuple

from pydantic import Field

from aads_ros.files import Settings
from aads_ros.sensors.lidar_model import LidarModel


class LidarProduct(NamedTuple):
    """A sensor's packet stream in strongest-return mode.

    Attributes:
        vendor: "velodyne" or "hesai".
        channel_rings: The ring, from the lowest, of each channel in the packet's order.
        packet_rate_hz: The packets per second, at any rotation rate.
        firings_per_packet: The columns of the sweep in one packet.
        channel_phases: Each channel's delay as a fraction of the firing interval, by which the
            vendor's drivers advance its azimuth. Empty if they do not.
        focal_distance_m: How far ahead of the rotation axis the beams cross the sensor's plane.
    """

    vendor: str
    channel_rings: tuple[int, ...]
    packet_rate_hz: float
    firings_per_packet: int
    channel_phases: tuple[float, ...] = ()
    focal_distance_m: float = 0.0

    def count_packets(self, rate_hz: float) -> int:
        """Return the packets of one revolution at `rate_hz`, rounded up as the drivers do."""
        return math.ceil(self.packet_rate_hz / rate_hz)


_VLP32C_RINGS = (
    0, 17, 15, 1, 2, 20, 18, 3, 4, 21, 19, 5, 6, 24, 22, 8,
    7, 25, 23, 9, 10, 27, 26, 12, 11, 29, 28, 13, 14, 31, 30, 16,
)  # fmt: skip
# The first 8 of each 16 channels. The other 8 are 8 rings higher.
_VLS128_RINGS = (
    (4, 53, 102, 23, 64, 113, 34, 83), (36, 85, 6, 55, 96, 17, 66, 115),
    (68, 117, 38, 87, 0, 49, 98, 19), (100, 21, 70, 119, 32, 81, 2, 51),
    (20, 69, 118, 39, 80, 1, 50, 99), (52, 101, 22, 71, 112, 33, 82, 3),
    (84, 5, 54, 103, 16, 65, 114, 35), (116, 37, 86, 7, 48, 97, 18, 67),
)  # fmt: skip
# A VLP fires one laser or pair in each of 24 slots, and the VLS-128 a group of 8 in each of 20.
PRODUCTS = {
    "vlp16": LidarProduct(
        vendor="velodyne",
        channel_rings=tuple(channel // 2 + channel % 2 * 8 for channel in range(16)),
        packet_rate_hz=754.0,
        firings_per_packet=24,
        channel_phases=tuple(channel / 24 for channel in range(16)),
        focal_distance_m=0.0419,
    ),
    "vlp32c": LidarProduct(
        vendor="velodyne",
        channel_rings=_VLP32C_RINGS,
        packet_rate_hz=1507.0,
        firings_per_packet=12,
        channel_phases=tuple(channel // 2 / 24 for channel in range(32)),
        focal_distance_m=0.0424,
    ),
    "vls128": LidarProduct(
        vendor="velodyne",
        channel_rings=tuple(r + rise for rings in _VLS128_RINGS for rise in (0, 8) for r in rings),
        packet_rate_hz=6253.9,
        firings_per_packet=3,
        channel_phases=tuple((channel // 8 + channel // 64 * 2) / 20 for channel in range(128)),
        focal_distance_m=0.0586,
    ),
    "pandar64": LidarProduct("hesai", tuple(range(64))[::-1], 3000.0, 6),
    "pandar_xt32": LidarProduct("hesai", tuple(range(32))[::-1], 2500.0, 8),
}
MIN_RATE_HZ, MAX_RATE_HZ = 5.0, 20.0  # of all these products


class UdpDestination(Settings):
    """Where a LiDAR's packets are sent."""

    host: IPv4Address = IPv4Address("127.0.0.1")
    port: int = Field(default=2368, ge=1, le=65535)


class PacketOutput(Settings):
    """Makes a LiDAR publish the packets of `product`, and with `udp` also send them."""

    product: Literal["vlp16", "vlp32c", "vls128", "pandar64", "pandar_xt32"]
    udp: UdpDestination | None = None

    def adapt_model(self, model: LidarModel) -> LidarModel:
        """Return `model` with the product's firing count and beam origins, and no azimuth noise.

        Raises `ValueError` if the product's packets cannot describe `model`.
        """
        product, beam_count = PRODUCTS[self.product], len(model.elevation_deg)
        if model.table or not model.clockwise or beam_count != len(product.channel_rings):
            raise ValueError(
                f"packets: a {self.product} has {len(product.channel_rings)} beams that rotate "
                f"clockwise, and this model does not; set model: {self.product}"
            )
        if not MIN_RATE_HZ <= model.rate_hz <= MAX_RATE_HZ:
            limits = f"{MIN_RATE_HZ:g} to {MAX_RATE_HZ:g}"
            raise ValueError(f"packets: rate_hz is {model.rate_hz:g}; it must be from {limits}")
        heights_m = (
            -product.focal_distance_m * math.tan(math.radians(e)) for e in model.elevation_deg
        )
        changes = {
            "vertical_offset_m": model.vertical_offset_m or tuple(heights_m),
            "columns": product.count_packets(model.rate_hz) * product.firings_per_packet,
            "azimuth_noise_deg": 0.0,  # a packet has one azimuth for all channels
        }
        return model.model_copy(update=changes)

    def add_firing_delays(self, model: LidarModel) -> LidarModel:
        """Return `model` with each beam turned as far as the head turns before that beam fires."""
        product, offsets_deg = PRODUCTS[self.product], model.get_beam_values("azimuth_offset_deg")
        for ring, phase in zip(product.channel_rings, product.channel_phases, strict=False):
            offsets_deg[ring] -= phase * 360 / model.columns
        return model.model_copy(update={"azimuth_offset_deg": tuple(offsets_deg.tolist())})
