"""Map areas: point-in-polygon tests, and walkways along the medial axis of a paved area."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import QhullError, Voronoi, cKDTree

from aads_ros.arrays import BoolArray, Float64Array, FloatArray
from aads_ros.maps.polyline import (
    compute_headings,
    make_left_vectors,
    resample_by_spacing,
    smooth_rows,
)

STEP_M = 0.5
MIN_HALF_WIDTH_M, MAX_HALF_WIDTH_M = 0.5, 2.0
MIN_WALKWAY_LENGTH_M, MIN_BRANCH_LENGTH_M = 3.0, 10.0
CORNER_WIDTH_FRACTION = 0.8  # an end of the axis that is narrower than this runs into a corner
SMOOTHING_STEPS = 1.5
MIN_EDGE_LENGTH_M = 1e-6  # a sparse graph has no edges of length 0


def is_inside_polygon(outline: FloatArray, xy: FloatArray) -> BoolArray:
    """Mask [N] of the points `xy` [N, 2] in or on the polygon `outline` [M, 2 or 3]."""
    lower, upper = outline[:, :2].min(axis=0), outline[:, :2].max(axis=0)
    inside = ((xy >= lower) & (xy <= upper)).all(axis=1)
    contour = (outline[:, :2] - lower).astype(np.float32)
    candidates = (xy[inside] - lower).tolist()
    inside[inside] = [cv2.pointPolygonTest(contour, point, False) >= 0 for point in candidates]
    return np.asarray(inside)


def _compute_medial_axis(
    outline: Float64Array, holes: Sequence[Float64Array]
) -> tuple[Float64Array, Float64Array, csr_matrix]:
    """Approximate the medial axis of `outline` minus `holes` by its boundary's Voronoi diagram.

    Returns the vertices [N, 2], their clearance [N] and the edge lengths [N, N], in meters.
    """
    closed_rings = (np.concatenate([ring, ring[:1]]) for ring in (outline, *holes))
    boundary = np.concatenate([resample_by_spacing(ring, STEP_M)[:-1, :2] for ring in closed_rings])
    origin = outline[0, :2]
    diagram = Voronoi(boundary - origin, qhull_options="Qbb Qc QJ")
    xy = diagram.vertices + origin
    clearance_m = cKDTree(boundary).query(xy)[0]
    usable = (clearance_m > MIN_HALF_WIDTH_M) & is_inside_polygon(outline, xy)
    for hole in holes:
        usable &= ~is_inside_polygon(hole, xy)
    edges = np.array(diagram.ridge_vertices)
    start, end = edges[(edges >= 0).all(axis=1) & usable[edges].all(axis=1)].T
    lengths_m = np.linalg.norm(xy[start] - xy[end], axis=1) + MIN_EDGE_LENGTH_M
    return xy, clearance_m, csr_matrix((lengths_m, (start, end)), (len(xy),) * 2)


def _find_farthest_path(graph: csr_matrix, sources: list[int]) -> tuple[list[int], float]:
    """Find the path to `sources` from the vertex of `graph` farthest from them, and its length."""
    distances_m, predecessors, _ = dijkstra(
        graph, False, sources, return_predecessors=True, min_only=True
    )
    path = [int(np.where(np.isfinite(distances_m), distances_m, -1).argmax())]
    while predecessors[path[-1]] >= 0:
        path.append(int(predecessors[path[-1]]))
    return path, float(distances_m[path[0]])


def _iterate_branches(graph: csr_matrix) -> Iterator[list[int]]:
    """Yield the longest path of each component of `graph`, and then its long side branches."""
    _, first_vertices, sizes = np.unique(
        connected_components(graph, False)[1], return_index=True, return_counts=True
    )
    for start in first_vertices[sizes > 1].tolist():
        visited, min_length_m = _find_farthest_path(graph, [start])[0][:1], MIN_WALKWAY_LENGTH_M
        while (branch := _find_farthest_path(graph, visited))[1] > min_length_m:
            yield branch[0]
            visited, min_length_m = visited + branch[0][:-1], MIN_BRANCH_LENGTH_M


def extract_walkways(
    outline: Float64Array, holes: Sequence[Float64Array] = ()
) -> Iterator[tuple[Float64Array, Float64Array]]:
    """Yield left and right bounds [N, 3] along the medial axis of `outline` minus `holes`."""
    try:
        xy, clearance_m, graph = _compute_medial_axis(outline, holes)
    except QhullError:  # the outline has no area
        return
    outline_tree = cKDTree(outline[:, :2])
    for branch in _iterate_branches(graph):
        # The columns are x, y and the clearance.
        axis = resample_by_spacing(np.column_stack([xy[branch], clearance_m[branch]]), STEP_M)
        typical_clearance_m = min(np.median(axis[:, 2]), MAX_HALF_WIDTH_M)
        wide = np.flatnonzero(axis[:, 2] >= CORNER_WIDTH_FRACTION * typical_clearance_m)
        axis = smooth_rows(axis[wide[0] : wide[-1] + 1], SMOOTHING_STEPS)
        if len(axis) * STEP_M >= MIN_WALKWAY_LENGTH_M:
            half_width_m = axis[:, 2:].clip(0, MAX_HALF_WIDTH_M)
            offset = half_width_m * make_left_vectors(compute_headings(axis))
            z = outline[outline_tree.query(axis[:, :2])[1], 2]
            yield np.c_[axis[:, :2] + offset, z], np.c_[axis[:, :2] - offset, z]
