"""The shared geometry as a depth prior, and the plane sweep close to the camera."""

import cv2
import numpy as np
import pytest

from aads_ros.geometry import make_pose
from aads_ros.labels import Category
from aads_ros.reconstruct.common.views import View
from aads_ros.reconstruct.depth.priors import GROUND_RANGE_M, close_surfaces, render_ground
from aads_ros.reconstruct.depth.pyramid import get_level_view, get_working_level
from aads_ros.scene.ground import Ground
from aads_ros.scene.layers import INVERSE_DEPTH
from aads_ros.sensors.lens import Lens

FOCAL_PX = 240


def test_returns_behind_a_near_trunk_are_hidden_and_a_wide_gap_stays_open():
    lidar = np.full((60, 120), 0.05, np.float32)
    lidar[::6, 20:41:4] = lidar[::6, 80:101:4] = 0.5
    closed = close_surfaces(lidar, FOCAL_PX)
    assert (closed[:55, 20:41] == 0.5).all()
    assert (closed[:, 42:79] == np.float32(0.05)).all()


def test_gaps_of_the_same_size_in_pixels_stay_open_in_a_distant_surface():
    lidar = np.full((60, 120), 0.01, np.float32)
    lidar[::6, 20:41:4] = 0.05
    assert np.array_equal(close_surfaces(lidar, FOCAL_PX), lidar)


@pytest.mark.parametrize(
    ("size", "expected_width"), [((1242, 375), 1242), ((1920, 1080), 960), ((3840, 2160), 960)]
)
def test_depth_is_refined_at_a_bounded_resolution(size, expected_width):
    lens = Lens(width=size[0], height=size[1], fx=900, fy=900, cx=600, cy=200)
    view = View("front", 0, 0, make_pose(np.eye(3), (0, 0, 0)), lens)
    assert get_level_view(view, get_working_level(view)).lens.width == expected_width


def test_the_rendered_ground_and_the_stored_depth_match_the_true_road(street, street_scene):
    camera, key = street_scene.rig["front"], street_scene.load_key_frames("front")[10]
    view = View("front", int(key["number"]), int(key["stamp_ns"]), key["pose"], camera.lens)
    truth = street.view(camera, street.path, view.stamp_ns)
    is_road = (truth.category == Category.ROAD) & (truth.depth < 0.8 * GROUND_RANGE_M)
    is_road = cv2.erode(is_road.view(np.uint8), np.ones((5, 5), np.uint8)) > 0
    assert is_road.sum() > 1000
    stored = street_scene.arrays.load(view.get_key(INVERSE_DEPTH))
    for inverse_depth, percentile in (
        (render_ground(view, Ground(street_scene)), 98),
        (stored, 50),
    ):
        error = np.abs(inverse_depth[is_road] * truth.depth[is_road] - 1)
        assert np.percentile(error, percentile) < 0.01
