"""When a spinning LiDAR that moves during its sweep faces a point, and where it then sees it.

The sweep frame is the sensor's at the middle of the sweep, rotated and mirrored so that the head
then faces x and rotates towards y. Time is in revolutions from that instant, from -0.5 to 0.5.
`rho` is the distance from the axis of rotation.
"""

import math

import numpy as np

from aads_ros.arrays import Float64Array
from aads_ros.geometry import make_pose_from_rpy
from aads_ros.kernels import inline
from aads_ros.raster.vector_math import F32, Float3
from aads_ros.sensors.lidar_model import LidarModel

TURNS_PER_RADIAN = F32(1 / (2 * math.pi))
FIRING_TIME_ITERATIONS = 2
ARCTANGENT_CURVATURE = F32(0.32)  # atan(t) is about t / (1 + this t^2)
# The sensor's translation and rotation vector in one revolution, in the sweep frame: six values.
SweepMotion = tuple[F32, ...]


def compute_sensor_from_sweep(model: LidarModel) -> Float64Array:
    """Return the pose [4, 4] of the sweep frame in the frame of a sensor of `model`."""
    rotation = make_pose_from_rpy((0, 0, 0), (0, 0, np.radians(model.start_azimuth_deg + 180)))
    return np.asarray(rotation * (1, np.sign(model.revolution_rad), 1, 1))


def compute_sweep_motion(
    sweep_from_start: Float64Array, sweep_from_end: Float64Array
) -> SweepMotion:
    """Return the motion between the poses `sweep_from_start` and `sweep_from_end`."""
    translation = sweep_from_end[:3, 3] - sweep_from_start[:3, 3]
    matrix = sweep_from_end[:3, :3] @ sweep_from_start[:3, :3].T
    rotation = (matrix - matrix.T)[(2, 0, 1), (1, 2, 0)] / 2  # the angle is small
    return tuple(F32(value) for value in (*translation, *rotation))


@inline
def compute_azimuth_turns(x: F32, y: F32) -> F32:
    """Return atan2(`y`, `x`) in revolutions, by a polynomial (Abramowitz and Stegun, 4.4.47)."""
    ratio = min(abs(x), abs(y)) / max(abs(x), abs(y), F32(1e-9))
    square = ratio * ratio
    series = F32(0.1801410) + square * (F32(-0.0851330) + square * F32(0.0208351))
    turns = ratio * (F32(0.9998660) + square * (F32(-0.3302995) + square * series))
    turns *= TURNS_PER_RADIAN
    turns = F32(0.25) - turns if abs(y) > abs(x) else turns
    turns = F32(0.5) - turns if x < 0 else turns
    return -turns if y < 0 else turns


@inline
def rotate_by_motion(x: F32, y: F32, z: F32, motion: SweepMotion, time: F32) -> Float3:
    """Rotate the vector (`x`, `y`, `z`) by the small rotation of `motion` in `time`."""
    roll, pitch, yaw = motion[3] * time, motion[4] * time, motion[5] * time
    cos = F32(1) - F32(0.5) * yaw * yaw
    return cos * x - yaw * y + pitch * z, cos * y + yaw * x - roll * z, z + roll * y - pitch * x


@inline
def solve_firing_time(x: F32, y: F32, z: F32, azimuth: F32, motion: SweepMotion) -> Float3:
    """Return time, 1 / rho and z / rho when the head faces (`x`, `y`, `z`), by iteration.

    `azimuth` is the point's in the sweep frame, in revolutions.
    """
    time, u, v, w = azimuth, x, y, z
    for _ in range(FIRING_TIME_ITERATIONS):
        u, v, w = x - motion[0] * time, y - motion[1] * time, z - motion[2] * time
        u, v, w = rotate_by_motion(u, v, w, motion, -time)
        tangent = (x * v - y * u) / max(x * u + y * v, F32(1e-6))
        tangent = min(max(tangent, F32(-1)), F32(1))
        denominator = F32(1) + ARCTANGENT_CURVATURE * tangent * tangent
        time = azimuth + tangent * TURNS_PER_RADIAN / denominator
    inverse_rho = F32(1) / math.sqrt(u * u + v * v + F32(1e-6))
    return time, inverse_rho, w * inverse_rho
