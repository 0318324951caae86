"""The lidar packets of Ouster's sensors, whose layout their metadata describes.

Ouster's SDK is not used because it requires an older `rosbags` than this package does.
"""

from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from aads_ros.arrays import Float64Array, RecordArray
from aads_ros.files import describe_first_error
from aads_ros.sensors.lidar_calibration_files import flatten_ouster_metadata
from aads_ros.sensors.packets import MAX_REFLECTIVITY, RETURN, PacketError

LEGACY = "LEGACY"
PACKET_HEADER_BYTES = 32  # also of the footer; the legacy profile has neither
HEAD_BYTES = PACKET_HEADER_BYTES + 12  # up to the first pixel
FUSA_HEADER = "FUSA"
MM_PER_M = 1000


class OusterProfile(NamedTuple):
    """Where a pixel has its first return. The range is in the low bits of its first word."""

    pixel_bytes: int
    range_bits: int
    range_unit_mm: int
    reflectivity_offset: int


_LOW_RATE, _DUAL_LOW_RATE = OusterProfile(4, 15, 8, 2), OusterProfile(8, 15, 8, 2)
PROFILES = {
    LEGACY: OusterProfile(12, 20, 1, 4),
    "RNG19_RFL8_SIG16_NIR16": OusterProfile(12, 19, 1, 4),
    "RNG19_RFL8_SIG16_NIR16_ZONE16": OusterProfile(12, 19, 1, 4),
    "RNG19_RFL8_SIG16_NIR16_DUAL": OusterProfile(16, 19, 1, 3),
    "RNG19_RFL8_SIG16_ZONE16_DUAL": OusterProfile(16, 19, 1, 3),
    "RNG19_RFL8_SIG16_NIR16_RGB16": OusterProfile(16, 19, 1, 3),
    "RNG19_RFL8_SIG16_NIR16_RGB16_DUAL": OusterProfile(20, 19, 1, 3),
    "RNG15_RFL8_NIR8": _LOW_RATE,
    "RNG15_RFL8_WIN8": _LOW_RATE,
    "RNG15_RFL8_NIR8_ZONE16": _DUAL_LOW_RATE,
    "RNG15_RFL8_NIR8_DUAL": _DUAL_LOW_RATE,
    "FUSA_RNG15_RFL8_NIR8_DUAL": _DUAL_LOW_RATE,
}


class _Metadata(BaseModel, allow_inf_nan=False):
    """The fields that decoding needs, with the values that the first firmware implies."""

    beam_altitude_angles: list[float] = Field(min_length=1)
    beam_azimuth_angles: list[float]
    lidar_mode: str = Field(pattern=r"^[1-9]\d*x\d+$")
    udp_profile_lidar: str = LEGACY
    header_type: str = ""
    columns_per_packet: int = Field(default=16, ge=1, le=256)
    lidar_origin_to_beam_origin_mm: float = 12.163
    beam_to_lidar_transform: list[float] | None = Field(default=None, min_length=16, max_length=16)
    lidar_to_sensor_transform: list[float] = Field(
        default=[-1, 0, 0, 0, 0, -1, 0, 0, 0, 0, 1, 36.18, 0, 0, 0, 1], min_length=16, max_length=16
    )


def make_packet_dtype(
    profile_name: str, beam_count: int, columns_per_packet: int
) -> np.dtype[np.void]:
    """Return the packet of `profile_name` with `columns_per_packet` columns of `beam_count`."""
    profile, is_legacy = PROFILES[profile_name], profile_name == LEGACY
    pixel = np.dtype(
        {
            "names": ["range", "reflectivity"],
            "formats": ["<u4", "<u2" if is_legacy else "u1"],
            "offsets": [0, profile.reflectivity_offset],
            "itemsize": profile.pixel_bytes,
        }
    )
    start = [("stamp_ns", "<u8"), ("index", "<u2")]
    pixels, status = ("pixels", pixel, (beam_count,)), "status"
    if is_legacy:
        column = np.dtype(
            [*start, ("frame_id", "<u2"), ("encoder", "<u4"), pixels, (status, "<u4")]
        )
        return np.dtype([("columns", column, (columns_per_packet,))])
    columns = ("columns", np.dtype([*start, (status, "<u2"), pixels]), (columns_per_packet,))
    padding = ("u1", (PACKET_HEADER_BYTES,))
    return np.dtype([("header", *padding), columns, ("footer", *padding)])


class OusterDecoder:
    """Decodes the packets of one sensor to points in its sensor frame, `os_sensor`."""

    def __init__(self, metadata: object) -> None:
        """Read the layout and the beams from `metadata`, the sensor's parsed JSON."""
        try:
            self._metadata = values = _Metadata.model_validate(flatten_ouster_metadata(metadata))
        except ValidationError as error:
            raise PacketError(f"metadata: {describe_first_error(error)}") from error
        if values.udp_profile_lidar not in PROFILES:
            raise PacketError(f"metadata: unknown udp_profile_lidar {values.udp_profile_lidar:.60}")
        beam_count = len(values.beam_altitude_angles)
        if len(values.beam_azimuth_angles) != beam_count:
            raise PacketError(f"metadata: beam_azimuth_angles must have {beam_count} entries")
        self.dtype = make_packet_dtype(
            values.udp_profile_lidar, beam_count, values.columns_per_packet
        )

    def read_head(self, head: bytes) -> tuple[int, int]:
        """Return the frame id and the first column's stamp in a packet's first `HEAD_BYTES`."""
        metadata = self._metadata
        if metadata.udp_profile_lidar == LEGACY:
            frame_id, stamp = head[10:12], head[:8]
        else:
            is_fusa = FUSA_HEADER in metadata.udp_profile_lidar + metadata.header_type
            frame_id, stamp = head[4:8] if is_fusa else head[2:4], head[PACKET_HEADER_BYTES:][:8]
        return int.from_bytes(frame_id, "little"), int.from_bytes(stamp, "little")

    def _compute_points_mm(self, range_mm: Float64Array, column: Float64Array) -> Float64Array:
        """Return the points [C, R, 3] for `range_mm` [C, R] at the indices `column` [C]."""
        metadata = self._metadata
        forward_mm, up_mm = metadata.lidar_origin_to_beam_origin_mm, 0.0
        if transform := metadata.beam_to_lidar_transform:
            forward_mm, up_mm = transform[3], transform[11]
        head = np.exp(-2j * np.pi * column[:, None] / int(metadata.lidar_mode.partition("x")[0]))
        elevation_rad = np.radians(metadata.beam_altitude_angles)
        beam = np.cos(elevation_rad) * np.exp(-1j * np.radians(metadata.beam_azimuth_angles))
        length_mm = range_mm - np.hypot(forward_mm, up_mm)
        xy = head * (forward_mm + length_mm * beam)
        points = np.stack([xy.real, xy.imag, up_mm + length_mm * np.sin(elevation_rad)], axis=-1)
        sensor_from_lidar = np.reshape(metadata.lidar_to_sensor_transform, (4, 4))
        return np.asarray(points @ sensor_from_lidar[:3, :3].T + sensor_from_lidar[:3, 3])

    def decode_packets(self, packets: list[bytes], origin_ns: int) -> RecordArray:
        """Return each pixel's first `RETURN` in `packets`, timed from the sensor's `origin_ns`."""
        metadata, size = self._metadata, self.dtype.itemsize
        # ROS 1's driver appends one byte.
        complete = [packet[:size] for packet in packets if len(packet) - size in (0, 1)]
        if packets and not complete:
            raise PacketError(f"packets have {len(packets[0])} bytes, but by the metadata {size}")
        columns = np.frombuffer(b"".join(complete), self.dtype)["columns"].ravel()
        columns = columns[columns["status"] & 1 == 1]
        profile = PROFILES[metadata.udp_profile_lidar]
        counts = columns["pixels"]["range"] & ((1 << profile.range_bits) - 1)
        range_mm = counts * float(profile.range_unit_mm)
        column, beam = np.nonzero(range_mm)
        points_mm = self._compute_points_mm(range_mm, columns["index"].astype(float))[column, beam]
        returns = np.empty(len(column), RETURN)
        returns["x"], returns["y"], returns["z"] = points_mm.T / MM_PER_M
        returns["intensity"] = columns["pixels"]["reflectivity"][column, beam] / MAX_REFLECTIVITY
        returns["ring"] = np.argsort(np.argsort(metadata.beam_altitude_angles))[beam]
        returns["time"] = (columns["stamp_ns"].astype(np.int64) - origin_ns)[column] * 1e-9
        return returns
