"""A generated circular highway, for traffic that never leaves the map."""

import numpy as np

from aads_ros.maps.road import Lane, RoadMap

LANE_WIDTH_M, SECTION_LENGTH_M = 3.5, 500.0
MIN_SECTION_COUNT = 4


def make_ring_road(length_m: float, lane_count: int, limit_mps: float) -> RoadMap:
    """Build `lane_count` anticlockwise lanes about the origin, of mean circumference `length_m`.

    Each section's lanes are listed from the right, and have the speed limit `limit_mps`.
    """
    section_count, road = max(round(length_m / SECTION_LENGTH_M), MIN_SECTION_COUNT), RoadMap()
    radii_m = length_m / (2 * np.pi) + (lane_count / 2 - np.arange(lane_count + 1)) * LANE_WIDTH_M
    fractions = np.linspace(0, 1, int(length_m / section_count) + 2)
    for section in range(section_count):
        angles_rad = (section + fractions) * 2 * np.pi / section_count
        arc = np.column_stack([np.cos(angles_rad), np.sin(angles_rad), np.zeros(len(angles_rad))])
        for column in range(lane_count):
            index = len(road.lanes)
            lane = Lane(
                id=index,
                kind="highway",
                left=radii_m[column + 1] * arc,
                right=radii_m[column] * arc,
                speed_limit_mps=limit_mps,
                successors=[(index + lane_count) % (section_count * lane_count)],
                change_left=index + 1 if column < lane_count - 1 else None,
                change_right=index - 1 if column else None,
            )
            road.lanes.append(lane)
    return road
