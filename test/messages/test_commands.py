import pytest
from message_checks import round_trip

from aads_ros.ego.bicycle import Command
from aads_ros.ego.vehicle import VehicleModel
from aads_ros.messages.commands import COMMAND_READERS, read_throttle_twist
from aads_ros.messages.primitives import make_twist
from aads_ros.messages.serialization import make_message


def test_zero_ackermann_acceleration_means_unlimited():
    drive = make_message("ackermann_msgs/AckermannDrive", speed=3.0, steering_angle=0.1)
    command = COMMAND_READERS["ackermann_command"](drive)
    assert (command.speed_mps, command.steering_rad, command.acceleration_mps2) == (3.0, 0.1, None)


@pytest.mark.parametrize(("acceleration", "expected"), [(-1.5, (None, -1.5)), (0.0, (3.0, None))])
def test_autoware_control_prefers_acceleration_to_velocity(acceleration, expected):
    longitudinal = make_message(
        "autoware_control_msgs/Longitudinal", velocity=3.0, acceleration=acceleration
    )
    control = make_message("autoware_control_msgs/Control", longitudinal=longitudinal)
    command = COMMAND_READERS["control_command"](round_trip(control))
    assert (command.speed_mps, command.acceleration_mps2) == expected


@pytest.mark.parametrize(
    ("linear_x", "angular_z", "expected"),
    [
        (5.0, 0.2, Command(40.0, 0.2, 1.5)),
        (25.0, -0.1, Command(40.0, -0.1, 3.0)),
        (-5.0, 0.0, Command(-5.0, 0.0, 1.5)),
        (0.0, 0.2, Command(None, 0.2, 0.0)),
        (0.0, 0.0, Command(0.0)),
    ],
)
def test_a_carla_twist_is_a_throttle_in_tenths_and_a_steering_angle(linear_x, angular_z, expected):
    twist = make_twist((linear_x, 0, 0), (0, 0, angular_z))
    assert read_throttle_twist(VehicleModel(), twist) == expected
