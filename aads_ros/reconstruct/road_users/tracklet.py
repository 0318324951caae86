"""Tracklets: an object's observations in consecutive scans, and their joint registration."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial import cKDTree

from aads_ros.arrays import BoolArray, FloatArray, IntArray, RecordArray
from aads_ros.geometry import wrap_angle
from aads_ros.reconstruct.common.sampling import sample_evenly
from aads_ros.reconstruct.road_users.scans import ScanStore

NEIGHBOR_COUNT = 8
NOISE_M = 0.03
INDEPENDENT_POINTS = 25  # errors within a scan are correlated, so more points add little
EXTENT_TOLERANCE_M = 0.15  # variation of the extent of a fully visible face
SAMPLE_POINTS = 150
MODEL_POINTS = 5000
MAX_POINTS_PER_SCAN = 1200  # of each scan
FULL_SCANS = 100
CHUNK_POINTS = 8000
# Standard deviations of the priors on x, y and yaw.
ACCELERATION_SIGMAS = np.array([2.0, 2.0, 0.5])
JERK_SIGMAS = np.array([4.0, 4.0, 1.5])
SUPPLIED_POSE_SIGMAS = np.array([0.12, 0.12, 0.04])
SLIP_SIGMA_RAD = 0.1  # between a vehicle's axis and its course
MIN_HEADING_SPEED_MPS = 0.6  # below this speed the direction of travel is not used
ROBUST_SCALE_FRACTION = 0.2  # of the correspondence radius
EXTENT_PERCENTILES = (1, 99)
FULL_EXTENT_PERCENTILE = 70
MIN_COMPLETE_FRACTION = 0.7  # of the observations
DRIFT_MEDIAN_SCANS = 5
DRIFT_SIGMA_SCANS = 1.5
NONRIGID_HEADING_GAIN = 10


def rotate_xy(xy: FloatArray, angle_rad: float | FloatArray) -> FloatArray:
    """Rotate the vectors `xy` [..., 2] anticlockwise by `angle_rad`."""
    cos, sin = np.cos(angle_rad), np.sin(angle_rad)
    return np.stack([cos * xy[..., 0] - sin * xy[..., 1], sin * xy[..., 0] + cos * xy[..., 1]], -1)


@dataclass
class ScanObservation:
    """A dynamic object in one scan.

    `indices` are its points, and are empty while it is occluded.
    """

    scan_index: int
    pose: FloatArray  # x, y and yaw in `map`, at the scan's stamp
    velocity: FloatArray
    indices: IntArray = field(default_factory=lambda: np.zeros(0, np.int64))
    supplied_pose: FloatArray | None = None  # the pose of its supplied box

    def load_records(self, scans: ScanStore) -> RecordArray:
        """Return the object's `SCAN_POINT` records from `scans`."""
        return np.asarray(scans.load_points(self.scan_index).take(self.indices))

    def transform_to_object_frame(self, scans: ScanStore, records: RecordArray) -> FloatArray:
        """Return the points `records` of this scan, deskewed, in the object frame [N, 3]."""
        (x, y), yaw = scans.origins[self.scan_index] - self.pose[:2], self.pose[2]
        cos, sin, (vx, vy) = math.cos(yaw), math.sin(yaw), self.velocity
        object_from_scan = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        centered = (
            records["xyh"].T + np.array([[x], [y], [0]]) - np.outer((vx, vy, 0), records["time_s"])
        )
        return np.asarray(object_from_scan @ centered).T


class PointModel:
    """An object's points in its own frame, as a registration target."""

    def __init__(self, points: FloatArray) -> None:
        """Index `points` [N, 3] with a k-d tree."""
        self.points, self._tree = points, cKDTree(points, balanced_tree=False)

    def query_distances(self, points: FloatArray, radius_m: float) -> FloatArray:
        """Return the distances from `points` [N, 3] to the model; infinite beyond `radius_m`."""
        return np.asarray(self._tree.query(points, distance_upper_bound=radius_m)[0])

    def compute_normal_equations(
        self, points: FloatArray, yaw: FloatArray | float, radius_m: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return Gauss-Newton terms for x, y and yaw in `map`: J'WJ [N, 3, 3] and J'Wr [N, 3].

        The residual of each of `points` [N, 3] is to the mean of its neighbours within `radius_m`.
        It is weighted by their inverse scatter (point-to-distribution ICP) and a Cauchy loss.
        """
        distance, index = self._tree.query(points, NEIGHBOR_COUNT, distance_upper_bound=radius_m)
        valid = np.isfinite(distance)[..., None]
        count = valid.sum(axis=1)
        offsets = (self.points[np.minimum(index, len(self.points) - 1)] - points[:, None]) * valid
        residual = offsets.sum(axis=1) / np.maximum(count, 1)
        spread = (offsets - residual[:, None]) * valid
        scatter = spread.transpose(0, 2, 1) @ spread / np.maximum(count, 1)[..., None]
        noise_floor = NOISE_M**2 * (NEIGHBOR_COUNT / np.maximum(count, 1)[..., None]) * np.eye(3)
        weight = np.linalg.inv(scatter @ scatter / NOISE_M**2 + noise_floor)
        mahalanobis_squared = np.einsum("ni,nij,nj->n", residual, weight, residual)
        weight *= (
            (count[:, 0] > 0)
            / (1 + mahalanobis_squared * (NOISE_M / (ROBUST_SCALE_FRACTION * radius_m)) ** 2)
        )[:, None, None]
        jacobian = np.zeros((len(points), 3, 3))  # d(point) / d(pose)
        jacobian[:, 0, 0] = jacobian[:, 1, 1] = -np.cos(yaw)
        jacobian[:, 0, 1], jacobian[:, 1, 0] = -np.sin(yaw), np.sin(yaw)
        jacobian[:, 0, 2], jacobian[:, 1, 2] = points[:, 1], -points[:, 0]
        weighted = jacobian.transpose(0, 2, 1) @ weight
        return weighted @ jacobian, (weighted @ residual[..., None])[..., 0]


def _build_smoothness_prior(times_s: FloatArray) -> sparse.spmatrix:
    """Return the penalty [3N, 3N] on the acceleration and jerk of poses at `times_s` [N]."""
    total, derivative = sparse.csr_matrix((3 * len(times_s),) * 2), sparse.identity(len(times_s))
    for sigmas in (None, ACCELERATION_SIGMAS, JERK_SIGMAS)[: len(times_s) - 1]:
        rate = sparse.diags(1 / np.diff(times_s))
        derivative = rate @ (derivative.tocsr()[1:] - derivative.tocsr()[:-1])
        times_s = (times_s[1:] + times_s[:-1]) / 2
        if sigmas is not None:
            total += sparse.kron(derivative.T @ derivative, np.diag(sigmas**-2.0))
    return total


class Tracklet:
    """The observations of one dynamic object in consecutive scans."""

    def __init__(self, scans: ScanStore, observations: list[ScanObservation]) -> None:
        """Keep `observations` and a bounded sample of their points in `scans`."""
        self.scans, self.observations = scans, observations
        self.records = [
            sample_evenly(
                observation.load_records(scans), self._limit_point_count(MAX_POINTS_PER_SCAN)
            ).copy()
            for observation in observations
        ]
        self.times_s = scans.times_s[[observation.scan_index for observation in observations]]

    def _limit_point_count(self, count: int) -> int:
        """Reduce the per-scan `count` for a tracklet over `FULL_SCANS`, to bound memory."""
        return max(min(count, count * FULL_SCANS // len(self.observations)), 3 * NEIGHBOR_COUNT)

    @cached_property
    def _smoothness_prior(self) -> sparse.spmatrix:
        """The result of `_build_smoothness_prior` for `times_s`."""
        return _build_smoothness_prior(self.times_s)

    @property
    def poses(self) -> FloatArray:
        """x, y and unwrapped yaw [N, 3] in `map`."""
        poses = np.array([observation.pose for observation in self.observations])
        poses[:, 2] = np.unwrap(poses[:, 2])
        return poses

    @property
    def velocities(self) -> FloatArray:
        """Velocities [N, 2] in `map`, in m/s."""
        return np.array([observation.velocity for observation in self.observations])

    def set_poses(self, poses: FloatArray) -> None:
        """Set the observations' `poses` [N, 3], and their velocities by finite differences."""
        for observation, pose in zip(self.observations, poses, strict=True):
            observation.pose = pose
        if len(poses) > 1:
            velocities = np.asarray(np.gradient(poses[:, :2], self.times_s, axis=0))
            for observation, velocity in zip(self.observations, velocities, strict=True):
                observation.velocity = velocity

    def sample_points(self, count: int) -> list[FloatArray]:
        """Return at most `count` points [n, 3] of each observation, in the object frame."""
        pairs = zip(self.observations, self.records, strict=True)
        return [
            observation.transform_to_object_frame(
                self.scans,
                sample_evenly(records, min(count, self._limit_point_count(MAX_POINTS_PER_SCAN))),
            )
            for observation, records in pairs
        ]

    def estimate_headings(self) -> tuple[FloatArray, BoolArray]:
        """Return the heading [N] from the direction of travel, and where it is reliable [N].

        The heading does not flip while the object reverses.
        """
        velocity = self.velocities
        speed = np.linalg.norm(velocity, axis=1)
        reliable = speed >= min(MIN_HEADING_SPEED_MPS, float(speed.max()))
        course = np.arctan2(velocity[reliable, 1], velocity[reliable, 0])
        heading = np.unwrap(course, period=np.pi)
        if np.cos(heading - course) @ speed[reliable] < 0:
            heading += np.pi
        return np.interp(
            self.times_s, self.times_s[reliable], heading
        ), speed >= MIN_HEADING_SPEED_MPS

    def align_edges(self) -> None:
        """Correct drift along a flat face, using the observations that show both of its edges."""
        observed = [
            index for index, records in enumerate(self.records) if len(records) >= NEIGHBOR_COUNT
        ]
        if len(observed) < 3:
            return
        points, poses = self.sample_points(4 * SAMPLE_POINTS), self.poses
        low, high = np.stack(
            [np.percentile(points[i][:, :2], EXTENT_PERCENTILES, axis=0) for i in observed], 1
        )
        drift = np.zeros((len(poses), 2))
        for axis, span in enumerate((high - low).T):
            complete = (
                np.abs(span - np.percentile(span, FULL_EXTENT_PERCENTILE, method="lower"))
                < EXTENT_TOLERANCE_M
            )
            if complete.mean() > MIN_COMPLETE_FRACTION:
                center = ndimage.median_filter(
                    (low + high)[complete, axis] / 2, DRIFT_MEDIAN_SCANS, mode="nearest"
                )
                drift[:, axis] = np.interp(
                    self.times_s, self.times_s[observed][complete], center - center.mean()
                )
        poses[:, :2] += rotate_xy(
            ndimage.gaussian_filter1d(drift, DRIFT_SIGMA_SCANS, axis=0, mode="nearest"), poses[:, 2]
        )
        self.set_poses(poses)

    def refine_poses(self, radius_m: float, rigid: bool) -> None:
        """Take one Gauss-Newton step on all poses, so that every scan shows the same shape.

        Correspondences lie within `radius_m`. Points constrain the yaw only if `rigid`. Priors are
        smoothness, the direction of travel and supplied boxes.
        """
        poses, points = self.poses, self.sample_points(SAMPLE_POINTS)
        counts = np.array([len(part) for part in points])
        owner, stacked = np.repeat(np.arange(len(points)), counts), np.concatenate(points)
        information, gradient = np.zeros((len(poses), 3, 3)), np.zeros((len(poses), 3))
        for half in (
            owner % 2 == 0,
            owner % 2 == 1,
        ):  # register even scans to odd ones, and the reverse
            if half.any() and not half.all():
                model = PointModel(sample_evenly(stacked[~half], MODEL_POINTS))
                for chunk in np.array_split(np.flatnonzero(half), half.sum() // CHUNK_POINTS + 1):
                    terms = model.compute_normal_equations(
                        stacked[chunk], poses[owner[chunk], 2], radius_m
                    )
                    np.add.at(information, owner[chunk], terms[0])
                    np.add.at(gradient, owner[chunk], terms[1])
        scale = np.array([1.0, 1.0, rigid]) / np.sqrt(1 + counts / INDEPENDENT_POINTS)[:, None]
        information, gradient = information * scale[:, None] * scale[..., None], gradient * scale**2
        heading, reliable = self.estimate_headings()
        weights, prior_residual = np.ones_like(poses), np.zeros_like(poses)
        weights[reliable, 2] = SLIP_SIGMA_RAD**-2 * (1 if rigid else NONRIGID_HEADING_GAIN)
        prior_residual[reliable, 2] = wrap_angle(heading - poses[:, 2])[reliable]
        for index, observation in enumerate(self.observations):
            if observation.supplied_pose is not None:
                weights[index] = SUPPLIED_POSE_SIGMAS**-2
                prior_residual[index] = observation.supplied_pose - poses[index]
                prior_residual[index, 2] = wrap_angle(prior_residual[index, 2])
        smoothness = self._smoothness_prior
        blocks = information + weights[..., None] * np.eye(3)
        data = sparse.bsr_matrix((blocks, np.arange(len(poses)), np.arange(len(poses) + 1)))
        right_side = (gradient + weights * prior_residual).ravel() - smoothness @ (
            poses - poses[0]
        ).ravel()
        self.set_poses(poses + spsolve((data + smoothness).tocsc(), right_side).reshape(-1, 3))
