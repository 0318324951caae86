from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aads_ros.geometry import Trajectory, make_pose_from_rpy, transform_points
from aads_ros.labels import AGENT
from aads_ros.scene.ground import Ground
from aads_ros.synthetic import Street, make_rig, record
from aads_ros.tracks.table import compute_agent_poses

HILL_FROM_STREET = make_pose_from_rpy((80_000, -60_000, 700), (0.03, -0.1, 2.0))


@pytest.fixture(scope="module")
def hill(build):
    """The street on a 10% slope, 100 km from the origin, with `base_link` half a metre up."""
    rig = make_rig(cameras=0, beams=32, columns=512)
    capture = record(Street(length_m=8), rig)
    raised = make_pose_from_rpy((0, 0, 0.5), (0, 0, 0))
    lidar = rig.lidars[0]
    mount = lidar.mount.from_pose(np.linalg.inv(raised) @ lidar.mount.pose)
    path = Trajectory(capture.path.stamps_ns, HILL_FROM_STREET @ capture.path.poses @ raised)
    rig = rig.replace_sensor(lidar.model_copy(update={"mount": mount}))
    return Ground(build(replace(capture, path=path, rig=rig)).scene)


def test_heights_are_true_on_road_and_pavement(busy, busy_street):
    xy = np.mgrid[-5:20:0.7, -6.5:10:0.3].reshape(2, -1).T
    ground = Ground(busy.scene)
    error = np.abs(ground.height_at(xy) - busy_street.height_at(xy))[ground.free_at(xy)]
    assert np.median(error) < 0.005 and np.percentile(error, 90) < 0.04


def test_road_ends_at_the_kerb_and_goes_on_past_the_path(busy, busy_street):
    ground, x = Ground(busy.scene), np.arange(-30.0, 45.0)
    for y in (0.0, 3.5):
        assert ground.road_at(np.c_[x, np.full_like(x, y)]).all()
    pavement = np.c_[x, np.full_like(x, -5.5)]
    assert not ground.road_at(pavement).any() and ground.free_at(pavement).any()
    agents = busy_street.agents(busy_street.start_ns)
    parked = agents[agents["background"] & (np.abs(agents["position"][:, 0] - 6) < 12)]
    assert len(parked) and not ground.free_at(parked["position"]).any()


def test_a_far_and_sloping_street(hill):
    road = transform_points(
        HILL_FROM_STREET, np.c_[np.arange(-10.0, 20.0), np.ones(30), np.zeros(30)]
    )
    assert np.abs(hill.height_at(road) - road[:, 2]).max() < 0.03
    assert np.abs(hill.normal_at(road) - HILL_FROM_STREET[:3, 2]).max() < 0.03
    assert hill.road_at(road).all()


@given(yaw=st.floats(-3.14, 3.14))
def test_cars_tilt_with_the_ground_and_people_do_not(hill, yaw):
    agents = np.zeros(2, AGENT)
    agents["position"][:, :2] = transform_points(HILL_FROM_STREET, np.array([[4.0, 1.5, 0]]))[:, :2]
    agents["size"], agents["rpy_rad"][:, 2] = [(4, 1.8, 1.5), (0.6, 0.6, 1.8)], yaw
    car, person = compute_agent_poses(hill.place_agents(agents))
    assert car[:3, 2] == pytest.approx(HILL_FROM_STREET[:3, 2], abs=0.01)
    assert person[2, 2] == pytest.approx(1) and person[2, 3] == pytest.approx(car[2, 3], abs=0.02)


@given(x=st.floats(-300, 300), y=st.floats(-300, 300), on_border=st.booleans())
def test_height_is_continuous_everywhere(hill, x, y, on_border):
    xy = HILL_FROM_STREET[:2, 3] + (x, y)
    if on_border:
        xy = np.round((HILL_FROM_STREET[:2, 3] + (x / 6, y / 6)) / 32) * 32 + (0, y % 32)
    assert np.ptp(hill.height_at([xy - 1e-4, xy + 1e-4])) < 1e-3


def test_queries_outside_the_scene(hill):
    xy = np.array([[0, 0], [1e300, -np.inf], [np.nan, 0]])
    assert np.isfinite(hill.height_at(xy[:1])).all() and np.isnan(hill.height_at(xy[2]))
    assert not hill.free_at(xy).any() and hill.height_at(np.zeros((0, 2))).shape == (0,)
