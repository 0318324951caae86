"""A stand-in model for a LiDAR whose whole sweeps do not lie on the cones of its beams."""

from contextlib import suppress

import numpy as np

from aads_ros.captures.model import Stream, Sweep, sample_frames
from aads_ros.geometry import Trajectory
from aads_ros.lidar.cones import MIN_SEARCH_RHO_M, project_to_cone_plane
from aads_ros.lidar.estimation.beam_geometry import NoBeamsError, fit_beams, undo_deskewing
from aads_ros.sensors.lidar_model import LidarModel

SWEEP_COUNT = 8
SECTOR_FRACTION = 0.2  # of a compensated sweep's points, those that were moved least
COLUMNS_PER_BEAM, MIN_BEAM_COUNT, MAX_BEAM_COUNT = 32, 4, 128
RETURN_FRACTION = 0.9  # of a street scene's rays
MAX_ELEVATION_DEG, MIN_COLUMN_COUNT, MAX_COLUMN_COUNT = 89, 16, 15_000


def _select_least_compensated(sweep: Sweep, map_from_sensor: Trajectory, stamp_ns: int) -> Sweep:
    """Return the raw points of `sweep` that were fired nearest to the time of its frame."""
    delays_s = np.abs(sweep.time_s - (sweep.deskewed_to_s or 0))
    is_kept = delays_s <= np.quantile(delays_s, SECTOR_FRACTION)
    xyz = undo_deskewing(sweep, map_from_sensor, stamp_ns).xyz
    return Sweep(xyz[is_kept], sweep.intensity[is_kept], sweep.time_s[is_kept])


def _match_point_density(sweeps: list[Sweep], prior: LidarModel) -> LidarModel:
    """Return `prior` with as many returns as `sweeps`, at the quantiles of their elevations."""
    inverse_rho, slope = project_to_cone_plane(np.concatenate([sweep.xyz for sweep in sweeps]))
    if not len(slope := slope[inverse_rho < 1 / MIN_SEARCH_RHO_M]):
        return prior
    ray_count = len(inverse_rho) / len(sweeps) / RETURN_FRACTION
    beam_count = int(np.clip(np.sqrt(ray_count / COLUMNS_PER_BEAM), MIN_BEAM_COUNT, MAX_BEAM_COUNT))
    slopes = np.quantile(slope, (np.arange(beam_count) + 0.5) / beam_count)
    elevations_deg = np.degrees(np.arctan(slopes)).clip(-MAX_ELEVATION_DEG, MAX_ELEVATION_DEG)
    elevations_deg = np.unique(elevations_deg.round(2))
    column_count = np.clip(ray_count / len(elevations_deg), MIN_COLUMN_COUNT, MAX_COLUMN_COUNT)
    changes = {"elevation_deg": elevations_deg.tolist(), "columns": int(column_count)}
    return LidarModel.model_validate(prior.model_dump() | changes)


def approximate_lidar(
    stream: Stream[Sweep], map_from_sensor: Trajectory, prior: LidarModel
) -> LidarModel:
    """Return a model like the sensor of `stream`. `prior`, without per-beam fields, has the rest.

    Where poses are too coarse to undo a compensation, the sector that it moved least still shows
    the beams. Any other cloud gets beams that match its number of points and their elevations.
    """
    sweeps = {
        int(frame["stamp_ns"]): sweep
        for frame in sample_frames(stream.present, map_from_sensor, SWEEP_COUNT)
        if len((sweep := stream.read(int(frame["number"]))).xyz)
    }
    if not sweeps:
        return prior
    if all(sweep.deskewed_to_s is not None for sweep in sweeps.values()):
        sectors = [_select_least_compensated(s, map_from_sensor, t) for t, s in sweeps.items()]
        with suppress(NoBeamsError):
            model = fit_beams(sectors, prior)
            return model.model_copy(update={"field_of_view_deg": prior.field_of_view_deg})
    return _match_point_density(list(sweeps.values()), prior)
