import numpy as np
import pytest
from message_checks import STAMP_NS, make_agents, round_trip

from aads_ros.ego.state import make_planar_pose
from aads_ros.geometry import Trajectory
from aads_ros.messages.state import make_request_message, read_request_message
from aads_ros.world.schedule import ScheduledRequest


@pytest.mark.parametrize("agent_count", [0, 2])
def test_a_request_round_trips_far_from_the_origin(agent_count):
    poses = np.stack([make_planar_pose(80_000.001, 5, 3.1), make_planar_pose(80_001.001, 5, -3.1)])
    end_ns, agents = STAMP_NS + 10**8, make_agents()[:agent_count]
    agents["epoch"] = 3
    path = Trajectory(np.array([STAMP_NS, end_ns]), poses)
    sent = ScheduledRequest(
        path=path, stamp_ns=STAMP_NS, agents=agents, seed=2**62, epoch=3, end_ns=end_ns
    )
    received = read_request_message(round_trip(make_request_message(sent, "map")))
    assert (received.stamp_ns, received.end_ns) == (STAMP_NS, end_ns)
    assert (received.seed, received.epoch) == (2**62, 3)
    assert np.array_equal(received.agents, agents)
    assert np.allclose(received.path.poses, poses, rtol=0, atol=1e-6)
