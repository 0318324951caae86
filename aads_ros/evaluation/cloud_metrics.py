"""Metrics of a simulated point cloud against a real one: Chamfer distance and F-score."""

import numpy as np
from scipy.spatial import KDTree

from aads_ros.arrays import Float64Array, FloatArray, IntArray
from aads_ros.kernels import get_thread_count

F_SCORE_DISTANCE_M = 0.1
METRIC_NAMES = ("chamfer_m2", "f_score", "intensity_rmse", "count_ratio")


def _find_nearest(queries: FloatArray, targets: FloatArray) -> tuple[Float64Array, IntArray]:
    """Return distance and index of the nearest of `targets` [M, 4] for `queries` [N, 4]."""
    tree = KDTree(targets[:, :3], balanced_tree=False, compact_nodes=False)
    distances_m, indices = tree.query(queries[:, :3], workers=get_thread_count())
    return distances_m, indices


def score_cloud(simulated: FloatArray, real: FloatArray) -> dict[str, float]:
    """Compare `simulated` [N, 4] with `real` [M, 4], both x, y, z in metres and intensity.

    The Chamfer distance is the sum of the mean squared nearest-neighbor distances in both
    directions. Each simulated intensity is compared with that of the nearest real point.
    """
    if not len(simulated) or not len(real):
        scores = (np.inf, 0.0, np.nan, len(simulated) / max(len(real), 1))
    else:
        to_real_m, matches = _find_nearest(simulated, real)
        to_simulated_m, _ = _find_nearest(real, simulated)
        precision = np.mean(to_real_m < F_SCORE_DISTANCE_M)
        recall = np.mean(to_simulated_m < F_SCORE_DISTANCE_M)
        scores = (
            np.mean(to_real_m**2) + np.mean(to_simulated_m**2),
            2 * precision * recall / (precision + recall) if precision + recall else 0.0,
            np.sqrt(np.mean((simulated[:, 3] - real[matches, 3]) ** 2)),
            len(simulated) / len(real),
        )
    return dict(zip(METRIC_NAMES, map(float, scores), strict=True))
