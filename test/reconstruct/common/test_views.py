from dataclasses import replace

import numpy as np
import pytest

from aads_ros.geometry import invert_pose, make_pose_from_rpy, transform_points
from aads_ros.reconstruct.common.views import View, splat_inverse_depth
from aads_ros.sensors.lens import Lens

LENS = Lens(width=640, height=480, fx=400, fy=400, cx=320, cy=240)
GLOBAL_VIEW = View("side", 0, 0, make_pose_from_rpy((5, 2, 1), (0.3, -0.2, 1)), LENS)
ROLLING_VIEW = replace(GLOBAL_VIEW, readout_s=0.04, twist=np.array([9, 0.5, 6, 0.1, 0.3, -0.1]))
OPTICAL_FROM_MAP = invert_pose(GLOBAL_VIEW.map_from_optical)


@pytest.fixture(scope="module")
def exposed_points():
    """Pixels, depths, and the points in `map` that a rolling shutter sees there."""
    rng = np.random.default_rng(0)
    pixels, depths_m = rng.integers(0, (640, 480), (50, 2)), rng.uniform(2, 20, 50)
    rays = np.insert(pixels, 2, 1, axis=1) @ np.linalg.inv(LENS.camera_matrix).T
    motion = np.outer(((pixels[:, 1] + 0.5) / 480 - 0.5) * 0.04, ROLLING_VIEW.twist)
    poses = GLOBAL_VIEW.map_from_optical @ make_pose_from_rpy(motion[:, :3], motion[:, 3:])
    return pixels, depths_m, transform_points(poses, rays * depths_m[:, None])


def test_projection_accounts_for_the_rolling_shutter(exposed_points):
    pixels, depths_m, points = exposed_points
    projected, inverse_depths = ROLLING_VIEW.project_points(OPTICAL_FROM_MAP, points, 0.5)
    assert np.abs(projected - pixels).max() < 0.4
    assert np.allclose(1 / inverse_depths, depths_m, rtol=2e-3)
    assert np.abs(GLOBAL_VIEW.project_points(OPTICAL_FROM_MAP, points, 0.5)[0] - pixels).max() > 10


def test_splatting_accounts_for_the_rolling_shutter(exposed_points):
    pixels, depths_m, points = exposed_points
    inverse_depth = splat_inverse_depth(points, np.eye(4), ROLLING_VIEW)
    assert np.allclose(inverse_depth[pixels[:, 1], pixels[:, 0]], 1 / depths_m, rtol=2e-3)


def test_points_that_move_with_the_camera_are_not_skewed(exposed_points):
    view = replace(ROLLING_VIEW, twist=np.array([9.0, 0, 6, 0, 0, 0]))
    view = view.subtract_velocity(view.map_from_optical[:3, :3] @ view.twist[:3])
    arguments = OPTICAL_FROM_MAP, exposed_points[2], 0.5
    assert np.allclose(
        view.project_points(*arguments)[0], GLOBAL_VIEW.project_points(*arguments)[0]
    )
