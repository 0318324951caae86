"""Pauses a run, puts a truck ahead of the ego and steps towards it, with the standard services.

python examples/step_simulation.py
"""

import rclpy
from rclpy.node import Node

from aads_ros.messages.serialization import Message
from aads_ros.nodes.client import call_service

RESULT_OK = 1
STATE_STOPPED, STATE_QUITTING = 0, 3


def call_checked(node: Node, service: str, /, **fields: object) -> Message:
    """Return the response of `service` to `fields`, or exit with its error message."""
    response = call_service(node, service, **fields)
    if response.result.result != RESULT_OK:
        raise SystemExit(f"{service}: {response.result.error_message}")
    return response


if __name__ == "__main__":
    rclpy.init()
    node = rclpy.create_node("step_simulation")
    call_checked(node, "set_simulation_state", state={"state": STATE_STOPPED})
    ahead = {"header": {"frame_id": "ego"}, "pose": {"position": {"x": 20.0}}}
    call_checked(node, "spawn_entity", name="obstacle", uri="aads://truck", initial_pose=ahead)
    for _ in range(3):
        call_checked(node, "step_simulation", steps=2)
        ego, truck = (
            call_checked(node, "get_entity_state", entity=name).state.pose.position
            for name in ("ego", "obstacle")
        )
        print(f"the truck is {abs(complex(truck.x - ego.x, truck.y - ego.y)):.1f} m away")
    call_checked(node, "set_simulation_state", state={"state": STATE_QUITTING})
