"""Measurement models of the IMU, GNSS receiver and wheels. Noise is a hash of seed and stamp."""

import math
from dataclasses import dataclass, replace

import numpy as np

from aads_ros.arrays import Float64Array
from aads_ros.ego.state import EgoState
from aads_ros.ego.vehicle import GnssModel, ImuModel, WheelModel
from aads_ros.geometry import SECOND_NS, make_pose_from_rpy
from aads_ros.kernels import make_noise_key

GRAVITY_MPS2 = 9.80665


def _sample_noise(count: int, *key: int | str) -> Float64Array:
    """Return `count` standard normal values that depend only on `key`."""
    return np.random.default_rng(make_noise_key(*key)).standard_normal(count)


@dataclass(frozen=True)
class ImuReading:
    """A sample in the IMU's frame: `turn_rate` in rad/s, `specific_force` in m/s^2 (REP 145)."""

    stamp_ns: int
    east_north_up_from_imu: Float64Array
    turn_rate: Float64Array
    specific_force: Float64Array


class Imu:
    """An IMU with bias and white noise. `heading_rad` is the angle from east to x in `map`."""

    def __init__(self, model: ImuModel, seed: int, heading_rad: float = 0.0) -> None:
        self._model, self._seed, self._heading_rad = model, seed, heading_rad
        self._base_from_imu = model.mount.pose
        gyro_bias, accelerometer_bias = _sample_noise(6, seed, "imu bias").reshape(2, 3)
        self._gyro_bias = gyro_bias * model.gyro_bias_rad_s
        self._accelerometer_bias = accelerometer_bias * model.accelerometer_bias_mps2

    def sample_reading(self, state: EgoState) -> ImuReading:
        """Return the reading at `state`, including the mount's centripetal acceleration."""
        model, rate = self._model, state.turn_rate
        rotation, lever_arm = self._base_from_imu[:3, :3], self._base_from_imu[:3, 3]
        noise = _sample_noise(9, self._seed, state.stamp_ns, "imu")
        gyro_noise, force_noise, rpy_noise = noise.reshape(3, 3)
        centripetal = rate * (rate @ lever_arm) - lever_arm * (rate @ rate)
        force = state.acceleration + centripetal + GRAVITY_MPS2 * state.pose[2, :3]
        rpy_rad = rpy_noise * model.orientation_noise_rad + (0, 0, self._heading_rad)
        return ImuReading(
            state.stamp_ns,
            make_pose_from_rpy((0, 0, 0), rpy_rad) @ state.pose @ self._base_from_imu,
            rate @ rotation + self._gyro_bias + gyro_noise * model.gyro_noise_rad_s,
            force @ rotation
            + self._accelerometer_bias
            + force_noise * model.accelerometer_noise_mps2,
        )


def sample_gnss_pose(model: GnssModel, state: EgoState, seed: int) -> Float64Array:
    """Return map_from_antenna [4, 4] at `state`, with the time-correlated error of `model`.

    The error interpolates between values that are drawn from `seed`, at constant variance.
    """
    knot, fraction = divmod(state.stamp_ns / SECOND_NS / model.correlation_s, 1)
    first, second = (_sample_noise(3, seed, int(knot) + offset, "gnss") for offset in (0, 1))
    error = first * math.cos(fraction * math.pi / 2) + second * math.sin(fraction * math.pi / 2)
    pose = state.pose @ model.mount.pose
    horizontal_m = model.horizontal_noise_m
    pose[:3, 3] += error * (horizontal_m, horizontal_m, model.vertical_noise_m)
    return pose


class WheelOdometer:
    """Dead reckoning from noisy wheel speed and yaw rate, in a frame at the ego's start."""

    def __init__(self, model: WheelModel, seed: int) -> None:
        self._model, self._seed = model, seed
        self._scale = 1 + model.scale_error * float(_sample_noise(1, seed, "wheel scale")[0])
        self._estimate: EgoState | None = None

    def integrate_state(self, state: EgoState) -> EgoState:
        """Return the odometry's estimate of the true `state`. Pass every state, in order."""
        model, previous, is_moving = self._model, self._estimate, state.speed_mps != 0
        speed_noise, yaw_noise = _sample_noise(2, self._seed, state.stamp_ns, "wheels")
        speed_mps = state.speed_mps * self._scale + speed_noise * model.speed_noise_mps * is_moving
        yaw_rate = state.turn_rate[2] + yaw_noise * model.yaw_rate_noise_rad_s * is_moving
        self._estimate = replace(
            state,
            pose=previous.extrapolate_to(state.stamp_ns).pose if previous else np.eye(4),
            velocity=np.array([speed_mps, 0, 0]),
            turn_rate=np.array([0, 0, yaw_rate]),
        )
        return self._estimate
