"""Photometric calibration across cameras, on a generated drive with known distortions."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from aads_ros.camera.photometry import VIGNETTING, compute_radii_squared, load_response
from aads_ros.camera.renderer import CameraRenderer
from aads_ros.geometry import make_pose_from_rpy
from aads_ros.reconstruct.pipeline import build_scene
from aads_ros.sensors.request import RenderRequest
from aads_ros.synthetic import Street, make_rig, record

RIG = make_rig(192, 96, cameras=6, beams=24, columns=400)
STREET = Street(length_m=7, speed_mps=10)
LEFT_VIGNETTING = -0.25


def distort_colors(rgb):
    """`rgb` with another gamma, white balance and saturation, and with vignetting."""
    levels = 128 * (rgb / 128) ** 1.2 * (1.08, 1.0, 0.92)
    levels += 0.25 * (levels.mean(axis=2, keepdims=True) - levels)
    radii_squared = compute_radii_squared(RIG["left"].lens, np.indices(rgb.shape[:2])[::-1])
    return np.uint8(np.clip(levels * np.exp(LEFT_VIGNETTING * radii_squared)[..., None], 0, 255))


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    capture = record(STREET, RIG)
    left = capture.images["left"]
    images = capture.images | {"left": replace(left, read=lambda n: distort_colors(left.read(n)))}
    return build_scene(replace(capture, images=images), tmp_path_factory.mktemp("six") / "scene")


def test_only_a_surround_rig_has_unequal_exposures():
    assert {camera.exposure_ev for camera in make_rig(cameras=4).cameras} == {0}
    assert len({camera.exposure_ev for camera in RIG.cameras}) == 6


def test_exposures_and_vignetting_are_recovered(scene):
    for name in ("right", "rear", "rear_left", "rear_right"):
        actual = (scene.load_log_gains(name) - scene.load_log_gains("front")).mean()
        assert actual == pytest.approx(np.log(2) * RIG[name].exposure_ev / 2.2, abs=0.03)
        assert abs(load_response(scene, name)[VIGNETTING]) < 0.07
    assert load_response(scene, "left")[VIGNETTING] == pytest.approx(LEFT_VIGNETTING, abs=0.07)


@pytest.mark.parametrize(("name", "yaw_deg"), [("front", 55), ("left", -55), ("rear", 40)])
def test_references_of_other_cameras_take_the_target_cameras_colors(scene, name, yaw_deg):
    stamp_ns = int(scene.load_timing(name)["stamp_ns"][3]) + 30_000_000
    path = scene.path.compose_with(make_pose_from_rpy((0, 0, 0), (0, 0, np.radians(yaw_deg))))
    frame = CameraRenderer(scene, scene.rig[name]).render(
        RenderRequest(path=path, stamp_ns=stamp_ns)
    )
    expected = STREET.view(RIG[name], path, stamp_ns).rgb
    expected = distort_colors(expected) if name == "left" else expected
    error = cv2.blur(frame.rgb.astype(np.float32) - expected, (9, 9))
    assert np.abs(error[~frame.invented]).mean() < 4
