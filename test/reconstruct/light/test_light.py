import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from aads_ros.actors.light import SHADE_CELL_M, SHADE_TILE_CELLS
from aads_ros.captures import open_capture
from aads_ros.geometry import Trajectory, invert_pose
from aads_ros.raster.actor_library import ActorLibrary
from aads_ros.reconstruct import light
from aads_ros.reconstruct.light.sun import HOUR_NS, estimate_sun_direction
from aads_ros.reconstruct.runtime.job import BuildOptions, Job
from aads_ros.scene.layers import COLOR
from aads_ros.sun import compute_sun_direction
from aads_ros.synthetic import Street


def compute_angle_deg(a, b):
    """Return the angle in degrees between the unit vectors `a` and `b`."""
    return np.degrees(np.arccos(min(a @ b, 1)))


@pytest.fixture
def job(street_scene, street_capture, tmp_path):
    """A job on a writable copy of `street_scene`."""
    root = shutil.copytree(street_scene.root, tmp_path / "scene")
    return Job(open_capture(street_capture), root, BuildOptions())


@pytest.mark.parametrize("heading_deg", [215, 300])
def test_sun_is_estimated_without_a_georeference(job, street, heading_deg):
    """The sun is ahead or beside: this drive is too short to observe occluders behind the ego."""
    georeference = replace(street.georeference, heading_rad=np.radians(heading_deg))
    street = Street(street.length_m, street.seed, georeference=georeference)
    camera = job.scene.rig["front"]
    for key in job.scene.load_key_frames("front"):
        path = Trajectory.from_pose(key["pose"] @ invert_pose(camera.base_from_sensor))
        rgba = cv2.cvtColor(street.view(camera, path, 0).rgb, cv2.COLOR_RGB2RGBA)
        job.arrays.save(COLOR.at("front", key["number"]), rgba)
    job.update_manifest(georeference=None)
    light.write_scene_lighting(job)
    assert compute_angle_deg(ActorLibrary(job.scene).light.day["towards_sun"], street.sun) < 10


def test_shadow_map_matches_the_street(street_scene, street):
    x, y = np.meshgrid(np.arange(8, 31, 0.5), np.arange(-1.9, 5, 0.5))
    ground = np.dstack([x, y, np.full_like(x, 0.01)])
    expected = np.isinf(street.cast(ground, street.sun).range_m)
    window = ActorLibrary(street_scene).light.assemble_sunlit_window((0, -1), 2)
    actual = (
        window[(y / SHADE_CELL_M + SHADE_TILE_CELLS).astype(int), (x / SHADE_CELL_M).astype(int)]
        > 127
    )
    assert actual[expected].mean() > 0.9
    assert actual[~expected].mean() < 0.3


def test_street_without_shadows_or_blue_sky_is_overcast(job):
    for name, key in job.list_key_frames("cameras"):
        color = COLOR.at(name, key["number"])
        job.arrays.save(color, np.full_like(job.arrays.load(color), 100))
    light.write_scene_lighting(job)
    actual = ActorLibrary(job.scene).light
    assert not actual.day["sun"].any()
    assert actual.day["sky"] * actual.day["road_albedo"] == pytest.approx((100 / 255) ** 2, rel=0.1)


class PeakedScorer:
    """A `SunScorer` whose score is a Gaussian of height `peak` around the direction `sun`."""

    def __init__(self, sun, peak=0.5):
        self.sun, self.peak = sun, peak

    def score_direction(self, towards_sun):
        return self.peak * np.exp(-((compute_angle_deg(towards_sun, self.sun) / 15) ** 2))

    def search_direction(self):
        return self.sun, self.peak


def test_the_clock_is_checked_against_the_shadows(street):
    scorer, georeference = PeakedScorer(street.sun), street.georeference
    sun, warning = estimate_sun_direction(scorer, street.start_ns, georeference)
    assert np.allclose(sun, street.sun)
    assert warning is None
    sun, warning = estimate_sun_direction(scorer, street.start_ns + 2 * HOUR_NS, georeference)
    assert np.allclose(sun, street.sun)
    assert "-2 h" in warning
    sun, warning = estimate_sun_direction(
        scorer, street.start_ns, replace(georeference, latitude_deg=-60.0)
    )
    assert np.allclose(sun, street.sun)
    assert "do not fit" in warning


def test_weak_shadows_near_another_hours_sun_do_not_override_the_clock(street):
    georeference = street.georeference
    near = compute_sun_direction(street.start_ns - 2 * HOUR_NS, georeference) + np.array(
        [0, 0, 0.2]
    )
    sun, warning = estimate_sun_direction(
        PeakedScorer(near / np.linalg.norm(near), 0.35), street.start_ns, georeference
    )
    assert np.allclose(sun, street.sun)
    assert warning is None


def test_kitti_sun_matches_the_almanac(scene_0005):
    utc_ns = int(scene_0005.path.stamps_ns[0]) - 2 * HOUR_NS  # its clock is on summer time
    expected = compute_sun_direction(utc_ns, scene_0005.manifest.georeference)
    day = ActorLibrary(scene_0005).light.day
    assert compute_angle_deg(day["towards_sun"], expected) < 20
    assert day["sky"][2] > day["sky"][0]
