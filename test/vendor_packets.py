"""Encodes sweeps as the packet messages of LiDAR drivers."""

import numpy as np
from foreign_bags import make_header

from aads_ros.sensors.packets import hesai


def make_scan_message(payloads, stamps_ns, frame, padded_size=None):
    """A scan of `payloads` that arrived at `stamps_ns`, each padded to `padded_size`."""
    packets = [
        {
            "stamp": make_header(stamp_ns, "")["stamp"],
            "data": np.frombuffer(payload.ljust(padded_size or 0, b"\0"), np.uint8),
            "size": len(payload),
        }
        for payload, stamp_ns in zip(payloads, stamps_ns, strict=True)
    ]
    return {"header": make_header(stamps_ns[0], frame), "packets": packets}


def encode_hesai_blocks(layout, azimuth_deg, range_m, reflectivity, stamps_ns, return_mode=0x37):
    """The payloads of blocks at `azimuth_deg` [B] with `range_m` [B, C], and their stamps."""
    packets = np.zeros(len(azimuth_deg) // layout.block_count, layout.dtype)
    blocks, shape = packets["blocks"], (len(packets), layout.block_count, -1)
    packets["header"] = list(layout.header)
    blocks["marker"] = [] if layout.header else list(hesai.BLOCK_MARKER)
    blocks["azimuth"] = np.rint(azimuth_deg % 360 * 100).reshape(shape[:2]) % 36_000
    blocks["units"]["distance"] = np.rint(range_m / layout.distance_unit_m).reshape(shape)
    blocks["units"]["reflectivity"] = reflectivity.reshape(shape)
    packet_stamps_ns = stamps_ns[layout.block_count - 1 :: layout.block_count]
    packets["microseconds"], packets["return_mode"] = packet_stamps_ns // 1000 % 10**6, return_mode
    return [packet.tobytes() for packet in packets], packet_stamps_ns
