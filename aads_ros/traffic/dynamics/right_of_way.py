"""Compiled, serial reservation of conflict zones.

Zones too close together to wait between form a block. An agent reserves a whole block or none of
it, and only if it fits beyond the block. It enters no zone before the agents with earlier
reservations have left the paired zone, so waits cannot form a cycle.
"""

from aads_ros.kernels import inline, subroutine
from aads_ros.traffic.dynamics.idm import AMBER_BRAKING_MPS2, GENTLE_BRAKING_MPS2, MAX_BRAKING_MPS2
from aads_ros.traffic.dynamics.roundabouts import (
    can_enter_roundabout,
    enter_roundabout,
    find_roundabout,
)
from aads_ros.traffic.dynamics.routes import interpolate_center_line, replan_route
from aads_ros.traffic.dynamics.spatial_hash import compute_signed_distance
from aads_ros.traffic.dynamics.zone_occupancy import (
    ACCEPTED_GAP_S,
    MAX_YIELD_WAIT_S,
    MIN_APPROACH_SPEED_MPS,
    QUEUE_AT_LIGHT_M,
    STATIONARY_SPEED_MPS,
    estimate_travel_time_s,
    must_stop_for_signal,
    register_holder,
)
from aads_ros.traffic.dynamics.zone_search import (
    QUEUE_GAP_M,
    QUEUE_REACH_M,
    compute_half_length_m,
    find_block_end_m,
    find_next_zone,
    find_zone_entry_m,
)
from aads_ros.traffic.records import (
    CLAIM,
    FAR_M,
    FORECAST,
    PEDESTRIAN,
    KernelRecord,
    TrafficState,
)

CLEARING_TOLERANCE_S = 1.5  # earlier holders may clear a zone this long after an agent arrives
TOLERANCE_PER_WAIT = 0.5  # that tolerance grows by this fraction of the agent's wait
URGENCY_TOLERANCE_S = 2.0  # covers the urgency lost when it is inherited along a queue
MAX_ESCAPE_WAIT_S = 1.5
REROUTE_TICKS = 50
MAX_QUEUE_SIZE = 64
QUEUE_PREDICTION_S = 8.0
CLAIM_RANGE_M = 20.0
FOLLOWING_COS = 0.95
CLAIM_MARGIN_M = 0.2
CLAIM_SAMPLE_STEP_M = 1.5
OVERRUN_TOLERANCE_M = 0.5
STOP_SIGN_RANGE_M = 2.0
PEDESTRIAN_REQUEST_MARGIN_M = 1.0
VEHICLE_REQUEST_MARGIN_M = 3.0
MERGING_VEHICLE_GAP_COUNT = 3
REPLAN_WAIT_FACTOR = 1.5
REPLAN_SPEED_MPS = 0.1


@subroutine
def _is_exit_clear(traffic: TrafficState, index: int, required_m: float, end_m: float) -> bool:
    """Return whether the queue ahead of agent `index` will stay beyond `required_m`.

    `end_m` is the end of the block. The queued vehicles inherit the agent's urgency, so that its
    claim does not block them.
    """
    agent = traffic.agents[index]
    queue, count, base_m = traffic.queue, 0, 0.0
    for route_index in range(agent.route_count):
        other_index = (
            traffic.first_on_lane[agent.route[route_index]]
            if base_m < required_m + QUEUE_REACH_M
            else -1
        )
        while other_index >= 0 and count < MAX_QUEUE_SIZE:
            other = traffic.agents[other_index]
            at_m = base_m + other.on_lane_m
            if other_index != index and agent.s_m < at_m < required_m + QUEUE_REACH_M:
                free_m = other.zone_entry_m - other.s_m - other.length_m / 2
                if (
                    agent.urgency_s > 2 * MAX_YIELD_WAIT_S
                    and other.speed_mps > MIN_APPROACH_SPEED_MPS
                ):
                    free_m = max(free_m, other.free_distance_m)  # assume that it keeps moving
                if at_m > end_m:
                    free_m = min(
                        free_m, other.free_distance_m, QUEUE_PREDICTION_S * other.speed_mps
                    )
                queue[count, 0], queue[count, 1] = at_m, other.length_m + QUEUE_GAP_M
                queue[count, 2] = at_m + max(free_m, 0.0) - other.length_m / 2
                other.inherited_urgency_s = max(
                    other.inherited_urgency_s, agent.urgency_s - traffic.step[0].dt_s
                )
                count += 1
            other_index = other.next_on_lane
        base_m += traffic.lanes[agent.route[route_index]].length_m
    for head in range(count):
        rear_m = queue[head, 2]
        for behind in range(count):
            rear_m -= queue[behind, 1] if queue[behind, 0] < queue[head, 0] else 0.0
        if rear_m < required_m:
            return False
    return agent.s_m + agent.length_m / 2 + agent.free_distance_m >= required_m


@subroutine
def _is_claimed_externally(traffic: TrafficState, agent: KernelRecord, end_m: float) -> bool:
    """Return whether an external agent's path crosses `agent`'s block, which ends at `end_m`."""
    s_m = agent.zone_entry_m
    while s_m < end_m and not agent.in_claim:
        x, y, cos, sin, _ = interpolate_center_line(traffic, agent, s_m)
        for body_index in range(traffic.step[0].first_external, traffic.step[0].body_end):
            body = traffic.bodies[body_index]
            if body.kind in (FORECAST, CLAIM) and abs(body.x - x) + abs(body.y - y) < CLAIM_RANGE_M:
                follows = (
                    agent.motion_class != PEDESTRIAN
                    and body.cos * cos + body.sin * sin > FOLLOWING_COS
                )
                if (
                    not follows
                    and compute_signed_distance(x, y, body)[0] < agent.width_m / 2 + CLAIM_MARGIN_M
                ):
                    return True
        s_m += CLAIM_SAMPLE_STEP_M
    return False


@inline
def _is_held_by_others(agent: KernelRecord, paired_zone: KernelRecord) -> bool:
    """Return whether any agent other than `agent` holds `paired_zone`."""
    return paired_zone.holder_count > (1 if paired_zone.holder_id == agent.id else 0)


@subroutine
def _evaluate_block(
    traffic: TrafficState, agent: KernelRecord, end_m: float
) -> tuple[bool, bool, bool, int]:
    """Evaluate `agent`'s block, which ends at `end_m`.

    Return whether signals allow entry, whether stop signs do, whether other agents do, and how many
    vehicles, `agent` included, need space beyond the block.
    """
    front_m, speed_mps = agent.s_m + compute_half_length_m(agent), agent.speed_mps
    overrides_yield = agent.urgency_s > MAX_YIELD_WAIT_S or agent.escape_speed_mps > 0
    green, allowed, free, junction, merging, agent.stalled = True, True, True, False, 0, False
    route_index, zone_index, base_m = find_next_zone(traffic, agent, 0, -1, 0.0, end_m)
    while zone_index >= 0:
        zone = traffic.zones[zone_index]
        ahead_m = base_m + zone.start_m - front_m
        if agent.zone_entry_m <= base_m + zone.start_m < end_m:
            junction |= not zone.jaywalk
            if zone.paired_zone >= 0:
                paired_zone = traffic.zones[zone.paired_zone]
                if _is_held_by_others(agent, paired_zone):
                    agent.stalled |= (
                        paired_zone.clearing_time_s == FAR_M
                    )  # this agent's claim may block it
                    late_s = paired_zone.clearing_time_s - estimate_travel_time_s(agent, ahead_m)
                    free &= (
                        late_s < CLEARING_TOLERANCE_S + TOLERANCE_PER_WAIT * agent.waited_s
                        and agent.motion_class != PEDESTRIAN
                    )
                    merging += paired_zone.holder_count if zone.merge else 0
                free &= paired_zone.reserved_urgency_s <= agent.urgency_s + URGENCY_TOLERANCE_S
                if zone.yields and (agent.motion_class == PEDESTRIAN or not overrides_yield):
                    through_m = base_m + zone.end_m - front_m + agent.length_m
                    free &= (
                        paired_zone.arrival_time_s
                        > estimate_travel_time_s(agent, through_m) + ACCEPTED_GAP_S
                    )
            elif zone.signal >= 0:
                too_late = ahead_m < speed_mps**2 / (2 * AMBER_BRAKING_MPS2) - OVERRUN_TOLERANCE_M
                green &= too_late or not must_stop_for_signal(traffic, agent, zone)
            else:
                allowed &= overrides_yield or (
                    speed_mps < STATIONARY_SPEED_MPS
                    and agent.zone_entry_m - front_m < STOP_SIGN_RANGE_M
                )
        route_index, zone_index, base_m = find_next_zone(
            traffic, agent, route_index, zone_index, base_m, end_m
        )
    return green, allowed, free, int(junction and agent.motion_class != PEDESTRIAN) + merging


@subroutine
def _reserve_block(
    traffic: TrafficState, agent: KernelRecord, end_m: float, goes_first: bool
) -> None:
    """Reserve the block up to `end_m` for `agent`; with `goes_first`, ahead of all
    other holders.
    """
    step = traffic.step[0]
    step.reservation_count += 1
    agent.priority_until_m = end_m if goes_first else agent.zone_entry_m
    agent.reserved_until_m, agent.reservation_order = end_m, step.reservation_count
    agent.waited_s, agent.idle_s, agent.has_priority = 0.0, 0.0, True
    route_index, zone_index, base_m = find_next_zone(traffic, agent, 0, -1, 0.0, end_m)
    while zone_index >= 0:
        if agent.zone_entry_m <= base_m + traffic.zones[zone_index].start_m < end_m:
            register_holder(agent, traffic.zones[zone_index], base_m)
        route_index, zone_index, base_m = find_next_zone(
            traffic, agent, route_index, zone_index, base_m, end_m
        )
    agent.zone_entry_m = find_zone_entry_m(traffic, agent, end_m + QUEUE_AT_LIGHT_M, False)


@subroutine
def _find_wait_position_m(traffic: TrafficState, agent: KernelRecord) -> float:
    """Return the start of `agent`'s first reserved zone with an earlier holder, or `FAR_M`."""
    front_m, wait_m = agent.s_m + compute_half_length_m(agent), FAR_M
    route_index, zone_index, base_m = find_next_zone(
        traffic, agent, 0, -1, 0.0, agent.reserved_until_m
    )
    while zone_index >= 0:
        zone = traffic.zones[zone_index]
        start_m = base_m + zone.start_m
        if (
            zone.paired_zone >= 0
            and max(agent.priority_until_m, front_m - OVERRUN_TOLERANCE_M)
            <= start_m
            < agent.reserved_until_m
        ):
            paired_zone = traffic.zones[zone.paired_zone]
            if paired_zone.reservation_order < agent.reservation_order and _is_held_by_others(
                agent, paired_zone
            ):
                wait_m = min(wait_m, start_m)
        route_index, zone_index, base_m = find_next_zone(
            traffic, agent, route_index, zone_index, base_m, agent.reserved_until_m
        )
    return wait_m


@subroutine
def request_reservation(traffic: TrafficState, index: int) -> None:
    """Reserve the next block for agent `index` if it is near and may enter, or cannot stop.

    Otherwise count its wait, and replan its route if the exit stays blocked. Sets `stop_m`.
    """
    agent, step = traffic.agents[index], traffic.step[0]
    speed_mps, is_pedestrian = agent.speed_mps, agent.motion_class == PEDESTRIAN
    ahead_m = agent.zone_entry_m - agent.s_m - compute_half_length_m(agent)
    agent.stop_m = min(agent.zone_entry_m, _find_wait_position_m(traffic, agent))
    agent.exit_blocked = False
    agent.awaited_roundabout = -1
    request_range_m = (
        speed_mps**2 / (2 * GENTLE_BRAKING_MPS2)
        + speed_mps
        + (PEDESTRIAN_REQUEST_MARGIN_M if is_pedestrian else VEHICLE_REQUEST_MARGIN_M)
    )
    if ahead_m > request_range_m or agent.stop_m < agent.zone_entry_m:
        agent.has_priority, agent.waited_s = True, 0.0
        return
    end_m = find_block_end_m(traffic, agent)
    green, allowed, free, vehicle_count = _evaluate_block(traffic, agent, end_m)
    required_m = (
        end_m
        + agent.length_m
        + QUEUE_GAP_M
        + (vehicle_count - 1) * MERGING_VEHICLE_GAP_COUNT * QUEUE_GAP_M
    )
    allowed = green and allowed and not _is_claimed_externally(traffic, agent, end_m)
    agent.exit_blocked = (
        allowed and vehicle_count > 0 and not _is_exit_clear(traffic, index, required_m, end_m)
    )
    agent.has_priority = allowed and not agent.exit_blocked
    roundabout = -1 if agent.on_roundabout else find_roundabout(traffic, agent, end_m)
    if roundabout >= 0 and agent.has_priority:
        agent.awaited_roundabout = roundabout
        agent.has_priority = can_enter_roundabout(traffic.roundabouts[roundabout], agent)
    # With the ego behind it, it precedes agents that must wait for the ego anyway.
    is_escaping = (
        agent.escape_speed_mps > 0 and agent.waited_s > MAX_ESCAPE_WAIT_S and not is_pedestrian
    )
    if (agent.has_priority and (free or is_escaping)) or ahead_m < speed_mps**2 / (
        2 * MAX_BRAKING_MPS2
    ) - OVERRUN_TOLERANCE_M:
        if roundabout >= 0:
            enter_roundabout(traffic.roundabouts[roundabout], agent)
        _reserve_block(traffic, agent, end_m, ahead_m < -OVERRUN_TOLERANCE_M or is_escaping)
        agent.stop_m = min(agent.zone_entry_m, _find_wait_position_m(traffic, agent))
    elif green:
        agent.waited_s += step.dt_s
        should_replan = (
            agent.exit_blocked
            and agent.waited_s > REPLAN_WAIT_FACTOR * MAX_YIELD_WAIT_S
            and speed_mps < REPLAN_SPEED_MPS
        )
        if should_replan and step.is_new_tick and not step.tick % REROUTE_TICKS:
            replan_route(traffic, agent)
            agent.stop_m = min(agent.stop_m, agent.s_m + compute_half_length_m(agent))
