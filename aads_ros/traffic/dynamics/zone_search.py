"""Compiled search for the conflict zones, and blocks of zones, along a route."""

from aads_ros.kernels import inline, subroutine
from aads_ros.traffic.dynamics.spatial_hash import compute_radius_m
from aads_ros.traffic.records import (
    FAR_M,
    PEDESTRIAN,
    VEHICLE_SIZES_M,
    KernelRecord,
    TrafficState,
)

CAR_LENGTH_M = VEHICLE_SIZES_M[0][0]
QUEUE_GAP_M, QUEUE_REACH_M = 2.5, 40.0
EPSILON_M = 0.001  # keeps rounding from moving a zone's start across a mark set at that start
ZONE_SEARCH_MARGIN_M = 1.0
PEDESTRIAN_WAIT_MARGIN_M = 0.5


@inline
def compute_half_length_m(agent: KernelRecord) -> float:
    """Return the distance from `agent`'s center to its front; a pedestrian's radius."""
    return compute_radius_m(agent) if agent.motion_class == PEDESTRIAN else agent.length_m / 2


@inline
def find_next_zone(
    traffic: TrafficState,
    agent: KernelRecord,
    route_index: int,
    zone: int,
    base_m: float,
    until_m: float,
) -> tuple[int, int, float]:
    """Iterate over the zones of `agent`'s route up to `until_m`, starting from (0, -1, 0.0).

    Return the next (`route_index`, `zone`, `base_m`), where `base_m` is the arc length of the
    lane's start and `zone` is -1 at the end.
    """
    while route_index < agent.route_count and base_m < until_m + ZONE_SEARCH_MARGIN_M:
        lane = traffic.lanes[agent.route[route_index]]
        zone = lane.first_zone if zone < 0 else zone + 1
        if zone < lane.first_zone + lane.zone_count:
            return route_index, zone, base_m
        route_index, zone, base_m = route_index + 1, -1, base_m + lane.length_m
    return route_index, -1, base_m


@subroutine
def find_zone_entry_m(
    traffic: TrafficState, agent: KernelRecord, until_m: float, junctions_only: bool
) -> float:
    """Return the start of `agent`'s first unreserved zone before `until_m`, or `FAR_M`.

    With `junctions_only`, use the first zone that is not a jaywalk, reserved or not.
    """
    rear_m, zone_entry_m = agent.s_m - compute_half_length_m(agent), FAR_M
    route_index, zone_index, base_m = find_next_zone(traffic, agent, 0, -1, 0.0, until_m)
    while zone_index >= 0:
        zone = traffic.zones[zone_index]
        is_relevant = (
            not zone.jaywalk if junctions_only else base_m + zone.start_m >= agent.reserved_until_m
        )
        if is_relevant and base_m + zone.end_m > rear_m:
            zone_entry_m = min(zone_entry_m, base_m + zone.start_m - EPSILON_M)
        route_index, zone_index, base_m = find_next_zone(
            traffic, agent, route_index, zone_index, base_m, min(until_m, zone_entry_m)
        )
    return zone_entry_m


@subroutine
def find_block_end_m(traffic: TrafficState, agent: KernelRecord) -> float:
    """Return the end of the block that starts at `agent.zone_entry_m`.

    Gaps too short for a car do not end it, since vehicles behind may hold the zones beyond them.
    """
    end_m, min_gap_m = agent.zone_entry_m, max(agent.length_m, CAR_LENGTH_M) + QUEUE_GAP_M
    if agent.motion_class == PEDESTRIAN:
        min_gap_m = 2 * compute_half_length_m(agent) + PEDESTRIAN_WAIT_MARGIN_M
    route_index, zone_index, base_m = find_next_zone(traffic, agent, 0, -1, 0.0, end_m + min_gap_m)
    while zone_index >= 0:
        zone = traffic.zones[zone_index]
        if base_m + zone.start_m < end_m + min_gap_m:
            end_m = max(end_m, base_m + zone.end_m)
        route_index, zone_index, base_m = find_next_zone(
            traffic, agent, route_index, zone_index, base_m, end_m + min_gap_m
        )
    return end_m
