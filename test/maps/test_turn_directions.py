import numpy as np

from aads_ros.maps.road import Lane, RoadMap
from aads_ros.maps.turn_directions import find_turn_directions


def make_lane(lane_id, xy, height_m=0.0):
    center = np.c_[np.array(xy, float), np.full(len(xy), height_m)]
    tangent = np.gradient(center, axis=0)
    normal = np.cross((0, 0, 1), tangent) / np.linalg.norm(tangent, axis=1, keepdims=True)
    return Lane(lane_id, "road", center + 1.75 * normal, center - 1.75 * normal)


def test_only_lanes_that_overlap_at_one_height_have_a_turn_direction():
    angle = np.linspace(0, np.pi / 2, 12)
    arc = 10 * np.c_[np.sin(angle), 1 - np.cos(angle)]
    lanes = [
        make_lane(1, [(-40, 0), (0, 0)]),
        make_lane(2, [(0, 3.4), (-40, 3.4)]),
        make_lane(3, [(0, 0), (20, 0)]),
        make_lane(4, arc),
        make_lane(5, arc * (1, -1)),
        make_lane(6, [(-20, -20), (-20, 20)], height_m=6),
    ]
    assert find_turn_directions(RoadMap(lanes)) == {3: "straight", 4: "left", 5: "right"}
    assert find_turn_directions(RoadMap()) == {}
