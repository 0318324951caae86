"""Tell raw clouds from motion-compensated and merged ones, by their shape alone.

Seen from where it was fired, every return of a spinning LiDAR lies at one of a few elevations.
Compensation smears those by degrees, and undoing it with the right speed makes them sharp again.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from aads_ros.arrays import FloatArray

USABLE_RANGE_M = (2.5, 20.0)  # further out, a metre of travel hardly changes an elevation
SAMPLE_POINT_COUNT = 3000
BIN_TANGENT = 0.002  # about 0.1 degrees
BIN_COUNT = 1000
SMOOTH_BINS = 21
TRAVELS_M = np.arange(-1.0, 4.5, 0.04)  # during one sweep
OFFSETS_M = np.linspace(-0.4, 0.4, 21)  # of a raw cloud's frame from where its beams meet
MIN_COMPENSATED_GAIN = 1.35  # in sharpness above 1; on KITTI, raw sweeps reach 1.16
MIN_SHARPNESS = 1.15  # a cloud without beams scores 1


class CompensationEstimate(NamedTuple):
    """The beam sharpness of clouds, and the sweep fraction that they are compensated to, if any."""

    sharpness: float
    reference_fraction: float | None


def compute_sharpness(xyz: FloatArray) -> FloatArray:
    """Compute the sharpness [K] of the elevation histogram of each cloud in `xyz` [K, N, 3].

    It is the ratio of point pairs in one bin to pairs in nearby bins: 1 without beams.
    """
    tangent = xyz[..., 2] / np.sqrt(xyz[..., 0] ** 2 + xyz[..., 1] ** 2 + 1e-9)
    bins = np.clip(tangent / BIN_TANGENT + BIN_COUNT / 2, 0, BIN_COUNT - 1).astype(np.int64)
    bins += BIN_COUNT * np.arange(len(xyz))[:, None]
    counts = (
        np.bincount(bins.ravel(), minlength=BIN_COUNT * len(xyz)).reshape(-1, BIN_COUNT)[:, 1:-1]
        * 1.0
    )
    smoothed = uniform_filter1d(counts, SMOOTH_BINS, axis=1) - 1 / SMOOTH_BINS
    return np.asarray((counts * (counts - 1)).sum(axis=1) / ((counts * smoothed).sum(axis=1) + 1))


def detect_compensation(
    clouds: Sequence[tuple[FloatArray, FloatArray]], forward: FloatArray
) -> CompensationEstimate:
    """Detect motion compensation in `clouds`, each points [N, 3] and sweep fractions [N].

    `forward` [3] is the direction of travel in their frame. Clouds taken at rest count as raw.
    """
    references = (0.0, 0.5, 1.0)
    raw_sharpness, reverted_sharpness = [], []
    for xyz, fractions in clouds:
        range_m = np.hypot(xyz[:, 0], xyz[:, 1])
        near = np.flatnonzero((range_m > USABLE_RANGE_M[0]) & (range_m < USABLE_RANGE_M[1]))
        near = np.random.default_rng(0).permutation(near)[:SAMPLE_POINT_COUNT]
        travel = (TRAVELS_M[:, None, None] * forward).astype(np.float32)
        offset = (OFFSETS_M[:, None, None] * forward).astype(np.float32)
        raw_sharpness.append(compute_sharpness(xyz[near] - offset).max())
        reverted_sharpness.append(
            [
                compute_sharpness(xyz[near] - travel * (fractions[near, None] - reference)).max()
                for reference in references
            ]
        )
    gains = (np.array(reverted_sharpness) - 1) / (
        np.maximum(raw_sharpness, MIN_SHARPNESS)[:, None] - 1
    )
    best = int(gains.sum(axis=0).argmax())
    # Two clouds have to agree, where there are that many.
    if np.sort(gains[:, best])[-2:].min() > MIN_COMPENSATED_GAIN:
        return CompensationEstimate(
            float(np.median(np.array(reverted_sharpness)[:, best])), references[best]
        )
    return CompensationEstimate(float(np.median(raw_sharpness)), None)
