import math

import numpy as np
import pytest

from aads_ros.ego.recorded import RecordedDrive
from aads_ros.ego.state import make_planar_pose
from aads_ros.geometry import SECOND_NS, Trajectory

TENTH_NS = SECOND_NS // 10


def test_a_recorded_circle_gives_its_speed_steering_and_acceleration():
    stamps_ns = np.arange(50) * TENTH_NS
    yaw = stamps_ns / 1e9 * 0.25
    poses = np.stack([make_planar_pose(20 * math.sin(a), -20 * math.cos(a), a) for a in yaw])
    drive = RecordedDrive(Trajectory(stamps_ns, poses), wheelbase_m=2.7)
    for scene_ns in (0, 2_030_000_000, int(stamps_ns[-1])):
        state = drive.interpolate_state(scene_ns, 5)
        assert state.velocity == pytest.approx((5, 0, 0), abs=0.01)
        assert state.acceleration == pytest.approx((0, 1.25, 0), abs=0.01)
        assert state.steering_rad == pytest.approx(math.atan(2.7 / 20), rel=0.01)
