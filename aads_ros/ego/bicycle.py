"""A kinematic or dynamic bicycle model with actuator delays and lags, and its commands."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from aads_ros.arrays import Float64Array
from aads_ros.ego.chassis import Chassis
from aads_ros.ego.state import EgoState, Gear, make_ground_pose
from aads_ros.ego.vehicle import VehicleModel
from aads_ros.errors import AadsError
from aads_ros.geometry import SECOND_NS
from aads_ros.scene.ground import Ground

MAX_STEP_NS = SECOND_NS // 50
STANDSTILL_MPS = 0.05
CRITICAL_DAMPING_LAGS = 4  # a speed loop this many actuator lags slow does not overshoot


@dataclass(frozen=True)
class Command:
    """A control command. Speed is negative in reverse; steering to the left is positive.

    With `speed_mps`, `acceleration_mps2` limits how fast that is reached. Without, it is the pedal:
    positive accelerates in the direction of the gear. `yaw_rate_rad_s` replaces `steering_rad`.
    """

    speed_mps: float | None = None
    steering_rad: float = 0.0
    acceleration_mps2: float | None = None
    yaw_rate_rad_s: float | None = None
    steering_rate_rad_s: float | None = None

    def __post_init__(self) -> None:
        """Reject values that are not finite."""
        for name, value in vars(self).items():
            if value is not None and not math.isfinite(value):
                raise AadsError(f"a command's {name} is {value}")


def _clamp_value(value: float, minimum: float, maximum: float) -> float:
    """Limit `value` to the range from `minimum` to `maximum`."""
    return min(max(value, minimum), maximum)


def _compute_step_response(dt_s: float, lag_s: float) -> float:
    """Return the fraction of a step that a first-order lag `lag_s` has followed after `dt_s`."""
    return 1 - math.exp(-dt_s / lag_s) if lag_s else 1.0


class _DelayLine:
    """The dead time `delay_s` of an actuator, which follows `initial` until a command arrives."""

    def __init__(self, delay_s: float, initial: Command) -> None:
        self._delay_ns, self._active = round(delay_s * SECOND_NS), initial
        self.pending: deque[tuple[int, Command]] = deque()  # with the stamps of their arrival

    def push_command(self, stamp_ns: int, command: Command) -> None:
        """Queue `command`, which was sent at `stamp_ns`. It replaces one with the same stamp."""
        if self.pending and self.pending[-1][0] == stamp_ns + self._delay_ns:
            self.pending.pop()
        self.pending.append((stamp_ns + self._delay_ns, command))

    def pop_command(self, stamp_ns: int) -> Command:
        """Return the newest command that has arrived by `stamp_ns`, and discard older ones."""
        while self.pending and self.pending[0][0] <= stamp_ns:
            _, self._active = self.pending.popleft()
        return self._active


class BicycleModel:
    """Drives on `ground` from `start`, and brakes when its command times out.

    The tires slip and the body tilts only if `model` has `dynamics`.
    """

    def __init__(self, model: VehicleModel, ground: Ground, start: EgoState) -> None:
        self._model, self._ground = model, ground
        self._x, self._y = float(start.pose[0, 3]), float(start.pose[1, 3])
        self._yaw_rad, self._speed_mps = start.yaw_rad, start.speed_mps
        self._steering_rad = self._acceleration_mps2 = 0.0
        self._is_automatic = model.gear == "automatic"
        self._gear = Gear.DRIVE if self._is_automatic else Gear[model.gear.upper()]
        self._requested_gear = self._gear
        self._command, self._command_ns = Command(start.speed_mps), start.stamp_ns
        self.has_lost_commands = False  # the timeout has braked, and no command has come since
        delays_s = model.steering_delay_s, model.acceleration_delay_s
        self._actuators = [_DelayLine(delay_s, self._command) for delay_s in delays_s]
        self._chassis = Chassis(model.dynamics, model.wheelbase_m) if model.dynamics else None
        self._ground_pose = self._compute_pose()
        self.state = self._make_state(start.stamp_ns)

    def set_command(self, command: Command) -> None:
        """Follow `command` from the current state on, after each actuator's delay."""
        self._command, self._command_ns = command, self.state.stamp_ns
        for actuator in self._actuators:
            actuator.push_command(self._command_ns, command)
        self.has_lost_commands = False
        if self._is_automatic and command.speed_mps:
            self._requested_gear = Gear.DRIVE if command.speed_mps > 0 else Gear.REVERSE

    def request_gear(self, gear: Gear) -> None:
        """Switch to manual shifting and select `gear`, at a standstill if it opposes the motion."""
        self._is_automatic, self._requested_gear = False, gear

    def _compute_pose(self) -> Float64Array:
        """Return map_from_base [4, 4] for the current planar state, without the body's tilt."""
        wheelbase_m = self._model.wheelbase_m
        return make_ground_pose(self._ground, self._x, self._y, self._yaw_rad, wheelbase_m)

    def _compute_target_acceleration(self, command: Command, direction: float) -> float:
        """Return the acceleration (m/s^2) that `command` requests along `direction`, 1 or -1."""
        if command.speed_mps is None:
            return command.acceleration_mps2 or 0.0
        lag_s = self._model.acceleration_lag_s
        response_s = max(CRITICAL_DAMPING_LAGS * lag_s, MAX_STEP_NS / SECOND_NS)
        limit_mps2 = abs(command.acceleration_mps2 or math.inf)
        if command.speed_mps * direction <= 0:
            return -limit_mps2
        speed_error_mps = (command.speed_mps - self._speed_mps) * direction
        return _clamp_value(speed_error_mps / response_s, -limit_mps2, limit_mps2)

    def _update_speed(self, command: Command, dt_s: float) -> None:
        """Integrate gear, acceleration and speed under `command` for `dt_s`."""
        model, speed_mps = self._model, self._speed_mps
        rolling_gear = Gear.DRIVE if speed_mps > 0 else Gear.REVERSE
        if abs(speed_mps) < STANDSTILL_MPS or self._requested_gear in (Gear.NEUTRAL, rolling_gear):
            self._gear = self._requested_gear
        is_reversing = speed_mps < 0 or (speed_mps == 0 and self._gear == Gear.REVERSE)
        direction = -1.0 if is_reversing else 1.0
        has_traction = self._gear == (Gear.REVERSE if is_reversing else Gear.DRIVE)
        target_mps2 = _clamp_value(
            -math.inf
            if self._gear == Gear.PARK
            else self._compute_target_acceleration(command, direction),
            -model.max_braking_mps2,
            model.max_acceleration_mps2 * has_traction,
        )
        if self._chassis:
            grip_mps2 = self._chassis.max_acceleration_mps2
            target_mps2 = _clamp_value(target_mps2, -grip_mps2, grip_mps2)
        response = _compute_step_response(dt_s, model.acceleration_lag_s)
        self._acceleration_mps2 += (target_mps2 - self._acceleration_mps2) * response
        max_speed_mps = model.max_reverse_speed_mps if is_reversing else model.max_speed_mps
        unlimited_mps = abs(speed_mps) + self._acceleration_mps2 * dt_s
        self._speed_mps = direction * _clamp_value(unlimited_mps, 0.0, max_speed_mps)
        if not self._speed_mps:
            self._acceleration_mps2 = 0.0

    def _update_steering(self, command: Command, dt_s: float) -> None:
        """Integrate the steering angle under `command` for `dt_s`, within its limits."""
        model, target_rad = self._model, command.steering_rad
        if command.yaw_rate_rad_s is not None:
            speed_mps = command.speed_mps or self._speed_mps
            curvature = command.yaw_rate_rad_s / speed_mps if speed_mps else 0.0
            target_rad = math.atan(curvature * model.wheelbase_m)
        limit_rad = math.radians(model.max_steering_deg)
        error_rad = _clamp_value(target_rad, -limit_rad, limit_rad) - self._steering_rad
        max_rate = math.radians(model.max_steering_rate_deg_s)
        max_change_rad = min(max_rate, abs(command.steering_rate_rad_s or max_rate)) * dt_s
        change_rad = error_rad * _compute_step_response(dt_s, model.steering_lag_s)
        self._steering_rad += _clamp_value(change_rad, -max_change_rad, max_change_rad)

    def _make_state(self, stamp_ns: int, previous: EgoState | None = None) -> EgoState:
        """Build the state at `stamp_ns`, with derivatives by differences from `previous`."""
        pose, velocity = self._ground_pose, np.array([self._speed_mps, 0.0, 0.0])
        if self._chassis:
            pose = pose @ self._chassis.chassis_from_base
            velocity = self._chassis.compute_base_velocity(self._speed_mps)
        turn_rate, acceleration = np.zeros(3), np.zeros(3)
        if previous:
            dt_s = (stamp_ns - previous.stamp_ns) / SECOND_NS
            rotation = previous.pose[:3, :3].T @ pose[:3, :3]
            turn_rate = (rotation - rotation.T)[(2, 0, 1), (1, 2, 0)] / (2 * dt_s)
            acceleration = (velocity - previous.velocity) / dt_s + np.cross(turn_rate, velocity)
        return EgoState(
            stamp_ns, pose, velocity, turn_rate, acceleration, self._steering_rad, self._gear
        )

    def _select_command(self, actuator: _DelayLine) -> Command:
        """Return the command that has reached `actuator`, or a stop after `command_timeout_s`."""
        delayed = actuator.pop_command(self.state.stamp_ns)
        command, age_ns = self._command, self.state.stamp_ns - self._command_ns
        if age_ns <= self._model.command_timeout_s * SECOND_NS:
            return delayed
        is_pedal_braking = command.speed_mps is None and (command.acceleration_mps2 or 0) < 0
        if self._speed_mps and command.speed_mps != 0 and not is_pedal_braking:
            self.has_lost_commands = True
        return Command(0.0, self._steering_rad)

    def _update_position(self, previous_speed_mps: float, dt_s: float) -> None:
        """Move the rear axle for `dt_s`, in which the speed changed from `previous_speed_mps`."""
        if chassis := self._chassis:
            forward_mps2 = (self._speed_mps - previous_speed_mps) / dt_s
            before = chassis.rear_lateral_mps, chassis.yaw_rate_rad_s
            self._speed_mps = chassis.integrate_motion(
                self._speed_mps, self._steering_rad, forward_mps2, dt_s
            )
            left_m = (before[0] + chassis.rear_lateral_mps) / 2 * dt_s
            yaw_change_rad = (before[1] + chassis.yaw_rate_rad_s) / 2 * dt_s
        travel_m = (previous_speed_mps + self._speed_mps) / 2 * dt_s
        if not chassis:
            left_m = 0.0
            yaw_change_rad = travel_m * math.tan(self._steering_rad) / self._model.wheelbase_m
        travel_m *= math.hypot(*self._ground_pose[:2, 0])  # the horizontal part, on a slope
        mean_yaw_rad = self._yaw_rad + yaw_change_rad / 2
        cos, sin = math.cos(mean_yaw_rad), math.sin(mean_yaw_rad)
        self._x += travel_m * cos - left_m * sin
        self._y += travel_m * sin + left_m * cos
        self._yaw_rad += yaw_change_rad
        self._ground_pose = self._compute_pose()

    def integrate_to(self, stamp_ns: int) -> EgoState:
        """Integrate the motion to `stamp_ns` with the midpoint rule, and return the state."""
        while (now_ns := self.state.stamp_ns) < stamp_ns:
            steering, pedals = map(self._select_command, self._actuators)
            arrivals_ns = [line.pending[0][0] for line in self._actuators if line.pending]
            next_ns = min(now_ns + MAX_STEP_NS, stamp_ns, *arrivals_ns)
            dt_s, previous_speed_mps = (next_ns - now_ns) / SECOND_NS, self._speed_mps
            self._update_steering(steering, dt_s)
            self._update_speed(pedals, dt_s)
            self._update_position(previous_speed_mps, dt_s)
            self.state = self._make_state(next_ns, self.state)
        return self.state
