"""The size of a correction to a sensor's extrinsics and clock, and the warning for a large one."""

import numpy as np

from aads_ros.arrays import Float64Array

# Meters, degrees and seconds, beyond which a correction is reported.
REPORTED_ERROR = np.array([0.15, 1.0, 0.03])


def measure_calibration_error(pose_delta: Float64Array, clock_offset_s: float) -> Float64Array:
    """The magnitudes [3] of `pose_delta` [6] and `clock_offset_s`: meters, degrees and seconds."""
    translation_m, rotation_rad = np.linalg.norm(pose_delta.reshape(2, 3), axis=1)
    return np.array([translation_m, np.degrees(rotation_rad), abs(clock_offset_s)])


def describe_calibration_error(sensor_name: str, reference: str, error: Float64Array) -> str:
    """The warning that `sensor_name` disagrees with the sensor `reference` by `error` [3]."""
    meters, degrees, seconds = error
    return (
        f"{sensor_name}: its calibration disagrees with {reference} by {meters:.2f} m, "
        f"{degrees:.1f} degrees and {seconds * 1e3:.0f} ms. The scene uses the estimate; "
        "check the extrinsic and the clock."
    )
