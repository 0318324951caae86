"""Coverage, the backdrop and the trusted distance, against the generated street's ground truth."""

import shutil

import cv2
import numpy as np
import pytest

from aads_ros.camera.backdrop import COLUMNS, ROWS, estimate_backdrop, fit_sky
from aads_ros.camera.renderer import CameraRenderer
from aads_ros.camera.rig_support import describe_unsupported_cameras
from aads_ros.evaluation.image_metrics import compute_psnr_db
from aads_ros.geometry import make_pose_from_rpy
from aads_ros.labels import Category
from aads_ros.reconstruct.report.lateral_coverage import (
    OFFSETS_M,
    ON_PATH_INDEX,
    find_trusted_offsets_m,
    make_preview_renderer,
)
from aads_ros.reconstruct.report.left_out_views import measure_left_out_psnr_db
from aads_ros.scene.layers import BACKDROP, KEY_FRAMES, LATERAL_COVERAGE, LEFT_OUT_PSNR
from aads_ros.scene.store import Scene
from aads_ros.sensors.lens import Lens
from aads_ros.sensors.request import RenderRequest
from aads_ros.sensors.rig import Mount
from aads_ros.world.verdict import MIN_COVERAGE


def render_view(scene, renderer, frame_id=14, left_m=0.0, yaw_deg=0.0):
    """The frame half way after `frame_id`, and the arguments of its `Street.view`."""
    stamp_ns = int(scene.load_timing("front")["stamp_ns"][frame_id]) + 50_000_000
    path = scene.path.compose_with(make_pose_from_rpy((0, left_m, 0), (0, 0, np.radians(yaw_deg))))
    frame = renderer.render(RenderRequest(path=path, stamp_ns=stamp_ns, labels=True))
    return frame, (renderer.camera, path, stamp_ns)


@pytest.fixture(scope="module")
def renderer(street_scene):
    return CameraRenderer(street_scene, street_scene.rig["front"])


@pytest.fixture(scope="module")
def misaligned_scene(street_scene, tmp_path_factory):
    """The street with a pitch error of alternating sign in its key images."""
    scene = Scene(shutil.copytree(street_scene.root, tmp_path_factory.mktemp("pitch") / "scene"))
    key_frames = scene.load_key_frames("front").copy()
    key_frames["pose"] @= make_pose_from_rpy(
        (0, 0, 0), np.outer(0.06 * (key_frames["number"] % 3 - 1), (1, 1, 0))
    )
    scene.arrays.save(KEY_FRAMES.at("front"), key_frames)
    return scene


@pytest.mark.parametrize(("yaw_deg", "column"), [(90, 0), (-90, 220), (180, 110)])
def test_side_and_rear_views_fail_the_limit_and_have_no_blocks(
    street_scene, renderer, yaw_deg, column
):
    frame, _ = render_view(street_scene, renderer, 20, yaw_deg=yaw_deg)
    assert frame.coverage < MIN_COVERAGE / 2
    above_horizon = frame.rgb[:35, column : column + 100].astype(np.float32)
    assert np.abs(cv2.Laplacian(above_horizon, -1)[1:-1, 1:-1]).max() < 12


def test_coverage_limit_separates_views_around_20_db(street, street_scene, renderer):
    rng, scores = np.random.default_rng(0), []
    for _ in range(40):
        pose = rng.integers(4, 22), rng.uniform(-2.5, 3.5), rng.normal(0, 30)
        frame, view = render_view(street_scene, renderer, *pose)
        scores.append((frame.coverage, compute_psnr_db(frame.rgb, street.view(*view).rgb)))
    coverages, psnr_db = np.array(scores).T
    is_passed = coverages >= MIN_COVERAGE
    assert 20 < is_passed.sum() < 40
    assert np.mean(psnr_db[is_passed] >= 20) > 0.8  # 87% of these widely turned views
    assert np.median(psnr_db[~is_passed]) < 20 < np.median(psnr_db[is_passed]) - 2


def test_references_that_disagree_lower_coverage_and_trust(street_scene, misaligned_scene):
    coverages, scores = [], []
    for scene in (street_scene, misaligned_scene):
        renderer = make_preview_renderer(scene, scene.rig["front"])
        coverages.append(render_view(scene, renderer, left_m=1.0)[0].coverage)
        scores.append(measure_left_out_psnr_db(scene, renderer, np.array(OFFSETS_M)))
    assert coverages[1] < coverages[0] - 0.15
    assert find_trusted_offsets_m(np.ones(9), scores[0]) is not None
    assert find_trusted_offsets_m(np.ones(9), scores[1]) is None


def test_build_stores_a_left_out_score_that_falls_with_the_offset(street_scene):
    psnr_db = street_scene.arrays.load(LEFT_OUT_PSNR.at("front"))
    assert 24 < psnr_db[ON_PATH_INDEX] < 40  # an image that was not left out would score more
    assert psnr_db[0] < psnr_db[ON_PATH_INDEX] - 2
    assert street_scene.arrays.load(LATERAL_COVERAGE.at("front"))[ON_PATH_INDEX] > 0.95


def test_only_the_unsupported_camera_is_named(street_scene):
    front = street_scene.rig["front"]
    cameras = [
        front.model_copy(
            update={"name": name, "mount": Mount(xyz=(1, 0, 1.8), rpy_deg=(0, 0, yaw))}
        )
        for name, yaw in (("raised", 0), ("rear", 180))
    ]
    (sentence,) = describe_unsupported_cameras(street_scene, [front, *cameras], MIN_COVERAGE)
    assert "'rear'" in sentence


def test_sky_continues_above_the_recorded_field_of_view(street, street_scene):
    lens = Lens.model_validate({"width": 240, "height": 240, "fov_deg": 80})
    camera = street_scene.rig["front"].model_copy(update={"lens": lens})
    frame, view = render_view(street_scene, CameraRenderer(street_scene, camera))
    truth, top = street.view(*view), np.s_[:40, 80:160]
    assert (truth.category[top] == Category.SKY).all()
    assert frame.invented[top].all() and np.isinf(frame.depth[top]).all()
    assert (frame.semantic[top] == Category.SKY).all()
    assert compute_psnr_db(frame.rgb[top], truth.rgb[top]) > 20
    assert np.abs(np.diff(frame.rgb[top].astype(int), axis=0)).max() <= 3


def test_stored_backdrop_equals_the_estimate_for_older_scenes(street_scene):
    assert np.array_equal(street_scene.arrays.load(BACKDROP), estimate_backdrop(street_scene))


def test_sky_model_ignores_branches_and_has_no_seam_at_the_zenith():
    rng = np.random.default_rng(0)
    directions = np.column_stack([rng.normal(size=(30_000, 2)), np.full(30_000, 0.3)])
    colors = np.tile([150.0, 180.0, 240.0], (30_000, 1))
    colors[directions[:, 0] > 0, 0] = 200
    colors[rng.random(30_000) < 0.1] = 20
    sky = fit_sky(directions, colors)
    assert sky.shape == (ROWS, COLUMNS, 3)
    assert sky[ROWS // 2 :, :, 2].min() > 225
    assert np.ptp(sky[-1], axis=0).max() < 15
    assert sky[ROWS // 2 + 4, COLUMNS // 2, 0] > sky[ROWS // 2 + 4, 0, 0] + 45
    assert fit_sky(directions[:0], colors[:0]) is None
