"""Classifies a static object by the size and profile of its points."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aads_ros.arrays import FloatArray
from aads_ros.labels import Category, Source
from aads_ros.reconstruct.road_users.box_fitting import classify_by_size, compute_robust_bounds


class SizeRange(NamedTuple):
    """Open intervals of length, width and height, in metres."""

    length_m: tuple[float, float] = (0.0, np.inf)
    width_m: tuple[float, float] = (0.0, np.inf)
    height_m: tuple[float, float] = (0.0, np.inf)

    def contains_size(self, size: FloatArray) -> bool:
        """Return whether `size` (length, width, height) lies within all three intervals."""
        return all(low < value < high for value, (low, high) in zip(size, self, strict=True))


# Feature extraction.
LOWER_BODY_FRACTION = 0.45  # of the height
END_LENGTH_M = 0.45
EDGE_TOLERANCE_M = 0.28
END_HEIGHT_PERCENTILE = 95

MAX_BASE_M = 0.6  # a road user stands on the ground
MIN_EDGE_FRACTION = 0.6  # and is hollow to a LiDAR, unlike a bush
VEHICLE_SPEED_MPS = 10.0  # rules out pedestrians in `classify_by_size`

TRUCK = SizeRange(length_m=(5.0, 19.0), width_m=(2.0, 3.0), height_m=(2.7, 4.1))
MIN_TRUCK_EDGE_FRACTION = 0.75
MIN_TRUCK_END_RATIO = 0.5

# A car or van, seen at least partly from the side.
PARTIAL_CAR = SizeRange(length_m=(0.0, 7.0), width_m=(1.0, 2.4), height_m=(1.15, np.inf))
MIN_CAR_HALF_PERIMETER_M = 3.3
MAX_CAR_HEIGHT_M = 2.1
MAX_VAN_HEIGHT_PER_LENGTH = 0.52  # a long van may be taller than a car
MAX_PARTIAL_CAR_END_RATIO = 0.75
WHOLE_CAR = SizeRange(length_m=(3.2, np.inf), width_m=(1.4, np.inf), height_m=(1.25, np.inf))
MAX_WHOLE_CAR_END_RATIO = 0.72
VAN = SizeRange(width_m=(1.6, np.inf), height_m=(1.85, np.inf))
MAX_VAN_END_RATIO = 0.9

END_ON_CAR = SizeRange(length_m=(0.4, np.inf), width_m=(1.4, 2.2), height_m=(1.2, MAX_CAR_HEIGHT_M))
MAX_END_ON_CAR_END_RATIO = 0.85
PEDESTRIAN = SizeRange(length_m=(0.35, 0.9), width_m=(0.25, 0.9), height_m=(1.45, 2.0))
BICYCLE = SizeRange(length_m=(1.45, 2.3), width_m=(0.3, 0.9), height_m=(0.9, 1.35))


@dataclass(frozen=True)
class ShapeFeatures:
    """The shape features that distinguish a vehicle from a hedge or a wall."""

    size: FloatArray  # observed length, width and height
    edge_fraction: float  # of the lower points, on the sides of the box
    end_height_ratio: float  # height of the lower end / total height; a bonnet makes it small
    base_m: float  # the height of the lowest points

    @classmethod
    def from_points(cls, points: FloatArray) -> "ShapeFeatures":
        """Measure the features of `points` [N, 3], given in the axes of their box."""
        low, high = compute_robust_bounds(points)
        lower = points[points[:, 2] <= low[2] + LOWER_BODY_FRACTION * (high[2] - low[2]), :2]
        edge_distance_m = np.minimum(lower - low[:2], high[:2] - lower).min(axis=1)
        ends = (points[:, 0] <= low[0] + END_LENGTH_M, points[:, 0] >= high[0] - END_LENGTH_M)
        end_heights_m = [np.percentile(points[end, 2], END_HEIGHT_PERCENTILE) for end in ends]
        return cls(
            size=np.append((high - low)[:2], high[2]),
            edge_fraction=float((edge_distance_m < EDGE_TOLERANCE_M).mean()),
            end_height_ratio=min(end_heights_m) / high[2],
            base_m=float(low[2]),
        )


def _has_car_size(size: FloatArray) -> bool:
    """Return whether `size` (length, width, height) fits a car or van seen from the side."""
    length, width, height = size
    return bool(
        PARTIAL_CAR.contains_size(size)
        and width <= length
        and length + width > MIN_CAR_HALF_PERIMETER_M
        and height < max(MAX_CAR_HEIGHT_M, MAX_VAN_HEIGHT_PER_LENGTH * length)
    )


def classify_shape(features: ShapeFeatures) -> tuple[Category, Source] | None:
    """Return the category and confidence of a road user with `features`, or None if it is not one.

    Only a whole car or van is `ESTIMATED`. Every other match is `DOUBTFUL`.
    """
    size, end_ratio = features.size, features.end_height_ratio
    if features.base_m > MAX_BASE_M or features.edge_fraction < MIN_EDGE_FRACTION:
        return None
    vehicle_category = classify_by_size(size, VEHICLE_SPEED_MPS)
    if TRUCK.contains_size(size):
        if features.edge_fraction > MIN_TRUCK_EDGE_FRACTION and end_ratio > MIN_TRUCK_END_RATIO:
            return vehicle_category, Source.DOUBTFUL
    elif _has_car_size(size):
        if WHOLE_CAR.contains_size(size) and end_ratio < MAX_WHOLE_CAR_END_RATIO:
            return vehicle_category, Source.ESTIMATED
        if end_ratio < (
            MAX_VAN_END_RATIO if VAN.contains_size(size) else MAX_PARTIAL_CAR_END_RATIO
        ):
            return vehicle_category, Source.DOUBTFUL
    elif END_ON_CAR.contains_size(size) and size[0] < size[1]:
        if end_ratio < MAX_END_ON_CAR_END_RATIO:
            return Category.CAR, Source.DOUBTFUL
    elif PEDESTRIAN.contains_size(size):
        return Category.PEDESTRIAN, Source.DOUBTFUL
    elif BICYCLE.contains_size(size):
        return Category.BICYCLE, Source.DOUBTFUL
    return None
