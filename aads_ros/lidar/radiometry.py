"""The intensity of a return, and the probability that it is detected."""

import numpy as np

from aads_ros.arrays import Float32Array, FloatArray, Int64Array
from aads_ros.kernels import inline
from aads_ros.sensors.lidar_model import GAIN_RANGES_M, LidarModel

DARK_REFLECTANCE = np.float32(0.1)  # at which `dark_range_m` is specified
MIN_REFLECTANCE = np.float32(0.02)  # a recorded intensity of 0 was still a return
MIN_COSINE = np.float32(0.02)
MAX_SQUARED_POWER = np.float32(1e6)  # avoids overflow
GAIN_STEPS = 256
GAIN_STEPS_PER_M = np.float32(4)
COSINE_STEPS = 256


def compute_gain_table(model: LidarModel) -> Float32Array:
    """Return the gain [R, `GAIN_STEPS`] of each beam of `model` by range."""
    if not model.gain or model.table:
        return np.ones((1 if model.table else len(model.elevation_deg), GAIN_STEPS), np.float32)
    ranges_m = (np.arange(GAIN_STEPS) + 0.5) / GAIN_STEPS_PER_M
    return np.array([np.interp(ranges_m, GAIN_RANGES_M, row) for row in model.gain], np.float32)


def find_gain_steps(range_m: FloatArray) -> Int64Array:
    """Return the column of the gain table for each `range_m`; the last serves all beyond it."""
    return np.minimum(range_m * GAIN_STEPS_PER_M, GAIN_STEPS - 1).astype(np.int64)


def compute_incidence_factor(cosine: FloatArray, model: LidarModel) -> Float32Array:
    """Return the intensity at each `cosine` of incidence, relative to normal incidence."""
    return np.asarray(np.maximum(cosine, MIN_COSINE) ** model.incidence_exponent, np.float32)


@inline
def compute_detection_probability[Values: (np.float32, FloatArray)](
    reflectance: Values, cosine: Values, range_m: Values, dark_range_m: float | np.float32
) -> Values:
    """Return a smooth threshold of the power that a Lambertian target returns from `range_m`.

    It is 0.5 for `DARK_REFLECTANCE` at normal incidence at `dark_range_m`.
    """
    lambert = np.maximum(reflectance, MIN_REFLECTANCE) * np.maximum(cosine, MIN_COSINE)
    power = lambert / (DARK_REFLECTANCE * range_m * range_m) * dark_range_m * dark_range_m
    squared = np.minimum(power * power, MAX_SQUARED_POWER)
    return squared * squared / (np.float32(1) + squared * squared)
