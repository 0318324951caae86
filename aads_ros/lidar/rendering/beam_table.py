"""A spinning LiDAR's beams as cones, with a lookup table from a point to the beams near it."""

from typing import NamedTuple

import numpy as np

from aads_ros.arrays import Float32Array, Float64Array, Int32Array
from aads_ros.kernels import copy_to_buffer, inline
from aads_ros.lidar.estimation.beam_geometry import get_model_cones
from aads_ros.lidar.rendering.sweep_motion import TURNS_PER_RADIAN, SweepMotion
from aads_ros.raster.vector_math import F32
from aads_ros.sensors.lidar_model import LidarModel

SLOPE_BIN_COUNT, INVERSE_RHO_BIN_COUNT = 2048, 48
INVERSE_RHO_BIN = F32(0.5 / INVERSE_RHO_BIN_COUNT)  # 1/m
SLOPE_MARGIN = 0.01
VIEW_MARGIN_COLUMNS = 2
SEAM_RHO_M = 2.5  # the nearest surface for which the overlap of the sweep's two ends is drawn
SEAM_MARGIN_RAD = 0.01
SLOPE, HEIGHT, AZIMUTH_OFFSET, PARALLAX = range(4)


class BeamTable(NamedTuple):
    """The beams of a model. A beam's cone is z = height + slope * rho."""

    cones: Float32Array  # [R, 4]; the two offsets are in columns, `PARALLAX` per unit of 1 / rho
    # [INVERSE_RHO_BIN_COUNT * SLOPE_BIN_COUNT, 2]: no beam before the first passes above a point
    # of the bin, and none from the second on passes below it.
    beam_ranges: Int32Array
    first_bin_slope: F32  # compressed
    bins_per_slope: F32
    mid_height: F32  # between the lowest beam's and the highest's
    height_spread: F32
    max_view_time: F32  # no ray in the field of view is further from mid-sweep, in revolutions
    column_count: int


@inline
def compress_slope[Slope: (F32, Float64Array)](slope: Slope) -> Slope:
    """Map `slope` monotonically into (-1, 1)."""
    return slope / (F32(1) + abs(slope))


def build_beam_table(model: LidarModel) -> BeamTable:
    """Return the beams of the spinning `model`, on the current device."""
    slope, height = get_model_cones(model).T
    columns_per_rad = model.columns / model.revolution_rad
    offsets = np.radians(model.get_beam_values("azimuth_offset_deg")) * columns_per_rad
    parallax = model.get_beam_values("horizontal_offset_m") * columns_per_rad
    mid_height = (height.max() + height.min()) / 2
    inverse_rho = (np.arange(INVERSE_RHO_BIN_COUNT) + 0.5) * INVERSE_RHO_BIN
    slopes = compress_slope(slope + (height - mid_height) * inverse_rho[:, None])
    edges = np.linspace(
        slopes.min() - SLOPE_MARGIN, slopes.max() + SLOPE_MARGIN, SLOPE_BIN_COUNT + 1
    )
    beam_ranges = np.empty((INVERSE_RHO_BIN_COUNT, SLOPE_BIN_COUNT, 2), np.int32)
    for ranges, bin_slopes in zip(beam_ranges, slopes, strict=True):  # near cones may cross
        ranges[:, 0] = np.searchsorted(np.maximum.accumulate(bin_slopes), edges[:-1])
        ranges[:, 1] = np.searchsorted(np.minimum.accumulate(bin_slopes[::-1])[::-1], edges[1:])
    azimuths = model.compute_column_azimuths()
    view_times = model.compute_sweep_fraction(azimuths[model.is_in_view(azimuths)]) - 0.5
    view_margin = (np.abs(offsets).max() + VIEW_MARGIN_COLUMNS) / model.columns
    return BeamTable(
        cones=np.c_[slope, height, offsets, parallax].astype(F32),
        beam_ranges=copy_to_buffer(beam_ranges.reshape(-1, 2)),
        first_bin_slope=F32(edges[0]),
        bins_per_slope=F32(1 / (edges[1] - edges[0])),
        mid_height=F32(mid_height),
        height_spread=F32(np.ptp(height) / 2),
        max_view_time=F32(np.abs(view_times).max(initial=0) + view_margin),
        column_count=model.columns,
    )


def compute_seam_time(beams: BeamTable, motion: SweepMotion) -> F32:
    """Return the time beyond which `beams` in `motion` may see a surface at both ends."""
    offsets = np.abs(beams.cones[:, AZIMUTH_OFFSET]) + np.abs(beams.cones[:, PARALLAX]) / SEAM_RHO_M
    overlap_rad = (abs(motion[5]) + abs(motion[1]) / SEAM_RHO_M) / 2 + SEAM_MARGIN_RAD
    return F32(0.5 - offsets.max() / beams.column_count - overlap_rad * TURNS_PER_RADIAN)
