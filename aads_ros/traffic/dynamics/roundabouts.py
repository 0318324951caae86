"""Compiled, serial admission control that keeps roundabouts from deadlocking."""

from aads_ros.kernels import inline, subroutine
from aads_ros.traffic.records import KernelRecord, TrafficState

GAP_M = 2.5  # between vehicles on a roundabout
RESERVED_CAPACITY_M = 7.0  # capacity kept free for an agent that has waited longer


@inline
def find_roundabout(traffic: TrafficState, agent: KernelRecord, until_m: float) -> int:
    """Return the first roundabout on `agent`'s remaining route before `until_m`, or -1."""
    base_m = 0.0
    for route_index in range(agent.route_count if len(traffic.roundabouts) else 0):
        lane = traffic.lanes[agent.route[route_index]]
        if base_m < until_m and lane.roundabout >= 0 and base_m + lane.length_m > agent.s_m:
            return int(lane.roundabout)
        base_m += lane.length_m
    return -1


@subroutine
def register_on_roundabout(traffic: TrafficState, index: int) -> None:
    """Add agent `index` to its roundabout's occupancy, or record its wait for one."""
    agent = traffic.agents[index]
    roundabout = find_roundabout(
        traffic, agent, max(agent.reserved_until_m, agent.s_m + agent.length_m / 2)
    )
    agent.on_roundabout = roundabout >= 0
    if agent.on_roundabout:
        traffic.roundabouts[roundabout].occupied_m += agent.length_m + GAP_M
    elif agent.awaited_roundabout >= 0:
        awaited = traffic.roundabouts[agent.awaited_roundabout]
        awaited.reserved_urgency_s = max(awaited.reserved_urgency_s, agent.waited_s)


@inline
def can_enter_roundabout(roundabout: KernelRecord, agent: KernelRecord) -> bool:
    """Return whether `roundabout` has capacity for `agent`, and for any that has waited longer."""
    reserved_m = RESERVED_CAPACITY_M if roundabout.reserved_urgency_s > agent.waited_s else 0.0
    return bool(
        roundabout.occupied_m == 0
        or roundabout.occupied_m + reserved_m + agent.length_m + GAP_M <= roundabout.capacity_m
    )


@inline
def enter_roundabout(roundabout: KernelRecord, agent: KernelRecord) -> None:
    """Add the newly admitted `agent` to the occupancy of `roundabout`."""
    roundabout.occupied_m += agent.length_m + GAP_M
