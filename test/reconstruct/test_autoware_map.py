import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pyproj
import pytest
import yaml
from scipy.spatial import cKDTree

from aads_ros.ego.state import EgoState
from aads_ros.ego.vehicle import VehicleModel
from aads_ros.errors import FileError
from aads_ros.geometry import get_yaw, make_pose_from_quaternion
from aads_ros.maps import open_map
from aads_ros.maps.osm_writer import write_lanelet2
from aads_ros.maps.road import Lane
from aads_ros.messages.ego import EgoMessages
from aads_ros.messages.primitives import get_xyzw
from aads_ros.messages.profile import read_profile
from aads_ros.reconstruct.autoware_map import export_map
from aads_ros.scene.store import Scene


def read_node_values(path, *keys):
    nodes = ElementTree.parse(path).findall("node")
    values = [node.attrib | {tag.get("k"): tag.get("v") for tag in node} for node in nodes]
    return np.array([[float(each[key]) for key in keys] for each in values])


def test_a_map_in_degrees_is_exported_with_local_coordinates_and_turn_directions(
    street_scene, tmp_path
):
    root = shutil.copytree(street_scene.root, tmp_path / "scene")
    road = open_map(lanes := root / "lanes.osm")
    left = np.array([[10.0, -20, 0], [10, 20, 0]])
    road.lanes.append(Lane(0, "road", left, np.add(left, (3.5, 0, 0))))
    write_lanelet2(road, lanes)
    expected = read_node_values(lanes, "local_x", "local_y")
    lanes.write_text(re.sub(r'<tag k="local_.*?>', "", lanes.read_text()))
    export_map(Scene(root), tmp_path / "map", voxel_m=2)
    exported = tmp_path / "map/lanelet2_map.osm"
    assert read_node_values(exported, "local_x", "local_y") == pytest.approx(expected, abs=0.2)
    assert exported.read_text().count('k="turn_direction" v="straight"') >= 2


def test_projected_gnss_messages_give_the_egos_pose_on_a_georeferenced_map(street_scene, tmp_path):
    export_map(street_scene, output := tmp_path / "map", georeferenced=True)
    info = yaml.safe_load((output / "map_projector_info.yaml").read_text())
    assert (info["projector_type"], info["vertical_datum"]) == ("TransverseMercator", "WGS84")
    # Autoware's rule: the origin's meridian is central, and the origin's northing is subtracted.
    origin = info["map_origin"]
    mercator = pyproj.Proj(
        proj="tmerc", ellps="WGS84", lon_0=origin["longitude"], k=info["scale_factor"]
    )
    offset = mercator(origin["longitude"], origin["latitude"])

    def project_degrees(longitude, latitude):
        return np.transpose(mercator(longitude, latitude)) - offset

    nodes = read_node_values(output / "lanelet2_map.osm", "lon", "lat", "local_x", "local_y")
    assert project_degrees(*nodes[:, :2].T) == pytest.approx(nodes[:, 2:], abs=0.001)
    vehicle = VehicleModel(gnss={"horizontal_noise_m": 0, "vertical_noise_m": 0})
    georeference = street_scene.manifest.georeference
    messages = EgoMessages(read_profile("autoware_gnss"), vehicle, georeference, seed=0)
    state = EgoState(0, street_scene.path.poses[len(street_scene.path.poses) // 2])
    fix = messages.build_message("gnss_fix", state)
    position = np.r_[project_degrees(fix.longitude, fix.latitude), fix.altitude]
    body = (output / "pointcloud_map.pcd").read_bytes().partition(b"DATA binary\n")[2]
    assert cKDTree(np.frombuffer(body, "<f4").reshape(-1, 4)[:, :3]).query(position)[0] < 0.3
    orientation = messages.build_message("gnss_orientation", state).orientation.orientation
    yaw_rad = get_yaw(make_pose_from_quaternion(position, get_xyzw(orientation)))
    ahead = position[:2] + np.outer([-8, 0, 8], (np.cos(yaw_rad), np.sin(yaw_rad)))
    assert open_map(output / "lanelet2_map.osm").is_on_road(ahead).all()


def test_a_scene_without_a_georeference_cannot_be_projected(street_scene, tmp_path):
    scene = Scene(street_scene.root)
    scene.manifest = scene.manifest.model_copy(update={"georeference": None})
    with pytest.raises(FileError, match="no geo-reference"):
        export_map(scene, tmp_path / "map", georeferenced=True)
