"""The dynamic single-track model: tire forces in the plane, and the body's pitch and roll."""

import math

import numpy as np

from aads_ros.arrays import Float64Array
from aads_ros.ego.instruments import GRAVITY_MPS2
from aads_ros.ego.vehicle import DynamicsModel
from aads_ros.geometry import make_pose_from_rpy

MAX_SUBSTEP_S = 0.004
MIN_ROLLING_SPEED_MPS = 0.01  # keeps the slip angle finite at a standstill
# Traction control and ABS use at most this fraction of the friction, so that steering still works.
MAX_LONGITUDINAL_FRICTION_FRACTION = 0.95


def _compute_slip_damping(
    slip_mps: float, rolling_mps: float, stiffness_n_rad: float, max_force_n: float
) -> float:
    """Return an axle's lateral force per `slip_mps` of lateral velocity, in N s/m.

    The force rises with the slip angle at `stiffness_n_rad`, and saturates at `max_force_n` as a
    hyperbolic tangent. `rolling_mps` is the velocity along the wheels.
    """
    linear_damping = stiffness_n_rad / max(abs(rolling_mps), MIN_ROLLING_SPEED_MPS)
    utilization = abs(slip_mps) * linear_damping / max_force_n
    return linear_damping * (math.tanh(utilization) / utilization if utilization else 1.0)


class Chassis:
    """The lateral, yaw, pitch and roll motion of `model` with the axle distance `wheelbase_m`."""

    def __init__(self, model: DynamicsModel, wheelbase_m: float) -> None:
        self._model = model
        self._rear_m = model.front_weight_fraction * wheelbase_m  # from the center of gravity
        self._front_m = wheelbase_m - self._rear_m
        self._inertia_kg_m2 = (
            model.yaw_inertia_kg_m2 or model.mass_kg * self._front_m * self._rear_m
        )
        self._lateral_mps = 0.0  # of the center of gravity
        self.yaw_rate_rad_s = 0.0
        self._tilt_rad, self._tilt_rate_rad_s = np.zeros(2), np.zeros(2)  # roll and pitch

    @property
    def max_acceleration_mps2(self) -> float:
        """The longitudinal acceleration that the tires can transmit, in either direction."""
        return MAX_LONGITUDINAL_FRICTION_FRACTION * self._model.friction * GRAVITY_MPS2

    @property
    def rear_lateral_mps(self) -> float:
        """The rear axle's velocity to the left."""
        return self._lateral_mps - self._rear_m * self.yaw_rate_rad_s

    @property
    def chassis_from_base(self) -> Float64Array:
        """The body's displacement [4, 4]: a tilt about the ground under the center of gravity."""
        pose = make_pose_from_rpy((0, 0, 0), (*self._tilt_rad, 0))
        pose[:3, 3] = (self._rear_m, 0, 0) - pose[:3, 0] * self._rear_m
        return pose

    def compute_base_velocity(self, speed_mps: float) -> Float64Array:
        """Return the velocity [3] of the tilted `base_link` in its own frame, at `speed_mps`."""
        velocity = np.array([speed_mps, self.rear_lateral_mps, 0]) @ self.chassis_from_base[:3, :3]
        velocity[2] += self._tilt_rate_rad_s[1] * self._rear_m
        return velocity

    def _integrate_slip(
        self, speed_mps: float, steering_rad: float, forward_mps2: float, dt_s: float
    ) -> tuple[float, float]:
        """Advance the lateral velocity and the yaw rate by `dt_s`, with the implicit Euler method.

        `forward_mps2` takes its part of the friction circle. At a standstill the tires' damping
        dominates, so the result tends to the kinematic model. Returns the longitudinal and lateral
        accelerations (m/s^2) that the lateral tire forces cause.
        """
        model, front_m, rear_m = self._model, self._front_m, self._rear_m
        cos, sin = math.cos(steering_rad), math.sin(steering_rad)
        front_lateral_mps = self._lateral_mps + front_m * self.yaw_rate_rad_s
        longitudinal_mps2 = min(abs(forward_mps2), self.max_acceleration_mps2)
        grip_n = model.mass_kg * math.sqrt(
            (model.friction * GRAVITY_MPS2) ** 2 - longitudinal_mps2**2
        )
        front = _compute_slip_damping(
            front_lateral_mps * cos - speed_mps * sin,
            speed_mps * cos + front_lateral_mps * sin,
            model.front_cornering_stiffness_n_rad,
            grip_n * model.front_weight_fraction,
        )
        rear = _compute_slip_damping(
            self.rear_lateral_mps,
            speed_mps,
            model.rear_cornering_stiffness_n_rad,
            grip_n * (1 - model.front_weight_fraction),
        )
        # The balances of lateral force and yaw moment are linear in the two new velocities.
        mass, inertia = model.mass_kg / dt_s, self._inertia_kg_m2 / dt_s
        steered, steering_force_n = front * cos * cos, front * cos * sin * speed_mps
        coupling = steered * front_m - rear * rear_m
        matrix = (
            (mass + steered + rear, coupling + model.mass_kg * speed_mps),
            (coupling, inertia + steered * front_m**2 + rear * rear_m**2),
        )
        loads = (
            mass * self._lateral_mps + steering_force_n,
            inertia * self.yaw_rate_rad_s + steering_force_n * front_m,
        )
        self._lateral_mps, self.yaw_rate_rad_s = np.linalg.solve(matrix, loads).tolist()
        front_lateral_mps = self._lateral_mps + front_m * self.yaw_rate_rad_s
        front_force_n = front * (speed_mps * sin - front_lateral_mps * cos)
        lateral_force_n = front_force_n * cos - rear * self.rear_lateral_mps
        return -front_force_n * sin / model.mass_kg, lateral_force_n / model.mass_kg

    def _integrate_tilt(self, forward_mps2: float, left_mps2: float, dt_s: float) -> None:
        """Advance roll and pitch by `dt_s`: damped oscillators that the accelerations drive."""
        model = self._model
        tilt_deg = model.roll_deg_per_g * left_mps2, -model.pitch_deg_per_g * forward_mps2
        error_rad = np.radians(tilt_deg) / GRAVITY_MPS2 - self._tilt_rad
        frequency_rad_s = math.tau * model.suspension_hz
        rate_rad_s = self._tilt_rate_rad_s + frequency_rad_s**2 * error_rad * dt_s
        damping = 1 + 2 * model.suspension_damping * frequency_rad_s * dt_s
        self._tilt_rate_rad_s = rate_rad_s / damping
        self._tilt_rad = self._tilt_rad + self._tilt_rate_rad_s * dt_s

    def integrate_motion(
        self, speed_mps: float, steering_rad: float, forward_mps2: float, dt_s: float
    ) -> float:
        """Advance by `dt_s` at `speed_mps` and `steering_rad`, with `forward_mps2` from the pedals.

        Returns the speed that is left after the drag of cornering, which never reverses it.
        """
        substep_count = math.ceil(dt_s / MAX_SUBSTEP_S)
        substep_s = dt_s / substep_count
        for _ in range(substep_count):
            drag_mps2, left_mps2 = self._integrate_slip(
                speed_mps, steering_rad, forward_mps2, substep_s
            )
            self._integrate_tilt(forward_mps2 + drag_mps2, left_mps2, substep_s)
            change_mps = (drag_mps2 + self._lateral_mps * self.yaw_rate_rad_s) * substep_s
            speed_mps = speed_mps + change_mps if (speed_mps + change_mps) * speed_mps > 0 else 0.0
        return speed_mps
