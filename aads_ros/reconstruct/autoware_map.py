"""Exporting a scene as a map directory for Autoware."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyproj
import yaml

from aads_ros.arrays import Float64Array, FloatArray
from aads_ros.captures.model import Progress
from aads_ros.errors import FileError
from aads_ros.geometry import GeoReference, Trajectory, transform_points
from aads_ros.lidar.renderer import LidarRenderer
from aads_ros.maps import LANES_FILE, open_map
from aads_ros.maps.osm_nodes import LOCAL_TAGS, OsmFile, add_tags, set_node_positions
from aads_ros.maps.turn_directions import find_turn_directions
from aads_ros.outputs import kinds
from aads_ros.outputs.target import OutputTarget
from aads_ros.outputs.writing import write_file
from aads_ros.scene.store import Scene
from aads_ros.sensors.request import RenderRequest

SWEEP_SPACING_M = 1.0  # between the sweeps that make the map
MAX_RANGE_M = 80.0
SWEEPS_PER_MERGE = 16
MERCATOR_SCALE = 0.9996  # Autoware's default, and in older releases its only value
_AXIS_BITS = 21


def _downsample_points(points: FloatArray, voxel_m: float) -> FloatArray:
    """The first of `points` [N, 4] in each voxel of `voxel_m`."""
    cells = np.floor(points[:, :3] / voxel_m).astype(np.int64) & ((1 << _AXIS_BITS) - 1)
    keys = cells @ (1 << _AXIS_BITS * np.arange(3))
    return np.asarray(points[np.unique(keys, return_index=True)[1]])


def collect_map_points(scene: Scene, voxel_m: float, progress: Progress) -> FloatArray:
    """x, y, z and intensity (0 to 255) [N, 4] of the empty `scene`, one point per `voxel_m`."""
    path = scene.path
    stations = np.unique(path.distances_m // SWEEP_SPACING_M, return_index=True)[1]
    renderers = [LidarRenderer(scene, lidar, None) for lidar in scene.rig.lidars]
    finished_parts, active_parts = [], []
    for done_count, station in enumerate(stations, 1):
        pose = path.poses[station]
        for renderer in renderers:
            sweep = renderer.render(
                RenderRequest(
                    path=Trajectory.from_pose(pose),
                    stamp_ns=int(path.stamps_ns[station]),
                )
            )
            points = np.column_stack(
                [transform_points(sweep.map_from_sensor, sweep.xyz), 255 * sweep.intensity]
            )
            active_parts.append(points[np.linalg.norm(sweep.xyz, axis=1) < MAX_RANGE_M])
        if done_count % SWEEPS_PER_MERGE == 0:
            points = _downsample_points(np.concatenate(active_parts), voxel_m)
            in_range = np.linalg.norm(points[:, :3] - pose[:3, 3], axis=1) < MAX_RANGE_M
            finished_parts.append(points[~in_range])
            active_parts = [points[in_range]]
        progress("Collecting points", done_count, len(stations))
    return _downsample_points(np.concatenate([*finished_parts, *active_parts]), voxel_m)


def _write_pcd(file: Path, points: FloatArray) -> None:
    """Write `points` [N, 4] to `file` as a binary PCD of x, y, z and intensity."""
    header = (
        "VERSION 0.7\nFIELDS x y z intensity\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\n"
        f"WIDTH {len(points)}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {len(points)}\n"
        "DATA binary\n"
    )
    write_file(file, header)
    write_file(file, points.astype("<f4").tobytes(), append=True)


def _write_lanes(scene: Scene, path: Path, georeferenced: bool) -> None:
    """Write the lanes of `scene` to `path`, with the tags that Autoware reads.

    Every node gets local coordinates and degrees; if `georeferenced`, the former are projected.
    Junction lanes get a `turn_direction`, unless the map has its own.
    """
    source, georeference = scene.root / LANES_FILE, scene.manifest.georeference
    file = OsmFile(source)
    positions = file.compute_positions()
    set_node_positions(file.nodes, positions, georeference)
    if georeferenced and georeference:
        for node, xyz in zip(file.nodes, _project_points(georeference, positions), strict=True):
            add_tags(node, {key: f"{v:.4f}" for key, v in zip(LOCAL_TAGS, xyz, strict=True)})
    if file.root.find("relation/tag[@k='turn_direction']") is None:
        directions = {str(k): v for k, v in find_turn_directions(open_map(source)).items()}
        for relation in file.root.findall("relation"):
            if direction := directions.get(relation.get("id", "")):
                add_tags(relation, {"turn_direction": direction})
    ElementTree.indent(file.root)
    write_file(path, ElementTree.tostring(file.root, "UTF-8", xml_declaration=True))


def _project_points(georeference: GeoReference, points: FloatArray) -> Float64Array:
    """Convert `points` [N, 3] from `map` to Autoware's transverse Mercator at `georeference`.

    x is east and y north of the geo-reference, and z is the altitude.
    """
    latitude, longitude, altitude = georeference.to_geodetic(np.asarray(points, float)).T
    projection = pyproj.Proj(
        proj="tmerc",
        ellps="WGS84",
        lat_0=georeference.latitude_deg,
        lon_0=georeference.longitude_deg,
        k=MERCATOR_SCALE,
    )
    return np.column_stack([*projection(longitude, latitude), altitude])


def _describe_projector(georeference: GeoReference | None) -> dict[str, object]:
    """Return the content of `map_projector_info.yaml` for a map projected at `georeference`."""
    if georeference is None:
        return {"projector_type": "Local"}
    latitude, longitude = float(georeference.latitude_deg), float(georeference.longitude_deg)
    return {
        "projector_type": "TransverseMercator",
        "vertical_datum": "WGS84",
        "map_origin": {"latitude": latitude, "longitude": longitude, "altitude": 0.0},
        "scale_factor": MERCATOR_SCALE,
    }


def export_map(
    scene: Scene,
    output: Path,
    voxel_m: float = 0.2,
    overwrite: bool = False,
    progress: Progress = lambda *_: None,
    georeferenced: bool = False,
) -> int:
    """Write the points, lanes and projector of `scene` to `output`. Returns the point count.

    They are in the scene's `map` frame or, if `georeferenced`, in a north-aligned projection.
    """
    georeference = scene.manifest.georeference if georeferenced else None
    if georeferenced and not georeference:
        raise FileError(scene.root, "the scene has no geo-reference, so omit --georeferenced")
    with OutputTarget(output, kinds.AUTOWARE_MAP, overwrite, [scene.root]).stage() as root:
        root.mkdir()
        _write_lanes(scene, root / "lanelet2_map.osm", georeferenced)
        projector = yaml.safe_dump(_describe_projector(georeference), sort_keys=False)
        write_file(root / "map_projector_info.yaml", projector)
        points = collect_map_points(scene, voxel_m, progress)
        if georeference:
            points[:, :3] = _project_points(georeference, points[:, :3])
        _write_pcd(root / "pointcloud_map.pcd", points)
    return len(points)
