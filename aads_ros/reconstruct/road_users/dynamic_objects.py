"""Dynamic objects: refines supplied tracks, and detects, validates and boxes new ones."""

from collections.abc import Iterator

import numpy as np

from aads_ros.arrays import FloatArray, IntArray, Record, RecordArray
from aads_ros.geometry import wrap_angle
from aads_ros.labels import AGENT, Category, Source
from aads_ros.reconstruct.common.sampling import sample_evenly
from aads_ros.reconstruct.road_users.box_fitting import (
    BOX_MARGIN_M,
    VEHICLE_CATEGORIES,
    classify_by_size,
    complete_box,
    compute_robust_bounds,
    fit_box_yaw,
    vote_supplied_category,
)
from aads_ros.reconstruct.road_users.scans import ScanStore
from aads_ros.reconstruct.road_users.tracking import (
    MAX_SIZE_M,
    MAX_SMALL_OBJECT_M,
    compute_principal_extent,
    initialize_track,
    track_object,
)
from aads_ros.reconstruct.road_users.tracklet import (
    PointModel,
    ScanObservation,
    Tracklet,
    rotate_xy,
)
from aads_ros.tracks.table import Tracks

REGISTRATION_RADII_M = (0.5, 0.35, 0.25, 0.2)  # correspondence radius of each registration round
MIN_OBSERVATIONS = 4
MIN_TRAVEL_M = 0.8
MIN_MOVED_FRACTION = 0.4  # of its points, while it moves, that lie in other sweeps' free space
MIN_MOVED_POINTS = 40  # such points over the whole track
MAX_RESIDUAL_RATIO = 0.7
MIN_HEIGHT_M = 0.9
MAX_RIDER_HEIGHT_M = 2.45
HALF_SWEEPS_PER_S = 20  # widens the search by the travel in half a sweep
SUPPLIED_TOLERANCE_NS = 60_000_000  # a supplied track extends to scans this close to its ends
MOTION_TEST_POINTS = 200
MOTION_TEST_PAIRS = 8
MAX_RESIDUAL_M = 0.6
CONFIDENT_MOVED_POINTS = 60  # in one scan
HEIGHT_PERCENTILE = 75
POSE_POINTS_PER_SCAN = 100
BOX_POINTS_PER_SCAN = 400
ROOF_PERCENTILE = 70
ROOF_TOLERANCE_M = 0.1
SPEED_PERCENTILE = 80
MAX_YAW_CORRECTION_DEG = 12


def _select_box_points(scans: ScanStore, observation: ScanObservation, size: FloatArray) -> None:
    """Set `observation.indices` to the unassigned points in its padded box of `size` [3]."""
    radius = (
        np.hypot(size[0], size[1]) / 2
        + 1
        + np.linalg.norm(observation.velocity) / HALF_SWEEPS_PER_S
    )
    candidates = scans.find_unassigned_near(observation.scan_index, observation.pose[:2], radius)
    local = observation.transform_to_object_frame(
        scans, scans.load_points(observation.scan_index)[candidates]
    )
    observation.indices = candidates[
        (np.abs(local) < size * (0.5, 0.5, 1) + BOX_MARGIN_M).all(axis=1)
    ]


def _extend_both_ways(
    scans: ScanStore, observations: list[ScanObservation]
) -> list[ScanObservation]:
    """Return `observations` tracked onwards and backwards in time through `scans`."""
    observations = observations + track_object(scans, observations, 1)
    return track_object(scans, observations[::-1], -1)[::-1] + observations


def _assign_track_points(
    scans: ScanStore, observations: list[ScanObservation], size: FloatArray
) -> None:
    """Mark the points of `observations`, and all others in their boxes of `size`, as assigned."""
    for observation in observations:
        tracked = observation.indices
        _select_box_points(scans, observation, size + BOX_MARGIN_M)
        scans.assign_points(observation.scan_index, np.union1d(tracked, observation.indices))


def _reject_tracklet(tracklet: Tracklet) -> None:
    """Mark the points of `tracklet` so that they seed no further track."""
    for observation in tracklet.observations:
        tracklet.scans.reject_points(observation.scan_index, observation.indices)


def _make_agent_rows(tracklet: Tracklet, size: FloatArray, category: Category) -> RecordArray:
    """Convert `tracklet` to `AGENT` rows of `size` and `category`, without an id."""
    rows, poses = np.zeros(len(tracklet.observations), AGENT), tracklet.poses
    rows["stamp_ns"] = tracklet.scans.stamps_ns[
        [observation.scan_index for observation in tracklet.observations]
    ]
    rows["position"][:, :2], rows["rpy_rad"][:, 2] = poses[:, :2], wrap_angle(poses[:, 2])
    rows["size"], rows["category"] = size, category
    supplied = [observation.supplied_pose is not None for observation in tracklet.observations]
    rows["source"] = np.where(supplied, Source.SUPPLIED, Source.ESTIMATED)
    return rows


def _make_supplied_observations(scans: ScanStore, rows: RecordArray) -> list[ScanObservation]:
    """Return an observation in each of `scans` that the supplied track `rows` spans."""
    track, observations = Tracks(rows), []
    tolerance_ns = SUPPLIED_TOLERANCE_NS
    span = np.searchsorted(
        scans.stamps_ns, rows["stamp_ns"][[0, -1]] + (-tolerance_ns, tolerance_ns)
    )
    for scan_index in range(*span):
        agent = track.interpolate_agents(scans.stamps_ns[scan_index])[0]
        pose = np.append(agent["position"][:2], agent["rpy_rad"][2])
        observations.append(
            ScanObservation(scan_index, pose, agent["velocity"][:2], supplied_pose=pose)
        )
        _select_box_points(scans, observations[-1], agent["size"])
    return observations


def refine_supplied_tracks(scans: ScanStore, tracks: list[RecordArray]) -> Iterator[RecordArray]:
    """Yield each of `tracks` (`AGENT` rows), registered to `scans` and extended in time."""
    supplied_observations = [_make_supplied_observations(scans, rows) for rows in tracks]
    for observations in supplied_observations:
        for observation in observations:
            scans.assign_points(observation.scan_index, observation.indices)
    for rows, observations in zip(tracks, supplied_observations, strict=True):
        if not observations:
            yield rows
            continue
        size, category = np.median(rows["size"], axis=0), Category(rows["category"][0])
        tracklet = Tracklet(scans, _extend_both_ways(scans, observations))
        for radius_m in REGISTRATION_RADII_M:
            tracklet.refine_poses(radius_m, size[0] > MAX_SMALL_OBJECT_M)
        _assign_track_points(scans, tracklet.observations, size)
        refined = _make_agent_rows(tracklet, size, category)
        refined["id"] = rows["id"][0]
        yield refined


def _fits_better_moving(tracklet: Tracklet, observed: IntArray) -> bool:
    """Return whether the scans `observed` of `tracklet` align better as moving than as static.

    Compares the truncated nearest-neighbour residuals of pairs about `MIN_TRAVEL_M` apart.
    """
    points, poses = tracklet.sample_points(MOTION_TEST_POINTS), tracklet.poses
    residuals = np.zeros(2)
    for first in sample_evenly(observed, MOTION_TEST_PAIRS):
        distance_m = np.linalg.norm(poses[observed, :2] - poses[first, :2], axis=1)
        second = observed[
            np.where(observed == first, np.inf, np.abs(distance_m - MIN_TRAVEL_M)).argmin()
        ]
        static_points = points[second].copy()
        in_map = rotate_xy(static_points[:, :2], poses[second, 2]) + poses[second, :2]
        static_points[:, :2] = rotate_xy(in_map - poses[first, :2], -poses[first, 2])
        model = PointModel(points[first])
        residuals += [
            np.minimum(model.query_distances(p, MAX_RESIDUAL_M), MAX_RESIDUAL_M).mean()
            for p in (points[second], static_points)
        ]
    return bool(residuals[0] < MAX_RESIDUAL_RATIO * residuals[1])


def _is_valid_dynamic_track(tracklet: Tracklet) -> bool:
    """Return whether `tracklet` has the length, height and motion evidence of a road user."""
    observed = np.array([len(records) > 0 for records in tracklet.records])
    if observed.sum() < min(MIN_OBSERVATIONS, len(tracklet.scans)) or observed.mean() < 0.5:
        return False
    moving = np.flatnonzero(observed & tracklet.estimate_headings()[1])
    if len(moving) < 2 or np.linalg.norm(np.ptp(tracklet.poses[:, :2], axis=0)) < MIN_TRAVEL_M:
        return False
    moved_fractions = np.array([tracklet.records[index]["moved"].mean() for index in moving])
    tops = [tracklet.records[index]["xyh"][:, 2].max() for index in moving]
    # The side of a long vehicle overlaps itself, so only its ends show motion.
    moved_counts = np.array([tracklet.records[index]["moved"].sum() for index in moving])
    confident = (moved_fractions > MIN_MOVED_FRACTION) | (moved_counts > CONFIDENT_MOVED_POINTS)
    if (
        confident.mean() <= 0.5
        or moved_counts.sum() < MIN_MOVED_POINTS
        or np.percentile(tops, HEIGHT_PERCENTILE) < MIN_HEIGHT_M
    ):
        return False
    return _fits_better_moving(tracklet, np.flatnonzero(observed))


def _fit_track_box(tracklet: Tracklet) -> tuple[FloatArray, Category]:
    """Register `tracklet` and move its poses to the centre of its box.

    Returns size [3] and category.
    """
    # The direction of travel gives a better heading than a short or end-on shape.
    rigid = bool(
        np.median(
            [
                compute_principal_extent(part)[0]
                for part in tracklet.sample_points(POSE_POINTS_PER_SCAN)
                if len(part)
            ]
        )
        > MAX_SMALL_OBJECT_M
    )
    tracklet.refine_poses(REGISTRATION_RADII_M[0], rigid)
    for radius_m in REGISTRATION_RADII_M:
        poses, (heading, _) = tracklet.poses, tracklet.estimate_headings()
        poses[:, :2] += rotate_xy(
            np.mean(
                compute_robust_bounds(np.concatenate(tracklet.sample_points(POSE_POINTS_PER_SCAN))),
                axis=0,
            )[:2],
            poses[:, 2],
        )
        slip = np.angle(np.exp(1j * (heading - poses[:, 2])).mean())
        poses[:, 2] = poses[:, 2] + slip if rigid else heading
        tracklet.set_poses(poses)
        if radius_m in REGISTRATION_RADII_M[:2]:
            tracklet.align_edges()
        tracklet.refine_poses(radius_m, rigid)
    points, poses = np.concatenate(tracklet.sample_points(BOX_POINTS_PER_SCAN)), tracklet.poses
    tops = [records["xyh"][:, 2].max() for records in tracklet.records if len(records)]
    points = points[
        points[:, 2] <= np.percentile(tops, ROOF_PERCENTILE) + ROOF_TOLERANCE_M
    ]  # drop overhanging structure
    low, high = compute_robust_bounds(points)
    speed_mps = float(np.percentile(np.linalg.norm(tracklet.velocities, axis=1), SPEED_PERCENTILE))
    category = vote_supplied_category(
        np.concatenate(tracklet.records)["category"]
    ) or classify_by_size(np.append((high - low)[:2], high[2]), speed_mps)
    if category in VEHICLE_CATEGORIES:
        yaw = fit_box_yaw(points, 0.0, np.radians(MAX_YAW_CORRECTION_DEG))
        points[:, :2], poses[:, 2] = rotate_xy(points[:, :2], -yaw), poses[:, 2] + yaw
    sensor_xy = tracklet.scans.origins[
        [observation.scan_index for observation in tracklet.observations]
    ]
    center, size = complete_box(points, category, rotate_xy(sensor_xy - poses[:, :2], -poses[:, 2]))
    poses[:, :2] += rotate_xy(center, poses[:, 2])
    tracklet.set_poses(poses)
    return size, category


def detect_dynamic_object(scans: ScanStore, seed: Record) -> RecordArray | None:
    """Track the cluster `seed` (a `SEED` record) through `scans`.

    Returns `AGENT` rows without an id, or None if it is already tracked or not a road user.
    """
    if (first := initialize_track(scans, int(seed["scan"]), int(seed["cluster"]))) is None:
        return None
    tracklet = Tracklet(scans, _extend_both_ways(scans, [first]))
    if not _is_valid_dynamic_track(tracklet):
        _reject_tracklet(tracklet)
        return None
    size, category = _fit_track_box(tracklet)
    travel_m = np.linalg.norm(np.ptp(tracklet.poses[:, :2], axis=0))
    # The track drifted along a hedge or wall.
    if size[1] > MAX_SIZE_M[1] and travel_m < 2 * size[:2].max():
        _reject_tracklet(tracklet)
        return None
    _assign_track_points(scans, tracklet.observations, size)
    too_tall = category not in VEHICLE_CATEGORIES and size[2] > MAX_RIDER_HEIGHT_M
    return (
        _make_agent_rows(tracklet, size, category)
        if _is_valid_dynamic_track(tracklet) and not too_tall
        else None
    )
