import pytest

from aads_ros.ego.state import StateHistory, make_planar_pose
from aads_ros.geometry import SECOND_NS

TENTH_NS = SECOND_NS // 10


def make_history(speed_mps, period_ns=TENTH_NS, count=5):
    history = StateHistory()
    for stamp_ns in range(0, count * period_ns, period_ns):
        history.append_state(
            history.estimate_state(stamp_ns, make_planar_pose(speed_mps * stamp_ns / 1e9, 0, 0))
        )
    return history


def test_kinematically_impossible_poses_are_discontinuous():
    history, stamp_ns = make_history(30.0), 5 * TENTH_NS
    assert not history.is_discontinuous(stamp_ns, make_planar_pose(15.3, 0.3, 0.05))
    assert history.is_discontinuous(stamp_ns, make_planar_pose(15.0, 3.5, 0))
    assert history.is_discontinuous(stamp_ns, make_planar_pose(15.0, 0, 2.0))


def test_stale_timeout_follows_the_pose_period():
    fast, slow = make_history(10.0), make_history(10.0, SECOND_NS)
    assert fast.is_stale_at(fast.states[-1].stamp_ns + SECOND_NS)
    assert not slow.is_stale_at(slow.states[-1].stamp_ns + SECOND_NS + TENTH_NS)
    assert fast.predict_state(5 * TENTH_NS).pose[0, 3] == pytest.approx(5.0)
    assert fast.predict_state(50 * TENTH_NS).pose[0, 3] == pytest.approx(4.0)
