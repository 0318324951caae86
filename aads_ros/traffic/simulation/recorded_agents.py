"""Conversion of recorded agent states into free agents on the nearest lanes."""

import numpy as np
from scipy.spatial import cKDTree

from aads_ros.arrays import BoolArray, RecordArray
from aads_ros.maps.polyline import make_forward_vectors, make_left_vectors
from aads_ros.tracks.classes import MotionClass
from aads_ros.traffic.lanes.network import LaneNetwork
from aads_ros.traffic.records import FIT_BITS
from aads_ros.traffic.simulation.spawn_points import HEADING_WEIGHT_M, embed_poses

RECORDED_SPEED_FACTOR, MEASURED_HEADWAY_RANGE_S, CLOSING_S_PER_MPS = 1.04, (0.2, 2.0), 0.1
MIN_CRUISE_MPS = 0.5
RECORDED_SPEED_OFFSET_MPS = 0.2
NEIGHBOR_COUNT = 24
SAME_LANE_OFFSET_M = 1.8
STANDSTILL_GAP_M = 2.0
MIN_HEADWAY_SPEED_MPS = 1.0
ON_LANE_M, NEAR_FOOTWAY_M = 3.0, 30.0
DRIFT_S = 2.0  # how long a recorded agent's lateral velocity is extrapolated
PEDESTRIAN_HEADING_WEIGHT_M = 0.5
MIN_SPARE_WIDTH_M = 0.1
HEADING_TOLERANCE_M = 2


def _infer_driving_parameters(free_agents: RecordArray) -> None:
    """Set the desired speeds and headways of `free_agents` from their initial speeds and gaps."""
    speed_mps, xy = free_agents["speed_mps"], np.column_stack([free_agents["x"], free_agents["y"]])
    moving = speed_mps > MIN_CRUISE_MPS
    free_agents["cruise_mps"][moving] = speed_mps[moving]
    vehicles = free_agents["motion_class"] == MotionClass.VEHICLE
    free_agents["recorded_speed_mps"] = vehicles * (
        speed_mps * RECORDED_SPEED_FACTOR + RECORDED_SPEED_OFFSET_MPS
    )
    near = cKDTree(xy).query(xy, np.arange(min(len(xy), NEIGHBOR_COUNT)) + 1)[1]
    offset = xy[near] - xy[:, None]
    ahead_m = (offset * make_forward_vectors(free_agents["yaw_rad"])[:, None]).sum(axis=2)
    in_line = (
        np.abs((offset * make_left_vectors(free_agents["yaw_rad"])[:, None]).sum(axis=2))
        < SAME_LANE_OFFSET_M
    )
    gaps_m = ahead_m - (free_agents["length_m"][near] + free_agents["length_m"][:, None]) / 2
    gaps_m = np.where(in_line & (ahead_m > 0), gaps_m, np.inf)
    lead_mps = np.take_along_axis(speed_mps[near], gaps_m.argmin(axis=1)[:, None], 1)[:, 0]
    headway_s = (gaps_m.min(axis=1) - STANDSTILL_GAP_M) / np.maximum(
        speed_mps, MIN_HEADWAY_SPEED_MPS
    )
    headway_s = (headway_s - CLOSING_S_PER_MPS * (speed_mps - lead_mps).clip(0)).clip(
        *MEASURED_HEADWAY_RANGE_S
    )
    free_agents["headway_s"] = headway_s


def initialize_from_recording(
    free_agents: RecordArray, agents: RecordArray, network: LaneNetwork
) -> tuple[RecordArray, BoolArray]:
    """Copy the states of the AGENT records `agents` into `free_agents`, on `network`'s lanes.

    Return those of `free_agents` that are near a lane, and their mask.
    """
    xy, velocity = agents["position"][:, :2], agents["velocity"][:, :2].astype(float)
    yaw_rad, is_on_lane = agents["rpy_rad"][:, 2].astype(float), np.zeros(len(agents), bool)
    point_indices = np.zeros(len(agents), int)
    for motion_class in MotionClass:
        usable = np.flatnonzero(
            network.lanes["fit_mask"][network.lane_indices] >> FIT_BITS[motion_class] & 1
        )
        selected = np.flatnonzero(free_agents["motion_class"] == motion_class)
        if len(usable) and len(selected):
            weight_m = (
                PEDESTRIAN_HEADING_WEIGHT_M
                if motion_class == MotionClass.PEDESTRIAN
                else HEADING_WEIGHT_M
            )
            lanes = embed_poses(network.xy[usable], network.yaw_rad[usable], weight_m)
            distance_m, nearest = cKDTree(lanes).query(
                embed_poses(xy[selected], yaw_rad[selected], weight_m)
            )
            point_indices[selected] = usable[nearest]
            is_on_lane[selected] = distance_m < (
                NEAR_FOOTWAY_M
                if motion_class == MotionClass.PEDESTRIAN
                else ON_LANE_M + HEADING_TOLERANCE_M
            )
    offset = xy - network.xy[point_indices]
    left_m = (offset * make_left_vectors(network.yaw_rad[point_indices])).sum(axis=1)
    is_pedestrian = free_agents["motion_class"] == MotionClass.PEDESTRIAN
    is_on_lane &= is_pedestrian | (np.abs(left_m) < ON_LANE_M)
    free_agents["route"][:, 0] = network.lane_indices[point_indices]
    free_agents["route_count"] = 1
    free_agents["s_m"] = network.s_m[point_indices] + (
        offset * make_forward_vectors(network.yaw_rad[point_indices])
    ).sum(axis=1)
    free_agents["left_m"] = free_agents["shift_from_m"] = left_m
    drift_m = DRIFT_S * (velocity * make_left_vectors(network.yaw_rad[point_indices])).sum(axis=1)
    spare_m = np.maximum(
        network.clearance_m[point_indices] - free_agents["width_m"] / 2, MIN_SPARE_WIDTH_M
    )
    free_agents["lateral_preference"] = ((left_m + drift_m) / spare_m).clip(-1, 1)
    free_agents["x"], free_agents["y"], free_agents["yaw_rad"], free_agents["id"] = (
        *xy.T,
        yaw_rad,
        agents["id"],
    )
    (free_agents["vx"], free_agents["vy"]) = velocity.T
    free_agents["speed_mps"] = np.hypot(*velocity.T)
    _infer_driving_parameters(free_agents)
    return free_agents[is_on_lane], is_on_lane
