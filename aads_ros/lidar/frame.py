"""One simulated LiDAR sweep."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from aads_ros.arrays import (
    Float32Array,
    Float64Array,
    Int32Array,
    Int64Array,
    UInt8Array,
    UInt16Array,
)


@dataclass(frozen=True, eq=False)
class LidarFrame:
    """The returns of one sweep, in firing order."""

    stamp_ns: int  # the start of the sweep
    xyz: Float32Array  # [N, 3], in the sensor's frame at each point's time, or deskewed
    intensity: Float32Array  # [N], 0 to 1
    ring: UInt16Array  # [N], 0 for the lowest beam
    time: Float32Array  # [N], seconds after the stamp
    semantic: UInt8Array  # [N], `Category`
    instance: Int32Array  # [N], the agent's id or 0
    map_from_sensor: Float64Array  # [4, 4], at the stamp

    def point_counts(self, ids: ArrayLike) -> Int64Array:
        """Return the number of returns from each of the agents with `ids`."""
        instances = np.sort(self.instance[self.instance > 0])
        return np.asarray(
            np.searchsorted(instances, ids, "right") - np.searchsorted(instances, ids)
        )
