"""The azimuths of a LiDAR whose encoder triggers it, so that every sweep fires in the same places.

Hesai's and Ouster's do. Velodyne's fire by a clock, and have no such grid.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from aads_ros.arrays import Float64Array
from aads_ros.captures.model import Sweep
from aads_ros.geometry import wrap_angle
from aads_ros.lidar.cones import assign_rings, project_to_cone_plane
from aads_ros.lidar.estimation.beam_geometry import get_model_cones
from aads_ros.sensors.lidar_model import LidarModel

POINTS_PER_BEAM = 200  # the farthest, whose azimuths depend least on the beam's origin
MIN_SWEEP_COUNT = 3
COLUMN_TOLERANCE = 0.01  # of the count that the spacing of neighboring points gives
CANDIDATE_COUNT = 5  # column counts for which the origin is fitted
MIN_COHERENCE = 0.7  # 1 if all azimuths are on the grid, and near 0 if they are random
OFFSET_STEP_M, OFFSET_TOLERANCE_M = 0.02, 1e-3  # of the search for the beams' origin


def fit_firing_grid(sweeps: Sequence[Sweep], model: LidarModel) -> LidarModel:
    """Return `model` with the exact columns and azimuths of `sweeps`, if they lie on one grid."""
    if len(sweeps) < MIN_SWEEP_COUNT:
        return model
    xyz = np.concatenate([sweep.xyz for sweep in sweeps]).astype(float)
    rings, inverse_rho = assign_rings(xyz, get_model_cones(model))[0], project_to_cone_plane(xyz)[0]
    beam_count, sample = len(model.elevation_deg), np.zeros(0, int)
    for ring in range(beam_count):
        members = np.flatnonzero(rings == ring)
        members = members[inverse_rho[members].argsort()[: len(members) // 4 + 1]]
        sample = np.append(sample, members[:: len(members) // POINTS_PER_BEAM + 1])
    rings, azimuth_rad = rings[sample], np.arctan2(xyz[sample, 1], xyz[sample, 0])
    # The azimuth changes with the beams' horizontal offset, and with that of the frame's origin.
    levers = np.array([np.ones(len(sample)), np.sin(azimuth_rad), np.cos(azimuth_rad)])
    levers *= inverse_rho[sample]

    def sum_phasors(offsets_m: Float64Array, column_count: int) -> Float64Array:
        """Each beam's sum of cosines and sines [2, R] of its points' phases on the grid."""
        phase = column_count * (azimuth_rad - offsets_m @ levers)
        return np.array([np.bincount(rings, f(phase), beam_count) for f in (np.cos, np.sin)])

    def measure_incoherence(offsets_m: Float64Array, column_count: int) -> float:
        """One minus the mean resultant length of the phases of each beam."""
        return float(1 - np.hypot(*sum_phasors(offsets_m, column_count)).sum() / len(sample))

    margin = round(COLUMN_TOLERANCE * model.columns)
    counts = np.arange(model.columns - margin, model.columns + margin + 1).tolist()
    simplex = np.vstack([np.zeros(3), OFFSET_STEP_M * np.eye(3)])
    options = {"initial_simplex": simplex, "xatol": OFFSET_TOLERANCE_M, "fatol": 1}
    # An offset origin modulates the phases, which moves their peak by a few columns.
    candidates = sorted(counts, key=lambda count: measure_incoherence(simplex[0], count))
    fits = {
        count: minimize(measure_incoherence, simplex[0], (count,), "Nelder-Mead", options=options)
        for count in candidates[:CANDIDATE_COUNT]
    }
    column_count, fit = min(fits.items(), key=lambda item: item[1].fun)
    if (coherence := min(1 - fit.fun, 1)) < MIN_COHERENCE:
        return model
    model = model.model_copy(update={"columns": column_count})
    offsets_rad = np.radians(model.get_beam_values("azimuth_offset_deg"))
    expected = column_count * (model.compute_column_azimuths()[0] + offsets_rad)
    cosines, sines = sum_phasors(fit.x, column_count)
    offsets_rad += wrap_angle(np.arctan2(sines, cosines) - expected) / column_count
    noise_deg = float(np.degrees(np.sqrt(2 * np.log(1 / coherence)) / column_count))
    changes = {
        "azimuth_offset_deg": tuple(np.degrees(offsets_rad).round(3).tolist()),
        "horizontal_offset_m": (round(float(fit.x[0]), 4),) * beam_count,
        "azimuth_noise_deg": round(min(noise_deg, model.azimuth_noise_deg), 4),
    }
    return model.model_copy(update=changes)
