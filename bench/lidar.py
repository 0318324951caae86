"""The simulated LiDAR on the generated street, where the truth is exact.

python bench/lidar.py

Builds a LiDAR-only scene of a drive in traffic. Then scores ranges on and beside the path, has
odometry follow a lane change, and fits a known model back from simulated sweeps.
"""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from aads_ros.captures.model import Sweep
from aads_ros.evaluation.range_metrics import compute_range_images, score_ranges
from aads_ros.geometry import SECOND_NS, Trajectory, invert_pose, make_pose_from_rpy
from aads_ros.lidar.estimation.beam_geometry import fit_beams
from aads_ros.lidar.renderer import LidarRenderer
from aads_ros.reconstruct.odometry import estimate_odometry
from aads_ros.reconstruct.pipeline import build_scene
from aads_ros.scene.store import Scene
from aads_ros.sensors.lidar_model import LidarModel
from aads_ros.sensors.request import RenderRequest
from aads_ros.synthetic import Street, make_rig, record

LENGTH_M, LANE_WIDTH_M, PERIOD_NS = 60.0, 3.5, SECOND_NS // 10


def list_sweep_stamps(path: Trajectory) -> range:
    """Return the start stamp of each complete sweep along `path`."""
    return range(path.stamps_ns[0], path.stamps_ns[-1] - PERIOD_NS, PERIOD_NS)


def print_range_scores(street: Street, scene: Scene, left_m: float, up_m: float) -> None:
    """Score `scene` against `street` between the recorded sweeps, offset by `left_m` and `up_m`."""
    path = street.path.compose_with(make_pose_from_rpy((0, left_m, up_m), (0, 0, 0)))
    renderer = LidarRenderer(scene, scene.rig.lidars[0], None)
    frames = [
        renderer.render(RenderRequest(path=path, stamp_ns=stamp_ns + PERIOD_NS // 2))
        for stamp_ns in list_sweep_stamps(path)[::4]
    ]
    images = [compute_range_images(street, renderer.lidar, path, frame) for frame in frames]
    scores = score_ranges(*np.stack(images, axis=1))
    text = ", ".join(f"{name} {value:.4f}" for name, value in scores.items())
    print(f"{left_m} m left, {up_m} m up: {text}")


def compute_odometry_drift(sweeps: Iterable[Sweep], map_from_sensor: Trajectory) -> float:
    """The final position error of odometry on `sweeps`, over the length of `map_from_sensor`."""
    stamped = zip(list_sweep_stamps(map_from_sensor), sweeps, strict=True)
    estimate = estimate_odometry(stamped, make_rig().lidars[0].base_from_sensor)
    first, last = map_from_sensor.interpolate_pose(estimate.stamps_ns[[0, -1]])
    error_m = np.linalg.norm((estimate.poses[-1] - invert_pose(first) @ last)[:3, 3])
    return float(error_m / map_from_sensor.distances_m[-1])


def print_lane_change_drift(street: Street, scene: Scene) -> None:
    """Print the odometry drift on sweeps simulated in `scene`, and on true ones of `street`."""
    along_m = street.path.distances_m
    left_m = LANE_WIDTH_M * (1 - np.cos(np.pi * np.clip((along_m - 15) / 25, 0, 1))) / 2
    yaw = np.arctan(np.gradient(left_m, along_m))
    offsets = make_pose_from_rpy(left_m[:, None] * (0, 1, 0), yaw[:, None] * (0, 0, 1))
    path = Trajectory(street.path.stamps_ns, street.path.poses @ offsets)
    renderer = LidarRenderer(scene, scene.rig.lidars[0], None)
    frames = (
        renderer.render(RenderRequest(path=path, stamp_ns=stamp_ns))
        for stamp_ns in list_sweep_stamps(path)
    )
    stream = record(Street(length_m=LENGTH_M), make_rig(cameras=0), path).sweeps["top"]
    for name, sweeps in {
        "simulated": (Sweep(frame.xyz, frame.intensity, frame.time) for frame in frames),
        "true": map(stream.read, range(len(list_sweep_stamps(path)))),
    }.items():
        error = compute_odometry_drift(sweeps, path.compose_with(renderer.lidar.base_from_sensor))
        print(f"odometry on {name} sweeps of a lane change: {error:.2%} of {along_m[-1]:.0f} m")


def print_calibration_errors(street: Street, scene: Scene, preset: str) -> None:
    """Fit `preset` from its sweeps in `scene`, without ring indices, and print the errors."""
    known = LidarModel.model_validate(preset)
    renderer = LidarRenderer(scene, scene.rig.lidars[0].model_copy(update={"model": known}), None)
    stamps = list_sweep_stamps(street.path)[::20]
    frames = [
        renderer.render(RenderRequest(path=street.path, stamp_ns=stamp_ns)) for stamp_ns in stamps
    ]
    fitted = fit_beams([Sweep(f.xyz, f.intensity, f.time) for f in frames], LidarModel())
    # Beams above all that was recorded have no returns.
    beam_indices = np.abs(np.subtract.outer(fitted.elevation_deg, known.elevation_deg)).argmin(
        axis=1
    )
    elevation = fitted.elevation_deg - known.get_beam_values("elevation_deg")[beam_indices]
    azimuth = fitted.start_azimuth_deg + fitted.get_beam_values("azimuth_offset_deg")
    azimuth -= known.start_azimuth_deg + known.get_beam_values("azimuth_offset_deg")[beam_indices]
    print(
        f"{preset}: {len(beam_indices)} of {len(known.elevation_deg)} beams, elevation within "
        f"{np.abs(elevation).max():.4f} and azimuth within {np.abs(azimuth).max():.4f} degrees"
    )


def main() -> None:
    """Build the scene, and print every measurement."""
    street = Street(length_m=LENGTH_M, movers=3)
    with tempfile.TemporaryDirectory() as directory:
        scene = build_scene(record(street, make_rig(cameras=0)), Path(directory) / "scene")
        print_range_scores(street, scene, 0.0, 0.0)
        print_range_scores(street, scene, LANE_WIDTH_M, -0.5)
        print_lane_change_drift(street, scene)
        for preset in ("hdl64e", "vlp32c", "vls128"):
            print_calibration_errors(street, scene, preset)


if __name__ == "__main__":
    main()
