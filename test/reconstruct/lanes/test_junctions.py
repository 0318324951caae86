"""Lanes inferred on synthetic ground plans, and traffic on them."""

import numpy as np
import pytest

from aads_ros.geometry import Trajectory, make_pose_from_rpy
from aads_ros.maps import open_map
from aads_ros.maps.osm_writer import write_lanelet2
from aads_ros.maps.polyline import (
    compute_arc_lengths,
    compute_headings,
    resample_by_spacing,
    smooth_rows,
)
from aads_ros.reconstruct.lanes.streets import infer_lanes
from aads_ros.reconstruct.lanes.survey import GroundSurvey
from aads_ros.scene.ground import Ground, GroundUse
from aads_ros.tracks.metrics import find_colliding_ids
from aads_ros.tracks.motion_library import MotionLibrary
from aads_ros.tracks.table import Tracks
from aads_ros.traffic.lanes.overlaps import LaneGraph
from aads_ros.traffic.scenario import Scenario
from aads_ros.traffic.simulation.flow import TrafficFlow
from aads_ros.traffic.simulation.spawning import EgoStart
from aads_ros.traffic.simulation.standalone import simulate_traffic

HALF_M = 3.5


class GroundPlan(Ground):
    """Level ground: streets along segments x0, y0, x1, y1, with pavements and then walls."""

    def __init__(self, *streets, rails=False):
        self.streets, self.rails = np.reshape(streets, (-1, 2, 2)), rails

    def height_at(self, xy):
        return np.zeros(np.shape(xy)[:-1])

    def use_at(self, xy):
        xy = np.asarray(xy)[..., :2]
        low, high = self.streets.min(axis=1), self.streets.max(axis=1)
        outside = np.maximum(low - xy[..., None, :], xy[..., None, :] - high).clip(0)
        distances_m = np.sort(np.linalg.norm(outside, axis=-1), axis=-1)
        if len(self.streets) > 1:  # corners are cut off
            distances_m[..., 0] = np.minimum(
                distances_m[..., 0], distances_m[..., :2].mean(axis=-1) - 2
            )
        distances_m = distances_m[..., 0]
        uses = np.select(
            [distances_m < HALF_M, distances_m < HALF_M + 0.25, distances_m < HALF_M + 3],
            [GroundUse.FREE | GroundUse.ROAD, GroundUse.FREE | GroundUse.KERB, GroundUse.FREE],
            GroundUse.BLOCKED,
        )
        if self.rails:
            y = xy[..., 1]
            ballast = (y > -10) & (y % 1 < 0.5) & (np.abs(xy[..., 0]) < 25)
            beside = np.where(ballast, GroundUse.FREE | GroundUse.KERB, GroundUse.FREE)
            uses = np.where((y < -HALF_M) & (y > -15), beside, uses)
        return uses.astype(np.uint8)


def infer_map(plan, corners, directory):
    """Return the map inferred on `plan` for a drive through `corners`, and the drive's points."""
    xy = smooth_rows(resample_by_spacing(np.array(corners, float), 0.5), 4.0)
    zeros = np.zeros((len(xy), 1))
    poses = make_pose_from_rpy(np.c_[xy, zeros], np.c_[zeros, zeros, compute_headings(xy)])
    path = Trajectory((compute_arc_lengths(xy) / 8 * 1e9).astype(np.int64), poses)
    write_lanelet2(
        infer_lanes(path, Tracks(), GroundSurvey(plan, np.zeros((0, 2)))), directory / "map.osm"
    )
    return open_map(directory / "map.osm"), xy


def compute_route_distance_m(road, start, end):
    """Return the distance along the lanes of `road` between those nearest to `start` and `end`."""
    driven = [n for n, lane in enumerate(road.lanes) if lane.kind == "road"]
    first, last = (
        min(
            driven, key=lambda n: np.linalg.norm(road.lanes[n].centerline[:, :2] - xy, axis=1).min()
        )
        for xy in (start, end)
    )
    lengths_m = np.array([compute_arc_lengths(lane.centerline)[-1] for lane in road.lanes])
    return (
        LaneGraph(lengths_m, [lane.successors for lane in road.lanes])
        .find_reachable(first, 1e4)
        .get(last, np.inf)
    )


def assert_traffic_stays_on_plan(plan, road):
    """Assert that traffic on `road` stays on the free ground of `plan`, without collisions."""
    run = simulate_traffic(road, MotionLibrary(), Scenario(), 90, 0)
    assert not find_colliding_ids(run.rows[run.rows["stamp_ns"] % 10**9 == 0])
    assert not run.despawn_counts["stuck"]
    assert plan.free_at(run.rows["position"]).all()
    assert plan.road_at(run.rows["position"][run.rows["size"][:, 0] > 3]).all()


def test_a_path_that_crosses_itself_gets_a_junction(tmp_path):
    plan = GroundPlan((-60, 0, 50, 0), (50, 0, 50, 50), (50, 50, 0, 50), (0, 50, 0, -60))
    corners = [(-50, -1.7), (51.7, -1.7), (51.7, 51.7), (-1.7, 51.7), (-1.7, -50)]
    road, path = infer_map(plan, corners, tmp_path)
    assert road.is_on_road(path).all()
    assert compute_route_distance_m(road, (-1.7, 35), (-1.7, -40)) < 80
    assert compute_route_distance_m(road, (-40, -1.7), (-1.7, -40)) < 80
    assert compute_route_distance_m(road, (-1.7, 35), (35, -1.7)) < 80
    assert_traffic_stays_on_plan(plan, road)


def test_a_circular_path_closes_its_loop(tmp_path):
    plan = GroundPlan((-40, 0, 50, 0), (50, 0, 50, 50), (50, 50, 0, 50), (0, 50, 0, 0))
    corners = [(-30, -1.7), (51.7, -1.7), (51.7, 51.7), (-1.7, 51.7), (-1.7, -1.7), (40, -1.7)]
    road, _ = infer_map(plan, corners, tmp_path)
    assert compute_route_distance_m(road, (-1.7, 35), (35, -1.7)) < 80
    centers = np.concatenate([lane.centerline[1:-1, :2] for lane in road.filter_lanes(["road"])])
    assert (np.abs(centers - (33, -1.7)) < (5, 1)).all(axis=1).sum() < 13  # laid only once


def test_a_side_street_is_joined_in_both_directions(tmp_path):
    plan = GroundPlan((-70, 0, 70, 0), (0, 0, 0, -45))
    road, _ = infer_map(plan, [(-40, -1.7), (40, -1.7)], tmp_path)
    for start, end in [
        ((-40, -1.7), (-1.5, -35)),
        ((1.5, -35), (40, -1.7)),
        ((1.5, -35), (-40, 1.7)),
    ]:
        assert compute_route_distance_m(road, start, end) < 80
    assert_traffic_stays_on_plan(plan, road)


def test_a_track_bed_gets_no_walkway(tmp_path):
    road, _ = infer_map(
        GroundPlan((-70, 0, 70, 0), rails=True), [(-20, -1.7), (20, -1.7)], tmp_path
    )
    rows = simulate_traffic(road, MotionLibrary(), Scenario(jaywalking=1), 60, 0).rows
    y = rows["position"][rows["size"][:, 0] < 1, 1]
    assert (y < -10).any() and (y > HALF_M).any()
    assert not ((y > -10) & (y < -HALF_M)).any()
    assert road.is_blocked(np.array([(60.0, -7.0)])).all()


@pytest.mark.parametrize("y", [1.7, 500.0])
def test_a_stationary_ego_gets_a_lane_with_or_without_observed_road(y):
    path = Trajectory(np.array([0, 10**8]), np.array([np.eye(4)] * 2))
    road = infer_lanes(path, Tracks(), GroundSurvey(GroundPlan((-70, y, 70, y)), np.zeros((0, 2))))
    assert road.is_on_road(np.zeros((1, 2))).all()
    flow, ego_path = (
        TrafficFlow(road, MotionLibrary(), Scenario()),
        np.arange(50.0)[:, None] * (1, 0, 0),
    )
    flow.reset(0, ego_xy=np.zeros(2), ego_start=EgoStart(ego_path, 0.0))
    assert flow.free_agents["leads_ego"].any() == (y < HALF_M)
