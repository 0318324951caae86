"""Repair of self-intersecting lanes and areas, which Lanelet2 refuses or misreads.

Offset curves fold over in a turn that is tighter than the offset, and overlap in a loop.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace

import numpy as np
import shapely
from lanelet2 import core, geometry
from scipy.spatial import cKDTree

from aads_ros.arrays import Float64Array
from aads_ros.maps.polyline import simplify_polyline
from aads_ros.maps.road import Lane, RoadMap

# The least distance between a vertex and another edge. A file rounds coordinates to 0.1 mm.
MIN_CLEARANCE_M = 0.001
REPAIR_GRID_M = 0.01  # snap rounding leaves half of this as clearance


def is_simple_polygon(outline: Float64Array) -> bool:
    """Whether `outline` [N, 2 or 3] has an area, and stays `MIN_CLEARANCE_M` from itself."""
    if len(outline) < 3:
        return False
    polygon = shapely.Polygon(outline[:, :2] - outline[0, :2])
    return bool(polygon.is_valid and polygon.minimum_clearance >= MIN_CLEARANCE_M)


def _split_at_holes(region: shapely.Geometry) -> Iterator[shapely.Polygon]:
    """Cut `region` into polygons without holes, along lines of constant x through each hole."""
    for part in shapely.get_parts(region):
        if not isinstance(part, shapely.Polygon) or part.is_empty:
            continue
        if not part.interiors:
            yield part
            continue
        min_x, min_y, max_x, max_y = part.bounds
        cut_x = part.interiors[0].envelope.centroid.x
        for start_x, end_x in ((min_x, cut_x), (cut_x, max_x)):
            yield from _split_at_holes(part & shapely.box(start_x, min_y, end_x, max_y))


def make_simple_polygons(outline: Float64Array) -> list[Float64Array]:
    """Cover what `outline` [N, 3] encloses with simple polygons [M, 3]; itself if it is one."""
    if is_simple_polygon(outline):
        return [outline]
    if len(outline) < 3:
        return []
    origin = outline[0, :2]
    polygon = shapely.Polygon(outline[:, :2] - origin)
    region = shapely.make_valid(polygon, method="structure", keep_collapsed=False)
    # Erosion separates lobes that touch, and removes spikes.
    region = region.buffer(-REPAIR_GRID_M, join_style="mitre")
    parts = [
        part
        for solid in _split_at_holes(region)
        for part in shapely.get_parts(shapely.set_precision(solid, REPAIR_GRID_M))
    ]
    outline_tree = cKDTree(outline[:, :2])
    rings = [shapely.get_coordinates(part.exterior)[:-1] + origin for part in parts]
    return [
        np.column_stack([xy, outline[outline_tree.query(xy)[1], 2]])
        for xy in rings
        if is_simple_polygon(xy)
    ]


def _compute_midpoint_offset_m(bound: Float64Array, other_bound: Float64Array) -> float:
    """Compute how far left of `bound` [N, 3] Lanelet2 finds the middle of `other_bound` [M, 3]."""
    middle = (
        other_bound[len(other_bound) // 2] if len(other_bound) > 2 else other_bound.mean(axis=0)
    )
    line = core.LineString3d(0, [core.Point3d(0, *point) for point in bound.tolist()])
    coordinates = geometry.toArcCoordinates(geometry.to2D(line), core.BasicPoint2d(*middle[:2]))
    return float(coordinates.distance)


def is_valid_lane(lane: Lane) -> bool:
    """Whether the bounds of `lane`, as stored, enclose a simple polygon with `left` on the left.

    Lanelet2 reverses a bound if the middle of the other one is on its wrong side.
    """
    left, right = simplify_polyline(lane.left), simplify_polyline(lane.right)
    return (
        is_simple_polygon(np.concatenate([right, left[::-1]]))
        and _compute_midpoint_offset_m(left, right) < -MIN_CLEARANCE_M
        and _compute_midpoint_offset_m(right, left) > MIN_CLEARANCE_M
    )


def _split_lane(lane: Lane) -> list[tuple[int, int, Lane]]:
    """Split `lane` greedily into valid pieces, each with its first and last point index.

    A quad that is itself folded belongs to no piece.
    """
    last = len(lane.left) - 1
    if is_valid_lane(lane):
        return [(0, last, lane)]
    pieces, start = [], 0
    while start < last:
        longest = None
        for end in range(start + 1, last + 1):
            piece = replace(
                lane, left=lane.left[start : end + 1], right=lane.right[start : end + 1]
            )
            if not is_valid_lane(piece):
                break
            longest = (start, end, piece)
        if longest:
            pieces.append(longest)
        start = longest[1] if longest else start + 1
    return pieces


def split_invalid_lanes(road: RoadMap) -> RoadMap:
    """Return `road` with each invalid lane replaced by its valid pieces, renumbered by index.

    Adjacent pieces are successors. A split lane loses its lane changes. For maps without rules.
    """
    pieces = [
        (source, *piece) for source, lane in enumerate(road.lanes) for piece in _split_lane(lane)
    ]
    index_at = {(source, start): index for index, (source, start, _, _) in enumerate(pieces)}
    intact = {source for source, _, _, piece in pieces if piece is road.lanes[source]}
    lanes = []
    for index, (source, _, end, piece) in enumerate(pieces):
        lane = copy(piece)  # `replace` would resample the bounds again
        is_last = end == len(road.lanes[source].left) - 1
        starts = [(target, 0) for target in piece.successors] if is_last else [(source, end)]
        lane.id, lane.successors = index, [index_at[key] for key in starts if key in index_at]
        lane.change_left, lane.change_right = (
            index_at[neighbor, 0] if neighbor is not None and {source, neighbor} <= intact else None
            for neighbor in (piece.change_left, piece.change_right)
        )
        lanes.append(lane)
    return RoadMap(lanes, road.keep_out, road.walls)
