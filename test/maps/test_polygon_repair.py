import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from aads_ros.geometry import GeoReference
from aads_ros.maps import open_map
from aads_ros.maps.osm_writer import write_lanelet2
from aads_ros.maps.road import Lane, RoadMap
from aads_ros.maps.validity import is_valid_lane, make_simple_polygons, split_invalid_lanes


def make_arc(radius_m, start_rad, end_rad):
    angles_rad = np.linspace(start_rad, end_rad, 100)
    return radius_m * np.c_[np.cos(angles_rad), np.sin(angles_rad), 0 * angles_rad]


def make_straight_lane(start_x, end_x, **links):
    left, right = (np.array([(start_x, y, 0.0), (end_x, y, 0.0)]) for y in (1.5, -1.5))
    return Lane(0, "road", left, right, **links)


# Points on a coarse grid make touching, collinear and repeated vertices likely.
@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=1, max_size=14),
    st.sampled_from([1e-4, 0.02, 3.0]),
    st.floats(0, 3),
)
def test_any_keep_out_outline_loads(tmp_path_factory, corners, scale_m, angle_rad):
    points = np.array(corners) @ (1, 1j) * scale_m * np.exp(1j * angle_rad) + 5000
    road = RoadMap([make_straight_lane(0, 9)], [np.c_[points.real, points.imag, 0 * points.real]])
    file = tmp_path_factory.mktemp("map") / "lanes.osm"
    write_lanelet2(road, file, GeoReference(49.0, 8.4, 100.0, 1.0))
    assert all(shapely.Polygon(outline).is_valid for outline in open_map(file).keep_out)


def test_overlapping_ring_is_covered_without_its_hole():
    outline = np.concatenate([make_arc(10, 0, 7), make_arc(14, 7, 0)])
    road = RoadMap(keep_out=make_simple_polygons(outline))
    assert road.is_blocked(make_arc(12, 0, 7)[:, :2]).all()
    assert not road.is_blocked(np.concatenate([make_arc(9, 0, 7), make_arc(15, 0, 7)])[:, :2]).any()


def test_simple_polygon_is_unchanged():
    outline = np.concatenate([make_arc(10, 0, 3), make_arc(14, 3, 0)])
    (polygon,) = make_simple_polygons(outline)
    assert polygon is outline


def test_overlapping_lane_is_split_into_connected_pieces():
    loop = Lane(1, "road", make_arc(5, 0, 8), make_arc(8, 0, 8), successors=[2], change_left=0)
    before = make_straight_lane(20, 30, successors=[1], change_right=1)
    lanes = split_invalid_lanes(RoadMap([before, loop, make_straight_lane(40, 50)])).lanes
    assert not is_valid_lane(loop) and all(map(is_valid_lane, lanes))
    assert [lane.successors for lane in lanes] == [[1], [2], [3], []]
    assert lanes[1].left[-1] == pytest.approx(lanes[2].left[0])
    assert lanes[2].right[-1] == pytest.approx(loop.right[-1])
    assert lanes[0].change_right is None and lanes[1].change_left is None
    assert lanes[0].left is before.left
