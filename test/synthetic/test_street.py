from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aads_ros.geometry import (
    GeoReference,
    Trajectory,
    is_inside_box,
    make_pose_from_rpy,
    transform_points,
)
from aads_ros.labels import Category
from aads_ros.sensors.lidar_model import LidarModel
from aads_ros.sensors.rig import Rig
from aads_ros.sun import compute_sun_direction
from aads_ros.synthetic import Street, layout, make_rig, record
from aads_ros.tracks.table import compute_agent_poses

RIG = make_rig(160, 64, beams=16, columns=256)


@pytest.fixture(scope="module")
def busy_street():
    return Street(20.0, movers=3)


def test_a_view_contains_every_class(busy_street):
    view = busy_street.view(RIG["front"], busy_street.path, busy_street.start_ns)
    names = {Category(value).name for value in np.unique(view.category)}
    assert names >= {"ROAD", "LANE_PAINT", "GROUND", "SKY", "STRUCTURE", "VEGETATION", "CAR"}
    np.testing.assert_array_equal(np.isinf(view.depth), view.category == Category.SKY)
    road = view.category == Category.ROAD
    assert view.rgb[road & view.sunlit].mean() > 1.3 * view.rgb[road & ~view.sunlit].mean()


@given(st.floats(0, 20), st.floats(-1, 4), st.floats(-np.pi, np.pi))
def test_depth_puts_the_road_on_the_ground_and_agents_in_their_boxes(busy_street, x, y, yaw):
    camera, pose, stamp_ns = (
        RIG["front"],
        make_pose_from_rpy((x, y, 0), (0, 0, yaw)),
        busy_street.start_ns + 10**9,
    )
    view, rays = (
        busy_street.view(camera, Trajectory.from_pose(pose), stamp_ns),
        camera.lens.compute_rays(),
    )

    def unproject_pixels(mask):
        return transform_points(
            pose @ camera.base_from_sensor,
            rays[mask] * (view.depth[mask] / rays[mask][:, 2])[:, None],
        )

    np.testing.assert_allclose(unproject_pixels(view.category == Category.ROAD)[:, 2], 0, atol=1e-4)
    agents = busy_street.agents(stamp_ns)
    for agent, box in zip(agents, compute_agent_poses(agents), strict=True):
        assert is_inside_box(
            unproject_pixels(view.instance == agent["id"]), box, agent["size"], 1e-3
        ).all()


def test_vertical_rays_hit_the_kerb_and_the_crossing(busy_street):
    xy = np.array([(layout.FIRST_CROSSING_X_M, y) for y in (1.75, 2.25, -6.5)])
    hits = busy_street.cast(np.c_[xy, np.full(3, 2.0)], np.array([0, 0, -1.0]))
    np.testing.assert_allclose(2 - hits.range_m, busy_street.height_at(xy), atol=1e-9)
    assert hits.category.tolist() == [Category.LANE_PAINT, Category.ROAD, Category.GROUND]
    assert hits.reflectance[0] > 3 * hits.reflectance[1]


def test_movers_can_be_left_out(busy_street):
    seen = (
        busy_street.view(RIG["front"], busy_street.path, busy_street.start_ns, movers).instance
        for movers in (True, False)
    )
    assert [np.isin(instance, (1, 2, 3)).any() for instance in seen] == [True, False]


def test_a_longer_street_begins_alike_and_another_seed_does_not():
    streets = Street(20.0), Street(300.0), Street(20.0, seed=1)
    views = [street.view(RIG["front"], street.path, street.start_ns) for street in streets]
    near = views[0].depth < 60
    assert [np.allclose(view.depth[near], views[0].depth[near]) for view in views] == [
        True,
        True,
        False,
    ]


def test_deskewed_sweeps_of_any_model_lie_on_the_street(busy_street):
    model = LidarModel(
        elevation_deg=(-20, -10), vertical_offset_m=(0.2, 0.1), columns=200, range_noise_m=0
    )
    lidar = RIG["top"].model_copy(update={"model": model})
    stream = record(busy_street, Rig(lidars=(lidar,)), labels=True).sweeps["top"]
    path, stamp_ns, sweep = (
        busy_street.path.compose_with(lidar.base_from_sensor),
        stream.timing["stamp_ns"][5],
        stream.read(5),
    )
    points = transform_points(path.interpolate_pose(stamp_ns), sweep.deskew_points(path, stamp_ns))
    np.testing.assert_allclose(points[sweep.category == Category.ROAD, 2], 0, atol=1e-4)
    ys = points[sweep.category == Category.GROUND, 1]
    assert np.abs(ys - layout.CENTRE_Y_M).min() == pytest.approx(layout.KERB_M, abs=0.01)


def test_the_sun_is_where_a_published_example_has_it():
    # Reda and Andreas 2004: zenith 50.11 degrees, azimuth 194.34 degrees east of north.
    stamp_ns = int(datetime(2003, 10, 17, 19, 30, 30, tzinfo=UTC).timestamp()) * 10**9
    east, north, up = compute_sun_direction(stamp_ns, GeoReference(39.742476, -105.1786, 1830))
    assert np.degrees(np.arccos(up)) == pytest.approx(50.11, abs=0.05)
    assert np.degrees(np.arctan2(east, north)) % 360 == pytest.approx(194.34, abs=0.05)
