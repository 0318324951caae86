"""Decimation of long uniform lanes, so that a large network fits in the CPU cache."""

import numpy as np

from aads_ros.arrays import RecordArray
from aads_ros.traffic.records import POINT

DECIMATED_STEP_M, MIN_LENGTH_M = 10.0, 60.0
# A lane is decimated only if its curvature, and the range of each field, stay under these.
MAX_CURVATURE_PER_M = 0.003
MAX_VARIATION = {
    "curvature": 0.001,
    "half_width_m": 0.02,
    "clearance_m": 0.02,
    "passing_offset_m": 0.05,
}


def decimate_points(lanes: RecordArray, points: RecordArray) -> RecordArray:
    """Return the POINT records `points` with uniform lanes resampled; `lanes` are re-indexed."""
    parts = []
    for lane in lanes:
        part = points[lane["first_point"] : lane["first_point"] + lane["point_count"]]
        is_long_and_straight = (
            lane["length_m"] > MIN_LENGTH_M
            and np.abs(part["curvature"]).max() < MAX_CURVATURE_PER_M
        )
        if is_long_and_straight and all(
            np.ptp(part[name]) < limit for name, limit in MAX_VARIATION.items()
        ):
            positions = np.linspace(0, len(part) - 1, int(lane["length_m"] / DECIMATED_STEP_M) + 2)
            dense, part = part, np.zeros(len(positions), POINT)
            for name in POINT.names or ():
                part[name] = np.interp(positions, np.arange(len(dense)), dense[name])
        parts.append(part)
    counts = np.array([len(part) for part in parts])
    lanes["first_point"], lanes["point_count"] = np.cumsum(counts) - counts, counts
    lanes["step_m"] = lanes["length_m"] / (counts - 1)
    return np.concatenate(parts, dtype=POINT)
