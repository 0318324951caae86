"""Cleaning of noisy tracks into runs of motion states at the simulation's rate."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.ndimage import gaussian_filter1d, median_filter

from aads_ros.arrays import Float64Array, RecordArray
from aads_ros.geometry import SECOND_NS
from aads_ros.labels import Category
from aads_ros.tracks.classes import MotionClass, get_motion_class
from aads_ros.tracks.table import Tracks

TICK_S = 0.1
# `swerve_rad` is the angle between the velocity and the agent's smoothed course.
MOTION = np.dtype([("speed_mps", "f4"), ("acceleration_mps2", "f4"), ("swerve_rad", "f4")])
MAX_SPEED_MPS = {MotionClass.VEHICLE: 55.0, MotionClass.CYCLIST: 15.0, MotionClass.PEDESTRIAN: 3.5}
MOVING_MPS = {MotionClass.VEHICLE: 2.0, MotionClass.CYCLIST: 1.5, MotionClass.PEDESTRIAN: 0.6}
MAX_ACCELERATION_MPS2 = 6.0
JUMP_MPS = 1.5  # outlier threshold for a velocity, beyond what acceleration explains
MAX_GAP_S, MIN_RUN_S = 1.6, 1.5
MAX_JITTER_MPS2 = {MotionClass.VEHICLE: 1.3, MotionClass.CYCLIST: 0.6, MotionClass.PEDESTRIAN: 0.5}
MIN_BLUR_S, COURSE_BLUR_S = 0.15, 2.0
BLUR_GROWTH = 1.5
MEDIAN_WINDOW = 5
MIN_SAMPLE_S = 1e-3
CRUISE_QUANTILE = 0.8


def _smooth_velocity(velocity: Float64Array, blur_s: float, max_jitter_mps2: float) -> Float64Array:
    """Blur the complex `velocity` by at least `blur_s`, until its jitter is `max_jitter_mps2`."""
    while True:
        blurred = gaussian_filter1d(velocity, blur_s / TICK_S)
        if np.diff(blurred).std() / TICK_S <= max_jitter_mps2 or blur_s > COURSE_BLUR_S:
            return np.asarray(blurred)
        blur_s *= BLUR_GROWTH


def _split_into_runs(track: RecordArray, motion_class: MotionClass) -> Iterator[RecordArray]:
    """Yield the MOTION runs of `track`, within the limits of `motion_class`.

    A position outlier causes two velocity outliers, which a median filter replaces.
    """
    elapsed_s = (track["stamp_ns"] - track["stamp_ns"][0]) / SECOND_NS
    spans_s = np.maximum(np.diff(elapsed_s), MIN_SAMPLE_S)
    if not len(spans_s):
        return
    sample_s = float(np.median(spans_s))
    velocity = np.diff(track["position"][:, :2], axis=0) / spans_s[:, None]
    median = median_filter(velocity, (MEDIAN_WINDOW, 1), mode="mirror")
    is_outlier = (
        np.linalg.norm(velocity - median, axis=1) > JUMP_MPS + MAX_ACCELERATION_MPS2 * sample_s / 2
    )
    velocity[is_outlier] = median[is_outlier]
    is_valid = (np.linalg.norm(velocity, axis=1) <= MAX_SPEED_MPS[motion_class]) & (
        spans_s <= MAX_GAP_S
    )
    times_s, velocity = (elapsed_s[1:] - spans_s / 2)[is_valid], velocity[is_valid]
    breaks = np.flatnonzero(np.diff(times_s) > MAX_GAP_S) + 1
    for run_s, run in zip(np.split(times_s, breaks), np.split(velocity, breaks), strict=True):
        if len(run) < 2 or run_s[-1] - run_s[0] < MIN_RUN_S:
            continue
        ticks_s = np.arange(run_s[0], run_s[-1], TICK_S)
        resampled = np.interp(ticks_s, run_s, run[:, 0] + 1j * run[:, 1])
        resampled = _smooth_velocity(
            resampled, max(MIN_BLUR_S, sample_s), MAX_JITTER_MPS2[motion_class]
        )
        course = gaussian_filter1d(resampled, COURSE_BLUR_S / TICK_S)
        motion = np.zeros(len(resampled), MOTION)
        motion["speed_mps"] = np.abs(resampled)
        motion["swerve_rad"] = np.angle(resampled * course.conj())
        change = np.gradient(np.abs(resampled), TICK_S)
        motion["acceleration_mps2"] = change.clip(-MAX_ACCELERATION_MPS2, MAX_ACCELERATION_MPS2)
        if np.abs(course).max() > MOVING_MPS[motion_class]:
            yield motion


def extract_motion_runs(recordings: Iterable[Tracks]) -> dict[MotionClass, list[RecordArray]]:
    """Return, by class, a MOTION array for each interval of `recordings` in which
    an agent moves.
    """
    runs: dict[MotionClass, list[RecordArray]] = {motion_class: [] for motion_class in MotionClass}
    for tracks in recordings:
        for track in tracks:
            if track["category"][0] not in (Category.OTHER_ROAD_USER, Category.TRAM):
                motion_class = MotionClass(int(get_motion_class(track["category"][0])))
                runs[motion_class] += _split_into_runs(track, motion_class)
    return runs


def compute_cruise_speeds(runs: list[RecordArray]) -> Float64Array:
    """Return the unobstructed speed (m/s) of each of `runs`."""
    return np.array([np.quantile(run["speed_mps"], CRUISE_QUANTILE) for run in runs])
