"""Decode a LiDAR's topic to point records, whether it holds clouds or a vendor's packets."""

import json
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aads_ros.arrays import Int64Array, RecordArray
from aads_ros.captures.bags import message_types
from aads_ros.captures.bags.index import BagIndex
from aads_ros.captures.bags.message_types import Message
from aads_ros.captures.bags.topics import SensorTopic, get_stamp_ns
from aads_ros.captures.cloud_layout import RING_FIELDS, Cloud, make_records
from aads_ros.captures.model import check_point_count
from aads_ros.errors import FileError
from aads_ros.files import read_text
from aads_ros.geometry import SECOND_NS
from aads_ros.sensors.lidar_model import LidarModel, read_lidar_model
from aads_ros.sensors.packets import PacketError, hesai, ouster, velodyne

CALIBRATION_OPTION = "--lidar-calibration NAME=FILE"
OUSTER_FRAME = "os_sensor"
MIN_FIRST_SCAN_FRACTION = 0.9  # of the usual packet count
MAX_SYNCHRONIZED_LAG_NS = SECOND_NS // 10  # from an Ouster packet's own stamp to its arrival
_OUSTER_FRAME_NAME = re.compile(r"(^|[/_])os\d?_sensor($|_)")
_NUMBER_TYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"), 1))
_LIVOX_POINT = np.dtype(
    [
        ("offset_time", "<u4"),
        *((axis, "<f4") for axis in "xyz"),
        *((name, "u1") for name in ("reflectivity", "tag", "line")),
    ]
)
_LIVOX_FIELDS = struct.Struct("<16xI")  # from `timebase` to the length of `points`


@dataclass(frozen=True, eq=False)
class CloudSource:
    """The clouds of one topic."""

    topic: SensorTopic
    frame: str
    stamps_ns: Int64Array
    lag_s: float  # the minimum time from a stamp to its arrival
    read_records: Callable[[int], RecordArray]  # by stamp
    is_raw: bool = False  # known to be one sensor's returns, without motion compensation
    preset: str | None = None  # the `LidarModel` of the product, if that is known
    notes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """The topic's name."""
        return self.topic.name

    def read_cloud(self, stamp_ns: int) -> Cloud:
        """Read the cloud at `stamp_ns`, as its stamp and its records."""
        try:
            return stamp_ns, self.read_records(stamp_ns)
        except PacketError as error:
            raise FileError(f"{self.topic.source} at {stamp_ns} ns", str(error)) from error


def decode_point_cloud(source: str, message: Message) -> RecordArray:
    """Decode the PointCloud2 `message` from `source` to records; rows may become rings."""
    height, width, step = message.height, message.width, message.point_step
    check_point_count(source, height * width)
    order = ">" if message.is_bigendian else "<"
    fields = {f.name.lower(): f for f in message.fields if f.datatype in _NUMBER_TYPES and f.name}
    try:
        dtype = np.dtype(
            {
                "names": list(fields),
                "formats": [order + _NUMBER_TYPES[field.datatype] for field in fields.values()],
                "offsets": [field.offset for field in fields.values()],
                "itemsize": step,
            }
        )
        padded = height > 1 and height * message.row_step <= len(message.data)
        strides = (max(message.row_step * padded, width * step), step)
        grid: RecordArray = np.ndarray((height, width), dtype, message.data, 0, strides)
    except (ValueError, TypeError) as error:
        cause = f"truncated sweep, or fields that do not fit it: {error}"
        raise FileError(source, cause) from error
    columns = {name: grid[name].ravel() for name in fields}
    if 1 < height < width and not set(RING_FIELDS) & set(fields):
        columns["ring"] = np.repeat(np.arange(height), width)
    return make_records(columns)


def _decode_livox_cloud(topic: SensorTopic, stamp_ns: int) -> RecordArray:
    """Decode the `CustomMsg` of `topic` at `stamp_ns` in place, without an object per point."""
    data = topic.messages[stamp_ns].read()
    try:
        start = 16 + struct.unpack_from("<I", data, 12)[0]  # the end of the header's frame id
        start += 0 if topic.ros1 else -(start - 4) % 8  # CDR aligns fields after its first 4 bytes
        (count,) = _LIVOX_FIELDS.unpack_from(data, start)
        check_point_count(topic.source, count)
        stride = _LIVOX_POINT.itemsize + (not topic.ros1)
        points: RecordArray = np.ndarray(
            count, _LIVOX_POINT, data, start + _LIVOX_FIELDS.size, (stride,)
        )
    except (struct.error, ValueError, TypeError) as error:
        raise FileError(topic.source, f"the message at {stamp_ns} ns is truncated") from error
    return points.copy()


def _get_payloads(scan: Message) -> list[bytes]:
    """Return the UDP payload of each packet in the message `scan`."""
    return [packet.data[: getattr(packet, "size", None)].tobytes() for packet in scan.packets]


def _open_scans(topic: SensorTopic, calibration: Path | None) -> CloudSource:
    """Open `topic`, whose messages hold Velodyne or Hesai packets, with a unit's `calibration`."""
    stamps_ns = topic.stamps_ns
    if not (payloads := _get_payloads(topic.read(int(stamps_ns[len(stamps_ns) // 2])))):
        raise PacketError("its messages hold no packets")
    if len(topic.read(int(stamps_ns[0])).packets) < MIN_FIRST_SCAN_FRACTION * len(payloads):
        stamps_ns = stamps_ns[1:]  # the driver started within a revolution
    example = sorted(payloads, key=len)[len(payloads) // 2]
    model = read_lidar_model(calibration) if calibration else None
    decoder: velodyne.VelodyneDecoder | hesai.HesaiDecoder
    if len(example) == velodyne.PACKET.itemsize:
        decoder = velodyne.VelodyneDecoder(calibration, len(model.elevation_deg) if model else 0)
        product, preset = "Velodyne", None
    else:
        layout = hesai.identify_layout(example)
        decoder = hesai.HesaiDecoder(layout, model or LidarModel.model_validate(layout.preset))
        product, preset = layout.product, layout.preset

    def read_records(stamp_ns: int) -> RecordArray:
        """Decode the message at `stamp_ns`, with times that count from its header's stamp."""
        scan = topic.read(stamp_ns)
        arrivals_ns = np.array([get_stamp_ns(packet.stamp) for packet in scan.packets], np.int64)
        arrivals_s = (arrivals_ns - get_stamp_ns(scan.header.stamp)) / SECOND_NS
        return decoder.decode_packets(_get_payloads(scan), arrivals_s)

    note = f"{product} packets, decoded with nominal angles; {CALIBRATION_OPTION} gives the unit's"
    notes = () if calibration else (note,)
    return CloudSource(
        topic, topic.frame, stamps_ns, topic.lag_s, read_records, True, preset, notes
    )


def _select_closest(topic: SensorTopic, names: list[str]) -> str | None:
    """Return the one of `names` that shares the most words with the name of `topic`, if unique."""
    words = set(re.split("[/_]", topic.name))
    counts = [len(words & set(re.split("[/_]", name))) for name in names]
    return names[counts.index(max(counts))] if counts.count(max(counts, default=0)) == 1 else None


def _open_ouster_packets(
    index: BagIndex, topic: SensorTopic, calibration: Path | None
) -> CloudSource:
    """Group the packets on `topic` into sweeps, by the metadata in `calibration` or in `index`."""
    sibling = f"{topic.name.rpartition('/')[0]}/metadata"
    name = sibling if sibling in index.texts else _select_closest(topic, list(index.texts))
    if not calibration and not name:
        raise PacketError(f"Ouster packets need the sensor's metadata: pass {CALIBRATION_OPTION}")
    try:
        metadata = json.loads(read_text(calibration) if calibration else index.texts[name or ""])
    except ValueError as error:
        raise PacketError(f"the metadata in {calibration or name} is not JSON: {error}") from error
    decoder = ouster.OusterDecoder(metadata)
    index.used_topics |= {name} if name and not calibration else set()
    frame_ids, sensor_ns = np.array(list(map(decoder.read_head, topic.heads)), np.uint64).T
    sensor_ns = sensor_ns.astype(np.int64)
    lags_ns = np.array([message.log_ns for message in topic.arrivals]) - sensor_ns
    is_synchronized = abs(np.median(lags_ns)) < MAX_SYNCHRONIZED_LAG_NS
    sweeps = {}
    for packets in np.split(np.arange(len(lags_ns)), np.flatnonzero(np.diff(frame_ids)) + 1):
        # A packet whose first column is outside the azimuth window has no stamp there.
        if len(timed := packets[sensor_ns[packets] > 0]):
            origin_ns = int(sensor_ns[timed[0]])
            stamp_ns = origin_ns + (0 if is_synchronized else int(lags_ns[timed].min()))
            sweeps[stamp_ns] = (packets, origin_ns)
    sizes = [len(packets) for packets, _ in sweeps.values()]
    if not sizes:
        raise PacketError("its packets have no timestamps")
    if len(sizes) > 2 and sizes[0] < np.median(sizes):  # the recording began within a revolution
        del sweeps[next(iter(sweeps))]

    def read_records(stamp_ns: int) -> RecordArray:
        """Decode the packets of the sweep at `stamp_ns`."""
        packets, origin_ns = sweeps[stamp_ns]
        payloads = [topic.deserialize(topic.arrivals[packet]).buf.tobytes() for packet in packets]
        return decoder.decode_packets(payloads, origin_ns)

    frames = sorted(filter(_OUSTER_FRAME_NAME.search, index.frame_ids))
    frame = _select_closest(topic, frames) or OUSTER_FRAME
    return CloudSource(topic, frame, np.array(sorted(sweeps)), 0.0, read_records, is_raw=True)


def open_cloud_source(index: BagIndex, topic: SensorTopic, calibration: Path | None) -> CloudSource:
    """Open the LiDAR `topic` of `index`. `calibration` is the vendor's file, for raw packets."""
    try:
        if topic.type == message_types.OUSTER_PACKET:
            return _open_ouster_packets(index, topic, calibration)
        if topic.type not in (message_types.CLOUD, message_types.LIVOX_CLOUD):
            return _open_scans(topic, calibration)
    except PacketError as error:
        raise FileError(topic.source, str(error)) from error
    is_livox = topic.type == message_types.LIVOX_CLOUD

    def read_records(stamp_ns: int) -> RecordArray:
        """Decode the message at `stamp_ns`."""
        if is_livox:
            return _decode_livox_cloud(topic, stamp_ns)
        return decode_point_cloud(f"{topic.source} at {stamp_ns} ns", topic.read(stamp_ns))

    return CloudSource(topic, topic.frame, topic.stamps_ns, topic.lag_s, read_records)
