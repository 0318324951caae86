"""Step: photometric calibration, from the key images that see the same surfaces.

First each camera's response is fitted to a sample of image pairs, each with a gain of its own. Then
all pairs give each image's exposure and white balance.
"""

from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from aads_ros.arrays import Float64Array, FloatArray, IntArray
from aads_ros.camera.photometry import MID_LEVEL, RESPONSE_SIZE, compute_response_terms
from aads_ros.reconstruct.common.static_points import StaticPoints
from aads_ros.reconstruct.common.views import View, Views
from aads_ros.reconstruct.images.color_matches import (
    ColorMatches,
    list_view_pairs,
    load_thumbnail,
    match_colors,
)
from aads_ros.reconstruct.runtime.job import Job
from aads_ros.scene.layers import CAMERA_RESPONSE, LOG_GAINS

CACHED_IMAGE_COUNT = 64
MAX_RESPONSE_PAIRS = 200
RESPONSE_ITERATIONS = 8
OUTLIER_LEVELS = 4.0  # a match with this error has half the weight
RESPONSE_PRIOR_WEIGHT = 1.0  # pulls a response to neutral, as much as one match at mid-gray
GAIN_PRIOR_WEIGHT = 1e-5  # pulls each logarithm to 0, which fixes the common factor
# Weights of pairs from two cameras, relative to consecutive images, whose gains must not flicker.
# From distant positions a surface reflects differently.
CROSS_CAMERA_WEIGHT, DISTANT_WEIGHT, DISTANT_BASELINE_M = 0.3, 0.03, 4.0
UNMATCHED_WEIGHT = 1e-3  # of equal gains, for consecutive images that share nothing


def _weight_pair(source: View, target: View) -> float:
    """The weight of the matches between `source` and `target`."""
    if source.camera == target.camera:
        return 1.0
    baseline_m = np.linalg.norm(source.map_from_optical[:3, 3] - target.map_from_optical[:3, 3])
    return DISTANT_WEIGHT if baseline_m > DISTANT_BASELINE_M else CROSS_CAMERA_WEIGHT


def _linearize_matches(
    matches: ColorMatches, camera_indices: IntArray, camera_count: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The log ratios [N, 3] of `matches`, their mean levels, and their derivatives.

    The derivatives [N, 3, `camera_count` * `RESPONSE_SIZE`] are by all cameras' responses;
    `camera_indices` [2] are those of the pair. The mean level keeps noise from biasing the fit.
    """
    mean_levels = np.sqrt(matches.levels[0] * matches.levels[1])
    design = np.zeros((*mean_levels.shape, camera_count, RESPONSE_SIZE), np.float32)
    for sign, camera, radii_squared in zip(
        (-1, 1), camera_indices, matches.radii_squared, strict=True
    ):
        design[:, :, camera] += sign * compute_response_terms(mean_levels, radii_squared)
    log_ratios = np.log(matches.levels[1] / matches.levels[0])
    return log_ratios, mean_levels, design.reshape(*mean_levels.shape, -1)


def fit_responses(
    pairs: list[tuple[ColorMatches, IntArray, float]], camera_count: int
) -> Float64Array:
    """The responses [`camera_count`, `RESPONSE_SIZE`] by iteratively reweighted least squares.

    Each of `pairs` has its matches, its two cameras' indices and a weight. A pair's own gains are
    eliminated by subtracting its weighted means.
    """
    responses = np.zeros(camera_count * RESPONSE_SIZE)
    systems = [(*_linearize_matches(m, cameras, camera_count), w) for m, cameras, w in pairs]
    for _ in range(RESPONSE_ITERATIONS):
        normal, gradient = RESPONSE_PRIOR_WEIGHT * np.eye(len(responses)), np.zeros(len(responses))
        for log_ratios, levels, design, pair_weight in systems:
            errors = log_ratios - design @ responses.astype(np.float32)
            errors = (errors - np.median(errors, axis=0)) * levels / OUTLIER_LEVELS
            weights = pair_weight * np.square(levels / MID_LEVEL) / (1 + errors * errors)
            means = np.einsum("nc,ncp->cp", weights, design) / weights.sum(axis=0)[:, None]
            centered = (design - means).reshape(-1, len(responses))
            weighted = centered.T * weights.ravel()
            normal += weighted @ centered
            gradient += weighted @ log_ratios.ravel()
        responses = np.linalg.solve(normal, gradient)
    return responses.reshape(camera_count, RESPONSE_SIZE)


def _solve_log_gains(view_count: int, pairs: IntArray, measurements: FloatArray) -> Float64Array:
    """The log gains [`view_count`, 3] whose differences over `pairs` [P, 2] fit `measurements`.

    Each of `measurements` [P, 4] is an RGB log ratio and its weight.
    """
    entries = (np.repeat(np.arange(len(pairs)), 2), pairs.ravel())
    design = sparse.csr_matrix(([-1.0, 1.0] * len(pairs), entries), shape=(len(pairs), view_count))
    weighted = design.multiply(measurements[:, 3:]).T
    normal = (weighted @ design + GAIN_PRIOR_WEIGHT * sparse.identity(view_count)).tocsc()
    return np.asarray(spsolve(normal, weighted @ measurements[:, :3])).reshape(-1, 3)


def write_exposure_gains(job: Job) -> None:
    """Write the `CAMERA_RESPONSE` and the `LOG_GAINS` of each camera of `job`."""
    views, cameras = Views.from_job(job), list(job.scene.manifest.lenses)
    if not views:
        return
    points, pairs = StaticPoints(job), np.array(list_view_pairs(views), int).reshape(-1, 2)
    camera_indices = np.array([cameras.index(view.camera) for view in views])
    get_thumbnail = lru_cache(CACHED_IMAGE_COUNT)(lambda i: load_thumbnail(job, points, views[i]))

    def match_pair(pair: IntArray) -> tuple[ColorMatches | None, IntArray, float]:
        """The matches of the views `pair` [2], their cameras' indices, and their weight."""
        matches = match_colors(get_thumbnail(pair[0]), get_thumbnail(pair[1]))
        return matches, camera_indices[pair], _weight_pair(views[pair[0]], views[pair[1]])

    sampled = np.sort(np.random.default_rng(0).permutation(len(pairs))[:MAX_RESPONSE_PAIRS])
    results = job.map("Measuring camera responses", match_pair, list(pairs[sampled]))
    responses = fit_responses([(m, c, w) for m, c, w in results if m is not None], len(cameras))

    def measure_pair(pair: IntArray) -> FloatArray:
        """The median log ratio of `pair` that the responses do not explain, and its weight."""
        matches, pair_cameras, weight = match_pair(pair)
        if matches is None:
            return np.array([0, 0, 0, UNMATCHED_WEIGHT * (pair_cameras[0] == pair_cameras[1])])
        log_ratios, _, design = _linearize_matches(matches, pair_cameras, len(cameras))
        return np.append(np.median(log_ratios - design @ responses.ravel(), axis=0), weight)

    measurements = np.reshape(job.map("Equalising exposure", measure_pair, list(pairs)), (-1, 4))
    log_gains = _solve_log_gains(len(views), pairs, measurements).astype(np.float32)
    for camera, response in zip(cameras, responses, strict=True):
        job.arrays.save(CAMERA_RESPONSE.at(camera), response.astype(np.float32))
        job.arrays.save(LOG_GAINS.at(camera), log_gains[views.get_camera_indices(camera)])
