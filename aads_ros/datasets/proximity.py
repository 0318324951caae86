"""Distances between the routes of several recordings, with or without a geo-reference.

Two routes are compared in every frame that they may have in common, and the smallest distance
counts: the Earth, the frame of a recording that they are both cut from, and their `map` frames.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from aads_ros.arrays import BoolArray, Float64Array
from aads_ros.geometry import (
    EARTH_RADIUS_M,
    SECOND_NS,
    GeoReference,
    Trajectory,
    invert_pose,
    transform_points,
)

GROUP_SEPARATION_M = 1e9  # along a fourth axis, between routes with no known relation
ORIGIN_RADIUS_M = 2.0  # a route that starts this near the origin defines its own `map` frame
MAX_PAUSE_NS = 60 * SECOND_NS  # between two files of one recording
# Two estimates of one path agree within the offset plus the drift times the distance travelled.
MAX_OFFSET_M, MAX_DRIFT = 2.0, 0.05
OVERLAP_SAMPLE_COUNT = 50


class Route(NamedTuple):
    """The `path` (`map_from_base`) of a scene or capture that comes from the recording `name`."""

    name: str
    path: Trajectory
    georeference: GeoReference | None
    synthetic: bool

    @property
    def earth_reference(self) -> GeoReference | None:
        """The geo-reference, unless it is the fictitious one of a generated street."""
        return None if self.synthetic else self.georeference

    @property
    def starts_at_origin(self) -> bool:
        """Whether `map` is anchored at the first pose, as it is with LiDAR odometry."""
        return bool(np.linalg.norm(self.path.poses[0, :2, 3]) < ORIGIN_RADIUS_M)


def _to_earth_centered(reference: GeoReference, xyz: Float64Array) -> Float64Array:
    """Convert `xyz` [N, 3] in the `map` of `reference` to metres on a sphere at sea level."""
    latitude, longitude = np.radians(reference.to_geodetic(xyz)[:, :2]).T
    equatorial = np.cos(latitude)
    axes = equatorial * np.cos(longitude), equatorial * np.sin(longitude), np.sin(latitude)
    return EARTH_RADIUS_M * np.stack(axes, axis=1)


def _align_routes(earlier: Route, later: Route) -> Float64Array | None:
    """Return the pose of `later`'s `map` in `earlier`'s, if both may be from one recording.

    Routes that overlap in time must agree there. Consecutive ones are joined end to start, which
    leaves out the road between them.
    """
    if earlier.synthetic or later.synthetic:
        is_same_street = earlier.synthetic == later.synthetic and earlier.name == later.name
        return np.eye(4) if is_same_street else None
    start_ns, earlier_end_ns = int(later.path.stamps_ns[0]), int(earlier.path.stamps_ns[-1])
    if start_ns >= earlier_end_ns:
        is_renumbered = earlier.name == later.name and later.starts_at_origin
        if start_ns - earlier_end_ns > MAX_PAUSE_NS and not is_renumbered:
            return None
        return np.asarray(earlier.path.poses[-1] @ invert_pose(later.path.poses[0]))
    overlap_ns = min(earlier_end_ns, int(later.path.stamps_ns[-1])) - start_ns
    stamps_ns = start_ns + np.linspace(0, overlap_ns, OVERLAP_SAMPLE_COUNT).astype(np.int64)
    expected, actual = (route.path.interpolate_pose(stamps_ns) for route in (earlier, later))
    earlier_from_later: Float64Array = expected[0] @ invert_pose(actual[0])
    offsets = transform_points(earlier_from_later, actual[:, :3, 3]) - expected[:, :3, 3]
    travel_m = np.linalg.norm(np.diff(expected[:, :3, 3], axis=0), axis=1).sum()
    is_congruent = np.linalg.norm(offsets, axis=1).max() <= MAX_OFFSET_M + MAX_DRIFT * travel_m
    return earlier_from_later if is_congruent else None


def _group_recordings(routes: Sequence[Route]) -> dict[int, tuple[int, Float64Array]]:
    """For each index of `routes`: its recording's first route, and its `map`'s pose in that's."""
    placements: dict[int, tuple[int, Float64Array]] = {}
    for index in sorted(range(len(routes)), key=lambda index: routes[index].path.stamps_ns[0]):
        route, placement = routes[index], (index, np.eye(4))
        for other in sorted(placements, key=lambda other: -routes[other].path.stamps_ns[-1]):
            if route.earth_reference and routes[other].earth_reference:
                continue
            if (other_from_map := _align_routes(routes[other], route)) is not None:
                first_index, first_from_other = placements[other]
                placement = first_index, first_from_other @ other_from_map
                break
        placements[index] = placement
    return placements


def _embed_points(routes: Sequence[Route], points: Sequence[Float64Array]) -> Float64Array:
    """Return all `points` [N, 4], on the Earth or else in the frame of their route's recording.

    The fourth coordinate is 0 on the Earth, and separates the other recordings.
    """
    placements, embedded = _group_recordings(routes), []
    anchors = {
        first_index: (reference, invert_pose(first_from_map))
        for index, (first_index, first_from_map) in placements.items()
        if (reference := routes[index].earth_reference)
    }
    for index, (route, xyz) in enumerate(zip(routes, points, strict=True)):
        (first_index, first_from_map), group = placements[index], 0
        if route.earth_reference:
            positions = _to_earth_centered(route.earth_reference, xyz)
        elif first_index in anchors:
            reference, anchor_from_first = anchors[first_index]
            anchored = transform_points(anchor_from_first @ first_from_map, xyz)
            positions = _to_earth_centered(reference, anchored)
        else:
            positions, group = transform_points(first_from_map, xyz), first_index + 1
        embedded.append(np.c_[positions, np.full(len(xyz), GROUP_SEPARATION_M * group)])
    return np.concatenate(embedded)


class RoutePoints:
    """The N points of several routes, concatenated. `route_indices` [N] says whose each is."""

    def __init__(self, routes: Sequence[Route], points: Sequence[Float64Array]) -> None:
        """Index `points`, one array [n, 3] in the `map` of each of `routes`."""
        self.route_indices = np.repeat(np.arange(len(routes)), [len(xyz) for xyz in points])
        self._map_xy = np.concatenate(points)[:, :2]
        self._embedded = _embed_points(routes, points)
        flags = [(r.synthetic, bool(r.earth_reference), r.starts_at_origin) for r in routes]
        self._synthetic, self._on_earth, self._own_origin = np.array(flags)[self.route_indices].T

    @property
    def has_unrelated_recordings(self) -> bool:
        """Whether some real recordings are neither geo-referenced nor cut from one drive."""
        return len(np.unique(self._embedded[~self._synthetic, 3])) > 1

    def compute_distances_m(self, targets: BoolArray, max_distance_m: float) -> Float64Array:
        """Return each point's distance [N] to the nearest point in the mask `targets` [N].

        It is infinite from `max_distance_m` on.
        """
        everything = np.ones(len(targets), bool)
        comparisons = [(self._embedded, everything, targets)]
        # Two `map` frames may be one, unless geo-references place both or each has its own origin.
        for on_earth, own_origin in product((False, True), repeat=2):
            queries = (self._on_earth == on_earth) & (self._own_origin == own_origin)
            is_distinct = (self._on_earth & on_earth) | (self._own_origin & own_origin)
            candidates = targets & ~is_distinct & ~self._synthetic
            comparisons.append((self._map_xy, queries & ~self._synthetic, candidates))
        distances_m = np.full(len(targets), np.inf)
        for positions, queries, candidates in comparisons:
            if queries.any() and candidates.any():
                tree = KDTree(positions[candidates])
                nearest_m = tree.query(positions[queries], distance_upper_bound=max_distance_m)[0]
                distances_m[queries] = np.minimum(distances_m[queries], nearest_m)
        return distances_m
