import numpy as np
from message_checks import STAMP_NS, convert_to_ros, make_agents

from aads_ros.messages.markers import make_agent_markers


def test_markers_replace_the_previous_ones_and_only_moving_agents_have_arrows():
    agents = make_agents()
    agents["velocity"][1] = 0
    message = make_agent_markers(STAMP_NS, "map", agents, {12: np.ones(3)}, {12: "amber"})
    reset, *markers = convert_to_ros(message).markers
    assert reset.action == reset.DELETEALL
    assert [marker.ns for marker in markers] == [
        "boxes",
        "ids",
        "velocities",
        "boxes",
        "ids",
        "lights",
    ]
    assert markers[1].text.split() == ["7", "5.0m/s"]
    assert markers[2].points[1].y == 2.5
