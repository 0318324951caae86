"""Finding the beams of a spinning LiDAR in its points.

A beam sweeps the cone z = height + slope * rho, where rho is the distance from the axis. In the
cone plane, of 1 / rho and z / rho, that is a straight line.
"""

import numpy as np

from aads_ros.arrays import Float64Array, FloatArray, Int32Array, Int64Array, IntArray
from aads_ros.kernels import Kernel1D, compiled
from aads_ros.sensors.lidar_model import MAX_BEAMS

MIN_BEAM_POINTS = 20
MAX_BEAM_POINTS = 4000  # that a line is fitted to
INDEPENDENT_POINTS = 100  # errors are correlated, so more points make a line no more certain
IRLS_ITERATIONS = 6
MIN_DEVIATION = 1e-6  # above float32 rounding, which would otherwise decide a noise-free line
TYPICAL_HEIGHT_M = 0.1
HEIGHT_PRIOR_PERCENTILE = 80
# The Hough transform's accumulator.
HEIGHTS_M = np.arange(-0.3, 0.3001, 0.005)
SLOPE_BIN, INVERSE_RHO_BINS_PER_UNIT = 4e-4, 4000
MAX_SLOPE = 12.0
MIN_VOTE_FRACTION, TYPICAL_BEAM_COUNT = 0.02, 64  # of a beam's share of the points
REFINEMENT_ITERATIONS = 3
DENSE_BIN_FRACTION = 0.001  # of all points
MIN_BEAM_SEPARATION = 5 * SLOPE_BIN
TOLERANCES_M = (0.0, 0.002, 0.005, 0.009, 0.013, 0.016)
TOLERANCE_LEVER_M = 12.0  # a tolerance also allows the angle that it subtends from this far
MAX_SEARCH_POINTS = 100_000
MIN_SEARCH_RHO_M = 2.0  # nearer points depend too much on the height


def project_to_cone_plane(xyz: FloatArray) -> tuple[Float64Array, Float64Array]:
    """Return 1 / rho and z / rho of the points `xyz` [N, 3]."""
    inverse_rho = 1 / np.maximum(np.hypot(xyz[:, 0], xyz[:, 1]), 1e-3, dtype=float)
    return inverse_rho, xyz[:, 2] * inverse_rho


@Kernel1D
def _find_nearest_cone(
    n: int,
    inverse_rho: Float64Array,
    slope: Float64Array,
    cones: Float64Array,
    ring: Int64Array,
    error_rad: Float64Array,
) -> None:
    """Store in `ring` the one of `cones` nearest to point `n`, and in `error_rad` the angle."""
    nearest, min_error = 0, np.inf
    for index in range(len(cones)):
        error = abs(slope[n] - cones[index, 0] - cones[index, 1] * inverse_rho[n])
        if error < min_error:
            nearest, min_error = index, error
    ring[n], error_rad[n] = nearest, min_error / (1 + slope[n] ** 2)


def assign_rings(xyz: FloatArray, cones: FloatArray) -> tuple[Int64Array, Float64Array]:
    """Return the nearest of `cones` [R, 2], slope and height, to each of `xyz`, and the angle."""
    ring, error_rad = np.empty(len(xyz), np.int64), np.empty(len(xyz))
    inverse_rho, slope = project_to_cone_plane(xyz)
    _find_nearest_cone(
        len(xyz), inverse_rho, slope, np.ascontiguousarray(cones, float), ring, error_rad
    )
    return ring, error_rad


def fit_robust_line(x: FloatArray, y: FloatArray, gradient_prior: float) -> tuple[float, float]:
    """Return intercept and gradient of `y` over `x`, by iteratively reweighted least squares.

    A zero-mean prior with the deviation `gradient_prior` settles a gradient that is left open.
    """
    intercept, gradient = float(np.median(y)), 0.0
    redundancy = max(len(x) / INDEPENDENT_POINTS, 1)
    for _ in range(IRLS_ITERATIONS):
        residual = y - intercept - gradient * x
        deviation = 1.5 * np.median(np.abs(residual)) + MIN_DEVIATION
        weight = 1 / (1 + (residual / (3 * deviation)) ** 2) ** 2  # Geman-McClure
        x_mean, y_mean = np.average(x, weights=weight), np.average(y, weights=weight)
        lever = weight * (x - x_mean)
        ridge = (deviation / gradient_prior) ** 2 * redundancy
        gradient = float(lever @ (y - y_mean) / (lever @ (x - x_mean) + ridge))
        intercept = float(y_mean - gradient * x_mean)
    return intercept, gradient


def _sort_unique_cones(cones: list[tuple[float, float]]) -> Float64Array:
    """Return `cones` as [R, 2], the lowest first, without duplicates."""
    ordered = np.array(sorted(cones)).reshape(-1, 2)
    return ordered[np.diff(ordered[:, 0], prepend=-np.inf) > SLOPE_BIN]


def fit_cones_to_rings(xyz: FloatArray, ring: IntArray) -> Float64Array:
    """Return the cones [R, 2] of the points `xyz` [N, 3] whose `ring` [N] is known."""
    inverse_rho, slope = project_to_cone_plane(xyz)
    order = np.argsort(ring, kind="stable")
    groups = [
        group[:: len(group) // MAX_BEAM_POINTS + 1]
        for group in np.split(order, np.flatnonzero(np.diff(ring[order])) + 1)
        if len(group) >= MIN_BEAM_POINTS
    ]
    heights_m = [fit_robust_line(inverse_rho[g], slope[g], TYPICAL_HEIGHT_M)[1] for g in groups]
    # A beam that saw only level ground leaves its height open, so the others' are its prior.
    median_m = float(np.median(heights_m or [0]))
    spread_m = np.abs(np.subtract(heights_m or [0], median_m))
    prior_m = float(np.percentile(spread_m, HEIGHT_PRIOR_PERCENTILE)) + 1e-3
    lines = (
        fit_robust_line(inverse_rho[g], slope[g] - median_m * inverse_rho[g], prior_m)
        for g in groups
    )
    return _sort_unique_cones([(intercept, median_m + height) for intercept, height in lines])


@compiled
def _add_votes(
    votes: Int32Array, inverse_rho: Float64Array, slope: Float64Array, min_slope: float, amount: int
) -> None:
    """Add `amount` to `votes` [heights, slopes from `min_slope`] for each point's cones."""
    for row in range(len(HEIGHTS_M)):
        for n in range(len(slope)):
            column = (slope[n] - HEIGHTS_M[row] * inverse_rho[n] - min_slope) / SLOPE_BIN
            votes[row, int(column)] += amount
            votes[row, int(column) + 1] += amount


def _extract_hough_lines(
    inverse_rho: Float64Array, slope: Float64Array, tolerance_m: float
) -> Float64Array:
    """Return cones [R, 2] by removing the strongest line, and its points within `tolerance_m`."""
    point_count = len(slope)
    margin = HEIGHTS_M[-1] / MIN_SEARCH_RHO_M + 2 * SLOPE_BIN
    min_slope = slope.min() - margin
    votes = np.zeros(
        (len(HEIGHTS_M), int((slope.max() + margin - min_slope) / SLOPE_BIN)), np.int32
    )
    _add_votes(votes, inverse_rho, slope, min_slope, 1)
    cones: list[tuple[float, float]] = []
    while len(cones) <= MAX_BEAMS and len(slope):
        row, column = np.unravel_index(votes.argmax(), votes.shape)
        min_votes = MIN_VOTE_FRACTION * point_count / max(len(cones), TYPICAL_BEAM_COUNT)
        if votes[row, column] < max(MIN_BEAM_POINTS / 4, min_votes):
            break
        cone_slope, height_m = min_slope + column * SLOPE_BIN, HEIGHTS_M[row]
        tolerance = 1.5 * SLOPE_BIN + tolerance_m * (inverse_rho + 1 / TOLERANCE_LEVER_M)
        is_taken = np.zeros(len(slope), bool)
        for _ in range(REFINEMENT_ITERATIONS):
            residual = slope - cone_slope - height_m * inverse_rho
            is_inlier = np.abs(residual) < tolerance
            if is_inlier.any():
                is_taken |= is_inlier
                line = fit_robust_line(
                    inverse_rho[is_inlier], residual[is_inlier], TYPICAL_HEIGHT_M
                )
                cone_slope, height_m = cone_slope + line[0], height_m + line[1]
        cones.append((float(cone_slope), float(height_m)))
        _add_votes(votes, inverse_rho[is_taken], slope[is_taken], min_slope, -1)
        inverse_rho, slope = inverse_rho[~is_taken], slope[~is_taken]
    return _sort_unique_cones(cones)


def search_cones(xyz: FloatArray) -> Float64Array:
    """Return the cones [R, 2] of the points `xyz` [N, 3] in any order, by a Hough transform.

    Rounded or re-skewed points miss their cone, and too small a tolerance then splits a beam. So
    the tolerance grows until the number of cones stops falling.
    """
    inverse_rho, slope = project_to_cone_plane(xyz)
    usable = np.flatnonzero((inverse_rho < 1 / MIN_SEARCH_RHO_M) & (np.abs(slope) < MAX_SLOPE))
    if len(usable) < MIN_BEAM_POINTS:
        return np.zeros((0, 2))
    # A beam's many points on level ground fall in one bin, which says little about its line.
    rho_bins = np.rint(inverse_rho[usable] * INVERSE_RHO_BINS_PER_UNIT)
    bins = rho_bins + 1j * np.rint(slope[usable] / SLOPE_BIN)
    _, first, counts = np.unique(bins, return_index=True, return_counts=True)
    dense = usable[first[counts > max(MIN_BEAM_POINTS, DENSE_BIN_FRACTION * len(usable))]]
    usable = np.random.default_rng(0).permutation(usable[first])[:MAX_SEARCH_POINTS]
    cones = _extract_hough_lines(inverse_rho[usable], slope[usable], TOLERANCES_M[0])
    for tolerance_m in TOLERANCES_M[1:]:
        merged = _extract_hough_lines(inverse_rho[usable], slope[usable], tolerance_m)
        if len(merged) >= len(cones):
            break
        cones = merged
    # Without noise, a beam that sees only level ground has one bin. It gets the others' height.
    height_m = float(np.median(cones[:, 1])) if len(cones) else 0.0
    for index in dense:
        errors = np.abs(slope[index] - cones[:, 0] - cones[:, 1] * inverse_rho[index])
        if errors.min(initial=np.inf) > MIN_BEAM_SEPARATION:
            cones = np.vstack([cones, (slope[index] - height_m * inverse_rho[index], height_m)])
    return cones[np.argsort(cones[:, 0])]
