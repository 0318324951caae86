import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from aads_ros.captures import open_capture
from aads_ros.captures.model import Sweep
from aads_ros.geometry import SECOND_NS
from aads_ros.lidar.estimation.beam_geometry import NoBeamsError, fit_beams, undo_deskewing
from aads_ros.lidar.estimation.calibration import fit_lidar
from aads_ros.lidar.renderer import LidarRenderer
from aads_ros.sensors.lidar_model import GAIN_RANGES_M, LidarModel, read_lidar_model
from aads_ros.sensors.request import RenderRequest
from aads_ros.synthetic import make_rig, record

RNG = np.random.default_rng(4)
KNOWN = LidarModel(
    elevation_deg=(np.linspace(-22, 1.5, 40) + RNG.uniform(-0.15, 0.15, 40)).tolist(),
    azimuth_offset_deg=[-4.2, -1.4, 1.4, 4.2] * 10,
    vertical_offset_m=[0.12] * 20 + [0.2] * 20,
    horizontal_offset_m=[0.026, -0.026] * 20,
    columns=1500,
    clockwise=False,
    start_azimuth_deg=90,
    rate_hz=20,
    range_noise_m=0.01,
    azimuth_noise_deg=0.03,
    drop_rate=0.05,
)


@pytest.fixture(scope="module")
def frames(busy_street, lidar_scene):
    lidar = lidar_scene.rig.lidars[0].model_copy(update={"model": KNOWN})
    renderer = LidarRenderer(lidar_scene, lidar, None)
    stamps = busy_street.start_ns + np.arange(4) * SECOND_NS * 3 // 10
    return [renderer.render(RenderRequest(path=busy_street.path, stamp_ns=int(t))) for t in stamps]


@pytest.mark.parametrize("with_ring", [True, False])
def test_a_known_model_is_recovered_from_shuffled_sweeps(frames, with_ring):
    sweeps = []
    for frame in frames:
        order = np.random.default_rng(0).permutation(len(frame.xyz))
        ring = 39 - frame.ring[order].astype(np.int16) if with_ring else None
        sweeps.append(Sweep(frame.xyz[order], frame.intensity[order], frame.time[order], ring))
    fitted = fit_beams(sweeps, LidarModel())
    assert (fitted.columns, fitted.clockwise, fitted.rate_hz) == (1500, False, 20)
    for name, tolerance in {
        "elevation_deg": 0.02,
        "azimuth_offset_deg": 0.02,
        "start_azimuth_deg": 0.02,
        "vertical_offset_m": 0.002,
        "horizontal_offset_m": 0.003,
        "range_noise_m": 0.002,
        "azimuth_noise_deg": 0.003,
        "drop_rate": 0.005,
    }.items():
        assert getattr(fitted, name) == pytest.approx(getattr(KNOWN, name), abs=tolerance), name


def test_beams_are_found_without_times_and_with_dual_returns(frames):
    doubled = [np.repeat(frame.xyz, 2, axis=0) for frame in frames]
    fitted = fit_beams([Sweep(xyz, 0 * xyz[:, 0], 0 * xyz[:, 0]) for xyz in doubled], LidarModel())
    assert fitted.elevation_deg == pytest.approx(KNOWN.elevation_deg, abs=0.02)
    assert fitted.columns == pytest.approx(1500, rel=0.02)


def test_deskewing_is_undone(busy_street, frames):
    path, frame = busy_street.path, frames[1]
    sweep = Sweep(frame.xyz, frame.intensity, frame.time)
    compensated = replace(sweep, xyz=sweep.deskew_points(path, frame.stamp_ns), deskewed_to_s=0.0)
    assert np.abs(undo_deskewing(compensated, path, frame.stamp_ns).xyz - frame.xyz).max() < 1e-3


@pytest.mark.parametrize("count", [1, 30, 20_000])
def test_a_cloud_without_beams_is_rejected(count):
    xyz = np.random.default_rng(1).uniform(-1, 1, (count, 3)).astype(np.float32) * (30, 30, 2)
    with pytest.raises(NoBeamsError):
        fit_beams([Sweep(xyz, 0 * xyz[:, 0], 0 * xyz[:, 0])], LidarModel())


def test_each_beams_gain_and_range_offset_are_found(busy_street):
    capture = record(busy_street, make_rig(cameras=0, columns=512))
    stream, gain, offset_m = (
        capture.sweeps["top"],
        np.tile([1.3, 0.7], 32),
        np.tile([0.03, -0.03], 32),
    )

    def read_sweep(number):
        sweep = stream.read(number)
        longer = 1 + offset_m[sweep.ring] / np.linalg.norm(sweep.xyz, axis=1)
        xyz = (sweep.xyz * longer[:, None]).astype(np.float32)
        return replace(sweep, xyz=xyz, intensity=(sweep.intensity * gain[sweep.ring]).astype("f4"))

    capture = replace(capture, sweeps={"top": replace(stream, read=read_sweep)})
    fitted = fit_lidar(
        capture, "top", busy_street.path.compose_with(capture.rig["top"].base_from_sensor)
    )
    assert fitted.range_offset_m[2:-2] == pytest.approx(offset_m[2:-2], abs=0.008)
    at_6_m = np.array(fitted.gain)[:, GAIN_RANGES_M.index(6)]
    assert np.median(at_6_m[::2] / at_6_m[1::2]) == pytest.approx(1.3 / 0.7, rel=0.1)


def test_argoverse_shows_the_vendors_beams(data):
    capture = open_capture(next((data / "argoverse2/sensor").iterdir()))
    path = capture.path.compose_with(capture.rig["up_lidar"].base_from_sensor)
    fitted = fit_lidar(capture, "up_lidar", path)
    vendor = read_lidar_model(data / "lidars/VeloView-VLP-32C.yaml")
    assert fitted.elevation_deg == pytest.approx(vendor.elevation_deg, abs=0.04)
    assert fitted.azimuth_offset_deg == pytest.approx(vendor.azimuth_offset_deg, abs=0.15)
    assert fitted.columns == pytest.approx(1808, abs=2)


def test_the_command_writes_a_model_once(drive_0001, tmp_path):
    command = [sys.executable, "-m", "aads_ros", "fit-lidar", drive_0001, "-o", tmp_path / "m.yaml"]
    result = subprocess.run(
        [*command, "--frames", "0:4"], capture_output=True, text=True, check=True
    )
    model = read_lidar_model(tmp_path / "m.yaml")
    assert "64 beams" in result.stdout
    assert 0.11 < min(model.vertical_offset_m) < max(model.vertical_offset_m) < 0.22
    assert model.rate_hz == 10
    repeated = subprocess.run(command, capture_output=True, text=True, check=False)
    assert repeated.returncode == 1
    assert "already exists" in repeated.stderr


@pytest.mark.parametrize("with_ring", [True, False])
def test_noise_free_beams_that_see_only_level_ground_are_fitted(with_ring):
    model = LidarModel(elevation_deg=np.linspace(-24, 6, 16).tolist(), columns=600)
    _, directions, fractions = model.compute_rays()
    room_m = np.where(directions > 0, (30, 9, 40), (-25, -12, -1.8))
    range_m = (np.abs(room_m) / (np.abs(directions) + 1e-15)).min(axis=-1, keepdims=True)
    xyz = (directions * range_m).reshape(-1, 3)
    time_s = np.tile(fractions / 10, 16).astype(np.float32)
    ring = np.repeat(np.arange(16, dtype=np.int16), 600) if with_ring else None
    fitted = fit_beams([Sweep(xyz.astype(np.float32), time_s, time_s, ring)], LidarModel())
    assert fitted.elevation_deg == pytest.approx(model.elevation_deg, abs=0.02)
