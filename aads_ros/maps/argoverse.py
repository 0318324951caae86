"""The reader of Argoverse 2's `log_map_archive_*.json`."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from aads_ros.arrays import Float64Array
from aads_ros.errors import FileError
from aads_ros.files import read_text
from aads_ros.maps.road import Lane, LaneKind, RoadMap

# A double line is named from the inside out, so the first word is the side nearest the lane.
_CROSSABLE_MARK_TYPES = ("DASH", "DOUBLE_DASH", "NONE", "UNKNOWN")


def _parse_polyline(points: list[dict[str, float]]) -> Float64Array:
    """Convert the JSON `points` to a polyline [N, 3], or raise `ValueError`."""
    polyline = np.array([[point[axis] for axis in "xyz"] for point in points], float)
    if len(polyline) < 2 or not np.isfinite(polyline).all():
        raise ValueError("a boundary needs two or more finite points")
    return polyline


def _compute_chord(lane: Lane) -> Float64Array:
    """Compute the vector [3] from the start of the centerline of `lane` to its end."""
    return np.asarray(lane.centerline[-1] - lane.centerline[0])


def _connect_lanes(lanes: list[Lane], segments: list[dict[str, Any]]) -> None:
    """Set the successors and lane changes of `lanes` from their JSON `segments`.

    Archives are cropped, so references to lanes that they do not hold are ignored.
    """
    index_by_id = {lane.id: index for index, lane in enumerate(lanes)}
    for lane, segment in zip(lanes, segments, strict=True):
        lane.successors = [
            index_by_id[segment_id]
            for segment_id in segment["successors"]
            if segment_id in index_by_id
        ]
        for side in ("left", "right"):
            neighbor = index_by_id.get(segment[f"{side}_neighbor_id"])
            crossable = str(segment.get(f"{side}_lane_mark_type")).startswith(_CROSSABLE_MARK_TYPES)
            if neighbor is None or not crossable or segment.get("is_intersection"):
                continue
            if (
                lanes[neighbor].kind == lane.kind
                and _compute_chord(lane) @ _compute_chord(lanes[neighbor]) > 0
            ):
                setattr(lane, f"change_{side}", neighbor)


def read_argoverse_map(path: Path) -> RoadMap:
    """Read the lanes and crosswalks in `path`, in the city's frame."""
    element = "not an Argoverse 2 map"
    try:
        archive = json.loads(read_text(path))
        lanes = []
        segments = dict(sorted(archive["lane_segments"].items()))
        for element_id, segment in segments.items():
            element = f"lane segment {element_id}"
            kind: LaneKind = "bicycle_lane" if segment["lane_type"] == "BIKE" else "road"
            left, right = (
                _parse_polyline(segment[f"{side}_lane_boundary"]) for side in ("left", "right")
            )
            lanes.append(Lane(int(segment["id"]), kind, left, right))
            segment["successors"] = list(map(int, segment["successors"]))
            for key in ("left_neighbor_id", "right_neighbor_id"):
                segment[key] = -1 if segment.get(key) is None else int(segment[key])
        _connect_lanes(lanes, list(segments.values()))
        for element_id, crossing in sorted(archive.get("pedestrian_crossings", {}).items()):
            element = f"pedestrian crossing {element_id}"
            edges = _parse_polyline(crossing["edge1"]), _parse_polyline(crossing["edge2"])
            lanes.append(Lane(int(crossing["id"]), "crosswalk", *edges))
    except KeyError as error:
        raise FileError(path, f"{element}: no {error}") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise FileError(path, f"{element}: {error}") from error
    if not lanes:
        raise FileError(path, "the map has no lanes")
    return RoadMap(lanes)
