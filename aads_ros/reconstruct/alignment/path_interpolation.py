"""Extending poses that were refined at key frames, the knots, to the whole path."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from aads_ros.arrays import BoolArray, Float64Array, Int64Array
from aads_ros.geometry import (
    SECOND_NS,
    Trajectory,
    get_rotation,
    invert_pose,
    make_pose,
    make_pose_from_quaternion,
)

type Interpolator = Callable[[Trajectory, Int64Array], Float64Array]  # knots and stamps to poses

MAX_SPLINE_GAP_NS = SECOND_NS * 45 // 100  # over longer gaps only the raw path knows the motion
MIN_SPLINE_KNOT_COUNT = 4
MIN_KNOT_COUNT = 8  # for cross-validation and for clock offsets
FOLD_COUNT = 3
JITTER_STEP_PERCENTILE = 25  # of the knots' intervals, over which a knot's jitter fades
CLOCK_OFFSETS_NS = np.arange(-SECOND_NS // 2, SECOND_NS // 2 + 1, 2_000_000)  # that are tried
LAGS_NS = np.arange(-20, 21) * 1_000_000  # of an inertial unit behind a camera
COMPARED_POSE_COUNT = 500
ROTATION_NOISE_RAD = 2e-4
MAX_RESIDUAL_RATIO = 0.6  # to which a clock offset must reduce the residual
MIN_CLOCK_OFFSET_S = 0.025  # the errors of a good calibration can mimic a smaller one
MAX_LOCALIZED_ERROR_M = 0.09
DRIFT_SIGMA_M, SIGMA_REDUCTION = 150.0, 1.5  # the window of the drift's fit, and how it shrinks
LOCALIZED_LEVER_M, GNSS_LEVER_M = 1.0, 30.0  # see `_fit_local_transforms`


def make_pose_from_delta(delta: Float64Array) -> Float64Array:
    """Poses [..., 4, 4] from `delta` [..., 6]: a translation, then a rotation vector."""
    return make_pose(Rotation.from_rotvec(np.array(delta[..., 3:])).as_matrix(), delta[..., :3])


def compute_pose_delta(pose: Float64Array) -> Float64Array:
    """The translation and rotation vector [..., 6] of `pose` [..., 4, 4]."""
    return np.concatenate([pose[..., :3, 3], get_rotation(pose).as_rotvec()], axis=-1)


def pack_pose_vectors(path: Trajectory) -> Float64Array:
    """The positions and quaternions [N, 7] of `path`, with signs that make them continuous."""
    quaternions = get_rotation(path.poses).as_quat()
    signs = np.sign((quaternions[1:] * quaternions[:-1]).sum(axis=1))
    quaternions[1:] *= np.cumprod(signs)[:, None]
    return np.hstack([path.poses[:, :3, 3], quaternions])


def _get_gaps_ns(path: Trajectory, stamps_ns: Int64Array) -> Float64Array:
    """The length of the interval of `path` that holds each of `stamps_ns`; infinite outside it."""
    gaps_ns = np.concatenate([[np.inf], np.diff(path.stamps_ns), [np.inf]])
    return gaps_ns[np.searchsorted(path.stamps_ns, stamps_ns)]


def interpolate_spline(path: Trajectory, stamps_ns: Int64Array) -> Float64Array:
    """The poses of `path` at `stamps_ns`: cubic where it is sampled densely, and else linear."""
    poses = path.interpolate_pose(stamps_ns)
    if len(path.poses) < MIN_SPLINE_KNOT_COUNT:
        return poses
    start_ns = path.stamps_ns[0]
    spline = CubicSpline((path.stamps_ns - start_ns) / 1e9, pack_pose_vectors(path))
    is_dense = _get_gaps_ns(path, stamps_ns) < MAX_SPLINE_GAP_NS
    if is_dense.any():
        values = spline((stamps_ns[is_dense] - start_ns) / 1e9)
        poses[is_dense] = make_pose_from_quaternion(values[:, :3], values[:, 3:])
    return poses


def _follow_raw_path(raw: Trajectory, knots: Trajectory, stamps_ns: Int64Array) -> Float64Array:
    """Poses at `stamps_ns` by the motion of `raw` from the `knots` on either side, blended."""
    knots_ns = knots.stamps_ns
    after = np.minimum(np.searchsorted(knots_ns, stamps_ns), len(knots_ns) - 1)
    before = np.maximum(after - 1, 0)
    intervals_ns = np.maximum(knots_ns[after] - knots_ns[before], 1)
    fractions = np.clip((stamps_ns - knots_ns[before]) / intervals_ns, 0, 1)
    corrections = knots.poses @ invert_pose(interpolate_spline(raw, knots_ns))
    poses = interpolate_spline(raw, stamps_ns)
    from_before, from_after = corrections[before] @ poses, corrections[after] @ poses
    deltas = compute_pose_delta(invert_pose(from_before) @ from_after) * fractions[:, None]
    return np.asarray(from_before @ make_pose_from_delta(deltas))


def _split_folds(knots: Trajectory) -> Iterator[tuple[Trajectory, BoolArray]]:
    """Yield for each fold the remaining `knots`, and which withheld ones have close neighbors."""
    indices = np.arange(len(knots.poses))
    for fold in range(FOLD_COUNT if len(indices) > MIN_KNOT_COUNT else 0):
        is_withheld = (indices % FOLD_COUNT == fold) & (indices > 0) & (indices < indices[-1])
        remaining = Trajectory(knots.stamps_ns[~is_withheld], knots.poses[~is_withheld])
        is_withheld &= _get_gaps_ns(remaining, knots.stamps_ns) < MAX_SPLINE_GAP_NS
        if is_withheld.any():
            yield remaining, is_withheld


def _cross_validate_detail(
    knots: Trajectory, baseline: Interpolator, detailed: Interpolator
) -> Float64Array:
    """The fraction [6] of what `detailed` adds to `baseline` that is real motion, for each axis.

    It is the regression coefficient that best predicts withheld `knots`.
    """
    covariance, variance = np.full(6, 1e-12), np.full(6, 1e-12)
    for remaining, is_withheld in _split_folds(knots):
        is_withheld[[1, -2]] = False  # a spline is poor at its ends
        if is_withheld.any():
            stamps_ns = knots.stamps_ns[is_withheld]
            baseline_from_map = invert_pose(baseline(remaining, stamps_ns))
            detail = compute_pose_delta(baseline_from_map @ detailed(remaining, stamps_ns))
            actual = compute_pose_delta(baseline_from_map @ knots.poses[is_withheld])
            covariance += (detail * actual).sum(axis=0)
            variance += (detail * detail).sum(axis=0)
    return np.clip(covariance / variance, 0, 1)


def _follow_with_jitter(
    raw: Trajectory, jitter_fractions: Float64Array, knots: Trajectory, stamps_ns: Int64Array
) -> Float64Array:
    """Like `_follow_raw_path`, with `jitter_fractions` [6] of each knot's residual as jitter.

    Jitter fades within one typical interval, and so is not carried across a missing frame.
    """
    jitter = np.zeros((len(knots.poses), 6))
    for remaining, is_withheld in _split_folds(knots):
        expected = _follow_raw_path(raw, remaining, knots.stamps_ns[is_withheld])
        residuals = compute_pose_delta(invert_pose(expected) @ knots.poses[is_withheld])
        jitter[is_withheld] = residuals * jitter_fractions
    if not jitter.any():
        return _follow_raw_path(raw, knots, stamps_ns)
    knots_ns = knots.stamps_ns
    steady_knots = Trajectory(knots_ns, knots.poses @ invert_pose(make_pose_from_delta(jitter)))
    poses = _follow_raw_path(raw, steady_knots, stamps_ns)
    after = np.clip(np.searchsorted(knots_ns, stamps_ns), 1, len(knots_ns) - 1)
    typical_ns = np.percentile(np.diff(knots_ns), JITTER_STEP_PERCENTILE)
    fade_ns = np.minimum(knots_ns[after] - knots_ns[after - 1], typical_ns)
    for knot in (after - 1, after):
        weights = np.maximum(1 - np.abs(stamps_ns - knots_ns[knot]) / fade_ns, 0)
        poses = poses @ make_pose_from_delta(jitter[knot] * weights[:, None])
    return poses


def interpolate_through_knots(
    knots: Trajectory, raw: Trajectory, stamps_ns: Int64Array
) -> Trajectory:
    """A path at `stamps_ns` through `knots`, with as much detail of `raw` as cross-validates."""
    follow_raw = partial(_follow_raw_path, raw)
    follow_with_full_jitter = partial(_follow_with_jitter, raw, np.ones(6))
    jitter_fractions = _cross_validate_detail(knots, follow_raw, follow_with_full_jitter)
    smooth = interpolate_spline(knots, stamps_ns)
    detailed = _follow_with_jitter(raw, jitter_fractions, knots, stamps_ns)
    is_sparse = _get_gaps_ns(knots, stamps_ns) >= MAX_SPLINE_GAP_NS
    dense_fractions = _cross_validate_detail(knots, interpolate_spline, follow_raw)
    fractions = np.where(is_sparse[:, None], 1.0, dense_fractions)
    deltas = compute_pose_delta(invert_pose(smooth) @ detailed) * fractions
    return Trajectory(stamps_ns, smooth @ make_pose_from_delta(deltas))


def _compute_rotation_steps(poses: Float64Array) -> Float64Array:
    """The rotation vector [N - 1, 3] from each of `poses` [N, 4, 4] to the next."""
    return np.asarray(get_rotation(invert_pose(poses[:-1]) @ poses[1:]).as_rotvec())


def _measure_dispersion(rotations: Float64Array) -> Float64Array:
    """The mean distance [...] of `rotations` [..., N, 3] from their median, in radians."""
    deviations = rotations - np.median(rotations, axis=-2, keepdims=True)
    return np.asarray(np.linalg.norm(deviations, axis=-1).mean(-1))


def _compute_offset_residuals(
    path: Trajectory, reference: Trajectory, offsets_ns: Int64Array
) -> Float64Array:
    """How differently `path` and `reference` rotate, with each of `offsets_ns` added to `path`."""
    stamps_ns = path.stamps_ns[:COMPARED_POSE_COUNT]
    shifted = (reference.interpolate_pose(stamps_ns + offset_ns) for offset_ns in offsets_ns)
    expected = np.array([_compute_rotation_steps(poses) for poses in shifted])
    return _measure_dispersion(expected - _compute_rotation_steps(path.poses[:COMPARED_POSE_COUNT]))


def compensate_lag(raw: Trajectory, knots: Trajectory) -> Trajectory:
    """`raw`, shifted by one of `LAGS_NS` if it then rotates clearly more like `knots`."""
    if len(knots.poses) < MIN_KNOT_COUNT:
        return raw
    residuals = _compute_offset_residuals(knots, raw, LAGS_NS)
    if residuals.min() + ROTATION_NOISE_RAD / 10 > residuals[len(residuals) // 2]:
        return raw
    return Trajectory(raw.stamps_ns - LAGS_NS[residuals.argmin()], raw.poses)


def estimate_clock_offset_ns(path: Trajectory, reference: Trajectory) -> int | None:
    """What to add to the stamps of `path` so that it rotates when `reference` does.

    It is 0 unless the offset is significant, and None if the motion is too steady to observe it.
    """
    if len(path.poses) < MIN_KNOT_COUNT:
        return None
    residuals = _compute_offset_residuals(path, reference, CLOCK_OFFSETS_NS)
    best_ns, best = int(CLOCK_OFFSETS_NS[residuals.argmin()]), residuals.min() + ROTATION_NOISE_RAD
    excitation = _measure_dispersion(_compute_rotation_steps(path.poses[:COMPARED_POSE_COUNT]))
    if best > MAX_RESIDUAL_RATIO * excitation:
        return None
    is_significant = best < MAX_RESIDUAL_RATIO * residuals[len(residuals) // 2]
    return best_ns if is_significant and abs(best_ns) > MIN_CLOCK_OFFSET_S * SECOND_NS else 0


def _fit_local_transforms(
    poses: Float64Array, targets: Float64Array, sigma: float, lever_m: float
) -> Float64Array:
    """For each of `poses`, the rigid transform that best takes its neighbors onto their `targets`.

    It is the Kabsch algorithm in a Gaussian window of `sigma` poses. A pose's rotation counts as
    much as positions that are `lever_m` apart.
    """

    def average_locally(values: Float64Array) -> Float64Array:
        """The mean of `values` [N, ...] in the window around each row."""
        total = gaussian_filter1d(values, sigma, axis=0, mode="constant")
        weight = gaussian_filter1d(np.ones(len(values)), sigma, mode="constant")
        return np.asarray((total.T / weight).T)

    origin = targets[0, :3, 3]
    source, target = poses[:, :3, 3] - origin, targets[:, :3, 3] - origin
    axes = lever_m**2 * targets[:, :3, :3] @ poses[:, :3, :3].transpose(0, 2, 1)
    source_mean, target_mean = average_locally(source), average_locally(target)
    moments = average_locally(target[:, :, None] * source[:, None] + axes)
    u, _, vt = np.linalg.svd(moments - target_mean[:, :, None] * source_mean[:, None])
    rotations = u @ vt
    rotated_mean = (rotations @ (source_mean + origin)[:, :, None])[:, :, 0]
    return make_pose(rotations, target_mean + origin - rotated_mean)


def compute_drift_corrections(
    path: Trajectory, raw: Trajectory, is_localized: bool
) -> Float64Array:
    """Corrections [N, 4, 4] that remove the drift of `path` from `raw`, bending it least.

    If `is_localized`, the path ends up within 10 cm of `raw`. Otherwise it starts where `raw`
    does and takes its attitude from that of `raw`, because GNSS positions jump.
    """
    targets, count = raw.interpolate_pose(path.stamps_ns), len(path.poses)
    sigma = min(DRIFT_SIGMA_M * count / max(path.distances_m[-1], 1e-3), 2.0 * count)
    lever_m = LOCALIZED_LEVER_M if is_localized else GNSS_LEVER_M
    while True:
        corrections = _fit_local_transforms(path.poses, targets, sigma, lever_m)
        errors_m = targets[:, :3, 3] - (corrections @ path.poses)[:, :3, 3]
        if not is_localized:
            corrections[:, :3, 3] += errors_m[0]
        if not is_localized or np.linalg.norm(errors_m, axis=1).max() <= MAX_LOCALIZED_ERROR_M:
            return corrections
        sigma /= SIGMA_REDUCTION
