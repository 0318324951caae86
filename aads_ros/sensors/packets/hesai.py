"""The point cloud packets of Hesai's spinning LiDARs.

Azimuths are clockwise from the y axis, as in Hesai's driver and in Nebula. A channel's firing delay
within its block (under 0.15 ms) is ignored.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aads_ros.arrays import Float64Array, IntArray, RecordArray
from aads_ros.sensors.lidar_model import LidarModel
from aads_ros.sensors.packets import MAX_REFLECTIVITY, RETURN, PacketError, compute_packet_times_s

AZIMUTH_UNIT_DEG = 0.01
STRONGEST_RETURN = 0x37
# The number of consecutive blocks that hold the returns of one firing, by `return_mode`.
RETURN_COUNTS = {
    **dict.fromkeys((0x33, 0x34, STRONGEST_RETURN, 0x38), 1),
    **dict.fromkeys((0x39, 0x3A, 0x3B, 0x3C, 0x3E), 2),
    0x3D: 3,
}
# `utc` is year, month, day, hour, minute and second.
_Fields = Sequence[tuple[str, str] | tuple[str, str, int]]
_PANDAR_TAIL: _Fields = [
    ("motor_rpm", "<u2"),
    ("microseconds", "<u4"),
    ("return_mode", "u1"),
    ("factory", "u1"),
    ("utc", "u1", 6),
]
_XT_TAIL: _Fields = [
    ("return_mode", "u1"),
    ("motor_rpm", "<u2"),
    ("utc", "u1", 6),
    ("microseconds", "<u4"),
    ("factory", "u1"),
]
_FULL_HEADER_BYTES = 12


class HesaiLayout(NamedTuple):
    """The packet of one product."""

    product: str
    preset: str  # the `LidarModel` with its nominal angles
    header: bytes  # the bytes before the blocks, as a sensor in single-return mode sends them
    channel_count: int
    block_count: int
    unit_bytes: int  # of one channel's measurement
    reserved_bytes: int  # from the last block to the first field of `tail`
    tail: _Fields
    distance_unit_m: float = 0.004
    rings: Sequence[int] = ()  # each channel's beam, from the lowest; by default in reverse order
    status_versions: range = range(256)  # the header's fifth byte

    @property
    def dtype(self) -> np.dtype[np.void]:
        """The packet up to the end of `tail`. Optional fields, such as a counter, may follow."""
        unit = [
            ("distance", "<u2"),
            ("reflectivity", "u1"),
            ("flags", "u1", (self.unit_bytes - 3,)),
        ]
        marker = ("marker", "u1", (0 if self.header else len(BLOCK_MARKER),))
        block = [marker, ("azimuth", "<u2"), ("units", unit, self.channel_count)]
        return np.dtype(
            [
                ("header", "u1", (len(self.header),)),
                ("blocks", block, self.block_count),
                ("reserved", "u1", self.reserved_bytes),
                *self.tail,
            ]
        )

    @property
    def channel_rings(self) -> IntArray:
        """The ring [C] of each channel: its beam's index, counted from the lowest."""
        return np.array(self.rings or range(self.channel_count)[::-1])

    def matches(self, packet: bytes) -> bool:
        """Whether `packet` has this layout's length, protocol version and channel count."""
        if len(packet) < self.dtype.itemsize:
            return False
        has_version = len(self.header) == _FULL_HEADER_BYTES
        start = self.header[:4] or BLOCK_MARKER
        return (
            packet.startswith(start)
            and packet[4] in self.status_versions
            and (not has_version or packet[6:8] == self.header[6:8])
            and int(np.frombuffer(packet, self.dtype, 1)["return_mode"][0]) in RETURN_COUNTS
        )


def _make_header(version: tuple[int, ...], channels: int, blocks: int, unit_mm: int = 4) -> bytes:
    """Return the header of protocol `version` for `blocks` of `channels`, in `unit_mm`."""
    return bytes([0xEE, 0xFF, *version]).ljust(6, b"\0") + bytes(
        [channels, blocks, 0, unit_mm, 1, 1]
    )


BLOCK_MARKER = b"\xff\xee"  # starts each block of a packet that has no header
_PANDAR64_HEADER = bytes([0xEE, 0xFF, 64, 6, 0, 4, 0, 0])
LAYOUTS = {
    layout.preset: layout
    for layout in (
        HesaiLayout("Pandar40P", "pandar40p", b"", 40, 10, 3, 8, _PANDAR_TAIL),
        HesaiLayout("Pandar64", "pandar64", _PANDAR64_HEADER, 64, 6, 3, 8, _PANDAR_TAIL),
        HesaiLayout(
            "PandarQT64", "pandar_qt64", _make_header((3, 1), 64, 4), 64, 4, 4, 10,
            _PANDAR_TAIL, rings=range(64),
        ),
        HesaiLayout(
            "QT128", "pandar_qt128", _make_header((3, 2), 128, 2), 128, 2, 4, 33, _XT_TAIL,
            rings=(*range(78), *range(79, 114, 2), *range(78, 113, 2), *range(114, 128)),
        ),
        HesaiLayout("XT16", "pandar_xt16", _make_header((6, 1), 16, 8), 16, 8, 4, 10, _XT_TAIL),
        HesaiLayout("XT32", "pandar_xt32", _make_header((6, 1), 32, 8), 32, 8, 4, 10, _XT_TAIL),
        HesaiLayout(
            "XT32M2X", "pandar_xt32m", _make_header((6, 1), 32, 6, 5), 32, 6, 4, 10, _XT_TAIL,
            distance_unit_m=0.005,
        ),
        HesaiLayout(
            "OT128", "ot128", _make_header((1, 4, 129), 128, 2), 128, 2, 3, 33, _XT_TAIL,
            status_versions=range(128, 137),
        ),
        HesaiLayout(
            "Pandar128E3X", "pandar128", _make_header((1, 4), 128, 2), 128, 2, 3, 33, _XT_TAIL,
            status_versions=range(128),
        ),
    )
}  # fmt: skip


def identify_layout(packet: bytes) -> HesaiLayout:
    """Return the layout of `packet`, or raise `PacketError`."""
    for layout in LAYOUTS.values():
        if layout.matches(packet):
            return layout
    products = ", ".join(layout.product for layout in LAYOUTS.values())
    raise PacketError(
        f"a packet of {len(packet)} bytes that starts with {packet[:8].hex(' ')} "
        f"is none of Hesai's {products}"
    )


class HesaiDecoder:
    """Decodes the packets of one sensor."""

    def __init__(self, layout: HesaiLayout, model: LidarModel) -> None:
        """Decode `layout` with the beam angles of `model`."""
        if (beam_count := len(model.elevation_deg)) != layout.channel_count:
            raise PacketError(
                f"the calibration has {beam_count} beams, "
                f"but the {layout.product} has {layout.channel_count}"
            )
        self._layout, rings = layout, layout.channel_rings
        self._elevation_rad = np.radians(model.elevation_deg)[rings]
        self._offset_rad = -np.radians(model.get_beam_values("azimuth_offset_deg"))[rings]

    def decode_packets(self, packets: list[bytes], arrivals_s: Float64Array) -> RecordArray:
        """Return the strongest `RETURN` of each firing in `packets`, timed by `arrivals_s`."""
        layout, dtype = self._layout, self._layout.dtype
        start = layout.header[:4] or BLOCK_MARKER
        valid = [
            i for i, p in enumerate(packets) if len(p) >= dtype.itemsize and p.startswith(start)
        ]
        if not valid:
            return np.zeros(0, RETURN)
        data = np.frombuffer(b"".join(packets[i][: dtype.itemsize] for i in valid), dtype)
        return_count = RETURN_COUNTS.get(int(np.bincount(data["return_mode"]).argmax()), 0)
        if not return_count or layout.block_count % return_count:
            raise PacketError(
                f"return mode {data['return_mode'][0]:#x} is not a {layout.product}'s"
            )
        units = data["blocks"]["units"].reshape(-1, return_count, layout.channel_count)
        strength = np.where(units["distance"] > 0, units["reflectivity"].astype(np.int16), -1)
        units = np.take_along_axis(units, strength.argmax(axis=1)[:, None], axis=1)[:, 0]

        packet_times_s = compute_packet_times_s(data["microseconds"], arrivals_s[valid])
        interval_s = np.median(np.diff(packet_times_s)) if len(data) > 1 else 0.0
        fractions = np.linspace(-1, 0, layout.block_count // return_count + 1)[1:]
        firing_times_s = (packet_times_s[:, None] + fractions * interval_s).ravel()
        head_rad = np.radians(data["blocks"]["azimuth"][:, ::return_count] * AZIMUTH_UNIT_DEG)

        firing, channel = np.nonzero(units["distance"])
        range_m = units["distance"][firing, channel] * layout.distance_unit_m
        azimuth_rad = head_rad.ravel()[firing] + self._offset_rad[channel]
        horizontal_m = range_m * np.cos(self._elevation_rad)[channel]
        returns = np.empty(len(firing), RETURN)
        returns["x"] = horizontal_m * np.sin(azimuth_rad)
        returns["y"] = horizontal_m * np.cos(azimuth_rad)
        returns["z"] = range_m * np.sin(self._elevation_rad)[channel]
        returns["intensity"] = units["reflectivity"][firing, channel] / MAX_REFLECTIVITY
        returns["ring"], returns["time"] = layout.channel_rings[channel], firing_times_s[firing]
        return returns
