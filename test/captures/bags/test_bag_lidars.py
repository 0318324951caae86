from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from bag_checks import LIDAR, assert_same_drive, copy_topic, drop_topics, has_note
from foreign_bags import (
    LAYOUTS,
    make_cloud_message,
    make_header,
    make_messages,
    write_bag,
)
from hypothesis import given
from hypothesis import strategies as st
from rosbags.typesys import Stores, get_typestore
from scipy.spatial import KDTree

from aads_ros.captures import ReadOptions, open_capture
from aads_ros.captures.bags.cloud_sources import decode_point_cloud
from aads_ros.captures.bags.message_types import CLOUD, LIVOX_CLOUD
from aads_ros.captures.cloud_layout import CloudLayout
from aads_ros.captures.model import Sweep
from aads_ros.errors import FileError
from aads_ros.geometry import invert_pose, make_pose_from_rpy, transform_points


@pytest.mark.parametrize("layout", LAYOUTS)
def test_drivers_point_layouts(drive, tmp_path, layout):
    capture = open_capture(write_bag(tmp_path / "bag", make_messages(drive, layout)))
    assert_same_drive(capture, drive)
    sweep, truth = capture.sweeps[LIDAR].read(4), drive.sweeps["top"].read(4)
    np.testing.assert_allclose(sweep.intensity, truth.intensity, atol=0.003)
    np.testing.assert_allclose(sweep.time_s, truth.time_s, atol=3e-4)
    assert sweep.ring is None if layout == "bare" else (sweep.ring == truth.ring).all()
    assert has_note(capture, "no point times") == (layout == "bare")


@pytest.mark.parametrize("layout", ["velodyne", "bare"])
@pytest.mark.parametrize("fraction", [0, 0.5, 1])
def test_compensated_clouds_are_not_deskewed_again(drive, tmp_path, layout, fraction):
    bag_messages = drop_topics(make_messages(drive), "/points")
    path = drive.path.compose_with(drive.rig["top"].base_from_sensor)
    for number, start_ns, end_ns, _ in drive.sweeps["top"].timing.tolist():
        sweep, valid_ns = drive.sweeps["top"].read(number), start_ns + round(fraction * 1e8)
        xyz = transform_points(
            invert_pose(path.interpolate_pose(valid_ns)) @ path.interpolate_pose(start_ns),
            sweep.deskew_points(path, start_ns),
        )
        values = make_cloud_message(
            replace(sweep, xyz=xyz),
            valid_ns if layout == "bare" else start_ns,
            end_ns,
            "link_1",
            layout,
        )
        bag_messages.append((end_ns, "/rig/unit_1/points", CLOUD, values))
    capture = open_capture(bag := write_bag(tmp_path / "bag", bag_messages))
    assert_same_drive(capture, drive)
    assert has_note(capture, "already motion-compensated")
    assert open_capture(bag, ReadOptions(deskewed="no")).sweeps[LIDAR].read(0).deskewed_to_s is None


def make_merged_clouds(drive, topic):
    path = drive.path.compose_with(drive.rig["top"].base_from_sensor)
    for number, start_ns, end_ns, _ in drive.sweeps["top"].timing.tolist():
        sweep = drive.sweeps["top"].read(number)
        xyz = transform_points(
            drive.rig["top"].base_from_sensor, sweep.deskew_points(path, start_ns)
        )
        yield (
            end_ns,
            topic,
            CLOUD,
            make_cloud_message(replace(sweep, xyz=xyz), start_ns, end_ns, "base_link", "bare"),
        )


def test_cloud_in_base_link_is_flagged_and_transformed_to_its_sensor_frame(drive, tmp_path):
    bag_messages = [
        *drop_topics(make_messages(drive, base=np.eye(4)), "/points"),
        *make_merged_clouds(drive, "/all/points"),
    ]
    capture = open_capture(write_bag(tmp_path / "bag", bag_messages))
    assert capture.merged == {"all"}
    assert_same_drive(capture, drive, "all")
    np.testing.assert_allclose(capture.rig["all"].mount.xyz, drive.rig["top"].mount.xyz, atol=1e-6)


def test_per_sensor_clouds_are_preferred_to_the_concatenated_cloud(drive, tmp_path):
    bag_messages = [
        *make_messages(drive, base=np.eye(4)),
        *make_merged_clouds(drive, "/concatenated/pointcloud"),
    ]
    capture = open_capture(write_bag(tmp_path / "bag", bag_messages))
    assert list(capture.sweeps) == [LIDAR]
    assert has_note(capture, "/concatenated/pointcloud is excluded")


def test_bag_without_transforms_gets_a_base_at_ground_level(drive, tmp_path):
    capture = open_capture(
        write_bag(
            tmp_path / "bag",
            copy_topic(make_messages(drive), "/rig/unit_1/points", "/velodyne_points"),
        )
    )
    assert capture.path is None
    np.testing.assert_allclose(capture.rig["velodyne_points"].mount.xyz, (0, 0, 1.75), atol=0.01)


@given(st.integers(2, 6), st.integers(7, 20), st.integers(0, 9), st.integers(0, 9), st.booleans())
def test_any_padding_and_byte_order(height, width, point_padding, row_padding, big_endian):
    xyz = (
        np.random.default_rng(0)
        .normal(size=(height, width, 3))
        .astype(">f4" if big_endian else "<f4")
    )
    rows = np.pad(xyz.view(np.uint8), ((0, 0), (0, 0), (point_padding, 0))).reshape(height, -1)
    rows = np.pad(rows, ((0, 0), (0, row_padding)))
    fields = [
        SimpleNamespace(name=name, offset=point_padding + 4 * i, datatype=7)
        for i, name in enumerate("xyz")
    ]
    message = SimpleNamespace(
        height=height, width=width, point_step=12 + point_padding, row_step=rows.shape[1]
    )
    vars(message).update(fields=fields, is_bigendian=big_endian, data=rows.ravel())
    records = decode_point_cloud("cloud", message)
    np.testing.assert_array_equal(
        np.stack([records[axis] for axis in "xyz"], 1), xyz.reshape(-1, 3)
    )
    assert records["ring"].tolist() == np.repeat(range(height), width).tolist()


def test_point_times_are_derived_from_firing_order(drive):
    sweep = drive.sweeps["top"].read(0)
    order = np.argsort(sweep.time_s, kind="stable")
    rotated = transform_points(
        make_pose_from_rpy((0, 0, 0), (0, 0, 2.0)), sweep.xyz[order] * (1, -1, 1)
    )
    records = np.rec.fromarrays(list(rotated.T), names="x,y,z")
    decoded: Sweep = CloudLayout.from_samples(
        "cloud", [(0, records)], 0.1, ReadOptions()
    ).decode_sweep(0, records)
    np.testing.assert_allclose(decoded.time_s, sweep.time_s[order], atol=3e-4)


def test_a_real_hesai_cloud(data):
    message = get_typestore(Stores.ROS2_HUMBLE).deserialize_cdr(
        (data / "bags/pointcloud2.cdr").read_bytes(), CLOUD
    )
    sample = (
        message.header.stamp.sec * 10**9 + message.header.stamp.nanosec,
        decode_point_cloud("", message),
    )
    sweep = CloudLayout.from_samples("cloud", [sample], 0.05, ReadOptions()).decode_sweep(*sample)
    assert len(sweep.xyz) == 64000 - 4578
    assert 0 <= sweep.time_s.min() < 0.001 < 0.049 < sweep.time_s.max() < 0.05
    slopes = sweep.xyz[:, 2] / np.linalg.norm(sweep.xyz, axis=1)
    assert (np.diff([np.median(slopes[sweep.ring == ring]) for ring in range(32)]) > 0).all()


@pytest.mark.parametrize(
    ("topics", "used"),
    [
        (
            ["/lidar/concatenated/pointcloud", "/perception/obstacle_segmentation/pointcloud"],
            ["concatenated"],
        ),
        (
            ["/lidar/concatenated/pointcloud", "/lidar/left/synced", "/lidar/top/synced"],
            ["left_synced", "top_synced"],
        ),
        (["/lidar/concatenated/pointcloud", "/something/else"], None),
    ],
)
def test_least_processed_clouds_in_base_link_are_selected(drive, tmp_path, topics, used):
    short = drive.filter_frames(lambda _, timing: timing["number"] < 2)
    bag_messages = drop_topics(make_messages(short, base=np.eye(4)), "/points")
    bag_messages += [
        message for topic in topics for message in list(make_merged_clouds(drive, topic))[:2]
    ]
    bag = write_bag(tmp_path / "bag", bag_messages)
    if used:
        assert list(open_capture(bag).sweeps) == used
    else:
        with pytest.raises(FileError, match=r"concatenated.*/something/else.*--lidar"):
            open_capture(bag)


def test_empty_sweep_and_corrupt_topic_do_not_exclude_the_lidar(drive, tmp_path):
    bag_messages = make_messages(drive)
    clouds = copy_topic(bag_messages, "/rig/unit_1/points", "/broken")
    bag_messages += [(*message[:3], message[3] | {"point_step": 5}) for message in clouds]
    clouds[5][3].update(width=0, data=np.zeros(0, np.uint8))
    capture = open_capture(write_bag(tmp_path / "bag", bag_messages))
    assert [len(capture.sweeps[LIDAR].read(number).xyz) > 0 for number in (4, 5)] == [True, False]
    assert has_note(capture, "/broken is excluded: truncated sweep")


def select_points(sweep, indices, start_s=0.0):
    columns = (sweep.xyz, sweep.intensity, sweep.time_s - np.float32(start_s), sweep.ring)
    return Sweep(*(column[indices] for column in columns))


@pytest.mark.parametrize(
    ("part_count", "layout"), [(2, "bare"), (2, "velodyne"), (12, "hesai"), (2.5, "autoware")]
)
def test_partial_revolutions_are_merged(drive, tmp_path, part_count, layout):
    stream, part_ns = drive.sweeps["top"], round(1e8 / part_count)
    sweeps, start_ns = (
        [stream.read(index) for index in range(10)],
        int(stream.timing["stamp_ns"][0]),
    )
    columns = [(s.xyz, s.intensity, s.time_s + 0.1 * i, s.ring) for i, s in enumerate(sweeps)]
    whole = Sweep(*map(np.concatenate, zip(*columns, strict=True)))
    order = np.argsort(whole.time_s, kind="stable")
    bag_messages = drop_topics(make_messages(drive), "/points")
    for part in range(round(10 * part_count)):
        indices = order[whole.time_s[order] * 1e9 // part_ns == part]
        stamp_ns, sweep = (
            start_ns + part * part_ns,
            select_points(whole, indices, part * part_ns / 1e9),
        )
        values = make_cloud_message(sweep, stamp_ns, stamp_ns + part_ns, "link_1", layout)
        bag_messages.append((stamp_ns + part_ns, "/rig/unit_1/points", CLOUD, values))
    capture = open_capture(write_bag(tmp_path / "bag", bag_messages))
    merged, stamp_ns = capture.sweeps[LIDAR].read(4), capture.sweeps[LIDAR].timing["stamp_ns"][4]
    assert capture.rig[LIDAR].rate_hz == pytest.approx(10, abs=0.1)
    assert len(merged.xyz) == pytest.approx(len(sweeps[4].xyz), rel=0.02)
    distances_m, nearest = KDTree(np.c_[whole.xyz, whole.time_s]).query(
        np.c_[merged.xyz, merged.time_s + (stamp_ns - start_ns) / 1e9]
    )
    assert distances_m.max() < 1e-3  # each point keeps its position, and its time to 1 ms
    assert len(set(nearest)) == len(nearest)


def test_limited_field_of_view_is_not_merged(drive, tmp_path):
    stream = drive.sweeps["top"]
    front = replace(
        stream, read=lambda i: select_points(stream.read(i), stream.read(i).xyz[:, 0] > 0)
    )
    capture = open_capture(
        write_bag(tmp_path / "bag", make_messages(replace(drive, sweeps={"top": front})))
    )
    assert len(capture.sweeps[LIDAR].present) == 10


@pytest.mark.parametrize(
    ("storage", "frame"), [("mcap", "link_1"), ("mcap", "a"), ("ros1", "link_1")]
)
def test_livox_custom_messages(drive, tmp_path, storage, frame):
    bag_messages, stream = [], drive.sweeps["top"]
    for frame_id, start_ns, end_ns, _ in stream.timing[:2].tolist():
        sweep = select_points(stream.read(frame_id), np.s_[::3])
        columns = (
            *sweep.xyz.T,
            (sweep.time_s * 1e9).astype(int),
            np.rint(sweep.intensity * 255).astype(int),
        )
        names = ("x", "y", "z", "offset_time", "reflectivity")
        points = [
            dict(zip(names, row, strict=True))
            for row in zip(*(c.tolist() for c in columns), strict=True)
        ]
        values = {
            "header": make_header(start_ns, frame),
            "rsvd": np.zeros(3, "u1"),
            "points": points,
        }
        bag_messages.append((end_ns, "/livox/lidar", LIVOX_CLOUD, values))
    decoded = (
        open_capture(write_bag(tmp_path / "bag", bag_messages, storage)).sweeps["lidar"].read(1)
    )
    np.testing.assert_array_equal(decoded.xyz, sweep.xyz)
    np.testing.assert_allclose(decoded.time_s, sweep.time_s, atol=1e-6)
    np.testing.assert_allclose(decoded.intensity, sweep.intensity, atol=0.003)
