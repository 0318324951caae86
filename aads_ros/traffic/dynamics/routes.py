"""Compiled route selection, and conversions between a route's Frenet frame and the map."""

import math

from aads_ros.kernels import inline, sample_uniform, subroutine
from aads_ros.traffic.records import FAR_M, MAX_ROUTE_LANES, KernelRecord, TrafficState

MAX_PROJECTION_ITERATIONS = 5
PROJECTION_TOLERANCE_M = 0.3
HAIRPIN_COS = -0.5
CROSSING_COST, CIRCLING_COST = 0.3, 1.0  # subtracted from a uniform random score in [0, 1)
MIN_TANGENTIAL_SCALE = 0.3
MIN_PROJECTION_SCALE = 0.6
MAX_PROJECTION_SCALE = 2.0
EDGE_EXIT_MARGIN_M = 1.0
EGO_PATH_SCORE = 1.5
OPEN_LANE_SCORE = 4
THROUGH_LANE_SCORE = 2
REPLAN_MARGIN_M = 0.5
PASSED_LANE_MARGIN_M = 1.0


@inline
def locate_lane(traffic: TrafficState, agent: KernelRecord, s_m: float) -> tuple[int, float]:
    """Return the lane index at arc length `s_m` of `agent`'s route, and the arc length on that
    lane.
    """
    index = 0
    while index < agent.route_count - 1 and s_m > traffic.lanes[agent.route[index]].length_m:
        s_m -= traffic.lanes[agent.route[index]].length_m
        index += 1
    return agent.route[index], s_m


@inline
def get_lane_point(traffic: TrafficState, agent: KernelRecord, s_m: float) -> KernelRecord:
    """Return the POINT nearest to arc length `s_m` of `agent`'s route."""
    lane_index, along_m = locate_lane(traffic, agent, s_m)
    lane = traffic.lanes[lane_index]
    index = min(max(int(along_m / lane.step_m + 0.5), 0), lane.point_count - 1)
    return traffic.points[lane.first_point + index]


@subroutine
def interpolate_center_line(
    traffic: TrafficState, agent: KernelRecord, s_m: float
) -> tuple[float, float, float, float, float]:
    """Return x, y, the heading's cosine and sine, and the curvature (1/m) at arc length `s_m`.

    The route of `agent` is extrapolated straight beyond its ends.
    """
    lane_index, along_m = locate_lane(traffic, agent, s_m)
    lane = traffic.lanes[lane_index]
    index = min(max(int(along_m / lane.step_m), 0), lane.point_count - 2)
    a, b = traffic.points[lane.first_point + index], traffic.points[lane.first_point + index + 1]
    fraction = min(max(along_m / lane.step_m - index, 0.0), 1.0)
    cos, sin = a.cos + (b.cos - a.cos) * fraction, a.sin + (b.sin - a.sin) * fraction
    scale = 1.0 / math.sqrt(max(cos * cos + sin * sin, 1e-12))
    cos, sin = cos * scale, sin * scale
    beyond_m = along_m - (index + fraction) * lane.step_m
    bulge_m = (a.cos * b.sin - a.sin * b.cos) * lane.step_m * fraction * (1 - fraction) / 2
    x = a.x + (b.x - a.x) * fraction + beyond_m * cos + bulge_m * sin
    y = a.y + (b.y - a.y) * fraction + beyond_m * sin - bulge_m * cos
    return x, y, cos, sin, a.curvature + (b.curvature - a.curvature) * fraction


@inline
def compute_lateral_offset(agent: KernelRecord, s_m: float) -> tuple[float, float]:
    """Return `agent`'s planned offset to the left (m) at `s_m`, a smoothstep, and its slope."""
    fraction = min(max((s_m - agent.shift_start_m) / agent.shift_m, 0.0), 1.0)
    move_m = agent.left_m - agent.shift_from_m
    left_m = agent.shift_from_m + move_m * fraction * fraction * (3 - 2 * fraction)
    return left_m, 6 * move_m * fraction * (1 - fraction) / agent.shift_m


@subroutine
def compute_route_pose(
    traffic: TrafficState, agent: KernelRecord, s_m: float
) -> tuple[float, float, float, float, float]:
    """Return x, y and the heading's cosine and sine of `agent` at `s_m`, offset included.

    The fifth value is the distance traveled per metre of center line.
    """
    x, y, cos, sin, curvature = interpolate_center_line(traffic, agent, s_m)
    left_m, slope = compute_lateral_offset(agent, s_m)
    tangential = max(1 - curvature * left_m, MIN_TANGENTIAL_SCALE)
    stretch = math.sqrt(tangential * tangential + slope * slope)
    ahead, aside = tangential / stretch, slope / stretch
    return (
        x - left_m * sin,
        y + left_m * cos,
        ahead * cos - aside * sin,
        ahead * sin + aside * cos,
        stretch,
    )


@subroutine
def project_to_route(
    traffic: TrafficState, agent: KernelRecord, x: float, y: float, s_m: float
) -> tuple[float, float, float, float, float]:
    """Project (`x`, `y`) onto `agent`'s route by Newton iteration from the guess `s_m`.

    Return the arc length, the offset to the left (`FAR_M` without convergence), and the route's
    heading cosine, sine and curvature there.
    """
    for _ in range(MAX_PROJECTION_ITERATIONS):
        center_x, center_y, cos, sin, curvature = interpolate_center_line(traffic, agent, s_m)
        ahead_m = (x - center_x) * cos + (y - center_y) * sin
        left_m = (y - center_y) * cos - (x - center_x) * sin
        s_m += ahead_m / min(
            max(1 - curvature * left_m, MIN_PROJECTION_SCALE), MAX_PROJECTION_SCALE
        )
        if abs(ahead_m) < PROJECTION_TOLERANCE_M:
            return s_m, left_m, cos, sin, curvature
    return s_m, FAR_M, 1.0, 0.0, 0.0


@inline
def compute_route_length_m(traffic: TrafficState, agent: KernelRecord) -> float:
    """Return the total length of the lanes on `agent`'s route."""
    total_m = 0.0
    for index in range(agent.route_count):
        total_m += traffic.lanes[agent.route[index]].length_m
    return total_m


@inline
def compute_exit_m(traffic: TrafficState, agent: KernelRecord) -> float:
    """Return the arc length at which `agent` despawns.

    Inside the map, its front must not pass the end of its last lane.
    """
    last = traffic.lanes[agent.route[agent.route_count - 1]]
    at_edge = last.through_mask >> agent.fit_bit & 1 and not last.merges
    return compute_route_length_m(traffic, agent) - (
        EDGE_EXIT_MARGIN_M if at_edge else agent.length_m / 2
    )


@subroutine
def extend_route(traffic: TrafficState, agent: KernelRecord) -> None:
    """Fill `agent`'s route with random successor lanes that it fits, preferring open ones."""
    while agent.route_count < MAX_ROUTE_LANES:
        lane = traffic.lanes[agent.route[agent.route_count - 1]]
        best, best_score = -1, -FAR_M
        end = traffic.points[lane.first_point + lane.point_count - 1]
        for option in range(lane.successor_count):
            lane_index = traffic.successors[lane.first_successor + option]
            following = traffic.lanes[lane_index]
            score = sample_uniform(agent.noise_key + agent.turn_count, lane_index)
            score -= CROSSING_COST * (following.crossing and not following.jaywalk)
            entry = traffic.points[following.first_point]
            score -= CIRCLING_COST * (entry.cos * end.cos + entry.sin * end.sin < HAIRPIN_COS)
            for route_index in range(agent.route_count if lane.successor_count > 1 else 0):
                score -= CIRCLING_COST * (agent.route[route_index] == lane_index)
            score += EGO_PATH_SCORE * (agent.leads_ego and following.on_ego_path)
            score += OPEN_LANE_SCORE * (following.open_mask >> agent.fit_bit & 1)
            score += THROUGH_LANE_SCORE * (following.through_mask >> agent.fit_bit & 1)
            if following.fit_mask >> agent.fit_bit & 1 and score > best_score:
                best, best_score = lane_index, score
        if best < 0:
            return
        agent.route[agent.route_count] = best
        agent.route_count += 1
        agent.turn_count += 1


@subroutine
def start_route(traffic: TrafficState, agent: KernelRecord, lane: int, s_m: float) -> None:
    """Give `agent` a new route from arc length `s_m` of `lane`, and drop its reservations."""
    agent.route[0], agent.route_count, agent.s_m = lane, 1, s_m
    agent.reserved_until_m, agent.priority_until_m, agent.waited_s = -FAR_M, -FAR_M, 0.0
    agent.zone_entry_m = agent.stop_m = FAR_M
    extend_route(traffic, agent)


@subroutine
def replan_route(traffic: TrafficState, agent: KernelRecord) -> None:
    """Choose `agent`'s route again from the lane that holds its front."""
    base_m, lane_count = 0.0, 0
    while lane_count < agent.route_count and base_m < agent.s_m + agent.length_m / 2:
        base_m += traffic.lanes[agent.route[lane_count]].length_m
        lane_count += 1
    agent.route_count = max(lane_count, 1)
    agent.reserved_until_m = min(agent.reserved_until_m, base_m - REPLAN_MARGIN_M)
    extend_route(traffic, agent)


@inline
def drop_passed_lanes(traffic: TrafficState, agent: KernelRecord) -> None:
    """Remove the lanes that `agent`'s rear has left from its route, and rebase its arc lengths."""
    while agent.route_count > 1:
        length_m = traffic.lanes[agent.route[0]].length_m
        if agent.s_m - agent.length_m / 2 < length_m + PASSED_LANE_MARGIN_M:
            return
        agent.route_count -= 1
        for index in range(agent.route_count):
            agent.route[index] = agent.route[index + 1]
        agent.s_m -= length_m
        agent.reserved_until_m -= length_m
        agent.priority_until_m -= length_m
        agent.zone_entry_m -= length_m
        agent.stop_m -= length_m
        agent.shift_start_m -= length_m
        extend_route(traffic, agent)
