"""A two-level bounding volume hierarchy over a posed mesh, and the nearest hit in it.

A mesh's triangles are sorted once into leaves of neighbours. Each sweep poses the mesh and refits
each leaf's box. A ray tests `GROUP_SIZE` boxes, or one leaf's triangles, in one vector loop.
"""

from typing import NamedTuple

import numpy as np

from aads_ros.arrays import Float32Array, Int32Array, Int64Array, RecordArray
from aads_ros.kernels import (
    Integer,
    Kernel1D,
    KernelRecord,
    block_range,
    count_trailing_zeros,
    inline,
    run_per_block,
)
from aads_ros.raster.mesh_bank import MeshBank
from aads_ros.raster.spans import unsigned_range
from aads_ros.raster.vector_math import (
    F32,
    ONE,
    ZERO,
    Float3,
    cross_product,
    dot_product,
    transform_point,
)

LEAF_SIZE = 16  # triangles at most; a power of two
GROUP_SIZE = 32  # the bits of a mask
EDGE_TOLERANCE = F32(1e-4)  # barycentric, so that no ray passes between two triangles


class Leaves(NamedTuple):
    """The leaves of all agents in one sweep."""

    triangles: Int32Array  # from `sort_triangles`
    faces: Float32Array  # [leaf, 9, LEAF_SIZE]: a vertex and two edges, in the agent's frame
    boxes: Float32Array  # [6, leaf]: the lowest and the highest corner


class LocalRay(NamedTuple):
    """A ray in an agent's frame."""

    origin: Float3
    direction: Float3
    inverse_direction: Float3
    max_range_m: F32


@inline
def count_leaves(triangle_count: int) -> int:
    """Return the number of leaves, a power of two, of a mesh of `triangle_count` triangles."""
    leaf_count = GROUP_SIZE
    while leaf_count * LEAF_SIZE < triangle_count:
        leaf_count *= 2
    return leaf_count


def _compute_median_split_order(centers: Float32Array) -> Int64Array:
    """Return the order of `centers` [N, 3] in a k-d tree that splits at the longest side."""
    count, order, node_count = len(centers), np.arange(len(centers)), 1
    while node_count < min(count_leaves(count), count):
        starts = np.arange(node_count) * count // node_count
        nodes, points = np.searchsorted(starts, np.arange(count), "right") - 1, centers[order]
        sides = np.maximum.reduceat(points, starts) - np.minimum.reduceat(points, starts)
        order = order[np.lexsort((points[np.arange(count), sides.argmax(axis=1)[nodes]], nodes))]
        node_count *= 2
    return order


def sort_triangles(bank: MeshBank, mesh_ranges: RecordArray) -> Int32Array:
    """Return the triangles of `bank`, with those of each of `mesh_ranges` in leaf order."""
    triangles = bank.triangles.copy()
    for first_vertex, _, first, count, _ in mesh_ranges.ravel().tolist():
        mesh = triangles[first : first + count]
        centers = bank.vertices["xyz"][first_vertex + mesh].mean(axis=1)
        mesh[:] = mesh[_compute_median_split_order(centers)]
    return triangles


@inline
def get_first_triangle(target: KernelRecord, leaf: Integer) -> int:
    """Return the index of the first triangle in `leaf` of `target`."""
    return int(target.first_triangle + leaf * target.triangle_count // target.leaf_count)


@run_per_block(128)
@Kernel1D
def refit_leaves(
    index: int, bank: MeshBank, targets: RecordArray, agent_from_bone: Float32Array, leaves: Leaves
) -> None:
    """Pose the triangles of `targets[index]` by `agent_from_bone`, and fill its `leaves`."""
    target = targets[index]
    for leaf in block_range(target.leaf_count):
        faces = leaves.faces[target.first_leaf + leaf]
        box = leaves.boxes[:, target.first_leaf + leaf]
        for axis in range(3):
            box[axis], box[3 + axis] = F32(1e9), F32(-1e9)
        first = get_first_triangle(target, leaf)
        for slot in range(get_first_triangle(target, leaf + 1) - first):
            for corner in range(3):
                vertex = bank.vertices[target.first_vertex + leaves.triangles[first + slot, corner]]
                bone = agent_from_bone[index, vertex.bone]
                point = transform_point(bone, vertex.xyz[0], vertex.xyz[1], vertex.xyz[2])
                for axis in range(3):
                    value = point[axis]
                    faces[3 * corner + axis, slot] = value - faces[axis, slot] if corner else value
                    box[axis], box[3 + axis] = min(box[axis], value), max(box[3 + axis], value)


@inline
def encode_magnitude(value: F32) -> np.int32:
    """Return the bits of `abs(value)`. They sort as the floats do, and their maximum vectorises."""
    return np.int32(F32(abs(value)).view(np.int32))


@inline
def decode_magnitude(bits: Integer) -> F32:
    """Return the float whose `bits` came from `encode_magnitude`."""
    return F32(np.int32(bits).view(np.float32))


@inline
def set_mask_bit(mask: np.uint32, index: Integer, flag: bool | np.bool_) -> np.uint32:
    """Return `mask` with `flag` at the position of the unsigned `index` within its group."""
    return np.uint32(mask | np.uint32(flag) << (index & np.uint64(GROUP_SIZE - 1)))


@inline
def pop_lowest_bit(mask: np.uint32) -> tuple[int, np.uint32]:
    """Return the position of the lowest set bit of `mask`, and the mask without it."""
    return int(count_trailing_zeros(mask)), np.uint32(mask & (mask - np.uint32(1)))


@inline
def _intersect_slab(low: F32, high: F32, origin: F32, inverse: F32) -> tuple[F32, F32]:
    """Return where a ray from `origin` enters and leaves [`low`, `high`] along one axis."""
    a, b = (low - origin) * inverse, (high - origin) * inverse
    return min(a, b), max(a, b)


@inline
def intersects_box(
    low: Float3, high: Float3, origin: Float3, inverse: Float3, max_range_m: F32
) -> bool:
    """Return whether a ray enters the box `low` to `high` within `max_range_m` (slab method)."""
    x = _intersect_slab(low[0], high[0], origin[0], inverse[0])
    y = _intersect_slab(low[1], high[1], origin[1], inverse[1])
    z = _intersect_slab(low[2], high[2], origin[2], inverse[2])
    return bool(max(ZERO, x[0], y[0], z[0]) <= min(max_range_m, x[1], y[1], z[1]))


@inline
def get_column_vector(table: Float32Array, first_row: int, column: Integer) -> Float3:
    """Return three rows of `table` from `first_row` in `column`."""
    return table[first_row, column], table[first_row + 1, column], table[first_row + 2, column]


@inline
def intersect_triangle(
    faces: Float32Array, slot: Integer, origin: Float3, direction: Float3
) -> Float3:
    """Intersect a ray with the plane of triangle `slot` of `faces` (Moller-Trumbore).

    Returns the range, and the barycentric weights of the second and third vertex.
    """
    vertex = get_column_vector(faces, 0, slot)
    edge_b, edge_c = get_column_vector(faces, 3, slot), get_column_vector(faces, 6, slot)
    offset = (origin[0] - vertex[0], origin[1] - vertex[1], origin[2] - vertex[2])
    p, q = cross_product(direction, edge_c), cross_product(offset, edge_b)
    scale = ONE / dot_product(edge_b, p)
    return (
        dot_product(edge_c, q) * scale,
        dot_product(offset, p) * scale,
        dot_product(direction, q) * scale,
    )


@inline
def find_nearest_triangle(target: KernelRecord, leaves: Leaves, ray: LocalRay) -> tuple[int, int]:
    """Return the leaf, or -1, and the slot of the first triangle of `target` on `ray`."""
    origin, direction, inverse, max_range_m = ray
    boxes, nearest_leaf, slot_mask = leaves.boxes, -1, LEAF_SIZE - 1
    best = np.int32(encode_magnitude(max_range_m) & ~slot_mask)  # a range, above a slot
    for group in range(target.first_leaf, target.first_leaf + target.leaf_count, GROUP_SIZE):
        entered, max_range_m = np.uint32(0), decode_magnitude(best)
        for index in unsigned_range(group, min(group + GROUP_SIZE, boxes.shape[1])):
            low, high = get_column_vector(boxes, 0, index), get_column_vector(boxes, 3, index)
            is_entered = intersects_box(low, high, origin, inverse, max_range_m)
            entered = set_mask_bit(entered, index, is_entered)
        while entered:
            bit, entered = pop_lowest_bit(entered)
            leaf, previous, faces = group + bit, best, leaves.faces[group + bit]
            for slot in unsigned_range(0, faces.shape[1]):
                range_m, b, c = intersect_triangle(faces, slot, origin, direction)
                is_hit = (b >= -EDGE_TOLERANCE) & (c >= -EDGE_TOLERANCE)
                is_hit = is_hit & (b + c <= ONE + EDGE_TOLERANCE) & (range_m > 0)
                key = np.int32(encode_magnitude(range_m) & ~slot_mask | np.int32(slot))
                best = min(best, key if is_hit else previous)
            nearest_leaf = leaf if best < previous else nearest_leaf
    return nearest_leaf, int(best & slot_mask)
