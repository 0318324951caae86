"""Scan-to-scan tracking of one dynamic object, by registration to its recent points."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from aads_ros.arrays import FloatArray, IntArray, RecordArray
from aads_ros.reconstruct.common.sampling import sample_evenly
from aads_ros.reconstruct.road_users.scans import ScanStore
from aads_ros.reconstruct.road_users.tracklet import INDEPENDENT_POINTS, PointModel, ScanObservation

MAX_SPEED_MPS = 40.0
VOTE_CELL_M = 0.12
MAX_OCCLUSION_S = 1.2  # a track ends after this long without points
MODEL_OBSERVATION_COUNT = 5  # recent observations that form the point model
MIN_POINTS = 3
MATCH_TOLERANCE_M = 0.25
MAX_SIZE_M = (45.0, 3.4)  # the longest tram, and the widest load
MAX_SMALL_OBJECT_M = 2.4  # people and two-wheelers are shorter than this
MAX_GROWTH_M = 0.7  # points that match nothing may lie this far outside a small object
PREDICTION_INFORMATION = np.diag([0.3**-2, 0.3**-2, 0.03**-2])  # of a predicted x, y and yaw

# Hough voting for the initial velocity.
VOTING_POINTS = 40
VOTE_SEARCH_MARGIN_M = 3
MAX_VOTE_TARGETS = 2000
VOTE_HEIGHT_TOLERANCE_M = 0.15
UNMOVED_VOTE_WEIGHT = 0.5
VOTE_SIGMA_CELLS = 0.7
MIN_VOTE_PEAK = 0.1

# Track initialisation.
MIN_MOVED_FRACTION = 0.25  # of a cluster that is tracked whole
DENSITY_SAMPLE_POINTS = 30
ISOLATION_RADIUS_M = 0.4
MIN_ISOLATION_FRACTION = 0.5  # of the points within that radius
MAX_BASE_HEIGHT_M = 1.3
MIN_TOP_HEIGHT_M = 0.8

# Registration and data association.
MIN_CLUSTER_COVERAGE = 0.7  # of a cluster's points among the candidates
BOUNDS_TOLERANCE_M = 0.1
MIN_ORIENTED_LENGTH_M = 1.4  # shorter objects have no reliable yaw
LARGE_SEARCH_MARGIN_M = 3.0
SMALL_SEARCH_MARGIN_M = 1.5
MIN_FAST_SPEED_MPS = 0.8
TOLERANCE_PER_M = 0.005  # of range
MIN_GATE_M = 0.15  # beyond the tolerance
GATE_GROWTH_MPS = 1.5
MAX_GATE_M = 1.0
ICP_POINTS = 80
MODEL_POINTS_PER_SCAN = 400


def compute_principal_extent(xy: FloatArray) -> FloatArray:
    """Return the extent [2] of the points `xy` [N, 2+] along their two principal axes."""
    centered = xy[:, :2] - xy[:, :2].mean(axis=0)
    axes = np.linalg.eigh(centered.T @ centered)[1][:, ::-1]
    return np.asarray(np.ptp(centered @ axes, axis=0))


def _vote_initial_velocity(
    scans: ScanStore, scan_index: int, records: RecordArray
) -> FloatArray | None:
    """Estimate the velocity [2] of the points `records` of scan `scan_index` by Hough voting.

    Each pairing with a point of similar height in an adjacent scan votes for a velocity. Returns
    None without a clear peak.
    """
    neighbors = [
        neighbor for neighbor in (scan_index - 1, scan_index + 1) if 0 <= neighbor < len(scans)
    ]
    gaps_s = scans.times_s[neighbors] - scans.times_s[scan_index]
    cell_mps = VOTE_CELL_M / np.abs(gaps_s).min()
    half_cells = int(MAX_SPEED_MPS / cell_mps)
    points = sample_evenly(records, VOTING_POINTS)["xyh"]
    votes = np.zeros((2 * half_cells + 1,) * 2)
    center = points[:, :2].mean(axis=0) + scans.origins[scan_index]
    for neighbor, gap_s in zip(neighbors, gaps_s, strict=True):
        radius_m = MAX_SPEED_MPS * abs(gap_s) + VOTE_SEARCH_MARGIN_M
        indices = scans.find_unassigned_near(neighbor, center, radius_m)
        candidates = scans.load_points(neighbor)[indices]
        candidates = sample_evenly(candidates[~candidates["solid"]], MAX_VOTE_TARGETS)
        source, target = np.nonzero(
            np.abs(points[:, 2:] - candidates["xyh"][:, 2]) < VOTE_HEIGHT_TOLERANCE_M
        )
        shift = (
            candidates["xyh"][target, :2]
            - points[source, :2]
            + (scans.origins[neighbor] - scans.origins[scan_index])
        )
        cells = np.rint(shift / gap_s / cell_mps).astype(int) + half_cells
        inside = ((cells >= 0) & (cells <= 2 * half_cells)).all(axis=1)
        hits = np.zeros((len(points), *votes.shape), np.float32)
        weight = np.where(candidates["moved"], 1.0, UNMOVED_VOTE_WEIGHT)[target[inside]]
        np.maximum.at(hits, (source[inside], *cells[inside].T), weight)
        votes += hits.mean(axis=0)
    votes = ndimage.gaussian_filter(votes, VOTE_SIGMA_CELLS)
    if votes.max() < MIN_VOTE_PEAK:
        return None
    return np.asarray(
        (np.array(np.unravel_index(votes.argmax(), votes.shape)) - half_cells) * cell_mps
    )


def initialize_track(scans: ScanStore, scan_index: int, cluster: int) -> ScanObservation | None:
    """Return the first observation of the moving part of `cluster` in scan `scan_index`.

    Returns None if its points were already visited or cannot be a road user.
    """
    records = scans.load_points(scan_index)
    members = np.flatnonzero(records["cluster"] == cluster)
    unvisited = scans.mask_unvisited(scan_index, members)
    moved = members[records["moved"][members] & unvisited]
    if len(moved) < max(records["moved"][members].sum() / 2, MIN_POINTS) or len(scans) < 2:
        return None
    members = members[unvisited & ~records["solid"][members]]
    if (
        len(moved) < MIN_MOVED_FRACTION * len(unvisited)
        or (compute_principal_extent(records["xyh"][members]) > MAX_SIZE_M).any()
    ):
        # The cluster touches a static object: use the densest group of its moving points.
        xy = records["xyh"][moved, :2]
        adjacency = (
            np.linalg.norm(xy[:, None] - sample_evenly(xy, DENSITY_SAMPLE_POINTS), axis=2)
            < MAX_GROWTH_M
        )
        members = moved[adjacency[:, adjacency.sum(axis=0).argmax()]]
        center = records["xyh"][members, :2].mean(axis=0) + scans.origins[scan_index]
        nearby = scans.find_unassigned_near(scan_index, center, ISOLATION_RADIUS_M)
        if len(members) < 4 * MIN_POINTS or len(members) < MIN_ISOLATION_FRACTION * len(nearby):
            return None
    low, high = records["xyh"][members, 2].min(), records["xyh"][members, 2].max()
    if (
        low > MAX_BASE_HEIGHT_M
        or high < MIN_TOP_HEIGHT_M
        or (velocity := _vote_initial_velocity(scans, scan_index, records[members])) is None
    ):
        return None
    center = records["xyh"][members, :2].mean(axis=0) + scans.origins[scan_index]
    return ScanObservation(
        scan_index, np.append(center, np.arctan2(velocity[1], velocity[0])), velocity, members
    )


def _associate_points(
    predicted: ScanObservation,
    scans: ScanStore,
    model: PointModel,
    candidates: IntArray,
    tolerance_m: float,
) -> IntArray:
    """Return the point indices among `candidates` that belong to `model` at the pose `predicted`.

    These lie within `tolerance_m` of it, or in a moving cluster that mostly does.
    """
    records = scans.load_points(predicted.scan_index).take(candidates)
    local = predicted.transform_to_object_frame(scans, records)
    matched = np.isfinite(model.query_distances(local, tolerance_m)) & (records["cluster"] > 0)
    selected = np.zeros(len(candidates), bool)
    sizes = scans.get_cluster_sizes(predicted.scan_index)
    low, high = model.points[:, :2].min(axis=0), model.points[:, :2].max(axis=0)
    outside = np.maximum(low - local[:, :2], local[:, :2] - high).max(axis=1)
    for cluster in np.unique(
        records["cluster"][(matched | (outside < 0)) & (records["cluster"] > 0)]
    ):
        in_cluster = records["cluster"] == cluster
        is_isolated = in_cluster.sum() > MIN_CLUSTER_COVERAGE * sizes[cluster]
        unmatched = in_cluster & ~matched & (outside > BOUNDS_TOLERANCE_M)
        moves = records["moved"][unmatched].sum() >= max(
            2 * records["solid"][unmatched].sum(), unmatched.sum() / 4
        )
        joins = is_isolated and moves and (matched | records["moved"])[in_cluster].mean() > 0.5
        merged = np.concatenate([model.points, local[in_cluster]])
        if joins and (compute_principal_extent(merged) < MAX_SIZE_M).all():
            selected |= in_cluster & (
                (outside < MAX_GROWTH_M) | ((high - low).max() > MIN_ORIENTED_LENGTH_M)
            )
        else:
            selected |= in_cluster & ~unmatched & (~records["solid"] | is_isolated)
    return np.asarray(candidates[selected])


def _match_observation(
    scans: ScanStore, predicted: ScanObservation, model: PointModel, gap_s: float
) -> ScanObservation:
    """Register `model` to the scan of `predicted` by ICP, `gap_s` seconds after the last match.

    Returns `predicted`, which has no points, if the object is not found.
    """
    length = float(np.ptp(model.points[:, :2], axis=0).max())
    is_oriented = length > MIN_ORIENTED_LENGTH_M
    margin_m = LARGE_SEARCH_MARGIN_M if is_oriented else SMALL_SEARCH_MARGIN_M
    radius = np.linalg.norm(model.points[:, :2], axis=1).max() + margin_m
    candidates = scans.find_unassigned_near(predicted.scan_index, predicted.pose[:2], radius)
    records = scans.load_points(predicted.scan_index).take(candidates)
    # Static points cannot belong to an object this fast.
    if np.linalg.norm(predicted.velocity) > max(length, MIN_FAST_SPEED_MPS):
        candidates, records = candidates[~records["solid"]], records.compress(~records["solid"])
    range_m = np.linalg.norm(predicted.pose[:2] - scans.origins[predicted.scan_index])
    tolerance_m = MATCH_TOLERANCE_M + TOLERANCE_PER_M * range_m
    gate_m = tolerance_m + min(MIN_GATE_M + GATE_GROWTH_MPS * gap_s, MAX_GATE_M)
    close = np.isfinite(
        model.query_distances(predicted.transform_to_object_frame(scans, records), gate_m)
    )
    if close.sum() < MIN_POINTS:
        return predicted
    observation = replace(predicted)
    sampled = records.take(sample_evenly(np.flatnonzero(close), ICP_POINTS))
    for radius_m in (gate_m, (gate_m + tolerance_m) / 2, tolerance_m):
        information, gradient = model.compute_normal_equations(
            observation.transform_to_object_frame(scans, sampled), observation.pose[2], radius_m
        )
        weights = np.array([1.0, 1.0, is_oriented]) / np.sqrt(1 + len(sampled) / INDEPENDENT_POINTS)
        right_side = gradient.sum(axis=0) * weights**2 + PREDICTION_INFORMATION @ (
            predicted.pose - observation.pose
        )
        step = np.linalg.solve(
            information.sum(axis=0) * np.outer(weights, weights) + PREDICTION_INFORMATION,
            right_side,
        )
        observation.pose = observation.pose + step
    observation.indices = _associate_points(observation, scans, model, candidates, tolerance_m)
    return observation if len(observation.indices) >= MIN_POINTS else predicted


def _sample_model_points(scans: ScanStore, observation: ScanObservation) -> FloatArray:
    """Return a sample [N, 3] of the points of `observation`, in the object frame."""
    records = sample_evenly(observation.load_records(scans), MODEL_POINTS_PER_SCAN)
    return observation.transform_to_object_frame(scans, records)


def track_object(
    scans: ScanStore, observations: list[ScanObservation], step: int
) -> list[ScanObservation]:
    """Return new observations after the last of `observations`, in the direction `step` (1 or -1).

    Prediction uses a constant velocity. Occluded scans give observations without points.
    """
    visible = [observation for observation in observations if len(observation.indices)]
    recent = visible[-MODEL_OBSERVATION_COUNT:]
    model_parts = [_sample_model_points(scans, observation) for observation in recent]
    added: list[ScanObservation] = []
    last, velocity = observations[-1], observations[-1].velocity
    for scan_index in range(last.scan_index + step, len(scans) if step > 0 else -1, step):
        gap_s = scans.times_s[scan_index] - scans.times_s[last.scan_index]
        if not recent or (abs(gap_s) > MAX_OCCLUSION_S and scan_index != last.scan_index + step):
            break
        predicted = ScanObservation(
            scan_index, last.pose + np.append(velocity * gap_s, 0), velocity
        )
        model = PointModel(np.concatenate(model_parts))
        match = _match_observation(scans, predicted, model, abs(gap_s))
        added.append(match)
        if len(match.indices):
            span_s = scans.times_s[scan_index] - scans.times_s[recent[0].scan_index]
            match.velocity = velocity = (match.pose[:2] - recent[0].pose[:2]) / span_s
            part = _sample_model_points(scans, match)
            last = match
            recent = [*recent, match][-MODEL_OBSERVATION_COUNT:]
            model_parts = [*model_parts, part][-MODEL_OBSERVATION_COUNT:]
    while added and not len(added[-1].indices):
        added.pop()
    return added
