"""Simple solids, and ray casting through a bounding volume hierarchy (BVH)."""

import math
from enum import IntEnum
from typing import Any, Protocol

import numpy as np

from aads_ros.arrays import Float64Array, RecordArray
from aads_ros.kernels import inline, subroutine

NEAR_M = 1e-4
LEAF_SIZE = 2


class SolidMaterial(IntEnum):
    """How a solid is textured."""

    TERRAIN = 0
    PAVING = 1
    FACADE = 2
    FOLIAGE = 3
    ROUGH = 4
    PAINT = 5
    CABIN = 6
    WHEEL = 7


# A box from `low` to `high`. Across the axes where `round` is 1 it is cut to an ellipse, and
# `taper` is the fraction of its length and width that it loses from floor to top.
SOLID = np.dtype(
    [
        ("low", "<f8", 3),
        ("high", "<f8", 3),
        ("round", "<f8", 3),
        ("taper", "<f8", 2),
        ("colour", "<f8", 3),
        ("material", "<i8"),
        ("category", "<i8"),
        ("instance", "<i8"),
    ]
)
# Nodes are stored depth first: `after` is the next one outside this node's subtree.
NODE = np.dtype(
    [("low", "<f8", 3), ("high", "<f8", 3), ("first", "<i8"), ("count", "<i8"), ("after", "<i8")]
)
# Solids that move together along x, from where they are at time 0.
GROUP = np.dtype([("root", "<i8"), ("speed_mps", "<f8")])
Bvh = tuple[RecordArray, RecordArray, RecordArray]  # `SOLID`, `NODE` and `GROUP` records
Triple = tuple[float, float, float]


class BoxRecord(Protocol):
    """The bounds of a `SOLID` or `NODE` record, as a kernel reads them."""

    low: Float64Array
    high: Float64Array


class SolidRecord(BoxRecord, Protocol):
    """A `SOLID` record, as a kernel reads it."""

    round: Float64Array
    taper: Float64Array
    colour: Float64Array
    material: int
    category: int


def build_bvh(groups: list[tuple[RecordArray, float]]) -> Bvh:
    """Build one BVH for each of `groups`, which are `SOLID` records and their speed along x."""
    ordered: list[Any] = []
    nodes: list[list[Any]] = []

    def add_subtree(solids: RecordArray) -> None:
        """Append the nodes over `solids`, depth first."""
        node = [solids["low"].min(axis=0), solids["high"].max(axis=0), len(ordered), 0, 0]
        nodes.append(node)
        if len(solids) <= LEAF_SIZE:
            node[3] = len(solids)
            ordered.extend(solids)
        else:
            for half in _split_by_surface_area(solids):
                add_subtree(half)
        node[4] = len(nodes)

    roots = []
    for solids, speed_mps in groups:
        roots.append((len(nodes), speed_mps))
        add_subtree(solids)
    return np.array(ordered, SOLID), np.array(list(map(tuple, nodes)), NODE), np.array(roots, GROUP)


def _split_by_surface_area(solids: RecordArray) -> tuple[RecordArray, RecordArray]:
    """Split `solids` in two by the surface area heuristic."""

    def compute_costs(sorted_solids: RecordArray) -> Float64Array:
        """Bounding-box area times count for each prefix of `sorted_solids`."""
        size = np.maximum.accumulate(sorted_solids["high"]) - np.minimum.accumulate(
            sorted_solids["low"]
        )
        return np.asarray(
            (size * size[:, [1, 2, 0]]).sum(axis=1) * np.arange(1, len(sorted_solids) + 1)
        )

    keys = [*(solids["low"] + solids["high"]).T, (solids["high"] - solids["low"])[:, 0]]
    orderings = [solids[np.argsort(key, kind="stable")] for key in keys]
    totals = np.array(
        [
            compute_costs(sorted_solids)[:-1] + compute_costs(sorted_solids[::-1])[-2::-1]
            for sorted_solids in orderings
        ]
    )
    best, cut = np.unravel_index(totals.argmin(), totals.shape)
    return orderings[best][: cut + 1], orderings[best][cut + 1 :]


@inline
def _intersect_box(box: BoxRecord, origin: Triple, inverse: Triple) -> tuple[float, float]:
    """Entry and exit distances in `box` of a ray from `origin`; `inverse` is 1 / direction."""
    enter, leave = -math.inf, math.inf
    for axis in range(3):
        a = (box.low[axis] - origin[axis]) * inverse[axis]
        b = (box.high[axis] - origin[axis]) * inverse[axis]
        enter, leave = max(enter, min(a, b)), min(leave, max(a, b))
    return enter, leave


@inline
def normalize_coordinate(solid: SolidRecord, point: Triple, axis: int) -> float:
    """The coordinate of `point` along `axis` in the box of `solid`, from -1 to 1."""
    low, high = solid.low[axis], solid.high[axis]
    return (2 * point[axis] - low - high) / (high - low)


@inline
def _intersect_solid(
    solid: SolidRecord, origin: Triple, direction: Triple, inverse: Triple
) -> float:
    """The distance from `origin` along `direction` at which a ray enters `solid`, or infinity."""
    enter, leave = _intersect_box(solid, origin, inverse)
    if enter > leave:
        return math.inf
    a, b, c = 0.0, 0.0, -1.0
    rise = 2 * direction[2] / (solid.high[2] - solid.low[2])
    height = normalize_coordinate(solid, origin, 2) + 1
    for axis in range(3):
        coordinate = normalize_coordinate(solid, origin, axis)
        rate = 2 * direction[axis] / (solid.high[axis] - solid.low[axis])
        weight = solid.round[axis]
        a, b, c = (
            a + weight * rate * rate,
            b + weight * rate * coordinate,
            c + weight * coordinate * coordinate,
        )
        if axis < 2 and solid.taper[axis] > 0:
            for side in (-1.0, 1.0):
                closing = side * rate + solid.taper[axis] / 2 * rise
                crossing = (1 - side * coordinate - solid.taper[axis] / 2 * height) / closing
                if closing < 0:
                    enter = max(enter, crossing)
                else:
                    leave = min(leave, crossing)
    if a > 0:
        if b * b < a * c:
            return math.inf
        root = math.sqrt(b * b - a * c)
        enter, leave = max(enter, (-b - root) / a), min(leave, (root - b) / a)
    return enter if NEAR_M < enter <= leave else math.inf


@subroutine
def find_first_hit(
    bvh: Bvh, origin: Triple, direction: Triple, time_s: float
) -> tuple[float, int, float]:
    """Distance, index (-1 for none) and x displacement at `time_s` of the first solid in `bvh`."""
    solids, nodes, groups = bvh
    tiny = 1e-30  # keeps rays along an axis free of 0 times infinity
    inverse = (1 / (direction[0] + tiny), 1 / (direction[1] + tiny), 1 / (direction[2] + tiny))
    nearest, hit, hit_shift = math.inf, -1, 0.0
    for group in range(len(groups)):
        shift = groups[group].speed_mps * time_s
        start = (origin[0] - shift, origin[1], origin[2])
        index = groups[group].root
        end = nodes[index].after
        while index < end:
            node = nodes[index]
            enter, leave = _intersect_box(node, start, inverse)
            if max(enter, 0.0) > min(leave, nearest):
                index = node.after
                continue
            index += 1
            for candidate in range(node.first, node.first + node.count):
                distance = _intersect_solid(solids[candidate], start, direction, inverse)
                if distance < nearest:
                    nearest, hit, hit_shift = distance, candidate, shift
    return nearest, hit, hit_shift


@inline
def compute_normal(solid: SolidRecord, point: Triple) -> Triple:
    """The outward unit normal at `point` on the surface of `solid`."""
    u, v, w = (
        normalize_coordinate(solid, point, 0),
        normalize_coordinate(solid, point, 1),
        normalize_coordinate(solid, point, 2),
    )
    x, y, z = u * solid.round[0], v * solid.round[1], w * solid.round[2]
    if x * u + y * v + z * w < 1 - 1e-6:
        along = abs(u) + solid.taper[0] * (w + 1) / 2
        across = abs(v) + solid.taper[1] * (w + 1) / 2
        if abs(w) >= max(along, across):
            x, y, z = 0.0, 0.0, w
        elif along > across:
            x, y, z = math.copysign(1.0, u), 0.0, solid.taper[0] / 2
        else:
            x, y, z = 0.0, math.copysign(1.0, v), solid.taper[1] / 2
    x /= solid.high[0] - solid.low[0]
    y /= solid.high[1] - solid.low[1]
    z /= solid.high[2] - solid.low[2]
    length = math.sqrt(x * x + y * y + z * z)
    return x / length, y / length, z / length
