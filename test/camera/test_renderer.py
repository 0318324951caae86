"""Rendered views of the generated street against exact truth."""

import numpy as np
import pytest

from aads_ros import kernels
from aads_ros.camera.renderer import CameraRenderer
from aads_ros.evaluation.image_metrics import compute_psnr_db
from aads_ros.geometry import make_pose_from_rpy
from aads_ros.labels import AGENT, Category
from aads_ros.sensors.lens import Lens
from aads_ros.sensors.request import RenderRequest
from aads_ros.sensors.rig import Mount

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
NO_AGENTS = np.zeros(0, AGENT)
SIZE = {"width": 200, "height": 70, "fx": 170, "fy": 170, "cx": 101, "cy": 33}


@pytest.fixture
def render_pair(street, street_scene):
    """Our frame and the true one, between two key frames."""
    stamp_ns = int(street_scene.load_timing("front")["stamp_ns"][17]) + 50_000_000

    def render(left_m=0.0, yaw_deg=0.0, turning=False, seed=0, **changes):
        camera = street_scene.rig.cameras[0].model_copy(update=changes)
        shift = make_pose_from_rpy((0, left_m, 0), (0, 0, np.radians(yaw_deg)))
        paths = [path.compose_with(shift) for path in (street_scene.path, street.path)]
        for path in paths if turning else ():
            path.poses[:] @= make_pose_from_rpy(
                (0, 0, 0), np.outer(path.stamps_ns - stamp_ns, (0, 0, 1e-9))
            )
        frame = CameraRenderer(street_scene, camera).render(
            RenderRequest(
                path=paths[0], agents=NO_AGENTS, stamp_ns=stamp_ns, seed=seed, labels=True
            )
        )
        return frame, street.view(camera, paths[1], stamp_ns)

    return render


def test_color_depth_and_classes_match_ground_truth_on_the_path(render_pair):
    frame, truth = render_pair()
    assert compute_psnr_db(frame.rgb, truth.rgb) > 26
    assert frame.coverage > 0.99
    solid = np.isfinite(truth.depth)
    assert np.median(np.abs(frame.depth[solid] / truth.depth[solid] - 1)) < 0.01
    assert np.isinf(frame.depth[~solid]).mean() > 0.7
    assert (frame.semantic[truth.category == Category.ROAD] == Category.ROAD).mean() > 0.85


@pytest.mark.parametrize(("left_m", "yaw_deg"), [(3.5, 0), (-2, 0), (0, 20)])
def test_a_lane_away_and_turned_the_border_is_covered(render_pair, left_m, yaw_deg):
    frame, truth = render_pair(left_m, yaw_deg)
    assert frame.coverage > 0.8
    assert compute_psnr_db(frame.rgb, truth.rgb) > 20


def test_unobserved_pixels_are_marked_as_inpainted(render_pair):
    frame, _ = render_pair(mount=Mount(xyz=(0, 0, 1.6), rpy_deg=(0, -70, 180)))
    assert frame.coverage < 0.02
    assert (frame.semantic == Category.SKY).mean() > 0.98


def test_far_beyond_the_recording_nothing_is_near_enough_to_hide_an_agent(street_scene):
    camera, stamp_ns = street_scene.rig.cameras[0], int(street_scene.path.stamps_ns[0])
    turned = street_scene.path.compose_with(make_pose_from_rpy((0, 0, 0), (0, 0, np.radians(60))))
    frame = CameraRenderer(street_scene, camera).render(
        RenderRequest(path=turned, agents=NO_AGENTS, stamp_ns=stamp_ns)
    )
    above_the_horizon = np.s_[:45, :30]
    assert frame.invented[above_the_horizon].all()
    assert frame.depth[above_the_horizon].min() > 100
    assert np.median(frame.depth[:45, -30:]) < 40


@pytest.mark.parametrize(
    ("model", "distortion"),
    [
        ("plumb_bob", (-0.3, 0.1, 0.002, -0.003, 0)),
        ("rational_polynomial", (0.1, 0, 0, 0, 0, 0.4, 0, 0)),
        ("equidistant", (-0.04, 0.004, 0, 0)),
    ],
)
def test_distorted_lenses_show_what_their_camera_info_says(render_pair, model, distortion):
    frame, truth = render_pair(lens=Lens(**SIZE, model=model, distortion=distortion))
    undistorted, _ = render_pair(lens=Lens(**SIZE))
    assert compute_psnr_db(frame.rgb, truth.rgb) > max(
        25, compute_psnr_db(undistorted.rgb, truth.rgb) + 3
    )


def test_a_rolling_shutter_skews_the_image(render_pair):
    frame, truth = render_pair(turning=True, readout_s=0.06)
    instant, _ = render_pair(turning=True)
    assert compute_psnr_db(frame.rgb, truth.rgb) > max(
        24, compute_psnr_db(instant.rgb, truth.rgb) + 3
    )


def test_high_quality_changes_the_image_and_is_no_worse(render_pair):
    (fine, truth), (default, _) = render_pair(1.0, quality="high"), render_pair(1.0)
    assert (fine.rgb != default.rgb).mean() > 0.2
    assert compute_psnr_db(fine.rgb, truth.rgb) > compute_psnr_db(default.rgb, truth.rgb) - 0.1


def test_exposure_vignetting_and_noise(render_pair):
    plain = render_pair()[0].rgb.astype(float)
    assert render_pair(exposure_ev=-1)[0].rgb.mean() / plain.mean() == pytest.approx(
        0.5 ** (1 / 2.2), 0.01
    )
    ratio = render_pair(vignetting=0.5)[0].rgb / np.maximum(plain, 1)
    assert ratio[48, 160].mean() == pytest.approx(1, abs=0.02)
    assert ratio[-1, 0].mean() == pytest.approx(0.5 ** (1 / 2.2), abs=0.03)
    noisy = [render_pair(noise=5, seed=seed)[0].rgb for seed in (1, 1, 2)]
    assert (noisy[0] - plain).std() == pytest.approx(5, rel=0.15)
    assert np.array_equal(noisy[0], noisy[1])
    assert not np.array_equal(noisy[0], noisy[2])


def test_a_frame_depends_neither_on_earlier_frames_nor_on_threads(street_scene, monkeypatch):
    camera, stamps = (
        street_scene.rig.cameras[0],
        street_scene.load_timing("front")["stamp_ns"].tolist(),
    )
    used = CameraRenderer(street_scene, camera)
    for stamp_ns in stamps[::-1]:
        later = used.render(
            RenderRequest(
                path=street_scene.path,
                agents=NO_AGENTS,
                stamp_ns=stamp_ns + 10**7,
                labels=stamp_ns == stamps[0],
            )
        )
    monkeypatch.setattr(kernels.loops, "_threads", 1)
    fresh = CameraRenderer(street_scene, camera)
    first = fresh.render(
        RenderRequest(
            path=street_scene.path, agents=NO_AGENTS, stamp_ns=stamps[0] + 10**7, labels=True
        )
    )
    for name in ("rgb", "depth", "invented", "semantic", "instance"):
        assert np.array_equal(getattr(first, name), getattr(later, name))
