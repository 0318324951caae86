"""Tracing LiDAR rays against the meshes of moving agents, each ray at its own time."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from aads_ros.arrays import Float32Array, Float64Array, Int32Array, RecordArray
from aads_ros.kernels import (
    DisjointKernel2D,
    Integer,
    KernelRecord,
    allocate_buffer,
    copy_to_buffer,
    get_current_device,
    inline,
    sample_normal,
)
from aads_ros.raster.actor_library import ActorLibrary, compute_local_poses
from aads_ros.raster.mesh_bank import MeshBank
from aads_ros.raster.spans import unsigned_range
from aads_ros.raster.texture_sampling import LANE_UNIT, extract_lane, locate_texel, sample_texture
from aads_ros.raster.tracing.leaves import (
    GROUP_SIZE,
    LEAF_SIZE,
    Leaves,
    LocalRay,
    decode_magnitude,
    encode_magnitude,
    find_nearest_triangle,
    get_column_vector,
    get_first_triangle,
    intersect_triangle,
    intersects_box,
    pop_lowest_bit,
    refit_leaves,
    set_mask_bit,
    sort_triangles,
)
from aads_ros.raster.tracing.targets import (
    CENTER,
    FIRST_TRACED_LOD,
    HALF_HEIGHT,
    RADIUS,
    SPEED,
    VELOCITY,
    TraceTargets,
    fill_targets,
)
from aads_ros.raster.vector_math import (
    F32,
    HALF,
    ONE,
    ZERO,
    Float3,
    clamp_unit,
    cross_product,
    dot_product,
    normalize_vector,
    rotate_vector,
)
from aads_ros.tracks.table import extrapolate_agents

PACKET_SIZE = GROUP_SIZE  # consecutive rays of one beam that the CPU culls together
REFLECTANCE_MIP_LEVEL = 2
SPECULAR_REFLECTANCE = F32(0.7)  # of a glossy surface that faces the sensor
MIN_PAINT_REFLECTANCE = F32(0.04)  # black paint at a slant still returns most rays
SPECKLE_DEVIATION, SPECKLE_CELLS = F32(0.4), F32(256)  # relative; across a texture


class RayBundle(NamedTuple):
    """The [R, C] rays of a sweep and their hits, in the axes of `map`."""

    origins: Float32Array  # [R, 3 C], because LLVM vectorises only a constant stride
    directions: Float32Array  # [R, 3 C]
    time_s: Float32Array  # [C], after the sweep's stamp
    range_m: Float32Array  # to the background, and then to the nearest hit
    agent_index: Int32Array  # this and the next two are written only where an agent is hit
    reflectance: Float32Array
    cos_incidence: Float32Array


class _RayPacket(NamedTuple):
    """A packet's middle ray, and how far its other rays deviate from that."""

    origin: Float3
    direction: Float3
    time_s: F32
    max_range_m: F32
    origin_spread_m: F32
    time_spread_s: F32
    direction_spread: F32
    vertical_spread: F32


@inline
def _sample_reflectance(
    bank: MeshBank,
    target: KernelRecord,
    triangle: Int32Array,
    weights: tuple[F32, F32],
    cosine: F32,
) -> F32:
    """Return the reflectance of `triangle` at barycentric `weights` and this `cosine` of incidence.

    Tinted parts follow the agent's colours, with a specular lobe and speckle.
    """
    first, mipmap = target.first_vertex, bank.mipmaps[target.actor_index, REFLECTANCE_MIP_LEVEL]
    a, b = bank.vertices[first + triangle[0]].uv, bank.vertices[first + triangle[1]].uv
    c, (weight_b, weight_c) = bank.vertices[first + triangle[2]].uv, weights
    u = clamp_unit(a[0] + (b[0] - a[0]) * weight_b + (c[0] - a[0]) * weight_c)
    v = clamp_unit(a[1] + (b[1] - a[1]) * weight_b + (c[1] - a[1]) * weight_c)
    x, y, width = u * F32(mipmap[1]) + HALF, v * F32(mipmap[2]) + HALF, mipmap[1] + 2
    texel, fractions = locate_texel(mipmap[0], width, x, y)
    even, odd = sample_texture(bank.texels, texel, width, fractions)
    tinting, gloss = extract_lane(even, 2) * LANE_UNIT, extract_lane(odd, 2) * LANE_UNIT
    base = extract_lane(odd, 3) * LANE_UNIT
    albedo, facing = target.albedos[bank.vertices[first + triangle[0]].tint], cosine * cosine
    glossy = albedo + SPECULAR_REFLECTANCE * facing * facing * facing
    matte = HALF + np.sqrt(albedo)
    cell = np.int32(u * SPECKLE_CELLS) + np.int32(SPECKLE_CELLS) * np.int32(v * SPECKLE_CELLS)
    speckle = ONE + SPECKLE_DEVIATION * sample_normal(target.variant, int(cell))
    tinted = (matte + gloss * (glossy - matte)) * speckle
    return F32(max(base * (ONE + tinting * (tinted - ONE)), min(base, MIN_PAINT_REFLECTANCE)))


@inline
def _get_vector(table: Float32Array, row: int, column: Integer) -> Float3:
    """Return the vector at `row` and `column` of `table` [R, 3 C]."""
    first, one = np.uint64(3) * np.uint64(column), np.uint64(1)
    return table[row, first], table[row, first + one], table[row, first + one + one]


@inline
def _transform_ray(target: KernelRecord, rays: RayBundle, row: int, column: Integer) -> LocalRay:
    """Return the ray at `row` and `column` in the frame that `target` has at the ray's time."""
    time_s, (dx, dy, dz) = rays.time_s[column], _get_vector(rays.directions, row, column)
    start, position, velocity = (
        _get_vector(rays.origins, row, column),
        target.position,
        target.velocity,
    )
    x = start[0] - position[0] - velocity[0] * time_s
    y = start[1] - position[1] - velocity[1] * time_s
    z = start[2] - position[2] - velocity[2] * time_s
    half_yaw = HALF * target.yaw_rate * time_s  # small, so that it stands for its tangent
    scale = ONE / (ONE + half_yaw * half_yaw)
    cos, sin = scale + scale - ONE, (half_yaw + half_yaw) * scale
    origin = rotate_vector(target.agent_from_local, cos * x + sin * y, cos * y - sin * x, z)
    a, b, c = rotate_vector(target.agent_from_local, cos * dx + sin * dy, cos * dy - sin * dx, dz)
    return LocalRay(origin, (a, b, c), (ONE / a, ONE / b, ONE / c), rays.range_m[row, column])


@inline
def _enters_target(target: KernelRecord, rays: RayBundle, row: int, column: Integer) -> bool:
    """Return whether the ray at `row` and `column` enters the box of `target`."""
    origin, _, inverse, max_range_m = _transform_ray(target, rays, row, column)
    return intersects_box(target.low, target.high, origin, inverse, max_range_m)


@inline
def _trace_target(
    bank: MeshBank, target: KernelRecord, leaves: Leaves, rays: RayBundle, row: int, column: int
) -> None:
    """Store in `rays` the hit on `target` of the ray at `row` and `column`, if it is nearer."""
    ray = _transform_ray(target, rays, row, column)
    leaf, slot = find_nearest_triangle(target, leaves, ray)
    if leaf >= 0:
        faces = leaves.faces[leaf]
        range_m, weight_b, weight_c = intersect_triangle(faces, slot, ray.origin, ray.direction)
        edge_b, edge_c = get_column_vector(faces, 3, slot), get_column_vector(faces, 6, slot)
        nx, ny, nz = cross_product(edge_b, edge_c)
        triangle = leaves.triangles[get_first_triangle(target, leaf - target.first_leaf) + slot]
        rays.range_m[row, column], rays.agent_index[row, column] = range_m, target.agent_index
        cosine = abs(dot_product(normalize_vector(nx, ny, nz), ray.direction))
        rays.cos_incidence[row, column] = cosine
        reflectance = _sample_reflectance(bank, target, triangle, (weight_b, weight_c), cosine)
        rays.reflectance[row, column] = reflectance


@inline
def _bound_packet(rays: RayBundle, row: int, first: int, end: int) -> _RayPacket:
    """Return the packet of the `rays` of `row` from column `first` to `end`."""
    middle = (first + end) // 2
    axis, start = _get_vector(rays.directions, row, middle), _get_vector(rays.origins, row, middle)
    time_s = rays.time_s[middle]
    chord = climb = shift = delay = farthest = np.int32(0)
    for column in unsigned_range(first, end):
        direction = _get_vector(rays.directions, row, column)
        origin = _get_vector(rays.origins, row, column)
        deviation = (direction[0] - axis[0], direction[1] - axis[1], direction[2] - axis[2])
        offset = (origin[0] - start[0], origin[1] - start[1], origin[2] - start[2])
        chord = max(chord, encode_magnitude(dot_product(deviation, deviation)))
        shift = max(shift, encode_magnitude(dot_product(offset, offset)))
        climb = max(climb, encode_magnitude(deviation[2]))
        delay = max(delay, encode_magnitude(rays.time_s[column] - time_s))
        farthest = max(farthest, encode_magnitude(rays.range_m[row, column]))
    return _RayPacket(
        origin=start,
        direction=axis,
        time_s=time_s,
        max_range_m=decode_magnitude(farthest),
        origin_spread_m=np.sqrt(decode_magnitude(shift)),
        time_spread_s=decode_magnitude(delay),
        direction_spread=np.sqrt(decode_magnitude(chord)),
        vertical_spread=decode_magnitude(climb),
    )


@inline
def _may_hit_target(bounds: Float32Array, index: int, packet: _RayPacket) -> np.bool_:
    """Return whether a ray of `packet` may pass the sphere and slab at `index` of `bounds`."""
    start, direction, time_s = packet.origin, packet.direction, packet.time_s
    x, y, z = get_column_vector(bounds, CENTER, index)
    a, b, c = get_column_vector(bounds, VELOCITY, index)
    offset = (start[0] - x - a * time_s, start[1] - y - b * time_s, start[2] - z - c * time_s)
    along, distance_squared = (
        max(ZERO, -dot_product(offset, direction)),
        dot_product(offset, offset),
    )
    margin = packet.origin_spread_m + bounds[SPEED, index] * packet.time_spread_s
    radius = bounds[RADIUS, index] + margin
    radius += (np.sqrt(distance_squared) + radius) * packet.direction_spread
    half_height = bounds[HALF_HEIGHT, index] + margin + (along + radius) * packet.vertical_spread
    is_in_sphere = distance_squared - along * along <= radius * radius
    is_in_slab = abs(offset[2] + direction[2] * along) <= half_height + abs(direction[2]) * radius
    return is_in_sphere & (along - radius <= packet.max_range_m) & is_in_slab


@DisjointKernel2D
def _trace_packet(
    row: int,
    packet_index: int,
    bank: MeshBank,
    targets: TraceTargets,
    leaves: Leaves,
    rays: RayBundle,
) -> None:
    """Trace `PACKET_SIZE` `rays` of `row` against the `targets` that they may hit (CPU)."""
    first = max(packet_index * PACKET_SIZE, 0)
    end = min(first + PACKET_SIZE, len(rays.time_s))
    packet, bounds = _bound_packet(rays, row, first, end), targets.bounds
    for group in range(0, len(targets.records), GROUP_SIZE):
        candidates = np.uint32(0)
        for index in unsigned_range(group, min(group + GROUP_SIZE, bounds.shape[1])):
            candidates = set_mask_bit(candidates, index, _may_hit_target(bounds, index, packet))
        while candidates:
            bit, candidates = pop_lowest_bit(candidates)
            target, entered = targets.records[group + bit], np.uint32(0)
            for column in unsigned_range(first, end):
                entered = set_mask_bit(entered, column, _enters_target(target, rays, row, column))
            while entered:
                bit, entered = pop_lowest_bit(entered)
                _trace_target(bank, target, leaves, rays, row, first + bit)


@DisjointKernel2D
def _trace_ray(
    row: int, column: int, bank: MeshBank, targets: RecordArray, leaves: Leaves, rays: RayBundle
) -> None:
    """Trace the one of `rays` at `row` and `column` against all `targets` (GPU)."""
    for index in range(len(targets)):
        if _enters_target(targets[index], rays, row, column):
            _trace_target(bank, targets[index], leaves, rays, row, column)


@lru_cache(maxsize=4)
def _sort_traced_triangles(library: ActorLibrary) -> Int32Array:
    """Return `sort_triangles` for the levels of detail of `library` that are traced."""
    bank, mesh_ranges = library.packed_meshes
    return sort_triangles(bank, mesh_ranges[:, FIRST_TRACED_LOD:])


class AgentTracer:
    """Traces rays against agents."""

    def __init__(self, library: ActorLibrary) -> None:
        """Load the meshes of `library` to the current device."""
        self._library, self._bank = library, library.load_mesh_bank()
        self._triangles = copy_to_buffer(_sort_traced_triangles(library))

    def trace_agents(
        self, agents: RecordArray, stamp_ns: int, center: Float64Array, rays: RayBundle
    ) -> None:
        """Store in `rays` their hits on `agents`, except those that are `background`.

        The rays' origins are relative to `center` in `map`, and their times to `stamp_ns`.
        """
        indices = np.flatnonzero(~agents["background"] & (agents["size"] > 0).all(axis=1))
        if not len(indices):
            return
        indices = indices[np.square(agents["position"][indices] - center).sum(axis=1).argsort()]
        library, agents = self._library, extrapolate_agents(agents.take(indices), stamp_ns)
        posed, poses = library.pose_actors(agents), compute_local_poses(agents, center)
        targets, mesh_ranges = TraceTargets.from_count(len(agents)), library.packed_meshes[1]
        leaf_count = fill_targets(
            agents, indices, posed, poses, mesh_ranges, library.palettes, targets
        )
        leaves = Leaves(
            triangles=self._triangles,
            faces=allocate_buffer((leaf_count, 9, LEAF_SIZE), np.float32, zeroed=True),
            boxes=allocate_buffer((6, leaf_count), np.float32),
        )
        refit_leaves(len(agents), self._bank, targets.records, posed.agent_from_bone, leaves)
        row_count, column_count = rays.range_m.shape
        if get_current_device():
            _trace_ray((row_count, column_count), self._bank, targets.records, leaves, rays)
        else:
            packet_count = -(-column_count // PACKET_SIZE)
            _trace_packet((row_count, packet_count), self._bank, targets, leaves, rays)
