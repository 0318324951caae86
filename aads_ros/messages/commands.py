"""Converts a stack's control messages to vehicle commands."""

from collections.abc import Callable

from aads_ros.ego.bicycle import Command
from aads_ros.ego.state import Gear
from aads_ros.ego.vehicle import VehicleModel
from aads_ros.messages.primitives import get_xyz
from aads_ros.messages.serialization import Message

FULL_THROTTLE = 10.0  # the `linear.x` of CARLA's twist
# The constants of Autoware's `GearCommand`. All the others are drive and low gears.
_GEARS = {0: None, 1: Gear.NEUTRAL, 20: Gear.REVERSE, 21: Gear.REVERSE, 22: Gear.PARK}


def _read_twist(twist: Message) -> Command:
    """Convert the forward speed and yaw rate of `twist` to a command."""
    return Command(twist.linear.x, yaw_rate_rad_s=twist.angular.z)


def _read_ackermann_drive(drive: Message) -> Command:
    """Convert the `AckermannDrive` message `drive`, in which a zero rate means unlimited."""
    return Command(
        drive.speed,
        drive.steering_angle,
        drive.acceleration or None,
        steering_rate_rad_s=drive.steering_angle_velocity or None,
    )


def _read_autoware_control(control: Message) -> Command:
    """Convert Autoware's `control` message, using its acceleration if it has one.

    Autoware's controllers command acceleration without always setting `is_defined_acceleration`.
    """
    longitudinal, steering_rad = control.longitudinal, control.lateral.steering_tire_angle
    if longitudinal.is_defined_acceleration or longitudinal.acceleration:
        return Command(None, steering_rad, longitudinal.acceleration)
    return Command(longitudinal.velocity, steering_rad)


COMMAND_READERS: dict[str, Callable[[Message], Command]] = {
    "twist_command": _read_twist,
    "twist_stamped_command": lambda message: _read_twist(message.twist),
    "ackermann_command": _read_ackermann_drive,
    "ackermann_stamped_command": lambda message: _read_ackermann_drive(message.drive),
    "control_command": _read_autoware_control,
}


def read_throttle_twist(vehicle: VehicleModel, twist: Message) -> Command:
    """Convert `twist` as CARLA's `carla_twist_to_control` does, for `vehicle`.

    `linear.x` is the signed throttle, `angular.z` the steering angle, and all zeros a full brake.
    """
    if not any((*get_xyz(twist.linear), *get_xyz(twist.angular))):
        return Command(0.0)
    if not (throttle := twist.linear.x / FULL_THROTTLE):
        return Command(None, twist.angular.z, 0.0)
    speed_mps = vehicle.max_speed_mps if throttle > 0 else -vehicle.max_reverse_speed_mps
    acceleration_mps2 = min(abs(throttle), 1.0) * vehicle.max_acceleration_mps2
    return Command(speed_mps, twist.angular.z, acceleration_mps2)


def read_gear(message: Message) -> Gear | None:
    """Return the gear that Autoware's `GearCommand` `message` requests, or None for no change."""
    return _GEARS.get(message.command, Gear.DRIVE)
