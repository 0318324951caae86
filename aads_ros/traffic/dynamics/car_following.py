"""Compiled leader search and car following with the Intelligent Driver Model (IDM)."""

import math

from aads_ros.kernels import inline, subroutine
from aads_ros.traffic.dynamics.idm import (
    MAX_BRAKING_MPS2,
    compute_idm_acceleration_mps2,
    compute_lookahead_m,
    compute_safe_speed_mps,
    get_max_acceleration_mps2,
)
from aads_ros.traffic.dynamics.routes import (
    compute_exit_m,
    compute_lateral_offset,
    compute_route_pose,
    get_lane_point,
    project_to_route,
)
from aads_ros.traffic.dynamics.spatial_hash import (
    CellRange,
    compute_cell_range,
    compute_extents_m,
    compute_separation_m,
    find_next_body,
    get_box,
)
from aads_ros.traffic.lanes.network import MAX_CLEARANCE_M
from aads_ros.traffic.records import (
    CLAIM,
    DRIVING,
    EVICTED,
    FAR_M,
    FORECAST,
    REACTIVE,
    RESERVED,
    UNYIELDING,
    WALKING,
    KernelRecord,
    TrafficState,
)

STANDSTILL_GAP_M = 2.0
STEERING_GAP_M = 7.0  # kept behind an obstacle that may have to be passed
SIDE_GAP_M, CONTACT_MARGIN_M, SWEEP_STEP_M = 0.2, 0.12, 0.4
ONCOMING_GAP_M = 1.0
ALIGNED_COS = 0.7
UNSAFE_MPS2 = -FAR_M
APPROACH_TOLERANCE_M = 0.02
SAME_DIRECTION_COS = 0.9
LANE_SHIFT_MARGIN_M = 0.5
MIN_DIRECT_GAP_M = 1.0
SWEEP_END_MARGIN_M = 1.0
MIN_DIRECT_OVERLAP_M = 0.3
PARALLEL_COS = 0.98
SWEEP_START_MARGIN_M = 1.5
ESCAPE_GAIN_MPS2 = 2.0
ESCAPE_HEADWAY_S = 1.8
EXIT_ANTICIPATION_S = 0.2
STATIONARY_SPEED_MPS = 0.5
PASSING_STANDSTILL_GAP_M = 0.5
PASSING_HEAD_ON_MARGIN_M = 3.0
MIN_CLOSING_SPEED_MPS = 1.0
LOOK_BEHIND_M = 60.0
EXTRAPOLATION_ERROR_PER_M = 0.002
MAX_EXTRAPOLATION_ERROR_M = 2.0
OUTRUN_HEADWAY_S = 1.5
OUTRUN_TOLERANCE_MPS = 1.5
MIN_MERGE_GAP_M = 1.0
FOLLOWER_HEADWAY_S = 0.6


@inline
def _compute_search_cells(
    traffic: TrafficState, agent_body: KernelRecord, behind_m: float, ahead_m: float
) -> CellRange:
    """Return the hash cells from `behind_m` behind `agent_body` to `ahead_m` ahead of it."""
    center_m = (ahead_m - behind_m) / 2
    return compute_cell_range(
        traffic,
        agent_body.x + center_m * agent_body.cos,
        agent_body.y + center_m * agent_body.sin,
        center_m + behind_m,
    )


@subroutine
def _compute_swept_gap_m(
    traffic: TrafficState,
    agent: KernelRecord,
    agent_body: KernelRecord,
    body: KernelRecord,
    from_m: float,
    to_m: float,
) -> float:
    """Sweep `agent_body` along the route from `from_m` to `to_m`.

    Return the distance until it touches `body`, or approaches one that it touches already;
    otherwise `FAR_M`.
    """
    min_separation_m = min(
        CONTACT_MARGIN_M, compute_separation_m(get_box(agent_body), body) - APPROACH_TOLERANCE_M
    )
    s_m = max(from_m, agent.s_m + SWEEP_STEP_M)
    while s_m < to_m:
        x, y, cos, sin, _ = compute_route_pose(traffic, agent, s_m)
        if (
            compute_separation_m(
                (x, y, cos, sin, agent_body.half_length_m, agent_body.half_width_m), body
            )
            < min_separation_m
        ):
            return s_m - SWEEP_STEP_M - agent.s_m
        s_m += SWEEP_STEP_M
    return FAR_M


@inline
def _is_in_same_lane(
    traffic: TrafficState,
    agent: KernelRecord,
    body: KernelRecord,
    s_m: float,
    left_m: float,
    heading_cos: float,
) -> bool:
    """Return whether `agent` must stay behind the vehicle `body` at Frenet (`s_m`, `left_m`).

    However wide a lane is, its vehicles keep their order unless one is overtaking.
    """
    if (
        body.kind != DRIVING
        or agent.passing
        or heading_cos < SAME_DIRECTION_COS
        or abs(left_m) > MAX_CLEARANCE_M
    ):
        return False
    return abs(left_m) < get_lane_point(traffic, agent, s_m).clearance_m


@inline
def _compute_gap(
    traffic: TrafficState,
    agent: KernelRecord,
    agent_body: KernelRecord,
    body: KernelRecord,
    guess_m: float,
) -> tuple[float, bool, float, float]:
    """Measure `body`, about `guess_m` ahead, against `agent`'s route.

    Return the free distance before it or `FAR_M`, whether `agent` would collide with it rather than
    only stay behind it, its speed along the route, and the cosine of its heading to the route.
    """
    s_m, left_m, cos, sin, curvature = project_to_route(
        traffic, agent, body.x, body.y, agent.s_m + guess_m
    )
    along_m, across_m = compute_extents_m(body, cos, sin)
    lead_mps, heading_cos = body.vx * cos + body.vy * sin, body.cos * cos + body.sin * sin
    reach_m, width_m = along_m + agent_body.half_length_m, across_m + agent_body.half_width_m
    gap_m = s_m - reach_m - agent.s_m
    if left_m == FAR_M or s_m + along_m < agent.s_m:
        return FAR_M, False, 0.0, 0.0
    entry_left_m = compute_lateral_offset(agent, s_m - reach_m)[0]
    exit_left_m = compute_lateral_offset(agent, s_m + reach_m)[0]
    overhang_m = abs(curvature) * reach_m**2 / 2 + (
        LANE_SHIFT_MARGIN_M if entry_left_m != exit_left_m else 0.0
    )
    lateral_gap_m = (
        max(min(entry_left_m, exit_left_m) - left_m, left_m - max(entry_left_m, exit_left_m))
        - width_m
    )
    if (
        gap_m > MIN_DIRECT_GAP_M
        and abs(left_m - entry_left_m) < width_m - MIN_DIRECT_OVERLAP_M - overhang_m
        and abs(heading_cos) > PARALLEL_COS
    ):
        return gap_m, True, lead_mps, heading_cos
    if lateral_gap_m < SIDE_GAP_M + overhang_m:
        free_m = _compute_swept_gap_m(
            traffic,
            agent,
            agent_body,
            body,
            s_m - reach_m - SWEEP_START_MARGIN_M,
            s_m + reach_m + SWEEP_END_MARGIN_M,
        )
        if free_m < FAR_M:
            return free_m, True, lead_mps, heading_cos
    target_left_m = left_m + body.target_dy * cos - body.target_dx * sin
    cuts_in = target_left_m != left_m and abs(target_left_m - entry_left_m) < width_m + SIDE_GAP_M
    if gap_m > 0 and (cuts_in or _is_in_same_lane(traffic, agent, body, s_m, left_m, heading_cos)):
        return gap_m, False, lead_mps, heading_cos
    return FAR_M, False, 0.0, 0.0


@subroutine
def react_to_external_agents(traffic: TrafficState, index: int) -> None:
    """Update agent `index` if it is in an external agent's path.

    It gets `in_claim` and an `escape_speed_mps`, and is evicted if an unyielding agent touches it.
    """
    agent, agent_body = traffic.agents[index], traffic.bodies[index]
    agent.in_claim, agent.escape_speed_mps = False, 0.0
    if traffic.step[0].body_end == traffic.step[0].first_external:
        return
    cell_range = compute_cell_range(traffic, agent_body.x, agent_body.y, agent_body.half_length_m)
    body_index = find_next_body(traffic, cell_range, -1)
    while body_index >= 0:
        body = traffic.bodies[body_index]
        if (
            UNYIELDING <= body.kind < RESERVED
            and compute_separation_m(get_box(agent_body), body) < 0
        ):
            agent.in_claim = True
            if body.kind == UNYIELDING:
                agent.despawn_reason = EVICTED
            elif (
                body.kind == CLAIM
                and body.cos * agent_body.cos + body.sin * agent_body.sin > ALIGNED_COS
            ):
                margin_mps = ESCAPE_GAIN_MPS2 * max(ESCAPE_HEADWAY_S - body.arrival_time_s, 0.0)
                agent.escape_speed_mps = max(
                    agent.escape_speed_mps, math.hypot(body.vx, body.vy) + margin_mps
                )
        body_index = find_next_body(traffic, cell_range, body_index)


@subroutine
def find_leader(
    traffic: TrafficState, agent: KernelRecord, index: int
) -> tuple[float, float, float, float, int]:
    """Scan the route of `agent`, whose body is `index`.

    Return the IDM acceleration (m/s2), the safe speed (m/s), the free distance before any
    stationary body (m), the mean speed of the vehicles ahead or -1, and the index of the most
    restrictive body or -1.
    """
    agent_body = traffic.bodies[index]
    dt_s = traffic.step[0].dt_s
    lookahead_m = compute_lookahead_m(agent)
    follow_mps2, safe_mps, free_distance_m, leader = FAR_M, FAR_M, FAR_M, -1
    stream_speed_mps, stream_count = 0.0, 1e-9
    end_m = compute_exit_m(traffic, agent) - agent.s_m + EXIT_ANTICIPATION_S * agent.speed_mps
    cell_range = _compute_search_cells(traffic, agent_body, 0.0, lookahead_m)
    body_index = find_next_body(traffic, cell_range, -1)
    while body_index >= 0:
        body = traffic.bodies[body_index]
        dx, dy = body.x - agent_body.x, body.y - agent_body.y
        ahead_m, solid = dx * agent_body.cos + dy * agent_body.sin, body.kind < FORECAST
        is_relevant = solid or (body.kind != RESERVED and not agent.in_claim)
        if (
            body_index != index
            and is_relevant
            and ahead_m > -body.half_length_m
            and dx**2 + dy**2 < lookahead_m**2
        ):
            gap_m, collides, lead_mps, heading_cos = _compute_gap(
                traffic, agent, agent_body, body, ahead_m
            )
            if gap_m < end_m and (solid or gap_m > agent.speed_mps**2 / (2 * MAX_BRAKING_MPS2)):
                parked = (
                    body.kind in (REACTIVE, UNYIELDING) and abs(lead_mps) < STATIONARY_SPEED_MPS
                )
                head_on = heading_cos < -ALIGNED_COS and body.kind != WALKING
                head_on &= agent.reserved_until_m < agent.s_m
                standstill_m = STEERING_GAP_M if parked or head_on else STANDSTILL_GAP_M
                if lead_mps < 0:
                    gap_m *= max(agent.speed_mps, MIN_CLOSING_SPEED_MPS) / (
                        max(agent.speed_mps, MIN_CLOSING_SPEED_MPS) - lead_mps
                    )
                    lead_mps = 0.0
                if agent.passing:
                    standstill_m = (
                        STEERING_GAP_M + PASSING_HEAD_ON_MARGIN_M
                        if head_on
                        else PASSING_STANDSTILL_GAP_M
                    )
                desired_mps2 = compute_idm_acceleration_mps2(agent, gap_m, lead_mps, standstill_m)
                if desired_mps2 < follow_mps2:
                    follow_mps2, leader = desired_mps2, body_index
                if solid and collides:
                    safe_mps = min(safe_mps, compute_safe_speed_mps(gap_m, lead_mps, dt_s))
                if solid:
                    crosses = abs(heading_cos) < ALIGNED_COS and body.kind == DRIVING
                    stands = (
                        lead_mps < STATIONARY_SPEED_MPS and body.kind != WALKING and not crosses
                    )
                    free_distance_m = min(free_distance_m, gap_m if stands else FAR_M)
                if body.kind == DRIVING:
                    stream_speed_mps, stream_count = stream_speed_mps + lead_mps, stream_count + 1
        body_index = find_next_body(traffic, cell_range, body_index)
    return (
        follow_mps2,
        safe_mps,
        free_distance_m,
        stream_speed_mps / stream_count if stream_count >= 1 else -1.0,
        leader,
    )


@subroutine
def evaluate_lane_change(
    traffic: TrafficState,
    agent: KernelRecord,
    index: int,
    lookahead_m: float,
    max_braking_mps2: float,
) -> float:
    """Return the IDM acceleration of `agent` at its target offset, or `UNSAFE_MPS2`.

    It is unsafe if a body within `lookahead_m` is alongside or oncoming, or if anyone would have to
    brake harder than `max_braking_mps2`.
    """
    agent_body, speed_mps = traffic.bodies[index], agent.speed_mps
    best_mps2 = get_max_acceleration_mps2(agent)
    cell_range = _compute_search_cells(traffic, agent_body, LOOK_BEHIND_M, lookahead_m)
    body_index = find_next_body(traffic, cell_range, -1)
    while body_index >= 0:
        body, is_other = traffic.bodies[body_index], body_index != index
        body_index = find_next_body(traffic, cell_range, body_index)
        dx, dy = body.x - agent_body.x, body.y - agent_body.y
        ahead_m = dx * agent_body.cos + dy * agent_body.sin
        if not is_other or dx**2 + dy**2 > (lookahead_m if ahead_m > 0 else LOOK_BEHIND_M) ** 2:
            continue
        s_m, left_m, cos, sin, _ = project_to_route(
            traffic, agent, body.x, body.y, agent.s_m + ahead_m
        )
        along_m, across_m = compute_extents_m(body, cos, sin)
        target_left_m = left_m + body.target_dy * cos - body.target_dx * sin
        lateral_gap_m = max(
            min(left_m, target_left_m) - agent.left_m, agent.left_m - max(left_m, target_left_m)
        )
        # The route is extrapolated behind its first lane, so the lateral margin grows there.
        uncertainty_m = (
            EXTRAPOLATION_ERROR_PER_M * min(s_m, 0.0) ** 2
            if body.cos * cos + body.sin * sin > 0
            else 0.0
        )
        body_speed_mps, heading_cos = body.vx * cos + body.vy * sin, body.cos * cos + body.sin * sin
        beside_m = ONCOMING_GAP_M if agent.passing and heading_cos < 0 else SIDE_GAP_M
        clear = lateral_gap_m > across_m + agent_body.half_width_m + beside_m + min(
            uncertainty_m, MAX_EXTRAPOLATION_ERROR_M
        )
        if clear and not _is_in_same_lane(traffic, agent, body, s_m, left_m, heading_cos):
            continue
        gap_m = abs(s_m - agent.s_m) - along_m - agent_body.half_length_m
        if body.kind >= FORECAST:
            outruns = (
                body.kind != RESERVED
                and body.arrival_time_s > OUTRUN_HEADWAY_S
                and speed_mps > body_speed_mps - OUTRUN_TOLERANCE_MPS
            )
            if (gap_m < 0 and not outruns) or (s_m > agent.s_m and heading_cos < ALIGNED_COS):
                return UNSAFE_MPS2
        elif gap_m < MIN_MERGE_GAP_M or (
            s_m > agent.s_m and heading_cos < -ALIGNED_COS and body.kind != WALKING
        ):
            return UNSAFE_MPS2
        elif s_m > agent.s_m:
            desired_mps2 = compute_idm_acceleration_mps2(
                agent, gap_m, max(body_speed_mps, 0.0), STANDSTILL_GAP_M
            )
            best_mps2 = min(best_mps2, desired_mps2)
        elif body_speed_mps > 0:
            closing_m = max(body_speed_mps**2 - speed_mps**2, 0.0) / (2 * max_braking_mps2)
            if gap_m < MIN_MERGE_GAP_M + FOLLOWER_HEADWAY_S * body_speed_mps + closing_m:
                return UNSAFE_MPS2
    return best_mps2 if best_mps2 > -max_braking_mps2 else UNSAFE_MPS2
