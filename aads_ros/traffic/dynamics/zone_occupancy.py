"""Compiled, serial bookkeeping of the agents that hold, approach and claim each conflict zone."""

from aads_ros.kernels import inline, subroutine
from aads_ros.traffic.dynamics.idm import AMBER_BRAKING_MPS2
from aads_ros.traffic.dynamics.routes import locate_lane
from aads_ros.traffic.dynamics.zone_search import (
    EPSILON_M,
    compute_half_length_m,
    find_block_end_m,
    find_next_zone,
)
from aads_ros.traffic.records import (
    FAR_M,
    NO_RESERVATION,
    PEDESTRIAN,
    KernelRecord,
    TrafficState,
)

PULL_AWAY_MPS2 = 1.2
ANNOUNCE_HORIZON_S, ACCEPTED_GAP_S = 8.0, 1.0
MAX_YIELD_WAIT_S = 10.0  # then an agent stops yielding, and claims its block
PEDESTRIAN_WAIT_WEIGHT = 1.7
INSIDE_URGENCY_S = 60.0  # added for one who waits inside a junction
MAX_IDLE_S = 4.0  # a vehicle that is stationary this long before a block releases it
MAX_TURN_WAIT_S = 30.0
QUEUE_AT_LIGHT_M = 120.0
WALKING_MPS = 1.3
MAX_SPEED_GAIN_MPS = 5.0
MIN_SPEED_SUM_MPS = 0.1
STATIONARY_SPEED_MPS = 0.3
JUNCTION_IDLE_FACTOR = 3
PEDESTRIAN_ANNOUNCE_RANGE_M = 20.0
SIGNAL_LOOKAHEAD_S = 4
MIN_APPROACH_SPEED_MPS = 1.0


@inline
def must_stop_for_signal(traffic: TrafficState, agent: KernelRecord, zone: KernelRecord) -> bool:
    """Return whether `zone` has a signal that is not green and that `agent` obeys."""
    return (
        zone.signal >= 0
        and not traffic.signal_is_green[zone.signal]
        and agent.escape_speed_mps == 0
    )


@inline
def estimate_travel_time_s(agent: KernelRecord, distance_m: float) -> float:
    """Return the time that an unobstructed `agent` needs for `distance_m`."""
    distance_m = max(distance_m, 0.0)
    if agent.motion_class == PEDESTRIAN:
        return distance_m / WALKING_MPS
    reached_mps = (agent.speed_mps**2 + 2 * PULL_AWAY_MPS2 * distance_m) ** 0.5
    return (
        2
        * distance_m
        / max(
            agent.speed_mps + min(reached_mps, agent.speed_mps + MAX_SPEED_GAIN_MPS),
            MIN_SPEED_SUM_MPS,
        )
    )


@inline
def _is_blocked(agent: KernelRecord) -> bool:
    """Return whether `agent` has been stationary too long; the limit is higher
    awaiting its turn.
    """
    return bool(agent.idle_s > (MAX_TURN_WAIT_S if agent.awaits_turn else MAX_IDLE_S))


@inline
def register_holder(agent: KernelRecord, zone: KernelRecord, base_m: float) -> None:
    """Record that `agent` holds `zone`, on the lane that starts at arc length `base_m`."""
    zone.reservation_order = min(
        zone.reservation_order,
        0 if base_m + zone.start_m < agent.priority_until_m else agent.reservation_order,
    )
    clear_m = base_m + zone.end_m - agent.s_m + compute_half_length_m(agent)
    late_s = MAX_IDLE_S * (agent.awaits_turn and agent.idle_s > 0)
    zone.clearing_time_s = max(
        zone.clearing_time_s,
        FAR_M if _is_blocked(agent) else late_s + estimate_travel_time_s(agent, clear_m),
    )
    zone.holder_count += 1
    zone.holder_id = agent.id


@subroutine
def announce_agent(traffic: TrafficState, index: int) -> None:
    """Mark the zones that agent `index` holds, approaches, or has waited too long for.

    Also update its timers and `zone_entry_m`, and release reservations that it cannot use.
    """
    agent = traffic.agents[index]
    is_pedestrian, speed_mps = agent.motion_class == PEDESTRIAN, agent.speed_mps
    front_m = agent.s_m + compute_half_length_m(agent)
    rear_m = agent.s_m - compute_half_length_m(agent)
    agent.idle_s = agent.idle_s + traffic.step[0].dt_s if speed_mps < STATIONARY_SPEED_MPS else 0.0
    awaits_turn = (
        agent.stop_m < agent.zone_entry_m and agent.stop_m < front_m + agent.free_distance_m
    )
    agent.idle_s *= awaits_turn or not agent.awaits_turn  # restart the timer when its turn comes
    agent.awaits_turn = awaits_turn
    releases = _is_blocked(agent) and not agent.in_junction and not agent.on_roundabout
    releases |= _is_blocked(agent) and agent.idle_s > JUNCTION_IDLE_FACTOR * MAX_IDLE_S
    if not is_pedestrian:
        if releases and agent.reserved_until_m > front_m + EPSILON_M:
            agent.reserved_until_m, agent.waited_s = front_m, agent.idle_s
        lane, agent.on_lane_m = locate_lane(traffic, agent, agent.s_m)
        agent.next_on_lane, traffic.first_on_lane[lane] = traffic.first_on_lane[lane], index
    until_m = max(
        front_m
        + (
            PEDESTRIAN_ANNOUNCE_RANGE_M
            if is_pedestrian
            else QUEUE_AT_LIGHT_M + SIGNAL_LOOKAHEAD_S * speed_mps
        ),
        agent.reserved_until_m,
    )
    approach_mps = WALKING_MPS if is_pedestrian else speed_mps
    junction_urgency_s = INSIDE_URGENCY_S * (
        (agent.in_junction or agent.on_roundabout) and agent.waited_s > 0
    )
    waited_s = (
        PEDESTRIAN_WAIT_WEIGHT * max(agent.waited_s, agent.idle_s)
        if is_pedestrian
        else agent.waited_s
    )
    agent.urgency_s = max(waited_s + junction_urgency_s, agent.inherited_urgency_s)
    agent.inherited_urgency_s = 0.0
    is_waiting = agent.waited_s > 0 and (agent.has_priority or agent.exit_blocked)
    claims_block = is_waiting and not agent.stalled and agent.urgency_s > MAX_YIELD_WAIT_S
    claimed_until_m = find_block_end_m(traffic, agent) if claims_block else -FAR_M
    agent.zone_entry_m, agent.at_red, agent.in_junction = FAR_M, False, False
    route_index, zone_index, base_m = find_next_zone(traffic, agent, 0, -1, 0.0, until_m)
    while zone_index >= 0:
        zone = traffic.zones[zone_index]
        start_m = base_m + zone.start_m
        ahead_m = start_m - front_m
        can_stop = not is_pedestrian and ahead_m > speed_mps**2 / (2 * AMBER_BRAKING_MPS2)
        if can_stop and must_stop_for_signal(traffic, agent, zone):
            agent.reserved_until_m = min(agent.reserved_until_m, start_m - EPSILON_M)
        if base_m + zone.end_m <= rear_m:
            pass
        elif start_m < agent.reserved_until_m:
            register_holder(agent, zone, base_m)
            agent.in_junction |= ahead_m < 0 and zone.paired_zone >= 0 and not zone.jaywalk
        else:
            agent.zone_entry_m = min(agent.zone_entry_m, start_m - EPSILON_M)
            agent.at_red |= must_stop_for_signal(traffic, agent, zone)
            is_approaching = (
                agent.has_priority and not agent.at_red and ahead_m < agent.free_distance_m
            )
            if (
                is_approaching
                and approach_mps > MIN_APPROACH_SPEED_MPS
                and ahead_m < ANNOUNCE_HORIZON_S * approach_mps
            ):
                zone.arrival_time_s = min(zone.arrival_time_s, ahead_m / approach_mps)
            # With its exit blocked, it first claims only the merges that compete for that exit.
            may_claim = agent.has_priority or zone.merge or agent.urgency_s > 2 * MAX_YIELD_WAIT_S
            if (
                start_m < claimed_until_m
                and may_claim
                and not traffic.lanes[agent.route[route_index]].jaywalk
            ):
                zone.reserved_urgency_s = max(zone.reserved_urgency_s, agent.urgency_s)
        route_index, zone_index, base_m = find_next_zone(
            traffic, agent, route_index, zone_index, base_m, until_m
        )


@inline
def reset_zone(zone: KernelRecord) -> None:
    """Reset the per-step fields of `zone` before agents announce themselves."""
    zone.holder_count, zone.holder_id, zone.reservation_order = 0, -1, NO_RESERVATION
    zone.arrival_time_s, zone.clearing_time_s, zone.reserved_urgency_s = FAR_M, 0.0, 0.0
