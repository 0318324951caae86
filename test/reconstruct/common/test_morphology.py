"""The build's fast formulations against the libraries' plain ones."""

import cv2
import numpy as np
import pytest

from aads_ros.captures.model import Sweep
from aads_ros.reconstruct.alignment.sweep_registration import compute_surfels
from aads_ros.reconstruct.common.morphology import (
    apply_majority_filter,
    dilate_mask,
    rasterize_convex_hull,
)


@pytest.mark.parametrize("radius_px", [0.5, 1.5, 4.0, 10.9, 11.1, 30.0])
def test_dilation_matches_the_distance_transform(radius_px):
    mask = np.random.default_rng(0).random((90, 140)) < 0.001
    distance = cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 3)
    assert np.array_equal(dilate_mask(mask, radius_px), distance <= radius_px)
    assert np.array_equal(dilate_mask(~mask, -radius_px), distance > radius_px)


def test_majority_is_the_median():
    mask = np.random.default_rng(0).random((40, 50)) < 0.5
    assert np.array_equal(
        apply_majority_filter(mask, 7), cv2.medianBlur(mask.astype(np.uint8), 7) > 0
    )


@pytest.mark.parametrize("count", [1, 2, 5000])
def test_hull_of_row_ends_is_that_of_all_points(count):
    at = np.random.default_rng(0).normal(30, 12, (count, 2))
    hull = cv2.convexHull(np.rint(at * 4).astype(np.int32))
    expected = cv2.fillConvexPoly(np.zeros((60, 80), np.uint8), hull, 1, shift=2)
    assert np.array_equal(rasterize_convex_hull(at, (60, 80), fraction_bits=2), expected > 0)


@pytest.mark.parametrize("normal", [(1, 0, 0), (0, 0, 1), (0.6, -0.48, 0.64)])
def test_patches_have_their_wall_s_normal_and_a_wire_is_not_flat(normal):
    axes = np.linalg.svd([normal])[2]
    wall = np.random.default_rng(0).uniform(-5, 5, (9000, 2)) @ axes[1:] + 8.1 * np.array(normal)
    wire = np.linspace((40, 0, 0), (40, 20, 3), 400)
    xyz = np.concatenate([wall, wire]).astype(np.float32)
    patches = compute_surfels(Sweep(xyz, *np.zeros((2, len(xyz)), np.float32)))
    on_wall = patches["xyz"][:, 0] < 30
    assert patches["flat"][on_wall].all()
    assert not patches["flat"][~on_wall].any()
    assert np.abs(patches["normal"][on_wall] @ normal).min() > 0.9999
