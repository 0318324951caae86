"""Reads an Autoware map directory that has the `Local` projector."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
ROUTE_SPACING_M, MAX_JOINT_GAP_M = 0.25, 0.5


def read_point_map(directory: Path) -> FloatArray:
    """Return the points [N, 3] of the binary x, y, z, intensity PCD in `directory`."""
    body = (directory / "pointcloud_map.pcd").read_bytes().partition(b"DATA binary\n")[2]
    return np.frombuffer(body, "<f4").reshape(-1, 4)[:, :3].astype(float)


def resample_line(line: FloatArray, count: int = 0) -> FloatArray:
    """Return `count` evenly spaced points of `line` [N, 3]; by default `ROUTE_SPACING_M` apart."""
    arc_m = np.r_[0, np.linalg.norm(np.diff(line, axis=0), axis=1).cumsum()]
    samples_m = np.linspace(0, arc_m[-1], count or int(arc_m[-1] / ROUTE_SPACING_M) + 2)
    return np.stack([np.interp(samples_m, arc_m, axis) for axis in line.T], axis=1)


def read_centerlines(directory: Path) -> list[FloatArray]:
    """Return the centerline [N, 3] of each road lanelet in `directory`."""
    root = ElementTree.parse(directory / "lanelet2_map.osm")
    nodes = {}
    for node in root.findall("node"):
        tags = {tag.attrib["k"]: tag.attrib["v"] for tag in node}
        nodes[node.get("id")] = [float(tags[key]) for key in ("local_x", "local_y", "ele")]
    ways = {
        way.get("id"): np.array([nodes[each.get("ref")] for each in way.findall("nd")])
        for way in root.findall("way")
    }
    centerlines = []
    for lanelet in root.findall("relation/tag[@k='subtype'][@v='road']/.."):
        bounds = {member.get("role"): member.get("ref") for member in lanelet.findall("member")}
        left = resample_line(ways[bounds["left"]])
        centerlines.append((left + resample_line(ways[bounds["right"]], len(left))) / 2)
    return centerlines


def plan_route(centerlines: list[FloatArray], pose: FloatArray) -> FloatArray:
    """Return the route [N, 3] from the lane at `pose` [4, 4] through the straightest successors."""

    def measure_distance_m(line: FloatArray) -> float:
        """Return the distance from `pose` to `line`; infinite if it leads the other way."""
        distances_m = np.linalg.norm(line[:-1] - pose[:3, 3], axis=1)
        index = distances_m.argmin()
        return distances_m[index] if (line[index + 1] - line[index]) @ pose[:3, 0] > 0 else np.inf

    remaining = sorted(centerlines, key=measure_distance_m)
    route = [remaining.pop(0)]
    while True:
        end, heading = route[-1][-1], route[-1][-1] - route[-1][-2]
        alignments = {
            index: (line[-1] - line[-2]) @ heading
            for index, line in enumerate(remaining)
            if np.linalg.norm(line[0] - end) < MAX_JOINT_GAP_M
        }
        if not alignments:
            return resample_line(np.concatenate(route))
        route.append(remaining.pop(max(alignments, key=alignments.__getitem__)))
