"""What GNSS fixes say about a path: its georeference and its speed."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from aads_ros.arrays import Float64Array, Int64Array, RecordArray
from aads_ros.geometry import SECOND_NS, GeoReference, Trajectory

# `geodetic` is latitude, longitude and altitude.
FIX = np.dtype([("stamp_ns", "<i8"), ("geodetic", "<f8", 3)])
MIN_SPREAD_M = 2.0  # standard deviation of the positions
SPEED_BASELINE_NS, MAX_BASELINE_NS = SECOND_NS, 5 * SECOND_NS // 2  # between two fixes
SPEED_FILTER_NS = 4 * SECOND_NS  # a median over this time ignores a jump of the fixes
# Another speed agrees to within their sum: m/s, a fraction of the speed, and median deviations.
SPEED_TOLERANCE_MPS, SPEED_TOLERANCE_FRACTION, SPEED_TOLERANCE_DEVIATIONS = 1.5, 0.1, 4.0


class SpeedProfile(NamedTuple):
    """Horizontal speeds [N] at `stamps_ns` [N], and their median absolute deviation."""

    stamps_ns: Int64Array
    speeds_mps: Float64Array
    deviation_mps: float = 0.0

    @classmethod
    def from_fixes(cls, fixes: RecordArray) -> "SpeedProfile":
        """Measure the speeds between `FIX` records `fixes` that are `SPEED_BASELINE_NS` apart."""
        # A receiver without a signal may repeat its last position.
        fixes = fixes[np.diff(fixes["geodetic"][:, :2], axis=0, prepend=np.inf).any(axis=1)]
        stamps_ns = np.append(fixes["stamp_ns"], np.iinfo(np.int64).max // 2)
        later = np.searchsorted(stamps_ns, stamps_ns[:-1] + SPEED_BASELINE_NS * 9 // 10)
        earlier = np.flatnonzero(stamps_ns[later] - stamps_ns[:-1] < MAX_BASELINE_NS)
        if not len(earlier):
            return cls(np.zeros(0, np.int64), np.zeros(0))
        later, geodetic = later[earlier], fixes["geodetic"]
        positions = GeoReference(*geodetic[0].tolist()).to_map(geodetic)[:, :2]
        spans_ns = stamps_ns[later] - stamps_ns[earlier]
        speeds = (
            np.linalg.norm(positions[later] - positions[earlier], axis=1) * SECOND_NS / spans_ns
        )
        half_window = round(SPEED_FILTER_NS / 2 / np.median(np.diff(stamps_ns[:-1])))
        filtered = median_filter(speeds, 2 * half_window + 1, mode="nearest")
        deviation_mps = float(np.median(np.abs(speeds - filtered)))
        return cls(stamps_ns[earlier] + spans_ns // 2, filtered, deviation_mps)

    def interpolate_speed(self, stamp_ns: int) -> tuple[float, float]:
        """Return the speed at `stamp_ns` and its tolerance, which is infinite without fixes."""
        index = int(np.searchsorted(self.stamps_ns, stamp_ns))
        near = slice(max(index - 1, 0), index + 1)
        offsets_ns = self.stamps_ns[near] - stamp_ns
        if np.abs(offsets_ns).min(initial=MAX_BASELINE_NS) > SPEED_BASELINE_NS:
            return 0.0, np.inf
        speed_mps = float(np.interp(0, offsets_ns, self.speeds_mps[near]))
        noise_mps = SPEED_TOLERANCE_DEVIATIONS * self.deviation_mps
        return speed_mps, SPEED_TOLERANCE_MPS + SPEED_TOLERANCE_FRACTION * speed_mps + noise_mps


def fit_georeference(path: Trajectory, fixes: RecordArray) -> GeoReference | None:
    """Fit `path` rigidly in the plane to the `FIX` records `fixes`, by Procrustes analysis.

    Returns None if the fixes during `path` spread too little to give a heading.
    """
    fixes = fixes[
        (fixes["stamp_ns"] >= path.stamps_ns[0]) & (fixes["stamp_ns"] <= path.stamps_ns[-1])
    ]
    if len(fixes) < 2:
        return None
    mean_geodetic = fixes["geodetic"].mean(axis=0).tolist()
    east_north = GeoReference(*mean_geodetic).to_map(fixes["geodetic"]) @ (1, 1j, 0)
    positions = path.interpolate_pose(fixes["stamp_ns"])[:, :3, 3]
    map_xy = (positions - positions.mean(axis=0)) @ (1, 1j, 0)
    if min(east_north.std(), map_xy.std()) < MIN_SPREAD_M:
        return None
    heading_rad = float(np.angle(np.vdot(map_xy, east_north)))
    x, y, z = positions.mean(axis=0).tolist()
    return GeoReference(
        mean_geodetic[0], mean_geodetic[1], mean_geodetic[2], heading_rad, (x, y, z)
    )
