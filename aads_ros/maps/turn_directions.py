"""Finds the lanes of junctions, and the direction in which each turns."""

import numpy as np
import shapely

from aads_ros.geometry import wrap_angle
from aads_ros.maps.road import Lane, RoadMap

MIN_OVERLAP_WIDTH_M = 1.0  # neighbors' bounds may overlap by less
MAX_HEIGHT_DIFFERENCE_M = 2.5  # more is an overpass
MIN_TURN_RAD = np.radians(30)


def _classify_turn(lane: Lane) -> str:
    """Return "left", "right" or "straight", from the total change of heading along `lane`."""
    steps = np.diff(lane.centerline, axis=0)
    turn_rad = wrap_angle(np.diff(np.arctan2(steps[:, 1], steps[:, 0]))).sum()
    return "straight" if abs(turn_rad) < MIN_TURN_RAD else "left" if turn_rad > 0 else "right"


def _get_height_m(lane: Lane, point: shapely.Point) -> float:
    """Return the height of the centerline of `lane` where it is nearest to `point`."""
    centerline = lane.centerline
    return float(centerline[np.hypot(*(centerline[:, :2] - (point.x, point.y)).T).argmin(), 2])


def find_turn_directions(road: RoadMap) -> dict[int, str]:
    """Return the turn direction of each lane of `road` that crosses, leaves or joins another.

    Such lanes overlap at the same height. The keys are the lanes' ids.
    """
    lanes = road.filter_lanes(["road"])
    outlines = [shapely.Polygon(np.r_[lane.left, lane.right[::-1]][:, :2]) for lane in lanes]
    cores = shapely.buffer(shapely.make_valid(outlines), -MIN_OVERLAP_WIDTH_M / 2)
    directions = {}
    for index, other in shapely.STRtree(cores).query(cores, "intersects").T if lanes else ():
        if lanes[index].id != lanes[other].id:
            point = shapely.intersection(cores[index], cores[other]).representative_point()
            heights_m = [_get_height_m(lanes[each], point) for each in (index, other)]
            if np.ptp(heights_m) < MAX_HEIGHT_DIFFERENCE_M:
                directions[lanes[index].id] = _classify_turn(lanes[index])
    return directions
