"""The agents of one sweep as the ray tracer's kernels take them."""

from typing import NamedTuple

import numpy as np

from aads_ros.actors.model import HAIR
from aads_ros.arrays import Float32Array, Int64Array, RecordArray
from aads_ros.kernels import compiled
from aads_ros.raster.actor_library import PosedActors
from aads_ros.raster.tracing.leaves import GROUP_SIZE, count_leaves
from aads_ros.raster.vector_math import dot_product

FIRST_TRACED_LOD = 1
FINE_LOD_RANGE_M = 25.0  # beyond this the coarsest mesh is finer than the spacing of the rays
BOX_LOW, BOX_HIGH = (-0.51, -0.51, -0.02), (0.51, 0.51, 1.01)  # as fractions of an agent's size
# The rows of the culling table: the centre, motion and size of a bounding sphere and slab.
CENTER, VELOCITY, SPEED, RADIUS, HALF_HEIGHT, BOUND_ROW_COUNT = 0, 3, 6, 7, 8, 9
TRACE_TARGET = np.dtype(
    [
        *((name, "<i4") for name in ("agent_index", "actor_index", "first_vertex")),
        *((name, "<i4") for name in ("first_triangle", "triangle_count")),
        *((name, "<i4") for name in ("first_leaf", "leaf_count")),
        ("low", "<f4", 3),  # its box, in its own frame
        ("high", "<f4", 3),
        ("position", "<f4", 3),
        ("velocity", "<f4", 3),
        ("yaw_rate", "<f4"),
        ("agent_from_local", "<f4", (3, 3)),
        ("variant", "<i4"),
        ("albedos", "<f4", HAIR + 1),  # of each tint
    ],
    align=True,
)


class TraceTargets(NamedTuple):
    """N agents, the nearest first."""

    records: RecordArray  # TRACE_TARGET [N]
    bounds: Float32Array  # [BOUND_ROW_COUNT, N rounded up to `GROUP_SIZE`]

    @classmethod
    def from_count(cls, count: int) -> "TraceTargets":
        """Allocate `count` targets. The spare bounds are NaN, which no ray passes."""
        shape = (BOUND_ROW_COUNT, -(-count // GROUP_SIZE) * GROUP_SIZE)
        return cls(np.empty(count, TRACE_TARGET), np.full(shape, np.nan, np.float32))


@compiled
def fill_targets(
    agents: RecordArray,
    agent_indices: Int64Array,
    posed: PosedActors,
    local_from_agent: Float32Array,
    mesh_ranges: RecordArray,
    palettes: Float32Array,
    targets: TraceTargets,
) -> int:
    """Fill `targets` for `agents`, whose hits report `agent_indices`. Returns the leaf count."""
    bounds, leaf_count = targets.bounds, 0
    for index in range(len(agents)):
        agent, target, pose = agents[index], targets.records[index], local_from_agent[index]
        size, position, actor = agent.size, pose[:, 3], posed.actor_index[index]
        is_distant = dot_product(position, position) > FINE_LOD_RANGE_M**2
        mesh = mesh_ranges[actor, FIRST_TRACED_LOD + is_distant]
        target.agent_index, target.actor_index = agent_indices[index], actor
        target.first_vertex, target.first_triangle = mesh.first_vertex, mesh.first_triangle
        target.triangle_count = mesh.triangle_count
        target.first_leaf, target.leaf_count = leaf_count, count_leaves(mesh.triangle_count)
        leaf_count += target.leaf_count
        for axis in range(3):
            target.low[axis] = size[axis] * BOX_LOW[axis]
            target.high[axis] = size[axis] * BOX_HIGH[axis]
            target.position[axis], target.velocity[axis] = position[axis], agent.velocity[axis]
            for column in range(3):
                target.agent_from_local[axis, column] = pose[column, axis]
            bounds[CENTER + axis, index] = position[axis] + (axis == 2) * size[2] / 2
            bounds[VELOCITY + axis, index] = agent.velocity[axis]
        target.yaw_rate, target.variant = agent.yaw_rate, posed.variant[index]
        for tint in range(len(target.albedos)):
            color = palettes[posed.palette_index[index], tint]
            target.albedos[tint] = (color[0] + color[1] + color[2]) / 3
        tilt_rad = abs(agent.rpy_rad[0]) + abs(agent.rpy_rad[1])
        half_height, radius = size[2] / 2, np.hypot(size[0], size[1]) / 2
        bounds[SPEED, index] = np.sqrt(dot_product(agent.velocity, agent.velocity))
        bounds[RADIUS, index] = np.hypot(radius, half_height) + tilt_rad * half_height
        bounds[HALF_HEIGHT, index] = half_height + tilt_rad * radius
    return leaf_count
