"""The model of a recorded LiDAR, from a few of a capture's sweeps."""

import numpy as np

from aads_ros.arrays import Int64Array, RecordArray
from aads_ros.captures.model import Capture
from aads_ros.geometry import Trajectory, transform_points
from aads_ros.lidar.estimation.beam_geometry import NoBeamsError, fit_beams, undo_deskewing
from aads_ros.lidar.estimation.beam_response import (
    collect_intensity_samples,
    fit_intensity_response,
    fit_range_offsets,
)
from aads_ros.lidar.estimation.firing_grid import fit_firing_grid
from aads_ros.lidar.estimation.point_times import restore_point_times
from aads_ros.lidar.range_image import project_by_beams
from aads_ros.sensors.lidar_model import LidarModel

SITE_COUNT = 4  # along the drive
SWEEP_OFFSETS_M = (0.0, 0.9, 2.3)  # at each site, so that other beams see the same ground
STANDSTILL_TRAVEL_M = 1e-2  # is added over the drive, so that distances always increase


def _select_frames(frames: RecordArray, path: Trajectory | None) -> Int64Array:
    """Return indices [sites, offsets] into `frames`, spaced by distance if `path` is known."""
    travel_m = np.arange(len(frames), dtype=float)
    if path is not None:
        travel_m = np.interp(frames["stamp_ns"], path.stamps_ns, path.distances_m)
        travel_m += np.linspace(0, STANDSTILL_TRAVEL_M, len(frames))
    scale = min((travel_m[-1] - travel_m[0]) / SWEEP_OFFSETS_M[-1] / 2, 1)
    offsets_m = np.array(SWEEP_OFFSETS_M) * scale
    sites_m = np.linspace(travel_m[0], travel_m[-1] - offsets_m[-1], SITE_COUNT)
    indices = np.interp(sites_m[:, None] + offsets_m, travel_m, np.arange(len(frames)))
    return np.rint(indices).astype(int)


def fit_lidar(capture: Capture, name: str, map_from_sensor: Trajectory | None) -> LidarModel:
    """Fit beams, timing and noise of the LiDAR `name`; with `map_from_sensor`, intensity too."""
    stream = capture.sweeps[name]
    frames = stream.present
    if name in capture.merged:
        raise NoBeamsError("the clouds are merged from several sensors")
    if not len(frames):
        raise NoBeamsError("there are no sweeps")
    if map_from_sensor is not None:
        stream = restore_point_times(stream, map_from_sensor)
    indices = _select_frames(frames, map_from_sensor)
    stamps_ns = {int(index): int(frames["stamp_ns"][index]) for index in indices.flat}
    sweeps = {
        index: undo_deskewing(stream.read(int(frames["number"][index])), map_from_sensor, stamp_ns)
        for index, stamp_ns in stamps_ns.items()
    }
    sweeps = {index: sweep for index, sweep in sweeps.items() if len(sweep.xyz)}
    if not sweeps:
        raise NoBeamsError("the sweeps are empty")
    one_per_site = list(sweeps.values())[:: max(len(sweeps) // SITE_COUNT, 1)]
    prior = next(lidar.model for lidar in capture.rig.lidars if lidar.name == name)
    model = fit_firing_grid(one_per_site, fit_beams(one_per_site, prior))
    images = [project_by_beams(sweep.xyz, sweep.intensity, model) for sweep in one_per_site]
    model = fit_range_offsets(images, model)
    if map_from_sensor is None:
        return model
    samples = []
    for index, sweep in sweeps.items():
        deskewed = sweep.deskew_points(map_from_sensor, stamps_ns[index])
        in_map = transform_points(map_from_sensor.interpolate_pose(stamps_ns[index]), deskewed)
        image = project_by_beams(sweep.xyz, sweep.intensity, model)
        samples.append(collect_intensity_samples(image, in_map))
    return fit_intensity_response(samples, model)
