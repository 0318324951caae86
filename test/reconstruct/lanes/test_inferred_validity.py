"""Inferred maps load, whatever the vehicle did."""

import lanelet2
import numpy as np
import shapely
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import ndimage

from aads_ros.geometry import Trajectory, make_pose_from_rpy
from aads_ros.maps import open_map
from aads_ros.maps.osm_writer import write_lanelet2
from aads_ros.reconstruct.lanes.streets import infer_lanes
from aads_ros.reconstruct.lanes.survey import GroundSurvey
from aads_ros.scene.ground import Ground, GroundUse
from aads_ros.tracks.table import Tracks

CELL_M, MARGIN_M, ROAD_HALF_WIDTH_M = 0.25, 25.0, 3.5
# Segments of signed length (m) and curvature (1/m).
MANEUVERS = {
    "straight": [(25, 0)],
    "left": [(8, 0.2)],
    "right": [(8, -0.2)],
    "u_turn": [(15.7, 0.2)],
    "loop": [(70, -0.09)],
    "stand": [(0, 0)],
    "reverse": [(-10, 0)],
    "reverse_turn": [(-8, 0.2)],
    "three_point_turn": [(5, 0.2), (-5, -0.2), (5, 0.2)],
    "pivot": [(3, 1.0)],
}


class CorridorGround(Ground):
    """A level road along the points `xy`, then pavement, rough ground like a track bed, walls."""

    def __init__(self, xy, rough_width_m):
        self.origin = xy.min(axis=0) - MARGIN_M
        off_path = np.ones(((xy.max(axis=0) + MARGIN_M - self.origin) / CELL_M).astype(int), bool)
        off_path[tuple(((xy - self.origin) / CELL_M).astype(int).T)] = False
        outside_m = ndimage.distance_transform_edt(off_path) * CELL_M - ROAD_HALF_WIDTH_M
        is_rough = (outside_m < 0.3) | (outside_m > 3)
        self.uses = np.select(
            [outside_m < 0, outside_m > 3 + rough_width_m, is_rough],
            [GroundUse.FREE | GroundUse.ROAD, GroundUse.BLOCKED, GroundUse.FREE | GroundUse.KERB],
            GroundUse.FREE,
        ).astype(np.uint8)

    def height_at(self, xy):
        return np.zeros(np.shape(xy)[:-1])

    def use_at(self, xy):
        cells = ((np.asarray(xy)[..., :2] - self.origin) / CELL_M).astype(int)
        cells = cells.clip(0, np.subtract(self.uses.shape, 1))
        return self.uses[cells[..., 0], cells[..., 1]]


def make_path(maneuver_names):
    segments = np.array([segment for name in maneuver_names for segment in MANEUVERS[name]])
    step_counts = (2 * np.abs(segments[:, 0])).astype(int) + 5
    steps_m = np.repeat(segments[:, 0] / step_counts, step_counts)
    yaw_rad = np.cumsum(steps_m * np.repeat(segments[:, 1], step_counts))
    xy = np.cumsum(steps_m[:, None] * np.c_[np.cos(yaw_rad), np.sin(yaw_rad)], axis=0)
    zeros = np.zeros(len(xy))
    poses = make_pose_from_rpy(np.c_[xy, zeros], np.c_[zeros, zeros, yaw_rad])
    return Trajectory(np.arange(len(xy)) * 10**8, poses)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(list(MANEUVERS)), min_size=1, max_size=4), st.floats(0, 12))
@example(["left", "loop"], 12.0)
@example(["u_turn", "left", "u_turn"], 12.0)
@example(["three_point_turn", "straight"], 0.0)
@example(["reverse_turn", "straight", "reverse_turn"], 5.0)
@example(["stand"], 5.0)
def test_inferred_map_loads_with_simple_lanelets(tmp_path_factory, maneuver_names, rough_width_m):
    path, file = make_path(maneuver_names), tmp_path_factory.mktemp("map") / "lanes.osm"
    xy = path.poses[:, :2, 3]
    road = infer_lanes(path, Tracks(), GroundSurvey(CorridorGround(xy, rough_width_m), xy[:0]))
    write_lanelet2(road, file)
    projector = lanelet2.projection.UtmProjector(lanelet2.io.Origin(0, 0))
    lanelets = list(lanelet2.io.load(str(file), projector).laneletLayer)
    assert len(lanelets) == len(road.lanes) > 0
    for lanelet in lanelets:
        assert shapely.Polygon([(point.x, point.y) for point in lanelet.polygon2d()]).is_valid
    loaded = open_map(file)
    assert [lane.successors for lane in loaded.lanes] == [
        sorted(lane.successors) for lane in road.lanes
    ]
    if not {"reverse", "reverse_turn", "three_point_turn", "pivot"} & set(maneuver_names):
        assert loaded.is_on_road(xy).mean() > 0.6  # a junction that no turn fits leaves a gap
