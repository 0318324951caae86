"""Per-beam range offsets and intensity gains.

A flat surface is flat in neighbouring beams. And one voxel, seen by several beams from several
ranges in overlapping sweeps, has one reflectance.
"""

from collections.abc import Sequence

import numpy as np

from aads_ros.arrays import Float64Array, FloatArray
from aads_ros.lidar.radiometry import MIN_COSINE
from aads_ros.lidar.range_image import RangeImage
from aads_ros.sensors.lidar_model import GAIN_RANGES_M, LidarModel

VOXEL_M = 0.4
ITERATIONS = 8
PRIOR_INTENSITY = 5.0  # the sum of intensities at which the data and a gain of 1 weigh the same
GAIN_LIMITS = (0.05, 20)
MIN_SAMPLES = 1000
MIN_KNOT_SAMPLES = 100  # with fewer, a beam's gain is extrapolated from other ranges
NORMAL_RADIUS_COLUMNS = 3
FLATNESS_M = 0.15
OFFSET_DAMPING = 0.05  # offsets that vary slowly from beam to beam are unobservable, so stay 0


def fit_range_offsets(images: Sequence[RangeImage], model: LidarModel) -> LidarModel:
    """Return `model` with `range_offset_m`, by ridge regression on `images` made without any."""
    beam_count = len(model.elevation_deg)
    rho, beam_slope = np.hstack([image.rho for image in images]), images[0].slope[:, :1]
    slope = beam_slope + images[0].height / rho
    upper_weights = (slope[1:-1] - slope[:-2]) / (slope[2:] - slope[:-2])
    residuals_m = rho[1:-1] - 1 / ((1 - upper_weights) / rho[:-2] + upper_weights / rho[2:])
    residuals_m *= np.hypot(1, beam_slope[1:-1])
    equations, measured_m = np.zeros((beam_count, beam_count)), np.zeros(beam_count)
    for beam, (residual_m, weights) in enumerate(zip(residuals_m, upper_weights, strict=True), 1):
        is_flat = np.abs(residual_m) < FLATNESS_M
        if np.count_nonzero(is_flat) > MIN_KNOT_SAMPLES:
            weight = np.median(weights[is_flat])
            equations[beam, beam - 1 : beam + 2] = weight - 1, 1, -weight
            measured_m[beam] = np.median(residual_m[is_flat])
    normal_matrix = equations.T @ equations + OFFSET_DAMPING**2 * np.eye(beam_count)
    offsets_m = np.linalg.solve(normal_matrix, equations.T @ measured_m)
    offsets_m = np.clip(offsets_m, -FLATNESS_M, FLATNESS_M).round(4) + 0.0
    return model.model_copy(update={"range_offset_m": tuple(offsets_m.tolist())})


def _compute_incidence_cosines(image: RangeImage) -> FloatArray:
    """Return the cosine of incidence [R, C] in `image`; NaN where a neighbour is missing."""
    points, radius = image.compute_points(image.rho), NORMAL_RADIUS_COLUMNS
    if len(points) < 2:
        return np.where(np.isnan(image.rho), np.nan, 1.0)
    along_ring = np.roll(points, -radius, axis=1) - np.roll(points, radius, axis=1)
    normals = np.cross(along_ring, np.gradient(points, axis=0))
    lengths = np.linalg.norm(normals, axis=-1) * np.linalg.norm(points, axis=-1)
    return np.asarray(np.abs((normals * points).sum(axis=-1)) / np.maximum(lengths, 1e-12))


def collect_intensity_samples(image: RangeImage, in_map: FloatArray) -> Float64Array:
    """Return rows of x, y, z, ring, range, cosine and intensity; `in_map` are `image`'s points."""
    cosine = _compute_incidence_cosines(image)
    ring, _ = cells = np.nonzero(np.isfinite(cosine))
    range_m = image.rho[cells] * np.hypot(1, image.slope[cells])
    columns = [
        in_map[image.point_index[cells]],
        ring,
        range_m,
        cosine[cells],
        image.intensity[cells],
    ]
    return np.asarray(np.column_stack(columns)[::2], np.float64).astype(np.float64)


def fit_intensity_response(samples: Sequence[Float64Array], model: LidarModel) -> LidarModel:
    """Return `model` with `gain` and `incidence_exponent`, from `collect_intensity_samples`.

    They and the voxels' reflectances are estimated in turn.
    """
    rows = np.concatenate(samples)
    ring, range_m, cosine, intensity = rows[:, 3].astype(int), *rows[:, 4:].T
    if len(rows) < MIN_SAMPLES or not intensity.any():
        return model
    coordinates = np.floor((rows[:, :3] - rows[0, :3]) / VOXEL_M).astype(np.int64)
    voxel = np.unique(coordinates @ (1 << 42, 1 << 21, 1), return_inverse=True)[1]
    voxel_counts, knot_count = np.bincount(voxel), len(GAIN_RANGES_M)
    position = np.interp(range_m, GAIN_RANGES_M, np.arange(knot_count))
    knot = np.minimum(position.astype(int), knot_count - 2)
    weight, knot = position - knot, knot + ring * knot_count
    size = len(model.elevation_deg) * knot_count

    def sum_at_knots(values: Float64Array) -> Float64Array:
        """Distribute the samples' `values` linearly to the knots of all beams."""
        lower = np.bincount(knot, values * (1 - weight), size)
        return np.asarray(lower + np.bincount(knot + 1, values * weight, size))

    log_cosine = np.log(np.maximum(cosine, MIN_COSINE))
    voxel_sums, knot_sums = np.bincount(voxel, intensity), sum_at_knots(intensity)
    lever = log_cosine - (np.bincount(voxel, log_cosine) / voxel_counts)[voxel]
    gain, exponent = np.ones(size), 0.0
    for _ in range(ITERATIONS):
        expected = (gain[knot] * (1 - weight) + gain[knot + 1] * weight) * np.exp(
            exponent * log_cosine
        )
        expected *= (voxel_sums / np.bincount(voxel, expected))[voxel]
        gain *= (knot_sums + PRIOR_INTENSITY / gain) / (sum_at_knots(expected) + PRIOR_INTENSITY)
        exponent += lever @ (intensity - expected) / (lever**2 @ expected + PRIOR_INTENSITY)
        exponent = float(np.clip(exponent, 0, 1))
    table = np.clip(gain / np.average(gain, weights=knot_sums), *GAIN_LIMITS).reshape(
        -1, knot_count
    )
    sample_counts = sum_at_knots(np.ones(len(ring))).reshape(-1, knot_count)
    for gains, counts in zip(table, sample_counts, strict=True):
        known = np.flatnonzero(counts > MIN_KNOT_SAMPLES)
        gains[:] = np.interp(np.arange(knot_count), known, gains[known]) if len(known) else 1
    changes = {"gain": table.round(3).tolist(), "incidence_exponent": round(exponent, 3)}
    return LidarModel.model_validate(model.model_dump() | changes)
