import numpy as np
import pytest

from aads_ros.geometry import SECOND_NS
from aads_ros.labels import AGENT
from aads_ros.lidar.renderer import LidarRenderer
from aads_ros.reconstruct.pipeline import build_scene
from aads_ros.sensors.request import RenderRequest
from aads_ros.sensors.rig import Lidar
from aads_ros.synthetic import Street, make_rig, record


@pytest.fixture(scope="package")
def busy_street():
    return Street(length_m=16, movers=3, speed_mps=12)


@pytest.fixture(scope="package")
def lidar_scene(busy_street, tmp_path_factory):
    """The busy street, as a 64-beam LiDAR alone records it."""
    capture = record(busy_street, make_rig(cameras=0, columns=720))
    return build_scene(capture, tmp_path_factory.mktemp("lidar") / "scene")


@pytest.fixture(scope="package")
def stamp_ns(busy_street):
    """Between two recorded sweeps."""
    return busy_street.start_ns + round(0.55 * SECOND_NS)


@pytest.fixture(scope="package")
def render_sweep(busy_street, lidar_scene, stamp_ns):
    """A function that renders a modified copy of the recorded LiDAR, and returns both."""

    def render_with_changes(
        model=None, path=None, agents=None, library=None, seed=0, scene=None, **changes
    ):
        scene = scene or lidar_scene
        values = scene.rig.lidars[0].model_dump() | changes
        values["model"] = (
            values["model"] | model if isinstance(model, dict) else model or values["model"]
        )
        lidar = Lidar.model_validate(values)
        agents = np.zeros(0, AGENT) if agents is None else agents
        renderer = LidarRenderer(scene, lidar, library)
        return lidar, renderer.render(
            RenderRequest(
                path=path or busy_street.path, agents=agents, stamp_ns=stamp_ns, seed=seed
            )
        )

    return render_with_changes
