"""The speed baseline, Embree through Open3D, and `Simulator.lidar` against it.

python bench/embree.py CAPTURE SCENE [--lidar PRESET] [--traffic simulated]

The baseline is the capture's first 48 sweeps, downsampled to 8 cm voxels with one triangle for each
point. Only its `cast_rays` is timed, which finds nothing but depth. Both sides use `AADS_THREADS`
threads, or every core, and alternate, so that a change in the machine's load affects both.

The simulator has its default arguments, and the ego moves at 10 Hz. Times are means, so that they
include the frames that load key frames.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import open3d

from aads_ros import Simulator
from aads_ros.arrays import Float32Array, Float64Array, FloatArray
from aads_ros.captures import Capture, open_capture
from aads_ros.geometry import transform_points
from aads_ros.kernels import get_thread_count
from aads_ros.lidar.frame import LidarFrame
from aads_ros.scene.store import Scene
from aads_ros.sensors.lidar_model import LidarModel

SWEEP_COUNT = 48
VOXEL_M = 0.08
STEP_S, MAX_STEP_COUNT = 0.1, 40
ROUND_COUNT = 3  # after one that compiles the kernels


def _load_points(
    capture: Capture, scene: Scene, origin: Float64Array
) -> tuple[Float32Array, Float32Array]:
    """Return the points [N, 3] of `capture` relative to `origin`, and their view vectors [N, 3].

    Both are in the `map` axes of `scene`.
    """
    points, view_vectors = [], []
    for name, stream in capture.sweeps.items():
        path = scene.path.compose_with(scene.rig[name].base_from_sensor)
        for frame in stream.present[:SWEEP_COUNT]:
            local = stream.read(int(frame["number"])).deskew_points(path, int(frame["stamp_ns"]))
            pose = path.interpolate_pose(frame["stamp_ns"])
            points.append((transform_points(pose, local) - origin).astype(np.float32))
            view_vectors.append(local @ pose[:3, :3].T.astype(np.float32))
    return np.concatenate(points), np.concatenate(view_vectors)


class EmbreeBaseline:
    """An Embree scene with one triangle, facing the LiDAR, in each occupied voxel."""

    def __init__(self, capture: Capture, scene: Scene) -> None:
        """Triangulate the sweeps of `capture` at the poses of `scene`."""
        self._origin = scene.path.poses[0, :3, 3]
        points, view_vectors = _load_points(capture, scene, self._origin)
        voxel_ids = np.floor(points / VOXEL_M).astype(np.int64) @ (1 << 42, 1 << 21, 1)
        indices = np.unique(voxel_ids, return_index=True)[1]
        tangents = np.cross(view_vectors[indices], (1e-3, 0, 1))
        axes = np.stack([tangents, np.cross(view_vectors[indices], tangents)], axis=1)
        axes /= np.maximum(np.linalg.norm(axes, axis=2, keepdims=True), 1e-9)
        angles = np.arange(3) * 2 * np.pi / 3
        corners = points[indices, None] + VOXEL_M * np.c_[np.cos(angles), np.sin(angles)] @ axes
        self.triangle_count = len(indices)
        self._embree = open3d.t.geometry.RaycastingScene()
        self._embree.add_triangles(
            open3d.core.Tensor(corners.reshape(-1, 3).astype(np.float32)),
            open3d.core.Tensor(np.arange(3 * len(indices), dtype=np.uint32).reshape(-1, 3)),
        )

    def time_rays(self, map_from_sensor: Float64Array, directions: FloatArray) -> float:
        """Return the seconds that casting `directions` [N, 3] from `map_from_sensor` takes."""
        rays = np.empty((len(directions), 6), np.float32)
        rays[:, :3] = map_from_sensor[:3, 3] - self._origin
        rays[:, 3:] = directions @ map_from_sensor[:3, :3].T
        tensor, start_s = open3d.core.Tensor(rays), time.perf_counter()
        self._embree.cast_rays(tensor, nthreads=get_thread_count())
        return time.perf_counter() - start_s


def compare_speed[Frame](
    make_simulator: Callable[[], Simulator],
    render_frame: Callable[[Simulator], Frame],
    time_baseline: Callable[[Frame], float],
) -> str:
    """Describe the mean times of `render_frame` and of `time_baseline` (s) along the path.

    Each round starts from `make_simulator`, so that no key frame is cached. Its first frame, which
    constructs the renderer, is not timed.
    """
    samples = []
    for round_index in range(1 + ROUND_COUNT):
        simulator = make_simulator()
        render_frame(simulator)
        for _ in range(MAX_STEP_COUNT):
            if simulator.finished:
                break
            simulator.step(STEP_S)
            start_s = time.perf_counter()
            frame = render_frame(simulator)
            sample = time.perf_counter() - start_s, time_baseline(frame)
            if round_index:
                samples.append((*sample, np.count_nonzero(~simulator.agents["background"])))
    simulator_s, embree_s, agent_count = np.mean(samples, axis=0)
    return (
        f"{agent_count:.0f} agents: {simulator_s * 1e3:.1f} ms; "
        f"Embree, depth only: {embree_s * 1e3:.1f} ms; ratio {embree_s / simulator_s:.2f}"
    )


def make_argument_parser(description: str) -> argparse.ArgumentParser:
    """Return a parser with `description` for the capture, the scene and the traffic."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("capture", type=Path)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--traffic", default="simulated", choices=("simulated", "recorded", "none"))
    return parser


def main() -> None:
    """Print the times of the scene's first LiDAR and of Embree."""
    parser = make_argument_parser(__doc__)
    parser.add_argument("--lidar", help="a preset or a model's file, instead of the recorded one")
    arguments = parser.parse_args()
    scene = Scene(arguments.scene)
    baseline, lidar = EmbreeBaseline(open_capture(arguments.capture), scene), scene.rig.lidars[0]
    if arguments.lidar:
        lidar = lidar.model_copy(update={"model": LidarModel.model_validate(arguments.lidar)})

    def time_baseline(frame: LidarFrame) -> float:
        """Return the seconds for one ray through each point of `frame`, beam by beam."""
        points = frame.xyz[np.argsort(frame.ring, kind="stable")]
        directions = points / np.linalg.norm(points, axis=1, keepdims=True)
        return baseline.time_rays(frame.map_from_sensor, directions)

    rig = scene.rig.replace_sensor(lidar)
    make_simulator = partial(Simulator, arguments.scene, rig=rig, traffic=arguments.traffic)
    print(f"{get_thread_count()} threads, {baseline.triangle_count} triangles")
    print(compare_speed(make_simulator, partial(Simulator.lidar, name=lidar.name), time_baseline))


if __name__ == "__main__":
    main()
