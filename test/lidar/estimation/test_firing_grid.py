import numpy as np
import pytest

from aads_ros.captures.model import Sweep
from aads_ros.geometry import make_pose_from_rpy, transform_points
from aads_ros.lidar.estimation.firing_grid import fit_firing_grid
from aads_ros.sensors.lidar_model import LidarModel

MODEL = LidarModel(
    elevation_deg=(-6, -3, 0, 3),
    azimuth_offset_deg=(-3.13, -1.04, 1.04, 3.13),
    horizontal_offset_m=(0.03,) * 4,
    columns=1800,
)
ROUGH_MODEL = MODEL.model_copy(
    update={"columns": 1797, "azimuth_offset_deg": (-3.1, -1, 1, 3.1), "horizontal_offset_m": ()}
)


def make_sweeps(yaws_deg):
    rays, rng = MODEL.compute_rays(), np.random.default_rng(0)
    for yaw_deg in yaws_deg:
        points = rays.origins + rays.directions * rng.uniform(5, 50, (4, 1800, 1))
        pose = make_pose_from_rpy((0.02, 0, 0), (0, 0, np.radians(yaw_deg)))
        xyz = transform_points(pose, points.reshape(-1, 3)).astype(np.float32)
        yield Sweep(xyz, 0 * xyz[:, 0], 0 * xyz[:, 0])


def test_repeating_azimuths_give_the_exact_grid():
    fitted = fit_firing_grid(list(make_sweeps([0] * 4)), ROUGH_MODEL)
    assert fitted.columns == 1800
    assert fitted.azimuth_offset_deg == pytest.approx(MODEL.azimuth_offset_deg, abs=0.005)
    assert fitted.horizontal_offset_m == pytest.approx(MODEL.horizontal_offset_m, abs=0.003)
    assert fitted.azimuth_noise_deg < 0.005


def test_azimuths_that_drift_between_sweeps_leave_the_model_unchanged():
    assert fit_firing_grid(list(make_sweeps([0, 0.06, 0.11, 0.17])), ROUGH_MODEL) == ROUGH_MODEL
