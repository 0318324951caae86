"""Lanes inferred on a generated street, and supplied maps."""

import re

import lanelet2
import numpy as np
import pytest

from aads_ros.errors import FileError
from aads_ros.geometry import GeoReference, Trajectory
from aads_ros.maps import LANES_FILE, open_map
from aads_ros.maps.osm_writer import write_lanelet2
from aads_ros.reconstruct.lanes.supplied_map import store_supplied_map


def test_lanes_pavements_and_the_crosswalk_are_inferred(traffic_scene):
    road = open_map(traffic_scene.root / LANES_FILE)
    for lane in road.filter_lanes(["road"]):
        oncoming = lane.centerline[-1, 0] < lane.centerline[0, 0]
        is_observed = np.abs(lane.centerline[:, 0] - 70) < 100
        assert lane.centerline[is_observed, 1] == pytest.approx(3.5 * oncoming, abs=0.6)
    assert road.is_on_road(np.array([(x, y) for x in range(-10, 150, 5) for y in (0, 3.5)])).all()
    walked_y = np.concatenate([lane.centerline[:, 1] for lane in road.filter_lanes(["walkway"])])
    assert (walked_y < -4.05).mean() > 0.35 and (walked_y > 7.55).mean() > 0.35
    assert any(abs(lane.centerline[0, 0] - 26) < 1.5 for lane in road.filter_lanes(["crosswalk"]))


def test_lanelet2_routes_along_the_whole_path(traffic_scene):
    georeference = traffic_scene.manifest.georeference or GeoReference(0, 0, 0)
    projector = lanelet2.projection.UtmProjector(
        lanelet2.io.Origin(georeference.latitude_deg, georeference.longitude_deg)
    )
    loaded = lanelet2.io.load(str(traffic_scene.root / LANES_FILE), projector)
    rules = lanelet2.traffic_rules
    graph = lanelet2.routing.RoutingGraph(
        loaded, rules.create(rules.Locations.Germany, rules.Participants.Vehicle)
    )
    driven = open_map(traffic_scene.root / LANES_FILE).filter_lanes(["road"])
    ends = [
        min(driven, key=lambda lane: np.linalg.norm(lane.centerline - pose[:3, 3], axis=1).min()).id
        for pose in traffic_scene.path.poses[[0, -1]]
    ]
    assert not list(graph.checkValidity())
    assert len(graph.shortestPath(*(loaded.laneletLayer[end] for end in ends))) > 10


def test_a_supplied_map_is_placed_by_latitude_and_longitude_or_refused(traffic_scene, tmp_path):
    georeference, road = (
        GeoReference(48.9, 8.4, 110.0, 0.7),
        open_map(traffic_scene.root / LANES_FILE),
    )
    source, stored = tmp_path / "map.osm", tmp_path / "stored.osm"
    write_lanelet2(road, source, georeference)
    source.write_text(re.sub(r'<tag k="(local_[xy]|ele)"[^>]*>', "", source.read_text()))
    store_supplied_map(source, traffic_scene.path, georeference, stored)
    assert open_map(stored).lanes[5].left[0, :2] == pytest.approx(
        road.lanes[5].left[0, :2], abs=0.01
    )
    aside = Trajectory(
        traffic_scene.path.stamps_ns,
        traffic_scene.path.poses + np.outer((0, 40, 0, 0), (0, 0, 0, 1)),
    )
    with pytest.raises(FileError, match=r"passes 3\d m from this map's lanes"):
        store_supplied_map(source, aside, georeference, stored)
