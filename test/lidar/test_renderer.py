from dataclasses import replace

import numpy as np
import pytest

from aads_ros.captures.model import Sweep
from aads_ros.errors import AadsError
from aads_ros.evaluation.cloud_metrics import score_cloud
from aads_ros.evaluation.range_metrics import compute_range_images, score_ranges
from aads_ros.geometry import (
    SECOND_NS,
    Trajectory,
    invert_pose,
    make_pose_from_rpy,
    transform_points,
)
from aads_ros.kernels import get_thread_count, set_thread_count
from aads_ros.labels import AGENT, Category
from aads_ros.lidar.renderer import LidarRenderer
from aads_ros.lidar.rendering import background
from aads_ros.raster.actor_library import ActorLibrary
from aads_ros.reconstruct.pipeline import build_scene
from aads_ros.sensors.lidar_model import LidarModel
from aads_ros.sensors.request import RenderRequest
from aads_ros.sensors.rig import Mount, Rig
from aads_ros.synthetic import make_rig, record

EXACT = {"range_noise_m": 0, "azimuth_noise_deg": 0}


def shift_path(path, left_m=0.0, up_m=0.0):
    return path.compose_with(make_pose_from_rpy((0, left_m, up_m), (0, 0, 0)))


def transform_to_map(frame, lidar, path):
    stamps = frame.stamp_ns + (frame.time * SECOND_NS).astype(np.int64)
    return transform_points(path.interpolate_pose(stamps) @ lidar.base_from_sensor, frame.xyz)


def make_car(stamp_ns, position, velocity=(0, 0, 0)):
    agents = np.zeros(1, AGENT)
    agents["stamp_ns"], agents["position"], agents["velocity"] = stamp_ns, position, velocity
    agents["size"], agents["id"], agents["category"] = (4.4, 1.8, 1.5), 100_007, Category.CAR
    return agents


@pytest.fixture(scope="module")
def library(lidar_scene):
    return ActorLibrary(lidar_scene)


@pytest.mark.parametrize(("left_m", "up_m"), [(0, 0), (3.5, -0.5), (-0.8, 0.6)])
def test_ranges_match_the_truth_without_dynamic_objects(busy_street, render_sweep, left_m, up_m):
    path = shift_path(busy_street.path, left_m, up_m)
    lidar, frame = render_sweep(path=path)
    scores = score_ranges(*compute_range_images(busy_street, lidar, path, frame))
    assert scores["median_error_m"] < 0.015
    assert scores["present"] > 0.97
    assert scores["within_10_cm"] > 0.9
    assert scores["invented"] < 0.005


@pytest.mark.parametrize(
    ("model", "rpy_deg"),
    [
        ("vls128", (0, 0, 0)),
        ("pandar64", (180, 0, 30)),
        ("os1_64", (0, 10, 0)),
        (LidarModel(columns=900, clockwise=False, start_azimuth_deg=70), (0, 0, 0)),
        (
            LidarModel(
                elevation_deg=np.linspace(-20, 2, 16).tolist(),
                vertical_offset_m=[0.2, 0.12] * 8,
                horizontal_offset_m=[0.1, -0.1] * 8,
                azimuth_offset_deg=[-7, 7] * 8,
            ),
            (0, 0, 0),
        ),
    ],
)
def test_any_model_and_mount_in_a_sharp_turn(busy_street, render_sweep, stamp_ns, model, rpy_deg):
    seconds = np.linspace(-0.1, 0.2, 7)
    poses = make_pose_from_rpy(
        np.c_[6 + 20 * seconds, 1 + 2 * seconds, 0 * seconds], np.outer(seconds, (0.05, 0.05, 0.9))
    )
    path = Trajectory(stamp_ns + (seconds * SECOND_NS).astype(np.int64), poses)
    lidar, frame = render_sweep(model, path, mount=Mount(xyz=(0.8, 0, 1.7), rpy_deg=rpy_deg))
    simulated, true = compute_range_images(busy_street, lidar, path, frame)
    up = (lidar.model.compute_rays().directions @ lidar.base_from_sensor[2, :3]) > 0.03
    simulated[up] = true[up] = np.inf  # the recording looks little higher
    # At the seam too, where rays go far down the street and graze it.
    for columns, limit_m in ((slice(None), 0.02), (slice(0, 8), 0.06), (slice(-8, None), 0.06)):
        scores = score_ranges(simulated[:, columns], true[:, columns])
        assert scores["median_error_m"] < limit_m
        assert scores["present"] > 0.95


def test_a_table_of_rays_fires_each_at_its_own_time(busy_street, render_sweep):
    fraction = np.linspace(0, 1, 6000, endpoint=False)
    azimuth, elevation = 50 * np.sin(97 * fraction), -9 + 11 * np.sin(251 * fraction)
    lidar, frame = render_sweep(LidarModel(table=np.c_[azimuth, elevation, fraction / 10].tolist()))
    scores = score_ranges(*compute_range_images(busy_street, lidar, busy_street.path, frame))
    assert scores["median_error_m"] < 0.02
    assert scores["present"] > 0.95
    assert scores["within_10_cm"] > 0.88


def test_no_points_lie_between_foreground_and_background(busy_street, render_sweep):
    path = shift_path(busy_street.path, 3.5, -0.5)
    lidar, frame = render_sweep(path=path)
    points = transform_to_map(frame, lidar, path)[np.linalg.norm(frame.xyz, axis=1) < 20][::5]
    probes = np.concatenate([np.eye(3), -np.eye(3)])
    # From 25 cm away along some axis, a ray through a point on a surface is stopped.
    ranges = busy_street.cast(points[:, None] - 0.25 * probes, probes).range_m
    assert np.mean(ranges.min(axis=1) > 0.5) < 0.004


def test_fields_are_in_firing_order_and_within_the_limits(render_sweep):
    _, frame = render_sweep({"field_of_view_deg": (-30, 100), "min_range_m": 5, "max_range_m": 20})
    azimuth = np.degrees(np.arctan2(frame.xyz[:, 1], frame.xyz[:, 0]))
    ranges = np.linalg.norm(frame.xyz, axis=1)
    assert (azimuth.min(), azimuth.max()) == pytest.approx((-30, 100), abs=0.6)
    assert (ranges.min(), ranges.max()) == pytest.approx((5, 20), abs=0.1)
    assert (np.diff(frame.time) >= 0).all()
    assert frame.time == pytest.approx((180 - azimuth) / 3600, abs=1e-5)
    assert 0 <= frame.intensity.min() < frame.intensity.max() <= 1
    assert {Category.ROAD, Category.STRUCTURE, Category.CAR} <= set(frame.semantic)
    assert (frame.instance[frame.semantic == Category.CAR] > 0).all()


def test_noise_and_drop_are_those_of_the_model(render_sweep):
    _, exact = render_sweep(EXACT)
    _, noisy = render_sweep({"range_noise_m": 0.02, "azimuth_noise_deg": 0.1})
    longer = np.linalg.norm(noisy.xyz, axis=1) - np.linalg.norm(exact.xyz, axis=1)
    turned = np.angle((noisy.xyz @ (1, 1j, 0)) / (exact.xyz @ (1, 1j, 0)), deg=True)
    assert (longer.std(), turned.std()) == pytest.approx((0.02, 0.1), rel=0.03)
    _, lossy = render_sweep({"drop_rate": 0.25})
    assert len(lossy.xyz) / len(exact.xyz) == pytest.approx(0.75, abs=0.01)


def test_a_weaker_sensor_loses_far_and_dark_returns_first(render_sweep):
    (_, strong), (_, weak) = render_sweep(), render_sweep({"dark_range_m": 15})
    far, near = (
        [
            frame.intensity[(np.linalg.norm(frame.xyz, axis=1) > 15) == is_far]
            for frame in (strong, weak)
        ]
        for is_far in (True, False)
    )
    assert len(far[1]) / len(far[0]) < 0.5 < 0.75 < len(near[1]) / len(near[0])
    assert far[1].mean() > far[0].mean()


def test_intensity_follows_reflectance_and_incidence(busy_street, render_sweep):
    (lidar, flat), (_, slanted) = render_sweep(), render_sweep({"incidence_exponent": 0.5})
    origins = transform_to_map(replace(flat, xyz=0 * flat.xyz), lidar, busy_street.path)
    directions = transform_to_map(flat, lidar, busy_street.path) - origins
    truth = busy_street.cast(origins, directions)
    assert np.median(np.abs(flat.intensity - truth.reflectance)) < 0.02
    cosine = np.abs((truth.normal * directions).sum(axis=1)) / np.linalg.norm(directions, axis=1)
    assert np.median(np.abs(slanted.intensity / flat.intensity - np.sqrt(cosine))) < 0.05


def test_a_frame_depends_only_on_its_arguments(busy_street, lidar_scene, render_sweep, stamp_ns):
    lidar, first = render_sweep()
    renderer, threads = LidarRenderer(lidar_scene, lidar, None), get_thread_count()
    renderer.render(
        RenderRequest(
            path=shift_path(busy_street.path, 3), stamp_ns=stamp_ns + SECOND_NS // 2, seed=5
        )
    )
    set_thread_count(3)
    try:
        repeated = renderer.render(RenderRequest(path=busy_street.path, stamp_ns=stamp_ns))
    finally:
        set_thread_count(threads)
    assert np.array_equal(first.xyz, repeated.xyz)
    assert np.array_equal(first.intensity, repeated.intensity)
    assert not np.array_equal(first.xyz, render_sweep(seed=1)[1].xyz)
    assert not np.array_equal(first.xyz, render_sweep(name="twin")[1].xyz)


def test_deskewing_moves_points_to_the_start_of_the_sweep(busy_street, render_sweep):
    (lidar, skewed), (_, deskewed) = render_sweep(), render_sweep(deskew=True)
    expected = transform_points(
        invert_pose(skewed.map_from_sensor), transform_to_map(skewed, lidar, busy_street.path)
    )
    assert np.abs(deskewed.xyz - expected).max() < 0.002
    assert np.abs(deskewed.xyz - skewed.xyz).max() > 1


def test_a_moving_agent_is_hit_where_it_is_at_each_firing(
    busy_street, render_sweep, library, stamp_ns
):
    agents = make_car(stamp_ns, (12, 3.2, 0), (-30, 0, 0))
    lidar, frame = render_sweep(agents=agents, library=library)
    is_on_agent = frame.instance == 100_007
    assert is_on_agent.sum() > 500
    assert frame.point_counts([5_000, 100_007]).tolist() == [0, is_on_agent.sum()]
    assert (frame.semantic[is_on_agent] == Category.CAR).all()
    local = transform_to_map(frame, lidar, busy_street.path)[is_on_agent] - agents["position"]
    assert (np.abs(local - (0, 0, 0.75)) > agents["size"] / 2 + 0.5).any()
    local -= frame.time[is_on_agent, None] * agents["velocity"]
    assert (np.abs(local - (0, 0, 0.75)) < agents["size"] / 2 + 0.03).all()


def test_an_agent_hides_the_street_and_its_windows_lose_returns(render_sweep, library, stamp_ns):
    _, empty = render_sweep(EXACT)
    _, frame = render_sweep(EXACT, agents=make_car(stamp_ns, (8, 3.5, 0)), library=library)
    assert np.sum(frame.instance == 0) < np.sum(empty.instance == 0) - 500
    assert 0.03 < (len(empty.xyz) - len(frame.xyz)) / np.sum(frame.instance == 100_007) < 1


def test_the_ground_under_the_ego_is_complete_unless_its_body_is_in_the_way(render_sweep):
    down = {"elevation_deg": np.linspace(-85, -30, 12).tolist(), "columns": 360}
    _, free = render_sweep(LidarModel(**down, ego_shadow="none"))
    assert len(free.xyz) == 12 * 360
    assert np.abs(free.xyz[:, 2] + 1.75).max() < 0.05
    assert len(render_sweep(LidarModel(**down, ego_shadow="car"))[1].xyz) == 0


def test_far_from_the_scene_and_without_a_pose(busy_street, render_sweep):
    assert len(render_sweep(path=shift_path(busy_street.path, 5e4, 500))[1].xyz) == 0
    with pytest.raises(AadsError, match="not finite"):
        render_sweep(path=Trajectory.from_pose(make_pose_from_rpy((np.nan, 0, 0), (0, 0, 0))))


def test_two_recorded_lidars_that_each_see_half(busy_street, render_sweep, tmp_path):
    top = make_rig(cameras=0, beams=32, columns=512).lidars[0]
    rear = top.model_copy(
        update={"name": "rear", "mount": Mount(xyz=(0, 0, 1.9), rpy_deg=(0, 0, 180))}
    )
    capture = record(busy_street, Rig(lidars=(top, rear)))

    def crop_to_front(stream):
        def read_sweep(number):
            sweep = stream.read(number)
            keep = sweep.xyz[:, 0] > -0.2 * np.abs(sweep.xyz[:, 1])
            return Sweep(sweep.xyz[keep], sweep.intensity[keep], sweep.time_s[keep])

        return replace(stream, read=read_sweep)

    halves = {name: crop_to_front(stream) for name, stream in capture.sweeps.items()}
    scene = build_scene(replace(capture, sweeps=halves), tmp_path / "scene")
    assert scene.rig["rear"].model.field_of_view_deg == pytest.approx((-101, 101), abs=1)
    lidar, frame = render_sweep({"field_of_view_deg": (-180, 180)}, scene=scene)
    scores = score_ranges(*compute_range_images(busy_street, lidar, busy_street.path, frame))
    assert scores["median_error_m"] < 0.02
    assert scores["present"] > 0.97


def test_a_merged_cloud_is_meshed_without_beams(busy_street, render_sweep, tmp_path):
    capture = record(busy_street, make_rig(cameras=0, beams=48, columns=512))
    scene = build_scene(replace(capture, merged=frozenset({"top"})), tmp_path / "scene")
    assert scene.rig["top"].model == capture.rig["top"].model
    assert any("no beams were fitted to top" in note for note in scene.manifest.notes)
    lidar, frame = render_sweep(scene=scene)
    scores = score_ranges(*compute_range_images(busy_street, lidar, busy_street.path, frame))
    assert scores["median_error_m"] < 0.03
    assert scores["present"] > 0.95


def test_a_held_out_real_sweep(scene_0005, drive_0005):
    lidar = scene_0005.rig["velodyne_points"]
    timing = scene_0005.load_timing(lidar.name)
    _, start_ns, end_ns, present = timing[timing["number"] == 14][0].tolist()
    assert not present
    renderer = LidarRenderer(scene_0005, lidar, ActorLibrary(scene_0005))
    agents = scene_0005.tracks.interpolate_agents((start_ns + end_ns) // 2)
    frame = renderer.render(
        RenderRequest(
            path=scene_0005.path,
            agents=agents,
            stamp_ns=start_ns,
            sweep_duration_ns=end_ns - start_ns,
        )
    )
    real = np.fromfile(drive_0005 / lidar.name / "data/0000000014.bin", "<f4").reshape(-1, 4)
    scores = score_cloud(np.c_[frame.xyz, frame.intensity], real)
    assert scores["chamfer_m2"] < 0.08
    assert scores["f_score"] > 0.86
    assert scores["intensity_rmse"] < 0.1
    assert scores["count_ratio"] == pytest.approx(1, abs=0.02)
    ahead = np.abs(np.arctan2(frame.xyz[:, 1], frame.xyz[:, 0])) < 0.15
    assert not np.any(ahead & (frame.ring < 3) & (frame.semantic != Category.EGO))  # its bonnet


def test_an_interrupted_sweep_leaves_nothing_in_the_next(
    busy_street, lidar_scene, stamp_ns, monkeypatch
):
    def raise_interrupt(*_args, **_kwargs):
        raise KeyboardInterrupt

    renderer = LidarRenderer(lidar_scene, lidar_scene.rig.lidars[0])
    expected = renderer.render(RenderRequest(path=busy_street.path, stamp_ns=stamp_ns))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(background, "fuse_layers", raise_interrupt)
        renderer.render(RenderRequest(path=shift_path(busy_street.path, 2), stamp_ns=stamp_ns))
    assert np.array_equal(
        renderer.render(RenderRequest(path=busy_street.path, stamp_ns=stamp_ns)).xyz, expected.xyz
    )
