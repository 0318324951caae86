"""Encodes LiDAR sweeps as Velodyne's and Hesai's UDP packets, in their drivers' ROS messages."""

from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from aads_ros.arrays import Float32Array, Float64Array, Int64Array, RecordArray, UInt8Array
from aads_ros.geometry import SECOND_NS
from aads_ros.lidar.frame import LidarFrame
from aads_ros.messages.encoder import Encoder, EncodingContext
from aads_ros.messages.primitives import make_header, make_time
from aads_ros.messages.serialization import Message, make_message
from aads_ros.sensors.packets import (
    MAX_REFLECTIVITY,
    PANDAR_SCAN,
    SCAN_TYPES,
    VELODYNE_SCAN,
    hesai,
    velodyne,
)
from aads_ros.sensors.packets.products import PRODUCTS, LidarProduct
from aads_ros.sensors.rig import Lidar

MICROSECOND_NS = 1000
HOUR_NS = 3600 * SECOND_NS
CENTIDEGREES = 36_000  # in a revolution
MAX_DISTANCE_COUNT = 2**16 - 1
# The id in each packet, and the distance unit in meters.
VELODYNE_FORMATS = {"vlp16": (0x22, 0.002), "vlp32c": (0x28, 0.004), "vls128": (0xA1, 0.004)}
VELODYNE_BANK_MARKERS = (velodyne.BLOCK_MARKER, 0xDDFF, 0xCCFF, 0xBBFF)  # of each 32 lasers
VELODYNE_STRONGEST_RETURN = 0x37
HESAI_FACTORY_BYTE = 0x42
HESAI_BASE_YEARS = {"pandar64": 2000, "pandar_xt32": 1900}
PANDAR_PACKET_BYTES = 1500  # of the array in `PandarPacket`


class PacketGrid(NamedTuple):
    """A sweep by packet P, firing F within the packet, and channel C."""

    range_m: Float32Array  # [P, F, C]; 0 without a return
    reflectivity: UInt8Array  # [P, F, C]
    azimuth_rad: Float64Array  # [P, F]: of the head, counterclockwise from x
    stamps_ns: Int64Array  # [P, F]


def _get_product_name(lidar: Lidar) -> str:
    """Return the product whose packets `lidar` publishes; empty if none."""
    return lidar.packets.product if lidar.packets else ""


def _arrange_firings(sweep: LidarFrame, lidar: Lidar, product: LidarProduct) -> PacketGrid:
    """Arrange the returns of `sweep` from `lidar` as the packets of `product` hold them."""
    model, (x, y, z), ring = lidar.model, sweep.xyz.T, sweep.ring
    left_m, up_m = (
        model.get_beam_values(name).astype(np.float32)[ring]
        for name in ("horizontal_offset_m", "vertical_offset_m")
    )
    column = (sweep.time * np.float32(model.rate_hz * model.columns)).astype(int)
    channel = np.argsort(product.channel_rings)[ring]
    shape = -1, product.firings_per_packet, len(product.channel_rings)
    range_m = np.zeros((model.columns, shape[2]), np.float32)
    range_m[column, channel] = np.sqrt(np.abs(x * x + y * y - left_m**2) + (z - up_m) ** 2)
    reflectivity = np.zeros(range_m.shape, np.uint8)
    reflectivity[column, channel] = np.rint(sweep.intensity * MAX_REFLECTIVITY)
    offsets_ns = (np.arange(model.columns) + 0.5) * (SECOND_NS / model.rate_hz / model.columns)
    return PacketGrid(
        range_m.reshape(shape),
        reflectivity.reshape(shape),
        model.compute_column_azimuths().reshape(shape[:2]),
        (sweep.stamp_ns + offsets_ns.astype(np.int64)).reshape(shape[:2]),
    )


def _fill_blocks(
    blocks: RecordArray, firings: PacketGrid, clockwise_rad: Float64Array, distance_unit_m: float
) -> None:
    """Write `firings` to `blocks` [P, B], whose azimuths are `clockwise_rad` [P, B].

    A range that does not fit the field becomes no return.
    """
    units = blocks["units"]
    counts = np.rint(firings.range_m / np.float32(distance_unit_m)).reshape(units.shape)
    units["distance"] = np.where(counts <= MAX_DISTANCE_COUNT, counts, 0)
    units["reflectivity"] = firings.reflectivity.reshape(units.shape)
    blocks["azimuth"] = np.rint(clockwise_rad * (CENTIDEGREES / (2 * np.pi))) % CENTIDEGREES


def _make_scan(
    msgtype: str,
    context: EncodingContext[Lidar],
    stamps_ns: Int64Array,
    data: UInt8Array,
    **fields: int,
) -> Message:
    """Build the `msgtype` that has packets with `data` [P, bytes], `stamps_ns` [P] and `fields`."""
    packet_type = SCAN_TYPES[msgtype][0]
    packets = [
        make_message(packet_type, stamp=make_time(stamp_ns), data=packet, **fields)
        for stamp_ns, packet in zip(stamps_ns.tolist(), data, strict=True)
    ]
    stamp_ns = stamps_ns[-1 if context.options.stamp == "end" else 0]
    return make_message(msgtype, header=make_header(stamp_ns, context.frame_id), packets=packets)


def encode_velodyne_packets(sweep: LidarFrame, context: EncodingContext[Lidar]) -> Message:
    """Encode `sweep` as a `VelodyneScan`. Each packet is stamped at its first firing."""
    name = _get_product_name(context.sensor)
    product_id, distance_unit_m = VELODYNE_FORMATS[name]
    firings = _arrange_firings(sweep, context.sensor, PRODUCTS[name])
    packets = np.zeros(len(firings.range_m), velodyne.PACKET)
    blocks, channel_count = packets["blocks"], firings.range_m.shape[2]
    _, block_count, unit_count = blocks["units"].shape
    # A block holds two firings of 16 lasers, one of 32, or a quarter of one of 128.
    firing, channel = np.divmod(np.arange(block_count) * unit_count, channel_count)
    _fill_blocks(blocks, firings, -firings.azimuth_rad[:, firing], distance_unit_m)
    blocks["marker"] = np.take(VELODYNE_BANK_MARKERS, channel // unit_count)
    stamps_ns = firings.stamps_ns[:, 0]
    packets["microseconds"] = stamps_ns % HOUR_NS // MICROSECOND_NS
    packets["return_mode"], packets["product_id"] = VELODYNE_STRONGEST_RETURN, product_id
    return _make_scan(VELODYNE_SCAN, context, stamps_ns, packets[:, None].view(np.uint8))


def _encode_utc(seconds: int, base_year: int) -> list[int]:
    """Return Hesai's six bytes for the Unix time `seconds`, with years counted from `base_year`."""
    year, *rest = datetime.fromtimestamp(seconds, UTC).timetuple()[:6]
    return [(year - base_year) % 256, *rest]


def encode_pandar_packets(sweep: LidarFrame, context: EncodingContext[Lidar]) -> Message:
    """Encode `sweep` as a `PandarScan`. Each packet is stamped at its last firing."""
    lidar, name = context.sensor, _get_product_name(context.sensor)
    layout, firings = hesai.LAYOUTS[name], _arrange_firings(sweep, lidar, PRODUCTS[name])
    packets = np.zeros(len(firings.range_m), layout.dtype)
    packets["header"] = np.frombuffer(layout.header, np.uint8)
    _fill_blocks(
        packets["blocks"], firings, np.pi / 2 - firings.azimuth_rad, layout.distance_unit_m
    )
    stamps_ns = firings.stamps_ns[:, -1]
    seconds, nanoseconds = np.divmod(stamps_ns, SECOND_NS)
    for second in np.unique(seconds).tolist():
        packets["utc"][seconds == second] = _encode_utc(second, HESAI_BASE_YEARS[name])
    packets["microseconds"], packets["motor_rpm"] = (
        nanoseconds // MICROSECOND_NS,
        round(60 * lidar.rate_hz),
    )
    packets["return_mode"], packets["factory"] = hesai.STRONGEST_RETURN, HESAI_FACTORY_BYTE
    # Derived from the time, so that a dropped sweep shows as lost packets.
    sweep_index = round(sweep.stamp_ns * lidar.rate_hz / SECOND_NS)
    sequence = (sweep_index * len(packets) + np.arange(len(packets))).astype("<u4")
    payload = np.hstack([packets[:, None].view(np.uint8), sequence[:, None].view(np.uint8)])
    size = payload.shape[1]
    data = np.pad(payload, ((0, 0), (0, PANDAR_PACKET_BYTES - size)))
    return _make_scan(PANDAR_SCAN, context, stamps_ns, data, size=size)


ENCODERS = {
    "velodyne_packets": Encoder(
        "velodyne_msgs/VelodyneScan",
        encode_velodyne_packets,
        default_topic="/aads/{name}/velodyne_packets",
        applies_to=lambda lidar: _get_product_name(lidar) in VELODYNE_FORMATS,
    ),
    "pandar_packets": Encoder(
        "pandar_msgs/PandarScan",
        encode_pandar_packets,
        default_topic="/aads/{name}/pandar_packets",
        applies_to=lambda lidar: _get_product_name(lidar) in HESAI_BASE_YEARS,
    ),
}
