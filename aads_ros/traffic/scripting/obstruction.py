"""Whether an obstacle that stops a scripted agent changes what the ego has to handle."""

from typing import NamedTuple

import numpy as np

from aads_ros.arrays import Float64Array

MIN_DEPARTURE_SLOPE = 0.5  # lateral metres per longitudinal metre of an agent that leaves the road


class EgoCorridor(NamedTuple):
    """The Frenet rectangle in which an agent's centre can meet the ego on its way to the goal."""

    start_m: float
    end_m: float
    right_m: float
    left_m: float

    def compute_lateral_distance_m(self, left_m: Float64Array | float) -> Float64Array:
        """Return the distance of lateral offsets `left_m` outside the corridor; negative inside."""
        return np.asarray(np.maximum(self.right_m - left_m, left_m - self.left_m))


def is_encounter_over(
    remaining_path: Float64Array, corridor: EgoCorridor, was_in_corridor: bool, was_ahead: bool
) -> bool:
    """Return whether the lost `remaining_path` [N, 2] (along, left) of a script is irrelevant.

    It is if it lies beyond the `corridor`; or starts behind it, for an agent that `was_ahead`, and
    does not approach sideways; or stays beside it, for one that `was_in_corridor` or heads away.
    """
    along_m, left_m = remaining_path.T
    lateral_m = corridor.compute_lateral_distance_m(left_m)
    stays_beside = lateral_m.min() > 0
    departs = lateral_m[-1] - lateral_m[0] > MIN_DEPARTURE_SLOPE * np.ptp(along_m)
    is_passed = was_ahead and along_m[0] < corridor.start_m
    return bool(
        along_m.min() > corridor.end_m
        or (along_m.max() < corridor.start_m and was_ahead)
        or (is_passed and not np.ptp(left_m).round(3))
        or (stays_beside and (was_in_corridor or departs))
    )
