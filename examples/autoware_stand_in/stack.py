"""A stand-in for Autoware that has only its topic names, frames, QoS and DDS settings.

It is a Cyclone DDS program that imports neither ROS nor the simulator. It starts from one GNSS
pose, localizes by matching the three LiDARs of the sample kit against the map, follows the map's
lanes and stops for obstacles. Each match is printed as: stamp in nanoseconds, x, y, z.

    aads export-map SCENE -o map
    python examples/autoware_stand_in/stack.py map &
    aads run SCENE --profile autoware --ego vehicle --hold --lockstep \
        --wait-topic /control/command/control_cmd --scenario examples/scenarios/pedestrian.yaml
"""

import math
import os
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import small_gicp
import wire_types as wire
from cyclonedds.core import (
    InstanceState,
    Policy,
    Qos,
    ReadCondition,
    SampleState,
    ViewState,
    WaitSet,
)
from cyclonedds.domain import DomainParticipant
from cyclonedds.idl import IdlStruct
from cyclonedds.pub import DataWriter
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic
from map_files import ROUTE_SPACING_M, FloatArray, plan_route, read_centerlines, read_point_map
from numpy.typing import ArrayLike
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

SECOND_NS = 10**9
# The sample kit's description, parents first: each frame's parent, xyz, and rpy in radians.
KIT_FRAMES = {
    "sensor_kit_base_link": ("base_link", (0.9, 0, 2), (-0.001, 0.015, -0.0364)),
    "tamagawa/imu_link": ("sensor_kit_base_link", (0, 0, 0), (math.pi, 0, math.pi)),
    "velodyne_top_base_link": ("sensor_kit_base_link", (0, 0, 0), (0, 0, 1.575)),
    "velodyne_left_base_link": (
        "sensor_kit_base_link",
        (0, 0.56362, -0.30555),
        (-0.02, 0.71, 1.575),
    ),
    "velodyne_right_base_link": (
        "sensor_kit_base_link",
        (0, -0.56362, -0.30555),
        (-0.01, 0.71, -1.58),
    ),
    "velodyne_top": ("velodyne_top_base_link", (0, 0, 0.06611), (0, 0, 0)),
    "velodyne_left": ("velodyne_left_base_link", (0, 0, 0.0377), (0, 0, 0)),
    "velodyne_right": ("velodyne_right_base_link", (0, 0, 0.0377), (0, 0, 0)),
}
LIDARS = ("top", "left", "right")
POINT = np.dtype([("xyz", "<f4", 3), ("other_fields", "V16"), ("time_ns", "<u4")])  # XYZIRCAEDT
WHEELBASE_M, FRONT_BUMPER_M = 2.79, 3.79
# Scan matching.
MAX_RANGE_M, MAP_VOXEL_M, SCAN_VOXEL_M, MAX_CORRESPONDENCE_M = 60.0, 0.25, 0.5, 0.5
# Planning and control.
CRUISE_MPS, BRAKING_MPS2, REACTION_S, STANDSTILL_GAP_M, SPEED_GAIN_HZ = 6.0, 2.5, 0.7, 2.5, 2.0
HALF_CORRIDOR_M, OBSTACLE_HEIGHTS_M, MIN_OBSTACLE_POINTS = 1.2, (0.5, 2.0), 5
MIN_LOOKAHEAD_M, LOOKAHEAD_S = 5.0, 1.0

RELIABLE = Policy.Reliability.Reliable(SECOND_NS)
SENSOR_QOS = Qos(Policy.Reliability.BestEffort, Policy.History.KeepLast(5))
STATUS_QOS = Qos(RELIABLE, Policy.History.KeepLast(100))
DURABLE_QOS = Qos(RELIABLE, Policy.History.KeepLast(1), Policy.Durability.TransientLocal)


def make_pose(position: ArrayLike, rotation: Rotation) -> FloatArray:
    """Return the transform [4, 4] with `position` [3] and `rotation`."""
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation.as_matrix(), position
    return pose


def get_stamp_ns(message: IdlStruct) -> int:
    """Return the stamp in the header of `message`."""
    return int(message.header.stamp.sec * SECOND_NS + message.header.stamp.nanosec)


class StandInStack:
    """Dead-reckons in an odometry frame, whose pose in the map each scan match corrects."""

    def __init__(self, map_directory: Path) -> None:
        """Load the map in `map_directory`, join the domain and publish the kit's transforms."""
        self.centerlines = read_centerlines(map_directory)
        points = read_point_map(map_directory)
        self.point_map, self.map_tree = small_gicp.preprocess_points(points, MAP_VOXEL_M)
        self.map_from_odometry: FloatArray | None = None
        self.odometry: dict[int, FloatArray] = {}  # odometry_from_base by stamp
        self.speed_mps = self.yaw_rate_rad_s = 0.0
        self.stop_index = 0  # on the route; the vehicle waits for its first scan
        self.sweeps: defaultdict[int, list[FloatArray]] = defaultdict(list)

        participant = DomainParticipant(int(os.environ.get("ROS_DOMAIN_ID") or 0))
        self.waitset, self.subscriptions = WaitSet(participant), []
        cloud_topics = [f"sensing/lidar/{name}/pointcloud_raw_ex" for name in LIDARS]
        for name, wire_type, qos, handler in (
            (
                "sensing/gnss/pose_with_covariance",
                wire.PoseWithCovarianceStamped,
                STATUS_QOS,
                self.handle_gnss,
            ),
            ("sensing/imu/tamagawa/imu_raw", wire.Imu, SENSOR_QOS, self.handle_imu),
            *((name, wire.PointCloud2, SENSOR_QOS, self.handle_cloud) for name in cloud_topics),
            ("vehicle/status/velocity_status", wire.VelocityReport, STATUS_QOS, self.handle_speed),
        ):
            reader = DataReader(participant, Topic(participant, f"rt/{name}", wire_type), qos)
            self.waitset.attach(
                ReadCondition(reader, SampleState.Any | ViewState.Any | InstanceState.Any)
            )
            self.subscriptions.append((reader, handler))
        self.controls, self.static_transforms = (
            DataWriter(participant, Topic(participant, name, wire_type), DURABLE_QOS)
            for name, wire_type in (
                ("rt/control/command/control_cmd", wire.Control),
                ("rt/tf_static", wire.TFMessage),
            )
        )
        self.mounts, transforms = {"base_link": np.eye(4)}, []
        for child, (parent, xyz, rpy) in KIT_FRAMES.items():
            rotation, header = Rotation.from_euler("xyz", rpy), wire.Header(wire.Time(0, 0), parent)
            self.mounts[child] = self.mounts[parent] @ make_pose(xyz, rotation)
            transforms.append(
                wire.TransformStamped(header, child, xyz, rotation.as_quat().tolist())
            )
        self.static_transforms.write(wire.TFMessage(transforms))

    def handle_gnss(self, gnss: IdlStruct) -> None:
        """Initialize the pose and the route from the first `gnss` pose, at a standstill."""
        if self.map_from_odometry is None:
            self.map_from_odometry = make_pose(gnss.position, Rotation.from_quat(gnss.orientation))
            self.route = plan_route(self.centerlines, self.map_from_odometry)
            self.route_tree = cKDTree(self.route[:, :2])

    def handle_imu(self, imu: IdlStruct) -> None:
        """Keep the yaw rate of `base_link` that `imu` measures."""
        self.yaw_rate_rad_s = self.mounts[imu.header.frame_id][2, :3] @ imu.angular_velocity

    def handle_cloud(self, cloud: IdlStruct) -> None:
        """Deskew `cloud` into `base_link`, and process the sweep once all LiDARs have sent it."""
        points, mount = np.frombuffer(bytes(cloud.data), POINT), self.mounts[cloud.header.frame_id]
        x, y, z = mount[:3, :3] @ points["xyz"].T + mount[:3, 3:]
        time_s = points["time_ns"] / SECOND_NS
        yaw_rad = self.yaw_rate_rad_s * time_s
        xyz = np.c_[x - yaw_rad * y + self.speed_mps * time_s, y + yaw_rad * x, z]
        parts = self.sweeps[stamp_ns := get_stamp_ns(cloud)]
        parts.append(xyz[np.hypot(x, y) < MAX_RANGE_M])
        if len(parts) == len(LIDARS):
            self.sweeps = defaultdict(list, {k: v for k, v in self.sweeps.items() if k > stamp_ns})
            if self.map_from_odometry is not None and stamp_ns in self.odometry:
                self.process_sweep(stamp_ns, np.concatenate(parts), self.map_from_odometry)

    def process_sweep(self, stamp_ns: int, xyz: FloatArray, map_from_odometry: FloatArray) -> None:
        """Match `xyz` [N, 3] at `stamp_ns` by GICP from `map_from_odometry`; find obstacles."""
        scan, _ = small_gicp.preprocess_points(xyz, SCAN_VOXEL_M)
        guess = map_from_odometry @ self.odometry[stamp_ns]
        pose = small_gicp.align(
            self.point_map,
            scan,
            self.map_tree,
            guess,
            max_correspondence_distance=MAX_CORRESPONDENCE_M,
        ).T_target_source
        self.map_from_odometry = pose @ np.linalg.inv(self.odometry[stamp_ns])
        self.odometry = {k: v for k, v in self.odometry.items() if k >= stamp_ns}
        print(stamp_ns, *pose[:3, 3].round(4), flush=True)

        ahead = xyz[xyz[:, 0] > FRONT_BUMPER_M] @ pose[:3, :3].T + pose[:3, 3]
        offsets_m, indices = self.route_tree.query(
            ahead[:, :2], distance_upper_bound=HALF_CORRIDOR_M
        )
        ahead, indices = ahead[np.isfinite(offsets_m)], indices[np.isfinite(offsets_m)]
        heights_m = ahead[:, 2] - self.route[indices, 2]
        occupied = np.sort(indices[np.digitize(heights_m, OBSTACLE_HEIGHTS_M) == 1])
        is_blocked = len(occupied) >= MIN_OBSTACLE_POINTS
        self.stop_index = int(occupied[MIN_OBSTACLE_POINTS - 1]) if is_blocked else sys.maxsize

    def compute_control(self, pose: FloatArray) -> tuple[float, float]:
        """Return the speed and the pure-pursuit steering angle at `pose` [4, 4]."""
        index = int(self.route_tree.query(pose[:2, 3])[1])
        margin_m = FRONT_BUMPER_M + STANDSTILL_GAP_M + self.speed_mps * REACTION_S
        free_m = min(
            (self.stop_index - index) * ROUTE_SPACING_M - margin_m,
            (len(self.route) - 1 - index) * ROUTE_SPACING_M,
        )
        lookahead = int((MIN_LOOKAHEAD_M + LOOKAHEAD_S * self.speed_mps) / ROUTE_SPACING_M)
        target = self.route[min(index + lookahead, len(self.route) - 1)]
        x, y, _ = (target - pose[:3, 3]) @ pose[:3, :3]
        speed_mps = min(CRUISE_MPS, math.sqrt(2 * BRAKING_MPS2 * max(free_m, 0)))
        return speed_mps, math.atan2(2 * WHEELBASE_M * y, max(x * x + y * y, MIN_LOOKAHEAD_M**2))

    def handle_speed(self, report: IdlStruct) -> None:
        """Dead-reckon to the stamp of `report`, and publish a command with that stamp."""
        stamp_ns, self.speed_mps = get_stamp_ns(report), report.longitudinal_velocity
        previous_ns = max(self.odometry, default=stamp_ns)
        dt_s = (stamp_ns - previous_ns) / SECOND_NS
        turn = Rotation.from_euler("z", self.yaw_rate_rad_s * dt_s)
        motion = make_pose((self.speed_mps * dt_s, 0, 0), turn)
        self.odometry[stamp_ns] = self.odometry.get(previous_ns, np.eye(4)) @ motion
        speed_mps = steering_rad = 0.0
        if self.map_from_odometry is not None:
            speed_mps, steering_rad = self.compute_control(
                self.map_from_odometry @ self.odometry[stamp_ns]
            )
        acceleration_mps2 = SPEED_GAIN_HZ * (speed_mps - self.speed_mps)
        stamp = report.header.stamp
        lateral = wire.Lateral(stamp, stamp, steering_rad, 0.0, False)
        longitudinal = wire.Longitudinal(stamp, stamp, speed_mps, acceleration_mps2, 0, True, False)
        self.controls.write(wire.Control(stamp, stamp, lateral, longitudinal))

    def run(self) -> None:
        """Handle messages until the process is interrupted."""
        while True:
            self.waitset.wait(SECOND_NS // 10)
            for reader, handler in self.subscriptions:
                for message in reader.take(100):
                    if message.sample_info.valid_data:
                        handler(message)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    settings_path = Path(__file__).resolve().with_name("cyclonedds.xml")
    os.environ.setdefault("CYCLONEDDS_URI", f"file://{settings_path}")
    with suppress(KeyboardInterrupt):
        StandInStack(Path(sys.argv[1])).run()
