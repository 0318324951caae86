"""Cameras and LiDARs on a GPU: compiled for sm_90, and compared with the CPU."""

import sys
from dataclasses import fields

import numpy as np
import pytest

from aads_ros import Simulator
from aads_ros.errors import AadsError
from aads_ros.geometry import get_yaw, transform_points
from aads_ros.kernels import Kernel, devices
from aads_ros.labels import AGENT, Category
from aads_ros.reconstruct.pipeline import build_scene
from aads_ros.scene.ground import Ground
from aads_ros.scene.layers import EGO_COLOR, EGO_MATTE
from aads_ros.sensors.request import RenderRequest
from aads_ros.sensors.rig import Rig
from aads_ros.synthetic import Street, make_rig, record
from aads_ros.tracks.classes import TYPICAL_SIZE_M
from aads_ros.world.sensing import RigRenderer

CAR_ID = 100_000
MOUNT, SIZE = {"xyz": (1.5, 0.5, 1.6)}, {"width": 100, "height": 50}
FISHEYE = {"fx": 60, "fy": 60, "cx": 50, "cy": 25, "model": "equidistant", "distortion": [0] * 4}
RAY_TABLE = [(azimuth, -2 - azimuth % 9, 0.05 + azimuth / 1000) for azimuth in range(-40, 41)]
RIG = Rig.model_validate(
    {
        "cameras": [
            {"name": "pinhole", "mount": {"xyz": (1.1, 0, 1.65)}, "lens": SIZE | {"fov_deg": 100}},
            {
                "name": "fisheye",
                "mount": MOUNT,
                "lens": SIZE | FISHEYE,
                "readout_s": 0.03,
                "noise": 2,
                "quality": "high",
            },
        ],
        "lidars": [
            {
                "name": "spinning",
                "mount": MOUNT,
                "model": {"elevation_deg": [-40, -12, -6, 0], "columns": 300},
            },
            {"name": "table", "mount": MOUNT, "model": {"table": RAY_TABLE}},
        ],
    }
)
NAMES = ("pinhole", "fisheye", "spinning", "table")


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """A street with recorded road users, and an ego body in the lowest rows of the front camera."""
    capture = record(Street(length_m=8, movers=3), make_rig(320, 96, beams=32, columns=512))
    scene = build_scene(capture, tmp_path_factory.mktemp("gpu") / "scene")
    lens = scene.manifest.lenses["front"]
    hood = np.pad(np.full((8, lens.width), 255, np.uint8), ((lens.height - 8, 0), (0, 0)))
    scene.arrays.save(EGO_MATTE.at("front"), hood)
    for frame_id in scene.load_key_frames("front")["number"]:
        color = np.full((8, lens.width, 3), 90, np.uint8)
        scene.arrays.save(EGO_COLOR.at("front", frame_id), color)
    return scene


@pytest.fixture(scope="module")
def request_with_agents(scene):
    """A request between two key frames, with a simulated car and the recorded road users."""
    stamp_ns = int(scene.load_key_frames("front")["stamp_ns"][1]) + 30_000_000
    pose, car = scene.path.interpolate_pose(stamp_ns), np.zeros(1, AGENT)
    car["stamp_ns"], car["id"], car["category"] = stamp_ns, CAR_ID, Category.CAR
    car["size"], car["rpy_rad"][:, 2] = TYPICAL_SIZE_M[Category.CAR], get_yaw(pose) + 0.5
    car["position"], car["velocity"] = transform_points(pose, np.array([[7.0, 1.5, 0]])), (3, 1, 0)
    recorded = scene.tracks.interpolate_agents(stamp_ns)
    agents = np.concatenate([Ground(scene).place_agents(car), recorded], dtype=AGENT)
    return RenderRequest(path=scene.path, agents=agents, stamp_ns=stamp_ns, seed=1, labels=True)


@pytest.fixture(scope="module")
def cpu_frames(scene, request_with_agents):
    renderer = RigRenderer(scene, RIG)
    return {name: renderer.render(name, request_with_agents) for name in NAMES}


@pytest.fixture(scope="module")
def emulated_renderer(scene, request_with_agents, emulated_device):
    """A renderer on the emulated driver, which has rendered each sensor once."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "open_cuda_device", lambda: emulated_device[0])
        renderer = RigRenderer(scene, RIG, device="cuda")
        for name in NAMES:
            renderer.render(name, request_with_agents)
    return renderer


@pytest.mark.parametrize("name", NAMES)
def test_99_percent_of_values_match_the_cpu(any_gpu, scene, request_with_agents, cpu_frames, name):
    expected = cpu_frames[name]
    assert (expected.instance == CAR_ID).sum() > 5
    frame = RigRenderer(scene, RIG, device="cuda").render(name, request_with_agents)
    for field in fields(expected):
        values, expected_values = getattr(frame, field.name), getattr(expected, field.name)
        assert np.shape(values) == np.shape(expected_values), field.name
        if field.name == "boxes":
            values, expected_values = (
                np.c_[boxes["visible"], boxes["full"], boxes["occlusion"]]
                for boxes in (values, expected_values)
            )
        tolerance = {"rgb": 2, "boxes": 0.02}.get(field.name, 1e-3)
        is_close = np.isclose(values, expected_values, rtol=1e-3, atol=tolerance)
        assert is_close.mean() > 0.99, field.name


@pytest.mark.parametrize("name", ["pinhole", "spinning", "table"])
def test_a_repeated_frame_waits_once_and_allocates_and_loads_nothing(
    emulated_renderer, request_with_agents, driver, name
):
    emulated_renderer.render(name, request_with_agents)
    before = driver.wait_count, driver.allocation_count, driver.uploaded_bytes
    emulated_renderer.render(name, request_with_agents)
    assert driver.wait_count - before[0] == 1
    assert driver.allocation_count == before[1]
    assert driver.uploaded_bytes - before[2] < 200_000


def test_every_kernel_of_the_sensors_compiles_for_sm_90(emulated_renderer, driver):
    from aads_ros.kernels.cuda.compiler import generate_ptx

    kernels = {body: (launch_type, size) for body, launch_type, size in driver.kernels}
    for body, (launch_type, block_size) in kernels.items():
        ptx = generate_ptx(body, launch_type, block_size, "sm_90")
        assert ".target sm_90" in ptx
        assert ptx.count(".entry") == 1
        assert "call.uni" not in ptx, body.__name__
    defined = {
        value.body
        for name, module in sys.modules.copy().items()
        if name.startswith(("aads_ros.camera.", "aads_ros.lidar.rendering.", "aads_ros.raster."))
        for value in vars(module).values()
        if isinstance(value, Kernel) and value.body.__module__ == name
    }
    uncompiled = [body.__name__ for body in defined - set(kernels) if "(CPU)" not in body.__doc__]
    assert not uncompiled, "render these above, or mark their docstrings with (CPU)"


def test_an_unknown_device_is_rejected(scene):
    with pytest.raises(AadsError, match="choose from cpu, cuda"):
        Simulator(scene, device="gpu")
