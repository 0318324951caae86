"""The Python names that the manual has promised. Add to these lists, and never remove from them."""

import dataclasses
import inspect
import pkgutil

import numpy as np
import pytest

from aads_ros.synthetic import make_rig

# The keyword parameters of each callable, by `module:attribute`.
KEYWORDS = {
    "aads_ros:Simulator": "scene rig traffic ego scenario vehicle seed loop tracks actors device",
    "aads_ros:Simulator.step": "dt_s ego_pose command",
    "aads_ros:Simulator.camera": "name labels",
    "aads_ros:Simulator.lidar": "name",
    "aads_ros:Simulator.reset": "seed",
    "aads_ros.simulator:Simulator.summary": "",
    "aads_ros.simulator:Command": "speed_mps steering_rad",
    "aads_ros.captures.folder:write": "",
    "aads_ros.datasets.generate:generate": "",
    "aads_ros.datasets.recipe:Recipe": "format count jpeg",
    "aads_ros.gym:DriveEnv": "scene sensors max_seconds",
    "aads_ros.lidar.frame:LidarFrame.point_counts": "ids",
    "aads_ros.nodes.options:RunOptions": "scene lockstep seconds record",
    "aads_ros.nodes.supervisor:run_nodes": "",
    "aads_ros.synthetic:Street": "length_m seed movers",
    "aads_ros.synthetic:make_rig": "cameras",
    "aads_ros.synthetic:record": "boxes labels",
}
# The fields, properties and methods of each class, and the contents of each module.
MEMBERS = {
    "aads_ros:Simulator": "stamp_ns ego agents finished",
    "aads_ros.camera.frame:CameraFrame": (
        "rgb depth invented coverage map_from_sensor semantic instance boxes"
    ),
    "aads_ros.errors": "AadsError",
    "aads_ros.labels": "AGENT Category",
    "aads_ros.lidar.frame:LidarFrame": "xyz intensity ring time semantic instance map_from_sensor",
    "aads_ros.scene.ground:Ground": "height_at free_at road_at",
    "aads_ros.scene.store": "Scene",
    "aads_ros.sensors.rig": "Rig",
}


@pytest.mark.parametrize(("reference", "keywords"), KEYWORDS.items())
def test_documented_callable_accepts_its_keywords(reference, keywords):
    if reference.startswith("aads_ros.gym"):
        pytest.importorskip("gymnasium")
    parameters = inspect.signature(pkgutil.resolve_name(reference)).parameters
    assert [keyword for keyword in keywords.split() if keyword not in parameters] == []


@pytest.mark.parametrize(("reference", "members"), MEMBERS.items())
def test_documented_members_exist(reference, members):
    owner = pkgutil.resolve_name(reference)
    fields = dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ()
    actual = {*dir(owner), *(field.name for field in fields)}
    assert set(members.split()) - actual == set()


def test_generated_street_has_its_documented_ground_truth(street):
    rig = make_rig(32, 16)
    view = street.view(rig["front"], street.path, street.start_ns)
    assert view.rgb.shape[:2] == view.depth.shape == view.category.shape == view.instance.shape
    hits = street.cast(np.array([[0.0, 0.0, 2.0]]), np.array([[0.8, 0.0, -0.6]]), street.start_ns)
    assert hits.range_m == pytest.approx([2 / 0.6]) and 0 < hits.reflectance[0] < 1
    assert hits.normal[0] == pytest.approx((0, 0, 1))
