"""Sliding windows over tracks: the past that a predictor observes, and the future to predict."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from aads_ros.arrays import RecordArray
from aads_ros.errors import AadsError
from aads_ros.geometry import SECOND_NS
from aads_ros.tracks.classes import get_motion_class
from aads_ros.tracks.table import Tracks

ComplexArray = NDArray[np.complexfloating]  # positions as x + iy
STEP_S = 0.4
PAST_STEPS, FUTURE_STEPS = 6, 8  # positions: 2 s up to now, and 3.2 s after it
NEIGHBOR_COUNT, NEIGHBOR_RADIUS_M = 6, 40.0
MIN_TRAVEL_M = 1.0  # during the past; parked cars would dominate otherwise
MAX_GAP_S = 1.0
MAX_DURATION_S, MAX_POSITIONS = 86_400, 100_000_000  # of one recording
ABSENT = -1
# Positions are x + iy, relative to the target's last one, with x along its heading.
WINDOW = np.dtype(
    [
        ("past", "c8", (1 + NEIGHBOR_COUNT, PAST_STEPS)),  # the target's, and then its neighbors'
        ("motion_classes", "i8", 1 + NEIGHBOR_COUNT),  # or `ABSENT`
        ("future", "c8", FUTURE_STEPS),
    ]
)


def _resample_positions(tracks: Tracks) -> ComplexArray:
    """Return the positions [steps, tracks] of `tracks` every `STEP_S`, with NaN if untracked."""
    first_ns, last_ns = tracks.rows["stamp_ns"].min(), tracks.rows["stamp_ns"].max()
    step_ns, span_s = round(STEP_S * SECOND_NS), (last_ns - first_ns) / SECOND_NS
    if span_s > MAX_DURATION_S or span_s / STEP_S * len(tracks) > MAX_POSITIONS:
        raise AadsError(f"a file has {len(tracks)} tracks over {span_s:.0f} s; split it by time")
    grid_ns = np.arange(0, last_ns - first_ns + 1, step_ns)
    positions = np.full((len(grid_ns), len(tracks)), np.nan, complex)
    for column, track in zip(positions.T, tracks, strict=True):
        stamps_ns, (x, y, _) = track["stamp_ns"] - first_ns, track["position"].T
        breaks = np.flatnonzero(np.diff(stamps_ns) > MAX_GAP_S * SECOND_NS) + 1
        for run_ns, run in zip(
            np.split(stamps_ns, breaks), np.split(x + 1j * y, breaks), strict=True
        ):
            inside = slice(*np.searchsorted(grid_ns, (run_ns[0], run_ns[-1] + 1)))
            column[inside] = np.interp(grid_ns[inside], run_ns, run)
    return positions


def extract_windows(tracks: Tracks) -> RecordArray:
    """Return a `WINDOW` for each step at which a moving agent of `tracks` has past and future."""
    parts = [np.zeros(0, WINDOW)]
    if not len(tracks):
        return parts[0]
    positions, motion_classes = (
        _resample_positions(tracks),
        get_motion_class(np.array([t["category"][0] for t in tracks])),
    )
    for now in range(PAST_STEPS, len(positions) - FUTURE_STEPS + 1):
        present = np.flatnonzero(np.isfinite(positions[now - PAST_STEPS : now]).all(axis=0))
        past, future = (
            positions[now - PAST_STEPS : now, present].T,
            positions[now:][:FUTURE_STEPS, present].T,
        )
        is_moving = np.abs(past[:, -1] - past[:, 0]) >= MIN_TRAVEL_M
        if not len(targets := np.flatnonzero(is_moving & np.isfinite(future).all(axis=1))):
            continue
        xy = np.c_[past[:, -1].real, past[:, -1].imag]
        neighbors = KDTree(xy).query(
            xy[targets], 1 + NEIGHBOR_COUNT, distance_upper_bound=NEIGHBOR_RADIUS_M
        )[1]
        neighbors[:, 0] = targets
        is_absent = neighbors == len(present)
        neighbors = np.where(is_absent, targets[:, None], neighbors)
        origin, rotation = (
            past[targets, -1:],
            np.exp(-1j * np.angle(past[targets, -1:] - past[targets, -3:-2])),
        )
        windows = np.zeros(len(targets), WINDOW)
        windows["past"] = (past[neighbors] - origin[:, None]) * rotation[:, None]
        windows["motion_classes"] = np.where(is_absent, ABSENT, motion_classes[present][neighbors])
        windows["future"] = (future[targets] - origin) * rotation
        parts.append(windows)
    return np.concatenate(parts)


def predict_constant_velocity(windows: RecordArray) -> ComplexArray:
    """Extrapolate the last velocity in `windows` [N] to positions [N, FUTURE_STEPS]."""
    return np.asarray(
        -windows["past"][:, 0, -2:-1] * np.arange(1, FUTURE_STEPS + 1, dtype=np.float32)
    )
