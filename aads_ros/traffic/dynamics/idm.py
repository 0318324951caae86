"""The compiled Intelligent Driver Model (IDM), and the braking limits of vehicles."""

import math

from aads_ros.kernels import inline
from aads_ros.traffic.records import (
    CYCLIST,
    KernelRecord,
)

MAX_ACCELERATION_MPS2, CYCLIST_ACCELERATION_MPS2, COMFORTABLE_DECELERATION_MPS2 = 1.8, 1.0, 2.5
GENTLE_BRAKING_MPS2, AMBER_BRAKING_MPS2, MAX_BRAKING_MPS2 = 1.8, 3.0, 8.0
REACTION_S = 0.2
MIN_LOOKAHEAD_M = 18.0
LOOKAHEAD_TIME_S = 1.0
LOOKAHEAD_BRAKING_DIVISOR_MPS2 = 6
MIN_IDM_GAP_M = 0.01
STOPPING_MARGIN_M = 0.3
MIN_STEP_GAP_M = 0.05


@inline
def get_max_acceleration_mps2(agent: KernelRecord) -> float:
    """Return the IDM maximum acceleration of `agent`."""
    return CYCLIST_ACCELERATION_MPS2 if agent.motion_class == CYCLIST else MAX_ACCELERATION_MPS2


@inline
def compute_lookahead_m(agent: KernelRecord) -> float:
    """Return the perception range that lets `agent` stop comfortably."""
    return (
        MIN_LOOKAHEAD_M
        + agent.length_m / 2
        + agent.speed_mps * (LOOKAHEAD_TIME_S + agent.speed_mps / LOOKAHEAD_BRAKING_DIVISOR_MPS2)
    )


@inline
def compute_idm_acceleration_mps2(
    agent: KernelRecord, gap_m: float, lead_mps: float, standstill_m: float
) -> float:
    """Return the IDM interaction acceleration (Treiber, Hennecke and Helbing 2000).

    `agent` is `gap_m` behind a leader at `lead_mps`, and keeps `standstill_m` at rest.
    """
    speed_mps, max_mps2 = agent.speed_mps, get_max_acceleration_mps2(agent)
    closing_m = (
        speed_mps
        * (speed_mps - lead_mps)
        / (2 * math.sqrt(max_mps2 * COMFORTABLE_DECELERATION_MPS2))
    )
    desired_gap_m = standstill_m + max(speed_mps * agent.headway_s + closing_m, 0.0)
    return max(max_mps2 * (1 - (desired_gap_m / max(gap_m, MIN_IDM_GAP_M)) ** 2), -MAX_BRAKING_MPS2)


@inline
def compute_safe_speed_mps(gap_m: float, lead_mps: float, dt_s: float) -> float:
    """Return the highest speed that can stop within `gap_m` if a leader at `lead_mps` brakes fully.

    It also keeps the gap open during one step of `dt_s`.
    """
    reaction_mps, braking_gap_m = MAX_BRAKING_MPS2 * REACTION_S, max(gap_m - STOPPING_MARGIN_M, 0.0)
    stoppable_mps = (
        math.sqrt(reaction_mps**2 + lead_mps**2 + 2 * MAX_BRAKING_MPS2 * braking_gap_m)
        - reaction_mps
    )
    return min(stoppable_mps, max(gap_m - MIN_STEP_GAP_M, 0.0) / dt_s)
