import numpy as np

from aads_ros.reconstruct.road_users.static_objects import _segment_objects


def test_a_person_between_two_vehicles_does_not_join_them():
    top_m = np.zeros((60, 60))
    top_m[10:40, 10:22] = top_m[10:40, 28:40] = top_m[24:28, 22:28] = 1.8
    labels = _segment_objects(top_m)
    assert 0 != labels[10, 10] == labels[39, 21] != labels[10, 28] == labels[39, 39] != 0
