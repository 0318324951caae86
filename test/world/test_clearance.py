import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from aads_ros.labels import AGENT
from aads_ros.tracks.table import extrapolate_agents
from aads_ros.world.clearance import compute_footprints, compute_gaps_m, compute_overlap_interval


def make_box(x, y, yaw=0.0, length=4.0, width=2.0, velocity=(0, 0)):
    agent = np.zeros(1, AGENT)
    agent["position"], agent["rpy_rad"] = (8e4 + x, y, 0), (0, 0, yaw)
    agent["size"], agent["velocity"] = (length, width, 1.5), (*velocity, 0)
    return agent


def sample_perimeter(agent):
    corners = compute_footprints(agent)[0]
    return np.linspace(corners, np.roll(corners, 1, axis=0), 200).reshape(-1, 2)


metres = st.floats(-9, 9)
boxes = st.builds(make_box, metres, metres, metres, velocity=st.tuples(metres, metres))


@given(boxes, boxes)
def test_the_gap_is_the_distance_between_the_perimeters(ego, other):
    assert compute_gaps_m(ego, other)[0] == pytest.approx(
        cdist(sample_perimeter(ego), sample_perimeter(other)).min(), abs=0.03
    )


@given(boxes, boxes)
def test_boxes_touch_at_the_time_to_collision_and_not_before(ego, other):
    entry_s, exit_s = (float(times[0]) for times in compute_overlap_interval(ego, other))
    for seconds in np.linspace(0, 3, 13):
        if min(abs(seconds - entry_s), abs(seconds - exit_s)) > 0.01:
            later = (extrapolate_agents(agent, round(seconds * 1e9)) for agent in (ego, other))
            gap_m = compute_gaps_m(*later)[0]
            assert gap_m < 1e-3 if entry_s <= seconds <= exit_s else gap_m > 0


def test_closing_in_passing_by_and_crossed_boxes():
    ego = make_box(0, 0, velocity=(10, 0))
    entry_s, exit_s = compute_overlap_interval(
        ego, np.concatenate([make_box(24, 0), make_box(24, 2.1)])
    )
    assert (entry_s[0], exit_s[0]) == pytest.approx((2.0, 2.8)) and entry_s[1] > exit_s[1]
    assert compute_gaps_m(ego, make_box(0, 0, np.pi / 2, length=12.0, width=0.5))[0] == 0
