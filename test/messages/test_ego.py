import numpy as np
import pytest
from message_checks import STAMP_NS, round_trip

from aads_ros.ego.state import EgoState, make_planar_pose
from aads_ros.ego.vehicle import VehicleModel
from aads_ros.geometry import GeoReference
from aads_ros.messages.contents import CONTENTS
from aads_ros.messages.ego import EgoMessages
from aads_ros.messages.profile import read_profile
from aads_ros.messages.serialization import get_full_type_name

GEOREFERENCE = GeoReference(49.0, 8.4, 100.0, heading_rad=np.pi / 2)
STATE = EgoState(
    STAMP_NS, make_planar_pose(1000, 0, 0), np.array([5.0, 0, 0]), np.array([0, 0, 0.5])
)


def build_message(content, profile="aads", georeference=GEOREFERENCE):
    messages = EgoMessages(read_profile(profile), VehicleModel(), georeference, seed=0)
    messages.integrate_wheel_odometry(STATE)
    return round_trip(messages.build_message(content, STATE))


@pytest.mark.parametrize("content", sorted(CONTENTS["ego"].keys() - {"tf_static"}))
def test_every_content_has_a_message_of_its_declared_type(content):
    assert build_message(content).__msgtype__ == get_full_type_name(CONTENTS["ego"][content])


@pytest.mark.parametrize(("profile", "offset_m"), [("aads", 0), ("carla", 1.3)])
def test_odometry_is_that_of_the_profiles_base_frame(profile, offset_m):
    odometry = build_message("odometry", profile)
    assert odometry.pose.pose.position.x == pytest.approx(1000 + offset_m)
    assert odometry.twist.twist.linear.y == pytest.approx(0.5 * offset_m)


def test_gnss_and_imu_follow_the_georeference():
    assert build_message("gnss_fix").latitude == pytest.approx(49.009, abs=1e-4)
    assert abs(build_message("imu").orientation.z) == pytest.approx(0.707, abs=0.01)


def test_gnss_has_no_fix_without_a_georeference():
    fix = build_message("gnss_fix", georeference=None)
    assert fix.status.status == -1 and np.isnan(fix.latitude)
