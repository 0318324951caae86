"""Inpainting of holes."""

import numpy as np

from aads_ros.camera.inpainting import inpaint_image


def test_a_hole_gets_the_color_and_texture_of_its_surface():
    wall = np.random.default_rng(0).normal(180, 10, (48, 160, 1)).repeat(3, axis=2)
    rgb, inverse_depth = np.uint8(wall), np.full((48, 160), 0.03, np.float32)
    rgb[:, 100:], inverse_depth[:, 100:] = (200, 0, 0), 0.2
    holes = np.zeros((48, 160), bool)
    holes[8:40, 70:100] = True
    rgb[holes] = 0
    filled = inpaint_image(rgb, inverse_depth, holes)
    assert np.array_equal(filled[~holes], rgb[~holes])
    assert np.abs(filled[8:40, 97:100].mean(axis=(0, 1)) - 180).max() < 5
    assert 4 < filled[8:40, 80:100].std() < 10


def test_an_image_that_is_one_hole_is_black():
    rgb, holes = np.full((17, 19, 3), 99, np.uint8), np.ones((17, 19), bool)
    assert not inpaint_image(rgb, np.zeros((17, 19), np.float32), holes).any()
