"""Rendered sweeps as packets, decoded by `velodyne_decoder` and by Nebula's rules for Hesai."""

import calendar
import struct

import numpy as np
import pytest
import velodyne_decoder
from pydantic import ValidationError

from aads_ros import Simulator
from aads_ros.ego.vehicle import VehicleModel
from aads_ros.messages.frame_encoder import FrameEncoder
from aads_ros.messages.primitives import get_stamp_ns
from aads_ros.messages.profile import read_profile
from aads_ros.messages.serialization import deserialize_message, serialize_message
from aads_ros.sensors.rig import Lidar, Rig

AZIMUTH_UNIT_RAD = np.radians(0.01)


def make_lidar(product, **fields):
    values = {"name": "top", "mount": {"xyz": [1, 0, 1.9]}, "packets": {"product": product}}
    return Lidar.model_validate({**values, "model": product, **fields})


def list_packet_channels(rig):
    return [c for c in read_profile().list_channels(rig) if c.carries.endswith("_packets")]


def render_scan(scene, lidar):
    rig = Rig.from_sensors([lidar])
    sweep, (channel,) = (
        Simulator(scene, rig=rig, traffic="none").lidar("top"),
        list_packet_channels(rig),
    )
    scan = FrameEncoder(read_profile(), rig, VehicleModel()).encode_frame(
        channel, sweep.stamp_ns, sweep
    )
    return sweep, deserialize_message(serialize_message(scan), channel.msgtype)


def check_points(sweep, xyz, ring, intensity, time_s, distance_unit_m, azimuth_units):
    """Match each point to the sweep's by ring and time, and compare them to the format's units."""
    assert len(xyz) == len(sweep.xyz) > 10_000
    order, expected_order = np.lexsort((time_s, ring)), np.lexsort((sweep.time, sweep.ring))
    xyz, expected = xyz[order].astype(float), sweep.xyz[expected_order].astype(float)
    assert np.array_equal(ring[order], sweep.ring[expected_order])
    range_m = np.linalg.norm(expected, axis=1)
    assert np.abs(np.linalg.norm(xyz, axis=1) - range_m).max() < distance_unit_m / 2 + 1e-4
    directions = xyz / np.linalg.norm(xyz, axis=1)[:, None] - expected / range_m[:, None]
    assert np.linalg.norm(directions, axis=1).max() < azimuth_units * AZIMUTH_UNIT_RAD
    assert np.abs(intensity[order] - 255 * sweep.intensity[expected_order]).max() <= 0.501
    assert np.abs(time_s[order] - sweep.time[expected_order]).max() < 1e-4


@pytest.mark.parametrize(
    ("product", "packet_count", "unit_m"),
    [("vlp16", 76, 0.002), ("vlp32c", 151, 0.004), ("vls128", 626, 0.004)],
)
def test_velodyne_decoder_recovers_the_points(street_scene, product, packet_count, unit_m):
    sweep, scan = render_scan(street_scene, make_lidar(product))
    assert len(scan.packets) == packet_count  # the driver's `npackets` at 600 rpm
    packets = velodyne_decoder.PacketVector(
        [
            velodyne_decoder.VelodynePacket(get_stamp_ns(p.stamp) / 1e9, p.data.tolist())
            for p in scan.packets
        ]
    )
    config = velodyne_decoder.Config(min_range=0, max_range=300, timestamp_first_packet=True)
    decoder = velodyne_decoder.ScanDecoder(config)
    decoder.decode(packets)  # it takes a VLS-128's rotation rate from the previous packet
    stamp, points = decoder.decode(packets, as_pcl_structs=True)
    assert stamp.device == pytest.approx(get_stamp_ns(scan.header.stamp) / 1e9, abs=1e-5)
    xyz = np.column_stack([points[axis] for axis in "xyz"])
    time_s = points["time"] + (get_stamp_ns(scan.header.stamp) - sweep.stamp_ns) / 1e9
    # A block's azimuth is rounded, then each laser's, and the decoder's angles have 2 decimals.
    check_points(sweep, xyz, points["ring"], points["intensity"], time_s, unit_m, 2)


@pytest.mark.parametrize(
    ("product", "size", "header", "unit_bytes", "tail_format", "base_year"),
    [
        ("pandar64", 1198, b"\xee\xff\x40\x06", 3, "<8xHIBx6BI", 2000),
        ("pandar_xt32", 1080, b"\xee\xff\x06\x01", 4, "<10xBH6BIxI", 1900),
    ],
)
def test_nebulas_rules_recover_the_points(
    street_scene, product, size, header, unit_bytes, tail_format, base_year
):
    lidar = make_lidar(product)
    sweep, scan = render_scan(street_scene, lidar)
    is_pandar64, parts, sequence = product == "pandar64", [], []
    for packet in scan.packets:
        data = packet.data[: packet.size].tobytes()
        assert len(data) == size and data.startswith(header)
        start, (channels, blocks, _, unit_mm) = (8, data[2:6]) if is_pandar64 else (12, data[6:10])
        tail = struct.unpack(tail_format, data[start + blocks * (2 + channels * unit_bytes) :])
        if is_pandar64:
            rpm, microseconds, mode, year, *date, counter = tail
        else:
            mode, rpm, year, *date, microseconds, counter = tail
        assert (rpm, mode) == (600, 0x37)
        sequence.append(counter)
        stamp_ns = calendar.timegm((year + base_year, *date)) * 10**9 + microseconds * 1000
        body = np.frombuffer(data, np.uint8)[start:][: blocks * (2 + channels * unit_bytes)]
        body = body.reshape(blocks, -1).astype(float)
        units = body[:, 2:].reshape(blocks, channels, unit_bytes)
        block, channel = np.nonzero(distance := units[..., 0] + 256 * units[..., 1])
        block_ns = (
            stamp_ns - sweep.stamp_ns - (55_560 if is_pandar64 else 50_000) * (blocks - 1 - block)
        )
        range_m, head_deg = (
            distance[block, channel] * unit_mm / 1000,
            body[block, :2] @ (0.01, 2.56),
        )
        parts.append(
            [range_m, head_deg, channels - 1 - channel, units[block, channel, 2], block_ns / 1e9]
        )
    range_m, head_deg, ring, intensity, time_s = np.hstack(parts)
    ring = ring.astype(int)  # channel 0 is the highest, and azimuths are clockwise from y
    azimuth = np.radians(head_deg - lidar.model.get_beam_values("azimuth_offset_deg")[ring])
    elevation = np.radians(lidar.model.elevation_deg)[ring]
    direction = np.sin(azimuth), np.cos(azimuth), np.tan(elevation)
    xyz = np.column_stack(direction) * (range_m * np.cos(elevation))[:, None]
    check_points(sweep, xyz, ring, intensity, time_s, 0.004, 0.51)
    assert set(np.diff(sequence)) == {1}


def test_only_a_lidar_with_packets_has_a_packet_topic():
    lidars = [make_lidar("vlp16", packets=None), make_lidar("pandar64", name="roof")]
    assert [c.name for c in list_packet_channels(Rig.from_sensors(lidars))] == [
        "aads/roof/pandar_packets"
    ]


def test_a_lidar_is_unchanged_by_saving_it_and_sends_to_loopback():
    lidar = make_lidar("vlp32c", packets={"product": "vlp32c", "udp": {}})
    assert Lidar.model_validate(lidar.model_dump(mode="json")) == lidar
    assert (str(lidar.packets.udp.host), lidar.packets.udp.port) == ("127.0.0.1", 2368)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"model": "pandar64"}, "a vlp16 has 16 beams"),
        ({"model": {"base": "vlp16", "clockwise": False}}, "rotate clockwise"),
        ({"model": {"base": "vlp16", "rate_hz": 2}}, "rate_hz is 2; it must be from 5 to 20"),
        ({"deskew": True}, "deskew must be false"),
    ],
)
def test_a_model_that_packets_cannot_describe_is_refused(fields, cause):
    with pytest.raises(ValidationError, match=cause):
        make_lidar("vlp16", **fields)
