"""The ego's hood: detected by the build, removed from the street, and drawn again."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from aads_ros.camera.renderer import CameraRenderer
from aads_ros.evaluation.image_metrics import compute_psnr_db
from aads_ros.geometry import make_pose_from_rpy, transform_points
from aads_ros.labels import AGENT, Category
from aads_ros.raster.actor_library import ActorLibrary
from aads_ros.reconstruct.masks.ego_matte import refine_ego_mask
from aads_ros.reconstruct.pipeline import build_scene
from aads_ros.sensors.request import RenderRequest
from aads_ros.sensors.rig import Mount
from aads_ros.synthetic import Street, make_rig, record
from aads_ros.tracks.classes import TYPICAL_SIZE_M

HOOD = cv2.ellipse(np.zeros((120, 240), np.uint8), (120, 131), (142, 30), 0, 0, 360, 1, -1) > 0
HELD_OUT_FRAME = 5


@pytest.fixture(scope="module")
def capture():
    """A drive with a red hood, which reflects the sky and brightens from frame to frame."""
    capture = record(Street(length_m=9), make_rig(240, 120, beams=16, columns=360))
    stream = capture.images["front"]

    def read_image_with_hood(frame_id):
        image = stream.read(frame_id)
        reflection = image[::-1] // 8 + np.array([110 + 6 * frame_id, 20, 25], np.uint8)
        return np.where(HOOD[..., None], reflection, image)

    return replace(capture, images={"front": replace(stream, read=read_image_with_hood)})


@pytest.fixture(scope="module")
def scene(capture, tmp_path_factory):
    training = capture.filter_frames(lambda _, timing: timing["number"] != HELD_OUT_FRAME)
    return build_scene(training, tmp_path_factory.mktemp("hood") / "scene")


def render_frame(scene, left_m=0.0, car_ahead_m=None, **changes):
    """The held-out frame from `left_m` beside the path, with `changes` to the camera."""
    stamp_ns = int(scene.load_timing("front")["stamp_ns"][HELD_OUT_FRAME])
    path = scene.path.compose_with(make_pose_from_rpy((0, left_m, 0), (0, 0, 0)))
    cars = np.zeros(int(car_ahead_m is not None), AGENT)
    cars["stamp_ns"], cars["id"], cars["category"] = stamp_ns, 100_000, Category.CAR
    cars["size"] = TYPICAL_SIZE_M[Category.CAR]
    cars["position"] = transform_points(
        path.interpolate_pose(stamp_ns), np.array([[car_ahead_m or 0.0, 0, 0]])
    )
    camera = scene.rig["front"].model_copy(update=changes)
    renderer = CameraRenderer(scene, camera, ActorLibrary(scene) if len(cars) else None)
    return renderer.render(RenderRequest(path=path, agents=cars, stamp_ns=stamp_ns, labels=True))


def count_red_pixels(rgb):
    return np.count_nonzero(rgb[..., 0] > 2.0 * rgb[..., 1] + 20)


def test_recorded_camera_shows_the_hood_with_interpolated_reflections(capture, scene):
    frame, expected = render_frame(scene), capture.images["front"].read(HELD_OUT_FRAME)
    is_ego = frame.semantic == Category.EGO
    assert (is_ego != HOOD).sum() < 0.05 * HOOD.sum()
    assert np.abs(frame.rgb[110:, 60:180].astype(int) - expected[110:, 60:180]).mean() < 1.5
    assert compute_psnr_db(frame.rgb, expected) > 25
    assert frame.depth[is_ego].max() < 1
    assert not frame.invented[is_ego].any()


def test_hood_moves_with_the_camera_and_occludes_agents(scene):
    expected = render_frame(scene).semantic == Category.EGO
    frame = render_frame(scene, left_m=2.0, car_ahead_m=5.5)
    assert np.array_equal(frame.semantic == Category.EGO, expected)
    assert frame.instance[np.flatnonzero(expected[:, 120])[0] - 1, 120] == 100_000
    assert not frame.instance[expected].any()


def test_hood_is_resampled_for_another_lens(scene):
    frame = render_frame(scene, lens=scene.rig["front"].lens.resize_to(120, 60))
    assert ((frame.semantic == Category.EGO) != HOOD[::2, ::2]).sum() < 0.1 * HOOD[::2, ::2].sum()


def test_camera_at_another_mount_sees_only_road(scene):
    frame = render_frame(scene, mount=Mount(xyz=(0.1, 0, 1.9)))
    assert not (frame.semantic == Category.EGO).any()
    assert count_red_pixels(frame.rgb[90:]) == 0


def test_fixed_region_without_an_outline_is_not_a_body():
    glare = np.tile(np.float32(0.3), HOOD.shape)
    assert not refine_ego_mask(HOOD, glare).any()
