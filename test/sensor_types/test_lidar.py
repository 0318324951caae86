from dataclasses import replace

import numpy as np
import pytest
from message_checks import STAMP_NS, convert_to_ros, make_context

from aads_ros.lidar.frame import LidarFrame
from aads_ros.sensor_types.lidar.encoders import LAYOUTS, encode_points
from aads_ros.sensors.rig import Lidar, Mount

LIDAR = Lidar(name="top", mount=Mount(xyz=(1, 0, 2), rpy_deg=(0, 0, 90)))
SWEEP = LidarFrame(
    stamp_ns=STAMP_NS,
    xyz=np.array([[3, 4, 0], [0, -2, 2]], np.float32),
    intensity=np.array([0.2, 1], np.float32),
    ring=np.array([3, 63], np.uint16),
    time=np.array([0, 0.05], np.float32),
    semantic=np.array([1, 10], np.uint8),
    instance=np.array([0, 100_001], np.int32),
    map_from_sensor=np.eye(4),
)
# Each field as name:datatype@offset.
XYZ = "x:7@0 y:7@4 z:7@8"
XYZIRC = f"{XYZ} intensity:2@12 return_type:2@13 channel:4@14"


def encode_sweep(layout, **options):
    """Return the compiled message of `SWEEP` in `layout`, and its points as records."""
    message = convert_to_ros(encode_points(SWEEP, make_context(LIDAR, layout=layout, **options)))
    return message, np.frombuffer(message.data, LAYOUTS[layout].dtype)


@pytest.mark.parametrize(
    ("layout", "step", "fields"),
    [
        ("XYZIRC", 16, XYZIRC),
        ("XYZIRCAEDT", 32, f"{XYZIRC} azimuth:7@16 elevation:7@20 distance:7@24 time_stamp:6@28"),
        ("velodyne", 22, f"{XYZ} intensity:7@12 ring:4@16 time:7@18"),
        ("carla", 16, f"{XYZ} intensity:7@12"),
        ("aads", 24, f"{XYZ} intensity:7@12 ring:4@16 time:7@20"),
    ],
)
def test_point_layouts_match_upstream(layout, step, fields):
    message, _ = encode_sweep(layout)
    assert " ".join(f"{f.name}:{f.datatype}@{f.offset}" for f in message.fields) == fields
    assert (message.point_step, message.width, len(message.data)) == (step, 2, 2 * step)


def test_autoware_points_have_byte_intensities_angles_and_nanoseconds():
    _, points = encode_sweep("XYZIRCAEDT")
    assert points["intensity"].tolist() == [51, 255] and points["return_type"].tolist() == [1, 1]
    assert points[1].tolist()[6:] == pytest.approx((np.pi / 2, np.pi / 4, 8**0.5, 5e7))


@pytest.mark.parametrize("clockwise", [True, False])
def test_azimuth_rises_with_time_as_autowares_ring_filter_requires(clockwise):
    lidar = Lidar(name="top", mount={}, model={"elevation_deg": [0], "clockwise": clockwise})
    xyz = 10 * lidar.model.compute_rays().directions[0].astype(np.float32)
    zeros = np.zeros(len(xyz), np.float32)
    sweep = replace(SWEEP, xyz=xyz, intensity=zeros, ring=zeros, time=zeros)
    message = encode_points(sweep, make_context(lidar, layout="XYZIRCAEDT"))
    azimuth = np.frombuffer(message.data, LAYOUTS["XYZIRCAEDT"].dtype)["azimuth"]
    # The filter joins consecutive points whose forward azimuth difference is under one degree.
    assert (np.diff(azimuth) % (2 * np.pi) < np.radians(1)).all()
    assert azimuth.min() >= 0 and azimuth.max() <= 2 * np.pi


def test_an_organized_cloud_has_a_row_per_firing_and_nan_without_a_return():
    message, points = encode_sweep("velodyne", stamp="end", organized=True)
    assert (message.height, message.width, message.row_step) == (2083, 64, 64 * 22)
    grid = points.reshape(2083, 64)
    assert not message.is_dense and (grid["ring"] == np.arange(64)).all()
    assert np.argwhere(np.isfinite(grid["x"])).tolist() == [[0, 3], [1041, 63]]
    assert np.isnan(grid["intensity"]).sum() == grid.size - 2 and grid["z"][1041, 63] == 2
    assert grid["time"][[0, -1], 0] == pytest.approx([-0.1, 0], abs=1e-4)


def test_a_sweep_stamped_at_its_end_keeps_each_points_absolute_time():
    message, points = encode_sweep("velodyne", stamp="end")
    assert message.header.stamp.nanosec == 435_337_762
    assert points["time"] == pytest.approx([-0.1, -0.05])


def test_in_base_frame_transforms_the_points_but_not_their_distance():
    message, points = encode_sweep("XYZIRCAEDT", in_base_frame=True)
    assert message.header.frame_id == "base_link"
    assert points[0].tolist()[:3] == pytest.approx((-3, 3, 2))
    assert points["distance"][0] == 5


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sensor_msgs_py_reads_every_layout(layout):
    point_cloud2 = pytest.importorskip("sensor_msgs_py.point_cloud2")
    points = point_cloud2.read_points(encode_sweep(layout)[0])
    assert np.array_equal(np.stack([points[axis] for axis in "xyz"], 1), SWEEP.xyz)
    assert points["intensity"][1] == LAYOUTS[layout].max_intensity
