import math

import numpy as np
import pytest

from aads_ros.ego.external import FrameTree, PoseError, Restamper, is_planar, make_validated_pose
from aads_ros.ego.state import make_planar_pose
from aads_ros.geometry import SECOND_NS, make_pose_from_rpy

TENTH_NS = SECOND_NS // 10


@pytest.mark.parametrize(
    ("position", "xyzw", "cause"),
    [
        ((math.nan, 0, 0), (0, 0, 0, 1), "NaN"),
        ((0, 0, 0), (0, math.inf, 0, 1), "NaN"),
        ((0, 0, 0), (0, 0, 0, 0), "quaternion"),
        ((1e30, 0, 0), (0, 0, 0, 1), "Earth"),
    ],
)
def test_invalid_pose_is_rejected(position, xyzw, cause):
    with pytest.raises(PoseError, match=cause):
        make_validated_pose(position, xyzw)


def test_only_a_pose_without_height_and_tilt_is_planar():
    assert is_planar(make_validated_pose((3, 4, 0), (0, 0, 0.707, 0.707)))
    assert not is_planar(make_pose_from_rpy((3, 4, 0.01), (0, 0, 1)))
    assert not is_planar(make_pose_from_rpy((3, 4, 0), (0, 0.01, 1)))


def test_foreign_clock_stamps_are_converted_and_single_outliers_rejected():
    restamper, now_ns, wall_ns = Restamper(), 100 * SECOND_NS, 9000 * SECOND_NS
    assert restamper.convert_stamp(now_ns - 7, now_ns) == now_ns - 7
    assert restamper.convert_stamp(0, now_ns) == now_ns
    assert restamper.convert_stamp(now_ns, now_ns) == now_ns
    for _ in range(2):
        with pytest.raises(PoseError, match="far from the clock"):
            restamper.convert_stamp(wall_ns, now_ns)
    assert restamper.convert_stamp(wall_ns, now_ns) == now_ns
    assert restamper.convert_stamp(wall_ns + TENTH_NS, now_ns + TENTH_NS + 999) == now_ns + TENTH_NS


def test_a_frame_tree_composes_its_chain_and_survives_a_cycle():
    tree = FrameTree()
    tree.set_transform("map", "odom", make_planar_pose(10, 0, math.pi / 2), is_static=False)
    tree.set_transform("odom", "footprint", make_planar_pose(2, 0, 0), is_static=False)
    tree.set_transform("footprint", "base_link", make_planar_pose(1, 0, 0), is_static=True)
    frame, pose = tree.resolve_pose("base_link", "map")
    assert frame == "map" and pose[:2, 3] == pytest.approx((10, 3))
    assert tree.find_dynamic_frame("base_link") == "footprint"
    tree.set_transform("base_link", "map", np.eye(4), is_static=True)
    assert tree.resolve_pose("base_link", "earth")[0] != "earth"
