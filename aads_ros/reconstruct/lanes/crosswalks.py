"""Detect zebra crossings from road paint."""

from collections.abc import Iterator

import numpy as np

from aads_ros.arrays import Float64Array
from aads_ros.maps.polyline import FrenetFrame, find_runs
from aads_ros.reconstruct.lanes.strips import STATION_SPACING_M
from aads_ros.reconstruct.lanes.survey import GroundSurvey

PROBE_OFFSETS_M, PROBE_RADIUS_M = np.arange(-1.0, 2.1), 0.8  # left of the driven line
MIN_PAINT_FRACTION, MIN_STATION_COUNT = 0.15, 3
SPAN_OFFSETS_M = np.arange(-15.0, 15.0, 0.25)  # where the road's edges are searched for
HALF_WIDTH_M, OVERHANG_M = 1.5, 0.5


def find_crosswalks(
    frenet_frame: FrenetFrame, survey: GroundSurvey
) -> Iterator[tuple[Float64Array, Float64Array]]:
    """Yield left and right bounds [2, 2] across the road wherever `frenet_frame` crosses paint."""
    along_m = np.arange(0.0, frenet_frame.length_m, STATION_SPACING_M)
    probes = frenet_frame.to_cartesian(along_m[:, None], PROBE_OFFSETS_M)
    paint_fraction = survey.compute_paint_fraction(probes, PROBE_RADIUS_M).min(axis=1)
    for run in find_runs(paint_fraction > MIN_PAINT_FRACTION):
        center_m = along_m[run].mean()
        is_road = survey.ground.road_at(frenet_frame.to_cartesian(center_m, SPAN_OFFSETS_M))
        for span in find_runs(is_road):
            ends_m = SPAN_OFFSETS_M[[span.start, span.stop - 1]] + (-OVERHANG_M, OVERHANG_M)
            if ends_m[0] < 0 < ends_m[1] and run.stop - run.start >= MIN_STATION_COUNT:
                yield (
                    frenet_frame.to_cartesian(center_m - HALF_WIDTH_M, ends_m),
                    frenet_frame.to_cartesian(center_m + HALF_WIDTH_M, ends_m),
                )
