import numpy as np
import pytest
import yaml

from aads_ros.ego.description import read_rig, read_vehicle
from aads_ros.errors import FileError
from aads_ros.geometry import make_pose_from_rpy
from aads_ros.messages.profile import read_profile
from aads_ros.synthetic import make_rig

POSE_KEYS = ("x", "y", "z", "roll", "pitch", "yaw")
# Values of Autoware's sample kit.
KIT_POSE = (0.9, 0.0, 2.0, -0.001, 0.015, -0.0364)
SENSOR_POSES = {
    "camera0/camera_link": (0.10731, 0.56343, -0.27697, -0.025, 0.315, 1.035),
    "velodyne_top_base_link": (0, 0, 0, 0, 0, 1.575),
    "velodyne_left_base_link": (0.0, 0.56362, -0.30555, -0.02, 0.71, 1.575),
    "gnss_link": (-0.1, 0, -0.2, 0, 0, 0),
    "tamagawa/imu_link": (0, 0, 0, np.pi, 0, np.pi),
}
VEHICLE_INFO = """/**:
  ros__parameters: {wheel_base: 2.79, wheel_tread: 1.64, front_overhang: 1.0, rear_overhang: 1.1,
    left_overhang: 0.128, right_overhang: 0.128, vehicle_height: 2.5, max_steer_angle: 0.70}
"""


def make_joint(parent, child, xyz="0 0 0", rpy="0 0 0"):
    return f"""<link name="{child}"/><joint name="{child}_joint" type="fixed">
      <origin xyz="{xyz}" rpy="{rpy}"/><parent link="{parent}"/><child link="{child}"/></joint>"""


URDF = f"""<?xml version="1.0"?>
<robot name="car">
  <link name="base_link">
    <collision><origin xyz="1.2 0 0.9"/><geometry><box size="4 1.7 1.4"/></geometry></collision>
  </link>
  {make_joint("base_footprint", "base_link")}
  {make_joint("base_link", "front_left_wheel", "2.5 0.8 0.3")}
  {make_joint("base_link", "rear_left_wheel", "0 0.8 0.3")}
  {make_joint("base_link", "steering_wheel", "9 0 0")}
  {make_joint("base_link", "lidar_mount", "1 0 1.5", "0 0 1.5707963")}
  {make_joint("lidar_mount", "roof", "0.5 0 0.2")}
  {make_joint("base_link", "front_camera_link", "2 0 1")}
  {make_joint("front_camera_link", "front_optical_frame", rpy="-1.5707963 0 -1.5707963")}
  {make_joint("base_link", "imu_link", "0.3 0 0.4")}
  <gazebo reference="roof"><sensor type="gpu_lidar" name="scanner"><update_rate>20</update_rate>
    <lidar><scan>
      <horizontal><samples>300</samples>
        <min_angle>-1.5707963</min_angle><max_angle>1.5707963</max_angle></horizontal>
      <vertical><samples>3</samples><min_angle>-0.1</min_angle><max_angle>0.1</max_angle></vertical>
    </scan><range><min>1</min><max>50</max></range></lidar></sensor></gazebo>
  <gazebo reference="front_camera_link"><sensor type="camera" name="eye"><camera>
    <horizontal_fov>1.5707963</horizontal_fov><image><width>64</width><height>32</height></image>
  </camera></sensor></gazebo>
</robot>"""


def write_calibration(path, parent, poses):
    entries = {child: dict(zip(POSE_KEYS, pose, strict=True)) for child, pose in poses.items()}
    path.write_text(yaml.safe_dump({parent: entries}, sort_keys=False))


@pytest.fixture
def kit(tmp_path):
    config, xacro = tmp_path / "config", tmp_path / "urdf/sensor_kit.xacro"
    config.mkdir()
    xacro.parent.mkdir()
    base_poses = {"sensor_kit_base_link": KIT_POSE}
    write_calibration(config / "sensors_calibration.yaml", "base_link", base_poses)
    write_calibration(config / "sensor_kit_calibration.yaml", "sensor_kit_base_link", SENSOR_POSES)
    (config / "vehicle_info.param.yaml").write_text(VEHICLE_INFO)
    xacro.write_text(
        '<robot xmlns:xacro="http://ros.org/wiki/xacro">'
        '<xacro:VLS-128 name="velodyne_top"/><xacro:VLP-16 name="velodyne_left"/></robot>'
    )
    return config


def compose_kit_pose(child, height_m=0.0):
    kit, sensor = (make_pose_from_rpy(p[:3], p[3:]) for p in (KIT_POSE, SENSOR_POSES[child]))
    return kit @ sensor @ make_pose_from_rpy((0, 0, height_m), (0, 0, 0))


@pytest.mark.parametrize(
    "source", ["sensor_kit_calibration.yaml", "sensors_calibration.yaml", ".", "..", "profile"]
)
def test_the_kit_and_the_autoware_profile_have_the_mounts_that_autoware_publishes(kit, source):
    if source == "profile":
        profile = read_profile("autoware")
        rig, (vehicle, _) = read_rig(profile.rig), read_vehicle(None, None, profile.vehicle)
    else:
        rig = read_rig(kit / source)
        vehicle, frame_ids = read_vehicle(kit / "vehicle_info.param.yaml", kit / source)
        assert frame_ids == {"imu": "tamagawa/imu_link", "gnss": "gnss_link"}
    for sensor, expected in (
        (rig["top"], compose_kit_pose("velodyne_top_base_link", 0.06611)),
        (rig["left"], compose_kit_pose("velodyne_left_base_link", 0.0377)),
        (rig["camera0"], compose_kit_pose("camera0/camera_link")),
        (vehicle.imu, compose_kit_pose("tamagawa/imu_link")),
        (vehicle.gnss, compose_kit_pose("gnss_link")),
    ):
        assert sensor.mount.pose == pytest.approx(expected, abs=1e-4)
    assert [len(lidar.model.elevation_deg) for lidar in rig.lidars[:2]] == [128, 16]
    assert rig["top"].frame_id == "velodyne_top"
    assert rig["camera0"].frame_id == "camera0/camera_optical_link"
    size = vehicle.length_m, vehicle.width_m, vehicle.wheelbase_m, vehicle.max_steering_deg
    assert size == pytest.approx((4.89, 1.896, 2.79, 40.107), abs=1e-3)


def test_a_rig_file_updates_its_description_and_the_recording_fills_the_rest(kit):
    path, recorded = kit / "rig.yaml", make_rig(32, 16)
    path.write_text("description: sensors_calibration.yaml\nlidars: [{name: left, model: vlp32c}]")
    rig = read_rig(path, recorded)
    assert len(rig["left"].model.elevation_deg) == 32 and rig["left"].frame_id == "velodyne_left"
    assert rig["camera0"].lens == recorded.cameras[0].lens
    path.write_text("description: sensors_calibration.yaml\nlidars: [{name: rear, model: vlp32c}]")
    with pytest.raises(FileError, match="no lidar 'rear' in the description: top, left"):
        read_rig(path)


def test_a_vehicle_file_keeps_the_described_mounts_unless_it_has_its_own(kit):
    (path := kit / "car.yaml").write_text("imu: {rate_hz: 100}\ngnss: {mount: {xyz: [1, 2, 3]}}")
    vehicle, _ = read_vehicle(path, kit)
    assert vehicle.imu.mount.xyz == pytest.approx((0.9, 0, 2)) and vehicle.imu.rate_hz == 100
    assert vehicle.gnss.mount.xyz == (1, 2, 3)


def test_a_urdf_gives_mounts_intrinsics_and_dimensions(tmp_path):
    (path := tmp_path / "car.urdf").write_bytes(b"\xef\xbb\xbf" + URDF.encode())
    rig, (vehicle, frame_ids) = read_rig(path), read_vehicle(path)
    (camera,), (lidar,) = rig.cameras, rig.lidars
    assert (camera.name, camera.frame_id, lidar.name) == ("front", "front_optical_frame", "roof")
    assert camera.mount.pose == pytest.approx(make_pose_from_rpy((2, 0, 1), (0, 0, 0)), abs=1e-6)
    assert (camera.lens.width, camera.lens.fx) == pytest.approx((64, 32))
    assert (*lidar.mount.xyz, lidar.mount.rpy_deg[2]) == pytest.approx((1, 0.5, 1.7, 90))
    assert (lidar.model.columns, lidar.rate_hz, lidar.model.max_range_m) == (600, 20, 50)
    assert lidar.model.elevation_deg == pytest.approx((-5.73, 0, 5.73), abs=0.01)
    size = vehicle.length_m, vehicle.height_m, vehicle.wheelbase_m, vehicle.rear_overhang_m
    assert size == pytest.approx((4, 1.6, 2.5, 0.8))
    assert frame_ids == {"imu": "imu_link"} and vehicle.imu.mount.xyz == (0.3, 0, 0.4)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.urdf", URDF[:-20], "not valid XML"),
        ("a.urdf", URDF.replace("2 0 1", "2,0,1"), "front_camera_link_joint.*not three numbers"),
        ("a.urdf", URDF.replace("2 0 1", "2 0 nan"), "'nan' is not a finite number"),
        ("a.urdf", URDF.replace('t link="lidar_mount', 't link="x'), "'roof' is not connected"),
        ("a.urdf", "<robot/>", "no camera or LiDAR"),
        ("a.xacro", '<robot xmlns:x="http://ros.org/wiki/xacro"><x:a/></robot>', "expand them"),
        ("a.yaml", "base_link: {lidar: {x: 1}}", "lidar: y is missing"),
        ("a.yaml", "kit: {lidar: {x: 1}}", "sensors_calibration.yaml: missing"),
        ("a.yaml", VEHICLE_INFO.replace("wheel_base", "base"), "wheel_base is missing"),
    ],
    ids=lambda value: value[-20:],
)
def test_an_invalid_description_is_refused_with_its_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(FileError, match=cause):
        read_rig(tmp_path / name)
