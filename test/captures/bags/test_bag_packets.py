import json

import numpy as np
import pytest
from bag_checks import has_note
from foreign_bags import make_cloud_message, make_header, make_tf_message, write_bag
from vendor_packets import encode_hesai_blocks, make_scan_message

from aads_ros.captures import ReadOptions, open_capture
from aads_ros.captures.bags.message_types import CLOUD, OUSTER_PACKET, STRING
from aads_ros.errors import FileError
from aads_ros.geometry import make_pose
from aads_ros.sensors.lidar_model import LidarModel
from aads_ros.sensors.packets import (
    NEBULA_SCAN,
    PANDAR_SCAN,
    VELODYNE_SCAN,
    hesai,
    ouster,
    velodyne,
)

START_NS, PERIOD_NS, SWEEP_COUNT = 1_700_000_000_950_000_000, 10**8, 3
# A room without symmetry around the sensor, so that a mirrored or rotated cloud misses its walls.
ROOM_MIN_M, ROOM_MAX_M = np.array([-9.0, -6.0, -1.8]), np.array([14.0, 11.0, 30.0])
MOUNT = make_tf_message(
    START_NS, "base_link", {"top": make_pose(np.eye(3), (1, 0, 1.8))}, "/tf_static"
)


def measure_ranges_m(azimuth_deg, elevation_deg):
    """The distances to the room's walls, with azimuths counterclockwise from x."""
    azimuth, elevation = np.broadcast_arrays(np.radians(azimuth_deg), np.radians(elevation_deg))
    rays = np.stack([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)], -1) + 1e-12
    rays *= np.cos(elevation)[..., None]
    return np.maximum(ROOM_MIN_M / rays, ROOM_MAX_M / rays).min(axis=-1)


def assert_sweep_of_room(capture, point_count, beam_count, tolerance_m=0.01, name="top"):
    stream = capture.sweeps[name]
    sweep, stamp_ns = stream.read(1), stream.timing["stamp_ns"][1]
    assert (len(stream.present), len(sweep.xyz)) == (SWEEP_COUNT, point_count)
    wall_distances_m = np.minimum(sweep.xyz - ROOM_MIN_M, ROOM_MAX_M - sweep.xyz).min(axis=1)
    assert np.abs(wall_distances_m).max() < tolerance_m
    slopes = sweep.xyz[:, 2] / np.linalg.norm(sweep.xyz, axis=1)
    assert (np.diff([slopes[sweep.ring == ring].mean() for ring in range(beam_count)]) > 0).all()
    times_s = (stamp_ns - START_NS) / 1e9 + sweep.time_s
    np.testing.assert_allclose((times_s.min(), times_s.max()), (0.1, 0.2), atol=0.002)
    np.testing.assert_allclose(sweep.intensity, 51.5 / 255, atol=0.002)
    assert sweep.deskewed_to_s is None
    assert not capture.merged


def make_hesai_messages(layout, model=None, message_type=PANDAR_SCAN, is_dual=False):
    model = model or LidarModel.model_validate(layout.preset)
    head_deg, rings = np.arange(240) * 1.5, layout.channel_rings
    azimuth_deg = 90 - head_deg[:, None] + model.get_beam_values("azimuth_offset_deg")[rings]
    range_m = measure_ranges_m(azimuth_deg, np.array(model.elevation_deg)[rings])
    reflectivity = np.resize([51, 52], range_m.shape)
    if is_dual:  # each firing's first block holds a weaker return from behind the wall
        head_deg, range_m, reflectivity = (
            a.repeat(2, 0) for a in (head_deg, range_m, reflectivity)
        )
        range_m[::2] += 3
        reflectivity[::2] = 9
    for index in range(SWEEP_COUNT):
        stamps_ns = START_NS + index * PERIOD_NS + np.rint(head_deg / 360 * PERIOD_NS).astype(int)
        sensor_ns = stamps_ns + 37_300_000_000  # a clock that is not synchronized
        payloads, sent_ns = encode_hesai_blocks(
            layout, head_deg, range_m, reflectivity, sensor_ns, 0x39 if is_dual else 0x37
        )
        arrivals_ns = sent_ns - 37_300_000_000 + np.arange(len(sent_ns)) % 3 * 10**6
        scan = make_scan_message(payloads, arrivals_ns, "top", 1500 * (message_type == PANDAR_SCAN))
        yield int(arrivals_ns[-1]), "/sensing/lidar/top/pandar_packets", message_type, scan


@pytest.mark.parametrize("layout", hesai.LAYOUTS.values(), ids=hesai.LAYOUTS)
def test_hesai_packets_are_identified_and_decoded(tmp_path, layout):
    capture = open_capture(write_bag(tmp_path / "bag", [MOUNT, *make_hesai_messages(layout)]))
    assert_sweep_of_room(capture, 240 * layout.channel_count, layout.channel_count)
    assert has_note(capture, f"top: {layout.product} packets, decoded with nominal angles")


def test_hesai_tail_offsets_are_those_of_real_packets():
    offsets = {
        name: layout.dtype.fields["return_mode"][1] for name, layout in hesai.LAYOUTS.items()
    }
    assert list(offsets.values()) == [1254, 1186, 1060, 1073, 550, 1062, 802, 817, 817]


def test_dual_returns_keep_the_strongest(tmp_path):
    messages = make_hesai_messages(hesai.LAYOUTS["pandar_xt32"], None, NEBULA_SCAN, is_dual=True)
    assert_sweep_of_room(
        open_capture(write_bag(tmp_path / "bag", [MOUNT, *messages])), 240 * 32, 32
    )


def test_unit_calibration_replaces_nominal_angles(tmp_path):
    rows = [f"{index + 1},{12 - 2 * index},{index % 3}" for index in range(16)]
    (file := tmp_path / "unit.csv").write_text("\n".join(["Channel,Elevation,Azimuth", *rows]))
    messages = make_hesai_messages(hesai.LAYOUTS["pandar_xt16"], LidarModel.model_validate(file))
    bag, options = write_bag(tmp_path / "bag", [MOUNT, *messages]), {"top": file}
    assert_sweep_of_room(open_capture(bag, ReadOptions(lidar_calibrations=options)), 240 * 16, 16)
    file.write_text("\n".join(["Channel,Elevation,Azimuth", *rows[:12]]))
    with pytest.raises(FileError, match="the calibration has 12 beams, but the XT16 has 16"):
        open_capture(bag, ReadOptions(lidar_calibrations=options))


def test_driver_cloud_is_preferred_to_its_packets(tmp_path):
    messages = [MOUNT, *make_hesai_messages(hesai.LAYOUTS["pandar_xt16"])]
    stream = open_capture(write_bag(tmp_path / "packets", messages)).sweeps["top"]
    for frame_id, start_ns, end_ns, _ in stream.timing.tolist():
        cloud = make_cloud_message(stream.read(frame_id), start_ns, end_ns, "top")
        messages.append((end_ns, "/sensing/lidar/top/pointcloud_raw", CLOUD, cloud))
    bag = write_bag(tmp_path / "bag", messages)
    for options in (ReadOptions(), ReadOptions(lidars=["top"])):
        assert open_capture(bag, options).origins == {"top": "/sensing/lidar/top/pointcloud_raw"}


@pytest.mark.parametrize("storage", ["mcap", "ros1"])
def test_velodyne_packets_are_decoded(tmp_path, storage):
    packets, messages = np.zeros(75, velodyne.PACKET), [MOUNT]
    elevation_deg = np.tile(np.c_[np.arange(-15, 0, 2), np.arange(1, 16, 2)].ravel(), 2)
    head_deg = np.arange(900).reshape(75, 12) * 0.4
    delay_deg = 0.2 * (np.arange(32) // 16 + np.arange(32) % 16 / 24)  # a VLP-16's firing sequence
    blocks = packets["blocks"]
    blocks["marker"], blocks["azimuth"] = velodyne.BLOCK_MARKER, np.rint(head_deg * 100)
    range_m = measure_ranges_m(-head_deg[..., None] - delay_deg, elevation_deg)
    blocks["units"]["distance"], blocks["units"]["reflectivity"] = (
        np.rint(range_m / 0.002),
        [51, 52] * 16,
    )
    packets["return_mode"], packets["product_id"] = 0x37, 0x22
    for index in range(SWEEP_COUNT):
        stamps_ns = START_NS + index * PERIOD_NS + np.arange(75) * PERIOD_NS // 75
        packets["microseconds"] = stamps_ns // 1000 % (3600 * 10**6)
        scan = make_scan_message([packet.tobytes() for packet in packets], stamps_ns, "top")
        messages.append((int(stamps_ns[-1]), "/top/velodyne_packets", VELODYNE_SCAN, scan))
    capture = open_capture(write_bag(tmp_path / "bag", messages, storage))
    assert_sweep_of_room(capture, 900 * 32, 16, tolerance_m=0.015)


def test_real_velodyne_packets(data):
    capture = open_capture(data / "bags/vlp32_packets")
    sweep = capture.sweeps["front"].read(0)
    assert len(capture.sweeps["front"].present) == 5
    assert sweep.ring.max() == 31
    elevation_deg = np.degrees(np.arcsin(sweep.xyz[:, 2] / np.linalg.norm(sweep.xyz, axis=1)))
    medians_deg = [np.median(elevation_deg[sweep.ring == ring]) for ring in (11, 17, 20)]
    assert medians_deg == pytest.approx([-3, -1, 0], abs=0.2)  # from the VLP-32C's data sheet


@pytest.mark.parametrize(
    ("profile", "storage"),
    [("LEGACY", "ros1"), ("RNG19_RFL8_SIG16_NIR16_DUAL", "mcap"), ("RNG15_RFL8_NIR8", "sqlite3")],
)
def test_ouster_packets_are_grouped_and_decoded(tmp_path, profile, storage):
    elevation_deg, offset_deg = np.linspace(15, -20, 16), np.tile([3.0, -3.0], 8)
    metadata = {
        "beam_intrinsics": {
            "beam_altitude_angles": elevation_deg.tolist(),
            "beam_azimuth_angles": offset_deg.tolist(),
            "lidar_origin_to_beam_origin_mm": 0,
        },
        "config_params": {"lidar_mode": "1024x10", "udp_profile_lidar": profile},
        "lidar_to_sensor_transform": np.diag([-1, -1, 1, 1]).ravel().tolist(),
    }
    packets = np.zeros(64, ouster.make_packet_dtype(profile, 16, 16))
    columns, column_index = packets["columns"], np.arange(1024).reshape(64, 16)
    range_m = measure_ranges_m(
        180 - column_index[..., None] * 360 / 1024 - offset_deg, elevation_deg
    )
    columns["index"], columns["status"], columns["pixels"]["reflectivity"] = (
        column_index,
        1,
        [51, 52] * 8,
    )
    counts = np.rint(range_m * 1000 / ouster.PROFILES[profile].range_unit_mm)
    columns["pixels"]["range"] |= counts.astype(np.uint32)
    mount = make_pose(np.eye(3), (1, 0, 1.8))
    messages = [make_tf_message(START_NS, "base_link", {"os_sensor": mount}, "/tf_static")]
    for index in range(-1, SWEEP_COUNT):
        elapsed_ns = index * PERIOD_NS + column_index * PERIOD_NS // 1024
        columns["stamp_ns"] = 500 * 10**9 + elapsed_ns  # since the sensor booted
        if profile == "LEGACY":
            columns["frame_id"] = index + 7
        else:
            packets["header"][:, 2] = index + 7
        for packet in range(0 if index >= 0 else 50, 64):  # the recording starts within a sweep
            values = {"buf": np.frombuffer(packets[packet].tobytes(), np.uint8)}
            arrival_ns = START_NS + int(elapsed_ns[packet, -1])
            messages.append((arrival_ns, "/top/lidar_packets", OUSTER_PACKET, values))
    bare_bag = write_bag(tmp_path / "bare", messages, storage)
    with pytest.raises(FileError, match=r"need the sensor's metadata.*--lidar-calibration"):
        open_capture(bare_bag)
    (file := tmp_path / "unit.json").write_text(json.dumps(metadata))
    messages.append((START_NS, "/top/metadata", STRING, {"data": file.read_text()}))
    for capture in (
        open_capture(write_bag(tmp_path / "bag", messages, storage)),
        open_capture(bare_bag, ReadOptions(lidar_calibrations={"top": file})),
    ):
        assert_sweep_of_room(capture, 1024 * 16, 16)
        assert not capture.unused_topics


@pytest.mark.parametrize(
    ("message_type", "cause"),
    [
        ("rslidar_msg/msg/RslidarPacket", "holds raw packets.*rslidar_sdk"),
        (NEBULA_SCAN, "a packet of 900 bytes that starts with 00 00 .* is none of Hesai's"),
    ],
)
def test_unsupported_packets_are_named(tmp_path, message_type, cause):
    values = make_scan_message([bytes(900)], [START_NS], "top")
    values |= {"header": make_header(START_NS, "top"), "data": np.zeros(900, np.uint8)}
    with pytest.raises(FileError, match=f"/packets.*{cause}"):
        open_capture(write_bag(tmp_path / "bag", [(START_NS, "/packets", message_type, values)]))
