import numpy as np
import pytest

from aads_ros.evaluation.cloud_metrics import score_cloud


def test_scores_match_an_analytic_example():
    real = np.array([[0, 0, 0, 0.5], [10, 0, 0, 0.1], [10, 3, 0, 0.1]])
    simulated = np.array([[0.05, 0, 0, 0.2], [10, -1, 0, 0.5]])
    assert score_cloud(simulated, real) == pytest.approx(
        {
            "chamfer_m2": (0.0025 + 1) / 2 + (0.0025 + 1 + 16) / 3,
            "f_score": 2 / (2 + 3),
            "intensity_rmse": np.sqrt((0.09 + 0.16) / 2),
            "count_ratio": 2 / 3,
        }
    )


def test_an_empty_sweep_gets_the_worst_scores():
    scores = score_cloud(np.zeros((0, 4)), np.ones((5, 4)))
    assert (scores["chamfer_m2"], scores["f_score"], scores["count_ratio"]) == (np.inf, 0, 0)
